//! Finds one field in JSON that arrives in pieces, in memory that does not grow with the text.
//!
//! It does not validate: what a lenient server would still read has to be found too.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

/// No key or figure is longer, and a request's body is not read further.
const LONGEST_TOKEN: usize = crate::Request::BODY_PREFIX;

/// Keys and array positions joined by dots, as in `usage.total_tokens` or `choices.0.cost`. `*` is any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct JsonPath(Arc<[String]>);

impl JsonPath {
    pub(crate) fn of_key(key: &str) -> Self {
        Self([key.to_owned()].into())
    }

    /// The name that a form would give the same field: `user[name]` for `user.name`.
    pub(crate) fn form_name(&self) -> String {
        self.0.iter().skip(1).fold(self.0[0].clone(), |name, key| format!("{name}[{key}]"))
    }
}

impl FromStr for JsonPath {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().replace('[', ".").replace(']', "");
        let text = text.strip_prefix("$.").or(text.strip_prefix('.')).unwrap_or(&text);
        let keys = || text.split('.').map(str::trim);
        match keys().any(str::is_empty) || text.trim_start().starts_with('/') {
            true => Err("a JSON path is keys joined by dots, such as `usage.total_tokens`".to_owned()),
            false => Ok(Self(keys().map(str::to_owned).collect())),
        }
    }
}

impl fmt::Display for JsonPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        // A key that is itself `$` would be read back as the root.
        write!(f, "{}{}", if self.0[0] == "$" { "$." } else { "" }, self.0.join("."))
    }
}

/// What stands at the path.
#[derive(Debug, PartialEq)]
pub(crate) enum Found<'a> {
    Text(String),
    /// A number, `true`, `false` or `null`, as it is written.
    Bare(&'a [u8]),
    /// An object, an array, or text that cannot be decoded.
    Unreadable,
}

#[derive(Clone, Copy, Debug)]
enum Container {
    Object,
    /// With the position of the current element.
    Array(usize),
}

/// What the next token is to the search.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Next {
    Key,
    OnPath,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Within {
    Nothing,
    Text,
    Escape,
    Bare,
}

/// Documents may follow each other, as in newline-delimited JSON.
#[derive(Debug)]
pub(crate) struct Scanner {
    path: JsonPath,
    /// Some servers match keys in any letter case.
    ignores_case: bool,
    /// The open containers that lead to the field, and how many others are open inside those.
    on_path: Vec<Container>,
    off_path: usize,
    next: Next,
    within: Within,
    /// The current token, if it matters.
    token: Vec<u8>,
}

impl Scanner {
    pub(crate) fn new(path: JsonPath, ignores_case: bool) -> Self {
        let (on_path, token) = Default::default();
        Self { path, ignores_case, on_path, off_path: 0, next: Next::OnPath, within: Within::Nothing, token }
    }

    /// Forgets an unfinished document.
    pub(crate) fn restart(&mut self) {
        self.on_path.clear();
        self.token.clear();
        (self.off_path, self.next, self.within) = (0, Next::OnPath, Within::Nothing);
    }

    /// Calls `found` for each value at the path that ends in these bytes.
    pub(crate) fn feed(&mut self, mut bytes: &[u8], found: &mut impl FnMut(Found)) {
        while let Some(&first) = bytes.first() {
            let length = match self.within {
                Within::Nothing => self.begin(first, found),
                Within::Escape => {
                    self.within = Within::Text;
                    self.keep(&bytes[..1])
                }
                Within::Text => {
                    let end = memchr::memchr2(b'"', b'\\', bytes);
                    let length = self.keep(end.map_or(bytes, |end| &bytes[..=end]));
                    match end.map(|end| bytes[end]) {
                        Some(b'"') => self.end_token(found),
                        Some(_) => self.within = Within::Escape,
                        None => {}
                    }
                    length
                }
                Within::Bare => {
                    let end = bytes.iter().position(|byte| ends_bare(*byte));
                    let length = self.keep(&bytes[..end.unwrap_or(bytes.len())]);
                    if end.is_some() {
                        self.end_token(found);
                    }
                    length
                }
            };
            bytes = &bytes[length..];
        }
    }

