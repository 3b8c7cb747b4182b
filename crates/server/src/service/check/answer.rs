//! A decision as JSON, written by hand into one buffer.

use std::time::Duration;

use http::{HeaderMap, StatusCode};
use serde::Serialize;
use tidegate::{Decision, Identity, Policy, SkippedLimit};

#[derive(Debug)]
pub(super) struct Answer(pub(super) Vec<u8>);

impl Answer {
    pub(super) fn for_checks(count: usize) -> Self {
        Self(Vec::with_capacity(512 * count))
    }

    /// Writes an object without its closing brace. A refusal's starts with the members of the gateway's problem.
    /// `headers` become those that the gateway would send.
    pub(super) fn open(&mut self, decision: &Decision, headers: &mut HeaderMap) -> StatusCode {
        let status = match decision.http_refusal().map(http::Response::into_parts) {
            None => {
                headers.clear();
                decision.write_headers(headers);
                self.text(r#"{"status":200,"allowed":true,"retry_after_ms":0"#);
                StatusCode::OK
            }
            Some((head, problem)) => {
                *headers = head.headers;
                self.0.extend_from_slice(problem.trim_ascii_end().strip_suffix(b"}").unwrap_or_default());
                self.text(r#","allowed":false,"retry_after_ms":"#);
                // A store that is down has no time of its own, only the advice in the header.
                let advice =
                    || Some(Duration::from_secs(headers.get("retry-after")?.to_str().ok()?.parse().ok()?));
                match decision.retry_after().or_else(advice) {
                    Some(wait) => self.millis(wait),
                    None => self.text("null"),
                };
                head.status
            }
        };
        self.text(r#","delay_ms":"#).millis(decision.delay()).text(r#","limits":["#);
        for limit in decision.limits().filter(|limit| !limit.shadow) {
            // A limit's name has nothing to escape.
            self.comma().text(r#"{"name":""#).text(limit.name).text(r#"","limit":"#).number(limit.limit);
            self.text(r#","remaining":"#).number(limit.remaining);
            self.text(r#","reset_ms":"#).millis(limit.reset_after).text("}");
        }
        self.text("]");
        status
    }

    /// Writes the `skipped` member, unless `skipped_limits` is empty.
    pub(super) fn write_skipped_limits(&mut self, skipped_limits: &[SkippedLimit]) {
        if skipped_limits.is_empty() {
            return;
        }
        self.text(r#","skipped":["#);
        for SkippedLimit { limit, missing_attribute } in skipped_limits {
            self.comma().text(r#"{"name":"#).json(&limit.name());
            self.text(r#","missing":"#).json(&format_args!("{missing_attribute}")).text("}");
        }
        self.text("]");
    }

    pub(super) fn identity(&mut self, policy: &Policy, identity: &Identity) {
        let Identity { account, plan, api_key, user, app, .. } = identity;
        self.text(r#","identity":{"account":"#).json(account).text(r#","plan":"#).json(plan);
        self.text(r#","api_key":"#).json(api_key).text(r#","user":"#).json(user).text(r#","app":"#).json(app);
        self.text(r#","scopes":"#).json(&Vec::from_iter(policy.scopes(identity))).text("}");
    }

    /// A `headers` member, for an answer that has none of its own.
    pub(super) fn headers(&mut self, headers: &HeaderMap) -> &mut Self {
        self.text(r#","headers":{"#);
        for (name, value) in headers {
            self.comma().text("\"").text(name.as_str()).text("\":");
            self.json(&String::from_utf8_lossy(value.as_bytes()));
        }
        self.text("}")
    }

    /// Before each item of a list or member of an object.
    pub(super) fn comma(&mut self) -> &mut Self {
        if matches!(self.0.last(), Some(b'[' | b'{')) { self } else { self.text(",") }
    }

    #[inline]
    pub(super) fn text(&mut self, text: &str) -> &mut Self {
        self.0.extend_from_slice(text.as_bytes());
        self
    }

    fn json(&mut self, value: &impl Serialize) -> &mut Self {
        serde_json::to_writer(&mut self.0, value).ok();
        self
    }

    fn number(&mut self, number: u64) -> &mut Self {
        self.text(itoa::Buffer::new().format(number))
    }

    /// Rounded up, so that a caller who waits so long is never early.
    fn millis(&mut self, time: Duration) -> &mut Self {
        self.number(time.as_secs() * 1000 + u64::from(time.subsec_micros().div_ceil(1000)))
    }
}
