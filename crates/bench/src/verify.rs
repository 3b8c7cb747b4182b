//! Checks that a contender did the work that it is timed on.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde::de::IgnoredAny;

use crate::api::Api;
use crate::client::{Client, Connection};
use crate::contender::Contender;
use crate::feature::{self, Feature};
use crate::grpc;
use crate::load::{self, Tally};
use crate::machine::{self, Cores};
use crate::scenario::{Limit, Protocol, Setup};
use crate::stage::Stage;

/// Makes each limit in turn admit one request, and sees that it refuses whom it should and nobody else.
/// A limit that never refuses would otherwise look the same as one that is not there.
pub(crate) fn limits_hold(setup: &Setup, contender: &'static Contender, cores: Cores) -> Result<()> {
    let first = Client::default();
    for &limit in setup.limits {
        let stage = Stage::start(&Setup { tight: Some(limit), ..*setup }, contender, cores)?;
        [
            (first, true),
            (Client { address: 1, ..first }, limit == Limit::Address),
            (Client { key: 1, ..first }, limit == Limit::Key),
            (Client { route: 1, ..first }, limit == Limit::Address && setup.routes > 0),
        ]
        .into_iter()
        .try_for_each(|(client, admitted)| answer(&stage, client, admitted))
        .with_context(|| format!("with the {limit:?} limit at one request"))?;
    }
    feature::prove(setup, contender, cores)
}

pub(crate) fn answer(stage: &Stage, client: Client, admitted: bool) -> Result<()> {
    let admits = match stage.contender.api {
        Api::Proxy => return proxied_answer(stage, client, admitted),
        Api::Grpc => grpc::admits(stage, client)?,
        api => {
            let (status, body) =
                Connection::open(stage.address)?.exchange(api.request(&[client], &stage.setup).as_bytes())?;
            api.admits(status, &body)
                .with_context(|| format!("it answered {status}: {}", String::from_utf8_lossy(&body)))?
        }
    };
    ensure!(admits == admitted, "{client:?} was wrongly {}", if admits { "admitted" } else { "refused" });
    Ok(())
}

/// Reads one whole answer with curl.
fn proxied_answer(stage: &Stage, client: Client, admitted: bool) -> Result<()> {
    let mut curl = Command::new("curl");
    curl.args("--disable --silent --show-error --noproxy * --max-time 30 --output answer".split(' '));
    curl.args(["--write-out", "%{http_code} %{header_json}"]).current_dir(stage.file(""));
    curl.args(match stage.setup.protocol {
        Protocol::Http1 => &["--http1.1"][..],
        Protocol::Tls => &["--http1.1", "--tlsv1.3", "--cacert", "cert.pem"],
        Protocol::Http2 => &["--http2-prior-knowledge"],
    });
    for header in client.headers(&stage.setup) {
        curl.arg("--header").arg(header);
    }
    let report = machine::output(curl.arg(stage.url(&client.path())))?;
    let (status, headers) = report.split_once(' ').context("curl gave no status")?;

    let expected = if admitted { "200" } else { "429" };
    ensure!(status == expected, "{client:?} got {status}, not {expected}");
    let headers: HashMap<String, IgnoredAny> = serde_json::from_str(headers)?;
    for &name in stage.contender.headers {
        ensure!(headers.contains_key(name), "the {status} has no {name} header");
    }
    ensure!(
        !admitted || fs::read(stage.file("answer"))? == fs::read(stage.file("body"))?,
        "the body is not the upstream's"
    );
    Ok(())
}

/// Holds the load's totals against the number of requests that reached the upstream meanwhile, if it is proxied.
pub(crate) fn totals(setup: &Setup, tally: &Tally, forwarded: Option<u64>) -> Result<()> {
    ensure!(tally.answered > 0 && tally.failed == 0, "requests went unanswered: {tally:?}");
    let admitted = tally.answered - tally.refused;
    match setup.tight {
        // A run is shorter than the minute that the limit takes to admit one more.
        Some(_) => ensure!(admitted <= 1, "the flood got through: {tally:?}"),
        None => ensure!(tally.refused == 0, "requests were refused: {tally:?}"),
    }
    ensure!(tally.bytes >= admitted * setup.body as u64, "bodies were cut short: {tally:?}");
    let Some(forwarded) = forwarded else { return Ok(()) };
    if setup.feature == Feature::Cache {
        ensure!(forwarded == 0, "{forwarded} requests missed the cache");
        return Ok(());
    }
    // Requests under way when the warm-up or the load ended reach the upstream uncounted.
    ensure!(
        (admitted..=admitted + 2 * load::in_flight(setup)).contains(&forwarded),
        "{admitted} requests were admitted, but {forwarded} reached the upstream"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::PROXY;

    const GOOD: Tally = Tally { answered: 1000, refused: 0, failed: 0, bytes: 2000 };

    #[test]
    fn proxying_counts_only_if_every_request_went_through_whole() {
        assert!(totals(&PROXY, &GOOD, Some(1010)).is_ok());
        assert!(totals(&PROXY, &GOOD, Some(999)).is_err());
        assert!(totals(&PROXY, &GOOD, Some(2000)).is_err());
        assert!(totals(&PROXY, &Tally { refused: 1, ..GOOD }, Some(1000)).is_err());
        assert!(totals(&PROXY, &Tally { failed: 1, ..GOOD }, Some(1000)).is_err());
        assert!(totals(&PROXY, &Tally { bytes: 1999, ..GOOD }, Some(1000)).is_err());
        assert!(totals(&PROXY, &Tally::default(), Some(0)).is_err());
    }

    #[test]
    fn hits_count_only_if_none_reached_the_upstream() {
        let cached = Setup { feature: Feature::Cache, ..PROXY };
        assert!(totals(&cached, &GOOD, Some(0)).is_ok());
        assert!(totals(&cached, &GOOD, Some(1)).is_err());
    }

    #[test]
    fn refusing_counts_only_if_the_upstream_was_spared() {
        let flood = Setup { tight: Some(Limit::Address), ..PROXY };
        assert!(totals(&flood, &Tally { refused: 1000, ..GOOD }, Some(0)).is_ok());
        assert!(totals(&flood, &Tally { refused: 1000, ..GOOD }, Some(1000)).is_err());
        assert!(totals(&flood, &Tally { refused: 990, ..GOOD }, Some(10)).is_err());
    }
}
