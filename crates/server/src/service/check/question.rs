//! The request that a check describes.

use std::borrow::Cow;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::net::IpAddr;
use std::time::Duration;

use http::header::{CONTENT_LENGTH, HOST, TRANSFER_ENCODING};
use http::{HeaderMap, HeaderName, HeaderValue, Method};
use smallvec::SmallVec;
use tidegate::policy::did_you_mean;
use tidegate::{Delay, Inspection, Limiter, Request, SkippedLimit, parse_address};

use super::json::{Fault, Json};
use crate::access::{Proof, Ticket};
use crate::gateway::Snapshot;

const FIELDS: [&str; 10] =
    ["ip", "method", "path", "host", "headers", "body", "attributes", "cost", "dry_run", "settle_within_ms"];
const DEFAULT_LIFETIME: Duration = Duration::from_secs(300);
const LONGEST_LIFETIME_MS: u64 = 86_400_000;
/// A longer `body` is inspected in advance, yielding between pieces.
const MAX_INLINE_BODY_BYTES: usize = 16 * 1024;
const MOST_HEADERS: usize = 128;
const MOST_ATTRIBUTES: usize = 64;

#[derive(Default)]
pub(super) struct Question<'a> {
    ip: Option<IpAddr>,
    method: Cow<'a, str>,
    path: Cow<'a, str>,
    pub(super) headers: HeaderMap,
    attributes: SmallVec<(Cow<'a, str>, Cow<'a, str>), 4>,
    body: Option<Cow<'a, str>>,
    inspection: Option<Box<Inspection>>,
    /// The size of the check's JSON without the value of `body`.
    pub(super) head_bytes: usize,
    cost: Option<u64>,
    lifetime: Option<Duration>,
    pub(super) is_dry_run: bool,
}

impl<'a> Question<'a> {
    /// `headers` is a map to reuse.
    pub(super) fn read(json: Json<'a>, mut headers: HeaderMap) -> Result<Self, Fault> {
        headers.clear();
        let (mut question, mut host) = (Self { headers, head_bytes: json.0.len(), ..Self::default() }, None);
        json.members("a check", |name, value| {
            let must_be = |what: &str| format!("`{name}` must be {what}");
            match &*name {
                name if value.is_null() && FIELDS.contains(&name) => {}
                // Some languages write a string that was never set as an empty one.
                "ip" | "method" | "path" | "host" if value.0 == r#""""# => {}
                "ip" => {
                    // A list is a client's own `X-Forwarded-For`, and not one address.
                    let ip = value.string().filter(|ip| !ip.contains(','));
                    let ip = ip.and_then(|ip| parse_address(ip.as_bytes()));
                    question.ip = Some(ip.ok_or_else(|| must_be("one address, such as \"203.0.113.7\""))?);
                }
                "method" => {
                    let method =
                        value.string().filter(|method| Method::from_bytes(method.as_bytes()).is_ok());
                    question.method = method.ok_or_else(|| must_be("an HTTP method, such as \"GET\""))?;
                }
                "path" => {
                    let path = value.string().filter(|path| path.starts_with('/'));
                    question.path = path.ok_or_else(|| must_be("a string that starts with /"))?;
                }
                "host" => host = Some(header_value(value).ok_or_else(|| must_be("a string on one line"))?),
                "headers" => value.members("`headers`", |name, value| question.add_header(&name, value))?,
                "attributes" => {
                    value.members("`attributes`", |name, value| question.add_attribute(name, value))?
                }
                "cost" => {
                    question.cost = Some(value.count().ok_or_else(|| must_be("a whole number, 0 or more"))?)
                }
                "body" => {
                    question.head_bytes -= value.0.len();
                    question.body =
                        Some(value.string().ok_or_else(|| must_be("the request's body as a string"))?)
                }
                "settle_within_ms" => {
                    let millis = value.count().filter(|millis| (1..=LONGEST_LIFETIME_MS).contains(millis));
                    let millis = millis.ok_or_else(|| must_be("a whole number from 1 to 86400000"))?;
                    question.lifetime = Some(Duration::from_millis(millis));
                }
                "dry_run" => question.is_dry_run = value.0.parse().map_err(|_| must_be("true or false"))?,
                _ => return Err(unknown_field(&name, &FIELDS)),
            }
            Ok(())
        })?;
        if let Some(host) = host {
            question.headers.insert(HOST, host);
        }
        // With no method, the request would slip past every route that names one.
        if question.method.is_empty() && !question.path.is_empty() {
            question.method = "GET".into();
        }
        Ok(question)
    }

    fn add_header(&mut self, name: &str, value: Json) -> Result<(), Fault> {
        // Node lists HTTP/2's pseudo-headers among a request's headers.
        let name = match name {
            ":authority" => "host",
            ":method" | ":path" | ":scheme" => return Ok(()),
            name => name,
        };
        let name = HeaderName::try_from(name).map_err(|_| "`headers` has a name that no header can have")?;
        let mut add = |value: Json| {
            if value.is_null() {
                return Ok(());
            }
            if self.headers.len() == MOST_HEADERS {
                return Err(format!("`headers` may have at most {MOST_HEADERS} values"));
            }
            let fault = || format!("the header `{name}` must be a string on one line, or a list of them");
            self.headers.append(&name, header_value(value).ok_or_else(fault)?);
            Ok(())
        };
        if value.is_list() { value.items("a header", add) } else { add(value) }
    }

