//! Who is calling, and from where.

use crate::Harness;

fn client(api: &Harness, request: &str) -> String {
    api.send(request).client().unwrap().to_string()
}

#[test]
fn the_address_is_read_from_the_right_through_trusted_proxies() {
    let api = Harness::new("identity: {trusted_proxies: [192.0.2.1, 10.0.0.0/8]}");
    for (header, expected) in [
        ("203.0.113.7", "203.0.113.7"),
        ("203.0.113.7:4711", "203.0.113.7"),
        ("1.1.1.1, 203.0.113.7 ,10.0.0.1,", "203.0.113.7"),
        ("1.1.1.1|x-forwarded-for: 203.0.113.7|x-forwarded-for: 10.0.0.1", "203.0.113.7"),
        ("ünreadable, ::ffff:203.0.113.7", "203.0.113.7"),
        ("[2001:DB8:0::1]:443", "2001:db8::1"),
        ("fe80::1%eth0", "fe80::1"),
        ("10.0.0.2, 10.0.0.1", "10.0.0.2"),
        ("1.1.1.1, unknown, 10.0.0.1", "10.0.0.1"),
        ("", "192.0.2.1"),
    ] {
        assert_eq!(client(&api, &format!("/|x-forwarded-for: {header}")), expected, "{header}");
    }
}

#[test]
fn an_untrusted_peers_header_is_ignored_and_a_private_ones_is_counted() {
    let api = Harness::new("identity: {trusted_proxies: '::/0'}");
    assert_eq!(client(&api, "/|peer: 198.51.100.1|x-forwarded-for: 1.1.1.1"), "198.51.100.1");
    assert_eq!(api.limiter.stats().untrusted_forwarding, 0);
    assert_eq!(client(&api, "/|peer: 10.0.0.1|x-forwarded-for: 1.1.1.1"), "10.0.0.1");
    assert_eq!(api.limiter.stats().untrusted_forwarding, 1);
    for (header, count) in
        [("x-real-ip: 1.1.1.1", 2), ("forwarded: for=1.1.1.1", 3), ("x-real-ip: 10.0.0.1", 3)]
    {
        assert_eq!(client(&api, &format!("/|peer: 10.0.0.1|{header}")), "10.0.0.1");
        assert_eq!(api.limiter.stats().untrusted_forwarding, count, "{header}");
    }
}

#[test]
fn another_header_can_carry_the_address() {
    let api =
        |name| Harness::new(&format!("identity: {{trusted_proxies: 192.0.2.1, address_header: {name}}}"));
    let request = "/|x-forwarded-for: 1.1.1.1|x-real-ip: 2.2.2.2|forwarded: for=3.3.3.3, proto=https;For=\"[2001:db8::4]:80\"";
    assert_eq!(client(&api("X-Real-IP"), request), "2.2.2.2");
    assert_eq!(client(&api("Forwarded"), request), "2001:db8::4");
    for element in [r#"for=3.3.3.3;host="a,for=6.6.6.6;""#, r#"host="\",for=6.6.6.6;\\";for=3.3.3.3"#] {
        assert_eq!(client(&api("Forwarded"), &format!("/|forwarded: for=\"6.6.6.6, {element}")), "3.3.3.3");
    }
}

#[test]
fn an_ipv6_address_may_have_a_port_without_brackets() {
    let parse_client = |name: &str, value: &str| {
        let api = Harness::new(&format!("identity: {{trusted_proxies: 192.0.2.1, address_header: {name}}}"));
        client(&api, &format!("/|{name}: {value}"))
    };
    for (value, expected) in [
        ("2001:0db8:0000:0001:0000:0000:0000:0007:46532", "2001:db8:0:1::7"),
        ("2001:db8:0:1:2:3:4:5:443", "2001:db8:0:1:2:3:4:5"),
        ("2001:db8::7:46532", "2001:db8::7"),
        ("[2001:db8::7]:443", "2001:db8::7"),
        ("198.51.100.10:46532", "198.51.100.10"),
    ] {
        assert_eq!(parse_client("cloudfront-viewer-address", value), expected);
        assert_eq!(parse_client("x-forwarded-for", value), expected);
    }
    // The last group is a port only in a header that always has one.
    assert_eq!(parse_client("cloudfront-viewer-address", "2001:db8::1:2:3:4:8443"), "2001:db8::1:2:3:4");
    assert_eq!(parse_client("x-forwarded-for", "2001:db8::1:2:3:4:8443"), "2001:db8:0:1:2:3:4:8443");
}

