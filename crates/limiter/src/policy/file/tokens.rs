//! The `identity.jwt` and `identity.introspection` sections.

use std::path::PathBuf;
use std::time::Duration;

use super::{List, Positive, Secret, Size, Text, may_be_bare, section, words};

section! {
    /// How to verify JWTs sent as bearer tokens. Give one of `jwks`, `key` and `secret`.
    pub struct Jwt {
        /// The issuer's key set: a URL or a file.
        pub jwks: Option<Text<String>>,
        /// A PEM file with the issuer's public key or certificate.
        pub key: Option<Text<PathBuf>>,
        /// An HMAC secret of at least 32 bytes.
        pub secret: Option<Text<Secret>>,
        /// A token's `iss` must be one of these. It is required with `jwks`. Users of an issuer other than the
        /// first are named `ISSUER#SUBJECT`.
        #[serde(default)]
        pub issuer: List<String>,
        /// Accept every issuer whose keys are in `jwks`, including the provider's other tenants.
        pub any_issuer: Option<Text<bool>>,
        /// A token's `aud`, or its `client_id` if it has no `aud`, must name one of these. Without it, only
        /// tokens that name no audience pass.
        #[serde(default)]
        pub audience: List<String>,
        /// Accept tokens that were issued for any other API too.
        pub any_audience: Option<Text<bool>>,
        /// Accept OpenID Connect ID tokens too.
        pub id_tokens: Option<Text<bool>>,
        /// The only algorithms to accept. The default is what each key is for.
        #[serde(default)]
        pub algorithms: List<JwtAlgorithm>,
        /// How far the issuer's clock may be off, for `exp` and `nbf`. The default is 2s.
        pub leeway: Option<Text<Duration>>,
        #[serde(default, deserialize_with = "may_be_bare")]
        pub claims: ClaimNames,
        /// How often to fetch `jwks` again. The default is 5min.
        pub refresh: Option<Text<Duration>>,
        /// How long after the last successful fetch the keys stay valid while fetches fail. The default is 24h.
        pub max_stale: Option<Text<Duration>>,
        /// How long a fetch may take. The default is 5s.
        pub timeout: Option<Text<Duration>>,
        /// The authorities to trust for `jwks`, instead of the system's.
        pub ca: Option<Text<PathBuf>>,
        /// Allow plain http beyond loopback, where whoever is on the path can forge tokens.
        pub allow_http: Option<Text<bool>>,
        /// The memory for verified tokens. The default is 64MiB.
        pub cache_size: Option<Text<Size>>,
    }
}

section! {
    /// How to ask about opaque bearer tokens (RFC 7662).
    pub struct Introspection {
        /// The provider's introspection endpoint.
        pub url: Text<String>,
        /// Sent with `client_secret` by HTTP Basic authentication.
        pub client_id: Option<Text<String>>,
        pub client_secret: Option<Text<Secret>>,
        /// If given, the answer's `iss` must be one of these.
        #[serde(default)]
        pub issuer: List<String>,
        /// The answer's `aud` must name one of these. Without it, only tokens that name no audience pass.
        #[serde(default)]
        pub audience: List<String>,
        /// Accept tokens that were issued for any other API too.
        pub any_audience: Option<Text<bool>>,
        #[serde(default, deserialize_with = "may_be_bare")]
        pub claims: ClaimNames,
        /// The longest that an answer is kept, and so that a revoked token works. The default is 30s.
        pub cache: Option<Text<Duration>>,
        /// The memory for active tokens. The default is 64MiB.
        pub cache_size: Option<Text<Size>>,
        /// The most calls to the provider at a time. The default is 32.
        pub concurrency: Option<Text<Positive>>,
        /// The most calls to the provider in a second. The default is 500.
        pub calls_per_second: Option<Text<Positive>>,
        /// How long a call may take, with its wait for a turn. The default is 5s.
        pub timeout: Option<Text<Duration>>,
        /// The authorities to trust for `url`, instead of the system's.
        pub ca: Option<Text<PathBuf>>,
        /// Allow plain http beyond loopback, where whoever is on the path can read and forge tokens.
        pub allow_http: Option<Text<bool>>,
    }
}

section! {
    /// The claims that say who is calling. Dots lead into objects. Of a list, the first that a token has is used.
    #[derive(Default)]
    #[serde(default)]
    pub struct ClaimNames {
        /// The default is `sub`.
        pub user: List<String>,
        /// The default is `[client_id, azp, cid, appid]`.
        pub app: List<String>,
        /// The default is `account`.
        pub account: List<String>,
        /// The default is `plan`.
        pub plan: List<String>,
        /// The default is `[scope, scp]`.
        pub scopes: List<String>,
    }
}

words! {
    pub enum JwtAlgorithm {
        Rs256 = "RS256",
        Rs384 = "RS384",
        Rs512 = "RS512",
        Ps256 = "PS256",
        Ps384 = "PS384",
        Ps512 = "PS512",
        Es256 = "ES256",
        Es384 = "ES384",
        Es512 = "ES512",
        EdDsa = "EdDSA",
        Hs256 = "HS256",
        Hs384 = "HS384",
        Hs512 = "HS512",
    }
}
