//! `Limiter::activity`.
#![allow(clippy::unwrap_used)]

use std::net::IpAddr;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, SystemTime};

use http::HeaderMap;
use tidegate::{ActiveClient, Descriptor, Identity, Limiter, Policy, Request, VirtualClock};

fn at_once<T>(future: impl Future<Output = T>) -> T {
    let Poll::Ready(output) = pin!(future).poll(&mut Context::from_waker(Waker::noop())) else { panic!() };
    output
}

fn watched(policy: &str) -> (Limiter, VirtualClock) {
    let clock = VirtualClock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_secs(6000));
    let limiter = Limiter::with_clock(Policy::from_yaml(policy).unwrap(), &clock).unwrap();
    limiter.watch_activity();
    (limiter, clock)
}

fn send(limiter: &Limiter, client: u32, times: usize) {
    let headers = HeaderMap::new();
    let request = Request::of("GET", "/", &headers).peer(IpAddr::from(client.to_be_bytes()));
    (0..times).for_each(|_| drop(at_once(limiter.decide(&request))));
}

fn rows(clients: &[ActiveClient]) -> Vec<(&str, u64, u64)> {
    clients.iter().map(|row| (row.client.name.as_str(), row.requests, row.refused)).collect()
}

#[test]
fn counts_are_exact_across_threads_and_reloads_and_then_lapse() {
    const POLICY: &str = "limits: {api: 5/hour}";
    let (limiter, clock) = watched(POLICY);
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| send(&limiter, 1, 4)))));
    clock.advance(Duration::from_secs(70));
    let limiter = limiter.with_policy(Policy::from_yaml(POLICY).unwrap()).unwrap();
    send(&limiter, 2, 3);

    let activity = limiter.activity();
    assert_eq!(rows(&activity.heaviest), [("0.0.0.1", 12, 7), ("0.0.0.2", 3, 0)]);
    assert_eq!((rows(&activity.most_refused), activity.window_ms), (vec![("0.0.0.1", 12, 7)], 70_000));
    clock.advance(Duration::from_secs(60));
    assert_eq!(rows(&limiter.activity().heaviest), [("0.0.0.2", 3, 0)]);
}

#[test]
fn a_heavy_client_stands_out_of_a_crowd_and_is_never_overstated() {
    let (limiter, _) = watched("limits: {}");
    for stranger in 1000..31_000 {
        send(&limiter, stranger, 1);
        send(&limiter, 7, usize::from(stranger % 100 == 0));
    }
    let heaviest = limiter.activity().heaviest;
    assert_eq!(heaviest[0].client.name, "0.0.0.7");
    assert!((250..=300).contains(&heaviest[0].requests) && heaviest[1].requests == 1, "{heaviest:?}");
}

#[test]
fn a_flood_leaves_others_refusals_and_allocates_nothing() {
    let (limiter, clock) = watched("limits: {api: 0/s}");
    send(&limiter, 1, 1);
    send(&limiter, 2, 1);
    let flood = || {
        for _ in 0..100 {
            clock.advance(Duration::from_secs(1));
            send(&limiter, 2, 20);
        }
    };
    assert_eq!(allocation_counter::measure(flood).count_total, 0);
    let names: Vec<_> = limiter.activity().refusals.into_iter().map(|refusal| refusal.client.name).collect();
    assert_eq!(names, ["0.0.0.2", "0.0.0.2", "0.0.0.2", "0.0.0.2", "0.0.0.2", "0.0.0.1"]);
}

#[test]
fn a_refusal_says_why_without_credentials_and_its_client_can_be_looked_up() {
    let (limiter, _) = watched(
        "plans: {pro: {}}\nroutes: [{name: all, path: /**}]\nlimits: {trial: {rate: 1/min, by: account, shadow: true}}",
    );
    let mut identity = Identity::default();
    (identity.account, identity.plan) = (Some("acme".into()), Some("pro".into()));
    let agent = format!("bot (token=hunter2) {}", "x ".repeat(5000));
    let headers = HeaderMap::from_iter([(http::header::USER_AGENT, agent.parse().unwrap())]);
    let request = Request::of("PUT", "/hooks/sk_live_1?key=hunter2", &headers).identity(&identity);
    (0..2).for_each(|_| assert!(at_once(limiter.decide(&request)).is_allowed()));

    let activity = limiter.activity();
    let [refusal] = &activity.refusals[..] else { panic!("{activity:?}") };
    assert!(refusal.shadow && activity.most_refused.is_empty());
    assert_eq!((&*refusal.path, refusal.route.as_deref(), refusal.status), ("/hooks/***", Some("all"), 429));
    assert_eq!((&*refusal.limits, refusal.reason), (&["trial".to_owned()][..], "The limit is used up."));
    assert!(refusal.user_agent.starts_with("bot (token=***)") && refusal.user_agent.len() < 200);
    let lookup = refusal.client.lookup.iter().map(|(name, value)| (name.parse().unwrap(), value.clone()));
    assert_eq!(at_once(limiter.counters(&Vec::from_iter(lookup), None)).unwrap()[0].remaining, 0);
}

#[test]
fn descriptors_feed_it_and_their_keys_stay_out() {
    let (limiter, _) = watched("limits: {all: {rate: 1/min, by: global}}");
    for entry in [("remote_address", "203.0.113.7"), ("user", "ann"), ("api_key", "hunter2")] {
        drop(at_once(limiter.decide_descriptors("shop", &[Descriptor::new(&[entry])])));
    }
    let activity = limiter.activity();
    let mut found = rows(&activity.heaviest);
    found.sort_unstable();
    assert_eq!(found, [("", 1, 1), ("203.0.113.7", 1, 0), ("ann", 1, 1)]);
}

#[test]
fn a_parameter_that_is_named_as_a_secret_is_hidden_however_short() {
    for (path, shown) in [
        ("/reset/a1b2/7", "/reset/***/7"),
        ("/x/../RESET/%61b;v=1/7", "/x/../RESET/***/7"),
        ("/reset%2Fa1b2/7", "/***/7"),
        ("/users/a1b2/7", "/users/a1b2/7"),
    ] {
        let (limiter, _) =
            watched("routes: [{path: '/reset/{reset_token}/{id}', method: POST}]\nlimits: {none: 0/s}");
        let headers = HeaderMap::new();
        drop(at_once(limiter.decide(&Request::of("GET", path, &headers).peer(IpAddr::from([192, 0, 2, 1])))));
        assert_eq!(limiter.activity().refusals[0].path, shown);
    }
}
