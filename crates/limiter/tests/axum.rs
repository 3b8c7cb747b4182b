//! The shipped axum example, over a real socket.

#![cfg(all(test, feature = "tower"))]

#[path = "../examples/axum.rs"]
mod example;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket};

#[tokio::test]
async fn the_example_limits_each_address_by_its_policy_file() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let server = listener.local_addr().unwrap();
    tokio::spawn(example::serve(listener));
    let get = async |from: &str, path: &str| {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(format!("{from}:0").parse().unwrap()).unwrap();
        let mut stream = socket.connect(server).await.unwrap();
        stream
            .write_all(format!("GET {path} HTTP/1.1\r\nhost: test\r\nconnection: close\r\n\r\n").as_bytes())
            .await
            .unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    };

    for remaining in [7, 2] {
        let answer = get("127.0.0.1", "/search").await;
        assert!(answer.starts_with("HTTP/1.1 200") && answer.ends_with("results\n"), "{answer}");
        assert!(answer.contains(&format!("x-ratelimit-remaining: {remaining}\r\n")), "{answer}");
    }
    let refused = get("127.0.0.1", "/search").await;
    assert!(refused.starts_with("HTTP/1.1 429") && refused.contains("retry-after: "), "{refused}");
    assert!(refused.contains(r#""violated-policies":["per-client"]"#), "{refused}");
    assert!(get("127.0.0.1", "/").await.starts_with("HTTP/1.1 200"));
    assert!(get("127.0.0.2", "/search").await.starts_with("HTTP/1.1 200"));
}
