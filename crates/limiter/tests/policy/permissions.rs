//! Who may make a request, and which quotas it meets.

use std::net::IpAddr;

use http::{HeaderMap, StatusCode};
use tidegate::{Admission, Costs, Decision, Identity, Policy, QuotaAnswer, Request};

use crate::{Harness, at_once};

const PLANS: &str = "plans: {free: {scopes: [read]}, pro: {priority: 10, scopes: [read, write]}}\n";

fn key_of(plan: &str) -> Identity {
    let mut identity = Identity::default();
    (identity.account, identity.plan) = (Some(format!("{plan}-customer")), Some(plan.to_owned()));
    identity.has_plans_scopes = true;
    identity
}

fn status(decision: &Decision) -> u16 {
    decision.refusal().map_or(200, |refusal| refusal.status().as_u16())
}

impl Harness {
    fn status_as(&self, identity: Option<&Identity>, request: &str) -> u16 {
        let ((method, target), headers) = (request.split_once(' ').unwrap(), HeaderMap::new());
        let request = Request::of(method, target, &headers).peer(IpAddr::from([192, 0, 2, 1]));
        status(&at_once(self.limiter.decide(&request.identity(identity))).unwrap())
    }
}

#[test]
fn a_scope_is_demanded_on_any_spelling_of_the_path() {
    let harness =
        Harness::new(&format!("{PLANS}routes: [{{path: '/users/{{id}}', method: PUT, scopes: write}}]"));
    let (free, pro) = (key_of("free"), key_of("pro"));
    for path in ["/users/1", "/Users/1", "/users/1/", "//users/1", "/a/../users/1", "/%75sers/1?x"] {
        let statuses =
            [None, Some(&free), Some(&pro)].map(|who| harness.status_as(who, &format!("PUT {path}")));
        assert_eq!(statuses, [401, 403, 200], "{path}");
    }
    assert_eq!(harness.status_as(None, "GET /users/1"), 200);
}

