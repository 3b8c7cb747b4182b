//! envoyproxy/ratelimit's files: what matches, and what is refused.

use std::fs;
use std::time::Duration;

use tempfile::TempDir;
use tidegate::{Attribute, Policy, PolicyError};

use crate::{Harness, at_once};

/// A folder with these files, and a policy that names it.
fn folder(files: &[(&str, &str)]) -> (TempDir, String) {
    let folder = TempDir::new().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    let policy = format!("service: {{envoy_configs: '{}'}}", folder.path().display());
    (folder, policy)
}

/// The domain `shop`. In `descriptors`, `<N>` stands for a limit of N a minute.
fn shop(descriptors: &str) -> Harness {
    let descriptors =
        descriptors.replace('<', "rate_limit: {unit: minute, requests_per_unit: ").replace('>', "}");
    Harness::new(&folder(&[("shop.yaml", &format!("domain: shop\ndescriptors:\n{descriptors}"))]).1)
}

fn refusal(text: &str) -> PolicyError {
    Policy::from_yaml(&folder(&[("shop.yaml", text)]).1).map(drop).expect_err(text)
}

#[test]
fn an_exact_value_comes_before_the_first_wildcard_and_that_before_the_bare_key() {
    let api = shop(
        "
        - {key: path, <10>}
        - {key: path, value: '/a/*/edit', <20>}
        - {key: path, value: '/a*', <30>}
        - {key: path, value: '/a/b*', <40>}
        - {key: path, value: '*.png', <50>}
        - {key: path, value: /a/b, <60>}
        - {key: 'x-*', <70>}",
    );
    api.expect(&[
        ("path=/a/b", "ok 59"),
        ("path=/a/b/edit | path=/a//edit | path=/a/edit", "ok 19 19 29"),
        ("path=/a/bc | path=/a | path=/a.png | path=/b.png", "ok 29 29 29 49"),
        ("path=/A/b | path=/other | path=", "ok 9 9 9"),
        ("path=/other | path=/a/bc", "ok 8 28"),
        ("x-a=1 | x-b=1 | y=1", "ok 69 69 -"),
        ("blog> path=/a/b", "ok -"),
    ]);
}

#[test]
fn only_the_last_entry_counts_and_no_choice_is_taken_back() {
    let api = shop(
        "
        - {key: plan, <10>, descriptors: [{key: user, <20>}]}
        - {key: plan, value: pro, descriptors: [{key: team, <30>}]}",
    );
    api.expect(&[
        ("plan=free user=ann", "ok 19"),
        ("plan=trial user=ann | plan=free user=ann | plan=free", "ok 19 18 9"),
        ("plan=pro user=ann | plan=pro | plan=pro team=x", "ok - - 29"),
        ("plan=free user=ann more=1 | user=ann plan=free | user=ann | ", "ok - - - -"),
    ]);
}

#[test]
fn joined_values_never_collide() {
    let api = shop("- {key: a_b, value: c, <5>}\n- {key: x, descriptors: [{key: y, <5>}]}");
    api.expect(&[("a_b=c | a=b_c", "ok 4 -"), ("x=1_y_2 y=3 | x=1 y=2_y_3", "ok 4 4")]);
}

#[test]
fn share_threshold_gives_a_wildcard_one_counter_and_its_children_too() {
    let api = shop(
        "
        - {key: file, value: 'docs/*', share_threshold: true, <10>, descriptors: [{key: user, <5>}]}
        - {key: file, value: 'logs/*', <10>}",
    );
    api.expect(&[
        ("file=docs/a | file=logs/a", "ok 9 9"),
        ("file=docs/b | file=logs/b", "ok 8 9"),
        ("file=docs/c | file=docs/d", "ok 6 6"),
        ("file=docs/a user=ann", "ok 4"),
        ("file=docs/b user=ann | file=docs/b user=bob", "ok 3 4"),
    ]);
}

