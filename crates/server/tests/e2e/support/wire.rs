//! HTTP/1 by hand, for the tests in which the exact bytes or their timing matter.

use std::net::SocketAddr;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::soon;

/// A request or a response.
#[derive(Clone, Debug)]
pub(crate) struct Message {
    /// Such as `GET /path HTTP/1.1`.
    pub(crate) first_line: String,
    pub(crate) headers: Vec<(String, String)>,
    pub(crate) body: Vec<u8>,
}

impl Message {
    pub(super) fn new(head: &str, body: Vec<u8>) -> Self {
        let mut lines = head.lines();
        let first_line = lines.next().unwrap().to_owned();
        let fields = lines.filter_map(|line| line.split_once(':'));
        Self {
            first_line,
            headers: fields.map(|(name, value)| (name.to_lowercase(), value.trim().into())).collect(),
            body,
        }
    }

    /// A request's path or URL.
    pub(crate) fn target(&self) -> &str {
        self.first_line.split(' ').nth(1).unwrap()
    }

    pub(crate) fn status(&self) -> u16 {
        self.target().parse().unwrap()
    }

    /// The value of a header that is on at most one line.
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        let mut values =
            self.headers.iter().filter(|(found, _)| found == name).map(|(_, value)| value.as_str());
        let value = values.next();
        assert_eq!(values.next(), None, "{name} is repeated");
        value
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }
}

/// Either end of a connection.
pub(crate) struct Wire(BufReader<TcpStream>);

impl Wire {
    pub(crate) async fn connect(address: SocketAddr) -> Self {
        Self::new(TcpStream::connect(address).await.unwrap())
    }

    /// A port, and its URL, on which the test plays the server.
    pub(crate) async fn listen() -> (TcpListener, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        (listener, url)
    }

    /// The next connection, and its first request.
    pub(crate) async fn accept(listener: &TcpListener) -> (Self, Message) {
        let mut wire = Self::next(listener).await;
        let request = wire.message().await;
        (wire, request)
    }

    pub(crate) async fn next(listener: &TcpListener) -> Self {
        Self::new(soon("a connection", listener.accept()).await.unwrap().0)
    }

    fn new(socket: TcpStream) -> Self {
        socket.set_nodelay(true).unwrap();
        Self(BufReader::new(socket))
    }

    pub(crate) async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        assert!(self.try_send(bytes).await, "the connection is closed");
    }

    pub(crate) async fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> bool {
        soon("room to write", self.0.write_all(bytes.as_ref())).await.is_ok()
    }

    /// Sends a whole request, such as `POST /path`.
    pub(crate) async fn request(&mut self, method_and_path: &str, body: &str) {
        let length =
            if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
        self.send(format!("{method_and_path} HTTP/1.1\r\nHost: api.test\r\n{length}\r\n{body}")).await;
    }

    pub(crate) async fn respond(&mut self, body: &str) {
        self.send(format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())).await;
    }

    pub(crate) async fn get(&mut self, path: &str) -> Message {
        self.request(&format!("GET {path}"), "").await;
        self.message().await
    }

    pub(crate) async fn exchange(&mut self, request: impl AsRef<[u8]>) -> Message {
        self.send(request).await;
        self.message().await
    }

    /// Reads a head, and a body if it has a length.
    pub(crate) async fn message(&mut self) -> Message {
        let mut message = self.head().await;
        message.body = vec![0; message.header("content-length").map_or(0, |length| length.parse().unwrap())];
        soon("a body", self.0.read_exact(&mut message.body)).await.unwrap();
        message
    }

    pub(crate) async fn head(&mut self) -> Message {
        Message::new(&self.until("\r\n\r\n").await, Vec::new())
    }

    /// Reads whole lines until they end with `end`.
    pub(crate) async fn until(&mut self, end: &str) -> String {
        let mut text = String::new();
        while !text.ends_with(end) {
            assert_ne!(soon(end, self.0.read_line(&mut text)).await.unwrap(), 0, "closed after {text:?}");
        }
        text
    }

    /// Closes at once. Dropping may not, while a process that another test is starting has a copy of the descriptor.
    pub(crate) fn close(self) {
        socket2::SockRef::from(self.0.get_ref()).shutdown(std::net::Shutdown::Both).unwrap();
    }

    /// Waits for the other end to close, and returns what came before that.
    pub(crate) async fn rest(&mut self) -> String {
        let mut rest = Vec::new();
        soon("the connection to close", self.0.read_to_end(&mut rest)).await.ok();
        String::from_utf8_lossy(&rest).into()
    }
}
