//! Comparing conditions without a request. Where it cannot tell, it says no.

use ipnet::IpNet;
use tidegate::Attribute;
use tidegate::policy::file::{Conditions, Route, Scalar};

/// The requests that a condition or a route matches.
#[derive(Clone, Debug, Default)]
pub(super) struct Scope<'a> {
    tests: Vec<(Attribute, Vec<&'a str>)>,
    /// Values that follow from `tests`, such as an account's plan. Another scope can cover this one by them.
    implied: Vec<(Attribute, Vec<&'a str>)>,
}

/// A word of an attribute's value, and its position in a path.
pub(super) type Mark<'a> = (&'a Attribute, usize, String);

impl<'a> Scope<'a> {
    pub(super) fn of(conditions: &'a Conditions) -> Self {
        let tests = conditions
            .iter()
            .map(|(key, list)| (key.value.clone(), list.values().map(String::as_str).collect()));
        Self { tests: tests.collect(), implied: Vec::new() }
    }

    pub(super) fn of_route(route: &'a Route) -> Self {
        let keys = [
            (Attribute::Path, &route.path),
            (Attribute::Method, &route.method),
            (Attribute::Host, &route.host),
        ];
        let tests = keys
            .into_iter()
            .filter_map(|(key, list)| Some((key, list.as_ref()?.values().map(String::as_str).collect())));
        let mut scope = Self { tests: tests.collect(), implied: Vec::new() };
        for (_, methods) in scope.tests.iter_mut().filter(|(key, _)| *key == Attribute::Method) {
            if methods.iter().any(|method| method.eq_ignore_ascii_case("GET")) {
                methods.push("HEAD");
            }
        }
        scope
    }

    pub(super) fn on_route(mut self, name: &'a str) -> Self {
        self.tests.push((Attribute::Route, vec![name]));
        self
    }

    pub(super) fn values(&self, wanted: &Attribute) -> Option<&[&'a str]> {
        let mut known = self.tests.iter().chain(&self.implied);
        known.find(|(attribute, _)| attribute == wanted).map(|(_, values)| &**values)
    }

    /// Records that `attribute` has one of `values`, unless its values are already known.
    pub(super) fn imply(&mut self, attribute: Attribute, values: Vec<&'a str>) {
        if self.values(&attribute).is_none() {
            self.implied.push((attribute, values));
        }
    }

    /// The same scope with `value` as the only value of the tested `attribute`, and nothing implied.
    pub(super) fn narrow_to(&self, attribute: &Attribute, value: &'a str) -> Self {
        let tests = (self.tests.iter()).map(|(tested, values)| {
            (tested.clone(), if tested == attribute { vec![value] } else { values.clone() })
        });
        Self { tests: tests.collect(), implied: Vec::new() }
    }

    pub(super) fn implied_attributes(&self) -> impl Iterator<Item = &Attribute> {
        self.implied.iter().map(|(attribute, _)| attribute)
    }

    pub(super) fn tests_verified_attribute(&self) -> bool {
        self.tests.iter().any(|(attribute, _)| attribute.is_verified())
    }

    /// For each test, the marks of each of its values.
    pub(super) fn marks(&self) -> impl Iterator<Item = impl Iterator<Item = Vec<Mark<'_>>>> {
        self.tests.iter().map(|(attribute, values)| values.iter().map(move |value| marks(attribute, value)))
    }

    /// In a scope that covers this one, every test has a value whose marks are all among these.
    pub(super) fn covering_marks(&self) -> Vec<Mark<'_>> {
        let mut found = Vec::new();
        for (attribute, values) in &self.tests {
            let value = values[0];
            found.extend(marks(attribute, value));
            if let Some(network) = parse_network(attribute, value) {
                let supernets = std::iter::successors(network.supernet(), IpNet::supernet);
                found.extend(supernets.map(|supernet| (attribute, 0, supernet.to_string())));
            } else if *attribute != Attribute::Path {
                let cuts = (0..=value.len()).filter_map(|at| value.split_at_checked(at));
                let globs = cuts.flat_map(|(start, end)| [format!("{start}*"), format!("*{end}")]);
                found.extend(globs.flat_map(|glob| marks(attribute, &glob)));
            }
        }
        found
    }

    /// Whether every request that `other` matches is matched by this.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.tests.iter().all(|(attribute, own)| {
            let is_covered = |theirs: &&str| own.iter().any(|own| value_covers(attribute, own, theirs));
            match (other.values(attribute), attribute) {
                (Some(theirs), _) => theirs.iter().all(is_covered),
                (None, Attribute::Path) => is_covered(&"/**"),
                (None, _) => false,
            }
        })
    }

    /// Whether some request is matched by both.
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.tests.iter().all(|(attribute, own)| {
            let meet = |a: &str, b: &str| value_covers(attribute, a, b) || value_covers(attribute, b, a);
            other.values(attribute).is_none_or(|theirs| own.iter().any(|a| theirs.iter().any(|b| meet(a, b))))
        })
    }
}

