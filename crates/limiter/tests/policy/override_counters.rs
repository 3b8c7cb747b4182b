//! Which overrides have a separate counter, and the isolation of shadow limits.

use std::time::Duration;

use http::StatusCode;
use tidegate::Attribute;

use crate::costs::fields;
use crate::{Harness, at_once};

const LOGIN_POLICY: &str = "limits: {api: {rate: 30/s, overrides: [{when: {path: /login}, rate: 5/min}]}}";

#[test]
fn other_requests_do_not_refill_an_overrides_counter() {
    let api = Harness::new(LOGIN_POLICY);
    let admitted_count = (0..40)
        .filter(|_| {
            assert!(api.passes("/"));
            api.advance(100);
            api.passes("/") && api.passes("/login")
        })
        .count();
    assert_eq!(admitted_count, 5);
}

#[test]
fn an_override_that_selects_requests_has_a_separate_counter() {
    for (condition, request) in [
        ("path: /login", "/login"),
        ("route: login", "/login"),
        ("method: POST", "POST /"),
        ("'header:x-amz-target': Login", "/|x-amz-target: Login"),
        ("host: auth.test", "/|host: auth.test"),
        ("'query:action': login", "/?action=login"),
        ("'param:id': '7'", "/users/7"),
        ("path: /login, user_agent: app", "/login|user-agent: app"),
    ] {
        for by in ["ip", "global", "['header:x-absent', path, route, method, host]"] {
            let api = Harness::new(&format!(
                "routes: [{{name: login, path: /login}}, {{name: user, path: '/users/{{id}}'}}]
limits: {{api: {{rate: 20/min, by: {by}, overrides: [{{when: {{{condition}}}, rate: 5/min}}]}}}}"
            ));
            assert_eq!([api.burst("/"), api.burst(request)], [20, 5], "{condition} by {by}");
        }
    }
}

#[test]
fn an_override_that_selects_clients_or_sets_only_a_cost_shares_the_counter() {
    for (tier, request, expected) in [
        ("when: {user_agent: app}, rate: 25/min", "/|user-agent: app", 15),
        ("when: {'query:api_key': abc}, rate: 25/min", "/?api_key=abc", 15),
        ("when: {path: /search}, cost: 5", "/search", 2),
    ] {
        let api = Harness::new(&format!("limits: {{api: {{rate: 20/min, overrides: [{{{tier}}}]}}}}"));
        assert!((0..10).all(|_| api.passes("/")));
        assert_eq!(api.burst(request), expected, "{tier}");
    }
}

#[test]
fn usage_survives_reordering_new_parameters_and_a_change_of_client_class() {
    let mut api = Harness::new(
        "limits: {api: {rate: 20/min, overrides: [{when: {path: [/login, /reset], method: POST}, rate: 5/min}]}}",
    );
    assert_eq!([api.burst("POST /login"), api.burst("/")], [5, 20]);
    api.reload(
        "limits: {api: {rate: 21/min, overrides: [
            {when: {path: /export}, rate: 2/min},
            {when: {user_agent: app, method: post, path: [/reset, /login]}, rate: 10/min},
            {when: {method: post, path: [/reset, /login]}, rate: 7/min}]}}",
    );
    let requests = ["/export", "POST /login", "POST /reset|user-agent: app", "/"];
    assert_eq!(requests.map(|request| api.burst(request)), [2, 2, 3, 1]);
}

#[test]
fn a_key_that_is_already_separate_is_unchanged() {
    let mut api = Harness::new("limits: {api: {rate: 3/min, by: [ip, method]}}");
    assert_eq!(api.burst("POST /"), 3);
    api.reload(
        "limits: {api: {rate: 3/min, by: [ip, method], overrides: [{when: {method: POST}, rate: 5/min}]}}",
    );
    assert_eq!(api.burst("POST /"), 2);
}

#[test]
fn an_ambiguous_request_is_charged_to_every_counter_that_it_could_belong_to() {
    for (first, second, plain, ambiguous) in [
        ("path: /signup/**", "path: /login", "/login", "/signup/..%2Flogin"),
        ("method: POST", "method: DELETE", "DELETE /", "POST /?_method=DELETE"),
        ("'query:op': signup", "'query:op': login", "/?op=login", "/?op=signup&op=login"),
    ] {
        let api = Harness::new(&format!(
            "limits: {{api: {{rate: 30/s, overrides: [
                {{when: {{{first}}}, rate: 5/min}}, {{when: {{{second}}}, rate: 5/min}}]}}}}"
        ));
        assert_eq!([api.burst(plain), api.burst(ambiguous)], [5, 0], "{ambiguous}");
    }
}

#[test]
fn lookups_resets_and_blocks_reach_every_counter_of_the_client() {
    let api = Harness::new(LOGIN_POLICY);
    let build_client = |path: Option<&str>| {
        let path = path.map(|path| (Attribute::Path, path.to_owned()));
        Vec::from_iter([(Attribute::Ip, "192.0.2.1".to_owned())].into_iter().chain(path))
    };
    let get_remaining = |path| {
        let counters = at_once(api.limiter.counters(&build_client(path), None)).unwrap().unwrap();
        Vec::from_iter(counters.iter().map(|counter| (counter.limit, counter.remaining)))
    };
    assert_eq!((api.burst("/login"), api.passes("/")), (5, true));
    assert_eq!(get_remaining(None), [(30, 29), (5, 0)]);
    assert_eq!([get_remaining(Some("/login")), get_remaining(Some("/other"))], [[(5, 0)], [(30, 29)]]);

    at_once(api.limiter.reset(&build_client(None), Some("api"))).unwrap().unwrap();
    assert_eq!(get_remaining(None), [(30, 30), (5, 5)]);
    at_once(api.limiter.block(&build_client(None), None, Duration::from_secs(60))).unwrap().unwrap();
    assert_eq!([api.burst("/"), api.burst("/login"), api.burst("/login|peer: 192.0.2.2")], [0, 0, 5]);
}

#[test]
fn a_shadow_limit_that_lacks_its_key_does_not_take_another_limits_reservation() {
    let api = Harness::new(
        "limits:
  tokens: {rate: 1000/day, cost: {estimate: 100, from: 'trailer:x-cost'}}
  trial: {rate: 5/min, by: 'header:x-team', if_missing: deny, shadow: true}",
    );
    let mut decision = api.send("/");
    let mut reader = decision.reader(StatusCode::OK, &fields(""));
    at_once(decision.settle_head(&reader)).unwrap();
    reader.trailers(&fields("x-cost: 500"));
    at_once(decision.settle(StatusCode::OK, &reader.costs())).unwrap();
    assert_eq!(api.headers("/")["x-ratelimit-remaining"], "400");
}

#[test]
fn a_shadow_limit_does_not_change_how_preflights_are_limited() {
    let preflight = "OPTIONS /|origin: https://app.test|access-control-request-method: PUT";
    let list_enforced = |shadow: &str| {
        let api = Harness::new(&format!("limits: {{pace: {{rate: 9/min, wait: 1s, by: global}}, {shadow}}}"));
        let decision = api.send(preflight);
        let enforced = decision.limits().filter(|limit| !limit.shadow);
        Vec::from_iter(enforced.map(|limit| (limit.name.to_owned(), limit.limit, limit.remaining)))
    };
    assert_eq!(list_enforced("trial: {rate: 5000/s, shadow: true}"), list_enforced(""));
}
