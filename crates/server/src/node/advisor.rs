//! Logging the warnings that `check` would give.
//!
//! Finding them compares every route with every other, so it has a thread of its own, where it delays no start,
//! reload or signal.

use std::io;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use tidegate::Limiter;
use tracing::warn;

use crate::audit;

const MOST_LOGGED: usize = 10;

#[derive(Debug)]
pub(super) struct Advisor(Sender<Limiter>);

impl Advisor {
    pub(super) fn start() -> io::Result<Self> {
        let (sender, waiting) = channel::<Limiter>();
        thread::Builder::new().name("advisor".into()).spawn(move || {
            for next in &waiting {
                let latest = waiting.try_iter().last().unwrap_or(next);
                let mut warnings = audit::warnings(latest.policy()).into_iter();
                for (place, message) in warnings.by_ref().take(MOST_LOGGED) {
                    warn!("{}", latest.policy().error_at(place, message));
                }
                if warnings.len() > 0 {
                    warn!("and {} more; `tidegate check --all` lists them", warnings.len());
                }
            }
        })?;
        Ok(Self(sender))
    }

    pub(super) fn review(&self, limiter: &Limiter) {
        self.0.send(limiter.clone()).ok();
    }
}
