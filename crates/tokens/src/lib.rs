//! OAuth tokens: JWTs against a key set, and opaque tokens by introspection.
//!
//! A [`Verifier`] has three ways to judge a token, each dearer than the last, so that a caller can
//! decide how much work a stranger may cause: [`cached`](Verifier::cached), [`known`](Verifier::known)
//! and [`ask`](Verifier::ask). Each does the work of those before it.

mod algorithm;
mod cache;
mod claims;
mod clock;
mod endpoint;
mod flights;
#[cfg(test)]
mod fuzz;
mod introspection;
mod jwt;
mod key;
mod key_set;
mod signed;
mod subject;
mod token_type;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use tidegate::policy::file::Text;
use tidegate::{Identity, Policy, PolicyError, VirtualClock};

use crate::clock::Clock;
use crate::introspection::Introspector;
use crate::jwt::JwtVerifier;
use crate::signed::Signed;

/// In bytes. A longer token is refused unread.
pub const LONGEST_TOKEN: usize = 16 << 10;

/// Why a token is refused. It is fixed text that may stand in a quoted `error_description`.
pub type Reason = &'static str;

const MALFORMED: Reason = "the token is malformed";

/// What can be said of a token without calling anybody.
#[derive(Clone, Debug)]
pub enum Known {
    Valid(Arc<Identity>),
    Invalid(Reason),
    /// It takes more work to tell.
    Unchecked,
}

/// The last word on a token.
#[derive(Clone, Debug)]
pub enum Answer {
    Valid(Arc<Identity>),
    Invalid(Reason),
    /// The provider cannot be asked just now.
    Unavailable,
}

/// Verifies bearer tokens as `identity.jwt` and `identity.introspection` say. Clones share keys and caches.
#[derive(Clone)]
pub struct Verifier {
    jwt: Option<Arc<JwtVerifier>>,
    introspector: Option<Arc<Introspector>>,
}

impl Verifier {
    /// Finds the mistakes that [`new`](Self::new) would.
    pub fn check(policy: &Policy) -> Result<(), PolicyError> {
        Self::new(policy, None).map(drop)
    }

    /// `None` if the policy takes no tokens. It calls nobody and needs no runtime. Whatever `previous`
    /// has learnt is kept where its settings and files are unchanged.
    pub fn new(policy: &Policy, previous: Option<&Self>) -> Result<Option<Self>, PolicyError> {
        Self::build(policy, previous, &Clock::System)
    }

    /// The same as [`new`](Self::new), for tests.
    pub fn with_clock(
        policy: &Policy,
        previous: Option<&Self>,
        clock: &VirtualClock,
    ) -> Result<Option<Self>, PolicyError> {
        Self::build(policy, previous, &Clock::Virtual(clock.clone()))
    }

    fn build(policy: &Policy, previous: Option<&Self>, clock: &Clock) -> Result<Option<Self>, PolicyError> {
        let identity = &policy.file().identity;
        let jwt = (identity.jwt.as_ref())
            .map(|written| {
                JwtVerifier::new(policy, written, previous.and_then(|old| old.jwt.as_ref()), clock)
            })
            .transpose()?;
        let previous = previous.and_then(|old| old.introspector.as_ref());
        let introspector = (identity.introspection.as_ref())
            .map(|written| Introspector::new(policy, written, previous, clock))
            .transpose()?;
        Ok((jwt.is_some() || introspector.is_some()).then_some(Self { jwt, introspector }))
    }

    /// The files that [`new`](Self::new) reads.
    pub fn files(policy: &Policy) -> Vec<PathBuf> {
        let identity = &policy.file().identity;
        let of_jwt =
            identity.jwt.iter().flat_map(|jwt| [jwt::jwks_file(jwt), jwt.key.clone(), jwt.ca.clone()]);
        let of_introspection = identity.introspection.iter().map(|written| written.ca.clone());
        of_jwt.chain(of_introspection).flatten().map(|path| policy.resolve(&path)).collect()
    }

    /// Answers from memory, without allocating. When the keys are due, it starts a fetch of them on the
    /// current tokio runtime and does not wait for it.
    pub fn cached(&self, token: &[u8]) -> Known {
        if token.len() > LONGEST_TOKEN {
            return Known::Invalid("the token is too long");
        }
        if let Some(identity) = self.jwt.as_ref().and_then(|jwt| jwt.cached(token)) {
            return Known::Valid(identity);
        }
        self.introspector.as_ref().map_or(Known::Unchecked, |introspector| introspector.cached(token))
    }

    /// Answers from memory, or by verifying a signature with the keys at hand.
    pub fn known(&self, token: &[u8]) -> Known {
        match self.cached(token) {
            Known::Unchecked => match self.kind(token) {
                Kind::Signed(jwt, signed) => jwt.verify(&signed),
                Kind::Opaque(..) => Known::Unchecked,
                Kind::Malformed => Known::Invalid(MALFORMED),
            },
            known => known,
        }
    }

    /// Answers, calling the provider if need be. Dropping the future disturbs nobody who shares the call.
    pub async fn ask(&self, token: &[u8]) -> Answer {
        match self.cached(token) {
            Known::Valid(identity) => Answer::Valid(identity),
            Known::Invalid(reason) => Answer::Invalid(reason),
            Known::Unchecked => match self.kind(token) {
                Kind::Signed(jwt, signed) => jwt.ask(&signed).await,
                Kind::Opaque(introspector, token) => introspector.ask(token).await,
                Kind::Malformed => Answer::Invalid(MALFORMED),
            },
        }
    }

    fn kind<'a>(&'a self, token: &'a [u8]) -> Kind<'a> {
        let is_printable = !token.is_empty() && token.iter().all(u8::is_ascii_graphic);
        let Some(token) = str::from_utf8(token).ok().filter(|_| is_printable) else { return Kind::Malformed };
        (self.jwt.as_ref())
            .and_then(|jwt| Some(Kind::Signed(jwt, Signed::parse(token)?)))
            .or_else(|| Some(Kind::Opaque(self.introspector.as_ref()?, token)))
            .unwrap_or(Kind::Malformed)
    }
}

impl fmt::Debug for Verifier {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Verifier").finish_non_exhaustive()
    }
}

enum Kind<'a> {
    Signed(&'a JwtVerifier, Signed<'a>),
    Opaque(&'a Arc<Introspector>, &'a str),
    Malformed,
}

/// The value of an optional setting.
fn given<T: Copy>(setting: Option<Text<T>>) -> Option<T> {
    setting.map(|text| text.value)
}
