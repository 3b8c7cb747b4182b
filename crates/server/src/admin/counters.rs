//! `/v1/counters` and `/v1/counters/block`

use std::borrow::Cow;
use std::time::Duration;

use http::Method;
use http::request::Parts;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tidegate::policy::Limit;
use tidegate::policy::file::Scalar;
use tidegate::{Attribute, CounterError, Limiter, Policy, Problem, Standing};

use super::api::{Answer, json_response, wrong_method};
use super::call::{invalid, no_such_path, unavailable};

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct CounterList {
    pub(crate) counters: Vec<Counter>,
}

#[derive(Debug, Deserialize, Serialize)]
pub(crate) struct Counter {
    pub(crate) name: String,
    /// The label of an override's separate counter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) scope: Option<String>,
    pub(crate) limit: u64,
    pub(crate) remaining: u64,
    /// Until the limit is whole again.
    pub(crate) reset_ms: u64,
    pub(crate) shadow: bool,
    /// What is left of the client's block, if it has one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) blocked_ms: Option<u64>,
    /// Whether the figures are of requests in flight.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) concurrent: bool,
}

enum Action {
    Show,
    Reset,
    /// For no time at all, it lifts a block.
    Block(Duration),
}

type Pairs<'a> = Vec<(Cow<'a, str>, Cow<'a, str>)>;

pub(super) async fn route(
    limiter: &Limiter,
    request: &Parts,
    plan_of: impl Fn(&str) -> Option<String>,
) -> Answer {
    let mut query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes()).collect();
    let action = match (request.uri.path(), &request.method) {
        ("/v1/counters", &Method::GET) => Action::Show,
        ("/v1/counters", &Method::DELETE) => Action::Reset,
        ("/v1/counters/block", &Method::PUT) => Action::Block(take_length(&mut query)?),
        ("/v1/counters/block", &Method::DELETE) => Action::Block(Duration::ZERO),
        ("/v1/counters", _) => return Ok(wrong_method("GET, DELETE")),
        ("/v1/counters/block", _) => return Ok(wrong_method("PUT, DELETE")),
        _ => return Err(no_such_path()),
    };
    let Selection { client, limit } = Selection::of(query)?.with_plan(limiter.policy(), plan_of);
    answer(match action {
        Action::Show => limiter.counters(&client, limit.as_deref()).await,
        Action::Reset => limiter.reset(&client, limit.as_deref()).await,
        Action::Block(length) => limiter.block(&client, limit.as_deref(), length).await,
    })
}

fn take_length(query: &mut Pairs) -> Result<Duration, Problem> {
    let lengths = Vec::from_iter(query.extract_if(.., |(key, _)| key == "for"));
    let length = if let [(_, length)] = &lengths[..] { Duration::parse(length).ok() } else { None };
    length
        .filter(|length| !length.is_zero())
        .ok_or_else(|| invalid("give the block's length once, such as `for=10m`"))
}

#[derive(Default)]
struct Selection {
    client: Vec<(Attribute, String)>,
    limit: Option<String>,
}

impl Selection {
    /// Adds the account's plan, for its overrides. Where a whole plan shares a counter, that would name it too.
    fn with_plan(mut self, policy: &Policy, plan_of: impl Fn(&str) -> Option<String>) -> Self {
        let given = |wanted| self.client.iter().find(|(attribute, _)| *attribute == wanted);
        let is_by = |limit: &Limit, wanted| limit.by().iter().any(|attribute| **attribute == wanted);
        let is_shared = |limit| is_by(limit, Attribute::Plan) && !is_by(limit, Attribute::Account);
        if let (Some((_, account)), None) = (given(Attribute::Account), given(Attribute::Plan))
            && !policy.limits().iter().any(is_shared)
        {
            self.client.extend(plan_of(account).map(|plan| (Attribute::Plan, plan)));
        }
        self
    }

    fn of(pairs: Pairs) -> Result<Self, Problem> {
        let mut selection = Self::default();
        for (key, value) in pairs {
            let is_repeated = if key == "limit" {
                selection.limit.replace(value.into_owned()).is_some()
            } else {
                let attribute: Attribute = key.parse().map_err(invalid)?;
                if value.is_empty() {
                    return Err(invalid(format!("`{attribute}` has no value")));
                }
                let is_known = selection.client.iter().any(|(known, _)| *known == attribute);
                selection.client.push((attribute, value.into_owned()));
                is_known
            };
            if is_repeated {
                return Err(invalid(format!("`{key}` is given twice; name one client at a time")));
            }
        }
        Ok(selection)
    }
}

