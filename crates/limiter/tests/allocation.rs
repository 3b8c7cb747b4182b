//! Alone in its binary, because it replaces the allocator.

#![cfg(test)]

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use tidegate::{Limiter, Policy, RateLimiter, Request, VirtualClock};

#[test]
fn a_decision_on_a_known_client_allocates_nothing() {
    let clock = VirtualClock::new();
    let keyed = RateLimiter::builder().limit("500/min").limit("900/day").clock(&clock).build().unwrap();
    let policy = "
        identity: {trusted_proxies: 127.0.0.1}
        routes: [{name: user, path: '/users/{id}'}]
        limits:
          a: {rate: 500/min, algorithm: sliding-window}
          b: {rate: 900/day, by: [header:x-tenant, param:id], when: {route: user}}
          c: {rate: 900/s, by: global, unless: {path: /health, method: GET}}";
    let limiter = Limiter::with_clock(Policy::from_yaml(policy).unwrap(), &clock).unwrap();
    let request = http::Request::post("/users/7?q=a%20b")
        .header("x-forwarded-for", "203.0.113.7")
        .header("x-tenant", "acme");
    let (parts, ()) = request.body(()).unwrap().into_parts();
    let request = Request::new(&parts).peer(std::net::IpAddr::from([127, 0, 0, 1]));
    let allowed = || {
        let decision = pin!(limiter.decide(&request)).poll(&mut Context::from_waker(Waker::noop()));
        keyed.check("alice").is_allowed() & matches!(decision, Poll::Ready(decision) if decision.is_allowed())
    };

    assert!(allowed());
    let allocations =
        allocation_counter::measure(|| assert_eq!((0..1000).filter(|_| allowed()).count(), 499));
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn a_call_with_descriptors_allocates_nothing() {
    let policy = "limits: {users: {rate: 9/s, by: 'attr:user'}, clients: 9/s, all: {rate: 9/s, by: global}}";
    let limiter = Limiter::new(Policy::from_yaml(policy).unwrap()).unwrap();
    let descriptors =
        [&[("user", "ann")], &[("remote_address", "192.0.2.1")]].map(|one| tidegate::Descriptor::new(one));
    let call = || {
        let ruling = pin!(limiter.decide_descriptors("shop", &descriptors));
        assert!(ruling.poll(&mut Context::from_waker(Waker::noop())).is_ready());
    };
    call();
    assert_eq!(allocation_counter::measure(|| (0..20).for_each(|_| call())).count_total, 0);
}

#[test]
fn a_figure_at_the_end_of_a_huge_body_is_read_in_little_memory() {
    let policy =
        "limits: {tokens: {rate: 900/day, by: global, cost: {estimate: 1, from: 'json:usage.total'}}}";
    let (limiter, headers) =
        (Limiter::new(Policy::from_yaml(policy).unwrap()).unwrap(), http::HeaderMap::new());
    let request = Request::of("GET", "/", &headers);
    let decision = pin!(limiter.decide(&request)).poll(&mut Context::from_waker(Waker::noop()));
    let Poll::Ready(decision) = decision else { panic!("a decision in memory is ready at once") };
    let mut reader = decision.reader(http::StatusCode::OK, &headers);

    let (text, opening, closing) = (vec![b'x'; 1 << 20], vec![b'['; 1 << 20], vec![b']'; 1 << 20]);
    let allocations = allocation_counter::measure(|| {
        for edge in [&b"{\""[..], b"\": \""] {
            reader.data(edge);
            (0..24).for_each(|_| reader.data(&text));
        }
        for piece in [&b"\", \"deep\": "[..], &opening, &closing, b", \"usage\": {\"total\": 4", b"2}}"] {
            reader.data(piece);
        }
    });
    assert_eq!(reader.costs(), tidegate::Costs::default().with("tokens", 42));
    assert!(allocations.bytes_max < 100_000, "{allocations:?}");
}

/// Replay parses the name of each header in a JSON log, and clients choose those.
#[test]
fn parsing_an_attribute_allocates_nothing_for_the_names_that_it_is_not() {
    let counted = allocation_counter::measure(|| drop("header:x-id".parse::<tidegate::Attribute>().unwrap()));
    assert!(counted.count_total < 10, "{counted:?}");
}
