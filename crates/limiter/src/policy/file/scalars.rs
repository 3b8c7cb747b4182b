//! The general-purpose values of a policy file, and how each is typed.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use http::{HeaderName, HeaderValue, Method};
use ipnet::IpNet;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::TimeZone;

use super::Scalar;

/// Declares an enum that is written as one of a few words, in any letter case.
macro_rules! words {
    ($(#[$meta:meta])* pub enum $name:ident { $($(#[$variant_meta:meta])* $variant:ident = $word:literal,)+ }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $name {
            $($(#[$variant_meta])* $variant,)+
        }

        impl $crate::policy::file::Scalar for $name {
            const EXAMPLES: &'static [&'static str] = &[$($word),+];

            fn parse(text: &str) -> Result<Self, String> {
                $crate::policy::file::choose(text, Self::EXAMPLES).map(|index| [$(Self::$variant),+][index])
            }
        }
    };
}
pub(crate) use words;

/// The position of `text` among `words`, whatever its letter case and whether it is joined by `-`, `_` or a space.
pub(crate) fn choose(text: &str, words: &[&str]) -> Result<usize, String> {
    fn plain(word: &str) -> impl Iterator<Item = u8> {
        word.trim().bytes().map(|byte| if b"_ ".contains(&byte) { b'-' } else { byte.to_ascii_lowercase() })
    }
    words.iter().position(|word| plain(word).eq(plain(text))).ok_or_else(|| suggest(text, words))
}

/// Names the nearest of `known`, or else all of them.
pub(crate) fn suggest(unknown: &str, known: &[&str]) -> String {
    let unknown = unknown.to_ascii_lowercase();
    let likeness = |word: &str| strsim::jaro_winkler(&unknown, &word.to_ascii_lowercase());
    match known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b))) {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) if known.len() <= 24 => format!("expected one of `{}`", known.join("`, `")),
        Some(_) => "check its spelling".to_owned(),
        None => "none is defined".to_owned(),
    }
}

impl Scalar for String {
    const JSON_TYPES: &'static [&'static str] = &["string", "number", "boolean"];

    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.to_owned())
    }
}

impl Scalar for PathBuf {
    fn parse(text: &str) -> Result<Self, String> {
        Ok(text.into())
    }
}

impl Scalar for bool {
    const JSON_TYPES: &'static [&'static str] = &["boolean", "string"];

    fn parse(text: &str) -> Result<Self, String> {
        choose(text, &["true", "yes", "on", "false", "no", "off"])
            .map(|index| index < 3)
            .map_err(|_| "expected `true` or `false`".to_owned())
    }
}

impl Scalar for u64 {
    const JSON_TYPES: &'static [&'static str] = &["integer", "string"];

    fn parse(text: &str) -> Result<Self, String> {
        tidegate_core::parse_count(text).map_err(|error| error.to_string())
    }
}

/// A count of at least 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Positive(pub usize);

impl Scalar for Positive {
    const JSON_TYPES: &'static [&'static str] = u64::JSON_TYPES;

    fn parse(text: &str) -> Result<Self, String> {
        match u64::parse(text)? {
            0 => Err("this must be at least 1".to_owned()),
            count => Ok(Self(usize::try_from(count).unwrap_or(usize::MAX))),
        }
    }
}

/// Bytes, as `65536`, `64KiB` or `10 MB`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Size(pub u64);

impl Scalar for Size {
    const JSON_TYPES: &'static [&'static str] = u64::JSON_TYPES;
    const EXAMPLES: &'static [&'static str] = &["64KiB", "10MB"];

    fn parse(text: &str) -> Result<Self, String> {
        text.parse::<bytesize::ByteSize>()
            .map(|size| Self(size.as_u64()))
            .map_err(|_| "expected a size such as `64KiB` or `10MB`".to_owned())
    }
}

impl Scalar for Duration {
    const EXAMPLES: &'static [&'static str] = &["500ms", "2s", "10min"];

    fn parse(text: &str) -> Result<Self, String> {
        tidegate_core::parse_duration(text).map_err(|error| error.to_string())
    }
}

