//! Keeping credentials, and addresses if asked, out of the log.
//!
//! Whatever a limit may count by becomes a keyed digest and not stars, so that clients stay apart in a replay.

use std::borrow::Cow;
use std::net::IpAddr;

use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use siphasher::sip::SipHasher13;

use crate::mask::{self, announces_secret, has_key_prefix, looks_random, suggests_credential};
use crate::{Attribute, Policy, parse_address};

pub(super) struct Redactor {
    hasher: SipHasher13,
    masks_addresses: bool,
    /// In lower case: where the policy looks for keys, and what `access_log.mask` lists.
    secret_names: Vec<String>,
}

impl std::fmt::Debug for Redactor {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Redactor").finish_non_exhaustive()
    }
}

impl Redactor {
    /// `random` lasts as long as the counters do.
    pub(super) fn new(policy: &Policy, random: SipHasher13) -> Self {
        let (file, section) = (policy.file(), policy.file().access_log.as_deref());
        let secret = section.and_then(|log| log.secret.as_ref());
        let key = |half: &str| match secret {
            Some(secret) => SipHasher13::new().hash([half, secret.expose()].concat().as_bytes()),
            None => random.hash(half.as_bytes()),
        };
        let mut names: Vec<String> = section.iter().flat_map(|log| log.mask.values().cloned()).collect();
        names.extend(file.key_header().map(|header| header.to_string()));
        names.extend(file.identity.api_key.as_ref().and_then(|key| key.query.as_deref().cloned()));
        Self {
            hasher: SipHasher13::new_with_keys(key("log 0"), key("log 1")),
            masks_addresses: section.is_some_and(|log| *log.mask_addresses),
            secret_names: names.iter().map(|name| name.to_lowercase()).collect(),
        }
    }

    pub(super) fn digest(&self, value: &[u8]) -> String {
        format!("{:016x}", self.hasher.hash(value))
    }

    /// A digest that stands where the text would.
    pub(super) fn stand_in(&self, value: &[u8]) -> String {
        format!("~{}", self.digest(value))
    }

    pub(super) fn address(&self, address: IpAddr) -> IpAddr {
        let prefix = if address.is_ipv4() { 24 } else { 48 };
        if self.masks_addresses { IpNet::new_assert(address, prefix).network() } else { address }
    }

    fn is_secret_name(&self, name: &str) -> bool {
        suggests_credential(name) || self.secret_names.contains(&name.to_lowercase())
    }

    /// Whether no value of it may be shown.
    pub(super) fn is_secret(&self, attribute: &Attribute) -> bool {
        use Attribute::*;
        match attribute {
            Cookie(_) | Form(_) | Json(_) => true,
            Header(name) => {
                let forwards = ["forwarded", "x-forwarded-for"].contains(&name.as_str());
                self.is_secret_name(name.as_str()) || (self.masks_addresses && forwards)
            }
            Query(name) | Claim(name) | Attr(name) | Param(name) => self.is_secret_name(name),
            _ => false,
        }
    }

    /// Whether a value gives something away though its name is harmless, as a URL with a token in it does.
    fn betrays(&self, text: &str) -> bool {
        let mut names = text.split_inclusive('=').filter_map(|piece| piece.strip_suffix('='));
        let is_address = |entry: &str| parse_address(entry.trim().as_bytes()).is_some();
        mask::looks_secret(text)
            || names.any(|before| {
                before.rsplit(mask::is_separator).next().is_some_and(|it| self.is_secret_name(it))
            })
            || text.split_once("://").is_some_and(|(_, rest)| rest.contains('@'))
            || text.split_once(' ').is_some_and(|(scheme, _)| announces_secret(scheme))
            || (self.masks_addresses && text.split(',').any(is_address))
    }

    /// An attribute's value. A replay would take `-` and `REDACTED` for none.
    pub(super) fn value(&self, value: &[u8], folded: impl FnOnce() -> Vec<u8>) -> String {
        match str::from_utf8(value) {
            Ok(text) if !self.betrays(text) && !["-", "REDACTED"].contains(&text) => text.to_owned(),
            _ => self.stand_in(&folded()),
        }
    }

    /// A path or a user agent. An identifier that merely looks random stays, since such text is full of them.
    pub(super) fn text(&self, bytes: &[u8]) -> String {
        let Ok(text) = str::from_utf8(bytes) else { return self.stand_in(bytes) };
        mask::replace_words(text, |word, before, separator| {
            let is_secret = (word.len() >= 12 && has_key_prefix(word))
                || (separator == ' ' && announces_secret(before))
                || (separator == ':' && looks_random(word))
                || ((separator == '=' || looks_random(word)) && self.is_secret_name(before));
            is_secret.then(|| self.stand_in(word.as_bytes()))
        })
    }

    pub(super) fn query(&self, query: &str) -> String {
        let pairs = query.split('&').map(|pair| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
            match () {
                () if self.betrays(&decoded(name)) => Cow::Borrowed("***"),
                () if value.is_empty() => pair.into(),
                () if self.is_secret_name(&decoded(name)) || self.betrays(&decoded(value)) => {
                    format!("{name}=***").into()
                }
                () => pair.into(),
            }
        });
        Vec::from_iter(pairs).join("&")
    }
}

/// Twice, for a URL inside a URL.
fn decoded(text: &str) -> String {
    let text = text.replace('+', " ");
    percent_decode_str(&percent_decode_str(&text).decode_utf8_lossy()).decode_utf8_lossy().into()
}
