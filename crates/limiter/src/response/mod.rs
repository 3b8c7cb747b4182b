//! Everything that clients are told: rate headers, and refusals that browsers and gRPC clients can read.

mod body_scanner;
mod caller;
mod challenge;
mod decoder;
mod events;
mod headers;
mod problem;
mod reader;

pub(crate) use self::challenge::barred;
pub use caller::Caller;
pub(crate) use headers::{Figures, Labels, Style};
pub use problem::Problem;
pub(crate) use problem::{Help, Violation};
pub use reader::{CostReader, Costs};
