//! A policy: read from its file, checked, and arranged for quick decisions.

mod attribute;
pub(crate) mod body;
mod built_in;
pub(crate) mod condition;
mod counter_scope;
pub(crate) mod envoy;
mod error;
pub mod file;
mod hints;
pub(crate) mod index;
pub(crate) mod limit;
pub(crate) mod networks;
pub(crate) mod pattern;
pub(crate) mod permission;
pub(crate) mod published;
mod quota;
mod references;
pub(crate) mod route;
mod secret_paths;
mod secrets;
mod settings;
pub(crate) mod source;
pub(crate) mod stores;
mod terms;
pub(crate) mod upgrade;

use std::fmt::Display;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::tz::TimeZone;

pub use self::attribute::Attribute;
use self::body::BodyPolicy;
pub use self::condition::Condition;
use self::envoy::Domains;
pub(crate) use self::error::Mistake;
pub use self::error::PolicyError;
use self::error::Source;
pub use self::file::CostSource;
use self::file::{Place, PolicyFile, suggest};
use self::index::Index;
pub use self::limit::{Limit, Tier};
use self::networks::Networks;
use self::permission::Plans;
pub use self::permission::{Bar, Permission};
#[doc(hidden)]
pub use self::published::{Clause, Offer, Published};
pub use self::quota::{Billing, QuotaTerms};
pub use self::route::Route;
use self::route::Routes;
use self::secret_paths::SecretPaths;
pub use self::stores::Sharing;
use self::stores::Stores;
pub use self::terms::Terms;
use crate::request::Locator;
use crate::response::{Help, Style};

#[derive(Debug)]
pub struct Policy {
    source: Source,
    file: PolicyFile,
    pub(crate) locator: Locator,
    pub(crate) denied: Networks,
    pub(crate) allowed: Networks,
    pub(crate) exempt: Networks,
    pub(crate) routes: Routes,
    pub(crate) plans: Plans,
    /// The file's limits and quotas, those of `envoy_configs`, the callers' own, and the cap on preflights.
    pub(crate) limits: Vec<Limit>,
    pub(crate) index: Index,
    body: BodyPolicy,
    /// Whether a route or a limit tests the method.
    pub(crate) reads_method: bool,
    pub(crate) envoy: Domains,
    pub(crate) style: Style,
    published: Published,
    secret_paths: SecretPaths,
    pub(crate) stores: Stores,
}

