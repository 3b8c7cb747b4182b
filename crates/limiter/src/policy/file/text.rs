//! A value of a policy file that is one piece of text, and its place.

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;

use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};
use serde_saphyr::Spanned;

use super::environment;

/// A value that is written as one piece of text.
pub trait Scalar: Sized {
    /// The JSON types that spell it, for the schema. A string always may, because of `${NAME}`.
    const JSON_TYPES: &'static [&'static str] = &["string"];
    /// Spellings for an editor to offer.
    const EXAMPLES: &'static [&'static str] = &[];
    /// What is read in place of a secret that the environment lacks, when a policy is only being described.
    const STAND_IN: Option<&'static str> = None;

    /// The error says how to mend the text. It never repeats it, since it may be a secret.
    fn parse(text: &str) -> Result<Self, String>;
}

/// Where something stands in the file. Lines and columns count from 1; 0 is unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub line: usize,
    pub column: usize,
}

impl From<serde_saphyr::Location> for Place {
    fn from(location: serde_saphyr::Location) -> Self {
        Self { line: location.line() as usize, column: location.column() as usize }
    }
}

/// A parsed [`Scalar`] and its place. Equality and hashing ignore the place.
#[derive(Clone, Copy, Debug, Default)]
pub struct Text<T> {
    pub value: T,
    pub place: Place,
}

impl<T> From<T> for Text<T> {
    fn from(value: T) -> Self {
        Self { value, place: Place::default() }
    }
}

impl<T> Deref for Text<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: PartialEq> PartialEq for Text<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for Text<T> {}

impl<T: std::hash::Hash> std::hash::Hash for Text<T> {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.value.hash(state);
    }
}

impl<'de, T: Scalar> Deserialize<'de> for Text<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let Spanned { value: Parsed(value), defined, .. } = Spanned::deserialize(deserializer)?;
        Ok(Self { value, place: defined.into() })
    }
}

/// Parses inside the visitor, so that the YAML reader gives an error the scalar's own place.
struct Parsed<T>(T);

impl<'de, T: Scalar> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(ScalarVisitor(PhantomData)).map(Self)
    }
}

pub(super) struct ScalarVisitor<T>(pub(super) PhantomData<T>);

impl<T: Scalar> Visitor<'_> for ScalarVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a single value")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<T, E> {
        environment::expand_or(text, T::STAND_IN).and_then(|text| T::parse(&text)).map_err(E::custom)
    }
}
