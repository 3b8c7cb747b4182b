//! Limits match broadly, and exemptions strictly.

use crate::Harness;

const SPELLINGS_OF_SIGNUP: [&str; 15] = [
    "/Signup",
    "/signup/",
    "//signup",
    "/a/../signup",
    "/./signup",
    "/%73ignup",
    "/a/%2e%2e/signup",
    "/a%2F..%2Fsignup",
    "/signup;v=1",
    "/a/..;/signup",
    "/a\\..\\signup",
    "/signup%20",
    "/../signup",
    "/signup/.",
    "/a//../signup",
];

/// With enough other limits for the index to be used, and with none.
fn indexed_and_not(policy: &str) -> [Harness; 2] {
    let others: String =
        (0..20).map(|n| format!("\n  other-{n}: {{rate: 1/s, when: {{path: /other/{n}}}}}")).collect();
    [Harness::new(policy), Harness::new(&format!("{policy}{others}"))]
}

#[test]
fn every_spelling_of_a_path_meets_one_counter() {
    for policy in [
        "limits:\n  signup: {rate: 1/min, when: {path: /signup}}",
        "limits:\n  signup: {rate: 1/min, by: path, when: {path: /sign*}}",
        "routes: [{name: join, path: /signup}]\nlimits:\n  signup: {rate: 1/min, when: {route: join}}",
    ] {
        for api in indexed_and_not(policy) {
            assert!(api.passes("/signup?x=1"));
            for spelling in SPELLINGS_OF_SIGNUP {
                assert!(!api.passes(spelling), "{spelling} under {policy}");
            }
            assert!(api.passes("/sign-up/x") && api.passes("/a/signup"));
        }
    }
}

#[test]
fn only_the_exact_spelling_is_exempt() {
    for exemption in [
        "unless: {path: /signup}",
        "unless: {route: join}",
        "overrides: [{when: {path: /signup}, rate: unlimited}]",
        "overrides: [{when: {route: join}, rate: 99/s}]",
    ] {
        let api = Harness::new(&format!(
            "{{routes: [{{name: join, path: /signup}}], limits: {{all: {{rate: 0/s, {exemption}}}}}}}"
        ));
        assert!(api.passes("/signup") && api.passes("/signup?x=1"));
        for spelling in SPELLINGS_OF_SIGNUP {
            assert!(!api.passes(spelling), "{spelling} under {exemption}");
        }
    }
    let api = Harness::new("limits: {all: {rate: 0/s, unless: {path: /public/**}}}");
    assert!(["/public", "/public/", "/public/a%20b/.well-known/"].iter().all(|path| api.passes(path)));
    assert!(
        !["/public/../admin", "/public/%2e%2e/admin", "/public/..%2fadmin", "/public/%252e%252e/x"]
            .iter()
            .any(|path| api.passes(path))
    );
}

#[test]
fn a_tighter_override_matches_broadly() {
    let api = Harness::new("limits: {all: {rate: 99/s, overrides: [{when: {path: /signup}, rate: 0/s}]}}");
    assert!(api.passes("/") && !SPELLINGS_OF_SIGNUP.iter().any(|path| api.passes(path)));
}

