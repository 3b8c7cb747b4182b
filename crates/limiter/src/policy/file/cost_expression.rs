//! The sum of weighted JSON paths in a cost's `from`.

use std::fmt;
use std::str::FromStr;

use crate::JsonPath;

const SYNTAX_ERROR: &str = "a `json:` cost is a sum of paths, each with an optional positive integer weight, such as \
    `json:usage.prompt_tokens + 4 * usage.completion_tokens`; no other operator, constant or source is supported";
const OPERATOR_CHARACTERS: &str = "*/()%^,;|&=<>!?{}×÷−";
const OPERATOR_WORDS: [&str; 9] = ["x", "plus", "minus", "times", "div", "mod", "and", "or", "else"];

/// One term of the sum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct WeightedPath {
    pub weight: u64,
    pub path: JsonPath,
}

pub(super) fn parse_sum(text: &str) -> Result<Vec<WeightedPath>, String> {
    // Alone, a number is an index into a top-level array. Beside an operator it is a constant.
    let has_constant = |term: &str| split_weight(term).1.trim().parse::<f64>().is_ok();
    if text.contains(['+', '*']) && text.split('+').any(has_constant) {
        return Err(SYNTAX_ERROR.to_owned());
    }
    text.split('+').map(str::parse).collect()
}

/// The weight before or after a `*`, and the rest. Any other `*` is left to be a path's wildcard.
fn split_weight(term: &str) -> (Option<&str>, &str) {
    let is_integer =
        |text: &str| !text.trim().is_empty() && text.trim().bytes().all(|byte| byte.is_ascii_digit());
    match (term.split_once('*'), term.rsplit_once('*')) {
        (Some((weight, path)), _) | (_, Some((path, weight))) if is_integer(weight) => {
            (Some(weight.trim()), path)
        }
        _ => (None, term),
    }
}

/// Whether `path` contains an expression, which would otherwise be read as a key that no response has.
fn has_operator(path: &JsonPath) -> bool {
    let text = path.to_string();
    let keys = Vec::from_iter(text.split('.'));
    let is_word = |word: &str| word.starts_with(char::is_alphabetic) && !OPERATOR_WORDS.contains(&word);
    let is_expression = |key: &&str| {
        (*key != "*" && key.contains(|character| OPERATOR_CHARACTERS.contains(character)))
            || (key.contains(char::is_whitespace) && !key.split_whitespace().all(is_word))
            || key.starts_with('-')
            || key.ends_with('-')
    };
    // As in `usage.total-usage.cached`. Any other inner hyphen or space is part of a key.
    let joins_sibling =
        keys.len() > 2 && ['-', ' '].iter().any(|joint| text.contains(&format!("{joint}{}.", keys[0])));
    // As in `4usage.output`.
    let has_implicit_weight = keys.len() > 1
        && keys[0].starts_with(|first: char| first.is_ascii_digit())
        && keys[0].contains(char::is_alphabetic);
    let is_other_source =
        text == "response-bytes" || ["header:", "trailer:"].iter().any(|kind| text.starts_with(kind));
    keys.iter().any(is_expression)
        || joins_sibling
        || has_implicit_weight
        || is_other_source
        || text.contains("json:")
}

impl FromStr for WeightedPath {
    type Err = String;

    fn from_str(term: &str) -> Result<Self, String> {
        let (weight, path) = split_weight(term);
        let path: JsonPath = path.trim().trim_start_matches("json:").parse()?;
        match weight.map_or(Ok(1), str::parse) {
            Ok(weight @ 1..) if !has_operator(&path) => Ok(Self { weight, path }),
            _ => Err(SYNTAX_ERROR.to_owned()),
        }
    }
}

impl fmt::Display for WeightedPath {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self.weight {
            1 => write!(f, "{}", self.path),
            weight => write!(f, "{weight} * {}", self.path),
        }
    }
}
