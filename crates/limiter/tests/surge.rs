//! The gate and the breaker as tower layers. Alone in its binary, because it replaces the allocator.

#![cfg(test)]
#![cfg(feature = "tower")]

use std::convert::Infallible;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use tidegate::VirtualClock;
use tidegate::surge::{
    Bounds, Breaker, BreakerLayer, BreakerSettings, Claimant, Concurrency, Entry, Gate, GateLayer, Health,
    Outcome, Queue,
};
use tower_service::Service;

type Call = Pin<Box<dyn Future<Output = Result<Response<Body>, Infallible>>>>;

fn app() -> Router {
    Router::new()
        .route("/", get(async || "hello"))
        .route("/bug", get(async || StatusCode::INTERNAL_SERVER_ERROR))
}

/// The query is both the client and its priority.
fn identify(head: &Parts) -> Claimant {
    let priority = head.uri.query().unwrap().parse().unwrap();
    Claimant { client: u64::from(priority), priority }
}

fn poll(call: &mut Call) -> Option<Response<Body>> {
    match call.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(response) => response.ok(),
        Poll::Pending => None,
    }
}

fn call(app: &mut Router, target: &str) -> Call {
    Box::pin(app.call(Request::get(target).body(Body::empty()).unwrap()))
}

#[test]
fn a_paying_client_displaces_a_free_one_and_goes_first() {
    let clock = VirtualClock::new();
    let gate = Gate::with_clock(Concurrency::Fixed(1), Queue { size: Some(2), wait: None }, &clock);
    let mut app = app().layer(GateLayer::new(gate.clone(), identify));
    let unread = poll(&mut call(&mut app, "/?1")).unwrap();
    let [mut free, mut displaced, mut paying] = ["/?1", "/?1", "/?10"].map(|target| {
        let mut waiting = call(&mut app, target);
        assert!(poll(&mut waiting).is_none());
        waiting
    });
    let shed = poll(&mut displaced).unwrap();
    assert!(shed.status() == 503 && shed.headers().contains_key("retry-after"));

    drop(unread);
    let served = poll(&mut paying).unwrap();
    assert!(served.status() == 200 && poll(&mut free).is_none());
    clock.advance(Duration::from_secs(2));
    assert_eq!(poll(&mut free).or_else(|| poll(&mut free)).unwrap().status(), 503);
}

#[test]
fn a_turn_that_comes_as_its_client_leaves_goes_to_the_next() {
    let gate = Gate::with_clock(Concurrency::Fixed(1), Queue::default(), &VirtualClock::new());
    let [running, leaving, next] = [(); 3].map(|()| gate.enter(Claimant::default()));
    for (entry, left) in [(running, (1, 1)), (leaving, (1, 0)), (next, (0, 0))] {
        drop(entry);
        assert_eq!((gate.occupancy().in_flight, gate.occupancy().queued), left);
    }
}

#[test]
fn requests_that_entered_with_no_limit_count_against_a_later_one() {
    let gate = Gate::with_clock(Concurrency::Unlimited, Queue::default(), &VirtualClock::new());
    let enter = || gate.enter(Claimant::default());
    let early = [(); 3].map(|()| std::thread::scope(|threads| threads.spawn(enter).join().unwrap()));
    assert_eq!(gate.occupancy().in_flight, 3);
    gate.configure(Concurrency::Fixed(2), Queue::default());
    let mut late: Pin<Box<_>> = Box::pin(gate.acquire(Claimant::default()));
    let mut is_admitted = || late.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready();
    assert!(!is_admitted());
    let [first, second, _third] = early;
    drop(first);
    assert!(!is_admitted());
    drop(second);
    assert!(is_admitted());
    assert_eq!(gate.occupancy().in_flight, 1);
}

#[test]
fn a_burst_at_a_slow_service_is_let_in_without_waiting_for_an_answer() {
    let clock = VirtualClock::new();
    let gate = Gate::with_clock(Concurrency::Adaptive(Bounds::default()), Queue::default(), &clock);
    let mut app = app().layer(GateLayer::new(gate.clone(), identify));
    let unanswered = [(); 100].map(|()| gate.enter(Claimant::default()));
    let mut last = call(&mut app, "/?0");
    let tenths = (0..100).position(|_| {
        clock.advance(Duration::from_millis(100));
        poll(&mut last).is_some_and(|response| response.status() == 200)
    });
    assert!(tenths.is_some_and(|tenths| (1..15).contains(&tenths)), "{tenths:?}");
    assert_eq!(gate.occupancy().in_flight, unanswered.len());
}

#[test]
fn a_breaker_fails_fast_and_then_tries_again() {
    let clock = VirtualClock::new();
    let mut app =
        app().layer(BreakerLayer::new(Breaker::with_clock(BreakerSettings::default(), &clock), identify));
    let mut status = |target| poll(&mut call(&mut app, target)).unwrap().status().as_u16();
    assert_eq!([(); 12].map(|()| status("/bug?1"))[8..], [500, 500, 503, 503]);
    clock.advance(Duration::from_secs(1));
    assert_eq!(["/bug?1", "/bug?1", "/?2"].map(status), [500, 503, 200]);
}

#[test]
fn a_breaker_does_not_reject_healthy_requests_because_others_fail() {
    let clock = VirtualClock::new();
    let fail = async || StatusCode::INTERNAL_SERVER_ERROR;
    let mut app = (app().route("/broken/{id}", get(fail)).route("/", axum::routing::post(fail)))
        .layer(BreakerLayer::new(Breaker::with_clock(BreakerSettings::default(), &clock), identify));
    for index in 1..=400 {
        clock.advance(Duration::from_millis(50));
        poll(&mut call(&mut app, &format!("/broken/{index}?{}", index % 2))).unwrap();
        let mut post: Call = Box::pin(app.call(Request::post("/?0").body(Body::empty()).unwrap()));
        poll(&mut post).unwrap();
        if index % 100 == 0 {
            assert_eq!(poll(&mut call(&mut app, "/?0")).unwrap().status(), 200, "{index}");
        }
    }
}

#[test]
fn retry_after_is_read_as_seconds_or_a_date() {
    let settings =
        BreakerSettings { max_retry_after: Some(Duration::from_secs(60)), ..BreakerSettings::default() };
    let breaker = Breaker::with_clock(settings, &VirtualClock::new());
    let healths = ["7", "Mon, 01 Jan 2024 00:00:09 GMT", "18446744073709551615", "0", "soon"].map(|value| {
        let headers = [(http::header::RETRY_AFTER, value.parse().unwrap())].into_iter().collect();
        breaker.health_of(StatusCode::SERVICE_UNAVAILABLE, &headers)
    });
    assert_eq!(healths[..3], [7, 9, 60].map(|seconds| Health::Resting(seconds * 1_000_000)));
    assert_eq!(healths[3..], [Health::Error; 2]);
}

#[test]
fn an_uncongested_request_allocates_nothing() {
    let breaker = Breaker::new(BreakerSettings::default());
    for concurrency in
        [Concurrency::Unlimited, Concurrency::Fixed(10), Concurrency::Adaptive(Bounds::default())]
    {
        let gate = Gate::new(concurrency, Queue::default());
        let request = |client| {
            let Entry::Admitted(mut permit) = gate.enter(Claimant { client, priority: 1 }) else { panic!() };
            breaker.admit(client, "/").unwrap().finish("/", Health::Good);
            permit.answer(Outcome::Answered);
        };
        assert_eq!(allocation_counter::measure(|| (0..10_000).for_each(request)).count_total, 0);
    }
}
