//! One call of each kind, as its client makes it.

use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use crate::api;
use crate::call::{Outcome, Owed};
use crate::fleet::Doors;
use crate::traffic::Kind;

/// Of a call to `/chat`, as in the policy.
const ESTIMATE: u64 = 50;

pub(crate) type Http = hyper_util::client::legacy::Client<HttpConnector, Full<Bytes>>;

/// It keeps `owed` true at every await, since it may be dropped at any.
pub(crate) struct Client {
    pub(crate) http: Http,
    pub(crate) doors: Doors,
    pub(crate) key: Option<String>,
    pub(crate) rng: Rng,
    pub(crate) owed: Owed,
    pub(crate) at_upstream: Option<Range<Duration>>,
}

impl Client {
    /// The error is any outcome but `Served`.
    pub(crate) async fn call(&mut self, kind: Kind) -> Result<(), Outcome> {
        match kind {
            Kind::Upgraded => self.upgrade().await,
            Kind::Checked => self.check_and_settle().await,
            Kind::Leaving => {
                let kinds = [Kind::Streamed, Kind::Cached, Kind::Held, Kind::InSlot, Kind::Queued];
                let (kind, patience) = (self.rng.choice(kinds).unwrap(), self.rng.u64(..600));
                timeout(Duration::from_millis(patience), self.fetch(kind)).await.unwrap_or(Err(Outcome::Left))
            }
            _ => self.fetch(kind).await,
        }
    }

    async fn fetch(&mut self, kind: Kind) -> Result<(), Outcome> {
        let (mut body, mut tokens) = (String::new(), None);
        let (target, expected) = match kind {
            Kind::Proxied => {
                body = self.rng.u64(..).to_string().repeat(self.rng.usize(..500));
                ("/echo".to_owned(), body.clone())
            }
            Kind::Streamed => {
                let tokens = tokens.insert(self.rng.u64(1..2 * ESTIMATE)).to_string();
                (format!("/chat?{tokens}"), api::chat_events(&tokens).concat())
            }
            Kind::Cached => {
                let pages = if self.rng.bool() { 5 } else { u64::MAX };
                let path = format!("/catalog/{}", self.rng.u64(..pages));
                (path.clone(), api::catalog_page(&path))
            }
            _ => (kind.path().to_owned(), String::new()),
        };
        let request = self.request(&target).method(if body.is_empty() { "GET" } else { "POST" });
        let response = self.send_billed(request.body(body.into()).unwrap(), 200, tokens).await?;
        self.at_upstream = api::time_at_work(response.headers());
        let received = read(response).await?;
        self.owed.tokens = tokens.map_or(0..=0, |tokens| tokens..=tokens);
        expect(received == expected, "another body")
    }

    async fn upgrade(&mut self) -> Result<(), Outcome> {
        let request = self.request("/socket").header("connection", "upgrade").header("upgrade", "websocket");
        let response = self.send_billed(request.body(Full::default()).unwrap(), 101, None).await?;
        let mut socket = TokioIo::new(hyper::upgrade::on(response).await.map_err(|_| Outcome::CutOff)?);
        for _ in 0..self.rng.u8(1..10) {
            let word = self.rng.u64(..);
            socket.write_u64(word).await.map_err(|_| Outcome::CutOff)?;
            expect(socket.read_u64().await.map_err(|_| Outcome::CutOff)? == word, "another echo")?;
            sleep(Duration::from_millis(100)).await;
        }
        Ok(())
    }

    async fn check_and_settle(&mut self) -> Result<(), Outcome> {
        let tokens = self.rng.u64(1..2 * ESTIMATE);
        let check = json!({"path": "/chat", "headers": {"x-api-key": self.key}, "settle_within_ms": 8000});
        let answer = self.send_billed(self.question("check", &check), 200, Some(ESTIMATE)).await?;
        let answer: Value = serde_json::from_slice(&read(answer).await?).unwrap();
        expect(answer["reservation"].is_string(), "no reservation")?;
        // Some reservations are left to lapse.
        if self.rng.u8(..10) == 0 {
            return Ok(());
        }
        self.owed.tokens = tokens.min(ESTIMATE)..=tokens.max(ESTIMATE);
        let settlement = json!({"reservation": answer["reservation"], "cost": tokens});
        loop {
            match self.send(self.question("settle", &settlement)).await?.status().as_u16() {
                200 => break,
                503 => sleep(Duration::from_millis(500)).await,
                // It lapsed during an outage, or its node has been replaced.
                404 => return Err(Outcome::CutOff),
                status => return Err(Outcome::Wrong(format!("{status} to a settlement"))),
            }
        }
        self.owed.tokens = tokens..=tokens;
        Ok(())
    }

    /// Every request comes from an address that has not been seen before.
    fn request(&mut self, target: &str) -> http::request::Builder {
        let address = std::net::Ipv6Addr::from(0x2001_0db8 << 96 | self.rng.u128(..) >> 32);
        let request = Request::get(format!("http://{}{target}", self.doors.gateway));
        let request = request.header("x-forwarded-for", address.to_string());
        self.key.iter().fold(request, |request, key| request.header("x-api-key", key))
    }

    fn question(&self, name: &str, body: &Value) -> Request<Full<Bytes>> {
        Request::post(format!("http://{}/v1/{name}", self.doors.service))
            .body(body.to_string().into())
            .unwrap()
    }

    async fn send(&self, request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Outcome> {
        let response = self.http.request(request).await;
        response.map_err(|error| if error.is_connect() { Outcome::Unreached } else { Outcome::CutOff })
    }

    /// Sends a request that is billed if it gets the status `wanted`, at the estimate or at `tokens`.
    async fn send_billed(
        &mut self,
        request: Request<Full<Bytes>>,
        wanted: u16,
        tokens: Option<u64>,
    ) -> Result<Response<Incoming>, Outcome> {
        let (least, most) = tokens.map_or((0, 0), |tokens| (tokens.min(ESTIMATE), tokens.max(ESTIMATE)));
        self.owed = Owed { calls: 0..=1, tokens: 0..=most };
        let outcome = match self.send(request).await {
            Ok(response) if response.status() == wanted => {
                self.owed = Owed { calls: 1..=1, tokens: least..=most };
                return Ok(response);
            }
            Ok(response) => match response.status().as_u16() {
                429 => Outcome::Refused,
                500 | 502..=504 => Outcome::Unavailable,
                status => Outcome::Wrong(format!("status {status}")),
            },
            Err(outcome) => outcome,
        };
        if outcome != Outcome::CutOff {
            self.owed = Owed::NOTHING;
        }
        Err(outcome)
    }
}

async fn read(response: Response<Incoming>) -> Result<Bytes, Outcome> {
    Ok(response.into_body().collect().await.map_err(|_| Outcome::CutOff)?.to_bytes())
}

fn expect(holds: bool, otherwise: &str) -> Result<(), Outcome> {
    if holds { Ok(()) } else { Err(Outcome::Wrong(otherwise.to_owned())) }
}
