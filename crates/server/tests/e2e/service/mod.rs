//! The decision service's HTTP protocols.

mod agreement;
mod check;
mod exposure;
mod forward_auth;
mod openapi;
mod reservations;
mod skipped_limits;

use serde_json::Value;

use crate::support::{Message, Tidegate};

impl Tidegate {
    pub(crate) async fn post(&self, path: &str, body: &str) -> Message {
        let mut wire = self.connect().await;
        wire.request(&format!("POST {path}"), body).await;
        wire.message().await
    }

    pub(crate) async fn check(&self, question: Value) -> Value {
        let answer = self.post("/v1/check", &question.to_string()).await;
        assert_eq!(answer.json()["status"], answer.status());
        answer.json()
    }
}

impl Message {
    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_else(|error| panic!("{error} in {self:?}"))
    }
}