fn answer(found: Result<Vec<Standing>, CounterError>) -> Answer {
    let millis = |length: Duration| length.as_micros().div_ceil(1000) as u64;
    let counter = |standing: &Standing| Counter {
        name: standing.name.to_owned(),
        scope: standing.scope.map(str::to_owned),
        limit: standing.limit,
        remaining: standing.remaining,
        reset_ms: millis(standing.reset_after),
        shadow: standing.shadow,
        blocked_ms: standing.blocked_for.map(millis),
        concurrent: standing.is_concurrent,
    };
    let problem = |error| match error {
        CounterError::UnknownClient(mend) => invalid(mend),
        CounterError::StoreDown => unavailable(error.to_string()),
    };
    let counters = found.map_err(problem)?.iter().map(counter).collect();
    Ok(json_response(&json!(CounterList { counters })))
}

#[cfg(test)]
mod tests {
    use serde_json::Value;
    use tidegate::{Caller, VirtualClock};

    use super::*;

    #[tokio::test]
    async fn a_block_is_set_shown_and_lifted() {
        let policy = Policy::from_yaml("limits: {a: 5/min, b: {concurrent: 2}}").unwrap();
        let limiter = Limiter::with_clock(policy, &VirtualClock::new()).unwrap();
        for (method, target, status, blocked) in [
            ("PUT", "/block?ip=192.0.2.1&for=10m&limit=b", 200, json!([600_000])),
            ("GET", "?ip=192.0.2.1", 200, json!([null, 600_000])),
            ("GET", "?ip=192.0.2.2", 200, json!([null, null])),
            ("DELETE", "/block?ip=192.0.2.1", 200, json!([null, null])),
            ("PUT", "/block?for=1s&ip=192.0.2.1", 200, json!([1000, 1000])),
            ("DELETE", "?ip=192.0.2.1", 200, json!([null, null])),
            ("PUT", "/block?ip=192.0.2.1", 400, json!([])),
            ("PUT", "/block?ip=192.0.2.1&for=0", 400, json!([])),
            ("PUT", "/block?for=10m", 400, json!([])),
            ("GET", "/block?ip=192.0.2.1", 405, json!([])),
            ("GET", "/other", 404, json!([])),
        ] {
            let request = http::Request::builder().method(method).uri(format!("/v1/counters{target}"));
            let answer = route(&limiter, &request.body(()).unwrap().into_parts().0, |_| None).await;
            let answer = answer.unwrap_or_else(|problem| problem.response(Caller::default()));
            let body: Value = serde_json::from_slice(answer.body()).unwrap();
            let seen = body["counters"].as_array().into_iter().flatten().map(|one| one["blocked_ms"].clone());
            assert_eq!((answer.status().as_u16(), seen.collect()), (status, blocked), "{method} {target}");
        }
    }

    #[tokio::test]
    async fn an_account_is_shown_its_plans_terms_and_never_names_its_plans_counter() {
        let own = "own: {rate: 5/min, by: account, overrides: [{when: {plan: pro}, rate: 50/min}]}";
        for (other, query, sizes) in [
            ("", "account=acme", json!([50])),
            ("", "account=acme&plan=free", json!([5])),
            ("", "account=stranger", json!([5])),
            ("all: {rate: 9/min, by: plan}", "account=acme", json!([5])),
        ] {
            let limiter =
                Limiter::new(Policy::from_yaml(&format!("limits: {{{own}, {other}}}")).unwrap()).unwrap();
            let request =
                http::Request::get(format!("/v1/counters?{query}")).body(()).unwrap().into_parts().0;
            let answer = route(&limiter, &request, |account| (account == "acme").then(|| "pro".into())).await;
            let body: CounterList = serde_json::from_slice(answer.unwrap().body()).unwrap();
            assert_eq!(json!(Vec::from_iter(body.counters.iter().map(|one| one.limit))), sizes, "{query}");
        }
    }
}
