//! Keeping credentials out of what is said about a policy.

use std::ops::Range;

use super::file::{Auth, Scalar};
use crate::mask::suggests_credential;

/// Stars out the parts of a URL that may hold a credential, and the value of any key whose name suggests one.
pub(super) fn mask_secrets(line: &str) -> String {
    let mut is_hidden = vec![false; line.len()];
    let mut hidden_until = 0;
    for (mark, _) in line.match_indices([':', '=']) {
        if mark < hidden_until {
            continue;
        }
        let (before, after) = (&line[..mark], &line[mark + 1..]);
        let key = before.trim_end().rsplit([' ', '{', ',', '?', '&', '/']).next().unwrap_or_default();
        let secret = match after.strip_prefix("//") {
            Some(address) => {
                let login = login(address);
                let host_start = login.as_ref().map_or(0, |login| login.end);
                let path = path(&address[host_start..]).map(|it| it.start + host_start..it.end + host_start);
                let [login, path] = [login, path].map(|part| part.map(|it| it.start + 2..it.end + 2));
                // A URL can have a secret in both.
                if let Some(login) = &login {
                    is_hidden[mark + 1 + login.start..mark + 1 + login.end].fill(true);
                }
                path.or(login)
            }
            None if key == "auth" && is_routes_demand(after) => None,
            None if suggests_credential(key) => value(before, after),
            None => after.split(' ').next().and_then(login),
        };
        if let Some(secret) = secret {
            hidden_until = mark + 1 + secret.end;
            is_hidden[mark + 1 + secret.start..hidden_until].fill(true);
        }
    }
    let shown = |(at, c): (usize, char)| match c {
        _ if is_hidden[at] => '*',
        c if c.is_control() => ' ',
        c => c,
    };
    line.char_indices().map(shown).collect()
}

fn is_routes_demand(after: &str) -> bool {
    after.trim_start().split([' ', ',', '}']).next().is_some_and(|word| Auth::parse(word).is_ok())
}

fn login(address: &str) -> Option<Range<usize>> {
    address.rfind('@').map(|at| 0..at)
}

/// Some APIs keep a token in the path.
fn path(address: &str) -> Option<Range<usize>> {
    let address = address.split([' ', ',', ']', '}', '"', '\'']).next()?;
    Some(address.find(['/', '?'])? + 1..address.len())
}

fn value(before: &str, after: &str) -> Option<Range<usize>> {
    let value = after.trim_start();
    let bare = value.trim_start_matches(['"', '\'']);
    if value.starts_with('{') || (bare.starts_with("${") && !bare.contains(":-")) {
        return None;
    }
    // Between brackets a value ends at a comma, unless it is quoted or the comma seems to be a part of it.
    let ends_early = before.contains('{') && !value.starts_with(['"', '\'']);
    let length = value.find(", ").filter(|_| ends_early).unwrap_or(value.len());
    let start = after.len() - value.len();
    Some(start..start + length)
}

#[cfg(test)]
mod tests {
    use super::mask_secrets;

    #[test]
    fn a_routes_demand_is_no_secret() {
        assert_eq!(mask_secrets("- {path: /a, auth: required}"), "- {path: /a, auth: required}");
        assert_eq!(mask_secrets("auth: sesame"), "auth: ******");
    }
}
