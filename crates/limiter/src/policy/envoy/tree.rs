//! Which of a file's descriptors an entry leads to: its exact value, else the first wildcard, else its bare key.

use hashbrown::HashMap;
use smallvec::SmallVec;

use crate::policy::pattern::Glob;

pub(crate) type Values<'a> = SmallVec<&'a str, 4>;

#[derive(Debug, Default)]
pub(super) struct Node {
    pub(super) leaf: Option<usize>,
    pub(super) varies: Varies,
    /// In the file's order. The fields below hold positions in it.
    children: Vec<Node>,
    by_key: HashMap<String, Choices>,
    /// Those with a wildcard in the key itself, and their patterns for the key and the value.
    key_patterns: Vec<(usize, Glob, Glob)>,
}

/// What of the entry that leads to a node has a counter for each of its values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Varies {
    #[default]
    Nothing,
    Value,
    KeyAndValue,
}

/// The children that have one key.
#[derive(Debug, Default)]
struct Choices {
    exact: HashMap<String, usize>,
    /// Wildcards by the text before their first `*`, so that few are tried however many there are.
    by_prefix: HashMap<Box<[u8]>, Vec<(usize, Glob)>>,
    prefix_lengths: Vec<usize>,
    bare: Option<usize>,
}

impl Node {
    /// An empty `value` stands for any.
    pub(super) fn add(&mut self, key: &str, value: &str, child: Self) {
        let position = self.children.len();
        self.children.push(child);
        let choices = self.by_key.entry_ref(key).or_default();
        match value {
            "" => choices.bare = Some(position),
            _ => drop(choices.exact.insert(value.to_owned(), position)),
        }
        if key.contains('*') {
            let value = if value.is_empty() { "*" } else { value };
            self.key_patterns.push((position, Glob::new(key.as_bytes()), Glob::new(value.as_bytes())));
        } else if let Some((prefix, _)) = value.split_once('*') {
            let wildcards = choices.by_prefix.entry(prefix.as_bytes().into()).or_default();
            wildcards.push((position, Glob::new(value.as_bytes())));
            if !choices.prefix_lengths.contains(&prefix.len()) {
                choices.prefix_lengths.push(prefix.len());
            }
        }
    }

    /// A choice is never taken back, even if it leads nowhere and another would have.
    pub(super) fn descend<'a>(&self, entries: &[(&'a str, &'a str)]) -> Option<(&Self, Values<'a>)> {
        let (mut node, mut values) = (self, Values::new());
        for &(key, value) in entries {
            node = &node.children[node.choose(key, value)?];
            match node.varies {
                Varies::Nothing => {}
                Varies::Value => values.push(value),
                Varies::KeyAndValue => values.extend([key, value]),
            }
        }
        Some((node, values))
    }

    fn choose(&self, key: &str, value: &str) -> Option<usize> {
        let choices = self.by_key.get(key);
        if let Some(position) = choices.and_then(|choices| choices.exact.get(value)) {
            return Some(*position);
        }
        let by_key_pattern = self.key_patterns.iter().find(|(_, keys, values)| {
            keys.matches(key.as_bytes(), false) && values.matches(value.as_bytes(), false)
        });
        let by_value_pattern = choices.and_then(|choices| choices.first_wildcard(value.as_bytes()));
        let wildcard =
            by_key_pattern.map(|(position, ..)| *position).into_iter().chain(by_value_pattern).min();
        wildcard.or(choices.and_then(|choices| choices.bare))
    }
}

impl Choices {
    fn first_wildcard(&self, value: &[u8]) -> Option<usize> {
        let candidates =
            self.prefix_lengths.iter().filter_map(|length| self.by_prefix.get(value.get(..*length)?));
        let matches = candidates.filter_map(|all| all.iter().find(|(_, glob)| glob.matches(value, false)));
        matches.map(|(position, _)| *position).min()
    }
}
