//! Overrides that an earlier one shadows through an implied value, such as an account's plan or a route's path.

use std::collections::HashMap;

use tidegate::policy::Limit;
use tidegate::policy::file::Conditions;
use tidegate::words::printable;
use tidegate::{Attribute, Policy};

use super::implications::Implications;
use super::scope::Scope;
use super::warnings::Warning;

pub(super) fn find_shadowed_overrides<'a>(
    policy: &'a Policy,
    implications: &Implications<'a>,
) -> Vec<Warning> {
    let file = policy.file();
    let of_limits =
        file.limits.values().map(|limit| Vec::from_iter(limit.overrides.iter().map(|it| &it.when)));
    let of_quotas =
        file.quotas.values().map(|quota| Vec::from_iter(quota.overrides.iter().map(|it| &it.when)));
    let limits = policy.limits().iter().zip(of_limits.chain(of_quotas));
    limits.flat_map(|(limit, overrides)| check_limit(limit, &overrides, implications)).collect()
}

fn check_limit<'a>(
    limit: &Limit,
    overrides: &[&'a Conditions],
    implications: &Implications<'a>,
) -> Vec<Warning> {
    let scopes = Vec::from_iter(overrides.iter().map(|conditions| implications.build_scope(conditions)));
    let mut indexes_by_attribute = HashMap::<&Attribute, Vec<usize>>::new();
    for (index, conditions) in overrides.iter().enumerate() {
        conditions
            .keys()
            .for_each(|attribute| indexes_by_attribute.entry(&attribute.value).or_default().push(index));
    }
    let find_location = |index: usize| Some(overrides[index].keys().next()?.place);
    let check_override = |index: usize| {
        let list_earlier = |attribute: &Attribute| {
            let indexes = indexes_by_attribute.get(attribute).map_or(&[][..], Vec::as_slice);
            indexes.iter().copied().take_while(move |earlier| *earlier < index)
        };
        let candidates = scopes[index].implied_attributes().flat_map(list_earlier);
        let (earlier_index, requests) = match candidates.filter(|it| scopes[*it].covers(&scopes[index])).min()
        {
            Some(earlier) => (earlier, "these requests first".to_owned()),
            None => list_earlier(&Attribute::Plan).find_map(|earlier| {
                Some((earlier, describe_shadowed_client(&scopes[earlier], &scopes[index], implications)?))
            })?,
        };
        // An override that is shadowed without implied values already has a warning.
        let written_scope = Scope::of(overrides[index]);
        if scopes[..index].iter().any(|earlier| earlier.covers(&written_scope)) {
            return None;
        }
        let message = format!(
            "the override on line {} matches {requests}\nit applies when {}; move this one above it",
            find_location(earlier_index)?.line,
            limit.tiers()[earlier_index].condition()
        );
        Some((find_location(index)?, message))
    };
    (0..overrides.len()).filter_map(check_override).collect()
}

/// Describes an account or key of `later` whose requests `by_plan` matches, or can match if its plan is not in
/// the policy.
fn describe_shadowed_client<'a>(
    by_plan: &Scope<'a>,
    later: &Scope<'a>,
    implications: &Implications<'a>,
) -> Option<String> {
    let (attribute, clients) = [Attribute::ApiKey, Attribute::Account]
        .into_iter()
        .find_map(|it| later.values(&it).map(|all| (it, all)))?;
    let plan = by_plan.values(&Attribute::Plan)?[0];
    clients.iter().find_map(|client| {
        let mut scope = implications.extend_scope(later.narrow_to(&attribute, client));
        let is_plan_known = implications.lists_accounts(&scope);
        if !is_plan_known {
            scope.imply(Attribute::Plan, vec![plan]);
        }
        let condition = if is_plan_known { "" } else { ", if it is on that override's plan" };
        by_plan.covers(&scope).then(|| format!("{attribute} `{}` first{condition}", printable(client)))
    })
}
