//! From a request's credentials to who sent it.

use std::sync::Arc;

use tidegate::{Identity, Limiter, Request};
use tidegate_tokens::{Answer, Known, Verifier};

use super::Access;
use super::credentials::{Credentials, Places};

const UNKNOWN_KEY: &str = "The API key is unknown, expired or revoked.";
const UNCHECKED: &str = "The token was not checked. Try again later.";
const UNUSABLE_ACCOUNT: &str = "The account in the token is too long to be an id.";
const DISABLED: &str = "The account is disabled.";
const DELETED: &str = "The account has been deleted.";

/// What a request's credentials show.
#[derive(Debug)]
pub(crate) enum Proof {
    Anonymous,
    Verified(Holder),
    /// With the reason that the client is told.
    Wrong(&'static str),
    /// The identity provider is not answering.
    Unavailable,
}

#[derive(Clone, Debug)]
pub(crate) struct Holder {
    pub(crate) identity: Arc<Identity>,
    pub(crate) billing_day: Option<u8>,
}

impl Proof {
    pub(crate) fn identity(&self) -> Option<&Identity> {
        if let Self::Verified(holder) = self { Some(&holder.identity) } else { None }
    }

    #[inline]
    pub(crate) fn shown_with<'a>(&'a self, request: Request<'a>) -> Request<'a> {
        match self {
            Self::Verified(holder) => request.identity(&*holder.identity),
            Self::Wrong(reason) => request.rejected(reason),
            Self::Unavailable => request.rejected(UNCHECKED),
            Self::Anonymous => request,
        }
    }
}

/// The part of identifying that needs no call.
enum Step<'a> {
    Done(Proof),
    /// The issuer must be asked about this token. The key that came with it is good.
    Ask(&'a Verifier, &'a [u8], Option<Holder>),
}

impl Access {
    /// It is ready at once unless an identity provider has to be asked.
    #[inline]
    pub(crate) async fn identify(&self, limiter: &Limiter, request: &Request<'_>) -> Proof {
        let Some(places) = &self.places else { return Proof::Anonymous };
        match self.recognise(places, request).unwrap_or_else(|reason| Step::Done(Proof::Wrong(reason))) {
            Step::Done(proof) => proof,
            Step::Ask(verifier, token, key) => {
                Box::pin(self.ask(limiter, request, verifier, token, key)).await
            }
        }
    }

    fn recognise<'a>(&'a self, places: &Places, request: &Request<'a>) -> Result<Step<'a>, &'static str> {
        let Credentials { key, bearer } = places.find(request.headers(), request.query())?;
        let key = key.map(|secret| self.holder_of_key(&secret)?.ok_or(UNKNOWN_KEY)).transpose()?;
        let Some(bearer) = bearer else {
            return Ok(Step::Done(key.map_or(Proof::Anonymous, Proof::Verified)));
        };

        if places.may_be_key(bearer)
            && let Some(holder) = self.holder_of_key(bearer)?
        {
            let is_alone = key.is_none_or(|other| other.identity == holder.identity);
            return is_alone
                .then_some(Step::Done(Proof::Verified(holder)))
                .ok_or(super::credentials::SEVERAL);
        }
        let verifier = self.verifier.as_ref().ok_or(UNKNOWN_KEY)?;
        match verifier.known(bearer) {
            Known::Valid(token) => Ok(Step::Done(self.proof_of_token(token, key))),
            Known::Invalid(reason) => Err(reason),
            Known::Unchecked => Ok(Step::Ask(verifier, bearer, key)),
        }
    }

    /// An address that has used up its limits with wrong credentials causes no more calls.
    async fn ask(
        &self,
        limiter: &Limiter,
        request: &Request<'_>,
        verifier: &Verifier,
        token: &[u8],
        key: Option<Holder>,
    ) -> Proof {
        let if_wrong = limiter.decide(&request.rejected(UNCHECKED).dry_run(true)).await;
        if !if_wrong.is_allowed() && if_wrong.bar().is_none() {
            return Proof::Wrong(UNCHECKED);
        }
        match verifier.ask(token).await {
            Answer::Valid(token) => self.proof_of_token(token, key),
            Answer::Invalid(reason) => Proof::Wrong(reason),
            Answer::Unavailable => Proof::Unavailable,
        }
    }

    fn holder_of_key(&self, secret: &[u8]) -> Result<Option<Holder>, &'static str> {
        let digest = tidegate_ledger::digest(secret);
        if let Some(key) = self.listed.key(&digest) {
            return Ok(key.holder().cloned());
        }
        let Some(key) = self.ledger().and_then(|ledger| ledger.find_digest(&digest)) else { return Ok(None) };
        if key.is_disabled() {
            return Err(DISABLED);
        }
        let (payer, mut identity) = (key.payer(), Identity::default());
        identity.account = Some(payer.account.to_owned());
        identity.plan = key.plan().map(str::to_owned);
        identity.api_key = Some(key.id().to_owned());
        identity.scopes = key.scopes().unwrap_or_default().split_whitespace().map(str::to_owned).collect();
        identity.has_plans_scopes = key.scopes().is_none();
        Ok(Some(Holder { identity: Arc::new(identity), billing_day: Some(payer.billing_day) }))
    }

    /// A key that comes with a token says who pays. Otherwise what is on record of the token's account
    /// overrules the token, which may be older than a change of plan.
    fn proof_of_token(&self, mut identity: Arc<Identity>, key: Option<Holder>) -> Proof {
        let id = identity.account.as_deref();
        let (listed, stored) =
            (id.and_then(|id| self.listed.account(id)), id.and_then(|id| self.ledger()?.account(id)));
        match (listed, &stored, id.zip(self.ledger())) {
            (None, Some(stored), _) if stored.is_disabled() => return Proof::Wrong(DISABLED),
            (None, None, Some((id, ledger))) if ledger.is_deleted(id) => return Proof::Wrong(DELETED),
            _ => {}
        }
        if let Some(Holder { identity: key, billing_day }) = key {
            let both = Arc::make_mut(&mut identity);
            (both.account, both.plan, both.api_key) =
                (key.account.clone(), key.plan.clone(), key.api_key.clone());
            both.scopes.retain(|scope| key.has_plans_scopes || key.scopes.contains(scope));
            return Proof::Verified(Holder { identity, billing_day });
        }
        if self.ledger().is_some() && id.is_some_and(|id| !tidegate_ledger::is_storable(id)) {
            return Proof::Wrong(UNUSABLE_ACCOUNT);
        }
        let (plan, billing_day) = match (listed, &stored) {
            (Some(listed), _) => (listed.plan.as_deref(), listed.billing_day),
            (None, Some(stored)) => (stored.plan(), Some(stored.billing_day())),
            (None, None) => (None, None),
        };
        if plan.is_some() && plan != identity.plan.as_deref() {
            Arc::make_mut(&mut identity).plan = plan.map(str::to_owned);
        }
        Proof::Verified(Holder { identity, billing_day })
    }
}
