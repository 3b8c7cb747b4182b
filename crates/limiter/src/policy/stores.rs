//! The shared stores that a policy names, and each limit's use of them.

use std::path::{Path, PathBuf};

use tidegate_core::Percent;

use super::Mistake;
use super::file::{self, OnStoreFailure, PolicyFile, Text, suggest};
use super::source::{LARGEST_FILE, read_named};

const DEFAULT: &str = "default";
const LOCAL: &str = "local";

#[derive(Debug, Default)]
pub(crate) struct Stores {
    pub(crate) all: Vec<StoreSettings>,
    /// Names that stand for this node's memory, as `stores: {world: memory}` does in development.
    in_memory: Vec<String>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct StoreSettings {
    pub(crate) name: String,
    pub(crate) written: file::Store,
    /// The contents of `tls.ca`, `tls.cert` and `tls.key`.
    pub(crate) pem: [Option<Vec<u8>>; 3],
}

/// How a limit is shared among nodes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sharing {
    /// `default` for the policy's `store`.
    pub store: String,
    /// `None` is exact.
    pub tolerance: Option<Percent>,
    pub on_failure: OnStoreFailure,
    #[cfg_attr(not(feature = "redis"), expect(dead_code))]
    pub(crate) position: usize,
}

impl Stores {
    pub(crate) fn new(file: &PolicyFile, resolve: impl Fn(&Path) -> PathBuf) -> Result<Self, Mistake> {
        if let Some(name) = file.stores.keys().find(|name| [DEFAULT, LOCAL].contains(&name.as_str())) {
            return Mistake::at(
                name.place,
                "`default` and `local` have a meaning already; choose another name",
            );
        }
        let mut stores = Self { all: Vec::new(), in_memory: vec![LOCAL.to_owned()] };
        let named = file.stores.iter().map(|(name, written)| (name.as_str(), &written.0));
        for (name, written) in [(DEFAULT, &file.store.0)].into_iter().chain(named) {
            match written.urls().next() {
                Some(_) => stores.all.push(StoreSettings::new(name, written, &resolve)?),
                None => stores.in_memory.push(name.to_owned()),
            }
            // Counting in memory by accident would multiply every limit by the number of nodes.
            let meant_to_share = [
                written.prefix.as_ref().or(written.username.as_ref()).map(|text| text.place),
                written.password.as_ref().or(written.secret.as_ref()).map(|text| text.place),
                written.db.map(|text| text.place),
                written.timeout.map(|text| text.place),
                written.nodes.map(|text| text.place),
            ];
            if let Some(place) = meant_to_share
                .into_iter()
                .flatten()
                .find(|_| written.url.is_none() && written.urls().next().is_none())
            {
                return Mistake::at(
                    place,
                    "this is for a shared store, so give its `url`, `cluster` or `sentinel` too",
                );
            }
        }
        Ok(stores)
    }

    pub(crate) fn sharing(&self, limit: &file::Limit) -> Result<Option<Sharing>, Mistake> {
        let name = limit.store.as_ref().map_or(DEFAULT, |name| name.as_str());
        let Some(position) = self.all.iter().position(|store| store.name == name) else {
            let known: Vec<_> = self
                .in_memory
                .iter()
                .chain(self.all.iter().map(|store| &store.name))
                .map(String::as_str)
                .collect();
            return match &limit.store {
                Some(name) if !known.contains(&name.as_str()) => Mistake::at(
                    name.place,
                    format!(
                        "a limit's `store` is `local` or a name from `stores`; {}",
                        suggest(name, &known)
                    ),
                ),
                _ => Ok(None),
            };
        };
        let on_failure = limit.on_store_failure.or(self.all[position].written.on_store_failure);
        Ok(Some(Sharing {
            store: name.to_owned(),
            tolerance: limit.tolerance.map(|tolerance| *tolerance),
            on_failure: on_failure.map_or(OnStoreFailure::Local, |choice| *choice),
            position,
        }))
    }
}

impl StoreSettings {
    fn new(name: &str, written: &file::Store, resolve: impl Fn(&Path) -> PathBuf) -> Result<Self, Mistake> {
        let read = |path: Option<&Text<PathBuf>>| {
            let unreadable = |path: &Text<PathBuf>, error| {
                Mistake(path.place, format!("cannot read {}: {error}", resolve(path).display()))
            };
            path.map(|path| read_named(&resolve(path), LARGEST_FILE).map_err(|error| unreadable(path, error)))
                .transpose()
        };
        let pem = match &written.tls {
            Some(tls) => [read(tls.ca.as_ref())?, read(tls.cert.as_ref())?, read(tls.key.as_ref())?],
            None => Default::default(),
        };
        let settings = Self { name: name.to_owned(), written: written.clone(), pem };
        settings.check()?;
        Ok(settings)
    }

    /// Whether a counter has the same key on the same servers under both settings.
    #[cfg(feature = "redis")]
    pub(crate) fn has_same_keys(&self, other: &Self) -> bool {
        let (own, other) = (&self.written, &other.written);
        own.urls().eq(other.urls())
            && own.sentinel == other.sentinel
            && (own.db, &own.prefix, &own.secret) == (other.db, &other.prefix, &other.secret)
    }

    pub(crate) fn place(&self) -> file::Place {
        self.written.urls().next().map(|url| url.place).unwrap_or_default()
    }

    #[cfg(feature = "redis")]
    fn check(&self) -> Result<(), Mistake> {
        let written = &self.written;
        if [written.url.is_some(), !written.cluster.is_empty(), written.sentinel.is_some()]
            .iter()
            .filter(|given| **given)
            .count()
            > 1
        {
            return Mistake::at(self.place(), "give only one of `url`, `cluster` and `sentinel`");
        }
        if let Some(prefix) = written.prefix.as_ref().filter(|prefix| prefix.contains(['{', '}'])) {
            return Mistake::at(
                prefix.place,
                "a prefix has no braces, since a Cluster would put every key in one slot",
            );
        }
        if let Some(timeout) = written.timeout.filter(|timeout| timeout.as_millis() == 0) {
            return Mistake::at(timeout.place, "a timeout is at least 1ms");
        }
        crate::shared::Directory::new(self).map(drop)
    }

    #[cfg(not(feature = "redis"))]
    fn check(&self) -> Result<(), Mistake> {
        Mistake::at(self.place(), "this needs the `redis` feature of the `tidegate` crate")
    }
}

impl std::fmt::Debug for StoreSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("StoreSettings").field("name", &self.name).finish_non_exhaustive()
    }
}
