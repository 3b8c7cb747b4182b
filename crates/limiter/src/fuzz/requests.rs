use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue};
use tidegate_testbed::{fuzz, fuzz_text};

use super::{STRANGER, at_once, limiter};
use crate::{BodyInspector, LogSink, Policy, Reason, Request, VirtualClock, mask};

/// Against whom the policy's first limit counts a request.
fn subject(policy: &Policy, request: &Request) -> Option<String> {
    let (_, reason) = policy.explain(request).limits.swap_remove(0);
    if let Reason::Counts { subject, .. } = reason { Some(subject) } else { None }
}

#[test]
fn paths() {
    let policy = Policy::from_yaml("limits: {a: {rate: 1/s, by: path, when: {path: /login/**}}}").unwrap();
    let no_headers = HeaderMap::new();
    let counter = |path: &str| subject(&policy, &Request::of("GET", path, &no_headers));
    fuzz_text(
        &["login/7", "a/%2e%2e/login;v=1", "login%2F..\\x/", "caf\u{e9}//%00", "login/../logins"],
        |text| {
            let path = format!("/{}", text.replace(['?', '#'], ""));
            let escaped = path.replace('l', "%6C").replace('.', "%2e");
            let spellings = [
                path.replace('/', "/./"),
                format!("/x/..{path}"),
                format!("/{path}"),
                format!("{path}/"),
                escaped,
            ];
            let is_under_login =
                |subject: &String| subject == "path \"/login\"" || subject.starts_with("path \"/login/");
            let usual = counter(&path).filter(is_under_login);
            for spelling in spellings.iter().filter(|_| usual.is_some()) {
                assert_eq!(counter(spelling), usual, "{spelling}");
            }
        },
    );
}

#[test]
fn forwarding_headers() {
    let policies = ["x-forwarded-for", "forwarded"].map(|name| {
        let text = format!("identity: {{trusted_proxies: 10.0.0.0/8, address_header: {name}}}");
        (HeaderName::from_static(name), Policy::from_yaml(&text).unwrap())
    });
    let proxy = IpAddr::from([10, 0, 0, 1]);
    let seeds = ["203.0.113.7:443, 10.1.1.1", "for=\"[2001:db8::1%eth0]:80\";proto=https", "::ffff:10.0.0.2"];
    fuzz(&seeds, |told| {
        for ((name, policy), appended) in policies.iter().zip([", 192.0.2.1", ", for=192.0.2.1"]) {
            let client = |peer: IpAddr, value: &[u8]| {
                let headers = HeaderMap::from_iter([(name.clone(), HeaderValue::from_bytes(value).ok()?)]);
                Some(policy.explain(&Request::of("GET", "/", &headers).peer(peer)).client.unwrap())
            };
            let Some(believed) = client(proxy, told) else { return };
            assert_eq!(believed, believed.to_canonical());
            assert_eq!(client(STRANGER, told), Some(STRANGER));
            assert_eq!(client(proxy, &[told, appended.as_bytes()].concat()), Some(STRANGER));
        }
    });
}

const SECRET: &str = "hunter22";

#[derive(Debug)]
struct CheckedLog;

impl LogSink for CheckedLog {
    fn write(&self, line: &[u8]) {
        serde_json::from_slice::<serde_json::Value>(line).unwrap();
        assert_eq!(memchr::memchr(b'\n', line), Some(line.len() - 1));
    }
}

/// A target, lines of headers, an empty line and a body.
fn parts_of(input: &[u8]) -> (String, HeaderMap, &[u8]) {
    let (head, body) = input.split_at(memchr::memmem::find(input, b"\n\n").map_or(input.len(), |at| at + 2));
    let mut lines = head.split(|byte| *byte == b'\n');
    let target = String::from_utf8_lossy(lines.next().unwrap()).into_owned();
    let headers = lines.filter_map(|line| {
        let (name, value) = line.split_at(memchr::memchr(b':', line)?);
        HeaderName::from_bytes(name).ok().zip(HeaderValue::from_bytes(value[1..].trim_ascii()).ok())
    });
    (target, headers.collect(), body)
}

