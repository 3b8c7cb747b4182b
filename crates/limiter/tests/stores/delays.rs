//! Callers that cannot hold a request, and dry runs.

use std::net::IpAddr;

use http::HeaderMap;
use tidegate::{Decision, Delay, Request};

use crate::fleet::{Fleet, remaining};
use crate::{ALGORITHMS, Store, terms};

on_every_store!(a_dry_run_spends_nothing, a_delay_can_be_refused, a_delay_can_be_reported);

async fn ask(api: &Fleet, delay: Delay, is_dry_run: bool) -> Decision {
    let headers = HeaderMap::new();
    let request = Request::of("GET", "/", &headers).peer(IpAddr::from([192, 0, 2, 1]));
    api.nodes[0].decide(&request.on_delay(delay).dry_run(is_dry_run)).await
}

async fn a_dry_run_spends_nothing(store: &Store) {
    for algorithm in ALGORITHMS {
        let own = terms(algorithm, 3, "min");
        let api = store.fleet(&format!("limits: {{own: {{{own}}}, all: {{rate: 9/min, by: global}}}}"));
        for spent in [0, 1, 2, 3, 3] {
            let trial = ask(&api, Delay::Report, true).await;
            assert_eq!(remaining(&trial), [3 - spent, 9 - spent], "{algorithm}");
            let outcome =
                |decision: Decision| (decision.is_allowed(), decision.delay(), decision.retry_after());
            assert_eq!(outcome(trial), outcome(ask(&api, Delay::Report, false).await), "{algorithm}");
        }
    }
}

async fn a_delay_can_be_refused(store: &Store) {
    for terms in ["algorithm: leaky-bucket, queue: 5", "burst: 1, wait: 10s"] {
        let api = store.fleet(&format!("limits: {{it: {{rate: 2/s, {terms}}}}}"));
        for (step, wait) in [(0, None), (0, Some(500)), (499, Some(1)), (1, None)] {
            api.advance(step);
            let decision = ask(&api, Delay::Refuse, false).await;
            assert_eq!(decision.retry_after().map(|wait| wait.as_millis()), wait, "{terms}");
            assert_eq!((decision.is_allowed(), decision.is_held()), (wait.is_none(), false));
        }
    }
}

async fn a_delay_can_be_reported(store: &Store) {
    let api = store.fleet("limits: {it: {rate: 2/s, algorithm: leaky-bucket, queue: 2}}");
    for delay in [0, 500, 1000] {
        let decision = ask(&api, Delay::Report, false).await;
        assert_eq!(
            (decision.is_allowed(), decision.delay().as_millis(), decision.is_held()),
            (true, delay, false)
        );
    }
    assert_eq!(api.wait("/").await, Some(500));
}
