//! The policy file as it is written. Doc comments on its keys are also the JSON Schema's descriptions.

mod accounts;
mod cache;
mod consumers;
mod cost_expression;
mod costs;
mod environment;
mod gateway;
mod identity;
mod limits;
mod log;
mod pressure;
mod quotas;
mod scalars;
#[cfg(feature = "schema")]
mod schema;
mod service;
mod shapes;
mod signals;
mod store;
mod text;
mod tokens;

use std::net::SocketAddr;

use indexmap::IndexMap;
use ipnet::IpNet;
use jiff::tz::TimeZone;

pub use self::accounts::*;
pub use self::cache::*;
pub use self::consumers::*;
pub use self::cost_expression::WeightedPath;
pub use self::costs::*;
pub(crate) use self::environment::with_stand_ins;
pub use self::gateway::*;
pub use self::identity::*;
pub use self::limits::*;
pub use self::log::*;
pub use self::pressure::*;
pub use self::quotas::*;
pub use self::scalars::{Positive, Secret, Size};
pub(crate) use self::scalars::{choose, suggest, words};
pub use self::service::*;
pub(crate) use self::shapes::NO_VALUE;
pub use self::shapes::{List, Section, Sections, Shorthand};
use self::shapes::{bare_is_on, may_be_bare, may_be_empty, not_bare};
pub use self::signals::*;
pub use self::store::*;
pub use self::text::{Place, Scalar, Text};
pub use self::tokens::*;

/// Declares a group of keys, in which an unknown one is an error.
macro_rules! section {
    ($(#[$meta:meta])* pub struct $name:ident $fields:tt) => {
        #[derive(Clone, Debug, PartialEq, serde::Deserialize)]
        #[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
        #[serde(deny_unknown_fields)]
        $(#[$meta])*
        #[non_exhaustive]
        pub struct $name $fields
    };
}
pub(crate) use section;

section! {
    /// A Tidegate policy.
    #[derive(Default)]
    #[serde(default)]
    pub struct PolicyFile {
        /// Where the gateway takes requests.
        pub listen: Sections<Listener>,
        /// A URL or a pool's name. It takes whatever no route sends elsewhere.
        pub upstream: Option<Text<String>>,
        /// Pools of servers, by name.
        #[serde(deserialize_with = "may_be_bare")]
        pub upstreams: IndexMap<String, Pool>,
        #[serde(deserialize_with = "may_be_bare")]
        pub clients: Clients,
        #[serde(deserialize_with = "may_be_bare")]
        pub cache: Cache,
        #[serde(deserialize_with = "bare_is_on")]
        pub service: Option<Service>,
        #[serde(deserialize_with = "bare_is_on")]
        pub admin: Option<Section<Admin>>,
        pub store: Section<Store>,
        /// Further stores, for limits that name one.
        #[serde(deserialize_with = "may_be_bare")]
        pub stores: IndexMap<Text<Name>, Section<Store>>,
        /// Where accounts and usage are kept: a `postgres://` URL or a SQLite file. The default is `tidegate.db`.
        pub database: Option<Text<Secret>>,
        /// Where this node runs, for `when: {region: ...}`.
        pub region: Option<Text<String>>,
        /// Threads that serve requests. The default is the cores available.
        pub workers: Option<Text<Positive>>,
        /// The zone of calendar periods: an IANA name, or an offset such as `UTC+8`. The default is UTC.
        pub timezone: Option<Text<TimeZone>>,
        #[serde(deserialize_with = "may_be_bare")]
        pub identity: Identification,
        #[serde(deserialize_with = "may_be_bare")]
        pub networks: Access,
        #[serde(deserialize_with = "may_be_bare")]
        pub plans: IndexMap<Text<Name>, Option<Plan>>,
        /// Accounts that are kept here and not in the database.
        #[serde(deserialize_with = "may_be_bare")]
        pub accounts: IndexMap<Text<Name>, Account>,
        /// A request takes the first route that matches.
        #[serde(deserialize_with = "may_be_bare")]
        pub routes: Vec<Route>,
        /// A request meets every limit that matches.
        pub limits: IndexMap<Text<Name>, Section<Limit>>,
        /// A request meets every quota that matches.
        #[serde(deserialize_with = "may_be_bare")]
        pub quotas: IndexMap<Text<Name>, Section<Quota>>,
        pub webhook: Option<Webhook>,
        /// Measures of load, by name, for limits that are `adaptive`.
        #[serde(deserialize_with = "may_be_bare")]
        pub signals: IndexMap<Text<Name>, Signal>,
        #[serde(deserialize_with = "may_be_bare")]
        pub consumers: Consumers,
        pub access_log: Option<Section<AccessLog>>,
        /// The dialects of rate headers to send. The default is `[x-ratelimit, ietf]`.
        pub headers: Option<List<Dialect>>,
        #[serde(deserialize_with = "may_be_bare")]
        pub cors: Cors,
    }
}

section! {
    /// The admin API, metrics and health checks.
    #[derive(Default)]
    pub struct Admin {
        /// The default is 127.0.0.1:9090.
        pub listen: Option<Text<SocketAddr>>,
        /// The bearer token. Without it, one is generated and shown once.
        pub token: Option<Text<Secret>>,
    }
}

impl Shorthand for Admin {
    type Main = SocketAddr;

    fn from_main(listen: Text<SocketAddr>) -> Self {
        Self { listen: Some(listen), token: None }
    }
}

section! {
    /// Lists of clients by network.
    #[derive(Default)]
    #[serde(default)]
    pub struct Access {
        /// Refused with 403.
        #[serde(deserialize_with = "may_be_empty")]
        pub deny: List<IpNet>,
        /// If given, every other client is refused with 403.
        pub allow: List<IpNet>,
        /// Met by no limit.
        #[serde(deserialize_with = "may_be_empty")]
        pub exempt: List<IpNet>,
    }
}

section! {
    /// What browsers may read and send.
    #[derive(Default)]
    #[serde(default)]
    pub struct Cors {
        /// The only origins whose pages may read refusals. The default is any.
        pub origins: List<String>,
        /// The cap on preflights from one address. The default is twice the highest limit, and at least 600/min.
        pub preflights: Option<Text<Allowance>>,
    }
}

words! {
    pub enum Dialect {
        XRateLimit = "x-ratelimit",
        Ietf = "ietf",
        Ietf11 = "ietf-11",
        Ietf7 = "ietf-7",
        Ietf6 = "ietf-6",
        None = "none",
    }
}

#[cfg(feature = "schema")]
impl PolicyFile {
    /// The JSON Schema, for editors.
    pub fn schema() -> serde_json::Value {
        schemars::schema_for!(Self).into()
    }
}
