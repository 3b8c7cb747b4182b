//! envoyproxy/ratelimit's configuration files, as limits of the policy and a tree that leads to them.

mod load;
mod name;
mod tree;
mod written;

use std::path::PathBuf;

use hashbrown::HashMap;

use self::tree::Node;
pub(crate) use self::tree::Values;

#[derive(Debug, Default)]
pub(crate) struct Domains {
    roots: HashMap<String, Node>,
    /// In the order of their limits, which follow the policy's own.
    leaves: Vec<Leaf>,
    /// How many limits the policy has of its own.
    pub(crate) first_limit: usize,
    /// The files that were read, and the folders in which a new one would be.
    pub(super) paths: Vec<PathBuf>,
}

/// What a file says of a limit besides its rate.
#[derive(Debug)]
pub(crate) struct Leaf {
    /// Its position among the policy's limits.
    pub(crate) limit: usize,
    /// May be empty, and need not be unique.
    pub(crate) name: String,
    pub(crate) replaces: Vec<String>,
    pub(crate) is_quota: bool,
}

impl Domains {
    pub(crate) fn is_empty(&self) -> bool {
        self.roots.is_empty()
    }

    pub(crate) fn has(&self, domain: &str) -> bool {
        self.roots.contains_key(domain)
    }

    /// The limit at the end of `entries`, and the values among them that tell its counters apart.
    pub(crate) fn find<'a>(
        &self,
        domain: &str,
        entries: &[(&'a str, &'a str)],
    ) -> Option<(&Leaf, Values<'a>)> {
        let (node, values) = self.roots.get(domain)?.descend(entries)?;
        Some((&self.leaves[node.leaf?], values))
    }

    /// `None` if that limit is not from one of the files.
    pub(crate) fn leaf_of(&self, limit: usize) -> Option<&Leaf> {
        self.leaves.get(limit.checked_sub(self.first_limit)?)
    }
}
