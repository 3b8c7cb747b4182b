//! The page's files, which are part of the binary.

use bytes::Bytes;
use http::Response;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};

use crate::admin::api::with_header;

/// Only these files run, only this origin is called, and no script can turn text into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const SCRIPT: &str = "text/javascript; charset=utf-8";

macro_rules! files {
    ($($media_type:expr => [$($name:literal)*],)*) => {
        &[
            ("/", "text/html; charset=utf-8", include_str!("assets/index.html")),
            $($((concat!("/dashboard/", $name), $media_type, include_str!(concat!("assets/", $name))),)*)*
        ]
    };
}

static FILES: &[(&str, &str, &str)] = files! {
    "image/svg+xml" => ["logo.svg"],
    "text/css; charset=utf-8" => ["theme.css" "layout.css" "parts.css" "controls.css" "tables.css" "charts.css"],
    SCRIPT => [
        "api.js" "chart.js" "dialog.js" "dom.js" "format.js" "main.js" "outcomes.js" "pages.js" "parts.js"
        "session.js" "shell.js"
        "views/account.js" "views/accounts.js" "views/activity.js" "views/clients.js" "views/keys.js"
        "views/limits.js" "views/lookup.js" "views/overview.js" "views/sign-in.js" "views/system.js"
        "views/traffic.js" "views/usage.js"
    ],
};

pub(in crate::admin) fn serve(path: &str) -> Option<Response<Bytes>> {
    let (_, media_type, text) = FILES.iter().find(|(own, ..)| *own == path)?;
    let headers = [
        (CONTENT_TYPE, *media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "no-referrer"),
    ];
    let response = Response::new(Bytes::from_static(text.as_bytes()));
    Some(headers.into_iter().fold(response, |response, (name, value)| with_header(response, name, value)))
}
