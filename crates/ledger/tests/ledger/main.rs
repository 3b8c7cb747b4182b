//! The ledger against real databases. Tests in `on_both!` run on SQLite and on PostgreSQL.

#![allow(clippy::unwrap_used)]

macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::site::Site::sqlite()).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            async fn $test() {
                super::$test(crate::site::Site::postgres()).await;
            })*
        }
    };
}

mod connection_options;
mod directory;
mod failover;
mod faults;
mod fleet;
mod model;
mod opening;
mod periods;
mod pooler;
mod quotas;
mod reports;
mod site;
mod webhooks;