#[test]
fn unlimited_zero_shadow_and_replaced_limits() {
    let api = shop(
        "
        - {key: user, <2, name: usual>}
        - {key: vip, <9, replaces: [{name: usual}]>}
        - {key: staff, rate_limit: {unlimited: true, replaces: [{name: usual}]}}
        - {key: banned, rate_limit: {unit: Second}}
        - {key: trial, shadow_mode: true, <1>}",
    );
    api.expect(&[
        ("user=ann | vip=ann", "ok - 8"),
        ("staff=ann | user=ann", "ok unlimited -"),
        ("user=ann | banned=ann", "over 2 0!"),
        ("banned=ann +0", "over 0!"),
        ("trial=ann | user=ann", "ok 0 1"),
        ("trial=ann | user=ann", "ok 0 0"),
        ("user=ann +0", "ok 0"),
        ("user=ann", "over 0!"),
    ]);
    assert_eq!(api.rule("user=ann").status(0).name, "usual");
    let trial = api.limiter.stats().limits.into_iter().find(|limit| limit.name == "shop/trial").unwrap();
    assert_eq!((trial.allowed, trial.shadow_refused), (1, 1));
}

#[test]
fn a_quota_beside_a_shadow_quota_never_refuses() {
    let api = shop("- {key: a, quota_mode: true, <1>}\n- {key: b, quota_mode: true, shadow_mode: true, <0>}");
    api.expect(&[("a=1", "ok 0"), ("a=1", "over 0!"), ("a=1 | b=1", "ok 0! 0")]);
}

#[test]
fn the_callers_limit_skips_the_tree_but_needs_a_known_domain() {
    let api = shop("- {key: user, shadow_mode: true, <9>}");
    api.expect(&[
        ("user=ann @1/min | other=1 @5/s", "ok 0 4"),
        ("user=ann @1/min", "over 0!"),
        ("blog> user=ann @0/min", "ok -"),
    ]);
}

#[test]
fn windows_are_multiples_of_their_unit_from_the_epoch() {
    let units = ["minute", "DAY", "week", "month", "year"];
    let limits =
        units.map(|unit| format!("- {{key: {unit}, rate_limit: {{unit: {unit}, requests_per_unit: 1}}}}\n"));
    let api = shop(&limits.concat());
    let ends = [
        "2027-01-02T10:01:00Z",
        "2027-01-03T00:00:00Z",
        "2027-01-07T00:00:00Z",
        "2027-01-02T00:00:00Z",
        "2027-12-18T00:00:00Z",
    ];
    for (unit, end) in units.into_iter().zip(ends) {
        let call = format!("{unit}=1");
        let end: jiff::Timestamp = end.parse().unwrap();
        api.set_time(&(end - Duration::from_secs(40)).to_string());
        assert_eq!(
            api.rule(&format!("{call} +0")).status(0).reset_after,
            Some(Duration::from_secs(40)),
            "{unit}"
        );
        api.expect(&[(&call, "ok 0"), (&call, "over 0!")]);
        api.advance(40_000);
        api.expect(&[(&call, "ok 0")]);
    }
}

#[test]
fn a_file_is_read_as_loosely_as_ratelimit_reads_it() {
    let api = shop(
        "
        - {key: home, value: '${HOME}', <5>}
        - {key: code, value: 007, <5>}
        - {key: flag, value: true, shadow_mode: no, <5, shadow_mode: true>}
        - {key: twice, value: a, value: b, detailed_metric: yes, value_to_metric: , <5>}
        - {key: any, value: , descriptors: , metadata: {anything: [1.5, {goes: here}]}, <5>}
        - {key: 7, name: ignored, rate_limit: {unlimited: true, unit: never}}
        - &first {key: anchored, <5>}
        - {key: empty, rate_limit: }",
    );
    api.expect(&[
        ("home=${HOME} | code=007 | code=7 | twice=a | twice=b | any=x", "ok 4 4 - - 4 4"),
        ("7=x | anchored=x | empty=x", "ok unlimited 4 -"),
        ("flag=true +6", "over 0!"),
    ]);
}

