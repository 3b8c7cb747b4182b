//! Calls to an identity provider, bounded in time and size.

use std::error::Error;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::header::ACCEPT;
use reqwest::{Certificate, Client, RequestBuilder, StatusCode, Url, redirect};
use tidegate::policy::file::Text;
use tidegate::{Policy, PolicyError};
use tidegate_outbound::{client_for, is_local};

use crate::given;

/// Where a provider is and how to reach it.
#[derive(Clone, PartialEq)]
pub(crate) struct Endpoint {
    pub(crate) url: Url,
    pub(crate) timeout: Duration,
    authorities: Option<Vec<u8>>,
}

impl Endpoint {
    pub(crate) fn new(
        policy: &Policy,
        address: &Text<String>,
        ca: Option<&Text<PathBuf>>,
        allow_http: Option<Text<bool>>,
        timeout: Option<Text<Duration>>,
    ) -> Result<Self, PolicyError> {
        let url = (Url::parse(address).ok())
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| policy.error_at(address.place, "expected a URL that starts with `https://`"))?;
        if url.scheme() == "http" && !is_local(&url) && given(allow_http) != Some(true) {
            let message = "over plain http, whoever is on the path can forge tokens; \
                use https, or set `allow_http: true` on a network that you trust";
            return Err(policy.error_at(address.place, message));
        }
        if let Some(timeout) = timeout.filter(|timeout| timeout.is_zero()) {
            return Err(policy.error_at(timeout.place, "this must be longer than 0s"));
        }
        let read_authorities = |path: &Text<PathBuf>| {
            let pem = policy.read_file(path)?;
            match Certificate::from_pem_bundle(&pem) {
                Ok(found) if !found.is_empty() => Ok(pem),
                _ => Err(policy.error_at(path.place, "this file holds no certificate in PEM form")),
            }
        };
        let authorities = ca.map(read_authorities).transpose()?;
        Ok(Self { url, timeout: given(timeout).unwrap_or(Duration::from_secs(5)), authorities })
    }

    /// It follows up to `redirects` redirects, within the origin or to https.
    pub(crate) fn client(&self, redirects: usize) -> Result<Client, String> {
        let redirects = redirect::Policy::custom(move |attempt| {
            let (to, trail) = (attempt.url(), attempt.previous());
            let is_safe = to.scheme() == "https" || trail.last().is_some_and(|at| at.origin() == to.origin());
            if is_safe && trail.len() <= redirects { attempt.follow() } else { attempt.stop() }
        });
        let mut builder = client_for(&self.url).redirect(redirects).timeout(self.timeout);
        if let Some(pem) = &self.authorities {
            builder = builder.tls_certs_only(Certificate::from_pem_bundle(pem).map_err(describe)?);
        }
        builder.build().map_err(describe)
    }

    /// For logs: the rest of the URL may hold a secret.
    pub(crate) fn origin(&self) -> String {
        self.url.origin().ascii_serialization()
    }
}

/// The body of a 200, or else what went wrong, in words fit for a log.
pub(crate) async fn call(request: RequestBuilder, largest: usize) -> Result<Vec<u8>, String> {
    let mut response =
        request.header(ACCEPT, "application/json, */*;q=0.5").send().await.map_err(describe)?;
    if response.status() != StatusCode::OK {
        return Err(format!("it answered {}", response.status()));
    }
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(describe)? {
        if body.len() + chunk.len() > largest {
            return Err(format!("its answer is larger than {} KiB", largest >> 10));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

fn describe(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
