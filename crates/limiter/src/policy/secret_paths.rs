//! Paths that the policy says hold a credential, as `/reset/{token}` does.

use std::borrow::Cow;

use super::pattern::PathPattern;
use super::{Condition, Limit, Policy, Route};
use crate::mask;
use crate::request::Path;

/// The patterns that have a parameter with such a name.
#[derive(Debug)]
pub(super) struct SecretPaths(Vec<PathPattern>);

impl SecretPaths {
    pub(super) fn new(routes: &[Route], limits: &[Limit]) -> Self {
        let conditions = routes.iter().map(Route::condition).chain(limits.iter().flat_map(Limit::conditions));
        let patterns = conditions.flat_map(Condition::path_patterns);
        Self(patterns.filter(|pattern| pattern.params().any(mask::names_secret_segment)).cloned().collect())
    }
}

impl Policy {
    /// The path, with stars for each parameter such as `{token}`, whatever route its request took.
    pub fn without_secret_params<'a>(&self, path: &'a str) -> Cow<'a, str> {
        if self.secret_paths.0.is_empty() {
            return path.into();
        }
        let (parsed, mut secrets) = (Path::new(path), Vec::new());
        for pattern in &self.secret_paths.0 {
            for name in pattern.params().filter(|name| mask::names_secret_segment(name)) {
                secrets.extend(parsed.readings().iter().filter_map(|reading| pattern.param(name, reading)));
            }
        }
        mask::replace_segments(path, &secrets, |_| "***".to_owned())
    }
}
