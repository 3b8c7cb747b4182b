//! What the API's consumers are told: the page of limits, and their own usage.

mod content;
mod headers;
mod page;
mod usage;
mod words;

use bytes::Bytes;
use http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_MAX_AGE, ACCESS_CONTROL_REQUEST_HEADERS, ALLOW,
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderValue, Method, Response, StatusCode};
use tidegate::policy::file::Place;
use tidegate::{Policy, PolicyError, Problem, Request};

pub(crate) use self::page::Page;
use self::usage::Usage;
use crate::access::Proof;
use crate::gateway::Snapshot;

const METHODS: HeaderValue = HeaderValue::from_static("GET, HEAD, OPTIONS");

/// The paths that the gateway answers itself.
#[derive(Debug)]
pub(crate) struct Pages {
    docs: Option<(String, Bytes)>,
    usage: Option<(String, Usage)>,
}

impl Pages {
    pub(crate) fn read(policy: &Policy) -> Result<Self, PolicyError> {
        let paths = policy.published();
        let docs =
            paths.docs_path.clone().map(|path| Page::of(policy).html().map(|html| (path, html.into())));
        Ok(Self {
            docs: docs.transpose().map_err(|error| policy.error_at(Place::default(), error))?,
            usage: paths.usage_path.clone().map(|path| (path, Usage::new())),
        })
    }

    #[inline]
    pub(crate) fn has(&self, head: &Parts) -> bool {
        at(&self.docs, head).is_some() || at(&self.usage, head).is_some()
    }

    pub(crate) async fn answer(
        &self,
        snapshot: &Snapshot,
        head: &Parts,
        request: Request<'_>,
        proof: &Proof,
    ) -> Response<Bytes> {
        let screened = snapshot.limiter.screen(&request);
        let mut response = match (screened.refusal(), &head.method, at(&self.usage, head)) {
            (Some(refusal), ..) => refusal,
            (None, &Method::GET | &Method::HEAD, Some(usage)) => {
                usage.answer(snapshot, request, proof, &screened).await
            }
            (None, &Method::GET | &Method::HEAD, None) => {
                return page(at(&self.docs, head).cloned().unwrap_or_default());
            }
            (None, &Method::OPTIONS, _) => {
                let mut response = preflight(head);
                screened.caller().allow(response.headers_mut());
                response
            }
            (None, ..) => {
                let problem = Problem::new(StatusCode::METHOD_NOT_ALLOWED, "This path can only be read.");
                let mut response = problem.response(screened.caller());
                response.headers_mut().insert(ALLOW, METHODS);
                response
            }
        };
        response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        response
    }
}

fn at<'a, T>(served: &'a Option<(String, T)>, head: &Parts) -> Option<&'a T> {
    served.as_ref().filter(|(path, _)| path == head.uri.path()).map(|(_, what)| what)
}

fn page(html: Bytes) -> Response<Bytes> {
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        // A shared cache would show it to networks that may not see it.
        (CACHE_CONTROL, "private, max-age=60"),
        (CONTENT_SECURITY_POLICY, "default-src 'none'; style-src 'unsafe-inline'; img-src data:"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    let mut response = Response::new(html);
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn preflight(head: &Parts) -> Response<Bytes> {
    let mut response = Response::default();
    *response.status_mut() = StatusCode::NO_CONTENT;
    let (headers, asked) = (response.headers_mut(), head.headers.get(ACCESS_CONTROL_REQUEST_HEADERS));
    headers.extend([(ALLOW, METHODS), (ACCESS_CONTROL_MAX_AGE, 600.into())]);
    headers.extend(asked.map(|names| (ACCESS_CONTROL_ALLOW_HEADERS, names.clone())));
    response
}
