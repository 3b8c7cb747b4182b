//! A request's attributes under one policy, each worked out only if something asks.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::net::IpAddr;

use http::header::{
    ACCESS_CONTROL_REQUEST_METHOD, CONTENT_LENGTH, COOKIE, HOST, ORIGIN, TRANSFER_ENCODING, USER_AGENT,
};
use http::{HeaderName, HeaderValue};
use percent_encoding::percent_decode;
use smallvec::SmallVec;

use super::{Field, Identity, Inspection, Origin, Path, Request, Values};
use crate::policy::condition::Matching;
use crate::policy::permission::MethodOverrides;
use crate::policy::route::Taken;
use crate::{Attribute, Policy};

pub(crate) struct Facts<'a> {
    pub(crate) policy: &'a Policy,
    pub(crate) request: &'a Request<'a>,
    pub(crate) origin: Origin,
    pub(crate) routes: SmallVec<Taken, 1>,
    /// Values that an operator gave in place of a request's, to name a client.
    pub(crate) given: &'a [(Attribute, String)],
    /// Empty unless the request is one of Envoy's descriptors.
    pub(crate) domain: &'a str,
    /// The group of equal elements that this describes, if the body is a top-level JSON array.
    pub(crate) group_index: Option<usize>,
    /// Whether the request may name a method override that was not found.
    pub(crate) is_method_uncertain: bool,
    path: OnceCell<Path<'a>>,
}

impl<'a> Facts<'a> {
    #[inline]
    pub(crate) fn new(policy: &'a Policy, request: &'a Request<'a>) -> Self {
        let origin = policy.locator.locate(request.peer, request.headers);
        Self {
            policy,
            request,
            origin,
            routes: SmallVec::new(),
            given: &[],
            domain: "",
            group_index: None,
            is_method_uncertain: false,
            path: OnceCell::new(),
        }
    }

    /// Shows `look` the request with its route, and after it the same under each other method that a `POST` names.
    /// If the body is a top-level JSON array, that sequence is repeated for each group of equal elements.
    #[inline]
    pub(crate) fn under_each_method<T>(
        policy: &Policy,
        request: &Request,
        look: impl FnOnce(&[Facts]) -> T,
    ) -> T {
        request.with_inspection(policy, |request| {
            let overrides = if policy.reads_method {
                MethodOverrides::find(policy, request)
            } else {
                MethodOverrides::default()
            };
            let group_count = request.inspection().map_or(0, Inspection::group_count);
            let (requests, mut several, mut only);
            let all: &mut [Facts] = if overrides.methods.is_empty() && group_count == 0 {
                only = [Facts::new(policy, request)];
                &mut only
            } else {
                let methods =
                    [request.method].into_iter().chain(overrides.methods.iter().map(|method| &**method));
                requests = Vec::from_iter(methods.map(|method| Request { method, ..*request }));
                let variants =
                    (0..group_count.max(1)).flat_map(|index| requests.iter().map(move |it| (index, it)));
                several = Vec::from_iter(variants.map(|(index, request)| Facts {
                    group_index: (group_count > 0).then_some(index),
                    is_method_uncertain: overrides.is_uncertain,
                    ..Facts::new(policy, request)
                }));
                &mut several
            };
            all.iter_mut().for_each(Facts::find_route);
            look(all)
        })
    }

    /// How many elements of a top-level JSON array this describes, or 1 for any other body.
    pub(crate) fn element_count(&self) -> u64 {
        let group = self.request.inspection().zip(self.group_index);
        group.map_or(1, |(inspection, group_index)| inspection.element_count(group_index))
    }

    #[inline]
    pub(crate) fn find_route(&mut self) {
        if !self.policy.routes.all.is_empty() {
            self.routes = self.policy.routes.find(self);
        }
    }

    #[inline]
    pub(crate) fn client(&self) -> Option<IpAddr> {
        self.origin.client
    }