/// A port alone, or with `localhost`, is on loopback. `:8080` is on every IPv4 interface.
impl Scalar for SocketAddr {
    const JSON_TYPES: &'static [&'static str] = &["string", "integer"];
    const EXAMPLES: &'static [&'static str] = &["127.0.0.1:8080", "0.0.0.0:8080", "[::]:8080"];

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let on = |ip: Ipv4Addr, port: &str| port.parse().ok().map(|port| Self::from((ip, port)));
        match text.rsplit_once(':') {
            None => on(Ipv4Addr::LOCALHOST, text),
            Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
            Some((host, port)) if host.eq_ignore_ascii_case("localhost") => on(Ipv4Addr::LOCALHOST, port),
            Some(_) => text.parse().ok(),
        }
        .ok_or_else(|| {
            "expected an IP address and a port, such as `127.0.0.1:8080` or `\"[::]:8080\"`".to_owned()
        })
    }
}

impl Scalar for IpNet {
    const EXAMPLES: &'static [&'static str] = &["10.0.0.0/8", "203.0.113.7", "2001:db8::/32"];

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let network = text
            .parse()
            .or_else(|_| text.parse::<IpAddr>().map(Self::from))
            .map_err(|_| "expected an address or a network, such as `203.0.113.7` or `10.0.0.0/8`")?;
        // Clients' IPv4-mapped addresses are compared as IPv4, so networks must be too.
        Ok(match (network.addr().to_canonical(), network) {
            (v4 @ IpAddr::V4(_), Self::V6(v6)) if v6.prefix_len() >= 96 => {
                Self::new_assert(v4, v6.prefix_len() - 96)
            }
            _ => network,
        }
        .trunc())
    }
}

impl Scalar for HeaderName {
    fn parse(text: &str) -> Result<Self, String> {
        text.trim()
            .parse()
            .map_err(|_| "a header's name has letters, digits and `-`, and no spaces".to_owned())
    }
}

/// Marked sensitive, since a policy's header values are often credentials.
impl Scalar for HeaderValue {
    const JSON_TYPES: &'static [&'static str] = String::JSON_TYPES;

    fn parse(text: &str) -> Result<Self, String> {
        let mut value =
            Self::from_str(text.trim()).map_err(|_| "a header's value cannot hold control characters")?;
        value.set_sensitive(true);
        Ok(value)
    }
}

impl Scalar for Method {
    const EXAMPLES: &'static [&'static str] = &["GET", "POST", "PUT", "PATCH", "DELETE"];

    fn parse(text: &str) -> Result<Self, String> {
        // HTTP allows a bar in a method's name, but whoever types `GET|POST` means two.
        (text.trim().to_ascii_uppercase().parse().ok())
            .filter(|_| !text.contains('|'))
            .ok_or_else(|| "expected one method, or a list such as `[GET, POST]`".to_owned())
    }
}

/// Text that `Debug` does not show.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Secret(..)")
    }
}

impl Scalar for Secret {
    const STAND_IN: Option<&'static str> = Some("unset");
    const JSON_TYPES: &'static [&'static str] = &["string", "integer"];

    fn parse(text: &str) -> Result<Self, String> {
        match text.trim() {
            "" => Err("this is empty; give it a value or leave the key out".to_owned()),
            secret => Ok(Self(secret.to_owned())),
        }
    }
}

impl Scalar for TimeZone {
    const EXAMPLES: &'static [&'static str] = &["UTC", "Europe/Berlin", "Asia/Singapore"];

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        Self::get(text).ok().filter(|zone| !zone.is_unknown()).or_else(|| fixed_offset(text)).ok_or_else(
            || {
                let names: Vec<_> = jiff::tz::db().available().map(|name| name.to_string()).collect();
                let names: Vec<_> = names.iter().map(String::as_str).collect();
                format!("expected a time zone such as `Europe/Berlin` or `UTC+8`; {}", suggest(text, &names))
            },
        )
    }
}

/// `UTC+8`, `GMT-05:30` or `+08:00`. East is positive, which in IANA's own `Etc/GMT+8` it is not.
fn fixed_offset(text: &str) -> Option<TimeZone> {
    let text = text.to_ascii_uppercase().replace(' ', "");
    let offset = text.strip_prefix("UTC").or(text.strip_prefix("GMT")).unwrap_or(&text);
    let (sign, amount) = offset.split_at_checked(1).filter(|(sign, _)| matches!(*sign, "+" | "-"))?;
    let (hours, minutes) = amount.split_once(':').unwrap_or((amount, "00"));
    DateTimeParser::new().parse_time_zone(format!("{sign}{hours:0>2}:{minutes}")).ok()
}
