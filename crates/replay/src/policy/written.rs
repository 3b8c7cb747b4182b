//! Reading YAML with no schema, and yet with keys and numbers as they were written.

use std::fmt;

use indexmap::IndexMap;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Node;

pub(super) enum Written {
    Map(IndexMap<String, Spanned<Written>>),
    List(Vec<Spanned<Written>>),
    /// Such as the name `1.10` or the price `0.0000002`, which a double would spell in another way.
    Fraction,
    Other(Value),
}

/// `text` is what it was read from.
pub(super) fn node_of(Spanned { value, defined, .. }: Spanned<Written>, text: &str) -> Node {
    match value {
        Written::Map(map) => Node::Map(map.into_iter().map(|(key, it)| (key, node_of(it, text))).collect()),
        Written::List(list) => Node::List(list.into_iter().map(|it| node_of(it, text)).collect()),
        Written::Fraction => {
            let bytes = defined.span().byte_offset().zip(defined.span().byte_len());
            Node::Scalar(bytes.and_then(|(at, length)| text.get(at as usize..(at + length) as usize)).into())
        }
        Written::Other(value) => Node::Scalar(value),
    }
}

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(source: D) -> Result<Self, D::Error> {
        source.deserialize_any(AnyValue)
    }
}

struct AnyValue;

impl<'de> Visitor<'de> for AnyValue {
    type Value = Written;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_unit<E>(self) -> Result<Written, E> {
        Ok(Written::Other(Value::Null))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Written, E> {
        Ok(Written::Other(value.into()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Written, E> {
        Ok(Written::Other(value.into()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Written, E> {
        Ok(Written::Other(value.into()))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Written, E> {
        Ok(Written::Fraction)
    }

    fn visit_str<E>(self, text: &str) -> Result<Written, E> {
        Ok(Written::Other(text.into()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Written, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(items)).map(Written::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Written, A::Error> {
        IndexMap::deserialize(MapAccessDeserializer::new(entries)).map(Written::Map)
    }
}
