//! The leaky bucket and `wait`.

use std::collections::VecDeque;
use std::iter::repeat_with;

use http::HeaderMap;
use tidegate::{Decision, Delay, Request};

use crate::{Harness, at_once};

/// Runs the clock in steps of 100 ms, and says at which step each request leaves. The last is polled first.
fn departures(api: &Harness, mut waiting: Vec<Decision>) -> Vec<u64> {
    assert!(waiting.iter().all(Decision::is_allowed));
    let mut left = vec![None; waiting.len()];
    for step in 0..100 {
        for index in (0..waiting.len()).rev().chain(0..waiting.len()) {
            left[index] = left[index].or_else(|| at_once(waiting[index].ready()).map(|()| step));
        }
        api.advance(100);
    }
    assert_eq!(api.limiter.stats().waiting, 0);
    left.into_iter().map(Option::unwrap).collect()
}

fn send(api: &Harness, count: usize) -> Vec<Decision> {
    (0..count).map(|_| api.send("/")).collect()
}

#[test]
fn a_leaky_bucket_sends_one_unit_at_a_time_and_refuses_past_its_queue() {
    let api = Harness::new("limits: {it: {rate: 5/s, algorithm: leaky-bucket, queue: 4}}");
    let waiting = vec![api.send("/"), api.send("/|cost: 2"), api.send("/"), api.send("/")];
    assert_eq!(api.send("/").retry_after().unwrap().as_millis(), 200);
    assert_eq!(departures(&api, waiting), [0, 2, 6, 8]);
}

#[test]
fn a_token_bucket_holds_what_fits_within_its_wait() {
    let api = Harness::new("limits: {it: {rate: 2/s, wait: 1200ms}}");
    let waiting = send(&api, 4);
    assert_eq!(api.send("/").retry_after().unwrap().as_millis(), 300);
    assert_eq!(departures(&api, waiting), [0, 0, 5, 10]);
}

#[test]
fn those_behind_a_request_that_leaves_move_up_and_its_place_is_free() {
    for leaver in 1..4 {
        let api = Harness::new("limits: {it: {rate: 1/s, algorithm: leaky-bucket, queue: 3}}");
        let mut waiting = send(&api, 4);
        assert!(!api.passes("/"));
        drop(waiting.remove(leaver));
        waiting.push(api.send("/"));
        assert!(!api.passes("/"));
        assert_eq!(departures(&api, waiting), [0, 10, 20, 30]);
    }
}

#[test]
fn nobody_overtakes_a_request_that_is_due_and_has_not_yet_woken() {
    let api = Harness::new("limits: {it: {rate: 1/s, algorithm: leaky-bucket}}");
    let mut waiting = send(&api, 2);
    api.advance(5000);
    let mut newcomer = api.send("/");
    assert!(at_once(newcomer.ready()).is_none());
    assert!(at_once(waiting[1].ready()).is_some());
    api.advance(1000);
    assert!(at_once(newcomer.ready()).is_some());
}

/// A line whose process runs in steps, and when each request left it.
struct Run {
    api: Harness,
    waiting: VecDeque<Decision>,
    now: u64,
    left: Vec<u64>,
}

impl Run {
    fn new(terms: &str) -> Self {
        let api = Harness::new(&format!("limits: {{it: {{algorithm: leaky-bucket, {terms}}}}}"));
        Self { api, waiting: VecDeque::new(), now: 0, left: Vec::new() }
    }

    /// Fills the queue, lets go all that may, and then does nothing for `millis`.
    fn step(&mut self, millis: u64) {
        self.waiting.extend(repeat_with(|| self.api.send("/")).take_while(Decision::is_allowed));
        while self.waiting.front_mut().is_some_and(|first| at_once(first.ready()).is_some()) {
            self.waiting.pop_front();
            self.left.push(self.now);
        }
        self.api.advance(millis);
        self.now += millis;
    }

    fn most_in_a_second(&self) -> usize {
        let from = |(first, start): (usize, &u64)| self.left.partition_point(|at| *at < start + 1000) - first;
        self.left.iter().enumerate().map(from).max().unwrap()
    }
}

