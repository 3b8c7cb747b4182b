//! Takes a settlement to the node that holds its reservation, since a load balancer may send it to any.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut};
use http::StatusCode;
use parking_lot::Mutex;
use tidegate::Limiter;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::{sleep, timeout};

use super::settle::settle_here;
use crate::gateway::Snapshot;
use crate::service::body::Rejection;
use crate::service::reservations::Reservations;

/// How long the other node has to answer.
const PATIENCE: Duration = Duration::from_secs(3);
/// The pauses between looks at the mailbox: within [`PATIENCE`] of the last letter, and after that.
const BUSY_PAUSE: Duration = Duration::from_millis(5);
const QUIET_PAUSE: Duration = Duration::from_millis(200);

/// In place of a status, which only an answer has.
const QUESTION: u16 = 0;

type Outcome = Result<(), Rejection>;

/// The settlements that this node has passed on, and whose answers it awaits.
#[derive(Debug, Default)]
pub(in crate::service) struct Relay {
    policy: OnceLock<watch::Receiver<Arc<Snapshot>>>,
    awaited: Mutex<HashMap<u64, oneshot::Sender<Outcome>>>,
    posted: Notify,
}

/// A question's text is the settlement, and an answer's the reason for refusing it.
struct Letter<'a> {
    serial: u64,
    sender: u32,
    status: u16,
    text: &'a [u8],
}

impl<'a> Letter<'a> {
    fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let (serial, sender) = (bytes.try_get_u64().ok()?, bytes.try_get_u32().ok()?);
        Some(Self { serial, sender, status: bytes.try_get_u16().ok()?, text: bytes })
    }

    fn write(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        bytes.put_u64(self.serial);
        bytes.put_u32(self.sender);
        bytes.put_u16(self.status);
        bytes.put_slice(self.text);
        bytes
    }
}

impl Relay {
    /// The one in force, if it has a store to write through.
    pub(super) fn limiter(&self) -> Option<Limiter> {
        Some(self.policy.get()?.borrow().limiter.clone()).filter(Limiter::has_mail)
    }

    /// Has the node `holder` settle for this one, `sender`.
    pub(super) async fn ask(
        &self,
        limiter: &Limiter,
        sender: u32,
        holder: u32,
        settlement: &[u8],
    ) -> Outcome {
        let (serial, (tell, told)) = (fastrand::u64(..), oneshot::channel());
        let letter = Letter { serial, sender, status: QUESTION, text: settlement }.write();
        let try_again = || {
            let detail = "The node that holds this reservation cannot be reached just now. Repeat the call.";
            Rejection::new(StatusCode::SERVICE_UNAVAILABLE, detail)
        };
        self.awaited.lock().insert(serial, tell);
        self.posted.notify_one();
        limiter.post_letter(holder, &letter).await.ok_or_else(try_again)?;
        if let Ok(Ok(outcome)) = timeout(PATIENCE, told).await {
            return outcome;
        }
        Err(match limiter.withdraw_letter(holder, &letter).await {
            Some(true) => Rejection::new(
                StatusCode::NOT_FOUND,
                "No node answered for this reservation. If its node is only stalled, a repeat settles it. Otherwise its estimate stays charged.",
            ),
            _ => try_again(),
        })
    }

    /// Forgets the calls that have given up, and says whether any are left.
    fn awaits_answers(&self) -> bool {
        let mut awaited = self.awaited.lock();
        awaited.retain(|_, tell| !tell.is_closed());
        !awaited.is_empty()
    }

    fn take_answer(&self, Letter { serial, status, text, .. }: &Letter) {
        let outcome = match StatusCode::from_u16(*status) {
            Ok(StatusCode::OK) => Ok(()),
            Ok(status) => Err(Rejection::new(status, String::from_utf8_lossy(text).into_owned())),
            Err(_) => return,
        };
        self.awaited.lock().remove(serial).map(|tell| tell.send(outcome));
    }
}

impl Reservations {
    /// Starts to exchange settlements with other nodes, through the store of whichever policy is in force.
    pub(crate) fn start_relay(self: &Arc<Self>, policy: watch::Receiver<Arc<Snapshot>>) {
        if self.relay.policy.set(policy).is_ok() {
            tokio::spawn(read_mail(Arc::downgrade(self)));
        }
    }
}

/// The store is asked only while a letter could come.
async fn read_mail(reservations: Weak<Reservations>) {
    let mut busy_until = Instant::now();
    while let Some(reservations) = reservations.upgrade() {
        let (relay, awaits_answers) = (&reservations.relay, reservations.relay.awaits_answers());
        if let Some(limiter) = relay.limiter().filter(|_| awaits_answers || !reservations.is_empty()) {
            for bytes in limiter.collect_letters(reservations.node).await.unwrap_or_default() {
                busy_until = Instant::now() + PATIENCE;
                match Letter::read(&bytes).filter(|letter| letter.status != QUESTION) {
                    Some(answer) => relay.take_answer(&answer),
                    None => drop(tokio::spawn(answer(Arc::clone(&reservations), limiter.clone(), bytes))),
                }
            }
        }
        sleep(BUSY_PAUSE).await;
        if !awaits_answers && Instant::now() > busy_until {
            timeout(QUIET_PAUSE, relay.posted.notified()).await.ok();
        }
    }
}

async fn answer(reservations: Arc<Reservations>, limiter: Limiter, question: Vec<u8>) -> Option<()> {
    let question = Letter::read(&question)?;
    let rejection = settle_here(&reservations, question.text).await.err();
    let (status, text) = rejection.as_ref().map_or((StatusCode::OK, ""), |it| (it.status, &it.detail));
    let answer =
        Letter { sender: reservations.node, status: status.as_u16(), text: text.as_bytes(), ..question };
    limiter.post_letter(question.sender, &answer.write()).await
}
