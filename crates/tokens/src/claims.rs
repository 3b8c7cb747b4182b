//! What a token's claims must say, and who they say is calling.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value};
use tidegate::policy::file::{ClaimNames, List, Text};
use tidegate::{Identity, Policy, PolicyError};

use crate::clock::Time;
use crate::subject::SubjectNamespace;
use crate::{Reason, given};

pub(crate) type Claims = Map<String, Value>;

pub(crate) const DEFAULT_LEEWAY: Duration = Duration::from_secs(2);
pub(crate) const EXPIRED: Reason = "the token has expired";

/// Each item of a list repeats its claim's name, so the result can be far larger than the token.
const LARGEST_FLATTENED: usize = 256 << 10;

/// Checks `nbf`, and gives `exp` for the caller to check.
pub(crate) fn expiry(claims: &Claims, now: Time, leeway: Duration) -> Result<Option<Time>, Reason> {
    if time(claims, "nbf")?.is_some_and(|start| now.saturating_add(leeway) < start) {
        return Err("the token is not valid yet");
    }
    time(claims, "exp")
}

fn time(claims: &Claims, name: &str) -> Result<Option<Time>, Reason> {
    let Some(value) = present(claims, name) else { return Ok(None) };
    let seconds = value.as_f64().ok_or("a time in the token is not a number")?;
    Ok(Some(Time::try_from_secs_f64(seconds.max(0.0)).unwrap_or(Time::MAX)))
}

pub(crate) fn present<'a>(claims: &'a Claims, name: &str) -> Option<&'a Value> {
    claims.get(name).filter(|value| !value.is_null())
}

/// An empty list accepts anything.
pub(crate) fn check_parties(
    claims: &Claims,
    issuers: &List<String>,
    audiences: &List<String>,
    any_audience: Option<Text<bool>>,
) -> Result<(), Reason> {
    let is_among = |value: &Value, wanted: &List<String>| wanted.values().any(|one| value == one);
    if !issuers.is_empty() && !claims.get("iss").is_some_and(|issuer| is_among(issuer, issuers)) {
        return Err("the token is from another issuer");
    }
    let audience = present(claims, "aud").filter(|audience| items(audience).iter().any(|item| item != ""));
    // Cognito's access tokens have no `aud`, and name the client that they were issued to.
    let named = audience.or(claims.get("client_id")).map_or(&[][..], items);
    if !audiences.is_empty() && !named.iter().any(|audience| is_among(audience, audiences)) {
        return Err("the token is for another audience");
    }
    // RFC 7519, 4.1.3: whoever does not find itself in a token's audience must refuse it.
    if audiences.is_empty() && given(any_audience) != Some(true) && audience.is_some() {
        return Err("the token names an audience, and this API is configured with none");
    }
    Ok(())
}

pub(crate) fn check_audience_settings(
    policy: &Policy,
    audiences: &List<String>,
    any_audience: Option<Text<bool>>,
) -> Result<(), PolicyError> {
    match any_audience.filter(|any| any.value && !audiences.is_empty()) {
        Some(any) => Err(policy.error_at(any.place, "this contradicts `audience`; keep one of them")),
        None => Ok(()),
    }
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

pub(crate) fn identity(
    claims: &Claims,
    names: &ClaimNames,
    namespace: &SubjectNamespace,
) -> Result<Arc<Identity>, Reason> {
    let mut flat = Flattened::default();
    claims.iter().try_for_each(|(name, value)| flat.add(name, value))?;
    let mut identity = Identity::default();
    let qualify_subject = |subject| namespace.qualify_subject(claims, subject);
    identity.user = flat.one(&names.user, &["sub"])?.map(qualify_subject);
    identity.app = flat.one(&names.app, &["client_id", "azp", "cid", "appid"])?;
    identity.account = flat.one(&names.account, &["account"])?;
    // An account that is read from the user's claim, as with `account: sub`, is unique only within its issuer too.
    let account_claim = flat.find_name(&names.account, &["account"]);
    if account_claim == Some("sub") || account_claim == flat.find_name(&names.user, &["sub"]) {
        identity.account = identity.account.map(qualify_subject);
    }
    identity.plan = flat.one(&names.plan, &["plan"])?;
    let (scopes, is_list) = flat.first_of(&names.scopes, &["scope", "scp"])?;
    identity.scopes = match scopes[..] {
        [spaced] if !is_list => {
            spaced.split(' ').filter(|scope| !scope.is_empty()).map(str::to_owned).collect()
        }
        _ => scopes.into_iter().map(str::to_owned).collect(),
    };
    flat.pairs.shrink_to_fit();
    identity.claims = flat.pairs;
    Ok(Arc::new(identity))
}

/// Every scalar under its dotted path, so that `org.id` and `https://example.com/plan` are both plain names.
#[derive(Default)]
struct Flattened {
    pairs: Vec<(String, String)>,
    /// The names whose values were written as lists.
    lists: Vec<String>,
    bytes: usize,
}

impl Flattened {
    fn add(&mut self, name: &str, value: &Value) -> Result<(), Reason> {
        self.bytes += name.len();
        if self.bytes > LARGEST_FLATTENED {
            return Err("the token has too many claims");
        }
        match value {
            Value::Null => {}
            Value::Array(list) => {
                self.lists.push(name.to_owned());
                list.iter().try_for_each(|item| self.add(name, item))?;
            }
            Value::Object(fields) => {
                fields.iter().try_for_each(|(field, value)| self.add(&format!("{name}.{field}"), value))?;
            }
            Value::String(text) => self.pairs.push((name.to_owned(), text.clone())),
            Value::Bool(_) | Value::Number(_) => self.pairs.push((name.to_owned(), value.to_string())),
        }
        Ok(())
    }

    fn list_values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        let pairs = self.pairs.iter().filter(move |(other, value)| other == name && !value.is_empty());
        pairs.map(|(_, value)| value.as_str())
    }

    /// The first of `names`, or of `defaults` if there are none, that has a value.
    fn find_name<'a>(&self, names: &'a List<String>, defaults: &[&'a str]) -> Option<&'a str> {
        let defaults = defaults.iter().copied().filter(|_| names.is_empty());
        names
            .values()
            .map(String::as_str)
            .chain(defaults)
            .find(|name| self.list_values(name).next().is_some())
    }

    /// The values of the first of the names that has any, and whether they are a list's.
    fn first_of(&self, names: &List<String>, defaults: &[&str]) -> Result<(Vec<&str>, bool), Reason> {
        let Some(name) = self.find_name(names, defaults) else { return Ok((Vec::new(), false)) };
        let values = Vec::from_iter(self.list_values(name));
        // These go on to the upstream in headers.
        if values.iter().any(|value| value.contains(char::is_control)) {
            return Err("a claim in the token has control characters");
        }
        Ok((values, self.lists.iter().any(|list| list == name)))
    }

    /// Of several values none is taken: a guess could bill the wrong account.
    fn one(&self, names: &List<String>, defaults: &[&str]) -> Result<Option<String>, Reason> {
        Ok(match self.first_of(names, defaults)?.0[..] {
            [value] => Some(value.to_owned()),
            _ => None,
        })
    }
}
