//! What can go wrong. No message holds a password or a key.

/// Why a call failed. Nothing was changed, except that after [`Error::Database`] it is not known.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The input is wrong.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The input contradicts what is stored.
    #[error("{0}")]
    Conflict(String),
    /// The database is away, full, damaged or in use.
    #[error("{0}")]
    Database(String),
    #[error(
        "the database was written by a newer Tidegate (format {found}; this version knows up to {known}): \
         upgrade Tidegate, or restore a backup"
    )]
    TooNew { found: i64, known: i64 },
    #[error("the ledger is closed")]
    Closed,
}

impl Error {
    pub(crate) fn damaged(what: impl std::fmt::Display) -> Self {
        Self::Database(format!("the database holds something unreadable: {what}"))
    }
}

/// Usage cannot be recorded now. Answer 503.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("usage cannot be recorded now")]
pub struct Unavailable;

/// An error with its causes, which is where libraries keep the useful part.
pub(crate) fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
