//! A folder of keys, a clock, and verifiers that use both.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tempfile::TempDir;
use tidegate::{Identity, Policy, VirtualClock};
use tidegate_tokens::{Answer, Known, Verifier};

/// Where a virtual clock starts.
pub(crate) const NOW: u64 = 1_704_067_200;
pub(crate) const SECRET: &str = "0123456789abcdef0123456789abcdef";

pub(crate) struct World {
    pub(crate) folder: TempDir,
    clock: VirtualClock,
}

impl World {
    pub(crate) fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), clock: VirtualClock::new() }
    }

    pub(crate) fn pass(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    pub(crate) fn write(&self, name: &str, text: impl ToString) {
        fs::write(self.folder.path().join(name), text.to_string()).unwrap();
    }

    pub(crate) fn policy(&self, identity: &str) -> Policy {
        self.write("policy.yaml", format!("limits: {{all: 1/s}}\nidentity:\n  {identity}\n"));
        Policy::from_file(self.folder.path().join("policy.yaml")).unwrap()
    }

    pub(crate) fn verifier(&self, identity: &str) -> Verifier {
        self.reload(identity, None)
    }

    pub(crate) fn reload(&self, identity: &str, previous: Option<&Verifier>) -> Verifier {
        Verifier::with_clock(&self.policy(identity), previous, &self.clock).unwrap().unwrap()
    }

    pub(crate) fn jwks(&self, keys: &[&str]) -> Value {
        serde_json::from_str(&self.mint(&[&["jwks"], keys].concat(), "")).unwrap()
    }

    /// An order's claims are laid over those of a good token. Null removes one.
    pub(crate) fn sign<const N: usize>(&self, orders: [Value; N]) -> [String; N] {
        let lines = orders.map(|mut order| {
            let mut claims = json!({"iss": "id", "aud": "api", "sub": "ann", "exp": NOW + 86_400});
            let fields = claims.as_object_mut().unwrap();
            fields.extend(order["claims"].as_object().cloned().unwrap_or_default());
            fields.retain(|_, value| !value.is_null());
            order["claims"] = claims;
            format!("{order}\n")
        });
        let tokens = self.mint(&["sign"], &lines.concat());
        tokens.lines().map(str::to_owned).collect::<Vec<_>>().try_into().unwrap()
    }

    fn mint(&self, arguments: &[&str], input: &str) -> String {
        let mut command = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/mint.py"));
        command.arg(self.folder.path()).args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "mint.py failed; it needs python3-jwt and python3-cryptography");
        String::from_utf8(output.stdout).unwrap()
    }
}

/// `valid`, `unavailable` or the reason.
pub(crate) async fn ask(verifier: &Verifier, token: &str) -> &'static str {
    match verifier.ask(token.as_bytes()).await {
        Answer::Valid(_) => "valid",
        Answer::Invalid(reason) => reason,
        Answer::Unavailable => "unavailable",
    }
}

pub(crate) fn is_cached(verifier: &Verifier, token: &str) -> bool {
    matches!(verifier.cached(token.as_bytes()), Known::Valid(_))
}

#[track_caller]
pub(crate) fn identity(verifier: &Verifier, token: &str) -> Arc<Identity> {
    match verifier.known(token.as_bytes()) {
        Known::Valid(identity) => identity,
        other => panic!("{other:?}"),
    }
}

pub(crate) async fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !condition() {
        assert!(Instant::now() < deadline, "timed out");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}
