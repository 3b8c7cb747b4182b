//! From a record to the request that the engine is asked about.

use std::borrow::Cow;
use std::fmt::Write;

use foldhash::HashMap;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, HOST, ORIGIN, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use tidegate::policy::Limit;
use tidegate::{Delay, Identity, Policy, Request, parse_address};

use crate::field::{self, Fields, Slot};
use crate::policy::is_extracted;
use crate::record::{Record, whole_number};

/// Where a field goes in a request.
#[derive(Debug)]
enum Role {
    /// By its slot, or nowhere.
    Own,
    Header(HeaderName),
    Claim(String),
    Attribute(String),
}

#[derive(Debug)]
pub(crate) struct Asker {
    roles: Vec<Role>,
    /// The plans of the policy's own accounts.
    plans: HashMap<String, String>,
    has_scopes: bool,
    /// Whether the policy looks at the path or the query.
    reads_target: bool,
    headers: HeaderMap,
}

impl Asker {
    pub(crate) fn new(policy: &Policy, fields: &Fields, has_scopes: bool) -> Self {
        let conditions = policy.routes().iter().flat_map(|route| route.condition().attributes());
        let read = policy.limits().iter().flat_map(Limit::attributes).chain(conditions);
        let read: Vec<_> = read.map(|(attribute, _)| field::name_of(attribute)).collect();
        let reads_target = read.iter().any(|name| name == "path" || name.starts_with("query:"));
        let role = |(slot, name): (Slot, &str)| match (slot, name.split_once(':')) {
            // A header's value is allocated, so these two are given only if they are read.
            (field::HOST | field::USER_AGENT, _) if !read.iter().any(|read| read == name) => Role::Own,
            (field::HOST, _) => Role::Header(HOST),
            (field::USER_AGENT, _) => Role::Header(USER_AGENT),
            (_, Some(("header", name))) => name.parse().map_or(Role::Own, Role::Header),
            (_, Some(("claim", name))) => Role::Claim(name.to_owned()),
            (_, Some(("attr", name))) => Role::Attribute(name.to_owned()),
            _ if slot != field::QUERY && is_extracted(name) => Role::Attribute(name.to_owned()),
            _ => Role::Own,
        };
        let plans = policy.file().accounts.iter().filter_map(|(name, account)| {
            Some((name.as_str().to_owned(), account.plan.as_ref()?.as_str().to_owned()))
        });
        Self {
            roles: fields.all().map(role).collect(),
            plans: plans.collect(),
            has_scopes,
            reads_target,
            headers: HeaderMap::new(),
        }
    }

    #[inline]
    pub(crate) fn ask<T>(&mut self, record: &Record, ask: impl FnOnce(&Request) -> T) -> T {
        let (mut method, mut target, mut query) = (&b""[..], &b""[..], None);
        let (mut identity, mut cost, mut is_wrong) = (None::<Box<Identity>>, None, false);
        let mut attributes = Vec::new();
        let (mut sees_response, mut delay, mut has_plans_scopes) = (true, Delay::Report, !self.has_scopes);
        if !self.headers.is_empty() {
            self.headers.clear();
        }
        for (slot, value) in record.values() {
            match (&self.roles[usize::from(slot)], slot) {
                (Role::Own, field::METHOD) => method = value,
                (Role::Own, field::METHOD_OVERRIDE) => {
                    self.headers.append("x-http-method-override", header_value(value));
                }
                (Role::Own, field::TARGET) if self.reads_target => target = value,
                (Role::Own, field::QUERY) => query = Some(value),
                (Role::Own, field::COST) => cost = whole_number(value),
                (Role::Own, field::PREFLIGHT) if value == b"true" => {
                    for name in [ORIGIN, ACCESS_CONTROL_REQUEST_METHOD] {
                        self.headers.insert(name, HeaderValue::from_static("*"));
                    }
                }
                (Role::Own, field::NO_RESPONSE) => sees_response = value != b"true",
                (Role::Own, field::NO_DELAY) if value == b"true" => delay = Delay::Refuse,
                (Role::Own, field::PLANS_SCOPES) => has_plans_scopes = value == b"true",
                (Role::Own, field::CREDENTIAL) if value == b"wrong" => is_wrong = true,
                (Role::Own, field::CREDENTIAL..=field::SCOPES) => {
                    verify(identity.get_or_insert_default(), slot, &text(value));
                }
                (Role::Own, _) => {}
                // It adds nothing to the peer, and the engine would take it for an untrusted proxy's.
                (Role::Header(_), field::FORWARDED_FOR)
                    if !value.contains(&b',') && parse_address(value) == record.entry.peer => {}
                (Role::Header(name), _) => drop(self.headers.try_append(name, header_value(value))),
                (Role::Claim(name), _) => {
                    identity.get_or_insert_default().claims.push((name.clone(), text(value).into_owned()));
                }
                (Role::Attribute(name), _) => attributes.push((name.as_str(), text(value))),
            }
        }
        if let Some(identity) = &mut identity {
            identity.has_plans_scopes = has_plans_scopes;
            let own_plan = || self.plans.get(identity.account.as_ref()?).cloned();
            identity.plan = identity.plan.clone().or_else(own_plan);
        }
        let (method, mut target) = (text(method), if target.is_empty() { "".into() } else { text(target) });
        if let Some(query) = query.filter(|_| !target.contains('?')) {
            target = format!("{target}?{}", text(query)).into();
        }
        let attributes: Vec<_> = attributes.iter().map(|(name, value)| (*name, &**value)).collect();
        let mut request = Request::of(&method, &target, &self.headers)
            .peer(record.entry.peer)
            .identity(identity.as_deref())
            .attributes(&attributes)
            .on_delay(delay);
        if !sees_response {
            request = request.without_response();
        }
        if let Some(cost) = cost {
            request = request.cost(cost);
        }
        if is_wrong {
            request = request.rejected("The credential is wrong.");
        }
        ask(&request)
    }
}

fn verify(identity: &mut Identity, slot: Slot, value: &str) {
    let part = match slot {
        field::ACCOUNT => &mut identity.account,
        field::API_KEY => &mut identity.api_key,
        field::USER => &mut identity.user,
        field::APP => &mut identity.app,
        field::PLAN => &mut identity.plan,
        field::SCOPES => return identity.scopes.extend(value.split([' ', ',']).map(str::to_owned)),
        _ => return,
    };
    *part = Some(value.to_owned());
}

/// Bytes that are not UTF-8 are percent-encoded, so that different values stay different.
#[inline]
pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| encoded(bytes).into(), Cow::Borrowed)
}

#[cold]
fn encoded(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        match byte {
            b' '..=b'~' => text.push((*byte).into()),
            _ => drop(write!(text, "%{byte:02X}")),
        }
        text
    })
}

fn header_value(bytes: &[u8]) -> HeaderValue {
    HeaderValue::from_bytes(bytes)
        .or_else(|_| HeaderValue::try_from(encoded(bytes)))
        .expect("printable ASCII is a valid header value")
}