fn parse_network(attribute: &Attribute, value: &str) -> Option<IpNet> {
    (*attribute == Attribute::Ip).then(|| IpNet::parse(value).ok())?.map(|network| network.trunc())
}

/// The text of a pattern of the form `*text*`.
fn strip_wildcards(pattern: &str) -> Option<&str> {
    pattern.strip_prefix('*')?.strip_suffix('*')
}

fn marks<'a>(attribute: &'a Attribute, value: &str) -> Vec<Mark<'a>> {
    if let Some(network) = parse_network(attribute, value) {
        return vec![(attribute, 0, network.to_string())];
    }
    // `*text*` has no fixed position, so it is compared with every later scope.
    if strip_wildcards(value).is_some() {
        return Vec::new();
    }
    let words = value.split(|c| c == '/' && *attribute == Attribute::Path).filter(|word| !word.is_empty());
    let telling =
        words.enumerate().filter(|(_, word)| !matches!(*word, "*" | "**") && !word.starts_with('{'));
    telling.map(|(position, word)| (attribute, position, word.to_ascii_lowercase())).collect()
}

fn value_covers(attribute: &Attribute, wide: &str, narrow: &str) -> bool {
    match attribute {
        Attribute::Path => path_covers(wide, narrow),
        Attribute::Ip => (parse_network(attribute, wide).zip(parse_network(attribute, narrow)))
            .is_some_and(|(wide, narrow)| wide.contains(&narrow)),
        Attribute::Method | Attribute::Host | Attribute::UserAgent | Attribute::Country => {
            covers_text(&wide.to_ascii_lowercase(), &narrow.to_ascii_lowercase())
        }
        _ => covers_text(wide, narrow),
    }
}

fn covers_text(wide: &str, narrow: &str) -> bool {
    wide == narrow
        || wide.strip_suffix('*').is_some_and(|start| narrow.starts_with(start))
        || wide.strip_prefix('*').is_some_and(|end| narrow.ends_with(end))
        || strip_wildcards(wide).is_some_and(|text| narrow.contains(text))
}

fn path_covers(wide: &str, narrow: &str) -> bool {
    let [mut wide, mut narrow] =
        [wide, narrow].map(|path| path.split('/').filter(|part| !part.is_empty()).peekable());
    loop {
        match (wide.next(), narrow.next()) {
            (None, None) => return true,
            (Some("**"), _) if wide.peek().is_none() => return true,
            (Some(own), Some(theirs)) if own.eq_ignore_ascii_case(theirs) => {}
            (Some(own), Some(theirs)) if (own == "*" || own.starts_with('{')) && theirs != "**" => {}
            _ => return false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::path_covers;

    #[test]
    fn a_path_covers_only_what_it_always_matches() {
        for (wide, narrow, covers) in [
            ("/**", "/", true),
            ("/api/**", "/api", true),
            ("/api/**", "/API/users/{id}", true),
            ("/users/{id}", "/users/me/", true),
            ("/users/me", "/users/{id}", false),
            ("/users/*", "/users/**", false),
            ("/api/**", "/apiary", false),
            ("/**/edit", "/users", false),
            ("/api", "/api/users", false),
        ] {
            assert_eq!(path_covers(wide, narrow), covers, "{wide} and {narrow}");
        }
    }
}