    fn add_attribute(&mut self, name: Cow<'a, str>, value: Json<'a>) -> Result<(), Fault> {
        if value.is_null() {
            return Ok(());
        }
        if self.attributes.len() == MOST_ATTRIBUTES {
            return Err(format!("`attributes` may have at most {MOST_ATTRIBUTES} members"));
        }
        let fault =
            || format!("the attribute `{}` must be a string, a number or a boolean", shortened(&name));
        let value = value.scalar().ok_or_else(fault)?;
        self.attributes.push((name, value));
        Ok(())
    }

    #[inline]
    pub(super) fn has_large_body(&self) -> bool {
        self.body.as_ref().is_some_and(|body| body.len() > MAX_INLINE_BODY_BYTES)
    }

    pub(super) async fn inspect_body(&mut self, Snapshot { limiter, access, .. }: &Snapshot) {
        let inspector = {
            let attributes = self.attributes();
            let request = self.request(&attributes);
            let proof = access.identify(limiter, &request).await;
            limiter.policy().new_body_inspector(&proof.shown_with(request))
        };
        if let Some((inspector, body)) = inspector.zip(self.body.as_deref()) {
            self.inspection = Some(inspector.inspect_bytes(body.as_bytes()).await.into());
        }
    }

    fn declares_body(&self) -> bool {
        self.headers.contains_key(TRANSFER_ENCODING)
            || self.headers.get(CONTENT_LENGTH).is_some_and(|length| length != "0")
    }

    pub(super) async fn ask(&self, Snapshot { limiter, access, .. }: &Snapshot) -> (Ticket, Proof) {
        access.decide(limiter, self.request(&self.attributes())).await
    }

    pub(super) async fn ask_all(
        all: &[Self],
        Snapshot { limiter, access, .. }: &Snapshot,
    ) -> Vec<(Ticket, Proof)> {
        let attributes = Vec::from_iter(all.iter().map(Self::attributes));
        let requests = all.iter().zip(&attributes).map(|(question, attributes)| question.request(attributes));
        access.decide_all(limiter, &Vec::from_iter(requests)).await
    }

    /// The limits that did not apply because this check lacks an attribute.
    pub(super) fn find_skipped_limits<'s>(
        &self,
        snapshot: &'s Snapshot,
        (ticket, proof): &(Ticket, Proof),
    ) -> Vec<SkippedLimit<'s>> {
        let Some(settings) = &snapshot.service else { return Vec::new() };
        let attributes = self.attributes();
        let request = proof.shown_with(self.request(&attributes));
        settings.skipped_limit_index.find_skipped(snapshot.limiter.policy(), &request, &ticket.decision)
    }

    /// Identifies the described client: by its verified identity, else its address, else its attributes or headers.
    pub(super) fn hash_client(&self, limiter: &Limiter, (ticket, proof): &(Ticket, Proof)) -> u64 {
        let (identity, address) = (proof.identity(), ticket.decision.client());
        if identity.is_some() || address.is_some() {
            return limiter.claimant(identity, address).client;
        }
        let mut hasher = DefaultHasher::new();
        match self.attributes.is_empty() {
            true => self.headers.iter().for_each(|header| header.hash(&mut hasher)),
            false => self.attributes[..].hash(&mut hasher),
        }
        hasher.finish()
    }

    fn attributes(&self) -> SmallVec<(&str, &str), 4> {
        self.attributes.iter().map(|(name, value)| (&**name, &**value)).collect()
    }

    /// `ip` is a connection's peer, as at the gateway: if it is a trusted proxy, the headers name the client.
    fn request<'r>(&'r self, attributes: &'r [(&'r str, &'r str)]) -> Request<'r> {
        let request = Request::of(&self.method, &self.path, &self.headers)
            .peer(self.ip)
            .attributes(attributes)
            .on_delay(Delay::Report)
            .dry_run(self.is_dry_run);
        let request = match (&self.inspection, &self.body) {
            (Some(inspection), _) => request.inspected_body(inspection),
            (None, Some(body)) => request.body(body.as_bytes(), true),
            (None, None) if self.declares_body() => request.unavailable_body(),
            (None, None) => request,
        };
        self.cost.map_or(request, |cost| request.cost(cost))
    }

    /// For how long the ticket is to be kept, if at all. A quota of a fixed cost is open only to a refund
    /// on a 5xx, which is worth the memory only if the caller means to report one.
    pub(super) fn lifetime_of(&self, ticket: &Ticket) -> Option<Duration> {
        let lifetime = self.lifetime.or(ticket.decision.is_open().then_some(DEFAULT_LIFETIME));
        lifetime.filter(|_| ticket.decision.is_allowed() && ticket.is_open() && !self.is_dry_run)
    }
}

fn header_value(value: Json) -> Option<HeaderValue> {
    HeaderValue::from_bytes(value.scalar()?.trim_matches([' ', '\t']).as_bytes()).ok()
}

pub(super) fn unknown_field(name: &str, known: &[&str]) -> Fault {
    let name = shortened(name);
    format!("there is no field `{name}`; {}", did_you_mean(name, known))
}

fn shortened(name: &str) -> &str {
    &name[..name.floor_char_boundary(64)]
}
