//! `/v1/cache/purge`

use serde::Deserialize;
use serde_json::json;

use super::call::{Call, invalid};
use super::listing::{Reply, reply};
use crate::gateway::cache::purge::Purge;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Selection {
    #[serde(default)]
    all: bool,
    route: Option<String>,
    url: Option<String>,
    prefix: Option<String>,
}

pub(super) async fn purge(mut call: Call) -> Reply {
    let Selection { all, route, url, prefix } = call.json().await?;
    let purge = match (all, &route, &url, &prefix) {
        (true, None, None, None) => Purge::All,
        (false, Some(route), None, None) => Purge::Route(route),
        (false, None, Some(url), None) => Purge::Url(url),
        (false, None, None, Some(prefix)) => Purge::Prefix(prefix),
        _ => return Err(invalid("Give one of `url`, `prefix`, `route` and `\"all\": true`.")),
    };
    let purged = call.snapshot.cache.purge(purge).map_err(|error| invalid(error.to_string()))?;
    reply(json!({"purged": purged}))
}
