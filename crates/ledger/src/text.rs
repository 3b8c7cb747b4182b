//! Names that both databases can store and index, and random ones.

use crate::Error;

/// The most bytes in an account id, a plan, a quota's name or any other name.
pub const MAX_NAME: usize = 256;

/// Whether the text has at most [`MAX_NAME`] bytes and no control characters.
pub fn is_storable(text: &str) -> bool {
    text.len() <= MAX_NAME && !text.contains(char::is_control)
}

/// Checks text that may be empty.
pub(crate) fn check_text(what: &str, text: &str) -> Result<(), Error> {
    if is_storable(text) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{what} must have at most {MAX_NAME} bytes and no control characters")))
}

pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    if name.is_empty() { Err(Error::Invalid(format!("{what} is empty"))) } else { check_text(what, name) }
}

/// As much of a label as can be stored. Usage is never refused for its labels.
pub(crate) fn clip(label: &str) -> &str {
    let label = &label[..label.floor_char_boundary(MAX_NAME)];
    label.split_once('\0').map_or(label, |(start, _)| start)
}

/// Sorts after every name that starts with `prefix`.
pub(crate) fn after_all(prefix: &str) -> String {
    prefix.chars().chain(std::iter::repeat_n(char::MAX, MAX_NAME / 4 + 1)).collect()
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the system has randomness");
    bytes
}
