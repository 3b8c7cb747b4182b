//! Requests that a server takes for those of another method.

use http::HeaderMap;
use http::header::CONTENT_TYPE;
use tidegate::Request;

use crate::{Harness, at_once};

const FORM: &str = "application/x-www-form-urlencoded";

/// Enough others that routes and limits are found through their index, or none.
fn crowds(each: fn(u8) -> String) -> [String; 2] {
    [String::new(), (0..20).map(each).collect()]
}

#[test]
fn head_needs_what_get_needs() {
    for others in crowds(|n| format!("{{path: /admin/**, method: M{n}}}, ")) {
        let api = Harness::new(&format!("routes: [{others}{{path: /admin/**, method: GET, scopes: write}}]"));
        let passes = ["GET /admin/a", "HEAD /admin/a", "POST /admin/a", "HEAD /a"].map(|it| api.passes(it));
        assert_eq!(passes, [false, false, true, true]);
    }
}

#[test]
fn head_is_open_only_where_a_route_names_it() {
    let api = Harness::new(
        "routes:
  - {path: /probe, method: HEAD, auth: none}
  - {path: /open, method: GET, auth: none}
  - {method: GET, auth: required}",
    );
    let passes = ["HEAD /probe", "GET /probe", "GET /open", "HEAD /open"].map(|it| api.passes(it));
    assert_eq!(passes, [true, false, true, false]);
}

#[test]
fn head_meets_the_limits_of_get_and_gains_none_of_its_exemptions() {
    for others in crowds(|n| format!("l{n}: {{rate: 1/min, when: {{method: M{n}}}}}, ")) {
        for (terms, heads, gets) in [
            ("rate: 9/min, when: {method: GET}", 3, 3),
            ("rate: 9/min, when: {route: read}", 3, 3),
            ("rate: 9/min, when: {method: HEAD}", 3, 50),
            ("rate: 9/min, when: {method: GET}, unless: {method: HEAD}", 50, 3),
            ("rate: 9/min, unless: {method: GET}", 3, 50),
            ("rate: 9/min, overrides: [{when: {method: GET}, rate: 3/min}]", 1, 1),
            ("rate: 9/min, overrides: [{when: {method: GET}, rate: 30/min}]", 3, 10),
        ] {
            let policy = format!(
                "routes: [{{name: read, method: GET, cost: 3}}]\nlimits: {{{others}it: {{{terms}}}}}"
            );
            assert_eq!(
                ["HEAD /", "GET /"].map(|it| Harness::new(&policy).burst(it)),
                [heads, gets],
                "{terms}"
            );
        }
    }
}

#[test]
fn a_post_meets_the_limits_of_the_method_that_it_names_and_its_own() {
    let routes = "routes: [{name: read, method: GET}, {name: drop, method: DELETE, cost: 3}, {name: rest}]";
    for others in crowds(|n| format!("l{n}: {{rate: 1/min, when: {{method: M{n}}}}}, ")) {
        for (terms, as_delete, as_get, plain) in [
            ("when: {method: DELETE}", 3, 50, 50),
            ("when: {route: drop}", 3, 50, 50),
            ("when: {route: rest}", 3, 9, 9),
            ("unless: {method: POST}", 3, 9, 50),
            ("unless: {method: GET}", 3, 9, 9),
            ("overrides: [{when: {method: DELETE}, rate: 3/min}]", 1, 9, 9),
            ("overrides: [{when: {method: GET}, rate: 6/min}, {when: {method: POST}, rate: 3/min}]", 1, 3, 3),
        ] {
            let policy = format!("{routes}\nlimits: {{{others}it: {{rate: 9/min, {terms}}}}}");
            let requests = ["POST /|x-http-method-override: DELETE", "POST /?a=%20&%5Fmethod=get", "POST /"];
            assert_eq!(
                requests.map(|it| Harness::new(&policy).burst(it)),
                [as_delete, as_get, plain],
                "{terms}"
            );
        }
    }
}

