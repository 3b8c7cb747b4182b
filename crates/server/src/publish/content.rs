//! What the page says of a policy.

use http::header::AUTHORIZATION;
use tidegate::policy::file::{self, Auth, List};
use tidegate::policy::{Offer, Route};
use tidegate::{Identity, Policy};

use super::headers;
use super::page::{Block, Line, Page, Section, code, prose};
use super::usage::BURST;
use super::words;

const SNIPPETS: [(&str, &str, &str); 4] = [
    ("curl", "bash", include_str!("retry/retry.sh")),
    ("Python", "python", include_str!("retry/retry.py")),
    ("JavaScript", "javascript", include_str!("retry/retry.js")),
    ("Rust", "rust", include_str!("retry/retry.rs")),
];

impl Page {
    pub(crate) fn of(policy: &Policy) -> Self {
        let consumers = &policy.file().consumers;
        let mut introduction: Vec<_> = match &consumers.introduction {
            Some(text) => text.split("\n\n").map(|paragraph| paragraph.trim().into()).collect(),
            None => vec!["How much you can call this API, and what to do when you reach a limit.".into()],
        };
        introduction.extend(consumers.base_url.as_ref().map(|url| format!("Base URL: {}", code(url)).into()));
        let sections = [
            ("limits", "Limits", limits(policy)),
            ("authentication", "Authentication", authentication(policy)),
            ("routes", "Routes", routes(policy)),
            ("usage", "Your usage", usage(policy)),
            ("headers", "Headers", headers::headers(policy)),
            ("refusals", "Refusals", headers::refusals(has_credentials(policy))),
            ("retrying", "Retrying", retrying()),
        ];
        let sections = sections.into_iter().filter(|(.., blocks)| !blocks.is_empty());
        Self {
            title: consumers.title.as_ref().map_or("API limits", |title| title.as_str()).into(),
            introduction,
            sections: sections.map(|(id, title, blocks)| Section { id, title, blocks }).collect(),
        }
    }
}

fn has_credentials(policy: &Policy) -> bool {
    policy.credential_headers().next().is_some()
}

fn limits(policy: &Policy) -> Vec<Block> {
    let mut blocks = vec![Block::text(
        "A request must fit every limit that applies to it. It counts as one unit unless this page says otherwise.",
    )];
    if has_credentials(policy) {
        let plans = policy.plan_names();
        let otherwise = if plans.is_empty() { "With a credential" } else { "With a credential but no plan" };
        for plan in plans.into_iter().map(Some).chain([None]) {
            let mut identity = Identity::default();
            (identity.plan, identity.has_plans_scopes) = (plan.map(str::to_owned), true);
            let title = plan.map_or(otherwise.to_owned(), |plan| format!("The {plan} plan"));
            blocks.push(Block::Heading { line: title.into() });
            let scopes = Vec::from_iter(policy.scopes(&identity).map(code)).join(", ");
            blocks.extend((!scopes.is_empty()).then(|| Block::text(format!("Scopes: {scopes}"))));
            blocks.push(offers(policy, Some(&identity)));
        }
        blocks.push(Block::Heading { line: "Without a credential".into() });
    }
    blocks.push(offers(policy, None));
    blocks
}

fn offers(policy: &Policy, identity: Option<&Identity>) -> Block {
    let currency = policy.file().consumers.currency.as_ref().map(|currency| currency.as_str());
    let mut rows = Vec::new();
    for Offer { limit, when, unless, cases, .. } in policy.offers(identity) {
        for (position, (case, terms)) in cases.iter().enumerate() {
            let mut scope = match [&*when, case].concat() {
                all if !all.is_empty() => format!("Requests where {}", words::condition(&all)),
                _ => "All requests".to_owned(),
            };
            if position > 0 {
                scope = scope.replacen("All requests", "All other requests", 1).replacen(
                    "Requests",
                    "Other requests",
                    1,
                );
            }
            if !unless.is_empty() {
                scope += &format!(", unless {}", words::condition(&unless));
            }
            let details = terms.map(|terms| words::details(limit, terms, currency).join(" "));
            let scope = format!("{scope}. Counted {}.", words::counted(limit, identity.is_some()));
            let cells = [words::allowance(*terms), code(limit.name()), scope, details.unwrap_or_default()];
            rows.push(cells.map(Line::from).into());
        }
    }
    match rows.is_empty() {
        true => Block::text("No limits are published for these callers."),
        false => Block::Table { columns: &["Allowance", "Name", "Applies to", "How it works"], rows },
    }
}

