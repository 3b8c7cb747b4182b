//! The admin API's bearer token.

use std::io::Write;
use std::sync::Once;
use std::{env, fmt};

use anyhow::anyhow;
use http::HeaderMap;
use http::header::AUTHORIZATION;
use tidegate::Policy;

use crate::access::bears;
use crate::observe::Diagnostics;

pub(crate) const TOKEN_VARIABLE: &str = "TIDEGATE_ADMIN_TOKEN";

/// The policy's, or else the environment's.
pub(crate) fn configured_token(policy: Option<&Policy>) -> Option<String> {
    let written = policy.and_then(|policy| policy.file().admin.as_ref()?.token.as_ref());
    let token = written.map(|token| token.expose().to_owned()).or_else(|| env::var(TOKEN_VARIABLE).ok())?;
    Some(token.trim().to_owned()).filter(|token| !token.is_empty())
}

/// 128 random bits, in hexadecimal.
pub(crate) fn new_token() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes).map_err(|error| anyhow!("cannot generate an admin token: {error}"))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

pub(super) struct Tokens {
    /// Accepted only while no token is configured.
    generated: String,
    announced: Once,
}

impl Tokens {
    pub(super) fn new() -> anyhow::Result<Self> {
        Ok(Self { generated: new_token()?, announced: Once::new() })
    }

    /// Shows the generated token the first time that it is in force. It bypasses the log, whose level could hide it.
    pub(super) fn announce(&self, policy: &Policy) {
        if configured_token(Some(policy)).is_none() {
            self.announced.call_once(|| {
                let line = format!("admin token (generated, shown only now): {}\n", self.generated);
                Diagnostics.write_all(line.as_bytes()).ok();
            });
        }
    }

    pub(super) fn accept(&self, policy: &Policy, headers: &HeaderMap) -> bool {
        let configured = configured_token(Some(policy));
        let expected = configured.as_ref().unwrap_or(&self.generated);
        headers.get(AUTHORIZATION).is_some_and(|sent| bears(sent, expected.as_bytes()))
    }
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Tokens").finish_non_exhaustive()
    }
}
