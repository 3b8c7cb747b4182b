//! Who the clients are, and a plain connection for the loads that wrk and h2load cannot make.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::feature::Feature;
use crate::scenario::Setup;
use crate::stage::Stage;
use crate::tokens;

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Client {
    pub address: usize,
    pub key: usize,
    pub route: usize,
}

impl Client {
    pub(crate) fn numbered(number: usize) -> Self {
        Self { address: number, key: number, route: 0 }
    }

    pub(crate) fn path(self) -> String {
        format!("/route-{}/item", self.route)
    }

    /// 198.18.0.0/15 is set aside for benchmarks. The address is only ever text in a request.
    pub(crate) fn ip(self) -> String {
        Ipv4Addr::from_bits(Ipv4Addr::new(198, 18, 0, 1).to_bits() + self.address as u32 % 131_070)
            .to_string()
    }

    pub(crate) fn api_key(self) -> String {
        format!("key-{:020}", self.key)
    }

    pub(crate) fn account(self) -> String {
        format!("account-{}", self.key)
    }

    /// A header's name and value.
    pub(crate) fn credential(self, setup: &Setup) -> (&'static str, String) {
        match setup.feature {
            Feature::Jwt => ("authorization", format!("Bearer {}", tokens::of(self))),
            _ => ("x-api-key", self.api_key()),
        }
    }

    pub(crate) fn headers(self, setup: &Setup) -> [String; 2] {
        let (name, credential) = self.credential(setup);
        [format!("x-forwarded-for: {}", self.ip()), format!("{name}: {credential}")]
    }
}

/// Every client, in a random order that is the same on every run.
pub(crate) fn all(setup: &Setup) -> Vec<Client> {
    let client = |number| Client { route: number % setup.routes.max(1), ..Client::numbered(number) };
    let mut clients: Vec<_> = (0..setup.clients).map(client).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut clients);
    clients
}

/// HTTP/1.1 requests that between them are about each client once.
pub(crate) fn requests(Stage { setup, contender, .. }: &Stage) -> Vec<String> {
    let api = contender.api;
    all(setup).chunks(api.decisions_per_call()).map(|clients| api.request(clients, setup)).collect()
}

#[derive(Debug)]
pub(crate) struct Connection(TcpStream);

impl Connection {
    pub(crate) fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).context("cannot connect")?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(Duration::from_secs(10)))?;
        Ok(Self(stream))
    }

    /// The body of the answer, which must be a 200.
    pub(crate) fn fetch(&mut self, request: &[u8]) -> Result<Vec<u8>> {
        let (status, body) = self.exchange(request)?;
        ensure!(status == 200, "expected 200, not {status}: {}", String::from_utf8_lossy(&body).trim());
        Ok(body)
    }

    /// The status and body of the answer.
    pub(crate) fn exchange(&mut self, request: &[u8]) -> Result<(u16, Vec<u8>)> {
        self.0.write_all(request)?;
        let mut reader = BufReader::new(&self.0);
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            ensure!(reader.read_until(b'\n', &mut head).context("no answer")? > 0, "closed with no answer");
        }
        let head = parse_head(&head)?.context("the answer's head is cut short")?;
        let mut body = vec![0; head.body_size];
        reader.read_exact(&mut body)?;
        Ok((head.status, body))
    }

    pub(crate) fn is_open(&self) -> Result<bool> {
        self.0.set_nonblocking(true)?;
        Ok(self.0.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock))
    }
}

#[derive(Debug)]
pub(crate) struct Head {
    pub status: u16,
    pub size: usize,
    pub body_size: usize,
}

/// `None` until the whole head of the answer is there.
pub(crate) fn parse_head(bytes: &[u8]) -> Result<Option<Head>> {
    let mut headers = [httparse::EMPTY_HEADER; 32];
    let mut answer = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(size) = answer.parse(bytes)? else { return Ok(None) };
    let length = answer.headers.iter().find(|header| header.name.eq_ignore_ascii_case("content-length"));
    let body_size = str::from_utf8(length.context("no Content-Length")?.value)?.parse()?;
    Ok(Some(Head { status: answer.code.context("no status")?, size, body_size }))
}
