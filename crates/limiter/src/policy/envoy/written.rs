//! A file as it is written, read as leniently and as strictly as envoyproxy/ratelimit reads it.

use std::fmt;

use hashbrown::HashMap;
use serde::Deserialize;
use serde::de::{self, DeserializeOwned, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::{DuplicateKeyPolicy, Spanned};

use crate::PolicyError;
use crate::policy::error::Source;
use crate::policy::file::Place;

/// Each is accepted at any depth, and ignored where it means nothing.
const KEYS: &[&str] = &[
    "domain",
    "descriptors",
    "key",
    "value",
    "rate_limit",
    "unit",
    "requests_per_unit",
    "unlimited",
    "name",
    "replaces",
    "shadow_mode",
    "quota_mode",
    "share_threshold",
    "detailed_metric",
    "value_to_metric",
    "metadata",
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Root {
    pub(super) domain: Word,
    pub(super) descriptors: Option<Vec<Spanned<Descriptor>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Descriptor {
    pub(super) key: Word,
    pub(super) value: Word,
    pub(super) rate_limit: Option<Spanned<RateLimit>>,
    pub(super) descriptors: Option<Vec<Spanned<Descriptor>>>,
    pub(super) shadow_mode: Flag,
    pub(super) quota_mode: Flag,
    pub(super) share_threshold: Flag,
    #[serde(rename = "detailed_metric")]
    _detailed_metric: Flag,
    #[serde(rename = "value_to_metric")]
    _value_to_metric: Flag,
    #[serde(rename = "metadata")]
    _metadata: Option<Metadata>,
}

#[derive(Deserialize)]
struct Metadata {}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct RateLimit {
    pub(super) unit: Word,
    pub(super) requests_per_unit: Count,
    pub(super) unlimited: Flag,
    pub(super) name: Word,
    pub(super) replaces: Option<Vec<Spanned<Replaced>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Replaced {
    pub(super) name: Word,
}

/// Any scalar, as it is spelled. One that is absent or null is empty.
#[derive(Default, Deserialize)]
#[serde(transparent)]
pub(super) struct Word(Option<Spanned<String>>);

impl Word {
    pub(super) fn text(&self) -> &str {
        self.0.as_ref().map_or("", |word| &word.value)
    }

    pub(super) fn place(&self) -> Option<Place> {
        self.0.as_ref().map(|word| word.defined.into())
    }
}

#[derive(Default)]
pub(super) struct Flag(pub(super) bool);

#[derive(Default)]
pub(super) struct Count(pub(super) u32);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        unquoted(deserializer, "`true` or `false`", Value::as_bool).map(Self)
    }
}

impl<'de> Deserialize<'de> for Count {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        unquoted(deserializer, "a whole number from 0 to 4294967295", |value| value.as_u64()?.try_into().ok())
            .map(Self)
    }
}

fn unquoted<'de, D: Deserializer<'de>, T: Default>(
    deserializer: D,
    expected: &str,
    convert: fn(&Value) -> Option<T>,
) -> Result<T, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::Null => Ok(T::default()),
        value => {
            convert(&value).ok_or_else(|| de::Error::custom(format!("expected {expected}, without quotes")))
        }
    }
}

/// Stars out a line from where a descriptor's `value` may begin, even under a misspelt key. It can be a credential.
pub(super) fn mask_values(line: &str) -> String {
    let may_hold_one = |colon: &usize| {
        let key = line[..*colon].rsplit([' ', '{', ',']).next().unwrap_or_default().trim_matches(['"', '\'']);
        matches!(key, "value" | "metadata") || !KEYS.contains(&key)
    };
    let start = match line.contains(':') {
        true => line.match_indices(':').map(|(at, _)| at).find(may_hold_one).map_or(line.len(), |at| at + 1),
        false => 0,
    };
    line.char_indices().map(|(at, c)| if at < start || c == ' ' { c } else { '*' }).collect()
}

/// Returns one root for each domain in the file. Documents that have the same domain are merged.
pub(super) fn read(source: &Source) -> Result<Vec<Root>, PolicyError> {
    documents::<Vetted<false>>(source)?;
    let (mut roots, mut indexes) = (Vec::<Root>::new(), HashMap::new());
    for document in documents::<Option<Root>>(source)?.into_iter().flatten() {
        let index = *indexes.entry(document.domain.text().to_owned()).or_insert(roots.len());
        match roots.get_mut(index) {
            Some(root) => {
                root.descriptors.get_or_insert_default().extend(document.descriptors.into_iter().flatten())
            }
            None => roots.push(document),
        }
    }
    // The loader then reports that an empty file has no `domain`.
    Ok(if roots.is_empty() { vec![Root::default()] } else { roots })
}

fn documents<T: DeserializeOwned>(source: &Source) -> Result<Vec<T>, PolicyError> {
    let options = serde_saphyr::options! {
        duplicate_keys: DuplicateKeyPolicy::LastWins,
        legacy_octal_numbers: true,
        with_snippet: false,
        budget: crate::policy::source::yaml_budget(),
    };
    serde_saphyr::from_multiple_with_options(&source.text, options).map_err(|error| source.yaml_error(&error))
}

/// Anything that has only known keys, no fractions, and only maps in its lists.
struct Vetted<const IN_LIST: bool>;

impl<const IN_LIST: bool> Vetted<IN_LIST> {
    fn outside_list<E: de::Error>(self) -> Result<Self, E> {
        if IN_LIST { Err(E::custom("each item of this list is `key: value` pairs")) } else { Ok(self) }
    }
}

impl<'de, const IN_LIST: bool> Deserialize<'de> for Vetted<IN_LIST> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

impl<'de, const IN_LIST: bool> Visitor<'de> for Vetted<IN_LIST> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E: de::Error>(self) -> Result<Self, E> {
        self.outside_list()
    }

    fn visit_bool<E: de::Error>(self, _: bool) -> Result<Self, E> {
        self.outside_list()
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<Self, E> {
        self.outside_list()
    }

    fn visit_i64<E: de::Error>(self, _: i64) -> Result<Self, E> {
        self.outside_list()
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self, E> {
        if i64::try_from(number).is_ok() { self.outside_list() } else { self.visit_f64(number as f64) }
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self, E> {
        Err(E::custom("a number here is whole and below 2^63; if this is text, put it in quotes"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Vetted<true>>()?.is_some() {}
        self.outside_list()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        while let Some(KnownKey { is_free_form }) = entries.next_key()? {
            match is_free_form {
                true => entries.next_value::<IgnoredAny>().map(drop)?,
                false => entries.next_value::<Vetted<false>>().map(drop)?,
            }
        }
        Ok(self)
    }
}

struct KnownKey {
    is_free_form: bool,
}

impl<'de> Deserialize<'de> for KnownKey {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let key = String::deserialize(deserializer)?;
        match KEYS.contains(&key.as_str()) {
            true => Ok(Self { is_free_form: key == "metadata" }),
            false => Err(de::Error::unknown_field(&key, KEYS)),
        }
    }
}
