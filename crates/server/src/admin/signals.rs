//! `/v1/signals`

use http::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tidegate::Problem;

use super::call::Call;
use super::listing::{Reply, reply};
use crate::signals::ReportError;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Reading {
    value: f64,
}

pub(super) async fn list(call: Call) -> Reply {
    reply(json!({"signals": call.snapshot.signals.view()}))
}

pub(super) async fn report(mut call: Call) -> Reply {
    let Reading { value } = call.json().await?;
    reply(call.snapshot.signals.report(&call.id, value).map_err(|error| {
        let status = match error {
            ReportError::Unknown(_) => StatusCode::NOT_FOUND,
            ReportError::HasSource(_) => StatusCode::CONFLICT,
            ReportError::NotALoad => StatusCode::BAD_REQUEST,
        };
        Problem::new(status, &error.to_string())
    })?)
}
