//! Distinguishes access tokens from the other tokens that a provider signs with the same keys.

use serde_json::Value;

use crate::Reason;
use crate::claims::{Claims, present};

/// Where providers state a token's type.
const TYPE_CLAIMS: [&str; 4] = ["token_type", "token_use", "typ", "type"];
/// OpenID Connect defines these for ID tokens.
const ID_TOKEN_CLAIMS: [&str; 4] = ["nonce", "at_hash", "c_hash", "s_hash"];

#[derive(Clone, Copy, PartialEq)]
enum TokenType {
    Access,
    Id,
    Other,
}

impl TokenType {
    /// `None` for a value such as `JWT`, which does not state a type.
    fn parse(value: &str) -> Option<Self> {
        let value = value.to_ascii_lowercase();
        let media_subtype = value.strip_prefix("application/").unwrap_or(&value);
        let explicit_type = media_subtype.strip_suffix("+jwt");
        match explicit_type.unwrap_or(media_subtype) {
            "at" | "bearer" => Some(Self::Access),
            name if name.starts_with("access") || name.ends_with("-at") => Some(Self::Access),
            "id" | "id_token" | "id-token" | "idtoken" | "serialized-id" => Some(Self::Id),
            // Keycloak's. An offline token is a refresh token that outlives its session.
            "offline" | "initialaccesstoken" | "registrationaccesstoken" => Some(Self::Other),
            name if name.starts_with("refresh") || name.starts_with("logout") => Some(Self::Other),
            // RFC 8725, 3.11: an explicit type keeps a token from being used as another.
            _ => explicit_type.map(|_| Self::Other),
        }
    }
}

/// RFC 8417: a security event token, such as a logout token, has `events` with URIs as member names.
fn has_security_event(claims: &Claims) -> bool {
    let events = claims.get("events").and_then(Value::as_object);
    events.is_some_and(|events| events.iter().any(|(name, event)| name.contains(':') && event.is_object()))
}

/// Checks that a JWT, whose header has the `typ` of `header_type`, may be used as a bearer token.
pub(crate) fn check_jwt(
    claims: &Claims,
    header_type: Option<&str>,
    accepts_id_tokens: bool,
) -> Result<(), Reason> {
    let mut types = Vec::from_iter(list_stated_types(claims).chain(header_type.and_then(TokenType::parse)));
    // Some providers copy ID token claims into access tokens, which then state their type or have scopes.
    let has_any = |names: &[&str]| names.iter().any(|name| present(claims, name).is_some());
    if types.is_empty() && has_any(&ID_TOKEN_CLAIMS) && !has_any(&["scope", "scp"]) {
        types.push(TokenType::Id);
    }
    check_types(claims, &types, accepts_id_tokens)
}

/// Checks that a token that the provider reports as active may be used as a bearer token.
pub(crate) fn check_introspected(claims: &Claims) -> Result<(), Reason> {
    check_types(claims, &Vec::from_iter(list_stated_types(claims)), false)
}

fn list_stated_types(claims: &Claims) -> impl Iterator<Item = TokenType> {
    TYPE_CLAIMS.into_iter().filter_map(|name| TokenType::parse(claims.get(name)?.as_str()?))
}

fn check_types(claims: &Claims, types: &[TokenType], accepts_id_tokens: bool) -> Result<(), Reason> {
    if types.contains(&TokenType::Other) || has_security_event(claims) {
        return Err("the token is not an access token");
    }
    if types.contains(&TokenType::Id) && !accepts_id_tokens {
        return Err("the token is an ID token, not an access token");
    }
    // RFC 9449, 7.2: otherwise a stolen one would work without its key.
    match claims.get("cnf").and_then(|binding| present(binding.as_object()?, "jkt")) {
        Some(_) => Err("the token is bound to a DPoP key, so it is no bearer token"),
        None => Ok(()),
    }
}
