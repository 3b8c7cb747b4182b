//! `${NAME}` in a policy's values.

use std::cell::Cell;
use std::env;

thread_local! {
    /// Serde passes no context to what it reads.
    static TAKES_STAND_INS: Cell<bool> = const { Cell::new(false) };
}

/// While `read` runs, a secret whose variable is not set gets its stand-in.
pub(crate) fn with_stand_ins<R>(read: impl FnOnce() -> R) -> R {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            TAKES_STAND_INS.set(self.0);
        }
    }
    let _restore = Restore(TAKES_STAND_INS.replace(true));
    read()
}

pub(super) fn expand_or(text: &str, stand_in: Option<&str>) -> Result<String, String> {
    expand(text).or_else(|lack| stand_in.filter(|_| TAKES_STAND_INS.get()).map(str::to_owned).ok_or(lack))
}

/// Replaces `${NAME}` and `${NAME:-default}`. `$${` stands for `${` itself.
fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, after)) = text.split_once("${") {
        if let Some(literal) = before.strip_suffix('$') {
            expanded.extend([literal, "${"]);
            text = after;
            continue;
        }
        let (reference, rest) =
            after.split_once('}').ok_or("`${` is never closed; write `$${` for a literal one")?;
        let (name, default) = reference.split_once(":-").map_or((reference, None), |(n, d)| (n, Some(d)));
        let value = match (env::var(name), default) {
            (Ok(value), None) => value,
            (Ok(value), Some(_)) if !value.is_empty() => value,
            (_, Some(default)) => default.to_owned(),
            (Err(_), None) => {
                return Err(format!(
                    "the environment variable {name} is not set; set it, or give a default as ${{{name}:-value}}"
                ));
            }
        };
        expanded.extend([before, &value]);
        text = rest;
    }
    Ok(expanded + text)
}
