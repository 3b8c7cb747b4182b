//! Who is calling, and what they are billed: the steps that the gateway and the decision service put around the limiter.
//!
//! | Step | Gives |
//! |---|---|
//! | [`Access::identify`] | The [`Proof`] in the request's credentials |
//! | [`Access::plan`] | Its route, permissions, limits and quotas |
//! | [`Access::charge`] | A [`Ticket`]: the decision, and the units reserved for it |

mod announce;
mod billing_day;
mod credentials;
mod database;
mod identify;
mod listed;
mod meter;
mod ticket;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::{Either, join_all};
use tidegate::{Limiter, Planned, Policy, PolicyError, QuotaCharge, Request};
use tidegate_ledger::{Database, Ledger, Payer, Standing};
use tidegate_tokens::Verifier;

pub(crate) use self::announce::{HEADER_PREFIX, announce, blank_the_rest};
pub(crate) use self::billing_day::find_running_periods;
use self::credentials::Places;
pub(crate) use self::credentials::{bears, bears_key};
pub(crate) use self::identify::Proof;
use self::listed::Listed;
pub(crate) use self::listed::listed_holder;
use self::meter::Meter;
pub(crate) use self::ticket::{Ticket, UNRECORDED};

/// What one version of the policy says of callers.
#[derive(Debug)]
pub(crate) struct Access {
    places: Option<Places>,
    pub(crate) listed: Listed,
    verifier: Option<Verifier>,
    database: Option<(Database, Ledger)>,
    meter: Option<Arc<Meter>>,
}

/// Finds the mistakes in a policy's accounts, tokens and database, without opening anything.
pub(crate) fn check(policy: &Policy) -> Result<(), PolicyError> {
    Listed::read(policy)?;
    Verifier::check(policy)?;
    database::webhook(policy)?;
    database::wanted_by(policy).map(drop)
}

pub(crate) fn files(policy: &Policy) -> impl IntoIterator<Item = PathBuf> {
    Verifier::files(policy)
}

impl Access {
    /// A database that `previous` has open stays so, since requests in flight still owe it their usage.
    pub(crate) async fn new(policy: &Policy, previous: Option<&Self>) -> anyhow::Result<Self> {
        let verifier = Verifier::new(policy, previous.and_then(|previous| previous.verifier.as_ref()))?;
        let database =
            database::open(policy, previous.and_then(|previous| previous.database.as_ref())).await?;
        let ledger = database.as_ref().map(|(_, ledger)| ledger);
        Ok(Self {
            places: Places::of(policy.file()),
            listed: Listed::read(policy)?,
            meter: ledger.map(|ledger| Arc::new(Meter::new(policy, ledger))),
            verifier,
            database,
        })
    }

    /// The ledger is shared with the running policy, so its webhook changes only when the result is called.
    pub(crate) fn prepare_webhook(&self, policy: &Policy) -> anyhow::Result<Box<dyn FnOnce()>> {
        let Some(ledger) = self.ledger() else { return Ok(Box::new(|| {})) };
        Ok(Box::new(ledger.prepare_webhook(database::webhook(policy)?).context("cannot start the webhook")?))
    }

    pub(crate) fn ledger(&self) -> Option<&Ledger> {
        self.database.as_ref().map(|(_, ledger)| ledger)
    }

    /// Where a payer stands with one of this policy's quotas. `None` if the database does not answer.
    pub(crate) async fn standing(&self, payer: Payer<'_>, charge: &QuotaCharge<'_>) -> Option<Standing> {
        self.meter.as_ref()?.look(payer, charge).await
    }

    /// Whether the policy verifies any credentials.
    pub(crate) fn is_on(&self) -> bool {
        self.places.is_some()
    }

    #[inline]
    pub(crate) fn plan<'a>(limiter: &'a Limiter, request: Request<'a>, proof: &'a Proof) -> Planned<'a> {
        let mut planned = limiter.plan(&proof.shown_with(request).metered());
        // A route that ignores credentials does not need the provider.
        if matches!(proof, Proof::Unavailable) && planned.bar().is_some() {
            planned.fail("The credential cannot be checked just now.");
        }
        planned
    }

    /// Reserves the request's quotas and charges its limits, all of them or none.
    ///
    /// Only a request that meets a quota keeps its plan across a wait. That future is boxed, to keep the others small.
    #[inline]
    pub(crate) fn charge<'a>(
        &'a self,
        mut planned: Planned<'a>,
        proof: &'a Proof,
    ) -> impl Future<Output = Ticket> {
        match (&self.meter, proof) {
            (Some(meter), Proof::Verified(holder)) if planned.quota(0).is_some() => {
                Either::Left(Box::pin(async move {
                    let bill = meter.reserve(&mut planned, holder).await;
                    let decision = planned.charge().await;
                    Ticket::new(decision.is_allowed().then_some(bill), decision)
                }))
            }
            _ => Either::Right(planned.charge().map(|decision| Ticket::new(None, decision))),
        }
    }

    /// All the steps, for a caller that serves the request itself. It is told to only once the estimates are recorded.
    #[inline]
    pub(crate) async fn decide(&self, limiter: &Limiter, request: Request<'_>) -> (Ticket, Proof) {
        let proof = self.identify(limiter, &request).await;
        let charging = self.charge(Self::plan(limiter, request, &proof), &proof);
        let ticket = charging.await;
        if ticket.is_open() {
            (Box::pin(Self::record(ticket, limiter, request, &proof)).await, proof)
        } else {
            (ticket, proof)
        }
    }

    /// The same for several requests, which are charged in order and recorded together.
    pub(crate) async fn decide_all(
        &self,
        limiter: &Limiter,
        requests: &[Request<'_>],
    ) -> Vec<(Ticket, Proof)> {
        let proofs = join_all(requests.iter().map(|request| self.identify(limiter, request))).await;
        let calls = requests.iter().zip(&proofs);
        let charges = calls.clone().map(|(request, proof)| async move {
            self.charge(Self::plan(limiter, *request, proof), proof).await
        });
        let mut tickets = Vec::new();
        if limiter.policy().file().quotas.is_empty() || proofs.iter().all(|proof| proof.identity().is_none())
        {
            // They are first polled in order, so they reach a shared store in order, and in one call.
            tickets = join_all(charges).await;
        } else {
            // One that waits for the database must not be overtaken.
            for charge in charges {
                tickets.push(charge.await);
            }
        }
        let records = tickets.into_iter().zip(calls);
        let records =
            records.map(|(ticket, (request, proof))| Self::record(ticket, limiter, *request, proof));
        join_all(records).await.into_iter().zip(proofs).collect()
    }

    /// The same ticket with its estimates in the ledger, or else a refusal.
    #[inline]
    async fn record(mut ticket: Ticket, limiter: &Limiter, request: Request<'_>, proof: &Proof) -> Ticket {
        if !ticket.is_open() || ticket.record().await.is_ok() {
            return ticket;
        }
        let refusing = {
            let mut planned = Self::plan(limiter, request, proof);
            planned.fail(UNRECORDED);
            planned.charge()
        };
        Ticket::new(None, refusing.await)
    }
}
