//! The things that a policy can ask about a request.

use std::fmt;
use std::str::FromStr;

use http::HeaderName;

use super::file::{Scalar, choose};
use crate::JsonPath;

/// Something known about a request, for `by`, `when` and `unless`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attribute {
    /// The same for every request.
    Global,
    Ip,
    Account,
    ApiKey,
    User,
    App,
    Plan,
    UserAgent,
    Route,
    Method,
    Host,
    Path,
    Authenticated,
    Region,
    ClientRegion,
    Country,
    /// Of a call in Envoy's rate limit protocol.
    Domain,
    Header(HeaderName),
    Query(String),
    Cookie(String),
    Param(String),
    Claim(String),
    Attr(String),
    /// A field of a form in the request's body.
    Form(String),
    Json(JsonPath),
}

const PLAIN: [(&str, Attribute); 17] = [
    ("global", Attribute::Global),
    ("ip", Attribute::Ip),
    ("account", Attribute::Account),
    ("api_key", Attribute::ApiKey),
    ("user", Attribute::User),
    ("app", Attribute::App),
    ("plan", Attribute::Plan),
    ("user_agent", Attribute::UserAgent),
    ("route", Attribute::Route),
    ("method", Attribute::Method),
    ("host", Attribute::Host),
    ("path", Attribute::Path),
    ("authenticated", Attribute::Authenticated),
    ("region", Attribute::Region),
    ("client_region", Attribute::ClientRegion),
    ("country", Attribute::Country),
    ("domain", Attribute::Domain),
];

const NAMED: [&str; 8] = [
    "header:NAME",
    "query:NAME",
    "cookie:NAME",
    "param:NAME",
    "claim:NAME",
    "attr:NAME",
    "form:NAME",
    "json:NAME",
];

impl Attribute {
    /// Whether two values that differ only in letter case are the same.
    pub(crate) fn ignores_case(&self) -> bool {
        use Attribute::*;
        matches!(self, UserAgent | Method | Host | Path | Authenticated | Region | ClientRegion | Country)
    }

    /// Whether it is read from the request's body.
    #[inline]
    pub fn is_of_body(&self) -> bool {
        matches!(self, Self::Form(_) | Self::Json(_))
    }

    /// Whether only a checked credential can give it a value.
    pub fn is_verified(&self) -> bool {
        use Attribute::*;
        matches!(self, Account | ApiKey | User | App | Plan | Claim(_))
    }

    /// Whether its name suggests a credential, so that its values are not to be shown.
    pub(crate) fn may_be_secret(&self) -> bool {
        use Attribute::*;
        match self {
            // Envoy's name for a route's constant.
            Attr(name) if name == "generic_key" => false,
            Header(_) | Query(_) | Cookie(_) | Param(_) | Claim(_) | Attr(_) | Form(_) | Json(_) => {
                crate::mask::suggests_credential(&self.to_string())
            }
            _ => false,
        }
    }
}

impl FromStr for Attribute {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (kind, name) =
            text.split_once(':').map_or((text, None), |(kind, name)| (kind, Some(name.trim())));
        let known: Vec<_> = PLAIN.map(|(word, _)| word).into_iter().chain(NAMED).collect();
        let spelling = if name.is_some() { format!("{}:NAME", kind.trim()) } else { kind.to_owned() };
        let index = choose(&spelling, &known).map_err(|mend| format!("unknown attribute; {mend}"))?;
        let Some(name) = name else {
            return Ok(PLAIN.into_iter().nth(index).map_or(Self::Ip, |(_, plain)| plain));
        };
        if name.is_empty() {
            return Err(format!("a name must follow the colon, with no space, as in `{}`", known[index]));
        }
        Ok(match known[index] {
            "header:NAME" => Self::Header(HeaderName::parse(name)?),
            "query:NAME" => Self::Query(name.to_owned()),
            "cookie:NAME" => Self::Cookie(name.to_owned()),
            "param:NAME" => Self::Param(name.to_owned()),
            "claim:NAME" => Self::Claim(name.to_owned()),
            "form:NAME" => Self::Form(name.to_owned()),
            "json:NAME" => Self::Json(name.parse()?),
            _ => Self::Attr(name.to_owned()),
        })
    }
}

impl Scalar for Attribute {
    const EXAMPLES: &'static [&'static str] =
        &["ip", "global", "user_agent", "route", "path", "header:x-api-key"];

    fn parse(text: &str) -> Result<Self, String> {
        if text.contains(',') {
            return Err("write several attributes as a list, such as `[ip, user_agent]`".to_owned());
        }
        text.parse()
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Header(name) => write!(f, "header:{name}"),
            Self::Query(name) => write!(f, "query:{name}"),
            Self::Cookie(name) => write!(f, "cookie:{name}"),
            Self::Param(name) => write!(f, "param:{name}"),
            Self::Claim(name) => write!(f, "claim:{name}"),
            Self::Attr(name) => write!(f, "attr:{name}"),
            Self::Form(name) => write!(f, "form:{name}"),
            Self::Json(path) => write!(f, "json:{path}"),
            plain => {
                f.write_str(PLAIN.into_iter().find(|(_, other)| other == plain).map_or("", |(word, _)| word))
            }
        }
    }
}