#[test]
fn a_path_that_servers_read_differently_meets_the_limits_of_each_reading() {
    let policy = "
routes: [{name: open, path: /open/**}, {name: export, path: '/exports/{id}'}, {name: admin, path: /admin}]
limits:
  guarded: {rate: 0/s, when: {route: [export, admin]}}";
    for api in indexed_and_not(policy) {
        assert!(api.passes("/open/x"));
        assert!(!api.passes("/open/../admin") && !api.passes("/exports/..%2Fopen"));
    }
}

#[test]
fn patterns_match_segments() {
    for (pattern, matching, other) in [
        ("/", "/", "/a"),
        ("/a/*", "/a/b", "/a/b/c"),
        ("/a/**", "/a", "/ab"),
        ("/a/**/z", "/a/b/c/z", "/a/z/b"),
        ("/**/*.png", "/a/B.PNG", "/a/b.png/c"),
        ("/v*/x", "/v2/x", "/w2/x"),
        ("/café", "/caf%C3%A9", "/cafe"),
    ] {
        for api in indexed_and_not(&format!("limits:\n  it: {{rate: 0/s, when: {{path: '{pattern}'}}}}")) {
            assert!(!api.passes(matching) && api.passes(other), "{pattern}");
        }
    }
}

#[test]
fn each_attribute_is_matched() {
    for (condition, matching, other) in [
        ("method: [put, DELETE]", "PUT /", "POST /"),
        ("host: '*.Example.com'", "/|host: API.example.com.:8443", "/|host: example.com"),
        ("host: api.example.com", "/|host: API.example.com:80", "/|host: api.example.com.evil"),
        ("user_agent: '*bot*'", "/|user-agent: A GoogleBot/2.1", "/|user-agent: curl"),
        ("'header:X-Version': 007", "/|x-version: 007", "/|x-version: 7"),
        ("'query:q': a b", "/?x&%71=a+b", "/?q=a"),
        ("'cookie:tier': free", "/|cookie: a=b|cookie: tiers=x; tier=\"free\"", "/|cookie: xtier=free"),
        ("'param:id': '7'", "/users/%37", "/users/8"),
        ("ip: [10.0.0.0/8, '2001:db8::/32']", "/|peer: ::ffff:10.1.2.3", "/|peer: 11.0.0.0"),
        ("region: EU, method: GET", "/", "POST /"),
    ] {
        let policy = format!(
            "region: eu\nroutes: [{{path: '/users/{{id}}'}}]\nlimits:\n  it: {{rate: 0/s, when: {{{condition}}}}}"
        );
        for api in indexed_and_not(&policy) {
            assert!(!api.passes(matching) && api.passes(other), "{condition}");
        }
    }
}

#[test]
fn a_decoy_value_hides_nothing_and_earns_no_exemption() {
    let api = Harness::new("limits: {keys: {rate: 1/min, by: query:key, unless: {header:x-role: staff}}}");
    assert!(api.passes("/?key=real&key=real"));
    assert!(!api.passes("/?key=decoy&key=real") && !api.passes("/?key=real&key=decoy"));
    assert_eq!(api.send("/?key=real&key=decoy").limits().count(), 1);
    assert!(api.passes("/?key=real|x-role: staff") && !api.passes("/?key=real|x-role: staff|x-role: guest"));
}

#[test]
fn the_first_of_a_thousand_routes_and_overrides_is_found() {
    let routes: String = (0..1000)
        .map(|n| format!("  - {{name: r{n}, host: h{}.test, path: '/api/{{v}}/{n}/**'}}\n", n % 7))
        .collect();
    let overrides: String =
        (0..1000).map(|n| format!("      - {{when: {{route: r{n}}}, rate: {n}/s}}\n")).collect();
    let api = Harness::new(&format!(
        "routes:\n{routes}  - {{name: rest}}\nlimits:\n  it:\n    rate: 5000/s\n    overrides:\n{overrides}"
    ));
    for (request, route, limit) in
        [("/api/v1/703/x|host: h3.test", 703, 703), ("/api/v1/703|host: h4.test", 1000, 5000)]
    {
        let decision = api.send(request);
        assert_eq!((decision.route(), decision.limits().next().unwrap().limit), (Some(route), limit));
    }
}

#[test]
fn a_request_with_a_body_cannot_pass_for_a_preflight() {
    let api = Harness::new("limits: {login: 2/hour}");
    let preflight = "OPTIONS /login|origin: https://app.test|access-control-request-method: POST";
    assert_eq!(api.burst(&format!("{preflight}|content-length: 20")), 2);
    assert_eq!(api.burst(&format!("{preflight}|transfer-encoding: chunked")), 0);
    assert_eq!(api.burst(&format!("{preflight}|content-length: 0")), 50);
}

#[test]
fn a_long_list_of_paths_restricts_and_exempts_as_a_short_one_does() {
    let list = |name: &str| Vec::from_iter((0..100).map(|n| format!("'/{name}{n}/**/*.png'"))).join(", ");
    let (when, unless) = (list("*"), list("a"));
    let api = Harness::new(&format!(
        "limits: {{it: {{rate: 0/s, when: {{path: [{when}]}}, unless: {{path: [{unless}]}}}}}}"
    ));
    assert!(!api.passes("/b77/x/y.PNG") && api.passes("/b77/x/y.gif") && api.passes("/b/y.png"));
    assert!(api.passes("/a77/y.png") && !api.passes("/A77/y.png"));
}
