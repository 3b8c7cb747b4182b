//! A policy as plain YAML values, so that parts can be left out or changed before the library reads it.

use std::path::{Path, PathBuf};

use anyhow::anyhow;
use indexmap::IndexMap;
use serde::Serialize;
use serde_json::Value;
use tidegate::{Attribute, Policy, Rate};

use super::written::node_of;

/// The sections that decisions rest on.
const DECIDING: [&str; 10] =
    ["region", "timezone", "identity", "networks", "routes", "limits", "plans", "accounts", "quotas", "cors"];

/// Sections that open a store or a file, or that name one of those.
const OPENING: [&str; 8] =
    ["listen", "upstream", "upstreams", "service", "admin", "store", "stores", "database"];

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub(crate) enum Node {
    Map(IndexMap<String, Node>),
    List(Vec<Node>),
    Scalar(Value),
}

impl Node {
    fn text(text: impl Into<String>) -> Self {
        Self::Scalar(text.into().into())
    }

    fn as_text(&self) -> Option<&str> {
        if let Self::Scalar(value) = self { value.as_str() } else { None }
    }

    fn map(&mut self) -> Option<&mut IndexMap<String, Self>> {
        if let Self::Map(map) = self { Some(map) } else { None }
    }

    fn at(&mut self, key: &str) -> Option<&mut Self> {
        self.map()?.get_mut(key)
    }

    /// The values of a map or a list.
    fn children(&mut self) -> Vec<&mut Self> {
        match self {
            Self::Map(map) => map.values_mut().collect(),
            Self::List(list) => list.iter_mut().collect(),
            Self::Scalar(_) => Vec::new(),
        }
    }

    fn under(&mut self, key: &str) -> Vec<&mut Self> {
        self.at(key).map(Self::children).unwrap_or_default()
    }

    fn remove(&mut self, keys: &[&str]) {
        self.map().into_iter().for_each(|map| map.retain(|key, _| !keys.contains(&key.as_str())));
    }

