//! Finding the files, and making limits of what they say.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use hashbrown::HashSet;
use serde_saphyr::Spanned;
use tidegate_core::Rate;

use super::name::{limit_name, shown};
use super::tree::{Node, Varies};
use super::written::{self, Descriptor, RateLimit};
use super::{Domains, Leaf};
use crate::Attribute;
use crate::policy::error::{Mistake, Source};
use crate::policy::file::{self, Conditions, IfMissing, List, Place, Text, suggest};
use crate::policy::stores::Stores;
use crate::policy::{Limit, PolicyError, TimeZone};

const DAY: u64 = 86_400;

/// In seconds. Windows are multiples of these from the Unix epoch, whatever the calendar says.
const UNITS: [(&str, u64); 7] = [
    ("second", 1),
    ("minute", 60),
    ("hour", 3600),
    ("day", DAY),
    ("week", 7 * DAY),
    ("month", 30 * DAY),
    ("year", 365 * DAY),
];

struct Loader<'a> {
    domains: Domains,
    limits: &'a mut Vec<Limit>,
    names: HashSet<String>,
    stores: &'a Stores,
}

/// The keys and values that lead to a descriptor, and the keys among them that count each value apart.
#[derive(Clone)]
struct Trail<'a> {
    domain: &'a str,
    steps: Vec<(&'a str, &'a str)>,
    by: Vec<&'a str>,
}

impl Domains {
    /// Reads files and folders of them, and adds their limits to `limits`.
    pub(in crate::policy) fn load(
        paths: impl Iterator<Item = PathBuf>,
        limits: &mut Vec<Limit>,
        stores: &Stores,
    ) -> Result<Self, PolicyError> {
        let domains = Self { first_limit: limits.len(), ..Self::default() };
        let names = limits.iter().map(|limit| limit.name().to_owned()).collect();
        let mut loader = Loader { domains, limits, names, stores };
        for path in paths {
            loader.path(&path)?;
        }
        Ok(loader.domains)
    }
}

