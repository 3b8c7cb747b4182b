use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use http::{HeaderMap, HeaderName};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::{BodyInspector, Inspection, InspectionFailure};
use crate::{Attribute, Request};

const FORM: &str = "content-type: application/x-www-form-urlencoded";
const JSON: &str = "content-type: application/json";
const MULTIPART: &str = "content-type: multipart/form-data; boundary=sep";
const GZIP: &str = "content-encoding: gzip";
const MAX_BYTES: usize = 1 << 20;

fn new_inspector(header_lines: &[&str], attribute: &Attribute) -> BodyInspector {
    let headers = header_lines.iter().filter_map(|line| line.split_once(": "));
    let headers = HeaderMap::from_iter(
        headers.map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())),
    );
    BodyInspector::new(&Request::of("POST", "/", &headers), [attribute], true, MAX_BYTES)
}

fn inspect_pieces(
    header_lines: &[&str],
    attribute: &Attribute,
    body: &[u8],
    piece_bytes: usize,
) -> Inspection {
    let mut inspector = new_inspector(header_lines, attribute);
    body.chunks(piece_bytes).for_each(|mut piece| inspector.handle_slice(&mut piece));
    inspector.finish(true)
}

fn compress_gzip(data: &[u8], level: Compression) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), level);
    encoder.write_all(data).unwrap();
    encoder.finish().unwrap()
}

/// Whether the inspection finds `DELETE` as the method override, or reports that it may have missed one.
fn is_override_detected(header_lines: &[&str], body: &[u8]) -> bool {
    let results = [1, 7, body.len()].map(|piece_bytes| {
        let field =
            inspect_pieces(header_lines, &Attribute::Ip, body, piece_bytes).get_method_override_field();
        field.is_doubtful || field.values.iter().any(|value| value == "DELETE")
    });
    assert_eq!(results, [results[0]; 3], "the result depends on the piece size");
    results[0]
}

