//! An axum server behind a policy file: `cargo run -p tidegate --example axum [ADDRESS]`.

use std::error::Error;
use std::net::SocketAddr;

use axum::Router;
use axum::extract::ConnectInfo;
use axum::routing::get;
use tidegate::{Limiter, Policy, ThrottleLayer};
use tokio::net::TcpListener;

pub(crate) async fn serve(listener: TcpListener) -> Result<(), Box<dyn Error + Send + Sync>> {
    let policy = Policy::from_file(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/axum.yaml"))?;
    let throttle = ThrottleLayer::new(Limiter::new(policy)?, |request| {
        request.get::<ConnectInfo<SocketAddr>>().map(|peer| peer.ip())
    });
    let app = Router::new()
        .route("/", get(async || "hello\n"))
        .route("/search", get(async || "results\n"))
        .layer(throttle);
    Ok(axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?)
}

#[cfg(not(test))]
#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error + Send + Sync>> {
    let listener = TcpListener::bind(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:3000")).await?;
    println!("try: curl -i http://{}/search", listener.local_addr()?);
    serve(listener).await
}
