use std::fmt::{Debug, Display};
use std::str::FromStr;

use tidegate_core::{parse_count, parse_duration};
use tidegate_testbed::fuzz_text;

use crate::{Attribute, JsonPath, Percent, Rate};

fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        assert_eq!(value.to_string().parse::<T>().ok(), Some(value));
    }
}

#[test]
fn quantities() {
    let seeds = ["100/min", "1,000 requests per 3 months", "5r/1h30m", "10k rps", "1.5k", "1.5s", "2.5%"];
    fuzz_text(&seeds, |text| {
        round_trip::<Rate>(text);
        round_trip::<Percent>(text);
        assert_eq!(text.parse::<Rate>(), format!(" {}\r", text.to_ascii_uppercase()).parse());
        if let Ok(count) = parse_count(text) {
            assert_eq!(parse_count(&count.to_string()), Ok(count));
        }
        if let Ok(length) = parse_duration(text) {
            assert_eq!(parse_duration(&format!("{}us", length.as_micros())), Ok(length));
        }
    });
}

#[test]
fn attribute_names() {
    fuzz_text(
        &["ip", "header:X-Team", "query:q", "json:$.choices[0].cost", "claim:org.id", "$.$.id"],
        |text| {
            round_trip::<Attribute>(text);
            round_trip::<JsonPath>(text);
        },
    );
}
