//! Policy files as people save and mistype them.

use tidegate::{Policy, PolicyError};

use crate::Harness;

fn from_bytes(bytes: &[u8]) -> Result<Policy, PolicyError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Policy::from_file(&file)
}

#[test]
fn an_error_shows_its_line_and_the_mend() {
    for (policy, line, mend) in [
        ("limits:\n  a:\n    rate: 1/s\n    brust: 5", 4, "unknown key `brust`; did you mean `burst`?"),
        ("workers: 2\nlimit:\n  a: 1/s", 2, "did you mean `limits`?"),
        ("limits:\n  a: 1/s\n  b: 100", 3, "such as `100/min`"),
        ("limits:\n  a:\n    by: ip\n    rate: 100", 4, "such as `100/min`"),
        ("limits:\n  a:\n    by:\n    rate: 1/s", 3, "has no value"),
        ("routes:\n  - path: /admin\n    scopes:\n    cost: 2", 3, "has no value"),
        ("limits:\n  a: 1/s\n  b: {by: ip}", 3, "needs a `rate`"),
        ("limits:\n  a: {rate: 1,000/hour}", 2, "in quotes"),
        ("limits:\n  a:\n    rate: 1/s\n    algorithm: sliding_logs", 4, "did you mean `sliding-log`?"),
        ("limits:\n  a:\n    rate: 1/s\n    by: [ip, useragent]", 4, "did you mean `user_agent`?"),
        ("limits:\n  a:\n    rate: 1/s\n    by: ip, path", 4, "as a list"),
        ("limits:\n  a:\n    rate: 1/s\n    when:\n      paht: /x", 5, "did you mean `path`?"),
        ("limits:\n  a:\n    rate: 1/s\n    when:\n      path: x", 5, "starts with `/`"),
        ("limits:\n  a:\n    rate: 1/s\n    when:\n      header:v: 1.10", 5, "in quotes"),
        ("limits:\n  a:\n    rate: 1/day\n    burst: 5", 4, "set `algorithm: token-bucket`"),
        ("limits:\n  a:\n    rate: 1/s\n    burst: 0", 4, "1 allows no bursts"),
        ("limits:\n  a:\n    rate: 1/s\n    wait: 2", 4, "with its unit"),
        ("limits:\n  a: {rate: 1/s, unless: {}}", 2, "empty `unless`"),
        ("limits:\n  a: 1/s\n  a: 2/s", 3, "given twice"),
        ("limits:\n  a: 1/s\n  A: 2/s", 3, "any letter case"),
        ("limits:\n  - a: 1/s", 2, "`key: value` pairs"),
        ("limits:\n\ta: 1/s", 2, "not tabs"),
        (
            "routes:\n  - {name: login}\nlimits:\n  a: {rate: 1/s, when: {route: logni}}",
            4,
            "did you mean `login`?",
        ),
        ("limits:\n  a: {rate: 1/s, by: param:id}", 2, "no route has a path parameter `id`"),
        ("routes:\n  - {path: /users/{id}}", 2, "in quotes"),
        ("routes:\n  - path: /users/ me", 2, "never match"),
        ("routes:\n  - path: /users%3Bv", 2, "never match"),
        ("routes:\n  - path: /users/:id", 2, "`{name}`"),
        ("workers: 1\ntimezone: Europe/Berln", 2, "did you mean `Europe/Berlin`?"),
        ("workers: 1\nregion: ${TIDEGATE_NOT_SET}", 2, "TIDEGATE_NOT_SET is not set"),
        ("```yaml\nlimits:\n  a: 1/s\n```", 1, "Markdown code fence"),
        ("Here it is:\n\n~~~\nlimits:\n  a: 1/s\n~~~", 3, "Markdown code fence"),
        ("limits:\n\u{a0}\u{a0}a: 1/s", 2, "no-break spaces"),
        ("limits:\n  a: 1/s\u{200b}", 2, "invisible character"),
        ("limits:\n  a:1/s", 2, "a space after"),
        ("domain: shop\ndescriptors: []", 1, "envoy_configs"),
        ("workers: 1\nlimits:", 2, "has no value"),
        ("networks:\n  allow: []", 2, "is empty"),
        ("limits:\n  a:\n    rate: 1/s\n    by: {header: x-team}", 4, "one word"),
        ("routes:\n  - method: GET|POST", 2, "a list"),
        ("routes:\n  - method: ANY", 2, "leave `method` out"),
        ("routes:\n  - path: /a, /b", 2, "as a list"),
        ("routes:\n  - path: /api/.*", 2, "not a regular expression"),
        ("routes:\n  - path: /users/<id>", 2, "`{name}`"),
        ("routes:\n  - path: /files/{rest...}", 2, "`**`"),
        ("routes:\n  - host: a.test, b.test", 2, "as a list"),
        ("routes:\n  - host: bücher.test", 2, "xn--"),
        ("store:\n  url:", 2, "has no value"),
        ("identity:\n  address_header: x-real-ip", 2, "identity.trusted_proxies"),
    ] {
        let error = Policy::from_yaml(policy).unwrap_err();
        let shown = error.to_string();
        assert!(error.line() == Some(line) && shown.contains(mend), "{policy}\n\n{shown}");
        assert!(shown.contains(policy.lines().nth(line - 1).unwrap().trim()), "{shown}");
    }
    assert!(Policy::from_yaml("# nothing yet\n").unwrap_err().to_string().contains("is empty"));
}

