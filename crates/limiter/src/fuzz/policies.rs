use std::time::Duration;

use http::{HeaderMap, StatusCode};
use tidegate_testbed::fuzz_text;

use super::{STRANGER, at_once};
use crate::policy::Limit;
use crate::{Costs, Descriptor, Identity, Limiter, Policy, PolicyError, Request, VirtualClock};

const POLICIES: [&str; 7] = [
    "limits: {a: 9/s}",
    "limits:\n  a: &a {rate: 5/10s, burst: 9, wait: 2s, by: [ip, 'query:q'], block: 1h}\n  b: {<<: *a, shadow: true}\n",
    "limits:\n  a: {rate: 2/s, algorithm: leaky-bucket, queue: 3}\n  b: {concurrent: 2, by: global}\n",
    "timezone: Asia/Tokyo\nlimits:\n  a: {rate: 9/month, cost: {estimate: 3, from: 'json:n'}, count: {status: 2xx}}\n",
    "routes: [{name: r, path: '/{id}/**', cost: 2}]\nlimits:\n  a:\n    rate: 7/min\n    algorithm: sliding-window\n    \
     by: param:id\n    overrides: [{when: {route: r, ip: 192.0.2.0/24}, rate: 1/h, algorithm: sliding-log}]\n",
    "plans: {pro: {priority: 3, scopes: read}}\nquotas:\n  q: {included: 1k/day, then: bill, price: '0.02', cap: 9}\n",
    include_str!("../../../../examples/fragile-backend.yaml"),
];

/// The limits' names, or the line at fault.
fn outcome(read: &Result<Policy, PolicyError>) -> Result<Vec<&str>, Option<usize>> {
    match read {
        Ok(policy) => Ok(policy.limits().iter().map(Limit::name).collect()),
        Err(error) => {
            assert!(error.to_string().contains(error.message().lines().next().unwrap()));
            Err(error.line())
        }
    }
}

#[test]
fn policy_files() {
    fuzz_text(&POLICIES, |text| {
        // These would have the fuzzer read this machine's files.
        if ["envoy_configs", "geoip", "tls"].iter().any(|key| text.contains(key)) {
            return;
        }
        let read = Policy::from_yaml(text);
        if outcome(&read).is_ok() && !text.contains('\r') {
            let from_windows = Policy::from_yaml(&format!("\u{feff}{}", text.replace('\n', "\r\n")));
            assert_eq!(outcome(&read), outcome(&from_windows));
        }
        // One with a store would connect to it.
        read.into_iter().filter(|policy| policy.stores.all.is_empty()).for_each(enforce);
    });
}

/// Whatever figures a policy may have, the engine's arithmetic holds.
fn enforce(policy: Policy) {
    let (clock, mut headers) = (VirtualClock::new(), HeaderMap::new());
    let limiter = Limiter::with_clock(policy, &clock).unwrap();
    let identity = Identity { account: Some("acme".into()), plan: Some("pro".into()), ..Identity::default() };
    for cost in [None, None, Some(0), Some(u64::MAX), None] {
        let no_headers = HeaderMap::new();
        let request = Request::of("GET", "/7/x?q=1", &no_headers).peer(STRANGER).identity(&identity);
        let request = cost.map_or(request, |cost| request.cost(cost));
        limiter.policy().explain(&request);
        let mut decision = at_once(limiter.decide(&request));
        decision.write_headers(&mut headers);
        assert_eq!(decision.refusal().is_none(), decision.is_allowed());
        at_once(decision.settle(StatusCode::OK, &Costs::all(cost)));
        clock.advance(Duration::from_millis(700));
    }
}

#[test]
fn ratelimit_files() {
    let seeds = [
        include_str!("../../../../examples/envoy-ratelimit/ratelimit/shop.yaml"),
        "domain: shop\ndescriptors:\n- {key: user, value: 'a*', share_threshold: true, rate_limit: {unlimited: true}}\n\
         - key: user\n  shadow_mode: yes\n  rate_limit: {name: n, replaces: [{name: m}], unit: DAY, requests_per_unit: 0x10}\n",
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    let policy = format!("service: {{listen: 8081, envoy_configs: {:?}}}", file.path());
    fuzz_text(&seeds, |text| {
        std::fs::write(&file, text).unwrap();
        let read = Policy::from_yaml(&policy);
        if outcome(&read).is_err() {
            return;
        }
        let limiter = Limiter::with_clock(read.unwrap(), &VirtualClock::new()).unwrap();
        let entries = [("user", "ann"), ("generic_key", "exports"), ("remote_address", "192.0.2.1")];
        let descriptors = [&entries[..1], &entries[1..]].map(Descriptor::new);
        let ruling = at_once(limiter.decide_descriptors("shop", &descriptors)).unwrap();
        assert!(ruling.is_allowed() || (0..2).any(|index| ruling.status(index).is_over));
    });
}

#[test]
fn path_patterns() {
    fuzz_text(&["/users/{id}/", "/search/**", "/**/*.png", "/a*b*/caf%C3%A9", "/"], |pattern| {
        let quoted = serde_json::to_string(&pattern.replace("${", "$${")).unwrap();
        let Ok(policy) = Policy::from_yaml(&format!("routes: [{{path: {quoted}}}]")) else { return };
        // A pattern that is accepted matches something: the path that it spells.
        let (path, no_headers) = (pattern.trim().replace(['*', '{', '}'], "x"), HeaderMap::new());
        assert_eq!(policy.explain(&Request::of("GET", &path, &no_headers)).routes.len(), 1);
    });
}
