//! `tidegate explain`

use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;

use clap::Args;
use http::header::{CONTENT_TYPE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};
use tidegate::policy::file::Scalar;
use tidegate::policy::{Limit, Route};
use tidegate::words::{counted, number};
use tidegate::{Explanation, Identity, Policy, Reason, Request};

use super::output::print;
use super::{WrongUsage, words};
use crate::gateway::ServerUrl;
use crate::{access, audit};

/// Reserved for documentation, so that it stands for a stranger.
const STRANGER: IpAddr = IpAddr::V4(Ipv4Addr::new(203, 0, 113, 1));
const PASSED_SHOWN: usize = 30;

/// Show the route, identity and limits that a request would meet, and why. Nothing is sent
#[derive(Debug, Args)]
pub(super) struct Explain {
    /// The policy file
    #[arg(short, long, value_name = "FILE")]
    config: PathBuf,

    /// The request's method
    #[arg(short = 'X', long, default_value = "GET", value_parser = Method::parse)]
    method: Method,

    /// A header, such as 'X-Api-Key: abc'. May be given more than once
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,

    /// The request's body, for `form:` and `json:`
    #[arg(short, long, value_name = "BODY")]
    data: Option<String>,

    #[command(flatten)]
    caller: Caller,

    /// The address that connects to the gateway
    #[arg(long, value_name = "ADDR", default_value_t = STRANGER)]
    ip: IpAddr,

    /// List every limit that does not apply, however many there are
    #[arg(long)]
    all: bool,

    /// A URL, or a path such as '/search?q=tides'
    url: String,
}

/// Who the request's credential is taken to be, since no database or provider is asked.
#[derive(Debug, Default, PartialEq, Args)]
struct Caller {
    /// The caller's account
    #[arg(long, value_name = "ID")]
    account: Option<String>,

    /// The caller's plan [default: that of the account, if the policy lists it]
    #[arg(long, value_name = "NAME")]
    plan: Option<String>,

    /// The user that the caller's token names
    #[arg(long, value_name = "ID")]
    user: Option<String>,

    /// The app that the caller's token names
    #[arg(long, value_name = "ID")]
    app: Option<String>,

    /// A scope of the caller's credential. May be given more than once [default: its plan's]
    #[arg(long = "scope", value_name = "SCOPE")]
    scopes: Vec<String>,
}

impl Caller {
    fn identity(&self, policy: &Policy) -> Option<Identity> {
        let listed =
            policy.file().accounts.iter().find(|(name, _)| Some(name.as_str()) == self.account.as_deref());
        let listed_plan = listed.and_then(|(_, account)| Some(account.plan.as_ref()?.as_str().to_owned()));
        let mut identity = Identity::default();
        (identity.account, identity.plan) = (self.account.clone(), self.plan.clone().or(listed_plan));
        (identity.user, identity.app) = (self.user.clone(), self.app.clone());
        (identity.scopes, identity.has_plans_scopes) = (self.scopes.clone(), self.scopes.is_empty());
        (*self != Self::default()).then_some(identity)
    }
}

impl Explain {
    pub(super) fn run(self) -> anyhow::Result<()> {
        let (uri, headers) = self.request()?;
        let policy = Policy::from_file(&self.config)?;
        audit::validate(&policy)?;
        let target = format!("{}?{}", uri.path(), uri.query().unwrap_or_default());
        let request = Request::of(self.method.as_str(), &target, &headers).peer(self.ip);
        let identity = self.caller.identity(&policy).or(access::listed_holder(&policy, &request)?);
        let request = request.identity(identity.as_ref());
        let explanation =
            policy.explain(&request.body(self.data.as_deref().unwrap_or_default().as_bytes(), true));

        let mut lines = vec![format!("request:  {} {}", self.method, uri.path())];
        lines.extend(destination(&policy, &explanation));
        lines.push(format!("client:   {}", explanation.client.unwrap_or(self.ip)));
        lines.extend(explanation.notes.iter().map(|note| format!("          {note}")));
        lines.extend(caller(&policy, identity.as_ref(), &headers));
        lines.extend(explanation.bar.iter().map(|bar| format!("access:   {}", words::bar(bar))));

        let (passed, met): (Vec<_>, Vec<_>) =
            explanation.limits.iter().partition(|(_, reason)| matches!(reason, Reason::Passes(_)));
        lines.push(format!(
            "\nMeets {}{}",
            counted(met.len(), "limit"),
            if met.is_empty() { "." } else { ":" }
        ));
        lines.extend(met.iter().map(|(limit, reason)| describe(&policy, limit, reason)));
        if !passed.is_empty() {
            let shown = if self.all { passed.len() } else { passed.len().min(PASSED_SHOWN) };
            lines.push(format!("\nDoes not meet {}:", counted(passed.len(), "limit")));
            lines.extend(passed[..shown].iter().map(|(limit, reason)| describe(&policy, limit, reason)));
            let more = passed.len() - shown;
            lines.extend((more > 0).then(|| format!("  and {more} more; --all lists them")));
        }
        print(&lines)
    }

