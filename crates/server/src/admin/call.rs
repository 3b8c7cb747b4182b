//! One call to the admin API: what came with it, and the ways it can fail.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{StatusCode, Version};
use http_body::Body;
use http_body_util::{BodyExt, Limited};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use tidegate::Problem;
use tidegate::policy::did_you_mean;
use tidegate::policy::file::{PolicyFile, Scalar};
use tidegate_ledger::{Error, Ledger};

use super::dashboard::Monitor;
use crate::gateway::Snapshot;
use crate::runtime::{BodyFault, RequestBody};

const MAX_BODY: usize = 64 << 10;

pub(super) struct Call {
    pub(super) snapshot: Arc<Snapshot>,
    pub(super) monitor: Arc<Monitor>,
    /// The `{id}` or `{name}` of the path, decoded.
    pub(super) id: String,
    pub(super) query: Query,
    pub(super) version: Version,
    pub(super) body: RequestBody,
}

impl Call {
    pub(super) fn file(&self) -> &PolicyFile {
        self.snapshot.limiter.policy().file()
    }

    pub(super) fn ledger(&self) -> Result<&Ledger, Problem> {
        self.snapshot.access.ledger().ok_or_else(|| {
            conflict(
                "This node has no database. Add `quotas` or `database` to its policy to keep accounts, keys and usage.",
            )
        })
    }

    pub(super) async fn json<T: DeserializeOwned>(&mut self) -> Result<T, Problem> {
        parse_json(&self.bytes(MAX_BODY).await?)
    }

    pub(super) async fn bytes(&mut self, limit: usize) -> Result<Bytes, Problem> {
        let too_large = || {
            Problem::new(StatusCode::PAYLOAD_TOO_LARGE, &format!("The body may have at most {limit} bytes."))
        };
        if self.body.size_hint().lower() > limit as u64 {
            return Err(too_large());
        }
        match Limited::new(&mut self.body, limit).collect().await {
            Ok(body) => Ok(body.to_bytes()),
            Err(error) => Err(error
                .downcast::<BodyFault>()
                .map_or_else(|_| too_large(), |fault| Problem::new(fault.status(), fault.detail()))),
        }
    }
}

/// No body at all is an empty object.
pub(super) fn parse_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, Problem> {
    let body = match body.trim_ascii() {
        [] => b"{}",
        [b'{', ..] => body,
        _ => return Err(invalid("The body must be a JSON object.")),
    };
    let wrong = |error: &dyn std::error::Error| invalid(format!("The body is not right: {error}"));
    let mut reader = serde_json::Deserializer::from_slice(body);
    let value = serde_path_to_error::deserialize(&mut reader).map_err(|error| wrong(&error))?;
    reader.end().map(|()| value).map_err(|error| wrong(&error))
}

/// Parameters that the route knows, each given once and with a value.
pub(super) struct Query(Vec<(String, String)>);

impl Query {
    pub(super) fn parse(query: &str, known: &[&str]) -> Result<Self, Problem> {
        let mut parsed = Self(Vec::new());
        for (name, value) in form_urlencoded::parse(query.as_bytes()).into_owned() {
            if !known.contains(&&*name) {
                return Err(unknown("parameter", &name, known));
            }
            if parsed.get(&name).is_some() {
                return Err(invalid(format!("`{name}` is given twice.")));
            }
            // An unset variable in a script must not turn one account's usage into everyone's.
            if value.is_empty() && !matches!(&*name, "prefix" | "after" | "find") {
                return Err(invalid(format!("`{name}` has no value.")));
            }
            parsed.0.push((name, value));
        }
        Ok(parsed)
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, value)| given == name && !value.is_empty()).map(|(_, value)| &**value)
    }

    pub(super) fn time(&self, name: &str) -> Result<Option<Timestamp>, Problem> {
        self.get(name).map(|text| scalar(name, text)).transpose()
    }
}

/// Reads a value as the policy file would.
pub(super) fn scalar<T: Scalar>(field: &str, text: &str) -> Result<T, Problem> {
    T::parse(text).map_err(|mend| invalid(format!("`{field}`: {mend}")))
}

pub(super) fn invalid(detail: impl AsRef<str>) -> Problem {
    Problem::new(StatusCode::BAD_REQUEST, detail.as_ref())
}

pub(super) fn conflict(detail: impl AsRef<str>) -> Problem {
    Problem::new(StatusCode::CONFLICT, detail.as_ref())
}

pub(super) fn no_such_path() -> Problem {
    Problem::new(StatusCode::NOT_FOUND, "The admin API has no such path.")
}

pub(super) fn unavailable(detail: impl AsRef<str>) -> Problem {
    Problem::new(StatusCode::SERVICE_UNAVAILABLE, detail.as_ref()).retry_after(Duration::from_secs(1))
}

pub(super) fn unknown(kind: &str, name: &str, known: &[&str]) -> Problem {
    let name = &name[..name.floor_char_boundary(tidegate_ledger::MAX_NAME)];
    invalid(format!("There is no {kind} `{name}`; {}", did_you_mean(name, known)))
}

pub(super) fn failed(error: Error) -> Problem {
    match error {
        Error::Invalid(detail) => invalid(detail),
        Error::NotFound(detail) => Problem::new(StatusCode::NOT_FOUND, &detail),
        Error::Conflict(detail) => conflict(detail),
        error => unavailable(format!("The database cannot be used just now: {error}")),
    }
}