#[test]
fn every_spelling_of_a_method_override_is_detected() {
    let padded = format!("{}_method=DELETE", "+".repeat(2000));
    let part = |head: &str| format!("--sep\r\n{head}\r\n\r\nDELETE\r\n--sep--\r\n");
    let named = "Content-Disposition: form-data; name=_method";
    for (header, body) in [
        (FORM, "_method]=DELETE"),
        (FORM, "_method[];x[]=DELETE"),
        (FORM, "[_method];]=DELETE"),
        (FORM, "[_method]x=1]=DELETE"),
        (FORM, "[_method]x=1%5D=DELETE"),
        (FORM, "_method[0]suffix=DELETE"),
        (FORM, "_method.0=DELETE"),
        (FORM, "+.method=DELETE"),
        (FORM, "_method%00suffix=DELETE"),
        (FORM, "a=1;_METHOD=DELETE"),
        (FORM, &padded),
        ("", "\0\0&_method=DELETE"),
        ("content-type: multipart/form-data", "_method=DELETE"),
        (JSON, r#"{"a": 1 /* " */, "_method": "DELETE"}"#),
        (JSON, r#"/**/ {"_method": "DELETE"}"#),
        (JSON, "{'_method': 'DELETE'}"),
        (JSON, "\0\0\0{\0\0\0}"),
        (JSON, "{\0}\0"),
        ("content-type: application/json; charset=shift_jis", "{}"),
        (MULTIPART, &part("Content-Disposition: form-data; name=a; NAME='_method'")),
        (MULTIPART, &part("Content-Disposition: form-data; name=_method,a")),
        (MULTIPART, &part("Content-Disposition: form-data; na\r\nme=_method")),
        (MULTIPART, &part("Content-Disposition: form-data; name*0=_met; name*1=hod")),
        (MULTIPART, &part("Content-Disposition: form-data; name=\"=?utf-8?Q?=5Fmethod?=\"")),
        (MULTIPART, &part("Content-ID: _method")),
        (MULTIPART, &part(&format!("\r\n{named}"))),
        (MULTIPART, &part(&format!("Content-Disposition: form-data; name=a\n\n{named}"))),
        (MULTIPART, &format!("prefix{}", part(named))),
        (MULTIPART, &format!("--sep\r\n{named}\r\n\r\nDELETE")),
        ("content-type: multipart/form-data; boundaryx=sep; boundary=other", &part(named)),
        ("content-type: multipart/form-data; boundary=sep,other", &part(named)),
    ] {
        assert!(is_override_detected(&[header], body.as_bytes()), "{header} {body:.100}");
    }
    // A server that ignores `Content-Encoding` reads the stored block as it is.
    let stored = compress_gzip(b"_method=DELETE", Compression::none());
    assert!(is_override_detected(&[FORM, GZIP], &stored));
}

#[test]
fn ordinary_bodies_are_proven_free_of_an_override() {
    let file =
        "Content-Disposition: form-data; name=\"file\"; filename=\"my name.txt\"\r\nContent-Type: text/plain";
    let upload = format!("--sep\r\n{file}; charset=UTF-8\r\n\r\n_method=DELETE\n\n--se\r\n--sep--\r\n");
    for (header, body) in [
        (FORM, "method=DELETE&user[_method]=DELETE&a=%26_method%3DDELETE"),
        (JSON, "\u{feff} {\"a\": [1.5e+3, null, \"\\\"/*\"], \"b\": {\"_method\": \"DELETE\"}}\n"),
        (JSON, r#"[{"_method": "DELETE"}]"#),
        (JSON, "\"text\""),
        ("content-type: application/json; charset=\"UTF-8\"", "{}"),
        (MULTIPART, &upload),
        ("content-type: multipart/form-data; boundary=\"sep\"; charset=utf-8", &upload),
        (
            "content-type: multipart/related; boundary=sep",
            "--sep\r\nContent-Type: image/png\r\n\r\nx\r\n--sep--",
        ),
    ] {
        assert!(!is_override_detected(&[header], body.as_bytes()), "{header} {body}");
    }
}

#[test]
fn decompression_stops_at_the_size_limit_in_bounded_steps() {
    let body = compress_gzip(&[b' '; 8 * MAX_BYTES], Compression::fast());
    let (mut inspector, mut rest, mut total_bytes) =
        (new_inspector(&[JSON, GZIP], &Attribute::Ip), &body[..], 0);
    while !rest.is_empty() {
        let step_bytes = inspector.handle_data(&mut rest);
        assert!(step_bytes <= 128 * 1024, "{step_bytes}");
        total_bytes += step_bytes;
    }
    assert!(total_bytes < 2 * MAX_BYTES, "{total_bytes}");
    assert_eq!(inspector.finish(true).failure(), Some(InspectionFailure::TooLarge));
}

#[test]
fn a_body_of_exactly_the_size_limit_is_inspected() {
    for (body_bytes, expected) in [(MAX_BYTES, None), (MAX_BYTES + 1, Some(InspectionFailure::TooLarge))] {
        let inspector = new_inspector(&[FORM], &Attribute::Ip);
        assert_eq!(inspector.inspect_slice(&vec![b'a'; body_bytes], true).failure(), expected);
    }
}

fn generate_documents() -> impl Strategy<Value = Value> {
    let leaf =
        prop_oneof![any::<u8>().prop_map(Value::from), r#"[ab"\\{}\[\],:/é]{1,6}"#.prop_map(Value::from)];
    leaf.prop_recursive(2, 12, 3, |inner| {
        prop_oneof![
            1 => prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            3 => prop::collection::vec(("[ab]", inner), 0..3).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn array_elements_have_the_values_that_a_parser_finds(
        elements in prop::collection::vec(generate_documents(), 0..8),
        piece_bytes in 1..40usize,
        is_compressed: bool,
    ) {
        let attribute = "json:a".parse().unwrap();
        let mut body = format!("{:#}", Value::from(elements.clone())).into_bytes();
        if is_compressed {
            body = compress_gzip(&body, Compression::fast());
        }
        let inspection = inspect_pieces(&[JSON, if is_compressed { GZIP } else { "" }], &attribute, &body, piece_bytes);
        prop_assert_eq!(inspection.failure(), None);

        let mut found = Vec::new();
        for index in 0..inspection.group_count() {
            let field = inspection.get_field(&attribute, Some(index));
            let values = field.values.into_iter().map(Some).chain(field.is_doubtful.then_some(None));
            found.extend(values.flat_map(|value| std::iter::repeat_n(value, inspection.element_count(index) as usize)));
        }
        let mut expected = Vec::from_iter(elements.iter().filter_map(|element| element.get("a")).map(|value| match value {
            Value::String(text) => Some(text.clone()),
            other => other.is_number().then(|| other.to_string()),
        }));
        found.sort();
        expected.sort();
        prop_assert_eq!(found, expected);
    }

    #[test]
    fn forms_have_the_values_that_were_encoded(
        pairs in prop::collection::vec(("[ab]", "[a-c][&=;+%\r\né-]{0,4}[a-c]"), 0..4),
        piece_bytes in 1..40usize,
    ) {
        let attribute = "form:a".parse().unwrap();
        let urlencoded = form_urlencoded::Serializer::new(String::new()).extend_pairs(&pairs).finish();
        let parts = pairs.iter().map(|(name, value)| {
            format!("--sep\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n")
        });
        let multipart = String::from_iter(parts) + "--sep--\r\n";
        let expected = std::collections::BTreeSet::from_iter(pairs.iter().filter(|(name, _)| name == "a").map(|(_, value)| value));
        for (header, body) in [(FORM, urlencoded), (MULTIPART, multipart)] {
            let field = inspect_pieces(&[header], &attribute, body.as_bytes(), piece_bytes).get_field(&attribute, None);
            prop_assert!(!field.is_doubtful && field.is_plain != expected.is_empty());
            prop_assert_eq!(&std::collections::BTreeSet::from_iter(&field.values), &expected);
        }
    }
}
