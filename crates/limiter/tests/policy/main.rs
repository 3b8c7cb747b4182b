//! Policies, through the library's public interface and on a virtual clock.

#![cfg(test)]

mod bodies;
#[path = "../support/calls.rs"]
mod calls;
mod clients;
mod costs;
mod descriptors;
mod envoy_files;
mod files;
mod headers;
mod holding;
mod limits;
mod matching;
mod methods;
mod override_counters;
mod permissions;
mod settlement;
mod surges;

use std::net::IpAddr;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use http::{HeaderMap, HeaderValue};
use tidegate::{Decision, Limiter, Policy, Request, Ruling, VirtualClock};

struct Harness {
    limiter: Limiter,
    clock: VirtualClock,
}

impl Harness {
    fn new(policy: &str) -> Self {
        let clock = VirtualClock::new();
        Self { limiter: Limiter::with_clock(Policy::from_yaml(policy).unwrap(), &clock).unwrap(), clock }
    }

    fn reload(&mut self, policy: &str) {
        self.limiter = self.limiter.with_policy(Policy::from_yaml(policy).unwrap()).unwrap();
    }

    fn advance(&self, millis: u64) {
        self.clock.advance(Duration::from_millis(millis));
    }

    fn set_time(&self, time: &str) {
        self.clock.set(time.parse::<jiff::Timestamp>().unwrap().try_into().unwrap());
    }

    /// `request` is `[METHOD ]TARGET`, then `|NAME: VALUE` for each header. The headers `peer` and `cost` are not sent.
    fn send(&self, request: &str) -> Decision {
        let mut lines = request.split('|');
        let start = lines.next().unwrap();
        let (method, target) = start.split_once(' ').unwrap_or(("GET", start));
        let mut headers: HeaderMap = lines
            .map(|line| line.split_once(':').unwrap())
            .map(|(name, value)| {
                (name.parse().unwrap(), HeaderValue::from_bytes(value.trim().as_bytes()).unwrap())
            })
            .collect();
        let mut take = |name| headers.remove(name).map(|value| value.to_str().unwrap().to_owned());
        let peer: IpAddr = take("peer").as_deref().unwrap_or("192.0.2.1").parse().unwrap();
        let cost = take("cost").map(|cost| cost.parse().unwrap());
        let request = Request::of(method, target, &headers).peer(peer);
        at_once(self.limiter.decide(&cost.map_or(request, |cost| request.cost(cost)))).unwrap()
    }

    /// See [`calls::rule`] and [`calls::summary`].
    fn call(&self, call: &str) -> String {
        calls::summary(&self.rule(call), call)
    }

    fn rule(&self, call: &str) -> Ruling {
        at_once(calls::rule(&self.limiter, call)).unwrap()
    }

    #[track_caller]
    fn expect(&self, steps: &[(&str, &str)]) {
        for (index, (call, summary)) in steps.iter().enumerate() {
            assert_eq!(self.call(call), *summary, "step {index}: {call}");
        }
    }

    fn passes(&self, request: &str) -> bool {
        self.send(request).is_allowed()
    }

    /// How many of 50 such requests pass.
    fn burst(&self, request: &str) -> usize {
        (0..50).filter(|_| self.passes(request)).count()
    }

    /// The headers that the client would get.
    fn headers(&self, request: &str) -> HeaderMap {
        let (decision, mut headers) = (self.send(request), HeaderMap::new());
        decision.write_headers(&mut headers);
        decision.refusal().map_or(headers, |refusal| refusal.into_parts().0.headers)
    }
}

fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    }
}
