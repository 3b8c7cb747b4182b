//! Names users. A subject is unique only within its issuer (RFC 7519, 4.1.2).

use serde_json::Value;
use tidegate::Policy;
use tidegate::policy::file::{Jwt, List};

use crate::claims::Claims;
use crate::given;

/// Which issuer's subjects are used unchanged. Those of any other become `ISSUER#SUBJECT`.
#[derive(Clone, PartialEq)]
pub(crate) enum SubjectNamespace {
    /// The policy names one issuer, or only one key or endpoint that stands for it.
    SingleIssuer,
    /// With the first issuer that the policy names, so that adding another renames nobody.
    MultipleIssuers(Option<String>),
}

impl SubjectNamespace {
    pub(crate) fn from_policy(policy: &Policy) -> Self {
        let (jwt, introspection) = (&policy.file().identity.jwt, &policy.file().identity.introspection);
        let lists = jwt.iter().map(|it| &it.issuer).chain(introspection.iter().map(|it| &it.issuer));
        let issuers = Vec::from_iter(lists.flat_map(List::values));
        let accepts_unlisted = jwt.as_ref().is_some_and(accepts_any_issuer)
            || introspection.as_ref().is_some_and(|it| it.issuer.is_empty() && !issuers.is_empty());
        match accepts_unlisted || issuers.iter().any(|issuer| *issuer != issuers[0]) {
            true => Self::MultipleIssuers(issuers.first().copied().cloned()),
            false => Self::SingleIssuer,
        }
    }

    /// Returns a name that no subject of another issuer has.
    pub(crate) fn qualify_subject(&self, claims: &Claims, subject: String) -> String {
        let Self::MultipleIssuers(first_issuer) = self else { return subject };
        let issuer = claims.get("iss").and_then(Value::as_str).or(first_issuer.as_deref());
        if issuer == first_issuer.as_deref() && !subject.contains('#') {
            return subject;
        }
        let mut name = String::new();
        for character in issuer.unwrap_or_default().chars() {
            match character == '#' || character == '%' || character.is_control() {
                true => name += &format!("%{:02X}", u32::from(character)),
                false => name.push(character),
            }
        }
        name + "#" + &subject
    }
}

pub(crate) fn accepts_any_issuer(settings: &Jwt) -> bool {
    given(settings.any_issuer) == Some(true)
}
