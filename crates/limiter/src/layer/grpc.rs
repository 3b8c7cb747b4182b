//! The status by which a gRPC response is charged.

use http::{HeaderMap, StatusCode};

/// UNKNOWN, DEADLINE_EXCEEDED, UNIMPLEMENTED, INTERNAL, UNAVAILABLE and DATA_LOSS.
const SERVER_ERROR_CODES: [&str; 6] = ["2", "4", "12", "13", "14", "15"];

/// 500 if `headers` has a `grpc-status` that reports a server error, which gRPC sends with 200. Otherwise `status`.
pub fn get_counted_status(status: StatusCode, headers: &HeaderMap) -> StatusCode {
    match headers.get("grpc-status") {
        Some(code) if SERVER_ERROR_CODES.iter().any(|error| code == error) => {
            StatusCode::INTERNAL_SERVER_ERROR
        }
        _ => status,
    }
}
