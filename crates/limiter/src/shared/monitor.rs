//! What a store needs done whether or not there is traffic: heartbeats, probes, and seeing to leases and slots.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tidegate_core::Micros;

use super::membership::presence;
use super::redis::{Failure, FailureKind, Link, Topology};
use super::{Job, Mode, SharedStore};

const TICK: Duration = Duration::from_millis(100);
const TICKS_PER_HEARTBEAT: u64 = 5;
const TICKS_PER_ROSTER_RENEWAL: u64 = 20;

/// How often a store that has never worked is tried with the other URL scheme.
const TICKS_PER_SCHEME_CHECK: u64 = 50;

/// Nodes tend to start together, so for this long a new one counts them at every tick.
const TICKS_OF_YOUTH: u64 = 30;

/// A store that fails this soon after it recovered has relapsed. It is also the longest that it is then left alone.
const TICKS_TO_SETTLE: u64 = 10;

/// When to probe a store that is down. One that answers probes but fails requests, as it does with no
/// connections to spare, would otherwise change state ten times a second.
#[derive(Default)]
struct Probing {
    recovered_at: Option<u64>,
    rest: u64,
    next: u64,
}

impl Probing {
    fn is_due(&mut self, tick: u64) -> bool {
        if let Some(recovered_at) = self.recovered_at.take() {
            let has_relapsed = tick - recovered_at < TICKS_TO_SETTLE;
            self.rest = if has_relapsed { (2 * self.rest + 1).min(TICKS_TO_SETTLE) } else { 0 };
            self.next = tick + self.rest;
        }
        tick >= self.next
    }
}

pub(super) fn start(store: &Arc<SharedStore>) -> std::io::Result<()> {
    let (link, store) = (Link::new(store.directory.clone(), store.timeout), store.clone());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    std::thread::Builder::new()
        .name("tidegate-store".into())
        .spawn(move || runtime.block_on(watch(store, link)))
        .map(drop)
}

async fn watch(store: Arc<SharedStore>, link: Link) {
    let (mut probing, write_back_link) = (Probing::default(), store.create_write_back_link());
    let (mut next_scheme_check, mut outage_count) = (0, 0);
    for tick in 0.. {
        if store.membership.has_left() {
            return;
        }
        // No limiter uses it any more, as after a reload that changed its settings.
        if Arc::strong_count(&store) == 1 {
            return store.close().await;
        }
        let is_heartbeat = tick % TICKS_PER_HEARTBEAT == 0;
        if std::mem::replace(&mut outage_count, store.health.outages()) != outage_count {
            write_back_link.disconnect();
            store.membership.record_outage();
        }
        let mut outcome = match store.health.is_up() {
            true if is_heartbeat => follow_primary(&store, &link, tick).await,
            true if tick < TICKS_OF_YOUTH => census(&store, &link).await,
            false if probing.is_due(tick) => {
                // The first requests wait for the first verdict, so every server in the policy gets its chance.
                let chances = if tick == 0 { store.directory.known() } else { 1 };
                let outcome = reconnect(&store, &link, &write_back_link, chances).await;
                outcome.map(|()| probing.recovered_at = Some(tick))
            }
            _ => Ok(()),
        };
        outcome = outcome.or_else(unless_moving);
        if outcome.is_ok() && store.health.is_up() {
            outcome = store.write_back(&write_back_link).await;
        }
        if let Err(failure) = outcome {
            store.health.fail(&failure);
            let server = store.directory.server_for(0);
            store.directory.try_another();
            if tick == 0 && store.settings.written.nodes.is_none() && store.membership.nodes() == 1 {
                tracing::warn!(
                    "until the store `{}` answers, this node takes itself for the only one; if it is not, set `nodes`",
                    store.settings.name
                );
            }
            if tick >= next_scheme_check && !store.health.has_connected() && is_transport_failure(&failure) {
                next_scheme_check = tick + TICKS_PER_SCHEME_CHECK;
                let store = store.clone();
                tokio::spawn(async move {
                    if let Some(message) = server.detect_wrong_scheme().await {
                        store.health.record_configuration_error(&message);
                    }
                });
            }
        }
        if is_heartbeat {
            if store.health.is_up() {
                store.tend_slots();
            }
            let now = store.now();
            for refund in store.leases.close(|lease| lease.is_idle(now)) {
                store.submit(refund);
            }
        }
        tokio::time::sleep(TICK).await;
    }
}

fn is_transport_failure(failure: &Failure) -> bool {
    matches!(
        failure,
        Failure::Connecting(_) | Failure::Down(_, FailureKind::Handshake | FailureKind::UnknownOutcome)
    )
}

async fn follow_primary(store: &SharedStore, link: &Link, tick: u64) -> Result<(), Failure> {
    // The primary can carry on while a sentinel is away.
    if link.find_primary().await.is_err() {
        store.directory.try_another();
    }
    if tick.is_multiple_of(TICKS_PER_ROSTER_RENEWAL) {
        store.update_roster(link, true).await.or_else(unless_moving)?;
    }
    heartbeat(store, link).await
}