impl Loader<'_> {
    fn path(&mut self, path: &Path) -> Result<(), PolicyError> {
        self.domains.paths.push(path.to_owned());
        if !path.is_dir() {
            let source = Source::read_named(path)?;
            return written::read(&source)
                .and_then(|roots| {
                    roots
                        .iter()
                        .try_for_each(|root| self.add_domain(root))
                        .map_err(|mistake| source.error(mistake))
                })
                .map_err(|error| error.masked(written::mask_values));
        }
        let listed =
            fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect());
        let mut names: Vec<_> = listed.map_err(|error| Source::unreadable(path, &error))?;
        names.sort();
        // Editors' swap files are hidden, and so is the second copy of each file in a Kubernetes volume.
        names.retain(|name| !name.as_encoded_bytes().starts_with(b"."));
        names.iter().try_for_each(|name| self.path(&path.join(name)))
    }

    fn add_domain(&mut self, root: &written::Root) -> Result<(), Mistake> {
        let first_descriptor = root.descriptors.iter().flatten().next().map(|first| first.defined.into());
        let place = root.domain.place().or(first_descriptor).unwrap_or(Place { line: 1, column: 1 });
        let domain = root.domain.text();
        if domain.is_empty() {
            return Mistake::at(place, "each YAML document in the file needs a `domain`");
        }
        if self.domains.has(domain) {
            return Mistake::at(place, format!("another file has the domain `{domain}`; join the two"));
        }
        let trail = Trail { domain, steps: Vec::new(), by: Vec::new() };
        let node = self.level(root.descriptors.as_deref(), &trail)?;
        self.domains.roots.insert(domain.to_owned(), node);
        Ok(())
    }

    fn level<'a>(
        &mut self,
        descriptors: Option<&'a [Spanned<Descriptor>]>,
        above: &Trail<'a>,
    ) -> Result<Node, Mistake> {
        let (mut node, mut joined) = (Node::default(), HashSet::new());
        for Spanned { value: descriptor, defined, .. } in descriptors.unwrap_or_default() {
            let (key, value) = (descriptor.key.text(), descriptor.value.text());
            let place = descriptor.key.place().unwrap_or((*defined).into());
            let is_wildcard = key.contains('*') || value.contains('*');
            if key.is_empty() {
                return Mistake::at(place, "a descriptor needs a `key`");
            }
            if !joined.insert(if value.is_empty() { key.to_owned() } else { format!("{key}_{value}") }) {
                return Mistake::at(
                    place,
                    "an earlier descriptor here has the same key and value, joined by `_`",
                );
            }
            let varies = match (descriptor.share_threshold.0, is_wildcard) {
                (true, false) => {
                    return Mistake::at(place, "`share_threshold` needs a `value` with `*` in it");
                }
                (false, true) if key.contains('*') => Varies::KeyAndValue,
                (false, _) if is_wildcard || value.is_empty() => Varies::Value,
                _ => Varies::Nothing,
            };

            let mut trail = above.clone();
            trail.steps.push((key, value));
            trail.by.extend((varies != Varies::Nothing).then_some(key));
            let leaf = descriptor.rate_limit.as_ref().map(|written| self.leaf(descriptor, written, &trail));
            let leaf = leaf.transpose()?;
            let mut child = self.level(descriptor.descriptors.as_deref(), &trail)?;
            (child.leaf, child.varies) = (leaf, varies);
            node.add(key, value, child);
        }
        Ok(node)
    }

    fn leaf(
        &mut self,
        descriptor: &Descriptor,
        Spanned { value: written, defined, .. }: &Spanned<RateLimit>,
        trail: &Trail,
    ) -> Result<usize, Mistake> {
        let place = Place::from(*defined);
        let mut replaces = Vec::new();
        for Spanned { value: replaced, defined, .. } in written.replaces.iter().flatten() {
            let name = replaced.name.text();
            if name.is_empty() || name == written.name.text() {
                return Mistake::at(
                    (*defined).into(),
                    "each item of `replaces` has the `name` of another limit",
                );
            }
            replaces.push(name.to_owned());
        }
        let name = limit_name(trail.domain, &trail.steps).map_err(|message| Mistake(place, message))?;
        if !self.names.insert(name.as_str().to_owned()) {
            return Mistake::at(place, format!("this limit is called `{}`, as another is", name.as_str()));
        }

        let settings = file::Limit {
            shadow: Some(descriptor.shadow_mode.0.into()),
            by: Some(List(trail.by.iter().map(|key| attribute(key)).collect())),
            if_missing: Some(IfMissing::Skip.into()),
            when: Some(trail.conditions()),
            ..file::Limit::fixed_window(rate(written, place)?)
        };
        self.domains.leaves.push(Leaf {
            limit: self.limits.len(),
            name: written.name.text().to_owned(),
            replaces,
            is_quota: descriptor.quota_mode.0,
        });
        self.limits.push(Limit::new(&name.into(), &settings, &TimeZone::UTC, self.stores)?);
        Ok(self.domains.leaves.len() - 1)
    }
}

impl Trail<'_> {
    /// For those who read about the limit. It is the tree that leads to it.
    fn conditions(&self) -> Conditions {
        let values = self.steps.iter().filter(|(_, value)| !value.is_empty());
        let values = values.map(|(key, value)| (attribute(key), shown(key, value)));
        let tests = [(Attribute::Domain.into(), self.domain)].into_iter().chain(values);
        tests.map(|(attribute, value)| (attribute, List(vec![value.to_owned().into()]))).collect()
    }
}

fn attribute(key: &str) -> Text<Attribute> {
    Attribute::Attr(key.to_owned()).into()
}

/// `None` is unlimited.
fn rate(written: &RateLimit, place: Place) -> Result<Option<Rate>, Mistake> {
    let (unit, place) = (written.unit.text(), written.unit.place().unwrap_or(place));
    match (UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit)), written.unlimited.0) {
        (None, true) => Ok(None),
        (Some(_), true) => Mistake::at(place, "a limit that is `unlimited` has no `unit`"),
        (None, false) => Mistake::at(
            place,
            format!("a limit needs a `unit`; {}", suggest(unit, &UNITS.map(|(name, _)| name))),
        ),
        (Some((_, seconds)), false) => {
            Rate::new(written.requests_per_unit.0.into(), Duration::from_secs(*seconds))
                .map(Some)
                .map_err(|error| Mistake(place, error.to_string()))
        }
    }
}
