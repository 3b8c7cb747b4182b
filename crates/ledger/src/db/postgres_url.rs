//! A `postgres://` URL, with the parameters that libpq defines.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::TargetSessionAttrs;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls::TlsOptions;
use crate::Error;

const DEFAULT_SOCKET_DIRECTORY: &str = if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "/tmp" };

/// Parameters that the driver implements, with its name for each.
const DRIVER_PARAMETERS: [(&str, &str); 15] = [
    ("user", "user"),
    ("dbname", "dbname"),
    ("options", "options"),
    ("fallback_application_name", "application_name"),
    ("application_name", "application_name"),
    ("connect_timeout", "connect_timeout"),
    ("tcp_user_timeout", "tcp_user_timeout"),
    ("keepalives", "keepalives"),
    ("keepalives_idle", "keepalives_idle"),
    ("keepalives_interval", "keepalives_interval"),
    ("keepalives_count", "keepalives_retries"),
    ("keepalives_retries", "keepalives_retries"),
    ("channel_binding", "channel_binding"),
    ("sslnegotiation", "sslnegotiation"),
    ("load_balance_hosts", "load_balance_hosts"),
];

/// Parameters that need no action, with the values for which that is so. An empty list allows any value.
const IGNORED_PARAMETERS: [(&str, &[&str]); 9] = [
    // The first host that accepts writes is always used.
    ("target_session_attrs", &["any", "read-write", "primary", "prefer-standby"]),
    ("gssencmode", &["disable", "prefer"]),
    ("min_protocol_version", &["3.0"]),
    ("max_protocol_version", &[]),
    ("client_encoding", &[]),
    ("sslcompression", &[]),
    ("krbsrvname", &[]),
    ("gsslib", &[]),
    ("gssdelegation", &[]),
];

/// One host of the URL.
pub(super) struct Endpoint {
    pub(super) config: Config,
    pub(super) tls: MakeRustlsConnect,
    /// The host and port, for errors.
    pub(super) address: String,
    /// Whether `sslmode=verify-full` applies because the host is remote and the URL has no TLS parameter.
    pub(super) is_verified_by_default: bool,
}

impl Endpoint {
    /// Adds the relevant URL parameters to the message of a failed connection attempt.
    pub(super) fn explain_failure(&self, message: String) -> String {
        if !message.contains("TLS handshake") {
            return message;
        }
        let hint = match self.is_verified_by_default {
            true => {
                "a remote host gets `sslmode=verify-full` by default; set `sslrootcert` to the file of its \
                 certificate authority, or `sslmode=prefer` on a trusted network"
            }
            false => "check `sslmode` and `sslrootcert` in the URL",
        };
        format!("{message} ({hint})")
    }
}

/// Decoded parameters. Each is removed when it is used, so that the unsupported ones remain.
#[derive(Default)]
pub(super) struct Parameters {
    values: BTreeMap<String, String>,
    /// It need not be UTF-8.
    password: Vec<u8>,
    /// Names that may be part of a password that was not percent-encoded, and so must not be shown.
    sensitive_names: Vec<String>,
}

impl Parameters {
    fn parse(url: &str) -> Option<Self> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (_, location) = base.split_once("://")?;
        let (authority, database) = location.split_once('/').unwrap_or((location, ""));
        let (login, hosts) = authority.split_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        if hosts.contains('@') || database.contains('@') {
            return None;
        }
        let (hosts, ports): (Vec<_>, Vec<_>) =
            hosts.split(',').map(split_host_port).collect::<Option<_>>()?;
        let mut parameters = Self::default();
        let (hosts, ports) = (hosts.join(","), ports.join(","));
        let parts = [("user", user), ("password", password), ("host", &hosts), ("port", &ports)];
        for (name, value) in parts.into_iter().chain([("dbname", database)]) {
            parameters.insert(name, value)?;
        }
        let mut follows_password = false;
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            // A name without `=` gets a value that no parameter accepts.
            let (name, value) = pair.split_once('=').unwrap_or((pair, "="));
            if follows_password || (login.is_empty() && query.contains('@')) {
                parameters.sensitive_names.push(name.to_owned());
            }
            // An unescaped `&` in a password makes its remainder look like any number of parameters.
            follows_password |= name.ends_with("password");
            parameters.insert(name, value)?;
        }
        Some(parameters)
    }

    fn insert(&mut self, name: &str, encoded_value: &str) -> Option<()> {
        let value = percent_decode_str(encoded_value);
        match name {
            "password" => self.password = value.collect(),
            _ => drop(self.values.insert(name.to_owned(), value.decode_utf8().ok()?.into_owned())),
        }
        Some(())
    }

    /// As in libpq, an empty value selects the default.
    pub(super) fn take(&mut self, name: &str) -> Option<String> {
        self.values.remove(name).filter(|value| !value.is_empty())
    }

    /// Takes a parameter whose value must be one of `choices`.
    pub(super) fn take_choice(
        &mut self,
        name: &str,
        choices: &[&'static str],
    ) -> Result<Option<&'static str>, Error> {
        let find_choice = |value: String| {
            let choice = choices.iter().find(|choice| choice.eq_ignore_ascii_case(&value));
            choice
                .copied()
                .ok_or_else(|| build_error(name, &format!("must be one of: {}", choices.join(", "))))
        };
        self.take(name).map(find_choice).transpose()
    }

    fn take_list(&mut self, name: &str) -> Vec<String> {
        self.take(name).iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }

    /// Takes the parameters that apply to every host, other than those for TLS.
    fn take_config(&mut self) -> Result<Config, Error> {
        let mut settings = "application_name=tidegate".to_owned();
        for (name, driver_name) in DRIVER_PARAMETERS {
            let Some(value) = self.take(name) else { continue };
            settings += &format!(" {driver_name}='{}'", value.replace('\\', r"\\").replace('\'', r"\'"));
            settings.parse::<Config>().map_err(|_| build_error(name, "has an invalid value"))?;
        }
        for (name, choices) in IGNORED_PARAMETERS {
            match choices {
                [] => drop(self.take(name)),
                _ => drop(self.take_choice(name, choices)?),
            }
        }
        let mut config: Config = settings.parse().map_err(|_| build_syntax_error())?;
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(2));
        }
        if !self.password.is_empty() {
            config.password(&self.password);
        }
        Ok(config)
    }

    fn reject_remaining(&self) -> Result<(), Error> {
        let Some((name, _)) = self.values.iter().find(|(_, value)| !value.is_empty()) else { return Ok(()) };
        let problem = match &**name {
            "sslpassword" => "is not supported; decrypt the `sslkey` file with `openssl pkey`",
            "passfile" => "is not supported; put the password in the URL, such as `${PGPASSWORD}`",
            "service" => "is not supported; put the service's settings in the URL",
            "sslcrl" | "sslcrldir" | "require_auth" | "requirepeer" => "is not supported; remove it",
            _ if self.sensitive_names.contains(name) => return Err(build_syntax_error()),
            _ => "is not supported; remove it",
        };
        Err(build_error(&name.escape_debug().to_string(), problem))
    }
}