    /// Says whether it used the byte up, as 1 or 0.
    fn begin(&mut self, byte: u8, found: &mut impl FnMut(Found)) -> usize {
        match byte {
            b'"' => {
                self.within = Within::Text;
                self.keep(b"\"");
            }
            b'{' => self.open(Container::Object, found),
            b'[' => self.open(Container::Array(0), found),
            b'}' | b']' if self.off_path > 0 => self.off_path -= 1,
            b'}' | b']' => {
                self.on_path.pop();
                self.pass_value();
            }
            b',' if self.off_path == 0 => {
                if let Some(Container::Array(position)) = self.on_path.last_mut() {
                    *position = position.saturating_add(1);
                }
                self.expect_member();
            }
            _ if ends_bare(byte) => {}
            _ => {
                self.within = Within::Bare;
                return 0;
            }
        }
        1
    }

    fn open(&mut self, container: Container, found: &mut impl FnMut(Found)) {
        if self.next == Next::OnPath && !self.is_at_field() {
            self.on_path.push(container);
            return self.expect_member();
        }
        if self.is_at_field() {
            found(Found::Unreadable);
        }
        (self.off_path, self.next) = (self.off_path.saturating_add(1), Next::Other);
    }

    fn expect_member(&mut self) {
        self.next = match self.on_path.last() {
            None => Next::OnPath,
            Some(Container::Object) => Next::Key,
            Some(Container::Array(position)) => self.next_after(itoa::Buffer::new().format(*position)),
        };
    }

    fn next_after(&self, key: &str) -> Next {
        let wanted = &self.path.0[self.on_path.len() - 1];
        let is_alike = || self.ignores_case && crate::request::is_same_folded(key, wanted);
        if wanted == "*" || wanted == key || is_alike() { Next::OnPath } else { Next::Other }
    }

    fn pass_value(&mut self) {
        self.next = if self.on_path.is_empty() { Next::OnPath } else { Next::Other };
    }

    fn is_at_field(&self) -> bool {
        self.next == Next::OnPath && self.on_path.len() == self.path.0.len()
    }

    fn keep(&mut self, bytes: &[u8]) -> usize {
        if self.next == Next::Key || self.is_at_field() {
            self.token.extend_from_slice(&bytes[..bytes.len().min(LONGEST_TOKEN - self.token.len())]);
        }
        bytes.len()
    }

    fn end_token(&mut self, found: &mut impl FnMut(Found)) {
        let text = || serde_json::from_slice::<String>(&self.token).ok();
        if self.next == Next::Key {
            self.next = text().map_or(Next::Other, |key| self.next_after(&key));
        } else {
            match self.within {
                _ if !self.is_at_field() => {}
                Within::Bare => found(Found::Bare(&self.token)),
                _ => found(text().map_or(Found::Unreadable, Found::Text)),
            }
            self.pass_value();
        }
        self.token.clear();
        self.within = Within::Nothing;
    }
}

fn ends_bare(byte: u8) -> bool {
    matches!(byte, b'"' | b'{' | b'}' | b'[' | b']' | b',' | b':' | ..=b' ')
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::Value;

    use super::*;

    fn documents() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            any::<u32>().prop_map(Value::from),
            r#"[ab"\\{}\[\],:é\n]{0,6}"#.prop_map(Value::from),
            Just(Value::Null)
        ];
        leaf.prop_recursive(4, 40, 4, |inner| {
            prop_oneof![
                1 => prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                3 => prop::collection::vec((r#"[ab1"]"#, inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn it_finds_what_a_parser_does_however_the_text_is_cut(
            document in documents(),
            keys in prop::collection::vec("[ab1]", 1..3),
            piece in 1..20usize,
        ) {
            let text = if piece % 2 == 0 { format!("{document:#}") } else { document.to_string() };
            let (mut scanner, mut seen) = (Scanner::new(keys.join(".").parse().unwrap(), false), Vec::new());
            for piece in text.as_bytes().chunks(piece) {
                scanner.feed(piece, &mut |found| seen.push(match found {
                    Found::Text(text) => Some(Value::from(text)),
                    Found::Bare(bare) => Some(serde_json::from_slice(bare).unwrap()),
                    Found::Unreadable => None,
                }));
            }
            let expected = document.pointer(&format!("/{}", keys.join("/")));
            let expected = expected.map(|value| (!value.is_array() && !value.is_object()).then(|| value.clone()));
            prop_assert_eq!(seen, Vec::from_iter(expected));
        }
    }
}