#[test]
fn a_post_whose_body_names_another_method_needs_that_ones_permissions() {
    let harness =
        Harness::new(&format!("{PLANS}routes: [{{path: /users/*, method: DELETE, scopes: write}}]"));
    let (free, pro) = (key_of("free"), key_of("pro"));
    // Whether the body is read, and the status.
    let post = |who: &Identity, path: &str, kind: &str, body: &str| {
        let headers = HeaderMap::from_iter([(http::header::CONTENT_TYPE, kind.parse().unwrap())]);
        let request = Request::of("POST", path, &headers).identity(Some(who));
        let is_read = harness.limiter.policy().needs_body(&request);
        let request = if is_read { request.body(body.as_bytes(), true) } else { request };
        (is_read, status(&at_once(harness.limiter.decide(&request)).unwrap()))
    };
    let form = "application/x-www-form-urlencoded";
    let part = "--b\r\nContent-Disposition: form-data; name=\"_method\"\r\n\r\ndelete\r\n--b--\r\n";
    for (kind, body) in [
        (form, "a=1&_method=delete"),
        (form, "%2Emethod=DELETE"),
        ("", "_method=DELETE"),
        ("application/json", r#"{"_method": "DELETE"}"#),
        ("multipart/form-data; boundary=b", part),
    ] {
        assert_eq!(post(&free, "/users/1", kind, body), (true, 403), "{body}");
        assert_eq!(post(&pro, "/users/1", kind, body), (false, 200), "{body}");
        assert_eq!(post(&free, "/posts/1", kind, body), (false, 200), "{body}");
    }
    assert_eq!(post(&free, "/users/1", form, "_method=put&payment_method=delete"), (true, 200));
    let quoting = r#"{"note": "see /a?id=1&_method=DELETE&b=2"}"#;
    assert_eq!(post(&free, "/users/1", "application/json", quoting), (true, 200));
    assert_eq!(post(&free, "/users/1", "application/grpc", "_method=delete"), (false, 200));
}

#[test]
fn a_stream_of_frames_is_not_waited_for_once_its_first_byte_shows_it() {
    let policy = Policy::from_yaml("routes: [{method: DELETE, auth: required}]").unwrap();
    let needs_more = |kinds: &[&str], start: &[u8]| {
        let headers = kinds.iter().map(|kind| (http::header::CONTENT_TYPE, kind.parse().unwrap())).collect();
        policy.needs_body(&Request::of("POST", "/", &headers).body(start, false))
    };
    for (kind, start) in
        [("application/grpc+json", 0), ("application/connect+json", 1), ("application/json-seq", 0x1e)]
    {
        assert!(!needs_more(&[kind], &[start]), "{kind}");
        assert!(needs_more(&[kind], b"") && needs_more(&[kind], b"{"), "{kind}");
        assert!(needs_more(&[kind, "application/x-www-form-urlencoded"], &[start]), "{kind}");
        assert!(needs_more(&[], &[start]));
    }
}

#[test]
fn an_open_route_is_open_only_as_it_is_spelled() {
    let harness = Harness::new("routes: [{path: /public/**, auth: optional}, {path: /**, auth: required}]");
    assert_eq!(harness.status_as(None, "GET /public/a"), 200);
    for path in ["/PUBLIC/a", "/public/../secret", "/public/%2e%2e/secret", "/secret/../public/a"] {
        assert_eq!(harness.status_as(None, &format!("GET {path}")), 401, "{path}");
    }
}

#[test]
fn a_plan_caps_what_a_token_grants() {
    let harness =
        Harness::new(&format!("{PLANS}routes: [{{path: /w, scopes: write}}, {{path: /p, plans: pro}}]"));
    let token = |plan: &str, scope: &str| {
        let mut identity = key_of(plan);
        (identity.has_plans_scopes, identity.scopes) = (false, vec![scope.to_owned()]);
        identity
    };
    assert_eq!(harness.status_as(Some(&token("free", "write")), "GET /w"), 403);
    assert_eq!(harness.status_as(Some(&token("pro", "read")), "GET /w"), 403);
    assert_eq!(harness.status_as(Some(&token("pro", "write")), "GET /w"), 200);
    assert_eq!(harness.status_as(Some(&token("free", "read")), "GET /p"), 403);
    assert_eq!(harness.status_as(Some(&token("pro", "read")), "GET /p"), 200);
}

#[test]
fn a_stranger_spends_only_its_own_address() {
    let harness = Harness::new(
        "routes: [{path: /**, auth: required}]
limits: {strangers: {rate: 2/min, unless: {authenticated: true}}, everyone: {rate: 3/min, by: global}}",
    );
    assert_eq!([(); 3].map(|()| harness.status_as(None, "GET /")), [401, 401, 429]);
    assert_eq!([(); 4].map(|()| harness.status_as(Some(&key_of("free")), "GET /")), [200, 200, 200, 429]);
}

#[test]
fn a_wrong_credential_passes_only_where_none_is_looked_at() {
    let harness = Harness::new("routes: [{path: /login, auth: none}, {path: /catalog, auth: optional}]");
    let headers = HeaderMap::new();
    let send =
        |path| at_once(harness.limiter.decide(&Request::of("GET", path, &headers).rejected("Expired.")));
    assert_eq!(["/login", "/catalog", "/other"].map(|path| status(&send(path).unwrap())), [200, 401, 401]);
    let refusal = send("/other").unwrap().refusal().unwrap();
    assert!(refusal.headers()["www-authenticate"].to_str().unwrap().contains(r#"error="invalid_token""#));
}

#[test]
fn a_preflight_needs_no_credential() {
    let harness = Harness::new("routes: [{path: /**, auth: required}]\nquotas: {calls: 5/hour}");
    assert!(harness.passes("OPTIONS /a|origin: https://example.com|access-control-request-method: PUT"));
    assert!(!harness.passes("OPTIONS /a"));
}

#[test]
fn without_a_ledger_a_quota_is_a_window_that_needs_an_account() {
    let harness = Harness::new(&format!(
        "{PLANS}routes: [{{path: /open, auth: optional}}]
quotas:
  calls:
    included: 2/hour
    overrides: [{{when: {{plan: pro}}, then: bill, price: 0.10, cap: 1}}]"
    ));
    assert_eq!(["GET /a", "GET /open", "GET /OPEN"].map(|to| harness.status_as(None, to)), [401, 200, 401]);
    for (plan, passing) in [("free", 2), ("pro", 3)] {
        let passed = (0..9).filter(|_| harness.status_as(Some(&key_of(plan)), "GET /open") == 200).count();
        assert_eq!(passed, passing, "{plan}");
    }
}

#[test]
fn without_a_ledger_a_quota_still_gives_a_failed_call_back() {
    let (harness, headers, identity) =
        (Harness::new("quotas: {calls: 1/hour}"), HeaderMap::new(), key_of("free"));
    let request = Request::of("GET", "/", &headers).identity(&identity);
    let passed = [StatusCode::BAD_GATEWAY, StatusCode::OK, StatusCode::OK].map(|status| {
        let mut decision = at_once(harness.limiter.decide(&request)).unwrap();
        at_once(decision.settle(status, &Costs::default())).unwrap();
        decision.is_allowed()
    });
    assert_eq!(passed, [true, true, false]);
}

#[test]
fn a_quota_that_refuses_leaves_the_limits_uncharged() {
    let harness = Harness::new(
        "limits: {pace: {rate: 1/min, by: account}}
quotas: {calls: {included: 9/hour, purchase_url: 'https://example.com/buy'}}",
    );
    let (headers, identity) = (HeaderMap::new(), key_of("free"));
    let decide = |admission| {
        let mut planned =
            harness.limiter.plan(&Request::of("GET", "/", &headers).identity(&identity).metered());
        assert_eq!(planned.quota(0).unwrap().terms.included, Some(9));
        planned.answer(0, QuotaAnswer { admission, remaining: Some(4), renews_at: 0 });
        at_once(planned.charge()).unwrap()
    };
    let refusal = decide(Admission::NotYet { retry_after: 90_000_000 }).refusal().unwrap();
    assert_eq!(refusal.headers()["retry-after"], "90");
    let body: serde_json::Value = serde_json::from_slice(refusal.body()).unwrap();
    assert_eq!(body["violated-policies"], serde_json::json!(["calls"]));
    assert_eq!(body["purchase_url"], "https://example.com/buy");

    assert!(decide(Admission::AT_ONCE).is_allowed());
    let refused = decide(Admission::AT_ONCE);
    assert_eq!(Vec::from_iter(refused.limits().map(|limit| limit.remaining)), [0, 5]);
}

#[test]
fn mistakes_in_terms_of_sale_are_named() {
    for (policy, message) in [
        ("quotas: {q: {included: 1/day, then: bill}}", "give the `price`"),
        ("quotas: {q: {included: 1/day, price: '1'}}", "add `then: bill`"),
        ("quotas: {q: {included: 1/day, then: bill, price: '0,5'}}", "digits and a point"),
        ("quotas: {q: 1/day}\nlimits: {Q: 1/s}", "name is taken"),
        ("plans: {premium: }\nroutes: [{plans: premum}]", "did you mean `premium`"),
        ("routes: [{scopes: read, auth: optional}]", "needs a credential"),
        ("accounts: {acme: {keys: [tg_secret]}}", "not the key"),
    ] {
        let error = Policy::from_yaml(policy).unwrap_err().to_string();
        assert!(error.contains(message) && !error.contains("tg_secret"), "{policy}: {error}");
    }
}