#[test]
fn whole_requests() {
    let clock = VirtualClock::new();
    let limiter = limiter(
        "routes: [{name: item, path: '/items/{id}/**', host: '*.example.com'}]
limits:
  head: {rate: 1/min, by: [host, user_agent, 'query:q', 'cookie:id', 'param:id'], ignore_case: true}
  form: {rate: 1/min, by: 'form:user', ignore_case: true}
  json: {rate: 1/min, by: 'json:user.0.name', unless: {'json:role': 'ad*n'}}",
        &clock,
    );
    limiter.log_to(Arc::new(CheckedLog));
    let seeds = [
        "/items/7?q=a+%FF&token=x\nhost: u@a.example.com.:80\ncookie: a=b; id=\"%41\"\nuser-agent: bearer sk_1",
        "/\ncontent-type: application/x-www-form-urlencoded; charset=latin1\n\nuser=Stra%C3%9Fe&USER=b",
        "/\ncontent-type: application/json\n\n{\"role\": 7e0, \"user\": [{\"n\\u0061me\": \"ann\"}]}",
        "/\ncontent-type: multipart/form-data; boundary=\"b\"\n\n--b\r\nContent-Disposition: form-data; \
         name=\"user\"\r\n\r\nann\r\n--b--",
        "*\norigin: x\ncontent-type: application/grpc\ntraceparent: 00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
    ];
    fuzz(&seeds, |input| {
        let (target, mut headers, body) = parts_of(input);
        clock.advance(Duration::from_secs(60));
        limiter.watch_activity();
        let request = Request::of("POST", &target, &headers).peer(STRANGER).body(body, true);
        let [first, second] = [(); 2].map(|()| at_once(limiter.decide(&request)));
        assert!(first.is_allowed() && second.refusal().is_some());
        first.write_headers(&mut headers);
    });
}

/// The result of an inspection does not depend on how the body is split.
#[test]
fn body_inspection() {
    let attributes = ["form:user", "json:user.name", "json:*.id"].map(|name| name.parse().unwrap());
    let seeds = [
        "/\ncontent-type: application/x-www-form-urlencoded\n\nuser=a+%62&user[name]=c;_method[]=PUT",
        "/\ncontent-type: text/plain\n\na=1&user=b&c d",
        "/\ncontent-type: application/json\n\n[{\"user\": {\"name\": \"a\\\"\"}, \"id\": 7e0}, {\"user\": 1}, []]",
        "/\ncontent-type: multipart/form-data; boundary=b\n\n--b\r\nContent-Disposition: form-data; \
         name=\"user\"\r\n\r\nann\r\n--b\r\nContent-ID: _method\r\n\r\nPUT\r\n--b--",
        "/\ncontent-encoding: deflate\n\nx\x01\x01\x06\0",
    ];
    fuzz(&seeds, |input| {
        let (target, headers, body) = parts_of(input);
        let [whole, split] = [usize::MAX, 1 + input.len() % 5].map(|piece_bytes| {
            let mut inspector =
                BodyInspector::new(&Request::of("POST", &target, &headers), &attributes, true, 512);
            body.chunks(piece_bytes).for_each(|mut piece| inspector.handle_slice(&mut piece));
            let inspection = inspector.finish(true);
            let fields = attributes.each_ref().map(|attribute| inspection.get_field(attribute, None));
            inspection
                .failure()
                .is_none()
                .then(|| format!("{fields:?} {:?}", inspection.get_method_override_field()))
        });
        // How much invalid data a decompressor reads before its output rules out a match depends on the pieces.
        assert!(whole == split || headers.contains_key("content-encoding"), "{whole:?} {split:?}");
    });
}

#[test]
fn masking() {
    let clock = VirtualClock::new();
    let limiter = limiter("routes: [{path: '/reset/{token}/**'}]\nlimits: {none: 0/s}", &clock);
    fuzz_text(&["/../hunter22/x", ";v=1/password=abc", "%2Fsk_live_0123456789", "/é Bearer x"], |text| {
        assert!(mask::words(text).chars().count() <= mask::LONGEST + 1);
        assert!(text.contains(SECRET) || !mask::words(&format!("{text} token={SECRET}")).contains(SECRET));

        let (path, no_headers) = (format!("/reset/{SECRET}{text}"), HeaderMap::new());
        let request = Request::of("GET", &path, &no_headers).peer(STRANGER);
        clock.advance(Duration::from_secs(1));
        limiter.watch_activity();
        let is_routed = at_once(limiter.decide(&request)).route().is_some();
        let shown = limiter.activity().refusals.swap_remove(0).path;
        let is_whole_segment = text.starts_with(['/', ';', '%']) && !text.contains("..");
        assert!(
            !(is_routed && is_whole_segment && shown.starts_with(&format!("/reset/{SECRET}"))),
            "{shown}"
        );
    });
}
