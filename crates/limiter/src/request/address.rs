//! Addresses as proxies write them.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// An address as in `X-Forwarded-For`, with or without a port, brackets, quotes or a zone.
pub fn parse_entry(entry: &[u8]) -> Option<IpAddr> {
    let entry = str::from_utf8(entry).ok()?.trim_matches('"');
    if let Ok(v4) = entry.parse::<Ipv4Addr>() {
        return Some(v4.into());
    }
    let v6 = |text: &str| text.split('%').next()?.parse::<Ipv6Addr>().ok().map(|v6| v6.to_canonical());
    match entry.strip_prefix('[') {
        Some(rest) => v6(rest.split_once(']')?.0),
        None => v6(entry)
            .or_else(|| entry.split_once(':')?.0.parse::<Ipv4Addr>().ok().map(IpAddr::V4))
            .or_else(|| v6(strip_port(entry)?)),
    }
}

/// An address from a source that always appends a port and puts no brackets around IPv6, such as
/// `CloudFront-Viewer-Address`. There, `2001:db8::1:443` is port 443 of `2001:db8::1`.
pub(super) fn parse_socket_address(entry: &[u8]) -> Option<IpAddr> {
    let without_port = str::from_utf8(entry).ok().and_then(strip_port);
    without_port.and_then(|address| parse_entry(address.as_bytes())).or_else(|| parse_entry(entry))
}

fn strip_port(entry: &str) -> Option<&str> {
    entry.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map(|(address, _)| address)
}

/// One element of RFC 7239's `Forwarded`, such as `for=192.0.2.1;proto=https`.
pub(super) fn parse_forwarded(element: &[u8]) -> Option<IpAddr> {
    rsplit(element, b';', true).find_map(|pair| {
        let (name, value) = pair.trim_ascii().split_at_checked(4)?;
        name.eq_ignore_ascii_case(b"for=").then(|| parse_entry(value))?
    })
}

/// The parts of a list, from the right. With `has_quotes`, as in `Forwarded`, a delimiter between quotes is text:
/// a proxy quotes its client's `Host` there, and that must not pass for another `for`.
pub(super) fn rsplit(list: &[u8], delimiter: u8, has_quotes: bool) -> impl Iterator<Item = &[u8]> {
    let (mut position, mut is_quoted) = (list.len(), false);
    list.rsplit(move |byte| {
        position -= 1;
        if has_quotes && *byte == b'"' {
            let backslashes = list[..position].iter().rev().take_while(|byte| **byte == b'\\').count();
            is_quoted ^= backslashes % 2 == 0;
        }
        *byte == delimiter && !is_quoted
    })
}

/// Whether a peer is likely to be the operator's own proxy, not a stranger.
pub(super) fn is_private(address: IpAddr) -> bool {
    match address {
        // The last test is for 100.64.0.0/10, which clouds use between their own hosts.
        IpAddr::V4(v4) => {
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || v4.to_bits() >> 22 == 0x191
        }
        IpAddr::V6(v6) => v6.is_unique_local() || v6.is_loopback() || v6.is_unicast_link_local(),
    }
}
