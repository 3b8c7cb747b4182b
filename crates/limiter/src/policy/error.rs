//! What is wrong with a policy, shown at its line.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};

use serde_saphyr::{Error as YamlError, UserMessageFormatter};

use super::file::{NO_VALUE, Place, suggest};
use super::hints;
use super::secrets::mask_secrets;

/// A policy that cannot be used. It shows the line at fault, with any secret on it masked.
#[derive(Clone, PartialEq, Eq)]
pub struct PolicyError(Box<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    message: String,
    file: Option<PathBuf>,
    place: Place,
    line: Option<String>,
}

/// A mistake that has not yet been matched with its file.
#[derive(Debug)]
pub(crate) struct Mistake(pub(crate) Place, pub(crate) String);

impl Mistake {
    pub(crate) fn at<T>(place: Place, message: impl fmt::Display) -> Result<T, Self> {
        Err(Self(place, message.to_string()))
    }
}

/// A policy's text, and where it came from.
#[derive(Clone, Default)]
pub(crate) struct Source {
    pub(crate) file: Option<PathBuf>,
    pub(crate) text: String,
}

impl fmt::Debug for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Source").field("file", &self.file).finish_non_exhaustive()
    }
}

impl Source {
    pub(crate) fn unreadable(path: &Path, error: &io::Error) -> PolicyError {
        let message = format!("cannot be read: {error}");
        Self { file: Some(path.to_owned()), text: String::new() }.error(Mistake(Place::default(), message))
    }

    pub(crate) fn error(&self, Mistake(place, message): Mistake) -> PolicyError {
        let line = self.line(place).map(mask_secrets);
        PolicyError(Box::new(Details { message, file: self.file.clone(), place, line }))
    }

    fn line(&self, place: Place) -> Option<&str> {
        self.text.lines().nth(place.line.checked_sub(1)?)
    }

    pub(crate) fn yaml_error(&self, error: &YamlError) -> PolicyError {
        if let Some((place, cause)) = hints::for_text(&self.text) {
            return self.error(Mistake(place, cause.to_owned()));
        }
        let place: Place =
            error.locations().map(|locations| locations.defined_location.into()).unwrap_or_default();
        let line = self.line(place).unwrap_or_default();
        let mut message = match error.original_error() {
            YamlError::SerdeUnknownField { field, expected, .. }
                if matches!(field.as_str(), "domain" | "descriptors") && expected.contains(&"limits") =>
            {
                "this is a file of envoyproxy/ratelimit; name it in a policy, as `service: {envoy_configs: [FILE]}`".to_owned()
            }
            YamlError::SerdeUnknownField { field, expected, .. } => {
                // A stray comma or a missing space turns a part of a secret into a key.
                let is_shown = !line.contains(field.as_str()) || mask_secrets(line).contains(field.as_str());
                let key = if is_shown { format!(" `{field}`") } else { String::new() };
                format!("unknown key{key}; {}", suggest(field, expected))
            }
            YamlError::SerdeInvalidType { .. } | YamlError::Unexpected { .. }
                if line.trim_end().ends_with(':') && !line.trim_start().starts_with('-') =>
            {
                "this key has no value; indent one under it, or leave the key out".to_owned()
            }
            YamlError::SerdeMissingField { field, .. } => format!("`{field}` is missing here"),
            YamlError::DuplicateMappingKey { key: Some(key), .. } => {
                format!("`{key}` is given twice; keep one")
            }
            YamlError::NullIntoString { .. } => NO_VALUE.to_owned(),
            YamlError::Budget { .. } | YamlError::AliasReplayLimitExceeded { .. } => {
                "with its aliases written out, the file is past a limit: 5 million values, 64 MiB of text, \
                 a million values from aliases, 50,000 anchors or 64 levels"
                    .to_owned()
            }
            YamlError::Message { msg, .. } => msg.clone(),
            // The value is left out because it may be a secret.
            YamlError::SerdeInvalidType { expected, .. } => format!("expected {expected}"),
            YamlError::Unexpected { expected, .. } => match *expected {
                "mapping start" => "expected `key: value` pairs here".to_owned(),
                "sequence start" => "expected a list here, with `- ` before each item".to_owned(),
                "string scalar" => "expected a single value here".to_owned(),
                other => format!("expected {other}"),
            },
            other => {
                serde_saphyr::MessageFormatter::format_message(&UserMessageFormatter, other).into_owned()
            }
        };
        if let Some(hint) = hints::for_line(line) {
            message = format!("{message}\n{hint}");
        }
        self.error(Mistake(place, message))
    }
}

impl PolicyError {
    /// For a file that has its secrets in other places than a policy does.
    pub(crate) fn masked(mut self, mask: fn(&str) -> String) -> Self {
        self.0.line = self.0.line.as_deref().map(mask);
        self
    }

    /// What is wrong and how to mend it, without the place.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The file at fault: the policy, or one of its `envoy_configs`.
    pub fn file(&self) -> Option<&Path> {
        self.0.file.as_deref()
    }

    /// The line at fault, from 1.
    pub fn line(&self) -> Option<usize> {
        self.0.line.as_ref().map(|_| self.0.place.line)
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const WIDTH: usize = 120;
        let Details { message, file, place, line } = &*self.0;
        let name = file.as_ref().map_or("policy".into(), |file| file.to_string_lossy());
        let Some(line) = line else { return write!(f, "{name}: {message}") };

        let (message, hint) =
            message.split_once('\n').map_or((&**message, None), |(first, rest)| (first, Some(rest)));
        let column = place.column.saturating_sub(1);
        let skipped = if column < WIDTH - 20 { 0 } else { column - WIDTH / 2 };
        let excerpt: String = line.chars().skip(skipped).take(WIDTH).collect();
        writeln!(f, "{name}, line {}: {message}", place.line)?;
        write!(
            f,
            "{:>5} | {excerpt}\n{:>5} | {:>width$}",
            place.line,
            "",
            "^",
            width = column - skipped + 1
        )?;
        hint.map_or(Ok(()), |hint| write!(f, "\n{:>5} = {hint}", ""))
    }
}

/// The same as `Display`, since `main` shows its error this way.
impl fmt::Debug for PolicyError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for PolicyError {}
