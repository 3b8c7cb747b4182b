//! Attribute values that the policy derives from others: a route's path, a key's account, an account's plan.

use std::collections::HashMap;

use tidegate::policy::file::{self, Conditions};
use tidegate::{Attribute, Policy};

use super::scope::Scope;

pub(super) struct Implications<'a> {
    routes_by_name: HashMap<&'a str, Scope<'a>>,
    accounts_by_key_id: HashMap<String, &'a str>,
    /// Only the accounts that the policy lists. `None` is an account with no plan.
    plans_by_account: HashMap<&'a str, Option<&'a str>>,
}

impl<'a> Implications<'a> {
    pub(super) fn new(policy: &'a Policy) -> Self {
        let file::PolicyFile { routes, accounts, .. } = policy.file();
        let route_names = policy.routes().iter().map(tidegate::policy::Route::name);
        let key_ids = (accounts.iter())
            .flat_map(|(name, account)| account.keys.iter().map(|key| (key.id_or_default(), name.as_str())));
        let plans = accounts
            .iter()
            .map(|(name, account)| (name.as_str(), account.plan.as_ref().map(|plan| plan.as_str())));
        Self {
            routes_by_name: route_names.zip(routes.iter().map(Scope::of_route)).collect(),
            accounts_by_key_id: key_ids.collect(),
            plans_by_account: plans.collect(),
        }
    }

    pub(super) fn build_scope(&self, conditions: &'a Conditions) -> Scope<'a> {
        self.extend_scope(Scope::of(conditions))
    }

    pub(super) fn extend_scope(&self, mut scope: Scope<'a>) -> Scope<'a> {
        use Attribute::{Account, ApiKey, Authenticated, Host, Method, Path, Plan, Route};
        for target in [Path, Method, Host] {
            let find_values = |name: &str| Some(self.routes_by_name.get(name)?.values(&target)?.to_vec());
            derive_values(&mut scope, &Route, &target, find_values);
        }
        derive_values(&mut scope, &ApiKey, &Account, |id| Some(vec![*self.accounts_by_key_id.get(id)?]));
        derive_values(&mut scope, &Account, &Plan, |name| Some(vec![(*self.plans_by_account.get(name)?)?]));
        if scope.tests_verified_attribute() {
            scope.imply(Authenticated, vec!["true"]);
        }
        scope
    }

    /// Whether the policy lists every account of `scope`, so that neither a database nor a token sets its plan.
    pub(super) fn lists_accounts(&self, scope: &Scope) -> bool {
        let is_listed = |name: &&str| self.plans_by_account.contains_key(name);
        scope.values(&Attribute::Account).is_some_and(|names| names.iter().all(is_listed))
    }
}

/// Implies the values of `target` if `find_values` knows them for every value of `source`.
fn derive_values<'a>(
    scope: &mut Scope<'a>,
    source: &Attribute,
    target: &Attribute,
    find_values: impl Fn(&str) -> Option<Vec<&'a str>>,
) {
    let derived: Option<Vec<_>> =
        scope.values(source).and_then(|values| values.iter().map(|value| find_values(value)).collect());
    if let Some(derived) = derived {
        scope.imply(target.clone(), derived.concat());
    }
}
