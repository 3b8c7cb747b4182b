//! Load that upstreams report in their responses' headers.

use http::{HeaderMap, HeaderName};
use parking_lot::Mutex;
use tidegate::Policy;
use tidegate::policy::file::{Load, Scalar};

/// One pool's reports: for each header, their sum and their number since the last reading.
#[derive(Debug)]
pub(crate) struct Reported(Vec<(HeaderName, Mutex<(f64, u64)>)>);

impl Reported {
    pub(crate) fn headers_of(policy: &Policy) -> Vec<HeaderName> {
        policy.file().signals.values().filter_map(|signal| signal.header.as_deref().cloned()).collect()
    }

    pub(crate) fn new(headers: &[HeaderName]) -> Self {
        Self(headers.iter().map(|name| (name.clone(), Mutex::default())).collect())
    }

    /// Takes the reports out of a response, since they would tell a client when to push.
    #[inline]
    pub(crate) fn take_from(&self, headers: &mut HeaderMap) {
        for (name, total) in &self.0 {
            if let Some(Load(load)) =
                headers.remove(name).and_then(|text| Load::parse(text.to_str().ok()?).ok())
            {
                let mut total = total.lock();
                *total = (total.0 + load, total.1 + 1);
            }
        }
    }

    pub(super) fn take_mean<'a>(pools: impl Iterator<Item = &'a Self>, header: &HeaderName) -> Option<f64> {
        let totals = pools.flat_map(|pool| &pool.0).filter(|(name, _)| name == header);
        let totals = totals.map(|(_, total)| std::mem::take(&mut *total.lock()));
        let (sum, count) = totals.fold((0.0, 0), |all, one| (all.0 + one.0, all.1 + one.1));
        (count > 0).then(|| sum / count as f64)
    }
}
