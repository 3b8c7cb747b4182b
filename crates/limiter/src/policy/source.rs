//! Reading a policy and the files that it names, each within a limit.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::error::{Mistake, Source};
use super::file::{Place, Text};
use super::{Policy, PolicyError};

pub(super) const LARGEST_FILE: u64 = 32 << 20;

/// A file that a policy names. To open a pipe would hold up a start or a reload until somebody wrote to it.
pub(crate) fn read_named(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    match fs::metadata(path)? {
        found if !found.is_file() => Err(io::Error::other("it is not a regular file")),
        found if found.len() > most => Err(too_large(most)),
        _ => read_at_most(path, most),
    }
}

fn read_at_most(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let file = File::open(path)?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(most) as usize);
    let length = file.take(most + 1).read_to_end(&mut bytes)? as u64;
    if length > most { Err(too_large(most)) } else { Ok(bytes) }
}

fn too_large(most: u64) -> io::Error {
    io::Error::other(format!("it is larger than the limit of {} MiB", most >> 20))
}

pub(super) fn yaml_budget() -> Option<serde_saphyr::Budget> {
    serde_saphyr::budget! {
        max_nodes: 5_000_000,
        max_events: 10_000_000,
        max_aliases: 500_000,
        max_merge_keys: 500_000,
        enforce_alias_anchor_ratio: false,
    }
}

impl Source {
    /// The policy itself, which may come through a pipe.
    pub(crate) fn read(path: &Path) -> Result<Self, PolicyError> {
        Self::decode(path, read_at_most(path, LARGEST_FILE))
    }

    pub(crate) fn read_named(path: &Path) -> Result<Self, PolicyError> {
        Self::decode(path, read_named(path, LARGEST_FILE))
    }

    fn decode(path: &Path, bytes: io::Result<Vec<u8>>) -> Result<Self, PolicyError> {
        let bytes = bytes.map_err(|error| Self::unreadable(path, &error))?;
        let (text, _, malformed) = encoding_rs::UTF_8.decode(&bytes);
        let source = Self { file: Some(path.to_owned()), text: text.into_owned() };
        if malformed {
            let line =
                source.text.lines().position(|line| line.contains('\u{fffd}')).map_or(0, |index| index + 1);
            return Err(source.error(Mistake(
                Place { line, column: 1 },
                "this is not UTF-8; save the file as UTF-8".into(),
            )));
        }
        Ok(source)
    }

    pub(super) fn parse<T: DeserializeOwned>(&self) -> Result<T, PolicyError> {
        let options = serde_saphyr::options! {
            // `NO` is Norway, and `007` is not 7.
            strict_booleans: true,
            leading_zero_numbers_as_strings: true,
            allow_numeric_underscores: false,
            with_snippet: false,
            budget: yaml_budget(),
        };
        let parsed: Option<T> = serde_saphyr::from_str_with_options(&self.text, options)
            .map_err(|error| self.yaml_error(&error))?;
        parsed.ok_or_else(|| {
            self.error(Mistake(Place::default(), "is empty; a policy starts with `limits:`".into()))
        })
    }
}

impl Policy {
    /// Reads a policy file's YAML as [`from_file`](Self::from_file) does, into a type of the caller's own.
    /// With it comes the text, which alone tells `1.10` from `1.1`.
    pub fn read_as<T: DeserializeOwned>(path: impl AsRef<Path>) -> Result<(T, String), PolicyError> {
        let source = Source::read(path.as_ref())?;
        Ok((source.parse()?, source.text))
    }

    /// A file that the policy names, such as a certificate.
    pub fn read_file(&self, path: &Text<PathBuf>) -> Result<Vec<u8>, PolicyError> {
        let resolved = self.resolve(path);
        read_named(&resolved, LARGEST_FILE).map_err(|error| {
            self.error_at(path.place, format!("cannot read {}: {error}", resolved.display()))
        })
    }
}
