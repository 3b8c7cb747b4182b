//! Events at thresholds: kept in an outbox, and delivered as Standard Webhooks specifies.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use futures_util::future::join_all;
use parking_lot::Mutex;
use reqwest::{Client, Url};
use tidegate_core::{Micros, SECOND};

use crate::books::HELD;
use crate::clock::timestamp;
use crate::db::{self, Db, Lock, Row, Worker, values};
use crate::error::with_causes;
use crate::quota::Span;
use crate::{Clock, Error, Ledger};

const POLL_EVERY: Duration = Duration::from_millis(250);
const TIMEOUT: Duration = Duration::from_secs(10);
/// An event whose sender has said nothing for this long is sent again.
const CLAIM: Micros = 15 * SECOND;
const LONGEST_BACKOFF: Micros = 600 * SECOND;
const AT_ONCE: u64 = 16;

/// Where events go, and what they are signed with.
#[derive(Clone)]
pub struct Webhook {
    url: Url,
    key: hmac::Key,
}

impl Webhook {
    /// A secret is `whsec_` and the key in base64, or else is itself the key.
    pub fn new(url: &str, secret: &str) -> Result<Self, Error> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or(Error::Invalid("the webhook's URL must be an http:// or https:// one".into()))?;
        let key = secret.strip_prefix("whsec_").map_or(Ok(secret.into()), |key| BASE64_STANDARD.decode(key));
        let key = key.ok().filter(|key| !key.is_empty());
        let key =
            key.ok_or(Error::Invalid("the webhook's secret is empty, or not base64 after whsec_".into()))?;
        Ok(Self { url, key: hmac::Key::new(hmac::HMAC_SHA256, &key) })
    }

    /// Whether events would be sent unencrypted to another machine.
    pub fn is_remote_http(&self) -> bool {
        self.url.scheme() == "http" && !tidegate_outbound::is_local(&self.url)
    }

    async fn send(&self, client: &Client, event: &Event, now: Micros) -> Result<(), String> {
        let seconds = now / SECOND;
        let signature = hmac::sign(&self.key, format!("{}.{seconds}.{}", event.id, event.body).as_bytes());
        let request = client
            .post(self.url.clone())
            .header("content-type", "application/json")
            .header("webhook-id", &event.id)
            .header("webhook-timestamp", seconds)
            .header("webhook-signature", format!("v1,{}", BASE64_STANDARD.encode(signature)))
            .body(event.body.clone());
        // A webhook's URL is often a secret itself.
        let status = request.send().await.map_err(|error| with_causes(&error.without_url()))?.status();
        if status.is_success() { Ok(()) } else { Err(format!("it answered {status}")) }
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Webhook").field("host", &self.url.host_str()).finish_non_exhaustive()
    }
}

pub(crate) struct Crossing<'a> {
    pub(crate) account: &'a str,
    pub(crate) quota: &'a str,
    pub(crate) span: Span,
    pub(crate) percent: u32,
    pub(crate) allowance: i64,
    pub(crate) used: i64,
}

impl Crossing<'_> {
    /// An event that is raised again, after a failover lost it, has the same id, so the receiver can discard it.
    fn derive_id(&self, salt: &[u8]) -> String {
        let Self { account, quota, span, percent, .. } = self;
        let name = format!("event\0{account}\0{quota}\0{}\0{}\0{percent}", span.start, span.end);
        format!("msg_{}", hex::encode(&crate::digest(&[salt, name.as_bytes()].concat())[..16]))
    }
}

/// Puts held events in the outbox, unless they have been raised before.
pub(crate) fn raise(db: &mut Db, crossings: &[Crossing], now: Micros) -> Result<(), Error> {
    if crossings.is_empty() {
        return Ok(());
    }
    let salt = db.all("SELECT salt FROM tg_directory", &[], |row| Ok(row.bytes(0)?.to_vec()))?.concat();
    let sql = "INSERT INTO tg_events
        (id, account, quota, starts, ends, percent, allowance, used, created, attempts, due) VALUES {rows}
        ON CONFLICT (account, quota, starts, ends, percent) DO NOTHING";
    let ids: Vec<_> = crossings.iter().map(|crossing| crossing.derive_id(&salt)).collect();
    let rows = crossings.iter().zip(&ids).map(
        |(&Crossing { account, quota, span, percent, allowance, used }, id)| {
            values![
                id,
                account,
                quota,
                span.start,
                span.end,
                i64::from(percent),
                allowance,
                used,
                now,
                0i64,
                HELD
            ]
        },
    );
    db.bulk(sql, rows).map(drop)
}

struct Event {
    id: String,
    attempts: i64,
    body: String,
}