#[test]
fn what_ratelimit_refuses_is_refused_at_its_line() {
    for (descriptors, message) in [
        ("- value: x", "needs a `key`"),
        ("- {key: a, value: b_c}\n- {key: a_b, value: c}", "same key and value"),
        ("- key: a\n- key: a", "same key and value"),
        ("- key: a\n  ratelimit: {}", "`rate_limit`"),
        ("- key: a\n  rate_limit:\n    unit: day\n    request_per_unit: 1", "`requests_per_unit`"),
        ("- key: a\n  rate_limit:\n    unit: minutes", "`minute`"),
        ("- key: a\n  rate_limit: {requests_per_unit: 1}", "needs a `unit`"),
        ("- key: a\n  rate_limit: {unlimited: true, unit: day}", "has no `unit`"),
        ("- key: a\n  rate_limit: {unit: day, requests_per_unit: -1}", "whole number"),
        ("- key: a\n  rate_limit: {unit: day, requests_per_unit: '5'}", "whole number"),
        ("- key: a\n  rate_limit: {unit: day, requests_per_unit: 4294967296}", "whole number"),
        ("- key: a\n  rate_limit: {unit: day, replaces: [{name: ''}]}", "another limit"),
        ("- key: a\n  rate_limit: {unit: day, name: n, replaces: [{name: n}]}", "another limit"),
        ("- key: a\n  rate_limit: {unit: day, replaces: [n]}", "each item"),
        ("- {key: a, value: b, share_threshold: true}", "`*`"),
        ("- key: a\n  shadow_mode: maybe", "`true` or `false`"),
        ("- key: a\n  value: 1.5", "in quotes"),
        ("- key: a\n  1: b", "unknown key"),
        ("- key: a\n  metadata: text", "pairs"),
        ("- key: a\n- b", "each item"),
    ] {
        let text = format!("domain: shop\ndescriptors:\n{descriptors}");
        let error = refusal(&text);
        assert!(error.message().contains(message), "{text}\n{error}");
        assert_eq!(error.line(), Some(text.lines().count()), "{text}\n{error}");
        assert!(error.file().unwrap().ends_with("shop.yaml"));
    }
    for text in ["", "descriptors: []", "domain: ''"] {
        assert!(refusal(text).message().contains("needs a `domain`"), "{text}");
    }
    assert!(refusal("domain: [").file().is_some());

    let error = Policy::from_yaml(&folder(&[("a.yaml", "domain: shop"), ("b.yaml", "\ndomain: shop")]).1)
        .unwrap_err();
    assert!(error.to_string().contains("b.yaml, line 2: another file has the domain"), "{error}");
}

#[test]
fn an_error_shows_no_descriptors_value() {
    for descriptors in [
        "- {key: a, value: hunter2, share_threshold: true}",
        "- {'value': '$a, hunter2'}",
        "- key: a\n  vaule: hunter2",
        "- key: a\n  value: [hunter2]",
        "- key: a\n  value:\n    - hunter2",
        "- key: a\n\tvalue: hunter2",
    ] {
        let error = refusal(&format!("domain: shop\ndescriptors:\n{descriptors}"));
        assert!(error.line().is_some() && !error.to_string().contains("hunter2"), "{error}");
    }
    let error = refusal("domain: shop\ndescriptors:\n- key: a\n  rate_limit: {unit: days}");
    assert!(error.to_string().contains("rate_limit: {unit: days}"), "{error}");
}

