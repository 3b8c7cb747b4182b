//! Access logs and made-up traffic, run through a policy on their own time.
//!
//! `log` and `simulate` make records, `policy` fits a policy to what those can tell, `run` puts them to the
//! engine and keeps count, and `report` shows the result.

mod field;
#[cfg(test)]
mod fuzz;
mod log;
mod policy;
mod record;
mod replay;
mod report;
mod run;
mod simulate;

pub use crate::replay::Replay;
pub use crate::simulate::Simulate;