impl Event {
    fn read(row: Row) -> Result<Self, Error> {
        let time = |column| row.int(column).map(|micros| timestamp(micros).to_string());
        let body = serde_json::json!({
            "type": "quota.threshold",
            "timestamp": time(2)?,
            "data": {
                "account": row.text(3)?,
                "quota": row.text(4)?,
                "period_start": time(5)?,
                "period_end": time(6)?,
                "threshold": row.int(7)?,
                "included": row.int(8)?,
                "used": row.int(9)?,
            },
        });
        Ok(Self { id: row.text(0)?.into(), attempts: row.int(1)?, body: body.to_string() })
    }

    fn backoff(&self) -> Micros {
        (SECOND << (self.attempts - 1).clamp(0, 20)).min(LONGEST_BACKOFF)
    }
}

/// Takes events that are due, so that no other node sends them meanwhile.
fn claim(db: &mut Db, now: Micros) -> Result<Vec<Event>, Error> {
    if db.number("SELECT COUNT(*) FROM (SELECT 1 FROM tg_events WHERE due <= ?1 LIMIT 1) e", &values![now])?
        == 0
    {
        return Ok(Vec::new());
    }
    let sql = "UPDATE tg_events SET due = ?2, attempts = attempts + 1
        WHERE id IN (SELECT id FROM tg_events WHERE due <= ?1 ORDER BY due LIMIT ?3)
        RETURNING id, attempts, created, account, quota, starts, ends, percent, allowance, used";
    db.transaction(Lock::Outbox, |db| db.all(sql, &values![now, now + CLAIM, AT_ONCE], Event::read))
}

#[derive(Default)]
pub(crate) struct Courier {
    webhook: Mutex<Option<(Webhook, Client)>>,
    started: Mutex<bool>,
    stopped: AtomicBool,
    pub(crate) pending: AtomicU64,
    pub(crate) delivered: AtomicU64,
    pub(crate) failures: AtomicU64,
}

impl Courier {
    pub(crate) fn count_pending(&self, db: &mut Db) -> Result<(), Error> {
        let sql = "SELECT COUNT(*) FROM tg_events WHERE due < ?1";
        self.pending.store(db.number(sql, &values![HELD])? as u64, Relaxed);
        Ok(())
    }

    pub(crate) fn stop(&self) {
        self.stopped.store(true, Relaxed);
    }

    fn start(self: Arc<Self>, outbox: Worker, clock: Clock) -> Result<(), Error> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = runtime.map_err(cannot_start)?;
        db::spawn("ledger-webhooks", move || {
            runtime.block_on(async {
                while !self.stopped.load(Relaxed) {
                    // The outbox's own thread reports a database that is away.
                    if self.deliver(&outbox, &clock).await.unwrap_or(0) == 0 {
                        tokio::time::sleep(POLL_EVERY).await;
                    }
                }
            });
        })
    }

    /// Tries some events, and says how many were delivered.
    async fn deliver(&self, outbox: &Worker, clock: &Clock) -> Result<usize, Error> {
        let Some((webhook, client)) = self.webhook.lock().clone() else { return Ok(0) };
        let now = clock.now();
        let events = outbox.run(move |db| claim(db, now)).await?;
        let attempts = events.into_iter().map(async |event| {
            let failure = webhook.send(&client, &event, now).await.err();
            let due = failure.map(|error| {
                tracing::warn!(event = event.id, attempt = event.attempts, error, "a webhook failed");
                (clock.now() + event.backoff()) as i64
            });
            let sql = "UPDATE tg_events SET due = ?2 WHERE id = ?1 AND due IS NOT NULL";
            let noted = outbox.run(move |db| db.execute_alone(sql, &values![&event.id, due])).await;
            if due.is_none() { &self.delivered } else { &self.failures }.fetch_add(1, Relaxed);
            noted.map(|_| usize::from(due.is_none()))
        });
        join_all(attempts).await.into_iter().sum()
    }
}

fn cannot_start(error: impl std::error::Error) -> Error {
    Error::Invalid(format!("webhooks: {}", with_causes(&error)))
}

impl Ledger {
    /// Delivers the outbox to `webhook` from now on. With none, this node leaves events waiting.
    pub fn set_webhook(&self, webhook: Option<Webhook>) -> Result<(), Error> {
        self.prepare_webhook(webhook).map(|commit| commit())
    }

    /// The fallible part of [`set_webhook`](Self::set_webhook). Delivery changes when the result is called.
    pub fn prepare_webhook(&self, webhook: Option<Webhook>) -> Result<impl FnOnce() + use<>, Error> {
        let with_client = |webhook: Webhook| {
            tidegate_outbound::client_for(&webhook.url)
                .timeout(TIMEOUT)
                .build()
                .map(|client| (webhook, client))
        };
        let webhook = webhook.map(with_client).transpose().map_err(cannot_start)?;
        let courier = &self.0.courier;
        let mut started = courier.started.lock();
        if webhook.is_some() && !*started {
            courier.clone().start(self.0.reader.clone(), self.0.clock.clone())?;
            *started = true;
        }
        let courier = courier.clone();
        Ok(move || *courier.webhook.lock() = webhook)
    }
}
