//! The PROXY protocol, versions 1 and 2, by which a TCP load balancer names the real client.

use std::io;
use std::net::IpAddr;

use ppp::{HeaderResult, PartialResult, v1, v2};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

/// Room for the addresses and the extensions that cloud load balancers add.
const MAX_HEADER: usize = 4096;
const MAX_V1_HEADER: usize = 107;

/// Takes the header, and no more, off `socket`. A balancer's own health check names no client.
pub(super) async fn read_source(socket: &mut TcpStream) -> io::Result<Option<IpAddr>> {
    let mut buffer = vec![0; MAX_HEADER];
    let mut taken = 0;
    loop {
        let seen = taken + socket.peek(&mut buffer[taken..]).await?;
        if seen == taken {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let header = parse(&buffer[..seen])?;
        let end = header.map_or(seen, |(length, _)| length);
        socket.read_exact(&mut buffer[taken..end.max(taken)]).await?;
        if let Some((_, source)) = header {
            return Ok(source);
        }
        taken = end;
    }
}

/// The header's length and source, once all of it is there.
fn parse(bytes: &[u8]) -> io::Result<Option<(usize, Option<IpAddr>)>> {
    // ppp calls some unfinished version 1 lines invalid, so it is shown only whole ones.
    let may_be_v1 = bytes.iter().zip(b"PROXY ").all(|(byte, wanted)| byte == wanted);
    if may_be_v1 && bytes.len() < MAX_V1_HEADER && !bytes.contains(&b'\n') {
        return Ok(None);
    }
    match HeaderResult::parse(bytes) {
        HeaderResult::V1(Ok(header)) => {
            let source = match header.addresses {
                v1::Addresses::Tcp4(addresses) => Some(addresses.source_address.into()),
                v1::Addresses::Tcp6(addresses) => Some(addresses.source_address.into()),
                v1::Addresses::Unknown => None,
            };
            Ok(Some((header.header.len(), source)))
        }
        HeaderResult::V2(Ok(header)) => {
            let source = match (header.command, header.addresses) {
                (v2::Command::Proxy, v2::Addresses::IPv4(addresses)) => Some(addresses.source_address.into()),
                (v2::Command::Proxy, v2::Addresses::IPv6(addresses)) => Some(addresses.source_address.into()),
                _ => None,
            };
            Ok(Some((header.len(), source)))
        }
        HeaderResult::V2(Err(error)) if error.is_incomplete() && bytes.len() < MAX_HEADER => Ok(None),
        _ => Err(io::Error::new(
            io::ErrorKind::InvalidData,
            "it did not begin with a valid PROXY protocol header",
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const V1: &[u8] = b"PROXY TCP6 2001:db8::7 2001:db8::1 40000 443\r\n";
    const V2: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x21\x11\0\x0c\xcb\0\x71\x07\x0a\0\0\x01\x9c\x40\x01\xbb";
    const V2_LOCAL: &[u8] = b"\r\n\r\n\0\r\nQUIT\n\x20\0\0\0";

    #[test]
    fn a_header_may_be_split_anywhere_and_followed_by_anything() {
        let unknown = b"PROXY UNKNOWN\r\n".as_slice();
        for (header, source) in [(V1, "2001:db8::7"), (V2, "203.0.113.7"), (V2_LOCAL, ""), (unknown, "")] {
            for end in 1..header.len() {
                assert_eq!(parse(&header[..end]).unwrap(), None, "{:?}", &header[..end]);
            }
            let followed = [header, b"\x16\x03\x01\xff\r\n"].concat();
            assert_eq!(parse(&followed).unwrap(), Some((header.len(), source.parse().ok())));
        }
    }

    #[test]
    fn anything_else_is_refused() {
        let endless = [b"PROXY ".as_slice(), &[b'x'; 200]].concat();
        for bytes in
            [b"GET / HTTP/1.1\r\n".as_slice(), b"PROXY TCP4 a b c d\r\n", b"PROXY \r\xc3\xa9\n", &endless]
        {
            assert!(parse(bytes).is_err(), "{bytes:?}");
        }
    }
}