/// `None` unless the port is empty or a number.
fn split_host_port(text: &str) -> Option<(&str, &str)> {
    let (host, port) = match text.strip_prefix('[') {
        Some(bracketed) => match bracketed.split_once("]:") {
            Some(parts) => parts,
            None => (bracketed.strip_suffix(']')?, ""),
        },
        None => text.split_once(':').unwrap_or((text, "")),
    };
    (port.is_empty() || port.parse::<u16>().is_ok()).then_some((host, port))
}

fn build_error(name: &str, problem: &str) -> Error {
    Error::Invalid(format!("the database URL's parameter `{name}` {problem}"))
}

/// It quotes nothing, since any part of a malformed URL may belong to the password.
fn build_syntax_error() -> Error {
    Error::Invalid(
        "the database URL is not of the form postgres://USER:PASSWORD@HOST:PORT/NAME?OPTIONS with known \
         options; percent-encode any @, /, ? or & in a password"
            .into(),
    )
}

fn is_loopback(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

/// Returns one endpoint for each host, in order. It reads the certificate files that the URL names.
pub(super) fn parse_endpoints(url: &str) -> Result<Vec<Endpoint>, Error> {
    let mut parameters = Parameters::parse(url).ok_or_else(build_syntax_error)?;
    let [hosts, addresses, ports] = ["host", "hostaddr", "port"].map(|name| parameters.take_list(name));
    let (shared_config, tls_options) = (parameters.take_config()?, TlsOptions::take_from(&mut parameters)?);
    parameters.reject_remaining()?;

    let host_count = if hosts.is_empty() { addresses.len().max(1) } else { hosts.len() };
    if !addresses.is_empty() && addresses.len() != host_count {
        return Err(build_error("hostaddr", "must have one address for each host"));
    }
    if ports.len() > 1 && ports.len() != host_count {
        return Err(build_error("port", "must be one port, or one for each host"));
    }
    let build_endpoint = |index: usize| {
        let [host, address, port] =
            [hosts.get(index), addresses.get(index), ports.get(index).or(ports.first())]
                .map(|value| value.map(String::as_str).filter(|value| !value.is_empty()));
        let host = host.or(address).unwrap_or(DEFAULT_SOCKET_DIRECTORY);
        let port =
            port.map_or(Ok(5432), str::parse).map_err(|_| build_error("port", "must be a port number"))?;
        let mut config = shared_config.clone();
        config.host(host).port(port);
        if let Some(address) = address {
            config.hostaddr(address.parse().map_err(|_| build_error("hostaddr", "must be an IP address"))?);
        }
        let is_socket = address.is_none() && host.starts_with('/');
        let is_remote = !is_socket && !is_loopback(address.unwrap_or(host));
        let (ssl_mode, tls) = tls_options.build_connector(is_socket, is_remote)?;
        config.ssl_mode(ssl_mode);
        Ok(Endpoint {
            config,
            tls,
            address: if is_socket { host.to_owned() } else { format!("{host}:{port}") },
            is_verified_by_default: is_remote && tls_options.is_default(),
        })
    };
    (0..host_count).map(build_endpoint).collect()
}
