//! Emptying the cache, or a part of it, at an operator's word.

use http::Uri;

use super::Cache;
use super::page::Address;
use super::resource::{Readings, host_name};

/// A URL is whole, as `https://api.example.com/items`, or a path, which stands for that path on every host.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Purge<'a> {
    All,
    Route(&'a str),
    /// With any spelling of its path. Without a query, with any query too.
    Url(&'a str),
    /// Every URL that begins so, in any letter case.
    Prefix(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum PurgeError {
    #[error("No cached route has this name.")]
    UnknownRoute,
    #[error("Expected a path such as /items, or a URL such as https://api.example.com/items.")]
    BadUrl,
}

impl Cache {
    /// Returns how many responses were dropped. No fetch that began before this is stored after it.
    pub(crate) fn purge(&self, purge: Purge) -> Result<usize, PurgeError> {
        Ok(match purge {
            Purge::All => self.store.remove_where(|_| true),
            Purge::Route(name) => {
                let route = self.cached_routes().find(|route| route.name == name);
                let id = route.ok_or(PurgeError::UnknownRoute)?.id;
                self.store.remove_where(|address| address.route == id)
            }
            Purge::Url(url) => {
                let url = parse(url)?;
                let readings = Readings::of(url.path());
                self.purge_on_host(&url, |address| {
                    let query = address.target.split_once('?').map(|(_, query)| query);
                    url.query().is_none_or(|wanted| query == Some(wanted))
                        && readings.on(&address.host).any(|resource| resource == address.resource)
                })
            }
            Purge::Prefix(url) => {
                let url = parse(url)?;
                let prefix = url.path_and_query().map_or("/", http::uri::PathAndQuery::as_str);
                self.purge_on_host(&url, |address| {
                    address.target.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix))
                })
            }
        })
    }

    fn purge_on_host(&self, url: &Uri, matches: impl Fn(&Address) -> bool) -> usize {
        let host = url.host().map(|host| host_name(host.as_bytes()));
        let is_on_host = |address: &Address| host.as_ref().is_none_or(|host| *host == address.host);
        self.store.remove_where(|address| is_on_host(address) && matches(address))
    }
}

fn parse(url: &str) -> Result<Uri, PurgeError> {
    url.parse::<Uri>().ok().filter(|url| url.path().starts_with('/')).ok_or(PurgeError::BadUrl)
}
