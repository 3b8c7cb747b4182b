//! Fuzz targets for what the library parses. `scripts/fuzz` runs them at length.

mod policies;
mod quantities;
mod requests;
mod responses;

use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crate::{Limiter, Policy, VirtualClock};

const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

fn limiter(policy: &str, clock: &VirtualClock) -> Limiter {
    Limiter::with_clock(Policy::from_yaml(policy).unwrap(), clock).unwrap()
}

fn at_once<T>(future: impl Future<Output = T>) -> T {
    let Poll::Ready(output) = pin!(future).poll(&mut Context::from_waker(Waker::noop())) else {
        panic!("only a shared store makes the engine wait")
    };
    output
}
