//! The cache's logic, on tokio's paused clock.

mod filling;
mod operating;
mod rules;
mod storing;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, StatusCode};
use tidegate::Policy;

use super::body::StoredBody;
use super::entry::{Description, Entry};
use super::key::digest_of;
use super::page::{Address, Query};
use super::resource::resource;
use super::store::{Boarding, Errand, Ticket};
use super::terms::{Defaults, Terms};
use super::{Cache, Settings};

const FRESH: &str = "cache-control: max-age=60";

/// One to a line.
fn headers(lines: &str) -> HeaderMap {
    let fields = lines.lines().map(|line| line.split_once(": ").unwrap());
    fields
        .map(|(name, value)| (name.parse::<HeaderName>().unwrap(), value.as_bytes().try_into().unwrap()))
        .collect()
}

fn policy(more: &str) -> Policy {
    let routes = "routes: [{name: a, path: /a/**, cache: true}, {name: b, path: /b/**, cache: true}]";
    Policy::from_yaml(&format!("upstream: http://127.0.0.1:1\n{routes}\n{more}")).unwrap()
}

fn cache(more: &str) -> Cache {
    Cache::new(Settings::read(&policy(more)).unwrap(), None)
}

fn describe(response: &str) -> Description {
    let response = headers(response);
    let terms = Terms::of(StatusCode::OK, &response, false, Defaults::default()).unwrap();
    Description::new(StatusCode::OK, &response, terms, &HeaderMap::new())
}

/// Each host is requested by a client of its own.
fn get_client(url: &str) -> u64 {
    digest_of(url.split('/').next().unwrap()) as u64
}

fn read_body(entry: &Entry) -> Bytes {
    entry.body.read_from(0).take_chunk()
}

fn query<'a>(url: &str, headers: &'a HeaderMap) -> Query<'a> {
    Query { key: digest_of(url), headers, client: get_client(url), has_credentials: false, refresh_age: None }
}

/// A URL here is a host and a target, such as `x/a/1`.
impl Cache {
    fn board(&self, url: &str, errand: Errand) -> Boarding {
        let (host, target) = url.split_at(url.find('/').unwrap());
        let route = self.routes[usize::from(target.starts_with("/b"))].as_ref().unwrap().id;
        let resource = resource(host, target.split('?').next().unwrap());
        let address = Address { route, host: host.into(), target: target.into(), resource };
        self.store.board(&query(url, &HeaderMap::new()), address, errand, Default::default())
    }

    fn ticket(&self, url: &str) -> Ticket {
        match self.board(url, Errand::Miss) {
            Boarding::Fetch(ticket, _) => ticket,
            other => panic!("{other:?}"),
        }
    }

    fn land(&self, ticket: &Ticket, response: &str, body: &str) {
        let about = describe(response);
        let share = self.store.reserve(about.weight()).unwrap();
        let body = StoredBody::new(body.to_owned().into(), self.store.reserve(body.len()).unwrap());
        ticket.store(Entry::new(about, body, ticket.fetch, share), &HeaderMap::new());
    }

    fn put(&self, url: &str) {
        self.land(&self.ticket(url), FRESH, "");
    }

    fn get(&self, url: &str) -> Option<Arc<Entry>> {
        self.store.find(&query(url, &HeaderMap::new()))
    }
}
