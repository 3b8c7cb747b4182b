//! The HTTP client for the calls that Tidegate makes on its own behalf, most of which carry a secret.

use std::net::IpAddr;

use reqwest::{Client, ClientBuilder, Url, redirect};

/// A client for `url` that follows no redirect, and uses the environment's proxy unless `url` is on this machine.
pub fn client_for(url: &Url) -> ClientBuilder {
    let builder = Client::builder().redirect(redirect::Policy::none()).user_agent("tidegate");
    let builder = if is_local(url) { builder.no_proxy() } else { builder };
    // A machine may have no authorities to load, and plain HTTP needs none.
    if url.scheme() == "http" { builder.tls_certs_only([]) } else { builder }
}

/// Whether calls to `url` stay on this machine.
pub fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_own = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    host == "localhost" || host.parse().is_ok_and(is_own)
}

#[cfg(test)]
mod tests {
    use super::is_local;

    #[test]
    fn only_this_machines_own_addresses_are_local() {
        let is_local = |host: &str| is_local(&format!("http://{host}:81/").parse().unwrap());
        for host in ["LocalHost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"] {
            assert!(is_local(host), "{host}");
        }
        for host in ["localhost.example", "127.0.0.1.example", "192.0.2.1", "localhost@example.com"] {
            assert!(!is_local(host), "{host}");
        }
    }
}
