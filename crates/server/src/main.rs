//! The `tidegate` command.

mod access;
mod admin;
mod audit;
mod cli;
mod gateway;
mod metrics;
mod node;
mod observe;
mod publish;
mod runtime;
mod service;
mod signals;
mod tls;

use std::process::ExitCode;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    cli::run()
}
