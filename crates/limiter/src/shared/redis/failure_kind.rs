//! Classifies the errors of the `redis` crate. It exposes TLS errors, and most server errors, only as text.

use redis::{ErrorKind, RedisError};

/// Error codes with which a server rejects a command before executing it.
const UNAVAILABLE_CODES: [&str; 8] =
    ["OOM", "READONLY", "LOADING", "BUSY", "MASTERDOWN", "CLUSTERDOWN", "MISCONF", "NOREPLICAS"];

const CONFIGURATION_CODES: [&str; 4] = ["NOAUTH", "WRONGPASS", "NOPERM", "DENIED"];

const CONFIGURATION_MESSAGES: [&str; 7] = [
    "ACL failure in script",
    "The user executing the script",
    "unknown command",
    "Error compiling script",
    "refused to switch database",
    "received corrupt message",
    "peer is incompatible",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum FailureKind {
    /// The credentials, certificates or permissions were rejected. The call was not executed.
    Configuration,
    /// The server refused the connection or rejected the call, which was not executed.
    Unavailable,
    /// The connection failed before the call was sent.
    Handshake,
    /// The call may have been executed.
    UnknownOutcome,
}

impl FailureKind {
    /// `default` is for an error that does not show its kind.
    pub(super) fn from_error(error: &RedisError, default: Self) -> Self {
        let (message, code) = (error.to_string(), error.code().unwrap_or_default());
        // A server with no connection to spare answers `AUTH` with this too.
        if message.contains("max number of clients")
            || error.is_connection_refusal()
            || UNAVAILABLE_CODES.contains(&code)
        {
            Self::Unavailable
        } else if error.kind() == ErrorKind::AuthenticationFailed
            || is_tls_rejection(error)
            || CONFIGURATION_CODES.contains(&code)
            || CONFIGURATION_MESSAGES.iter().any(|part| message.contains(part))
        {
            Self::Configuration
        } else {
            default
        }
    }
}

/// Whether both sides speak TLS, and one rejected the other.
pub(super) fn is_tls_rejection(error: &RedisError) -> bool {
    let message = error.to_string();
    message.contains("invalid peer certificate") || message.contains("received fatal alert")
}
