//! Asking the provider about opaque tokens (RFC 7662).

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use quick_cache::sync::Cache;
use reqwest::Client;
use tidegate::policy::file::Introspection;
use tidegate::{Identity, Policy, PolicyError, RateLimiter};
use tokio::sync::Semaphore;

use crate::cache::{Digest, ValidTokens, digest};
use crate::claims::{self, Claims, DEFAULT_LEEWAY, EXPIRED};
use crate::clock::{Clock, Time};
use crate::endpoint::{Endpoint, call};
use crate::flights::Flights;
use crate::subject::SubjectNamespace;
use crate::{Answer, Known, Reason, given, token_type};

const LARGEST_ANSWER: usize = 64 << 10;
/// Calls that may wait for a turn.
const MOST_WAITING: usize = 1024;
const MOST_REFUSALS: usize = 16_384;
const REFUSAL_HOLDS: Duration = Duration::from_secs(5);

pub(crate) struct Introspector {
    written: Introspection,
    namespace: SubjectNamespace,
    endpoint: Endpoint,
    client: Client,
    clock: Clock,
    valid: ValidTokens<()>,
    /// Each until a time.
    refused: Cache<Digest, (Reason, Time)>,
    calls: Flights<Digest, Answer>,
    concurrency: usize,
    turns: Semaphore,
    throttle: RateLimiter,
    is_failing: AtomicBool,
}

impl Introspector {
    pub(crate) fn new(
        policy: &Policy,
        written: &Introspection,
        previous: Option<&Arc<Self>>,
        clock: &Clock,
    ) -> Result<Arc<Self>, PolicyError> {
        let Introspection { url, client_id, client_secret, calls_per_second, .. } = written;
        claims::check_audience_settings(policy, &written.audience, written.any_audience)?;
        let endpoint = Endpoint::new(policy, url, written.ca.as_ref(), written.allow_http, written.timeout)?;
        let namespace = SubjectNamespace::from_policy(policy);
        if let Some(same) = previous
            .filter(|old| old.written == *written && old.endpoint == endpoint && old.namespace == namespace)
        {
            return Ok(Arc::clone(same));
        }
        let places =
            (client_id.as_ref().map(|id| id.place), client_secret.as_ref().map(|secret| secret.place));
        if let (Some(alone), None) | (None, Some(alone)) = places {
            return Err(policy.error_at(alone, "`client_id` and `client_secret` go together; give both"));
        }
        let throttle =
            clock.throttle(&format!("{}/s", given(*calls_per_second).map_or(500, |count| count.0))).map_err(
                |error| policy.error_at(calls_per_second.map_or(url.place, |count| count.place), error),
            )?;
        let concurrency = given(written.concurrency).map_or(32, |count| count.0.min(Semaphore::MAX_PERMITS));
        Ok(Arc::new(Self {
            written: written.clone(),
            namespace,
            // A redirect would hand the token to whoever it names.
            client: endpoint.client(0).map_err(|error| policy.error_at(url.place, error))?,
            endpoint,
            clock: clock.clone(),
            valid: ValidTokens::new(given(written.cache_size)),
            refused: Cache::new(MOST_REFUSALS),
            calls: Flights::new(),
            concurrency,
            turns: Semaphore::new(concurrency),
            throttle,
            is_failing: AtomicBool::new(false),
        }))
    }

    pub(crate) fn cached(&self, token: &[u8]) -> Known {
        let (token, now) = (digest(token), self.clock.now());
        if let Some((identity, ())) = self.valid.get(token, now) {
            return Known::Valid(identity);
        }
        match self.refused.get(&token) {
            Some((reason, until)) if now < until => Known::Invalid(reason),
            _ => Known::Unchecked,
        }
    }

    pub(crate) async fn ask(self: &Arc<Self>, token: &str) -> Answer {
        let key = digest(token.as_bytes());
        let flight = self.calls.join(key, |under_way| {
            let has_room =
                under_way < self.concurrency + MOST_WAITING && self.throttle.check("").is_allowed();
            has_room.then(|| Arc::clone(self).learn(key, token.to_owned()))
        });
        let Some(flight) = flight else { return Answer::Unavailable };
        flight.result().await.unwrap_or(Answer::Unavailable)
    }

    async fn learn(self: Arc<Self>, key: Digest, token: String) -> Answer {
        // The answer may be as old as the question.
        let keep_until =
            self.clock.now().saturating_add(given(self.written.cache).unwrap_or(Duration::from_secs(30)));
        let answer = tokio::time::timeout(self.endpoint.timeout, self.inquire(&token)).await;
        let answer = answer.unwrap_or_else(|_| Err("it did not answer in time".to_owned()));
        self.log_change(answer.as_ref().err());
        let Ok(claims) = answer else { return Answer::Unavailable };

        let now = self.clock.now();
        match self.judge(&claims, now) {
            Ok((identity, expiry)) => {
                self.valid.insert(key, &identity, keep_until.min(expiry), ());
                Answer::Valid(identity)
            }
            Err(reason) => {
                self.refused.insert(key, (reason, keep_until.min(now + REFUSAL_HOLDS)));
                Answer::Invalid(reason)
            }
        }
    }

    async fn inquire(&self, token: &str) -> Result<Claims, String> {
        let _turn = self.turns.acquire().await;
        let form = [("token", token), ("token_type_hint", "access_token")];
        let mut request = self.client.post(self.endpoint.url.clone()).form(&form);
        if let (Some(id), Some(secret)) = (&self.written.client_id, &self.written.client_secret) {
            // RFC 6749, 2.3.1.
            let encoded = |text: &str| form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>();
            request = request.basic_auth(encoded(id), Some(encoded(secret.expose())));
        }
        (serde_json::from_slice(&call(request, LARGEST_ANSWER).await?).ok())
            .filter(|claims: &Claims| claims.get("active").is_some_and(serde_json::Value::is_boolean))
            .ok_or_else(|| "its answer is not JSON with `active` true or false".to_owned())
    }

    /// Gives the caller, and the token's expiry.
    fn judge(&self, claims: &Claims, now: Time) -> Result<(Arc<Identity>, Time), Reason> {
        if claims.get("active").is_none_or(|active| active != true) {
            return Err("the token is not active");
        }
        token_type::check_introspected(claims)?;
        let expiry = claims::expiry(claims, now, DEFAULT_LEEWAY)?.unwrap_or(Time::MAX);
        if now >= expiry {
            return Err(EXPIRED);
        }
        claims::check_parties(
            claims,
            &self.written.issuer,
            &self.written.audience,
            self.written.any_audience,
        )?;
        Ok((claims::identity(claims, &self.written.claims, &self.namespace)?, expiry))
    }

    fn log_change(&self, error: Option<&String>) {
        if self.is_failing.swap(error.is_some(), Relaxed) == error.is_some() {
            return;
        }
        let provider = self.endpoint.origin();
        match error {
            Some(error) => tracing::warn!(provider, error, "token introspection fails"),
            None => tracing::info!(provider, "token introspection works again"),
        }
    }
}
