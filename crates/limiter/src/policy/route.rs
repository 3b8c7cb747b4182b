//! Routes, and finding a request's.

use smallvec::SmallVec;

use super::condition::{Condition, Matching};
use super::error::Mistake;
use super::file;
use super::index::{Candidates, Index};
use super::permission::Permission;
use crate::request::Facts;
use crate::{Attribute, Policy, Request};

#[derive(Debug)]
pub struct Route {
    name: String,
    is_private: bool,
    pub(crate) condition: Condition,
    pub(crate) cost: u64,
    pub(crate) permission: Permission,
}

impl Route {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn condition(&self) -> &Condition {
        &self.condition
    }

    /// Whether it is left out of the consumers' page.
    pub fn is_private(&self) -> bool {
        self.is_private
    }

    pub fn cost(&self) -> u64 {
        self.cost
    }

    pub fn permission(&self) -> &Permission {
        &self.permission
    }
}

/// A route's position, and the reading of the path that takes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taken {
    pub(crate) route: usize,
    pub(crate) reading: usize,
}

#[derive(Debug)]
pub(crate) struct Routes {
    pub(crate) all: Vec<Route>,
    index: Index,
    pub(crate) has_permissions: bool,
}

impl Routes {
    pub(crate) fn new(written: &[file::Route]) -> Result<Self, Mistake> {
        let mut names = hashbrown::HashSet::new();
        let mut all = Vec::new();
        for (number, route) in (1..).zip(written) {
            let name = route
                .name
                .as_ref()
                .map_or_else(|| format!("route-{number}"), |name| name.as_str().to_owned());
            if !names.insert(name.clone()) {
                let place = route.name.as_ref().map(|name| name.place).unwrap_or_default();
                return Mistake::at(
                    place,
                    format!("two routes are named `{name}`; one route's `path` can be a list"),
                );
            }
            let keys = [
                (Attribute::Method, &route.method),
                (Attribute::Host, &route.host),
                (Attribute::Path, &route.path),
            ];
            let condition =
                Condition::of(keys.into_iter().filter_map(|(key, values)| Some((key, values.as_ref()?))))?;
            let (cost, permission) = (route.cost.map_or(1, |cost| *cost), Permission::new(route)?);
            let is_private = route.private.is_some_and(|set| *set);
            all.push(Route { name, is_private, condition, cost, permission });
        }
        let has_permissions = all.iter().any(|route| route.permission.auth.is_some());
        Ok(Self { index: Index::new(all.iter().map(Route::condition)), all, has_permissions })
    }

    /// Every route that some server could take the request for, and whether it surely takes one of them.
    /// `/PUBLIC/x` is for `/public/**` to one server, and for the route after that to another.
    pub(crate) fn possible(&self, facts: &Facts) -> (SmallVec<&Route, 2>, bool) {
        let (mut found, mut possible) = (Candidates::new(), SmallVec::new());
        for route in self.index.candidates(facts, &mut found).iter().map(|number| &self.all[*number as usize])
        {
            if route.condition.matches(facts, Matching::Broad) {
                possible.push(route);
                if route.condition.matches(facts, Matching::Strict) {
                    return (possible, true);
                }
            }
        }
        (possible, false)
    }

    /// The first route for each reading of the path. Nearly every path has one reading.
    pub(crate) fn find(&self, facts: &Facts) -> SmallVec<Taken, 1> {
        let mut found = Candidates::new();
        let candidates = self.index.candidates(facts, &mut found);
        let first_for = |reading| {
            let mut routes = candidates.iter().map(|number| *number as usize);
            let route =
                routes.find(|route| self.all[*route].condition.matches(facts, Matching::Reading(reading)))?;
            Some(Taken { route, reading })
        };
        (0..facts.path().readings().len()).filter_map(first_for).collect()
    }
}

impl Policy {
    /// Whether a request takes its route however a server reads its path. Only then may the route's `cache` apply.
    #[doc(hidden)]
    pub fn is_route_certain(&self, request: &Request) -> bool {
        let mut facts = Facts::new(self, request);
        facts.find_route();
        facts.is_route_certain()
    }
}
