//! What each known format calls its fields.

use crate::field::header;

/// The variable for a client's address that always ends with a port, even after IPv6 without brackets.
pub(super) const SOCKET_ADDRESS_VARIABLE: &str = "remote_addr_port";

/// The fields that a variable or key fills.
pub(super) type Meaning = fn(&str) -> Vec<String>;

pub(super) enum Shape {
    /// As nginx's `log_format`, and whether backslashes escape.
    Text(&'static str, bool),
    /// With the fields that it leaves out of a line only if the request had none.
    Json(Meaning, fn(&str) -> bool),
}

macro_rules! common {
    ($before:literal, $after:literal) => {
        Shape::Text(
            concat!(
                $before,
                r#"$remote_addr $_ $remote_user [$time_local] "$request" $status $bytes"#,
                $after
            ),
            true,
        )
    };
}

macro_rules! load_balancer {
    ($before:literal, $after:literal) => {
        Shape::Text(
            concat!(
                $before,
                "$time $_ $remote_addr_port $_ $request_time $request_time $request_time $status $_ $_ $bytes ",
                r#""$request" "$http_user_agent" "#,
                $after
            ),
            true,
        )
    };
}

/// Of two that fit a file equally well, the first is taken.
pub(super) const FORMATS: [(&str, Shape); 14] = [
    ("combined", common!("", r#" "$http_referer" "$http_user_agent""#)),
    ("common", common!("", "")),
    ("nginx-main", common!("", r#" "$http_referer" "$http_user_agent" "$http_x_forwarded_for""#)),
    ("apache-vhost", common!("$host ", r#" "$http_referer" "$http_user_agent""#)),
    ("ingress-nginx", common!("", r#" "$http_referer" "$http_user_agent" $_ $request_time [$_]"#)),
    ("traefik-clf", common!("", r#" "$http_referer" "$http_user_agent" $_ "$_" "$_" ${duration_ms}ms"#)),
    (
        "envoy",
        Shape::Text(
            r#"[$time] "$request" $status $_ $_ $bytes $duration_ms $_ "$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" "$host" "$_""#,
            false,
        ),
    ),
    (
        "istio",
        Shape::Text(
            r#"[$time] "$request" $status $_ $_ $_ "$_" $_ $bytes $duration_ms $_ "$http_x_forwarded_for" "$http_user_agent" "$http_x_request_id" "$host" "$_" $_ $_ $_ $remote_addr $_"#,
            false,
        ),
    ),
    ("aws-alb", load_balancer!("$_ ", "$_")),
    ("aws-elb", load_balancer!("", "$_")),
    ("tidegate", Shape::Json(tidegate, |field| TIDEGATE_OPTIONAL.contains(&field))),
    ("caddy", Shape::Json(caddy, caddy_has)),
    ("traefik", Shape::Json(traefik, |_| false)),
    ("json", Shape::Json(nginx, |_| false)),
];

const TIDEGATE_OPTIONAL: [&str; 12] = [
    "host",
    "user_agent",
    "account",
    "api_key",
    "user",
    "app",
    "plan",
    "scopes",
    "credential",
    "status",
    "bytes",
    "duration",
];

fn one(field: impl Into<String>) -> Vec<String> {
    vec![field.into()]
}

fn response_header(name: &str) -> Vec<String> {
    one(format!("figure:header:{}", name.to_ascii_lowercase().replace('_', "-")))
}

/// nginx's variables, and the names that people give them in JSON.
pub(super) fn nginx(name: &str) -> Vec<String> {
    one(match name {
        "time_local" | "time_iso8601" | "msec" | "time" | "timestamp" | "@timestamp" | "ts"
        | "start_time" => "time",
        "remote_addr" | "remote_ip" | "client_ip" | "ip" | "downstream_remote_address" => "ip",
        SOCKET_ADDRESS_VARIABLE => "ip",
        "request" => "request",
        "request_method" | "method" => "method",
        "request_uri" | "url" | "target" => "target",
        "uri" | "document_uri" | "path" => "path",
        "args" | "query_string" | "query" => "query",
        "host" | "authority" => "host",
        "user_agent" => "user_agent",
        "x_forwarded_for" | "proxy_add_x_forwarded_for" => "header:x-forwarded-for",
        "status" | "status_code" | "response_code" => "status",
        "body_bytes_sent" | "bytes_sent" | "bytes" => "bytes",
        "request_time" => "duration",
        "duration_ms" => "duration_ms",
        _ => {
            let after = |prefix| name.strip_prefix(prefix);
            return (after("http_").map(|name| Vec::from_iter(header(name))))
                .or_else(|| after("cookie_").map(|name| one(format!("cookie:{name}"))))
                .or_else(|| after("arg_").map(|name| one(format!("query:{name}"))))
                .or_else(|| after("sent_http_").or(after("upstream_http_")).map(response_header))
                .unwrap_or_default();
        }
    })
}

fn tidegate(key: &str) -> Vec<String> {
    match key.split_once('.') {
        Some(("attributes", name)) => name.parse().iter().map(crate::field::name_of).collect(),
        Some(("digests", name)) => vec![name.to_owned(), format!("digest:{name}")],
        Some(("figures", from)) => one(format!("figure:{from}")),
        _ => one(match key {
            "time_us" => "time",
            "client" => "ip",
            "key_id" => "api_key",
            // A route's cost is for the policy at hand to say.
            "caller_cost" => "cost",
            "cost" => return Vec::new(),
            // These mean something else, or less, in other programs' logs.
            "time" | "ip" | "path" | "query" | "request" | "duration" => return Vec::new(),
            key => key,
        }),
    }
}

fn caddy(key: &str) -> Vec<String> {
    one(match key {
        "ts" => "time",
        // The client's comes second, and differs only if Caddy was told to trust its peer.
        "request.remote_addr" | "request.remote_ip" | "request.client_ip" => "ip",
        "request.method" => "method",
        "request.host" => "host",
        "request.uri" => "target",
        "status" | "duration" => key,
        "size" => "bytes",
        _ => {
            return (key.strip_prefix("request.headers.").map(|name| Vec::from_iter(header(name))))
                .or_else(|| key.strip_prefix("resp_headers.").map(response_header))
                .unwrap_or_default();
        }
    })
}

/// Every header but those that it redacts.
fn caddy_has(field: &str) -> bool {
    let name = field.strip_prefix("figure:").unwrap_or(field).strip_prefix("header:");
    field == "user_agent"
        || name.is_some_and(|name| !["authorization", "proxy-authorization", "cookie"].contains(&name))
}

fn traefik(key: &str) -> Vec<String> {
    one(match key {
        "StartUTC" | "StartLocal" => "time",
        "ClientAddr" => "ip",
        // It is the whole of X-Forwarded-For, where Traefik believes that.
        "ClientHost" => return vec!["ip".to_owned(), "header:x-forwarded-for".to_owned()],
        "RequestMethod" => "method",
        "RequestHost" => "host",
        "RequestPath" => "target",
        "DownstreamStatus" => "status",
        "DownstreamContentSize" => "bytes",
        "Duration" => "duration_ns",
        _ => {
            return (key.strip_prefix("request_").map(|name| Vec::from_iter(header(name))))
                .or_else(|| key.strip_prefix("downstream_").map(response_header))
                .unwrap_or_default();
        }
    })
}
