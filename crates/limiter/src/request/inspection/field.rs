//! The fields that an inspection searches for, and the values that it finds.
//!
//! Servers differ on whether they obey `Content-Type`, on which of two fields counts, on the letter case of names,
//! and on whether the query may replace the body. The client controls all of those, so every reading is collected.

use crate::request::is_same_folded;
use crate::{Attribute, JsonPath};

/// A field with more distinct values is doubtful.
const MAX_VALUE_COUNT: usize = 4;
/// A longer value is opaque.
pub(super) const MAX_VALUE_BYTES: usize = 16 * 1024;

/// The result for one `form:` or `json:` attribute.
#[derive(Clone, Debug, Default)]
pub(crate) struct Field {
    /// Distinct, trimmed and not empty.
    pub(crate) values: Vec<String>,
    /// Whether a server may find a value that is not in `values`.
    pub(crate) is_doubtful: bool,
    /// Whether the field is present exactly as the attribute names it, so that every server finds it.
    pub(crate) is_plain: bool,
    /// Whether it is present with a value that is not in `values`, such as an array or a very long string.
    pub(crate) has_opaque_value: bool,
}

/// One field to search for.
#[derive(Debug)]
pub(super) struct Target {
    /// `None` is the method override field.
    pub(super) attribute: Option<Attribute>,
    pub(super) json_path: JsonPath,
    form_name: String,
    /// `form_name`, split at its brackets.
    form_segments: Vec<String>,
}

impl Target {
    /// `None` if `attribute` is not a field of the body.
    pub(super) fn from_attribute(attribute: &Attribute) -> Option<Self> {
        match attribute {
            Attribute::Form(name) => Some(Self::new(Some(attribute.clone()), JsonPath::of_key(name))),
            Attribute::Json(path) => Some(Self::new(Some(attribute.clone()), path.clone())),
            _ => None,
        }
    }

    pub(super) fn for_method_override() -> Self {
        Self::new(None, JsonPath::of_key("_method"))
    }

    fn new(attribute: Option<Attribute>, json_path: JsonPath) -> Self {
        let form_name = json_path.form_name();
        let form_segments = split_name(&form_name, BRACKETS).map(str::to_owned).collect();
        Self { attribute, json_path, form_name, form_segments }
    }

    pub(super) fn is_form_attribute(&self) -> bool {
        matches!(self.attribute, Some(Attribute::Form(_)))
    }

    /// Whether each element of a top-level JSON array has its own value. A path that indexes the array has one for the body.
    pub(super) fn is_per_element(&self) -> bool {
        let is_index = |key: &String| key == "*" || key.bytes().all(|byte| byte.is_ascii_digit());
        self.attribute.is_some() && !self.form_segments.first().is_some_and(is_index)
    }

    /// How a decoded form key names this field, if some server reads it so. `is_declared` is whether `Content-Type`
    /// declares the format in which the key was found.
    pub(super) fn match_form_key(&self, key: &str, is_declared: bool) -> Option<Spelling> {
        if key == self.form_name {
            let is_plain = is_declared && self.is_form_attribute();
            return Some(if is_plain { Spelling::Plain } else { Spelling::Exact });
        }
        // PHP ends a name at NUL.
        let key = key.split('\0').next().unwrap_or_default().trim_matches(is_padding);
        // qs and Rack read `name[]`, `name[0]` and `[name]` as `name`. PHP replaces dots and spaces with underscores.
        let is_match = self.is_prefix_of(split_name(key, BRACKETS), |_| true)
            || (key.contains(['.', ' '])
                && (self.is_prefix_of(split_name(&key.replace(['.', ' '], "_"), BRACKETS), |_| true)
                    || self.is_prefix_of(split_name(key, &['[', ']', '.']), |extra| {
                        extra.parse::<u32>().is_ok()
                    })));
        is_match.then_some(Spelling::Variant)
    }

    fn is_prefix_of<'a>(
        &self,
        mut segments: impl Iterator<Item = &'a str>,
        is_allowed_extra: impl Fn(&str) -> bool,
    ) -> bool {
        let is_match = |expected: &String| {
            segments.next().is_some_and(|segment| expected == "*" || is_same_folded(segment, expected))
        };
        !self.form_segments.is_empty()
            && self.form_segments.iter().all(is_match)
            && segments.all(is_allowed_extra)
    }
}

const BRACKETS: &[char] = &['[', ']'];

fn split_name<'a>(name: &'a str, separators: &'a [char]) -> impl Iterator<Item = &'a str> {
    name.split(separators).filter(|segment| !segment.is_empty())
}

/// Whether some server strips `character` from the ends of a name.
pub(super) fn is_padding(character: char) -> bool {
    character.is_whitespace() || character.is_control() || matches!(character, '\u{feff}' | '?')
}

/// How closely a name in the request matches the attribute's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Spelling {
    /// The exact name, in the format that both the attribute and `Content-Type` declare.
    Plain,
    Exact,
    /// Another letter case or syntax, or the query.
    Variant,
}

/// Collects the values of one field in bounded memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct FieldCollector {
    /// Both lists start with the first value and then the latest, since those are what servers read.
    exact_values: Vec<String>,
    variant_values: Vec<String>,
    is_doubtful: bool,
    is_plain: bool,
    has_opaque_value: bool,
}

impl FieldCollector {
    pub(super) fn new_doubtful() -> Self {
        Self { is_doubtful: true, ..Self::default() }
    }

    pub(super) fn add_value(&mut self, value: &str, spelling: Spelling) {
        self.is_plain |= spelling == Spelling::Plain;
        let value = value.trim_matches(|character: char| character.is_whitespace() || character.is_control());
        let values =
            if spelling == Spelling::Variant { &mut self.variant_values } else { &mut self.exact_values };
        if value.is_empty() || values.first().is_some_and(|first| first == value) {
            return;
        }
        values.retain(|known| known != value);
        values.insert(values.len().min(1), value.to_owned());
        self.is_doubtful |= values.len() > MAX_VALUE_COUNT;
        values.truncate(MAX_VALUE_COUNT);
    }

    pub(super) fn add_opaque_value(&mut self) {
        (self.is_doubtful, self.has_opaque_value) = (true, true);
    }

    pub(super) fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub(super) fn value_bytes(&self) -> usize {
        self.exact_values.iter().chain(&self.variant_values).map(String::len).sum()
    }

    /// The union of `collectors`. Exact names come first, so that decoys cannot displace their values.
    pub(super) fn merge<'a>(collectors: impl Iterator<Item = &'a Self> + Clone) -> Field {
        let mut field = Field::default();
        for collector in collectors.clone() {
            field.is_doubtful |= collector.is_doubtful;
            field.is_plain |= collector.is_plain;
            field.has_opaque_value |= collector.has_opaque_value;
        }
        let exact_values = collectors.clone().flat_map(|collector| &collector.exact_values);
        for value in exact_values.chain(collectors.flat_map(|collector| &collector.variant_values)) {
            if !field.values.contains(value) {
                field.is_doubtful |= field.values.len() == MAX_VALUE_COUNT;
                field.values.extend((field.values.len() < MAX_VALUE_COUNT).then(|| value.clone()));
            }
        }
        field
    }
}
