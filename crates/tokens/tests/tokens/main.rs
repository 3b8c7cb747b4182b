//! Tokens from PyJWT, and providers on loopback.
#![allow(clippy::unwrap_used)]

mod introspection;
mod issuers;
mod jwt;
mod provider;
mod rotation;
mod settings;
mod support;
mod token_shapes;
