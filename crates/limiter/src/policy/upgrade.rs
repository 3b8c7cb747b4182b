//! Protocol upgrades, whose traffic no cost source can measure.

use http::header::UPGRADE;

use super::{CostSource, Terms};
use crate::Request;

pub(crate) const UNMETERABLE_UPGRADE: &str = "This endpoint is metered from its response, so it does not accept a WebSocket or another protocol upgrade.";

/// Whether `request` opens a tunnel while `terms` read the cost from the response's body or trailers.
pub(crate) fn is_unmeterable_upgrade(terms: &Terms, request: &Request) -> bool {
    terms.cost_source().is_some_and(|source| !matches!(source, CostSource::Header(_))) && is_upgrade(request)
}

/// HTTP clients offer `h2c` and `TLS` on ordinary requests, and those still get an ordinary response.
fn is_upgrade(request: &Request) -> bool {
    let lines = request.headers.get_all(UPGRADE).iter();
    let protocols = lines.flat_map(|line| line.as_bytes().split(|byte| *byte == b','));
    let mut names = protocols.filter_map(|protocol| protocol.trim_ascii().split(|byte| *byte == b'/').next());
    request.method.eq_ignore_ascii_case("CONNECT")
        || names
            .any(|name| !["", "h2c", "tls"].iter().any(|plain| name.eq_ignore_ascii_case(plain.as_bytes())))
}