/// A header for each kind of credential, with a variable for its value.
fn credentials(policy: &Policy) -> impl Iterator<Item = (&'static str, String)> {
    let key = policy.file().key_header().map(|header| match header == AUTHORIZATION {
        true => ("an API key", "Authorization: Bearer $API_KEY".to_owned()),
        false => ("an API key", format!("{header}: $API_KEY")),
    });
    let token = ("an OAuth access token", "Authorization: Bearer $TOKEN".to_owned());
    key.into_iter().chain(policy.file().takes_tokens().then_some(token))
}

fn authentication(policy: &Policy) -> Vec<Block> {
    let ways = credentials(policy).map(|(kind, header)| format!("{kind} as {}", code(&header)));
    let ways = Vec::from_iter(ways).join(", or ");
    let mut blocks = Vec::from_iter((!ways.is_empty()).then(|| Block::text(format!("Send {ways}."))));
    if let Some(name) = policy.file().identity.api_key.as_ref().and_then(|key| key.query.as_ref()) {
        let name = code(name);
        blocks.push(Block::text(format!(
            "A key can also go in the query parameter {name}, but URLs end up in logs."
        )));
    }
    if policy.limits().iter().any(|limit| limit.is_quota() && !limit.is_private()) {
        blocks.push(Block::text(
            "A request that counts against a quota needs one, unless its route says otherwise.",
        ));
    }
    blocks
}

fn routes(policy: &Policy) -> Vec<Block> {
    let public = policy.routes().iter().zip(&policy.file().routes).filter(|(route, _)| !route.is_private());
    let rows: Vec<_> = public.map(|(route, written)| route_row(policy, route, written)).collect();
    if rows.is_empty() {
        return Vec::new();
    }
    let lead = "A request takes the first route that fits. `*` and `{name}` stand for one segment, and `**` for any number.";
    vec![Block::text(prose(lead)), Block::Table { columns: &["Requests", "Name", "Access", "Cost"], rows }]
}

fn route_row(policy: &Policy, route: &Route, written: &file::Route) -> Vec<Line> {
    let either = |list: &Option<List<String>>| {
        list.as_ref().map(|all| words::either(all.values().map(String::as_str)))
    };
    let path = either(&written.path).unwrap_or("Any path".to_owned());
    let host = either(&written.host).map(|host| format!("on {host}"));
    let requests = Vec::from_iter(either(&written.method).into_iter().chain([path]).chain(host)).join(" ");
    let permission = route.permission();
    let mut access = match permission.auth {
        Some(Auth::Required) => "Needs a credential",
        Some(Auth::Optional) => "A credential is optional",
        Some(Auth::None) => "Open to anyone",
        None => "No special permission",
    }
    .to_owned();
    if !permission.scopes.is_empty() {
        let scopes = Vec::from_iter(permission.scopes.iter().map(|scope| code(scope)));
        access += &format!(", with {}", tidegate::words::scopes(&scopes));
    }
    match policy.file().filter_public_plans(&permission.plans) {
        _ if permission.plans.is_empty() => {}
        plans if plans.is_empty() => access += ", on selected plans",
        plans => access += &format!(", on the plan {}", words::either(plans.into_iter())),
    }
    [requests, code(route.name()), access, words::route_cost(route)].map(Line::from).into()
}

fn usage(policy: &Policy) -> Vec<Block> {
    let Some(path) = &policy.published().usage_path else { return Vec::new() };
    let quoted = |text: &str| shlex::try_quote(text).unwrap_or_default().into_owned();
    let url = match policy.file().consumers.base() {
        "" => format!("\"$BASE_URL\"{}", quoted(path)),
        base => quoted(&format!("{base}{path}")),
    };
    let header = credentials(policy).next().and_then(|(_, header)| {
        let (name, value) = header.split_once(':')?;
        Some(format!("-H \"{}:{value}\" ", name.replace('$', "\\$").replace('`', "\\`")))
    });
    let lead = format!(
        "{} shows what you have left of each limit and quota, as JSON. It spends nothing, and works while you are \
         being refused. You can ask once a second, in bursts of up to {BURST}.",
        code(&format!("GET {path}"))
    );
    let source = format!("curl {}{url}\n", header.unwrap_or_default());
    vec![Block::text(lead), Block::Code { title: None, language: "bash", source }]
}

fn retrying() -> Vec<Block> {
    let lead = "Wait for as long as `Retry-After` says, and a random time more that grows with each attempt, so that \
        clients do not all return at once. This code gives up after six attempts, when there is no `Retry-After`, or \
        when the wait is over five minutes. A 503 can follow work already begun, so repeat only what is safe to repeat.";
    let snippet = |(title, language, source): (_, _, &str)| Block::Code {
        title: Some(title),
        language,
        source: source.to_owned(),
    };
    [Block::text(prose(lead))].into_iter().chain(SNIPPETS.map(snippet)).collect()
}