#[test]
fn ipv6_clients_are_grouped_by_prefix() {
    let from = |api: &Harness, peers: [&str; 3]| peers.map(|peer| api.passes(&format!("/|peer: {peer}")));
    let api = Harness::new("limits: {it: 1/min}");
    assert_eq!(from(&api, ["2001:db8::1", "2001:db8::ffff:2", "2001:db8:0:1::1"]), [true, false, true]);
    assert_eq!(from(&api, ["64:ff9b::1.1.1.1", "64:ff9b::101:101", "64:ff9b::1.1.1.2"]), [true, false, true]);
    let api = Harness::new("{identity: {ipv6_prefix: 48, ipv4_prefix: 24}, limits: {it: 1/min}}");
    assert_eq!(from(&api, ["2001:db8::1", "2001:db8:0:1::1", "2001:db8:1::1"]), [true, false, true]);
    assert_eq!(from(&api, ["192.0.2.1", "192.0.2.200", "192.0.3.1"]), [true, false, true]);
}

#[test]
fn networks_are_denied_allowed_or_exempt() {
    let api = Harness::new(
        "{networks: {allow: 10.0.0.0/8, deny: 10.6.0.0/16, exempt: [10.1.0.0/16, 10.6.0.1]}, limits: {it: 2/min}}",
    );
    let passed =
        ["10.0.0.1", "10.1.0.1", "10.6.0.1", "192.0.2.1"].map(|peer| api.burst(&format!("/|peer: {peer}")));
    assert_eq!(passed, [2, 50, 0, 0]);
    assert_eq!(api.send("/").refusal().unwrap().status(), 403);
}

#[test]
fn a_country_header_is_believed_only_from_a_trusted_proxy() {
    let api = Harness::new(
        "
        identity: {trusted_proxies: 192.0.2.1, country_header: cf-ipcountry, client_region_header: x-region}
        limits: {all: {rate: 0/s, unless: {country: NO, client_region: eu}}}",
    );
    assert!(api.passes("/|cf-ipcountry: no|x-region: EU"));
    assert!(!api.passes("/|cf-ipcountry: NO|x-region: EU|peer: 192.0.2.2"));
}

#[cfg(feature = "geoip")]
#[test]
fn a_database_gives_the_country_and_continent() {
    use tidegate::{Limiter, Policy};

    let text = |text: &str| [&[0x40 | text.len() as u8], text.as_bytes()].concat();
    let map = |pairs: &[(&str, Vec<u8>)]| {
        let entries = pairs.iter().flat_map(|(key, value)| [text(key), value.clone()].concat());
        [0xe0 | pairs.len() as u8].into_iter().chain(entries).collect::<Vec<_>>()
    };
    let record =
        map(&[("continent", map(&[("code", text("EU"))])), ("country", map(&[("iso_code", text("DE"))]))]);
    let metadata = map(&[
        ("binary_format_major_version", vec![0xa1, 2]),
        ("binary_format_minor_version", vec![0xa0]),
        ("build_epoch", vec![0x01, 0x02, 1]),
        ("database_type", text("Test-Country")),
        ("description", map(&[])),
        ("ip_version", vec![0xa1, 4]),
        ("languages", vec![0x00, 0x04]),
        ("node_count", vec![0xc1, 1]),
        ("record_size", vec![0xa1, 24]),
    ]);
    // A tree of one node: the lower half of IPv4 is unknown, and the upper half is the one record.
    let database =
        [&[0, 0, 1, 0, 0, 17][..], &[0; 16], &record, b"\xab\xcd\xefMaxMind.com", &metadata].concat();
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("geo.mmdb"), database).unwrap();
    let policy =
        "{identity: {geoip: geo.mmdb}, limits: {it: {rate: 1/min, by: country, when: {client_region: eu}}}}";
    std::fs::write(folder.path().join("policy.yaml"), policy).unwrap();

    let clock = tidegate::VirtualClock::new();
    let policy = Policy::from_file(folder.path().join("policy.yaml")).unwrap();
    let api = Harness { limiter: Limiter::with_clock(policy, &clock).unwrap(), clock };
    let passed = ["192.0.2.1", "203.0.113.7", "10.0.0.1", "2001:db8::1"]
        .map(|peer| api.burst(&format!("/|peer: {peer}")));
    assert_eq!(passed, [1, 0, 50, 50]);
}