    pub(crate) fn path(&self) -> &Path<'a> {
        self.path.get_or_init(|| Path::new(self.request.path))
    }

    /// Whether the request takes its route however the path is read.
    pub(crate) fn is_route_certain(&self) -> bool {
        let is_strict =
            |taken: &Taken| self.policy.routes.all[taken.route].condition.matches(self, Matching::Strict);
        !self.given.is_empty()
            || (self.path().readings().len() == 1 && self.routes.first().is_some_and(is_strict))
    }

    /// The caller's, or else the highest of the routes that it might take. A free route is an exemption.
    #[inline]
    pub(crate) fn cost(&self) -> u64 {
        let costs = self.routes.iter().map(|taken| self.policy.routes.all[taken.route].cost);
        self.request.cost.unwrap_or_else(|| match costs.max() {
            Some(0) if self.is_route_certain() => 0,
            Some(0) | None => 1,
            Some(cost) => cost,
        })
    }

    #[inline]
    pub(crate) fn is_preflight(&self) -> bool {
        let Request { method, headers, .. } = self.request;
        *method == "OPTIONS"
            && headers.contains_key(ORIGIN)
            && headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD)
            // A browser's has no body, and a server that ignores the method would act on one.
            && headers.get(CONTENT_LENGTH).is_none_or(|length| length == "0")
            && !headers.contains_key(TRANSFER_ENCODING)
            && !self.request.has_undeclared_body
    }

    /// An empty value is no value, so that strangers who send one share nothing.
    pub(crate) fn values(&self, attribute: &Attribute) -> Values<'_> {
        let mut values =
            match self.given.iter().find(|(name, _)| name == attribute && *name != Attribute::Path) {
                Some((_, value)) => one(Some(value)),
                None => self.look_up(attribute),
            };
        if values.iter().any(|value| value.is_empty()) {
            values.retain(|value| !value.is_empty());
        }
        values
    }

    /// The values that a restriction is tried on. Servers answer `HEAD` with their handler for `GET`.
    #[inline]
    pub(crate) fn broad_values(&self, attribute: &Attribute) -> Values<'_> {
        let mut values = self.values(attribute);
        if matches!(attribute, Attribute::Method) && self.request.method.eq_ignore_ascii_case("HEAD") {
            values.push(Cow::Borrowed(b"GET"));
        }
        values
    }

    /// For `form:` and `json:`.
    pub(crate) fn field(&self, attribute: &Attribute) -> Field {
        match self.given.iter().find(|(name, _)| name == attribute) {
            Some((_, value)) => Field { values: vec![value.clone()], is_plain: true, ..Field::default() },
            None => self.request.get_field(self.policy, attribute, self.group_index),
        }
    }

    fn look_up(&self, attribute: &Attribute) -> Values<'_> {
        let (request, policy) = (self.request, self.policy);
        let verified = |field: fn(&Identity) -> &Option<String>| {
            one(request.identity.and_then(|identity| field(identity).as_ref()))
        };
        let header = |name: &HeaderName| request.headers.get_all(name).into_iter().map(HeaderValue::as_bytes);
        match attribute {
            // An address is compared as bits, not as text.
            Attribute::Global | Attribute::Ip => Values::new(),
            Attribute::Account => verified(|identity| &identity.account),
            Attribute::ApiKey => verified(|identity| &identity.api_key),
            Attribute::User => verified(|identity| &identity.user),
            Attribute::App => verified(|identity| &identity.app),
            Attribute::Plan => verified(|identity| &identity.plan),
            Attribute::Claim(name) => {
                let claims = request.identity.into_iter().flat_map(|identity| &identity.claims);
                all(claims.filter(|(key, _)| key == name).map(|(_, value)| value.as_bytes()))
            }
            Attribute::Authenticated => one(Some(if request.identity.is_some() { "true" } else { "false" })),
            Attribute::UserAgent => all(header(&USER_AGENT)),
            // HTTP/2 has no such header, and in HTTP/1 a target's own authority overrules it.
            Attribute::Header(name) if name == HOST && request.authority.is_some() => one(request.authority),
            Attribute::Header(name) => all(header(name)),
            Attribute::Method => one(Some(request.method)),
            Attribute::Host => match request.authority {
                Some(authority) => one(Some(host_name(authority.as_bytes()))),
                None => all(header(&HOST).map(host_name)),
            },
            Attribute::Path if request.path.is_empty() => Values::new(),
            Attribute::Path => self.path().spelt().take(1).map(Cow::Owned).collect(),
            Attribute::Route => {
                all(self.routes.iter().map(|taken| policy.routes.all[taken.route].name().as_bytes()))
            }
            Attribute::Param(name) => all(self.routes.iter().filter_map(|taken| {
                let reading = &self.path().readings()[taken.reading];
                policy.routes.all[taken.route]
                    .condition
                    .path_patterns()
                    .find_map(|pattern| pattern.param(name, reading))
            })),
            Attribute::Query(name) => form_urlencoded::parse(request.query.unwrap_or_default().as_bytes())
                .filter(|(key, _)| key == name)
                .map(|(_, value)| match value {
                    Cow::Borrowed(text) => text.as_bytes().into(),
                    Cow::Owned(text) => text.into_bytes().into(),
                })
                .collect(),
            Attribute::Cookie(name) => header(&COOKIE)
                .flat_map(|line| line.split(|byte| *byte == b';'))
                .filter_map(|pair| {
                    pair.trim_ascii().strip_prefix(name.as_bytes())?.trim_ascii().strip_prefix(b"=")
                })
                .map(|value| percent_decode(unquoted(value.trim_ascii())).into())
                .collect(),
            Attribute::Attr(name) => all(request
                .attributes
                .iter()
                .filter(|(key, _)| key == name)
                .map(|(_, value)| value.as_bytes())),
            Attribute::Form(_) | Attribute::Json(_) => {
                self.field(attribute).values.into_iter().map(|value| value.into_bytes().into()).collect()
            }
            Attribute::Domain => one(Some(self.domain)),
            Attribute::Region => one(policy.file().region.as_deref()),
            Attribute::Country => one(policy.locator.country(&self.origin, request.headers)),
            Attribute::ClientRegion => one(policy.locator.region(&self.origin, request.headers)),
        }
    }
}

fn one<T: AsRef<[u8]> + ?Sized>(value: Option<&T>) -> Values<'_> {
    // Collecting costs several times as much.
    let mut values = Values::new();
    if let Some(value) = value {
        values.push(Cow::Borrowed(value.as_ref()));
    }
    values
}

fn all<'a>(values: impl Iterator<Item = &'a [u8]>) -> Values<'a> {
    values.map(Cow::Borrowed).collect()
}

fn unquoted(value: &[u8]) -> &[u8] {
    value.strip_prefix(b"\"").and_then(|value| value.strip_suffix(b"\"")).unwrap_or(value)
}

/// An authority without its user, its port and a final dot.
pub fn host_name(authority: &[u8]) -> &[u8] {
    let host = authority.rsplit(|byte| *byte == b'@').next().unwrap_or_default();
    let end = match host.iter().position(|byte| *byte == b']') {
        Some(bracket) => bracket + 1,
        None => host.iter().position(|byte| *byte == b':').unwrap_or(host.len()),
    };
    host[..end].strip_suffix(b".").unwrap_or(&host[..end])
}
