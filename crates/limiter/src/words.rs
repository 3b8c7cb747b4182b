//! Numbers, times and other people's text, as commands, reports and pages show them.

use std::borrow::Borrow;
use std::time::Duration;

use crate::policy::Terms;

/// With a comma before each three digits.
pub fn number(value: impl Into<u64>) -> String {
    let value = value.into();
    if value < 1000 { value.to_string() } else { format!("{},{:03}", number(value / 1000), value % 1000) }
}

/// Such as `1m 30s`, rounded up to a millisecond.
pub fn duration(length: Duration) -> String {
    let millis = i64::try_from(length.as_micros().div_ceil(1000)).unwrap_or(i64::MAX);
    format!("{:#}", jiff::SignedDuration::from_millis(millis))
}

/// `1 limit`, `1,000 limits`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// Such as `1,000 per hour`.
pub fn amount(terms: &Terms) -> String {
    match (terms.concurrent(), terms.rule().rate()) {
        (Some(slots), _) => format!("{} in flight at once", number(slots)),
        (None, rate) => format!("{} per {}", number(rate.count()), rate.period()),
    }
}

/// Such as `the scopes read and write`.
pub fn scopes(names: &[impl Borrow<str>]) -> String {
    format!("the scope{} {}", if names.len() == 1 { "" } else { "s" }, names.join(" and "))
}

/// On one line, with an escape for each character that a terminal would obey or that would reorder the text.
/// The escapes are JSON's, so that JSON stays valid.
pub fn printable(text: &str) -> String {
    printable_keeping(text, &[])
}

pub fn printable_keeping(text: &str, kept: &[char]) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        // The joiners between U+200B and U+200E stay, since names are spelt with them.
        let misleads = matches!(c, '\u{61c}' | '\u{200b}' | '\u{200e}' | '\u{200f}')
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        match (c.is_control() || misleads) && !kept.contains(&c) {
            true => shown += &format!("\\u{:04x}", u32::from(c)),
            false => shown.push(c),
        }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::printable;

    #[test]
    fn text_can_neither_steer_a_terminal_nor_change_direction() {
        assert_eq!(printable("a\x1b[2J\n\u{202e}\u{200f}\u{61c}"), r"a\u001b[2J\u000a\u202e\u200f\u061c");
        assert_eq!(printable("é\u{200c}x"), "é\u{200c}x");
    }
}