#[test]
fn an_error_shows_no_secret() {
    for policy in [
        "admin: {token: hunter2, lisen: 9090}",
        "admin: {lisen: 9090, token: \"a,}hunter2\"}",
        "admin:\n  token: \"hunter2",
        "admin: {token: [hunter2]}",
        "admin: {token:hunter2}",
        "admin: {token: a,hunter2}",
        "admin: {token : hunter2, lisen: 1}",
        "admin: {token: $hunter2, lisen: 1}",
        "admin: {token: '${TIDEGATE_NOT_SET:-hunter2}', lisen: 1}",
        "TIDEGATE_ADMIN_TOKEN=hunter2",
        "upstrem: https://api.test/bot1:hunter2/",
        "upstrem: https://api.test?sig=hunter2",
        "upstrem: user:hunter2@api.test",
        "stor: redis+unix:///run/redis.sock?password=hunter2",
        "stor: redis://user:hunter2@127.0.0.1",
        "{\"admin\":{\"token\":\"hunter2\",\"lisen\":1}}",
    ] {
        let shown = Policy::from_yaml(policy).unwrap_err().to_string();
        assert!(!shown.contains("hunter2"), "{shown}");
    }
    assert!(!format!("{:?}", Policy::from_yaml("admin: {token: hunter2}").unwrap()).contains("hunter2"));
}

#[test]
fn values_read_the_environment_and_yaml_anchors_work() {
    let policy =
        Policy::from_yaml("{region: 'in ${CARGO_PKG_NAME} $${x}', workers: '${TIDEGATE_NOT_SET:-3}'}")
            .unwrap();
    assert_eq!(policy.file().region.as_deref().unwrap(), "in tidegate ${x}");
    assert_eq!(policy.file().workers.unwrap().0, 3);

    let api = Harness::new(
        "limits:\n  a: &base {rate: 9/min, when: {path: /a}}\n  b: {<<: *base, when: {path: /b}}",
    );
    assert_eq!([api.burst("/a"), api.burst("/b")], [9, 9]);
}

