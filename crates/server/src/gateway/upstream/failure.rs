//! The ways in which a request can fail to get its response, and whose fault each is.

use std::error::Error;
use std::io;
use std::iter::successors;

use http::StatusCode;
use tidegate::Problem;
use tidegate::surge::{Health, Outcome, Unavailable};

use super::socket::NeverArrived;
use crate::gateway::headers::Unfit;
use crate::runtime::{BodyFault, BoxError, is_descriptor_shortage};

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("no server's name has an address")]
    NoAddress,
    #[error("cannot connect")]
    Connect(#[source] io::Error),
    #[error("no connection within `connect_timeout`")]
    ConnectTimeout,
    #[error("the TLS handshake failed")]
    Tls(#[source] io::Error),
    #[error("no response within `response_timeout`")]
    ResponseTimeout,
    #[error("its response was silent for `stream_timeout`")]
    StreamTimeout,
    #[error("it gave no complete response")]
    Broken(#[source] BoxError),
    #[error("the client's request failed")]
    Client(#[source] BodyFault),
    #[error("the request's host or path does not fit in a URL")]
    BadTarget,
    /// It was shed, or every breaker is open. No server has seen it.
    #[error(transparent)]
    Unavailable(Unavailable),
}

impl Failure {
    /// The upstream's faults, as metrics name them.
    pub(crate) const KINDS: [&str; 7] =
        ["dns", "connect", "connect_timeout", "tls", "response_timeout", "stream_timeout", "broken"];

    /// The position in [`KINDS`](Self::KINDS), if the upstream is at fault.
    pub(super) fn kind(&self) -> Option<usize> {
        match self {
            Self::NoAddress => Some(0),
            Self::Connect(_) => Some(1),
            Self::ConnectTimeout => Some(2),
            Self::Tls(_) => Some(3),
            Self::ResponseTimeout => Some(4),
            Self::StreamTimeout => Some(5),
            Self::Broken(_) => Some(6),
            Self::Client(_) | Self::BadTarget | Self::Unavailable(_) => None,
        }
    }

    pub(super) fn health(&self) -> Health {
        match self {
            _ if self.is_for_want_of_descriptors() => Health::Unknown,
            // A gRPC or WebSocket request selects the HTTP version, so a client can cause this alert.
            Self::Tls(error) if is_alpn_mismatch(error) => Health::Error,
            Self::Connect(_) | Self::ConnectTimeout | Self::Tls(_) => Health::Unreachable,
            _ if self.kind().is_some() => Health::Error,
            _ => Health::Unknown,
        }
    }

    pub(super) fn outcome(&self) -> Outcome {
        let is_upstreams = self.kind().is_some() && !self.is_for_want_of_descriptors();
        if is_upstreams { Outcome::Overloaded } else { Outcome::Unsent }
    }

    /// That is this node's trouble, and says nothing of the server.
    fn is_for_want_of_descriptors(&self) -> bool {
        matches!(self, Self::Connect(error) if is_descriptor_shortage(error))
    }

    /// What the client is told, which says nothing of the network behind the gateway.
    pub(crate) fn for_client(&self) -> Problem {
        let unfit = match self {
            Self::NoAddress | Self::Connect(_) | Self::Tls(_) => {
                Unfit(StatusCode::BAD_GATEWAY, "The upstream server cannot be reached.")
            }
            Self::Broken(_) => Unfit(StatusCode::BAD_GATEWAY, "The upstream server gave no valid response."),
            Self::ConnectTimeout | Self::ResponseTimeout | Self::StreamTimeout => {
                Unfit(StatusCode::GATEWAY_TIMEOUT, "The upstream server did not answer in time.")
            }
            Self::Unavailable(unavailable) => return (*unavailable).into(),
            Self::Client(fault) => (*fault).into(),
            Self::BadTarget => Unfit(StatusCode::BAD_REQUEST, "The request's host or path is not valid."),
        };
        unfit.into()
    }

    /// For the log.
    pub(super) fn with_causes(&self) -> String {
        causes(self).map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }
}

fn is_alpn_mismatch(error: &io::Error) -> bool {
    let tls_error = error.get_ref().and_then(|inner| inner.downcast_ref());
    matches!(tls_error, Some(rustls::Error::AlertReceived(rustls::AlertDescription::NoApplicationProtocol)))
}

/// `error`, and all that led to it.
fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    successors(Some(error), |&error| error.source())
}

/// What is known of a request whose exchange failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fate {
    /// The server cannot have acted on it.
    Unseen,
    /// The same, because the server was ending its HTTP/2 connection in good order.
    TurnedAway,
    /// The connection was lost, as when a server closes an idle one just as it is used.
    ConnectionLost,
    Other,
}

pub(super) fn fate(error: &hyper::Error) -> Fate {
    for cause in causes(error) {
        if let Some(io) = cause.downcast_ref::<io::Error>() {
            let never_arrived = matches!(io.get_ref(), Some(inner) if inner.is::<NeverArrived>());
            return if never_arrived { Fate::Unseen } else { Fate::ConnectionLost };
        }
        if let Some(http2) = cause.downcast_ref::<h2::Error>() {
            return match http2.reason() {
                Some(h2::Reason::REFUSED_STREAM) if http2.is_remote() => Fate::Unseen,
                // An orderly GOAWAY fails only the streams that came after the last one that the server took.
                Some(h2::Reason::NO_ERROR) if http2.is_remote() && http2.is_go_away() => Fate::TurnedAway,
                _ if http2.is_io() || http2.is_go_away() => Fate::ConnectionLost,
                _ => Fate::Other,
            };
        }
    }
    if error.is_incomplete_message() || error.is_canceled() { Fate::ConnectionLost } else { Fate::Other }
}
