//! Telling credentials from ordinary text, so that what clients sent can be shown.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;

/// The most characters that [`words`] gives.
pub const LONGEST: usize = 160;

/// The path alone, since a query may hold anything.
pub fn path(target: &str) -> String {
    words(target.split(['?', '#']).next().unwrap_or_default())
}

/// The start of the text, with stars for each word that looks random or that follows one such as `token`.
pub fn words(text: &str) -> String {
    let shown = replace_words(text, |word, before, separator| {
        let is_named = announces_secret(before) || (separator == '=' && suggests_credential(before));
        (is_named || looks_random(word)).then(|| "***".to_owned())
    });
    let mut shown = shown.chars();
    let start: String = shown.by_ref().take(LONGEST).collect();
    start + if shown.next().is_some() { "…" } else { "" }
}

/// `replace` is given each word, the one before it, and the character just before it.
pub(crate) fn replace_words(text: &str, replace: impl Fn(&str, &str, char) -> Option<String>) -> String {
    let (mut shown, mut before) = (String::with_capacity(text.len()), "");
    for piece in text.split_inclusive(is_separator) {
        let word = piece.trim_end_matches(is_separator);
        if !word.is_empty() {
            let separator = shown.chars().next_back().unwrap_or('/');
            shown.push_str(replace(word, before, separator).as_deref().unwrap_or(word));
            before = word;
        }
        shown.push_str(&piece[word.len()..]);
    }
    shown
}

/// Whether a path's parameter with this name holds a credential, however plain its value looks.
pub(crate) fn names_secret_segment(param: &str) -> bool {
    announces_secret(param) || ["signature", "code"].iter().any(|name| name.eq_ignore_ascii_case(param))
}

/// Replaces each segment of a path that holds one of the secrets, which are decoded.
pub(crate) fn replace_segments<'a>(
    path: &'a str,
    secrets: &[impl AsRef<[u8]>],
    replace: impl Fn(&[u8]) -> String,
) -> Cow<'a, str> {
    if secrets.is_empty() {
        return path.into();
    }
    let segments = path.split('/').map(|segment| {
        let plain = Vec::from_iter(percent_decode_str(segment));
        // Servers cut a segment at any of these, and so do the readings that the secrets come from.
        let pieces =
            plain.split(|byte| b"/\\;\0".contains(byte)).chain(plain.split(|byte| b";\0".contains(byte)));
        let is_secret =
            |piece: &&[u8]| secrets.iter().any(|secret| secret.as_ref().eq_ignore_ascii_case(piece));
        pieces.map(<[u8]>::trim_ascii).rfind(is_secret).map_or_else(|| segment.to_owned(), &replace)
    });
    Vec::from_iter(segments).join("/").into()
}

/// Whether any word of it looks like a key. A UUID does not.
pub fn looks_secret(text: &str) -> bool {
    let is_uuid = text.len() == 36 && text.matches('-').count() == 4;
    !is_uuid && text.split(is_separator).any(looks_random)
}

pub(crate) fn is_separator(c: char) -> bool {
    !(c.is_ascii_alphanumeric() || "-_+%.".contains(c))
}

/// Whether it starts as the keys of well-known issuers do, or as a JWT.
pub(crate) fn has_key_prefix(word: &str) -> bool {
    ["sk_", "sk-", "pk_", "tg_", "ghp_", "xox", "eyJ"].iter().any(|prefix| word.starts_with(prefix))
}

pub(crate) fn looks_random(word: &str) -> bool {
    let changes = |test: fn(&u8) -> bool| {
        word.as_bytes().windows(2).filter(|two| test(&two[0]) != test(&two[1])).count()
    };
    let is_version = || word.contains('.') && word.split(['.', '_', '-']).all(|part| part.len() <= 8);
    has_key_prefix(word)
        || word.len() >= 32
        || (word.len() >= 16
            && !is_version()
            && (changes(u8::is_ascii_digit) > 0 || changes(u8::is_ascii_uppercase) > 6))
}

pub(crate) fn announces_secret(word: &str) -> bool {
    let ends_with = |sign: &&str| {
        let end = word.len().checked_sub(sign.len()).and_then(|at| word.get(at..));
        end.is_some_and(|end| end.eq_ignore_ascii_case(sign))
    };
    ["token", "secret", "password", "key", "bearer", "basic", "session"].iter().any(ends_with)
}

/// Whether a field, header or parameter with this name is likely to hold a credential, however it is spelt.
pub fn suggests_credential(name: &str) -> bool {
    const PARTS: [&str; 17] = [
        "token",
        "secret",
        "passw",
        "passphrase",
        "pwd",
        "key",
        "auth",
        "cookie",
        "sess",
        "signature",
        "code",
        "credential",
        "jwt",
        "bearer",
        "assertion",
        "ticket",
        "hmac",
    ];
    const WORDS: [&str; 8] = ["sig", "sign", "pass", "pw", "pin", "otp", "sid", "samlresponse"];
    let name = name.to_ascii_lowercase();
    let letters: String = name.chars().filter(char::is_ascii_alphabetic).collect();
    PARTS.iter().any(|part| letters.contains(part))
        || name.split(|c: char| !c.is_ascii_alphabetic()).any(|word| WORDS.contains(&word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_ordinary_words_stay() {
        assert_eq!(path("/v1/users/42/subscriptions?key=abc"), "/v1/users/42/subscriptions");
        assert_eq!(path("/bot12345:AAHdqTcvCH1vGWJxfSeofSAs0K5P/getMe"), "/bot12345:***/getMe");
        assert_eq!(path("/cart;jsessionid=1A53/items;v=2/7"), "/cart;jsessionid=***/items;v=2/7");
        assert_eq!(words("app (pwd=abc; auth=abc; os=linux)"), "app (pwd=***; auth=***; os=linux)");
        assert_eq!(words("app/1.2 (token=abc) Bearer xyz é"), "app/1.2 (token=***) Bearer *** é");
        let browser = "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/120.0.6099.109";
        assert_eq!(words(browser), browser);
    }

    #[test]
    fn a_name_is_known_in_any_spelling() {
        for name in ["apiKey", "X-Amz-Signature", "pass_word", "user[pass]", "ACCESS-TOKEN", "sig", "code"] {
            assert!(suggests_credential(name), "{name}");
        }
        for name in ["page", "design", "x-tenant", "shipping"] {
            assert!(!suggests_credential(name), "{name}");
        }
    }
}
