//! Keys that can be written in several shapes: one value or a list, a shorthand or a section, or left bare.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Deserialize;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::Spanned;

use super::text::{Place, Scalar, ScalarVisitor, Text};

/// A list of scalars, where a single one needs no brackets.
#[derive(Clone, Debug, PartialEq)]
pub struct List<T>(pub Vec<Text<T>>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for List<T> {
    type Target = [Text<T>];

    fn deref(&self) -> &[Text<T>] {
        &self.0
    }
}

impl<T> List<T> {
    pub fn values(&self) -> impl Iterator<Item = &T> + Clone {
        self.0.iter().map(|text| &text.value)
    }
}

impl<'de, T: Scalar> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Some(AnyLength::deserialize(deserializer)?.0)
            .filter(|list| !list.is_empty())
            .ok_or_else(|| de::Error::custom("this list is empty; give it a value or leave the key out"))
    }
}

struct AnyLength<T>(List<T>);

impl<'de, T: Scalar> Deserialize<'de> for AnyLength<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Shape::<T, Vec<Text<T>>, de::IgnoredAny>::read(deserializer)? {
            (Shape::Scalar(value), place) => Ok(Self(List(vec![Text { value, place }]))),
            (Shape::List(items), _) => Ok(Self(List(items))),
            (Shape::Map(_), _) => {
                Err(de::Error::custom("expected a value or a list, not `key: value` pairs"))
            }
        }
    }
}

/// For a list where "none" can mean only one thing. An empty `allow`, say, might be everybody or nobody.
pub(super) fn may_be_empty<'de, D: Deserializer<'de>, T: Scalar>(
    deserializer: D,
) -> Result<List<T>, D::Error> {
    Ok(Option::<AnyLength<T>>::deserialize(deserializer)?.map(|list| list.0).unwrap_or_default())
}

/// A section whose main setting may stand in for it, as `listen: ADDRESS` does for `listen: {address: ADDRESS}`.
pub trait Shorthand {
    type Main: Scalar;

    fn from_main(main: Text<Self::Main>) -> Self;
}

/// A [`Shorthand`] section in either form.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Section<T>(pub T);

impl<T> Deref for Section<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<'de, T: Shorthand + Deserialize<'de>> Deserialize<'de> for Section<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Shape::<T::Main, de::IgnoredAny, T>::read(deserializer)? {
            (Shape::Scalar(value), place) => Ok(Self(T::from_main(Text { value, place }))),
            (Shape::Map(section), _) => Ok(Self(section)),
            (Shape::List(_), _) => {
                Err(de::Error::custom("expected a value or `key: value` pairs, not a list"))
            }
        }
    }
}

/// One [`Section`] or a list of them.
#[derive(Clone, Debug, PartialEq)]
pub struct Sections<T>(pub Vec<T>);

impl<T> Default for Sections<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> Deref for Sections<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.0
    }
}

impl<'de, T: Shorthand + Deserialize<'de>> Deserialize<'de> for Sections<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(match Shape::<T::Main, Vec<Section<T>>, T>::read(deserializer)? {
            (Shape::Scalar(value), place) => vec![T::from_main(Text { value, place })],
            (Shape::Map(section), _) => vec![section],
            (Shape::List(sections), _) => sections.into_iter().map(|section| section.0).collect(),
        }))
    }
}

/// Unlike serde's untagged enums, this keeps the inner error and its place.
enum Shape<S, L, M> {
    Scalar(S),
    List(L),
    Map(M),
}

impl<'de, S: Scalar, L: Deserialize<'de>, M: Deserialize<'de>> Shape<S, L, M> {
    fn read<D: Deserializer<'de>>(deserializer: D) -> Result<(Self, Place), D::Error> {
        Spanned::deserialize(deserializer).map(|spanned| (spanned.value, spanned.defined.into()))
    }
}

impl<'de, S: Scalar, L: Deserialize<'de>, M: Deserialize<'de>> Deserialize<'de> for Shape<S, L, M> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ShapeVisitor(PhantomData))
    }
}

struct ShapeVisitor<S, L, M>(PhantomData<(S, L, M)>);

impl<'de, S: Scalar, L: Deserialize<'de>, M: Deserialize<'de>> Visitor<'de> for ShapeVisitor<S, L, M> {
    type Value = Shape<S, L, M>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        ScalarVisitor(PhantomData).visit_str(text).map(Shape::Scalar)
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Self::Value, E> {
        self.visit_str(&value.to_string())
    }

    fn visit_f64<E: de::Error>(self, _: f64) -> Result<Self::Value, E> {
        Err(E::custom("put this value in quotes: YAML reads it as a number, so that 1.10 would become 1.1"))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<Self::Value, A::Error> {
        L::deserialize(SeqAccessDeserializer::new(items)).map(Shape::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Self::Value, A::Error> {
        M::deserialize(MapAccessDeserializer::new(entries)).map(Shape::Map)
    }
}

/// For a key whose entries may all have been commented out.
pub(super) fn may_be_bare<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

/// For a section that turns something on by being there, even with nothing under it.
pub(super) fn bare_is_on<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    may_be_bare(deserializer).map(Some)
}

pub(crate) const NO_VALUE: &str = "this key has no value; give it one or leave it out";

/// For a key that says who is counted or let in, where the default is not what a forgotten value meant.
pub(super) fn not_bare<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    Option::deserialize(deserializer)?.map(Some).ok_or_else(|| de::Error::custom(NO_VALUE))
}
