//! Finds where a request comes from: its address, country and region.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};
use ipnet::IpNet;

use super::address::{is_private, parse_entry, parse_forwarded, parse_socket_address, rsplit};
use super::geo::GeoDatabase;
use crate::policy::Mistake;
use crate::policy::file::{Identification, Text};
use crate::policy::networks::Networks;

#[derive(Debug)]
pub(crate) struct Locator {
    trusted: Networks,
    pub(crate) address_header: HeaderName,
    ipv4_prefix: u8,
    ipv6_prefix: u8,
    database: Option<GeoDatabase>,
    country_header: Option<HeaderName>,
    region_header: Option<HeaderName>,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Origin {
    pub(crate) client: Option<IpAddr>,
    pub(crate) is_peer_trusted: bool,
}

impl Locator {
    pub(crate) fn new(
        settings: &Identification,
        resolve: impl Fn(&Path) -> PathBuf,
    ) -> Result<Self, Mistake> {
        let prefix = |written: Option<Text<u64>>, default: u8, most: u8| match written {
            None => Ok(default),
            Some(bits) if (1..=most.into()).contains(&*bits) => Ok(*bits as u8),
            Some(bits) => Mistake::at(bits.place, format!("a prefix is from 1 to {most} bits")),
        };
        let header = |written: &Option<Text<HeaderName>>| match written {
            Some(name) if settings.trusted_proxies.is_empty() => Mistake::at(
                name.place,
                "this header is believed only from `identity.trusted_proxies`, so list your proxies there",
            ),
            _ => Ok(written.as_ref().map(|name| name.value.clone())),
        };
        let open = |path: &Text<PathBuf>| {
            GeoDatabase::open(&resolve(path)).map_err(|error| Mistake(path.place, error))
        };
        Ok(Self {
            trusted: Networks::new(settings.trusted_proxies.values()),
            address_header: header(&settings.address_header)?
                .unwrap_or(HeaderName::from_static("x-forwarded-for")),
            ipv4_prefix: prefix(settings.ipv4_prefix, 32, 32)?,
            ipv6_prefix: prefix(settings.ipv6_prefix, 64, 128)?,
            database: settings.geoip.as_ref().map(open).transpose()?,
            country_header: header(&settings.country_header)?,
            region_header: header(&settings.client_region_header)?,
        })
    }

    #[inline]
    pub(crate) fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted.contains(peer)
    }

    /// Each proxy appends the address that it saw, so entries are true from the right up to the first
    /// that is not a trusted proxy's. Anything further left is the client's own word.
    pub(crate) fn locate(&self, peer: Option<IpAddr>, headers: &HeaderMap) -> Origin {
        let Some(mut client) = peer else { return Origin::default() };
        if !self.trusts(client) {
            return Origin { client: peer, is_peer_trusted: false };
        }
        let is_standard = self.address_header == FORWARDED;
        let parse = match self.address_header.as_str() {
            "forwarded" => parse_forwarded,
            "cloudfront-viewer-address" => parse_socket_address,
            _ => parse_entry,
        };
        let lines = headers.get_all(&self.address_header).into_iter().rev();
        let entries =
            lines.flat_map(|line| rsplit(line.as_bytes(), b',', is_standard)).map(<[u8]>::trim_ascii);
        for address in entries.filter(|entry| !entry.is_empty()).map_while(parse) {
            client = address;
            if !self.trusts(client) {
                break;
            }
        }
        Origin { client: Some(client), is_peer_trusted: true }
    }

    /// A forwarding header from a private peer that is not trusted: most likely a proxy that should be.
    #[inline]
    pub(crate) fn ignored_header<'a>(
        &self,
        origin: &Origin,
        headers: &'a HeaderMap,
    ) -> Option<&'a HeaderName> {
        let peer = origin.client.filter(|peer| !origin.is_peer_trusted && is_private(*peer))?;
        let forwarding = headers.keys().filter(|name| match name.as_str() {
            "x-forwarded-for" | "forwarded" => true,
            // Traefik repeats there the address that it asks about.
            "x-real-ip" => parse_entry(headers[*name].as_bytes()) != Some(peer),
            _ => **name == self.address_header,
        });
        forwarding.min_by_key(|name| **name != self.address_header)
    }

    /// The network whose clients share a counter with this one.
    #[inline]
    pub(crate) fn group(&self, address: IpAddr) -> IpNet {
        let prefix = match address {
            IpAddr::V4(_) => self.ipv4_prefix,
            // NAT64 puts the whole IPv4 internet in one /96.
            IpAddr::V6(v6) if v6.to_bits() >> 32 == 0x64_ff9b << 64 => 96 + self.ipv4_prefix,
            IpAddr::V6(_) => self.ipv6_prefix,
        };
        IpNet::new_assert(address, prefix).trunc()
    }

    pub(crate) fn country<'a>(&'a self, origin: &Origin, headers: &'a HeaderMap) -> Option<&'a [u8]> {
        self.place(origin, headers, self.country_header.as_ref(), "country", "iso_code")
    }

    pub(crate) fn region<'a>(&'a self, origin: &Origin, headers: &'a HeaderMap) -> Option<&'a [u8]> {
        self.place(origin, headers, self.region_header.as_ref(), "continent", "code")
    }

    fn place<'a>(
        &'a self,
        origin: &Origin,
        headers: &'a HeaderMap,
        header: Option<&HeaderName>,
        record: &str,
        field: &str,
    ) -> Option<&'a [u8]> {
        // The last line is the proxy's own, if it adds to the client's instead of replacing it.
        let told = header
            .filter(|_| origin.is_peer_trusted)
            .and_then(|name| headers.get_all(name).into_iter().next_back());
        told.map(http::HeaderValue::as_bytes)
            .or_else(|| Some(self.database.as_ref()?.text(origin.client?, record, field)?.as_bytes()))
    }
}
