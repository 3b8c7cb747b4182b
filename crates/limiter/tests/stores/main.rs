//! One behaviour on every store: memory, a real Redis, a real Valkey and a real Cluster.
//!
//! The limiters run on a virtual clock, which the stores follow, so nothing here waits for time to pass.

#![cfg(test)]
#![cfg(feature = "redis")]

/// Makes a test for each kind of store, which starts it and runs the cases on it in turn.
macro_rules! on_every_store {
    ($($case:ident),+ $(,)?) => {
        async fn run_cases(store: crate::Store) {
            $(
                println!("case: {}", stringify!($case));
                $case(&store).await;
            )+
            store.assert_keys_are_tidy();
        }
        on_every_store!(@ memory redis valkey cluster);
    };
    (@ $($kind:ident)+) => {$(
        #[tokio::test]
        async fn $kind() {
            run_cases(crate::Store::$kind()).await;
        }
    )+};
}

mod algorithms;
mod blocks;
#[path = "../support/calls.rs"]
mod calls;
mod changes;
mod connecting;
mod data_loss;
mod delays;
mod descriptors;
mod faults;
mod fleet;
mod format;
mod memory_retention;
mod outages;
mod resharding;
mod settling;
mod sharding_proxy;
mod sharing;
mod slots;
mod together;

use self::fleet::{Fleet, Store};

const ALGORITHMS: [&str; 6] =
    ["token-bucket", "leaky-bucket", "fixed-window", "anchored-window", "sliding-window", "sliding-log"];

/// The terms of a limit that admits `count` at once. A leaky bucket admits one more than its queue.
fn terms(algorithm: &str, count: u64, period: &str) -> String {
    let queue = if algorithm == "leaky-bucket" { format!(", queue: {}", count - 1) } else { String::new() };
    format!("rate: {count}/{period}, algorithm: {algorithm}{queue}")
}

/// Numbers as a store holds them.
fn doubles(numbers: &[f64]) -> Vec<u8> {
    numbers.iter().flat_map(|number| number.to_le_bytes()).collect()
}