impl Policy {
    /// Reads a YAML file in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        Self::read(Source::read(path.as_ref())?)
    }

    /// The same, for describing a policy and not for enforcing it: a secret whose variable is not set gets a stand-in.
    #[doc(hidden)]
    pub fn from_file_without_secrets(path: impl AsRef<Path>) -> Result<Self, PolicyError> {
        file::with_stand_ins(|| Self::from_file(path))
    }

    /// Relative paths in it start at the working directory.
    pub fn from_yaml(text: &str) -> Result<Self, PolicyError> {
        Self::read(Source { file: None, text: text.trim_start_matches('\u{feff}').to_owned() })
    }

    fn read(source: Source) -> Result<Self, PolicyError> {
        let arranged = Self::arrange(source.clone(), source.parse()?);
        arranged.map_err(|mistake| source.error(mistake))?.with_envoy_configs().map(Self::labelled)
    }

    fn arrange(source: Source, file: PolicyFile) -> Result<Self, Mistake> {
        let zone = file.timezone.as_ref().map_or(TimeZone::UTC, |zone| zone.value.clone());
        let routes = Routes::new(&file.routes)?;
        let stores = Stores::new(&file, |path| resolve(&source, path))?;
        let mut names = hashbrown::HashSet::<_>::from_iter(built_in::NAMES.map(str::to_owned));
        for name in file.limits.keys().chain(file.quotas.keys()) {
            if !names.insert(name.as_str().to_ascii_lowercase()) {
                return Mistake::at(
                    name.place,
                    "this name is taken; clients compare names in any letter case",
                );
            }
        }
        let limits = file.limits.iter().map(|(name, written)| Limit::new(name, written, &zone, &stores));
        let quotas =
            file.quotas.iter().map(|(name, written)| quota::limit_for(name, written, &zone, &stores));
        let mut limits = limits.chain(quotas).collect::<Result<Vec<_>, _>>()?;
        let plans = Plans::new(&file, &limits)?;
        references::check(&file, &limits, &routes.all)?;
        let index = Index::new(limits.iter().map(Limit::when));
        let preflights = built_in::preflight_cap(&file, &limits[..file.limits.len()])?;
        limits.extend([built_in::callers_limit(&stores)?, preflights]);
        let published = Published::new(&file)?;
        let of_routes = routes.all.iter().map(Route::condition);
        let reads_method =
            of_routes.chain(limits.iter().flat_map(Limit::conditions)).any(Condition::reads_method)
                || limits.iter().any(Limit::is_by_method);

        Ok(Self {
            locator: Locator::new(&file.identity, |path| resolve(&source, path))?,
            denied: Networks::new(file.networks.deny.values()),
            allowed: Networks::new(file.networks.allow.values()),
            exempt: Networks::new(file.networks.exempt.values()),
            envoy: Domains::default(),
            body: BodyPolicy::new(&file, &routes.all, &limits),
            reads_method,
            style: Style::new(&file)?,
            secret_paths: SecretPaths::new(&routes.all, &limits),
            published,
            plans,
            stores,
            routes,
            limits,
            index,
            source,
            file,
        })
    }

    /// A step of its own, since these files' mistakes are shown at their own lines.
    fn with_envoy_configs(mut self) -> Result<Self, PolicyError> {
        let built_in = self.limits.split_off(self.callers_limit());
        let paths = self.file.service.iter().flat_map(|service| service.envoy_configs.values());
        self.envoy =
            Domains::load(paths.map(|path| resolve(&self.source, path)), &mut self.limits, &self.stores)?;
        self.limits.extend(built_in);
        Ok(self)
    }

    /// Tells each limit's labels what its refusals may say, and where they point.
    fn labelled(mut self) -> Self {
        let help = self.file.consumers.docs_url().map(|url| Arc::new(Help::at(&url)));
        for limit in &mut self.limits {
            let is_private = limit.is_private();
            for terms in limit.tiers.iter_mut().flat_map(|tier| &mut tier.terms) {
                terms.labels.publish(is_private, help.clone());
            }
        }
        self
    }

    /// The settings as they were written.
    pub fn file(&self) -> &PolicyFile {
        &self.file
    }

    pub fn routes(&self) -> &[Route] {
        &self.routes.all
    }

    /// The policy's `limits`, its `quotas`, then those from `envoy_configs`.
    pub fn limits(&self) -> &[Limit] {
        &self.limits[..self.callers_limit()]
    }

    /// The position of the limit that stands for the rates that callers send.
    pub(crate) fn callers_limit(&self) -> usize {
        self.limits.len() - 2
    }

    /// The position of the cap on preflights.
    pub(crate) fn preflight_limit(&self) -> usize {
        self.limits.len() - 1
    }

    /// Whether a peer is one of `identity.trusted_proxies`.
    pub fn trusts(&self, peer: IpAddr) -> bool {
        self.locator.trusts(peer.to_canonical())
    }

    /// A path that the policy names, taken from the policy's own folder.
    pub fn resolve(&self, path: &Path) -> PathBuf {
        resolve(&self.source, path)
    }

    /// The other files that were read to make this policy.
    pub fn files(&self) -> Vec<PathBuf> {
        let certificates = self
            .stores
            .all
            .iter()
            .flat_map(|store| &store.written.tls)
            .flat_map(|tls| [&tls.ca, &tls.cert, &tls.key]);
        let named = certificates.chain([&self.file.identity.geoip]).flatten().map(|path| self.resolve(path));
        named.chain(self.envoy.paths.iter().cloned()).collect()
    }

    /// For a program that finds fault with one of the settings in [`file`](Self::file).
    pub fn error_at(&self, place: Place, message: impl Display) -> PolicyError {
        self.source.error(Mistake(place, message.to_string()))
    }
}

/// Says how to mend a name that is not among `known`.
#[doc(hidden)]
pub fn did_you_mean(unknown: &str, known: &[&str]) -> String {
    suggest(unknown, known)
}

fn resolve(source: &Source, path: &Path) -> PathBuf {
    source.file.as_deref().and_then(Path::parent).map_or_else(|| path.to_owned(), |folder| folder.join(path))
}
