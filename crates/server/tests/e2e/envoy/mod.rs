//! Envoy's rate limit protocol, called with the types that are generated from Envoy's own definitions.

/// A protobuf message with some fields replaced. The generated types are non-exhaustive, so they have no literals.
macro_rules! with_fields {
    ($message:expr, $($field:ident = $value:expr),+ $(,)?) => {{
        let mut message = $message;
        $(message.$field = $value;)+
        message
    }};
}

mod calls;
mod deployments;
mod proxy;
mod quota_modes;
mod replacement;
mod tools;

use envoy_types::pb::envoy::extensions::common::ratelimit::v3::RateLimitDescriptor;
use envoy_types::pb::envoy::extensions::common::ratelimit::v3::rate_limit_descriptor::Entry;
use envoy_types::pb::envoy::service::ratelimit::v3::rate_limit_service_client::RateLimitServiceClient;
use envoy_types::pb::envoy::service::ratelimit::v3::{RateLimitRequest, RateLimitResponse};
use tonic::transport::Channel;

use crate::support::Tidegate;

const EXAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/envoy-ratelimit");
const METHOD: &str = "envoy.service.ratelimit.v3.RateLimitService/ShouldRateLimit";

pub(crate) fn descriptor(entries: &[(&str, &str)]) -> RateLimitDescriptor {
    let entries = entries
        .iter()
        .map(|(key, value)| with_fields!(Entry::default(), key = (*key).into(), value = (*value).into()));
    with_fields!(RateLimitDescriptor::default(), entries = entries.collect())
}

pub(crate) fn call(descriptors: impl Into<Vec<RateLimitDescriptor>>) -> RateLimitRequest {
    with_fields!(
        RateLimitRequest::default(),
        domain = "shop".into(),
        descriptors = descriptors.into(),
        hits_addend = 0
    )
}

impl Tidegate {
    async fn channel(&self) -> Channel {
        Channel::from_shared(self.url("")).unwrap().connect().await.unwrap()
    }

    pub(crate) async fn should_rate_limit(&self, call: RateLimitRequest) -> tonic::Result<RateLimitResponse> {
        let mut client = RateLimitServiceClient::new(self.channel().await);
        client.should_rate_limit(call).await.map(tonic::Response::into_inner)
    }

    /// What is left for each descriptor of a call.
    async fn remaining(&self, call: RateLimitRequest) -> Vec<u32> {
        let statuses = self.should_rate_limit(call).await.unwrap().statuses;
        statuses.iter().map(|status| status.limit_remaining).collect()
    }
}
