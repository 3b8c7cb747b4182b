//! The answer to a caller whose credential is missing, wrong or not enough, after RFC 6750.

use bytes::Bytes;
use http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use http::{HeaderValue, Response, StatusCode};

use super::{Caller, Help, Problem};
use crate::policy::Bar;
use crate::policy::file::PolicyFile;

pub(crate) fn barred(bar: &Bar, file: &PolicyFile, caller: &Caller) -> Response<Bytes> {
    let key_header = file.key_header().filter(|header| header != AUTHORIZATION);
    let takes_bearer = file.takes_tokens() || key_header.is_none();
    let invalid = |reason: &str| {
        let error = format!(r#", error="invalid_token", error_description="{reason}""#);
        (reason.to_owned(), error)
    };
    let status = bar.status();
    let (detail, error) = match bar {
        Bar::NoCredential => {
            let key = key_header.as_ref().map(|header| format!("an API key in the {header} header"));
            let ways = key.into_iter().chain(takes_bearer.then(|| "`Authorization: Bearer ...`".to_owned()));
            (format!("Send {}.", Vec::from_iter(ways).join(", or ")), String::new())
        }
        Bar::WrongCredential(reason) => invalid(reason),
        Bar::NoAccount => invalid("The credential names no account to charge."),
        Bar::Scopes(scopes) => {
            let scopes = scopes.join(" ");
            let error = format!(r#", error="insufficient_scope", scope="{scopes}""#);
            (format!("This request needs the scope: {scopes}."), error)
        }
        Bar::Plans(plans) => match &file.filter_public_plans(plans)[..] {
            [] => ("This request needs another plan.".to_owned(), String::new()),
            plans => (format!("This request needs the plan: {}.", plans.join(" or ")), String::new()),
        },
    };
    let help = file.consumers.docs_url().map(|url| Help::at(&url));
    let mut response = Problem::with_help(status, &detail, help.as_ref()).response(caller);
    let key = key_header.map(|header| format!(r#"ApiKey realm="api", header="{header}"{error}"#));
    let challenges = takes_bearer.then(|| format!(r#"Bearer realm="api"{error}"#)).into_iter().chain(key);
    // One line, since some proxies pass on only the first.
    if let Ok(value) = HeaderValue::try_from(Vec::from_iter(challenges).join(", "))
        && (status == StatusCode::UNAUTHORIZED || !error.is_empty())
    {
        response.headers_mut().insert(WWW_AUTHENTICATE, value);
    }
    response
}
