//! Detects regular-expression syntax in a pattern, where it would be compared literally and never match.
//!
//! Many of its characters also occur in real values, such as `Mozilla/5.0 (X11; Linux)`, `/Products(1)/$value`
//! and `auth0|42`. Only the combinations that such values do not contain are errors.

use crate::Attribute;

const MAX_SUGGESTED_PATTERNS: usize = 16;

/// Returns an error that shows the supported form if the path `pattern` has regular-expression syntax.
pub(super) fn check_path(pattern: &str) -> Result<(), String> {
    let has_digit_class = find_enclosed(pattern, '[', ']')
        .any(|class| class.len() > 1 && class.bytes().all(|byte| byte.is_ascii_digit()));
    let is_regex = has_common_syntax(pattern)
        || has_brace_list(pattern)
        || has_digit_class
        || has_bare_alternation(pattern)
        || pattern.starts_with(['^', '~'])
        || pattern.ends_with('$')
        || pattern.ends_with("/?")
        || [".+", "\\d", "\\w"].iter().any(|syntax| pattern.contains(syntax));
    if !is_regex {
        return Ok(());
    }
    let example = suggest_list(pattern).unwrap_or_else(|| "[/v1/login, /v2/login]".to_owned());
    Err(format!(
        "a path is not a regular expression: `*` is one segment and `**` any number\n\
         write alternatives as a list, such as `{example}`, and percent-encode a literal character"
    ))
}

/// The same for a pattern that is compared with a value of `attribute`. The error never repeats `pattern`, which
/// may be a secret.
pub(in crate::policy) fn check_text(attribute: &Attribute, pattern: &str) -> Result<(), String> {
    // Identity providers put `|` and `$` in subjects.
    let is_subject = matches!(attribute, Attribute::User | Attribute::Claim(_));
    // A subject can arrive in these too, and a query can list fields.
    let has_literal_lists = match attribute {
        Attribute::Header(name) => ["user", "sub", "id"].iter().any(|word| name.as_str().contains(word)),
        Attribute::Account | Attribute::Attr(_) | Attribute::Query(_) | Attribute::Cookie(_) => true,
        _ => is_subject,
    };
    let has_modifier =
        pattern.strip_prefix('~').is_some_and(|rest| rest.starts_with(['*', '^', '(', '[', ' ']));
    // Not `^1.2`, `^GSPC` or `US$`.
    let has_start_anchor = pattern.strip_prefix('^').is_some_and(|rest| rest.contains(char::is_lowercase));
    let has_end_anchor = pattern
        .strip_suffix('$')
        .is_some_and(|rest| rest.ends_with(|last: char| last.is_lowercase() || ")]*+".contains(last)));
    let is_regex = has_common_syntax(pattern)
        || has_modifier
        || has_start_anchor
        || pattern.starts_with(".*")
        || pattern.ends_with(".+")
        || (!is_subject && has_end_anchor)
        || (!has_literal_lists && (has_bare_alternation(pattern) || has_brace_list(pattern)))
        || (*attribute == Attribute::UserAgent && has_user_agent_syntax(pattern));
    if !is_regex {
        return Ok(());
    }
    Err("a value is not a regular expression: `*` is any run of characters, and can stand for a literal one\n\
         write alternatives as a list, such as `[\"*bot*\", \"*crawl*\"]`"
        .to_owned())
}

/// Syntax that is literal text in no attribute.
fn has_common_syntax(pattern: &str) -> bool {
    const SEQUENCES: [&str; 15] = [
        "(?", ")?", ")+", "]+", "]?", "[^", "(.*", "(.+", "/.*", "/.+", "\\.", "\\(", "\\d+", "\\w+", "\\s+",
    ];
    // An OData key such as `('a|b')` and a comment such as `(iOS | build 7)` are literal.
    let is_alternation =
        |group: &str| group.contains('|') && !group.contains(['\'', '"', ';']) && !group.contains(" | ");
    SEQUENCES.iter().any(|sequence| pattern.contains(sequence))
        || find_enclosed(pattern, '(', ')').any(is_alternation)
        || find_enclosed(pattern, '[', ']').any(is_character_class)
}

fn has_brace_list(pattern: &str) -> bool {
    find_enclosed(pattern, '{', '}')
        .any(|group| group.contains([',', '|']) && !group.contains(['"', ':', ' ']))
}

/// Such as `a-z`, `0-9a-f` or `Bb`, but not `user-id` or `en`.
fn is_character_class(class: &str) -> bool {
    match class.as_bytes() {
        [first, second] => first != second && first.eq_ignore_ascii_case(second),
        [start, b'-', end] => start.is_ascii_alphanumeric() && end.is_ascii_alphanumeric() && start < end,
        _ => ["0-9", "1-9", "a-z", "A-Z", "a-f", "A-F"].iter().any(|range| class.starts_with(range)),
    }
}

/// Such as `bot|crawl`, but not `auth0|abc`, `tenant|42`, `tenant|*` or `outbound|8081||api`.
fn has_bare_alternation(pattern: &str) -> bool {
    let starts_word =
        |alternative: &str| alternative.trim_start_matches(['*', '/']).starts_with(char::is_alphabetic);
    pattern.contains('|')
        && !pattern.contains("auth0|")
        && !pattern.contains(['\'', '@', ';'])
        && pattern.split('|').skip(1).all(starts_word)
}

/// Syntax that other attributes may contain literally, but a user agent does not.
fn has_user_agent_syntax(pattern: &str) -> bool {
    // Not `curl/7.*` or `com.example.*`.
    let has_wildcard = pattern.split_once(".*").is_some_and(|(before, _)| {
        !before.contains('.') && !before.ends_with(|last: char| last.is_ascii_digit())
    });
    has_wildcard || pattern.starts_with(['~', '^', '/']) || pattern.ends_with('$') || pattern.contains('\\')
}

/// The text between each `open` and the next `close`.
fn find_enclosed(pattern: &str, open: char, close: char) -> impl Iterator<Item = &str> {
    pattern.split(open).skip(1).filter_map(move |rest| Some(rest.split_once(close)?.0))
}

/// The list that is equivalent to a path whose only syntax is one group of alternatives.
fn suggest_list(pattern: &str) -> Option<String> {
    let (prefix, rest) = pattern.split_once('(')?;
    let (group, suffix) = rest.split_once(')')?;
    let paths = Vec::from_iter(group.split('|').map(|alternative| format!("{prefix}{alternative}{suffix}")));
    let is_plain = |path: &String| path.chars().all(|it| it.is_alphanumeric() || "/-_".contains(it));
    ((2..=MAX_SUGGESTED_PATTERNS).contains(&paths.len()) && paths.iter().all(is_plain))
        .then(|| format!("[{}]", paths.join(", ")))
}
