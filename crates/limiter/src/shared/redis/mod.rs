//! Running jobs on Redis or Valkey.

mod connect;
#[cfg(test)]
mod differential;
mod directory;
mod failure_kind;
#[cfg(test)]
mod fuzz;
mod link;
mod patience;
mod script;
mod topology;

pub(crate) use directory::Directory;
pub(super) use failure_kind::FailureKind;
pub(super) use link::{Failure, Link, PAUSE_FOR_MOVE};
pub(super) use script::{CallOptions, LastKnown, LastKnownSource};
pub(super) use topology::Topology;
