//! JSON values as slices of the body, so that text is borrowed, a number keeps its digits, and an error quotes nothing.

use std::borrow::Cow;
use std::fmt;

use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// What is wrong with a body, as a phrase.
pub(super) type Fault = String;

/// The source of one value. A whole body is checked as it is taken apart, and its parts are then well formed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Json<'a>(pub(super) &'a str);

impl<'de> Deserialize<'de> for Json<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&RawValue>::deserialize(deserializer).map(|raw| Self(raw.get()))
    }
}

impl<'a> Json<'a> {
    /// An empty body stands for an empty object.
    pub(super) fn of_body(body: &'a [u8]) -> Result<Self, Fault> {
        let text = str::from_utf8(body.trim_ascii()).map_err(|_| "the body is not UTF-8")?;
        Ok(Self(if text.is_empty() { "{}" } else { text }))
    }

    pub(super) fn is_null(self) -> bool {
        self.0 == "null"
    }

    pub(super) fn is_list(self) -> bool {
        self.0.starts_with('[')
    }

    pub(super) fn string(self) -> Option<Cow<'a, str>> {
        let inside = self.0.strip_prefix('"')?.strip_suffix('"')?;
        if inside.contains('\\') {
            serde_json::from_str(self.0).ok().map(Cow::Owned)
        } else {
            Some(inside.into())
        }
    }

    /// A string's text, or a number or boolean as it is written.
    pub(super) fn scalar(self) -> Option<Cow<'a, str>> {
        if self.0.starts_with(['"', '[', '{']) { self.string() } else { Some(self.0.into()) }
    }

    /// `5.0` is as good as `5`. One that is too large for the type is too large for every limit too.
    pub(super) fn count(self) -> Option<u64> {
        let is_count = |number: &f64| *number >= 0.0 && number.fract() == 0.0;
        self.0.parse().ok().or_else(|| self.0.parse().ok().filter(is_count).map(|number| number as u64))
    }

    /// Visits an object's members. `what` names the object in an error.
    pub(super) fn members(
        self,
        what: &str,
        mut visit: impl FnMut(Cow<'a, str>, Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if !self.0.starts_with('{') {
            return Err(format!("{what} must be a JSON object"));
        }
        self.walk(|name, value| match name.string() {
            None => Err(format!("a name in {what} is not valid Unicode")),
            Some(name) => visit(name, value),
        })
    }

    pub(super) fn items(
        self,
        what: &str,
        mut visit: impl FnMut(Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        if self.is_list() { self.walk(|_, item| visit(item)) } else { Err(format!("{what} must be a list")) }
    }

    fn walk(self, visit: impl FnMut(Self, Self) -> Result<(), Fault>) -> Result<(), Fault> {
        let (mut parser, mut fault) = (serde_json::Deserializer::from_str(self.0), None);
        let walked = parser.deserialize_any(Walk { visit, fault: &mut fault }).and_then(|()| parser.end());
        walked.map_err(|error| fault.unwrap_or_else(|| format!("the body is not JSON: {error}")))
    }
}

/// Calls `visit` with each name and value, and stops at the first fault.
struct Walk<'f, F> {
    visit: F,
    fault: &'f mut Option<Fault>,
}

impl<'a, F: FnMut(Json<'a>, Json<'a>) -> Result<(), Fault>> Walk<'_, F> {
    fn step<E: Error>(&mut self, name: Json<'a>, value: Json<'a>) -> Result<(), E> {
        *self.fault = (self.visit)(name, value).err();
        if self.fault.is_some() { Err(E::custom("stopped")) } else { Ok(()) }
    }
}

impl<'a, F: FnMut(Json<'a>, Json<'a>) -> Result<(), Fault>> Visitor<'a> for Walk<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_map<A: MapAccess<'a>>(mut self, mut members: A) -> Result<(), A::Error> {
        while let Some((name, value)) = members.next_entry()? {
            self.step(name, value)?;
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'a>>(mut self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element()? {
            self.step(Json(""), item)?;
        }
        Ok(())
    }
}
