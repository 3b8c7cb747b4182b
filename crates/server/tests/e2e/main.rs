//! End-to-end tests: the real binary, between real clients and servers on loopback.

#![allow(clippy::unwrap_used)]

mod accounts;
mod admin;
mod billing;
mod browser;
mod cache;
mod checking;
mod clients;
mod command_line;
mod dashboard;
mod demo;
mod deploy;
mod documents;
mod envoy;
mod examples;
mod fleet;
mod forwarding;
mod held;
mod named_files;
mod observe;
mod policy_warnings;
mod pools;
mod proxying;
mod publish;
mod reload;
mod replay;
mod service;
mod shutdown;
mod signals;
mod sticky;
mod streaming;
mod support;
mod surge;
mod tls;
