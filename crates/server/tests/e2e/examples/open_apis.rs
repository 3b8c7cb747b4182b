//! `public-api.yaml` and `fleet.yaml`. The test plays their load balancer.

use tidegate_testbed::Redis;

use super::{API, call, passes, policy, serve};
use crate::support::Upstream;

const BALANCER: (&str, &str) = ("10.0.0.0/8", "127.0.0.1");

fn from(address: &str) -> String {
    format!("X-Forwarded-For: {address}")
}

#[tokio::test]
async fn a_public_api_limits_each_client_behind_its_load_balancer() {
    let api = Upstream::start().await;
    let node = [serve(&policy("public-api.yaml", &[(API, &api.url), BALANCER, ("10/s", "10/10h")])).await];
    assert_eq!(passes(&node, 25, "GET /", &from("203.0.113.1")).await, 20);
    assert_eq!(passes(&node, 3, "GET /health", &from("203.0.113.1")).await, 3);
    assert_eq!(passes(&node, 6, "GET /search/x", &from("203.0.113.2")).await, 4);
    assert_eq!(passes(&node, 7, "POST /login", &from("203.0.113.3")).await, 5);
    assert_eq!(passes(&node, 110, "GET /", &from("198.51.100.1")).await, 110, "the shadow refuses nothing");
    assert_eq!(api.requests().len(), 20 + 3 + 4 + 5 + 110);
}

#[tokio::test]
async fn regions_count_apart_at_their_own_rates_and_logins_stop_with_the_store() {
    let (api, mut stores) = (Upstream::start().await, [(); 3].map(|()| Redis::valkey()));
    let node = async |region, store: &Redis| {
        let edits = [
            (API, &*api.url),
            BALANCER,
            ("${REGION:-eu}", region),
            ("${REGIONAL_STORE:-redis://127.0.0.1:6379}", &format!("{}\n  timeout: 30s", store.url())),
            ("${WORLD_STORE:-redis://127.0.0.1:6380}", &stores[2].url()),
            ("00/min", "0/10h"),
        ];
        serve(&policy("fleet.yaml", &edits)).await
    };
    let (eu, ap) =
        ([node("eu", &stores[0]).await, node("eu", &stores[0]).await], [node("ap", &stores[1]).await]);
    assert_eq!(passes(&eu, 25, "GET /", &from("203.0.113.1")).await, 11);
    assert_eq!(passes(&ap, 25, "GET /", &from("203.0.113.1")).await, 22);

    stores[0].kill();
    assert_eq!(call(&eu[0], "POST /login", &from("203.0.113.2")).await.status(), 503);
    assert_eq!(call(&eu[0], "GET /", &from("203.0.113.2")).await.status(), 200);
}
