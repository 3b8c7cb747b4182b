//! Finds the few conditions that a request might match, among thousands.

mod globs;
mod paths;

use hashbrown::HashMap;
use ipnet::IpNet;
use smallvec::SmallVec;

use self::globs::ByGlob;
pub(crate) use self::paths::ByPath;
use super::condition::{Accepted, Condition, Test};
use super::file::Scalar;
use super::pattern::Glob;
use crate::Attribute;
use crate::request::Facts;

/// Up to this many, trying each is quicker than looking up.
pub(super) const FEW: usize = 6;

pub(crate) type Candidates = SmallVec<u32, 16>;

/// Each condition is filed under one of its tests: the one that the fewest others share.
#[derive(Debug, Default)]
pub(crate) struct Index {
    always: Vec<u32>,
    filed: Option<Box<Filed>>,
}

#[derive(Debug, Default)]
struct Filed {
    by_value: Vec<(Attribute, ByGlob<Vec<u32>>)>,
    by_path: Option<ByPath>,
    /// A table for each length of prefix.
    by_network: Vec<(u8, HashMap<IpNet, Vec<u32>>)>,
}

impl Index {
    pub(crate) fn new<'a>(conditions: impl ExactSizeIterator<Item = &'a Condition> + Clone) -> Self {
        if conditions.len() <= FEW {
            return Self { always: (0..conditions.len() as u32).collect(), filed: None };
        }
        let entries = |test: &'a Test| test.written.values().map(|value| (&test.attribute, value));
        let mut sharers = HashMap::<_, usize>::new();
        for entry in conditions.clone().flat_map(|condition| &condition.tests).flat_map(entries) {
            *sharers.entry(entry).or_default() += 1;
        }

        let mut index = Self::default();
        for (number, condition) in (0..).zip(conditions) {
            let tests = condition.tests.iter().filter(|test| can_look_up(test));
            match tests.min_by_key(|test| entries(test).map(|entry| sharers[&entry]).max()) {
                Some(rarest) => index.filed.get_or_insert_default().insert(rarest, number),
                None => index.always.push(number),
            }
        }
        index
    }

    /// In order, the positions of every condition that matches, and perhaps of some that do not.
    #[inline]
    pub(crate) fn candidates<'a>(&'a self, facts: &Facts, found: &'a mut Candidates) -> &'a [u32] {
        self.candidates_for_any(std::slice::from_ref(facts), found)
    }

    #[inline]
    pub(crate) fn candidates_for_any<'a>(&'a self, all: &[Facts], found: &'a mut Candidates) -> &'a [u32] {
        let Some(filed) = &self.filed else { return &self.always };
        found.extend_from_slice_copy(&self.always);
        all.iter().for_each(|facts| filed.collect(facts, found));
        found.sort_unstable();
        found.dedup();
        found
    }
}

fn can_look_up(test: &Test) -> bool {
    let Accepted::Texts { globs, .. } = &test.accepted else { return true };
    !test.attribute.is_of_body() && globs.iter().all(|glob| !glob.literal_part().1.is_empty())
}

impl Filed {
    fn insert(&mut self, test: &Test, number: u32) {
        match &test.accepted {
            Accepted::Paths(paths) => {
                let by_path = self.by_path.get_or_insert_default();
                paths.patterns.iter().for_each(|pattern| by_path.insert(pattern, number));
            }
            Accepted::Texts { exact, globs } => {
                let table = entry_in(&mut self.by_value, &test.attribute);
                for glob in exact.iter().map(|text| Glob::new(text)).chain(globs.iter().cloned()) {
                    table.entry(&glob, test.attribute.ignores_case()).push(number);
                }
            }
            Accepted::Networks(_) => {
                for network in test.written.values().flat_map(|text| IpNet::parse(text)) {
                    let table = entry_in(&mut self.by_network, &network.prefix_len());
                    table.entry(network).or_default().push(number);
                }
            }
        }
    }

    fn collect(&self, facts: &Facts, found: &mut Candidates) {
        for (attribute, table) in &self.by_value {
            let mut values = facts.broad_values(attribute);
            values.sort_unstable();
            values.dedup();
            for value in values.iter() {
                table.visit(value, attribute.ignores_case(), |numbers| found.extend_from_slice_copy(numbers));
            }
        }
        if let Some(by_path) = &self.by_path {
            facts.path().readings().iter().for_each(|reading| by_path.collect(reading, found));
        }
        for (length, table) in &self.by_network {
            let network = facts.client().and_then(|address| IpNet::new(address, *length).ok());
            found.extend(
                network.and_then(|network| table.get(&network.trunc())).into_iter().flatten().copied(),
            );
        }
    }
}

/// For a list too short to be worth a map.
fn entry_in<'a, K: Clone + PartialEq, V: Default>(list: &'a mut Vec<(K, V)>, key: &K) -> &'a mut V {
    let position = list.iter().position(|(other, _)| other == key).unwrap_or_else(|| {
        // Most nodes of a tree of paths have one entry.
        list.reserve_exact(1);
        list.push((key.clone(), V::default()));
        list.len() - 1
    });
    &mut list[position].1
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use http::HeaderMap;

    use super::*;
    use crate::policy::condition::Matching;
    use crate::{Policy, Request};

    #[test]
    fn a_request_is_tried_on_one_of_many_conditions_whatever_their_shape() {
        for (condition, target, peer) in [
            ("path: '/{tenant}/rN/**'", "/acme/R77/x", "10.0.0.1"),
            ("path: '/files/**/rN/*'", "/files/a/b/r77/c", "10.0.0.1"),
            ("path: '/rN-*/x'", "/r77-beta/x", "10.0.0.1"),
            ("path: '/**/*.rN'", "/a/b.R77", "10.0.0.1"),
            ("host: '*.tN.example.com', method: GET", "/", "10.0.0.1"),
            ("'query:q': ['N-*', '*-N'], user_agent: '*'", "/?q=77-a", "10.0.0.1"),
            ("ip: [10.0.N.0/24, '2001:db8:N::/48']", "/", "10.0.77.9"),
            ("ip: [10.0.N.0/24, '2001:db8:N::/48']", "/", "2001:db8:77::9"),
        ] {
            let limit = |n: u8| {
                format!("  l{n}: {{rate: 1/s, when: {{{}}}}}\n", condition.replace('N', &n.to_string()))
            };
            let policy = Policy::from_yaml(&format!("limits:\n{}", String::from_iter((0..200).map(limit))));
            let headers = [(http::header::HOST, "a.T77.example.com"), (http::header::USER_AGENT, "curl")];
            let headers = HeaderMap::from_iter(headers.map(|(name, value)| (name, value.parse().unwrap())));
            let request = Request::of("GET", target, &headers).peer(peer.parse::<IpAddr>().unwrap());
            let policy = policy.unwrap();
            let facts = Facts::new(&policy, &request);
            assert_eq!(policy.index.candidates(&facts, &mut Candidates::new()), [77], "{condition}");
            assert!(policy.limits[77].when.matches(&facts, Matching::Broad), "{condition}");
        }
    }
}