    /// Parsed here because clap would repeat a bad value, which may hold a credential.
    fn request(&self) -> Result<(Uri, HeaderMap), WrongUsage> {
        let is_whole =
            self.url.starts_with('/') || self.url.split('?').next().is_some_and(|url| url.contains("://"));
        let uri = if is_whole { self.url.parse::<Uri>() } else { format!("http://{}", self.url).parse() };
        let uri =
            uri.map_err(|error| WrongUsage(format!("expected a URL or a path such as /search: {error}")))?;
        let mut headers = HeaderMap::new();
        for header in &self.headers {
            let wrong = |reason: &str| WrongUsage(format!("invalid value for '-H': {reason}"));
            let (name, value) = header.split_once(':').ok_or_else(|| wrong("write it as 'Name: value'"))?;
            let name = HeaderName::parse(name).map_err(|reason| wrong(&reason))?;
            let value = HeaderValue::parse(value).map_err(|reason| wrong(&reason))?;
            headers.try_append(name, value).map_err(|_| wrong("there are too many headers"))?;
        }
        if let Some(host) = uri.host().and_then(|host| HeaderValue::from_str(host).ok()) {
            headers.entry(HOST).or_insert(host);
        }
        if let Some(data) = &self.data {
            let is_json = data.trim_start().starts_with(['{', '[']);
            let kind = if is_json { "application/json" } else { "application/x-www-form-urlencoded" };
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        }
        Ok((uri, headers))
    }
}

fn caller(policy: &Policy, identity: Option<&Identity>, headers: &HeaderMap) -> Option<String> {
    let Some(identity) = identity else {
        policy.credential_headers().find(|header| headers.contains_key(header))?;
        return Some(String::from(
            "caller:   anonymous, since only keys that the policy lists are checked here; say whose it is with --account or --user",
        ));
    };
    let scopes = Some(Vec::from_iter(policy.scopes(identity)).join(" ")).filter(|scopes| !scopes.is_empty());
    let Identity { account, plan, user, app, .. } = identity;
    let known = [("account", account), ("plan", plan), ("user", user), ("app", app), ("scopes", &scopes)];
    let known = known.into_iter().filter_map(|(name, value)| Some(format!("{name} {}", value.as_ref()?)));
    Some(format!("caller:   {}", Vec::from_iter(known).join(", ")))
}

fn destination(policy: &Policy, explanation: &Explanation) -> Vec<String> {
    let describe = |route: &Route| match route.condition() {
        any if any.is_empty() => format!("{} (matches every request)", route.name()),
        condition => format!("{} ({condition})", route.name()),
    };
    let (file, taken) = (policy.file(), explanation.routes.first());
    let mut lines = vec![format!("route:    {}", taken.map_or("none".to_owned(), |route| describe(route)))];
    let demand = taken.and_then(|route| words::permission(route.permission()));
    lines.extend(demand.map(|demand| format!("          {demand}")));
    let others = explanation.routes.iter().skip(1);
    lines.extend(
        others.map(|route| format!("          servers could also read this path as {}", describe(route))),
    );

    let position =
        policy.routes().iter().position(|route| taken.is_some_and(|taken| taken.name() == route.name()));
    let upstream = position.and_then(|route| file.routes[route].upstream.as_ref()).or(file.upstream.as_ref());
    let shown = |url: &String| ServerUrl::parse(url).map_or_else(str::to_owned, |url| url.to_string());
    let upstream =
        upstream.map_or("none".to_owned(), |upstream| match file.upstreams.get(upstream.as_str()) {
            Some(pool) => {
                format!(
                    "{} ({})",
                    upstream.value,
                    Vec::from_iter(pool.servers.values().map(shown)).join(", ")
                )
            }
            None => shown(upstream),
        });
    lines.push(format!("upstream: {upstream}"));
    lines
}

fn describe(policy: &Policy, limit: &Limit, reason: &Reason) -> String {
    let name = limit.name();
    match reason {
        Reason::Passes(why) => format!("  {name}: {why}"),
        Reason::Refuses(why) => format!("  {name}: refuses it, because {why}"),
        Reason::Counts { tier, terms, cost, subject } => {
            let mut lines = vec![format!("  {name}: {}", words::terms(terms))];
            lines.push(match limit.when() {
                any if any.is_empty() => "applies to every request".to_owned(),
                when => format!("applies because {when}"),
            });
            if let (Some(unless), Some(line)) = (limit.unless(), lines.last_mut()) {
                *line += &format!(", except when {unless}");
            }
            if !tier.condition().is_empty() {
                lines.push(format!("has these terms from the override for when {}", tier.condition()));
            }
            let never = if *cost > terms.enforced().size() && !limit.is_quota() {
                ", which can never fit"
            } else {
                ""
            };
            let charge = match (terms.concurrent(), terms.cost_source()) {
                (Some(_), _) => "takes a slot".to_owned(),
                (None, Some(_)) => format!("reserves {}", number(*cost)),
                (None, None) => format!("spends {}", number(*cost)),
            };
            lines.push(format!("{charge}{never}, counted against {subject}"));
            lines.extend(terms.cost_source().map(|source| format!("settles the real cost from {source}")));
            lines.extend(words::consequences(limit, terms));
            lines.extend(words::sharing(policy, limit));
            lines.join("\n    ")
        }
    }
}