#[test]
fn a_folder_is_read_without_its_hidden_files_and_counts_outlive_a_reload() {
    let file = |count, other| {
        format!(
            "domain: shop\ndescriptors: [{other}{{key: user, rate_limit: {{unit: hour, requests_per_unit: {count}}}}}]"
        )
    };
    let (folder, policy) = folder(&[("shop.yml", &file(5, "")), (".shop.yml.swp", "\0")]);
    let mut api = Harness::new(&policy);
    assert_eq!(api.limiter.policy().files(), [folder.path().to_owned(), folder.path().join("shop.yml")]);
    api.expect(&[("user=ann +3", "ok 2")]);
    fs::write(folder.path().join("shop.yml"), file(9, "{key: a, rate_limit: {unit: day}}, ")).unwrap();
    api.reload(&policy);
    api.expect(&[("user=ann", "ok 5")]);

    let ann = [(Attribute::Attr("user".into()), "ann".to_owned())];
    at_once(api.limiter.reset(&ann, Some("shop/user"))).unwrap().unwrap();
    api.expect(&[("user=ann", "ok 8")]);
}

#[test]
fn names_come_from_the_files_alone_and_hide_credentials() {
    let api = shop(
        "
        - {key: generic_key, value: web, descriptors: [{key: user, detailed_metric: true, <5>}]}
        - {key: api_key, value: hunter2, <5>}
        - {key: path, value: 'é \"*', <5>}
        - {key: path, value: 'è \"*', <5>}",
    );
    api.expect(&[("generic_key=web user=ann | api_key=hunter2", "ok 4 4")]);
    let names: Vec<_> = api.limiter.stats().limits.into_iter().map(|limit| limit.name).collect();
    let stems: Vec<_> = names.iter().map(|name| name.split('@').next().unwrap()).collect();
    assert_eq!(stems[..4], ["shop/generic_key:web/user", "shop/api_key:hidden", "shop/path:", "shop/path:"]);
    assert_ne!(names[2], names[3]);
    let described = api.limiter.policy().limits()[1].when().to_string();
    assert_eq!(described, "domain is shop and attr:api_key is (hidden)");
}

#[test]
fn ten_thousand_descriptors_each_keep_their_own_limit() {
    let lines = (1..=5000)
        .map(|n| format!("- {{key: id, value: v{n}, <{n}>}}\n- {{key: id, value: 'w{n}-*', <{n}>}}\n"));
    let api = shop(&lines.collect::<String>());
    api.expect(&[("id=v1 | id=v5000 | id=w4321-x | id=w5001-x", "ok 0 4999 4320 -")]);
}

#[test]
fn every_document_of_a_file_is_loaded() {
    let document = |domain, key| {
        format!(
            "---\ndomain: {domain}\ndescriptors: [{{key: {key}, rate_limit: {{unit: day, requests_per_unit: 5}}}}]\n"
        )
    };
    let documents =
        [document("shop", "a"), "---\n# empty\n".into(), document("blog", "b"), document("shop", "c")];
    let api = Harness::new(&folder(&[("all.yaml", &(documents.concat() + "---\n"))]).1);
    api.expect(&[("a=1 | b=1 | c=1", "ok 4 - 4"), ("blog> a=1 | b=1", "ok - 4")]);

    for (second_document, message, line) in [
        (document("shop", "a"), "same key and value", 6),
        ("---\ndescriptors: [{key: b}]".into(), "needs a `domain`", 5),
    ] {
        let error = refusal(&(document("shop", "a") + &second_document));
        assert!(error.message().contains(message) && error.line() == Some(line), "{error}");
    }
}

#[test]
fn a_status_reports_an_exceeded_shadow_limit() {
    let api = shop("- {key: trial, shadow_mode: true, <1>}\n- {key: user, <1>}");
    for expected in [false, true] {
        let ruling = api.rule("trial=1 | user=ann");
        assert_eq!((ruling.status(0).is_over, ruling.status(0).is_shadow_over), (false, expected));
        assert_eq!((ruling.status(1).is_over, ruling.status(1).is_shadow_over), (expected, false));
    }
    let api = Harness::new("limits: {trial: {rate: 1/min, by: global, shadow: true}}");
    assert_eq!([(); 2].map(|()| api.rule("a=1").status(0).is_shadow_over), [false, true]);
}
