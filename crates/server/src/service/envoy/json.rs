//! `/json`: the same messages in proto3's JSON form.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use prost::Message;
use prost_reflect::DynamicMessage;
use tidegate::{Caller, Limiter};

use super::{STORE_DOWN, decide, schema};
use crate::runtime::RequestBody;
use crate::service::body::{self, Rejection, Reply};
use crate::service::stats::{Counts, Protocol};

/// Less than a gRPC call may have: the whole message is built before its descriptors can be counted.
const LARGEST_CALL: usize = 128 * 1024;

pub(super) async fn answer(
    limiter: &Limiter,
    counts: &Counts,
    body: RequestBody,
) -> Result<Response<Reply>, Rejection> {
    let message = to_protobuf(&body::read(body, LARGEST_CALL).await?).map_err(malformed)?;
    let mut reply = Vec::new();
    let status =
        decide(limiter, counts, Protocol::EnvoyJson, &message, &mut HeaderMap::new(), &mut reply).await?;
    if status == StatusCode::SERVICE_UNAVAILABLE {
        return Ok(Rejection::new(status, STORE_DOWN).response(Caller::default()).map(Reply::from));
    }
    let reply = DynamicMessage::decode(schema::rate_limit_call().output(), &reply[..])
        .expect("the reply was written to this schema");
    let json = serde_json::to_vec(&reply).expect("a reply's durations are within JSON's range");
    let mut response = Response::new(Bytes::from(json).into());
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    Ok(response)
}

/// serde quotes a string that stands in the wrong place, and that may be a credential.
fn malformed(error: serde_json::Error) -> Rejection {
    let mut reason = error.to_string();
    if let Some((first, last)) = reason.find(" \"").zip(reason.rfind('"')) {
        reason.replace_range(first..=last, "");
    }
    Rejection::invalid(format!("The body is not a RateLimitRequest in JSON: {reason}."))
}

fn to_protobuf(json: &[u8]) -> serde_json::Result<Vec<u8>> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    let message = DynamicMessage::deserialize(schema::rate_limit_call().input(), &mut reader)?;
    reader.end().map(|()| message.encode_to_vec())
}
