//! An upstream server's URL.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use http::uri::{Authority, PathAndQuery};
use http::{HeaderValue, Uri};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServerUrl {
    pub(super) is_tls: bool,
    /// A name or an address, without brackets.
    pub(super) host: String,
    pub(super) port: u16,
    /// The server's own name for itself, as a Host header.
    pub(super) authority: HeaderValue,
    /// Without its trailing slash.
    pub(super) base_path: String,
    /// For logs and metrics. It leaves out the path, where some APIs keep a token.
    pub(super) origin: String,
}

impl ServerUrl {
    /// The error never repeats the text, which may hold a password.
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str =
            "expected a URL such as `http://127.0.0.1:3000` or `https://api.example.com/v2`";
        let uri: Uri = text.trim().parse().map_err(|_| EXPECTED)?;
        let (scheme, default_port) = match uri.scheme_str() {
            Some(scheme @ "http") => (scheme, 80),
            Some(scheme @ "https") => (scheme, 443),
            _ => return Err("an upstream's URL begins with `http://` or `https://`"),
        };
        let authority = uri.authority().filter(|authority| !authority.host().is_empty()).ok_or(EXPECTED)?;
        if authority.as_str().contains('@') {
            return Err("a URL cannot hold a password; send credentials with a pool's `set_headers`");
        }
        if uri.query().is_some() || text.contains('#') {
            return Err("an upstream's URL may have a path, but no query or fragment");
        }
        let port = match authority.port_u16() {
            None if authority.as_str() == authority.host() => default_port,
            Some(port @ 1..) => port,
            _ => return Err("a port is a number from 1 to 65535"),
        };
        Ok(Self {
            is_tls: scheme == "https",
            host: authority.host().trim_matches(['[', ']']).to_owned(),
            port,
            authority: authority.as_str().parse().map_err(|_| EXPECTED)?,
            base_path: uri.path().trim_end_matches('/').to_owned(),
            origin: format!("{scheme}://{authority}"),
        })
    }

    pub(super) fn ip(&self) -> Option<IpAddr> {
        self.host.parse().ok()
    }

    /// Where it is, if that needs no lookup.
    pub(crate) fn known_address(&self) -> Option<SocketAddr> {
        let local = self.host.eq_ignore_ascii_case("localhost").then_some(Ipv4Addr::LOCALHOST.into());
        Some((self.ip().or(local)?, self.port).into())
    }

    /// Points a request's `uri` at this server, with its path's bytes untouched. HTTP/2 needs an `authority`.
    pub(super) fn aim(&self, uri: &mut Uri, authority: Option<&HeaderValue>) -> Result<(), http::Error> {
        if self.base_path.is_empty() && uri.authority().is_none() && authority.is_none() {
            return Ok(());
        }
        let path: PathAndQuery = match uri.path_and_query() {
            Some(path) if path == "*" || (self.base_path.is_empty() && path.as_str().starts_with('/')) => {
                path.clone()
            }
            _ => [
                self.base_path.as_str(),
                uri.path(),
                uri.query().map_or("", |_| "?"),
                uri.query().unwrap_or(""),
            ]
            .concat()
            .try_into()?,
        };
        *uri = match authority {
            Some(authority) => Uri::builder()
                .scheme(if self.is_tls { http::uri::Scheme::HTTPS } else { http::uri::Scheme::HTTP })
                .authority(Authority::try_from(authority.as_bytes())?)
                .path_and_query(path)
                .build()?,
            None => path.into(),
        };
        Ok(())
    }
}

/// Shows that there is a path, but not what it is.
impl fmt::Display for ServerUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", self.origin, if self.base_path.is_empty() { "" } else { "/..." })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_parts_of_a_url() {
        let url = ServerUrl::parse("HTTPS://[::1]/bot123:token/").unwrap();
        assert_eq!((url.is_tls, url.host.as_str(), url.port), (true, "::1", 443));
        assert_eq!((url.base_path.as_str(), url.origin.as_str()), ("/bot123:token", "https://[::1]"));
    }

    #[test]
    fn refuses_what_it_would_have_to_ignore() {
        let urls = [
            "",
            "a:80",
            "ftp://a",
            "http://",
            "http://:80",
            "http://a:0",
            "http://a:65536",
            "http://u:p@a",
            "http://a/?q",
        ];
        for url in urls {
            assert!(ServerUrl::parse(url).is_err(), "{url}");
        }
    }
}
