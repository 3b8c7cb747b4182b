//! The response cache: one store in memory, which all workers share and reloads keep.
//!
//! A request's [`Visit`] is noted while its head is still as the client sent it. Once the head is ready for the
//! upstream, [`answer`] gives the response from the cache or from there.

mod body;
mod budget;
mod credentials;
mod entry;
mod fetch;
mod fields;
mod fill;
mod key;
mod location;
mod page;
pub(crate) mod purge;
mod read;
mod resource;
mod settings;
mod stats;
mod step;
mod store;
mod targeted;
mod terms;
#[cfg(test)]
mod tests;
mod vary;

use std::sync::Arc;

pub(super) use self::body::CachedBody;
use self::credentials::Credentials;
pub(super) use self::fill::{Source as FillSource, Tap};
use self::location::Aliases;
use self::settings::CachedRoute;
pub(super) use self::settings::Settings;
pub(super) use self::step::{Arrival, Visit, answer};
use self::store::{Bounds, Store};

/// The cache as one version of the policy sees it.
#[derive(Debug)]
pub(crate) struct Cache {
    store: Arc<Store>,
    bounds: Bounds,
    credentials: Credentials,
    aliases: Aliases,
    /// In the order of the policy's routes.
    routes: Vec<Option<Arc<CachedRoute>>>,
}

impl Cache {
    /// Changes nothing in `previous`, because the reload may yet fail.
    pub(super) fn new(
        Settings { bounds, credentials, aliases, mut routes }: Settings,
        previous: Option<&Self>,
    ) -> Self {
        if let Some(previous) = previous {
            let same_credentials = previous.credentials == credentials;
            for route in routes.iter_mut().flatten() {
                if let Some(before) = previous.cached_routes().find(|before| before.name == route.name) {
                    route.succeed(before, same_credentials);
                }
            }
        }
        let store = previous.map_or_else(|| Store::new(bounds), |previous| Arc::clone(&previous.store));
        Self {
            store,
            bounds,
            credentials,
            aliases,
            routes: routes.into_iter().map(|route| route.map(Arc::new)).collect(),
        }
    }

    /// Applies this version's bounds, and drops what only earlier versions could serve.
    pub(super) fn take_over(&self) {
        self.store.remove_where(|address| self.cached_routes().all(|route| route.id != address.route));
        self.store.resize(self.bounds);
    }

    fn cached_routes(&self) -> impl Iterator<Item = &Arc<CachedRoute>> {
        self.routes.iter().flatten()
    }
}
