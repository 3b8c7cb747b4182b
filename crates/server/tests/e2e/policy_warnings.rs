//! `check`'s warnings about shadowed overrides and unverified values.

use crate::support::{BINARY, run};

/// The standard error of `check` for a valid policy.
async fn collect_warnings(policy: &str) -> String {
    let directory = tempfile::TempDir::new().unwrap();
    let path = directory.path().join("policy.yaml");
    std::fs::write(&path, policy).unwrap();
    let output = run(BINARY, &["check", "-c", path.to_str().unwrap()]).await;
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

#[tokio::test]
async fn check_names_the_earlier_override_that_shadows_a_later_one() {
    let digest = format!("sha256:{}", "a".repeat(64));
    let preamble = format!(
        "plans: {{free: , pro: }}
accounts: {{acme: {{plan: pro, keys: [{{digest: '{digest}', id: k1}}]}}, bolt: {{plan: free}}}}
routes: [{{name: login, path: /api/login}}]"
    );
    for (earlier, later, expected) in [
        ("plan: pro", "account: acme", Some("these requests first")),
        ("plan: pro", "api_key: k1", Some("these requests first")),
        ("plan: pro", "account: [bolt, acme]", Some("account `acme` first")),
        ("plan: pro", "account: unlisted", Some("account `unlisted` first, if it is on")),
        ("account: acme", "api_key: k1", Some("these requests first")),
        ("authenticated: true", "plan: pro", Some("these requests first")),
        ("ip: 10.0.0.0/8", "ip: 10.1.2.3", Some("these requests first")),
        ("user_agent: '*bot*'", "user_agent: '*GoogleBot/*'", Some("these requests first")),
        ("path: /api/**", "route: login", Some("these requests first")),
        ("plan: pro", "account: bolt", None),
        ("plan: pro, method: POST", "account: acme", None),
        ("account: acme", "plan: pro", None),
        ("ip: 10.1.2.3", "ip: 10.0.0.0/8", None),
    ] {
        for (section, key) in [("limits", "rate"), ("quotas", "included")] {
            let policy = format!(
                "{preamble}\n{section}:\n  calls:\n    {key}: 9/day\n    overrides:
      - {{when: {{{earlier}}}, {key}: 5/day}}
      - {{when: {{{later}}}, {key}: 2/day}}"
            );
            let error = collect_warnings(&policy).await;
            assert_eq!(
                error.matches("the override on").count(),
                usize::from(expected.is_some()),
                "{policy}\n{error}"
            );
            if let Some(expected) = expected {
                assert!(
                    error.contains(&format!("line 9: the override on line 8 matches {expected}")),
                    "{error}"
                );
            }
        }
    }
}

#[tokio::test]
async fn check_warns_of_a_limit_by_an_unverified_value_with_no_limit_by_address() {
    for (by, rest, is_warning_expected) in [
        ("'header:x-api-key'", "", true),
        ("'query:key'", "", true),
        ("[ip, 'cookie:id']", "", true),
        ("'header:x-api-key'", "  other: {rate: 9/s, by: global}", true),
        ("'header:x-api-key'", "  other: {rate: 9/s, shadow: true}", true),
        ("'header:x-api-key'", "  other: {rate: 9/s, when: {path: /login}}", true),
        ("'header:x-api-key'", "  other: 9/s", false),
        ("'header:x-api-key'", "identity: {api_key: {header: x-api-key}}", false),
        ("api_key", "identity: {api_key: {header: x-api-key}}", false),
    ] {
        let policy = format!("limits:\n  writes: {{rate: 1/s, by: {by}}}\n{rest}");
        let error = collect_warnings(&policy).await;
        assert_eq!(error.contains("fresh counter"), is_warning_expected, "{policy}\n{error}");
    }
}
