//! A routing tier that sends each client to one node, so that nodes need no shared store.

use std::collections::BTreeSet;

use crate::support::{Message, ReservedPort, Tidegate, Upstream, eventually};

const TRUSTING: &str = "identity: {trusted_proxies: [127.0.0.1]}";

async fn router(servers: &[String], hash: &str) -> Tidegate {
    let pool = format!("servers: {servers:?}, balance: {{hash: {hash}}}, max_failures: 1, cooldown: 100ms");
    Tidegate::before("nodes", &format!("{TRUSTING}\nupstreams: {{nodes: {{{pool}}}}}")).await
}

async fn send(router: &Tidegate, target: &str, address: &str) -> Message {
    let request = format!("GET {target} HTTP/1.1\r\nHost: api.test\r\nX-Forwarded-For: {address}\r\n\r\n");
    router.connect().await.exchange(request).await
}

/// Which of `servers` gets the request.
async fn destination(router: &Tidegate, servers: &[Upstream], target: &str, address: &str) -> String {
    let before: Vec<_> = servers.iter().map(|server| server.requests().len()).collect();
    assert_eq!(send(router, target, address).await.status(), 200);
    servers
        .iter()
        .zip(before)
        .find(|(server, before)| server.requests().len() > *before)
        .unwrap()
        .0
        .url
        .clone()
}

async fn homes(router: &Tidegate, servers: &[Upstream]) -> Vec<String> {
    let mut homes = Vec::new();
    for key in 0..60 {
        homes.push(destination(router, servers, &format!("/?key={key}"), "192.0.2.1").await);
    }
    homes
}

#[tokio::test]
async fn a_lost_server_moves_only_its_own_clients_and_they_return() {
    let port = ReservedPort::new();
    let mut servers =
        vec![Upstream::start().await, Upstream::start().await, Upstream::start_on(port.address, None).await];
    let urls: Vec<_> = servers.iter().map(|server| server.url.clone()).collect();
    let router = router(&urls, "query:key").await;
    let before = homes(&router, &servers).await;
    assert_eq!(BTreeSet::from_iter(&before).len(), 3);

    servers.pop();
    for (before, now) in before.iter().zip(homes(&router, &servers).await) {
        assert_eq!(*before == now, *before != port.url());
    }
    servers.push(Upstream::start_on(port.address, None).await);
    eventually("their return", async || homes(&router, &servers).await == before).await;
}

#[tokio::test]
async fn a_client_without_one_clear_value_goes_by_its_network() {
    let servers = [Upstream::start().await, Upstream::start().await];
    let router = router(&servers.each_ref().map(|server| server.url.clone()), "[host, query:key]").await;
    let mut used = BTreeSet::new();
    for network in 0..30 {
        let home = destination(&router, &servers, "/", &format!("2001:db8:{network}::1")).await;
        for target in ["/?key=", &format!("/?key=decoy{network}&key=real")] {
            assert_eq!(destination(&router, &servers, target, &format!("2001:db8:{network}::2")).await, home);
        }
        used.insert(home);
    }
    assert_eq!(used.len(), 2);
}

#[tokio::test]
async fn nodes_behind_two_routers_limit_each_address_exactly() {
    let (upstream, mut nodes) = (Upstream::start().await, Vec::new());
    for _ in 0..3 {
        nodes.push(Tidegate::before(&upstream.url, &format!("{TRUSTING}\nlimits: {{own: 3/hour}}")).await);
    }
    let mut urls: Vec<_> = nodes.iter().map(|node| node.url("")).collect();
    let first = router(&urls, "ip").await;
    urls.reverse();
    let routers = [first, router(&urls, "ip").await];
    for client in 0..12 {
        let mut statuses = Vec::new();
        for router in routers.iter().cycle().take(6) {
            statuses.push(send(router, "/", &format!("192.0.2.{client}")).await.status());
        }
        assert_eq!(statuses, [200, 200, 200, 429, 429, 429]);
    }
}