    /// Puts a variable in place of whatever may be a secret.
    fn hide_secrets(&mut self) {
        for (key, value) in self.map().into_iter().flatten() {
            let is_login = value.as_text().is_some_and(|text| text.contains(['@', '?']));
            if is_login || ["secret", "password", "token"].iter().any(|word| key.contains(word)) {
                *value = Self::text(format!("${{{}}}", key.to_ascii_uppercase()));
            }
        }
        self.children().into_iter().for_each(Self::hide_secrets);
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Document {
    /// What reports call it.
    pub(crate) name: String,
    file: Option<PathBuf>,
    root: Node,
    /// Its `identity` section, with no secrets.
    pub(crate) identity: IndexMap<String, Node>,
}

impl Document {
    pub(crate) fn read(path: &Path) -> anyhow::Result<Self> {
        // The policy's own reading has the better message, where it fails too.
        let (root, text) =
            Policy::read_as(path).or_else(|error| Policy::from_file_without_secrets(path).and(Err(error)))?;
        let mut document = Self {
            name: path.display().to_string(),
            file: Some(path.to_owned()),
            root: node_of(root, &text),
            identity: IndexMap::new(),
        };
        document.pare(path.parent().unwrap_or(path));
        Ok(document)
    }

    /// One limit for each address, as `serve --limit` has.
    pub(crate) fn of_limit(rate: Rate) -> Self {
        let within = |key: &str, node| Node::Map([(key.to_owned(), node)].into());
        let root = within("limits", within("default", Node::text(rate.to_string())));
        Self { name: rate.to_string(), file: None, root, identity: IndexMap::new() }
    }

    fn pare(&mut self, folder: &Path) {
        self.root.remove(&OPENING);
        // Any other stays unless it reads the environment, so that a misspelt section is still an error.
        let is_plain = |section: &Node| serde_json::to_string(section).is_ok_and(|text| !text.contains("${"));
        for sections in self.root.map().into_iter() {
            sections.retain(|key, section| DECIDING.contains(&key.as_str()) || is_plain(section));
        }
        let parts: [(_, &[_]); 3] = [
            ("routes", &["upstream", "cache"]),
            ("limits", &["store", "tolerance", "on_store_failure"]),
            ("accounts", &["keys"]),
        ];
        for (section, keys) in parts {
            self.root.under(section).into_iter().for_each(|part| part.remove(keys));
        }
        let Some(identity) = self.root.at("identity") else { return };
        let mut shown = identity.clone();
        shown.hide_secrets();
        self.identity = shown.map().cloned().unwrap_or_default();
        identity.remove(&["jwt", "introspection"]);
        if let Some(geoip) = identity.at("geoip") {
            let written = geoip.as_text().unwrap_or_default();
            if !written.starts_with("${") {
                *geoip = Node::text(folder.join(written).display().to_string());
            }
        }
    }

    pub(crate) fn policy(&self) -> anyhow::Result<Policy> {
        Policy::from_yaml(&serde_json::to_string_pretty(&self.root)?).map_err(|error| {
            // The file as it was written shows the line, unless it fails sooner for a part that was left out.
            let as_written =
                self.file.as_ref().and_then(|file| Policy::from_file_without_secrets(file).err());
            match as_written.filter(|other| {
                other.message() == error.message() || !other.message().contains("environment variable")
            }) {
                Some(error) => error.into(),
                None => anyhow!("{}: {}", self.name, error.message()),
            }
        })
    }

    pub(super) fn remove_limit(&mut self, name: &str) {
        for section in ["limits", "quotas"] {
            let limits = self.root.at(section).and_then(Node::map);
            limits.into_iter().for_each(|limits| limits.retain(|key, _| key.trim() != name));
        }
    }

    pub(super) fn remove_from_routes(&mut self, keys: &[&str]) {
        self.root.under("routes").into_iter().for_each(|route| route.remove(keys));
    }

    pub(super) fn remove_networks(&mut self) {
        self.root.remove(&["networks"]);
    }

    /// Has every limit read `attr:NAME` in place of the attribute NAME, so that it can be given as it was logged.
    pub(super) fn give_directly(&mut self, attribute: &Attribute) {
        let renamed = |name: &str| {
            name.parse()
                .is_ok_and(|named: Attribute| named == *attribute)
                .then(|| format!("attr:{attribute}"))
        };
        let rename_keys = |condition: Option<&mut Node>| {
            for map in condition.and_then(Node::map).into_iter() {
                *map = map.drain(..).map(|(key, values)| (renamed(&key).unwrap_or(key), values)).collect();
            }
        };
        for section in ["limits", "quotas"] {
            for limit in self.root.under(section) {
                rename_keys(limit.at("when"));
                rename_keys(limit.at("unless"));
                limit.under("overrides").into_iter().for_each(|terms| rename_keys(terms.at("when")));
                let Some(by) = limit.at("by") else { continue };
                for name in if by.as_text().is_some() { vec![by] } else { by.children() } {
                    if let Some(other) = name.as_text().and_then(renamed) {
                        *name = Node::text(other);
                    }
                }
            }
        }
    }

    /// The same policy with one algorithm for every rate.
    pub(crate) fn with_algorithm(&self, algorithm: &str) -> Self {
        let misplaced: &[_] = match algorithm {
            "token-bucket" => &["algorithm", "queue"],
            "leaky-bucket" => &["algorithm", "burst", "wait"],
            _ => &["algorithm", "burst", "wait", "queue"],
        };
        let mut changed = Self { name: algorithm.to_owned(), file: None, ..self.clone() };
        for limit in changed.root.under("limits") {
            if limit.map().is_none() {
                *limit = Node::Map([("rate".to_owned(), limit.clone())].into());
            }
            if limit.at("rate").is_some() {
                limit.remove(misplaced);
                limit.under("overrides").into_iter().for_each(|terms| terms.remove(misplaced));
                limit.map().and_then(|map| map.insert("algorithm".to_owned(), Node::text(algorithm)));
            }
        }
        changed
    }
}
