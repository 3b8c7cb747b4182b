// Needs the crates reqwest, tokio and fastrand.
use std::time::Duration;

use reqwest::{RequestBuilder, Response, Result};

/// Returns the last refusal if it gives up.
pub(crate) async fn send_with_retry(request: impl Fn() -> RequestBuilder) -> Result<Response> {
    for attempt in 1..6 {
        let response = request().send().await?;
        let header = response.headers().get("retry-after");
        let wait = header.and_then(|value| value.to_str().ok()?.parse::<u64>().ok());
        let (429 | 503, Some(wait @ ..=300)) = (response.status().as_u16(), wait) else {
            return Ok(response);
        };
        let jitter = fastrand::u64(..250 << attempt);
        tokio::time::sleep(Duration::from_millis(wait * 1000 + jitter)).await;
    }
    request().send().await
}
