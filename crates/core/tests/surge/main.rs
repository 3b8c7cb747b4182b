//! Surges on virtual time, against an upstream with a fixed number of workers and an unbounded backlog.

#![cfg(test)]

mod adaptive;
mod breaker;
mod fairness;
mod pressure;
mod unlimited_upstream;
mod world;
