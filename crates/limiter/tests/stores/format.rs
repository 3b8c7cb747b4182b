//! Version 1 of the stored format, which every later release must read. Never change these keys or values.

use std::time::{Duration, SystemTime};

use tidegate::{Limiter, Policy, VirtualClock};
use tidegate_testbed::Redis;

use crate::doubles;
use crate::fleet::ask;

const AT: f64 = 1_798_761_600e6;
const MINUTE: f64 = 60e6;

#[tokio::test]
async fn counters_stored_in_version_1_are_read() {
    let server = Redis::start();
    let (bucket, log) = (b"test:1:{ac0}LHkO775irJg8eMfnyuFgPQ", b"test:1:{ac0}SJgFxrqOvOQok13dd1eQmw");
    let counter = |level: f64, kind: u8| [doubles(&[AT, level, 0., AT + 60. * MINUTE]), vec![kind]].concat();
    server.query::<()>(&[&b"SET"[..], bucket, &counter(7., 0)]);
    server.query::<()>(&[&b"SET"[..], log, &counter(6., 2)]);
    let entries = [doubles(&[AT - 59. * MINUTE, 2.]), doubles(&[AT, 4.])];
    server.query::<()>(&[&b"RPUSH"[..], &[&log[..], b":log"].concat(), &entries[0], &entries[1]]);

    let policy = format!(
        "store: {{url: '{}', prefix: test, secret: fixture, timeout: 30s}}\n\
         limits: {{bucket: 10/hour, log: {{rate: 10/hour, algorithm: sliding-log}}}}",
        server.url()
    );
    let clock =
        VirtualClock::starting_at(SystemTime::UNIX_EPOCH + Duration::from_micros((AT + 6. * MINUTE) as u64));
    let node = Limiter::with_clock(Policy::from_yaml(&policy).unwrap(), &clock).unwrap();
    let decision = ask(&node, "/").await;
    assert_eq!(Vec::from_iter(decision.limits().map(|limit| limit.remaining)), [3, 5]);
}