fn post_form(api: &Harness, path: &str, content_type: &str, body: &str) -> u16 {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, content_type.parse().unwrap())]);
    let mut identity = tidegate::Identity::default();
    identity.account = Some("ann".to_owned());
    let request = Request::of("POST", path, &headers).identity(&identity).body(body.as_bytes(), true);
    at_once(api.limiter.decide(&request)).unwrap().refusal().map_or(200, |it| it.status().as_u16())
}

#[test]
fn a_body_too_large_to_inspect_needs_the_permissions_of_every_method() {
    let api = Harness::new(
        "clients: {max_inspected_body_bytes: 1KiB}
routes:
  - {path: /users/*, method: DELETE, scopes: write}
  - {path: /orders/*, method: [GET, POST]}
  - {path: /orders/*, scopes: write}",
    );
    for (path, content_type, prefix, padding_bytes, expected_status) in [
        ("/users/1", FORM, "a=", 1000, 200),
        ("/users/1", FORM, "a=", 2000, 403),
        ("/users/1", "", "a=", 2000, 403),
        ("/users/1", "application/json", "{\"a\": \"", 2000, 403),
        ("/users/1", "multipart/form-data; boundary=b", "", 2000, 403),
        ("/users/1", "application/octet-stream", "a=", 2000, 200),
        ("/orders/1", FORM, "a=", 2000, 403),
        ("/orders/1", FORM, "_method=MKCOL&a=", 1, 403),
        ("/posts/1", FORM, "a=", 2000, 200),
    ] {
        let body = format!("{prefix}{}", "x".repeat(padding_bytes));
        assert_eq!(post_form(&api, path, content_type, &body), expected_status, "{path} {content_type}");
    }
}

#[test]
fn an_override_is_charged_to_the_counter_of_each_method_or_route() {
    for by in ["method", "route"] {
        let api = Harness::new(&format!(
            "routes: [{{name: drop, method: DELETE}}, {{name: rest}}]\nlimits: {{it: {{rate: 1/min, by: {by}}}}}"
        ));
        assert_eq!(post_form(&api, "/", FORM, "_method=delete"), 200);
        assert_eq!(["DELETE /", "POST /"].map(|request| api.passes(request)), [false; 2], "{by}");
    }
}

#[test]
fn a_quota_on_a_method_rejects_a_body_that_may_hide_an_override() {
    let api = Harness::new(
        "clients: {max_inspected_body_bytes: 1KiB}
quotas: {deletions: {included: 1/month, when: {method: DELETE, path: /users/*}}, calls: 9/month}",
    );
    let large_body = "x".repeat(2000);
    assert_eq!(post_form(&api, "/users/1", FORM, &large_body), 413);
    assert_eq!(post_form(&api, "/posts/1", FORM, &large_body), 200);
    assert_eq!([(); 2].map(|()| post_form(&api, "/users/1", FORM, "_method=DELETE")), [200, 429]);
}

#[test]
fn a_body_is_not_read_where_no_override_could_change_the_decision() {
    let headers = HeaderMap::new();
    for (policy, expected) in [
        ("limits: {it: {rate: 1/s, when: {method: POST}}}", false),
        ("limits: {it: {rate: 1/s, when: {method: [POST, PUT]}}}", false),
        ("limits: {it: {rate: 1/s, when: {method: PUT, path: /other}}}", false),
        ("limits: {it: {rate: 1/s, when: {method: PUT}}}\nclients: {body_method_override: false}", false),
        ("limits: {it: {rate: 1/s, when: {method: PUT}}}", true),
        ("limits: {it: 9/s}\nroutes: [{method: POST, cost: 5}]", false),
        ("limits: {it: 9/s}\nroutes: [{method: PUT, cost: 5}]", true),
    ] {
        let api = Harness::new(policy);
        assert_eq!(
            api.limiter.policy().needs_body(&Request::of("POST", "/", &headers)),
            expected,
            "{policy}"
        );
    }
}

#[test]
fn an_overriding_post_meets_the_slower_terms_even_where_those_hold_more() {
    let api =
        Harness::new("limits: {it: {rate: 10/s, overrides: [{when: {method: DELETE}, rate: 100/day}]}}");
    let size = |request| api.send(request).limits().next().unwrap().limit;
    assert_eq!(["POST /", "POST /?_method=DELETE"].map(size), [10, 100]);
}
