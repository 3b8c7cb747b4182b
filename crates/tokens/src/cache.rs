//! Valid tokens, remembered by digest.

use std::sync::{Arc, LazyLock};

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use siphasher::sip128::SipHasher13;
use tidegate::Identity;
use tidegate::policy::file::Size;

use crate::clock::Time;

pub(crate) type Digest = u128;

/// Keyed with a secret of this process and never shown, so nobody can search for a collision.
pub(crate) fn digest(bytes: &[u8]) -> Digest {
    static HASHER: LazyLock<SipHasher13> = LazyLock::new(|| {
        let mut key = [0; 16];
        getrandom::fill(&mut key).expect("the system has no source of randomness");
        SipHasher13::new_with_key(&key)
    });
    HASHER.hash(bytes).as_u128()
}

#[derive(Clone)]
struct Entry<P> {
    identity: Arc<Identity>,
    until: Time,
    proof: P,
    bytes: u64,
}

#[derive(Clone)]
struct ByBytes;

impl<P> Weighter<Digest, Entry<P>> for ByBytes {
    fn weight(&self, _: &Digest, entry: &Entry<P>) -> u64 {
        entry.bytes
    }
}

/// Only valid tokens enter, so wrong ones evict nothing. `P` is what a token's validity rests on.
pub(crate) struct ValidTokens<P>(Cache<Digest, Entry<P>, ByBytes>);

impl<P: Clone> ValidTokens<P> {
    pub(crate) fn new(size: Option<Size>) -> Self {
        let bytes = size.map_or(64 << 20, |size| size.0);
        // Few expected items make few shards in a small cache, each with room for a large entry.
        Self(Cache::with_weighter((bytes >> 11).clamp(1, 1 << 20) as usize, bytes, ByBytes))
    }

    pub(crate) fn get(&self, token: Digest, now: Time) -> Option<(Arc<Identity>, P)> {
        self.0.get(&token).filter(|entry| now < entry.until).map(|entry| (entry.identity, entry.proof))
    }

    pub(crate) fn insert(&self, token: Digest, identity: &Arc<Identity>, until: Time, proof: P) {
        let bytes = (2 * size_of::<(Digest, Entry<P>)>() + footprint(identity)) as u64;
        self.0.insert(token, Entry { identity: Arc::clone(identity), until, proof, bytes });
    }
}

fn footprint(identity: &Identity) -> usize {
    const PER_STRING: usize = size_of::<String>() + 16;
    let named = [&identity.user, &identity.app, &identity.account, &identity.plan].into_iter().flatten();
    let claims = identity.claims.iter().flat_map(|(name, value)| [name, value]);
    let strings = named.chain(&identity.scopes).chain(claims);
    size_of::<Identity>() + strings.map(|text| PER_STRING + text.capacity()).sum::<usize>()
}