#[test]
fn a_file_saved_on_windows_is_the_same_policy() {
    let clean = "# Café\nlimits:\n  api:\n    rate: 100/min\n    by: ip\n";
    let windows = format!("\u{feff}{}", clean.replace('\n', " \r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [windows.as_bytes(), &utf16] {
        assert_eq!(from_bytes(saved).unwrap().file(), from_bytes(clean.as_bytes()).unwrap().file());
    }
    let latin = from_bytes(b"limits:\n  a: {rate: 1/s, when: {path: /caf\xe9}}").unwrap_err();
    assert!(latin.line() == Some(2) && latin.message().contains("save the file as UTF-8"));
}

#[test]
fn a_section_with_nothing_left_in_it_is_the_default() {
    let plain = Policy::from_yaml("limits: {a: 1/s}").unwrap();
    for emptied in [
        "routes:\n#  - path: /a\nidentity:\nnetworks:\ncors:\nclients:\nupstreams:\nstores:\nlimits: {a: 1/s}",
        "identity: {trusted_proxies: []}\nnetworks:\n  deny:\n  exempt: []\nlimits:\n  a:\n    rate: 1/s\n    overrides:",
    ] {
        assert_eq!(Policy::from_yaml(emptied).unwrap().file(), plain.file());
    }
}

#[test]
fn a_listeners_section_opens_it_by_being_there() {
    let file = |text: &str| Policy::from_yaml(text).unwrap().file().clone();
    assert_eq!(file("admin:\nservice:"), file("admin: {}\nservice: {}"));
    assert_eq!(file("admin: 9191"), file("admin: {listen: 127.0.0.1:9191}"));
    assert!(file("admin:").admin.is_some() && file("limits: {}").admin.is_none());
}

#[test]
fn a_zone_may_be_an_offset() {
    for (zone, midnight) in [("UTC+8", "16:00"), ("+08:00", "16:00"), ("gmt -5:30", "05:30")] {
        let api = Harness::new(&format!("timezone: {zone}\nlimits: {{a: 5/day}}"));
        api.set_time(&format!("2027-03-01T{midnight}Z"));
        api.advance(86_399_999);
        assert_eq!(api.burst("/"), 5);
        api.advance(1);
        assert_eq!(api.burst("/"), 5, "{zone}");
    }
}

#[test]
fn aliases_cannot_make_a_small_file_a_huge_one() {
    let anchor = format!("limits:\n  a: &a {{rate: 1/s, when: {{user_agent: {}}}}}\n", "x".repeat(1 << 20));
    let policy = anchor + &String::from_iter((0..100).map(|number| format!("  a{number}: *a\n")));
    assert!(Policy::from_yaml(&policy).unwrap_err().message().contains("64 MiB of text"));
}

fn parse_condition(attribute: &str, pattern: &str) -> Result<Policy, PolicyError> {
    let pattern = serde_json::Value::from(pattern);
    Policy::from_yaml(&format!("limits:\n  a:\n    rate: 1/s\n    when:\n      '{attribute}': {pattern}"))
}

#[test]
fn regular_expression_syntax_is_an_error_that_shows_the_supported_form() {
    let paths = r"/v(1|2)/login /(login|signup) /login|signup ^/api ~*/api /v[12]/x /v[1-3]/x /[A-Z]+ /users/\d+
        /api/(?:v1)/x /api(/v1)? /api.+ /login/? /{login,signup} /a\.php /[Aa]dmin";
    let agents = r"~*(bot|crawl) ~bot bot|crawl *(bot|crawl)* *bot*|*crawl* .*bot.* Googlebot.* ^curl curl$ (?i)bot
        /bot/i *[Bb]ot* curl/\d *{bot,crawl}* curl/.* curl/[0-9]*";
    for (attribute, patterns) in [
        ("path", paths),
        ("user_agent", agents),
        ("header:x-tier", "gold|silver ^gold$ .+"),
        ("host", r"~^api\d+"),
    ] {
        for pattern in patterns.split_whitespace() {
            let error = parse_condition(attribute, pattern).map(drop).expect_err(pattern).to_string();
            assert!(error.contains("not a regular expression") && error.contains("as a list"), "{error}");
        }
    }
    let error = parse_condition("path", "/api/v(3|4)/token").unwrap_err().to_string();
    assert!(error.contains("`[/api/v3/token, /api/v4/token]`"), "{error}");
}

#[test]
fn literal_text_may_contain_regular_expression_characters() {
    for (attribute, pattern) in [
        ("path", "/odata/Products(1)/$value"),
        ("path", "/odata/Products(*)/Items(Id=1,Name='a|b')"),
        ("path", "/_next/(shop)/[user-id]/[...slug].js"),
        ("path", "/users/auth0|*"),
        ("attr:user", "email|a1b2c3"),
        ("account", "samlp|acme|bob"),
        ("header:x-user", "google-apps|ann"),
        ("query:fields", "id|name"),
        ("query:fields", "{id,name}"),
        ("path", "/c++/report.*"),
        ("path", "/~ann/a%7Cb"),
        ("user_agent", "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)"),
        ("user_agent", "*(KHTML, like Gecko)*"),
        ("user_agent", "*[FB_IAB/FB4A;FBAV/*]*"),
        ("user_agent", "Mozilla/4.0 [en] (iOS | build 7)"),
        ("user_agent", "Shop|2.1|*"),
        ("user_agent", "curl/7.*"),
        ("user_agent", "com.example.*"),
        ("user", "samlp|acme|ann"),
        ("user", r"CORP\dave$"),
        ("attr:cluster", "outbound|8081||api"),
        ("json:event", "invoice.*"),
        ("query:range", "^1.2"),
        ("header:accept", "*/*"),
        ("host", "api.*"),
    ] {
        parse_condition(attribute, pattern).unwrap_or_else(|error| panic!("{error}"));
    }
}

#[test]
fn a_name_may_be_non_ascii_and_is_percent_encoded_in_headers() {
    let api = Harness::new(
        "routes: [{name: commandes-été}]\nlimits: {débit: {rate: 1/min, when: {route: commandes-été}}}",
    );
    assert_eq!(api.headers("/")["ratelimit-policy"], r#""d%C3%A9bit";q=1;w=60"#);
    let body = api.send("/").refusal().unwrap().into_body();
    assert_eq!(serde_json::from_slice::<serde_json::Value>(&body).unwrap()["violated-policies"][0], "débit");

    let parse_name =
        |name: &str| Policy::from_yaml(&format!("routes: [{{name: {}}}]", serde_json::Value::from(name)));
    for name in ["注文・検索", "हिन्दी", "e\u{301}te\u{301}", "🔬 lab", &"é".repeat(100)]
    {
        assert_eq!(parse_name(name).unwrap().routes()[0].name(), name);
    }
    for name in ["a\"b", "a%b", "a\u{202e}b", "a\u{85}b", "a\u{a0}b", "a\u{200b}b", &"é".repeat(101)] {
        assert!(parse_name(name).is_err(), "{name:?}");
    }
}