async fn reconnect(
    store: &SharedStore,
    link: &Link,
    write_back_link: &Link,
    chances: usize,
) -> Result<(), Failure> {
    for _ in 1..chances {
        match recover(store, link, write_back_link).await {
            Ok(()) => return Ok(()),
            Err(_) => store.directory.try_another(),
        }
    }
    recover(store, link, write_back_link).await
}

async fn recover(store: &SharedStore, link: &Link, write_back_link: &Link) -> Result<(), Failure> {
    link.find_primary()
        .await
        .or_else(|failure| store.directory.has_primary().then_some(()).ok_or(failure))?;
    let topology = match probe(store, link, &[0, 1]).await {
        Err(Failure::CrossSlot) => Topology::Cluster,
        Err(failure) => return Err(failure),
        Ok(()) => link.detect_proxy(&store.names).await?,
    };
    store.directory.set_topology(topology);
    if topology != Topology::Single {
        probe(store, link, &[store.health.failed_tag.load(Relaxed)]).await?;
    }
    store.update_roster(link, true).await.or_else(unless_moving)?;
    heartbeat(store, link).await.or_else(unless_moving)?;
    store.write_back(write_back_link).await?;
    store.health.recover();
    // Redirections name a Cluster's other servers. Without one, nobody could say who replaced the first.
    for tag in (1..16).take_while(|_| topology == Topology::Cluster && store.directory.known() == 1) {
        probe(store, link, &[tag]).await.inspect_err(|_| store.health.failed_tag.store(tag, Relaxed))?;
    }
    store.health.record_connected();
    if let Some(policy) = link.eviction_policy().await {
        tracing::warn!(
            "the store `{}` has the maxmemory-policy {policy}, so when it is full it evicts counters, which nodes restore only as they last read them; set noeviction",
            store.settings.name
        );
    }
    Ok(())
}

async fn probe(store: &SharedStore, link: &Link, tags: &[u16]) -> Result<(), Failure> {
    let steps = tags.iter().map(|tag| presence(store.names.name(*tag, b"probe"))).collect();
    link.run(&mut [Job { mode: Mode::Look, steps }], &store.names, None)
        .await
        .map(drop)
        .or_else(unless_moving)
}

/// A server that says that a slot is half moved has answered.
fn unless_moving(failure: Failure) -> Result<(), Failure> {
    if matches!(failure, Failure::Moving) { Ok(()) } else { Err(failure) }
}

async fn census(store: &SharedStore, link: &Link) -> Result<(), Failure> {
    let mut jobs = [store.membership.census()];
    link.run(&mut jobs, &store.names, store.clock.virtual_time()).await?;
    store.membership.counted(&jobs[0]);
    Ok(())
}

/// Renews this node's presence, and learns how many nodes there are and what the store's time is.
async fn heartbeat(store: &SharedStore, link: &Link) -> Result<(), Failure> {
    let mut jobs = store.membership.renewal();
    let sent = store.clock.now();
    let time = link.run(&mut jobs, &store.names, store.clock.virtual_time()).await?;
    let took: Micros = store.clock.now().saturating_sub(sent);
    store.skew.store(skew_after(store.skew.load(Relaxed), sent, took, time), Relaxed);
    // One slow answer does not make a store distant.
    let before = store.health.round_trip.load(Relaxed);
    store
        .health
        .round_trip
        .store(if before == 0 { took } else { took.min(before + before / 4 + 100) }, Relaxed);
    store.membership.renewed(&store.settings.name, &jobs);
    Ok(())
}

/// The store read `time` at some moment of a call. An estimate that fits that is kept, so that a slow answer
/// does not move the clock by which clients were told to wait.
fn skew_after(before: i64, sent: Micros, took: Micros, time: Micros) -> i64 {
    let (most, took) = (time as i64 - sent as i64, took as i64);
    if (most - took..=most).contains(&before) { before } else { most - took / 2 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_skew_changes_only_when_an_answer_contradicts_it() {
        assert_eq!(skew_after(0, 1000, 200, 6100), 5000);
        assert_eq!(skew_after(5000, 2000, 90_000, 7100), 5000);
        assert_eq!(skew_after(5000, 9000, 200, 8100), -1000);
    }

    #[test]
    fn a_store_that_keeps_relapsing_is_left_alone_for_longer_until_it_settles() {
        let (mut probing, mut tick) = (Probing::default(), 0);
        let rests = [1, 1, 1, 1, 1, TICKS_TO_SETTLE, 1].map(|ticks_up| {
            probing.recovered_at = Some(tick);
            let failed_at = tick + ticks_up;
            tick = (failed_at..).find(|tick| probing.is_due(*tick)).unwrap();
            tick - failed_at
        });
        assert_eq!(rests, [1, 3, 7, 10, 10, 0, 1]);
    }
}