#[test]
fn a_stall_lets_no_burst_through_and_is_made_up() {
    for stall in [30, 500, 4000, 60_000] {
        let mut run = Run::new("rate: 18/s, queue: 60");
        (0..1000).for_each(|_| run.step(1));
        run.step(stall);
        (0..80_000).for_each(|_| run.step(1));
        assert!(run.most_in_a_second() <= 20, "{} after {stall} ms", run.most_in_a_second());
        assert!(run.waiting.len() <= 61, "{} still wait after {stall} ms", run.waiting.len());
    }
}

#[test]
fn coarse_timers_do_not_slow_a_high_rate() {
    for tick in [1, 20] {
        let mut run = Run::new("rate: 20000/s, queue: 1000");
        (0..=1000 / tick).for_each(|_| run.step(tick));
        assert_eq!(run.left.len(), 20_001);
    }
}

#[test]
fn stall_upon_stall_does_not_lengthen_the_line_for_ever() {
    let mut run = Run::new("rate: 18/s, queue: 60");
    for _ in 0..100 {
        run.step(500);
        (0..100).for_each(|_| run.step(1));
        assert!(run.waiting.len() <= 2 * 61, "{}", run.waiting.len());
    }
}

#[test]
fn a_client_held_by_its_own_limit_does_not_block_the_shared_line() {
    let api = Harness::new(
        "
        limits:
          own: {rate: 1/5s, algorithm: leaky-bucket}
          shared: {rate: 10/s, algorithm: leaky-bucket, by: global}",
    );
    assert_eq!(
        departures(&api, vec![api.send("/"), api.send("/"), api.send("/|peer: 192.0.2.2")]),
        [0, 50, 2]
    );
}

#[test]
fn a_shadow_holds_nothing() {
    let api = Harness::new("limits: {it: {rate: 1/s, algorithm: leaky-bucket, shadow: true}}");
    assert_eq!(departures(&api, send(&api, 4)), [0; 4]);
}

fn ask(api: &Harness, delay: Delay) -> Decision {
    at_once(api.limiter.decide(&Request::of("GET", "/", &HeaderMap::new()).on_delay(delay))).unwrap()
}

#[test]
fn nobody_moves_up_past_a_departure_that_was_only_reported() {
    let api = Harness::new("limits: {it: {rate: 1/s, algorithm: leaky-bucket, queue: 9, by: global}}");
    let mut waiting = send(&api, 3);
    let reported = ask(&api, Delay::Report);
    assert_eq!((reported.delay().as_secs(), reported.is_held()), (3, false));
    drop(reported);
    waiting.extend(send(&api, 2));
    // The first leaves a gap. The second is behind the reported departure, and gives its place back.
    drop(waiting.remove(1));
    drop(waiting.remove(2));
    waiting.push(api.send("/"));
    assert_eq!(departures(&api, waiting), [0, 20, 40, 50]);
}

#[test]
fn a_dry_run_takes_no_place_and_is_not_counted() {
    let api = Harness::new("limits: {it: {rate: 1/s, algorithm: leaky-bucket, by: global}}");
    assert!(api.passes("/"));
    let before = format!("{:?}", api.limiter.stats());
    let trial =
        at_once(api.limiter.decide(&Request::of("GET", "/", &HeaderMap::new()).dry_run(true))).unwrap();
    assert_eq!((trial.is_allowed(), trial.delay().as_secs(), trial.is_held()), (true, 1, false));
    assert_eq!(format!("{:?}", api.limiter.stats()), before);
}

#[test]
fn a_preflight_keeps_the_pace_of_a_line_that_all_clients_share() {
    let preflight = "OPTIONS /|origin: https://app.test|access-control-request-method: PUT";
    let leaky = "rate: 5/s, algorithm: leaky-bucket";
    for (terms, steps) in [
        (format!("{leaky}, by: global"), [0, 2, 4]),
        (format!("{leaky}, by: route, cost: 3"), [0, 2, 4]),
        ("rate: 5/s, burst: 1, wait: 1s, by: global".to_owned(), [0, 2, 4]),
        (format!("{leaky}, by: ip"), [0; 3]),
        ("rate: 1/s, by: global".to_owned(), [0; 3]),
        (format!("{leaky}, by: global}}, each: {{rate: 9/min, by: ip"), [0; 3]),
    ] {
        let api = Harness::new(&format!("{{routes: [{{path: /**, cost: 2}}], limits: {{it: {{{terms}}}}}}}"));
        assert_eq!(departures(&api, Vec::from([preflight; 3].map(|it| api.send(it)))), steps, "{terms}");
    }
}
