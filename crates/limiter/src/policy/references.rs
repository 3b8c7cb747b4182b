//! Checking that conditions can match: the routes and parameters that they name exist, and no value is a
//! regular expression.

use indexmap::IndexSet;

use super::file::{PolicyFile, suggest};
use super::pattern::{PathPattern, regex_syntax};
use super::{Attribute, Limit, Mistake, Route};

/// A misspelt route or parameter would silently match nothing.
pub(super) fn check(file: &PolicyFile, limits: &[Limit], routes: &[Route]) -> Result<(), Mistake> {
    let conditions = routes.iter().map(Route::condition).chain(limits.iter().flat_map(Limit::conditions));
    let tests = conditions.flat_map(|condition| &condition.tests);
    for test in tests.filter(|test| !matches!(test.attribute, Attribute::Ip | Attribute::Path)) {
        for value in test.written.iter() {
            regex_syntax::check_text(&test.attribute, value)
                .map_err(|message| Mistake(value.place, message))?;
        }
    }
    let names: IndexSet<_> = routes.iter().map(Route::name).collect();
    let params: IndexSet<_> = routes
        .iter()
        .flat_map(|route| route.condition.path_patterns())
        .flat_map(PathPattern::params)
        .collect();
    let unknown = |place, what: &str, name: &str, known: &IndexSet<&str>| {
        Mistake::at(
            place,
            format!("no route {what} `{name}`; {}", suggest(name, &Vec::from_iter(known.iter().copied()))),
        )
    };
    for limit in limits {
        let tests = limit.conditions().flat_map(|condition| &condition.tests);
        for name in
            tests.filter(|test| test.attribute == Attribute::Route).flat_map(|test| test.written.iter())
        {
            if !name.contains('*') && !names.contains(name.as_str()) {
                return unknown(name.place, "is named", name, &names);
            }
        }
    }
    for (attribute, place) in limits.iter().flat_map(Limit::attributes).chain(file.balancing_attributes()) {
        match attribute {
            Attribute::Param(name) if !params.contains(name.as_str()) => {
                return unknown(place, "has a path parameter", name, &params);
            }
            _ => {}
        }
    }
    Ok(())
}
