//! The sections on who may call and what they pay: `plans`, `accounts`, `quotas` and `webhook`.

use std::fmt;

use http::HeaderName;
use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use tidegate_core::Percent;

use super::{List, Name, PolicyFile, Positive, Scalar, Secret, Sections, Shorthand, Text};
use super::{may_be_empty, section};

section! {
    /// Where clients put an API key.
    #[derive(Default)]
    pub struct ApiKey {
        /// The default is X-API-Key. With `authorization`, the key follows `Bearer `.
        pub header: Option<Text<HeaderName>>,
        /// A query parameter that may hold it instead. URLs end up in logs, so the default is none.
        pub query: Option<Text<String>>,
    }
}

section! {
    /// What an account's callers may do, and how they fare in a surge.
    #[derive(Default)]
    pub struct Plan {
        /// Its weight in an upstream's queue, where the lowest is shed first. The default is 1.
        pub priority: Option<Text<Positive>>,
        /// The scopes of its keys, and the most that its tokens can have.
        #[serde(default, deserialize_with = "scopes_if_given")]
        pub scopes: Option<List<Scope>>,
        /// Leave it out of the consumers' page.
        pub private: Option<Text<bool>>,
    }
}

fn scopes_if_given<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<List<Scope>>, D::Error> {
    may_be_empty(from).map(Some)
}

section! {
    /// An account that is kept in this file and not in the database.
    #[derive(Default)]
    pub struct Account {
        pub plan: Option<Text<Name>>,
        /// The day of the month, from 1 to 31, on which its monthly quotas renew. The default is the 1st.
        pub billing_day: Option<Text<Positive>>,
        /// Allow a changed `billing_day` to start a new period, with a full allowance, while the old one has usage.
        pub new_period: Option<Text<bool>>,
        #[serde(default)]
        pub keys: Sections<Key>,
    }
}

section! {
    /// An API key, known by its digest.
    pub struct Key {
        /// `sha256:` and 64 hexadecimal digits, as `tidegate keys digest` prints it.
        pub digest: Text<Digest>,
        /// Its name in usage and in `api_key`. The default is the start of the digest.
        pub id: Option<Text<Name>>,
        /// Fewer scopes than the plan's.
        pub scopes: Option<List<Scope>>,
        pub expires: Option<Text<Timestamp>>,
    }
}

impl Key {
    /// Its `id`, or else the start of its digest.
    pub fn id_or_default(&self) -> String {
        self.id.as_ref().map_or_else(|| hex::encode(&self.digest.0[..6]), |id| id.as_str().to_owned())
    }
}

impl Shorthand for Key {
    type Main = Digest;

    fn from_main(digest: Text<Digest>) -> Self {
        Self { digest, id: None, scopes: None, expires: None }
    }
}

section! {
    /// Where to report that an account has used a share of a quota's allowance.
    pub struct Webhook {
        pub url: Text<Secret>,
        /// Signs each call, as Standard Webhooks describes.
        pub secret: Text<Secret>,
        /// The default is `[80%, 100%]`.
        pub thresholds: Option<List<Percent>>,
        /// Allow plain http beyond loopback, where account ids and usage can be read in transit.
        pub allow_http: Option<Text<bool>>,
    }
}

impl PolicyFile {
    /// Those of `names` that are not `private` plans.
    #[doc(hidden)]
    pub fn filter_public_plans<'a>(&self, names: &'a [String]) -> Vec<&'a str> {
        let is_private = |name: &str| {
            let plan = self.plans.iter().find(|(known, _)| known.as_str() == name);
            plan.and_then(|(_, plan)| plan.as_ref()?.private).is_some_and(|is_private| *is_private)
        };
        names.iter().map(String::as_str).filter(|name| !is_private(name)).collect()
    }

    /// Whether bearer tokens are verified.
    pub fn takes_tokens(&self) -> bool {
        self.identity.jwt.is_some() || self.identity.introspection.is_some()
    }

    /// Whether API keys are verified: the policy says so, or it needs accounts and has no other source of them.
    pub fn takes_keys(&self) -> bool {
        let needs_accounts = self.database.is_some() || !(self.plans.is_empty() && self.quotas.is_empty());
        self.identity.api_key.is_some()
            || self.accounts.values().any(|account| !account.keys.is_empty())
            || (needs_accounts && !self.takes_tokens())
    }

    /// The header that holds an API key, if keys are verified.
    pub fn key_header(&self) -> Option<HeaderName> {
        let written = self.identity.api_key.as_ref().and_then(|key| key.header.as_deref().cloned());
        self.takes_keys().then(|| written.unwrap_or(HeaderName::from_static("x-api-key")))
    }
}

/// A permission's name, as OAuth spells one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope(String);

impl Scope {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl Scalar for Scope {
    fn parse(text: &str) -> Result<Self, String> {
        let (text, allowed) = (text.trim(), |c: char| c.is_ascii_graphic() && !"\"\\,".contains(c));
        match (1..=200).contains(&text.len()) && text.chars().all(allowed) {
            true => Ok(Self(text.to_owned())),
            false => {
                Err("a scope is one word in ASCII; write several as a list, such as `[read, write]`".into())
            }
        }
    }
}

/// The SHA-256 of an API key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest(pub [u8; 32]);

impl Scalar for Digest {
    const STAND_IN: Option<&'static str> =
        Some("sha256:0000000000000000000000000000000000000000000000000000000000000000");
    fn parse(text: &str) -> Result<Self, String> {
        let mut bytes = [0; 32];
        // The prefix is demanded, since many a key is 64 hexadecimal digits itself.
        (text.trim().to_ascii_lowercase().strip_prefix("sha256:"))
            .and_then(|digits| hex::decode_to_slice(digits, &mut bytes).ok())
            .map(|()| Self(bytes))
            .ok_or_else(|| {
                "expected a key's digest, not the key; `tidegate keys digest` prints it".to_owned()
            })
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "sha256:{}", hex::encode(self.0))
    }
}

/// A date alone is its first moment in UTC.
impl Scalar for Timestamp {
    const EXAMPLES: &'static [&'static str] = &["2030-01-01", "2030-01-01T12:00:00Z"];

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let midnight = || {
            let date: civil::Date = text.parse().ok().filter(|_| !text.contains(':'))?;
            TimeZone::UTC.to_timestamp(date.into()).ok()
        };
        (text.parse().ok().or_else(midnight)).ok_or_else(|| {
            "expected a date, or a time with its offset such as `2030-01-01T12:00:00Z`".to_owned()
        })
    }
}
