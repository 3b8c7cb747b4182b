//! Opens connections, and chooses the host name that a server's certificate must have.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::io::AsyncDNSResolver;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisConnectionInfo, RedisFuture,
    RedisResult,
};

use super::directory::Server;
use super::failure_kind::is_tls_rejection;

const DIAGNOSIS_TIMEOUT: Duration = Duration::from_secs(1);

/// Resolves every host name to one address.
struct FixedResolver(IpAddr);

impl AsyncDNSResolver for FixedResolver {
    fn resolve<'a, 'b: 'a>(
        &'a self,
        _host: &'b str,
        port: u16,
    ) -> RedisFuture<'a, Box<dyn Iterator<Item = SocketAddr> + Send + 'a>> {
        Box::pin(async move { Ok(Box::new([SocketAddr::new(self.0, port)].into_iter()) as Box<_>) })
    }
}

impl Server {
    /// A server that a redirect or a sentinel named by IP address may have a certificate for the seed's host
    /// name, as managed Clusters do, or for that address.
    pub(super) async fn connect(self, timeout: Duration) -> RedisResult<MultiplexedConnection> {
        let (mut address, mut seed_error) = (self.info.addr().clone(), None);
        if let (ConnectionAddr::TcpTls { host, .. }, Some(seed_host)) = (&mut address, self.seed_host)
            && let Ok(ip) = std::mem::replace(host, seed_host).parse()
        {
            match open_connection(self.info.clone().set_addr(address), Some(ip), timeout).await {
                Err(error) if is_tls_rejection(&error) => seed_error = Some(error),
                outcome => return outcome,
            }
        }
        match (open_connection(self.info, None, timeout).await, seed_error) {
            (Err(error), Some(seed_error)) if is_tls_rejection(&error) => Err(seed_error),
            (outcome, _) => outcome,
        }
    }

    /// A URL with the wrong scheme shows only as a timeout or a reset connection. This tries the other scheme,
    /// without credentials, and returns the fix if the server speaks that.
    pub(crate) async fn detect_wrong_scheme(&self) -> Option<String> {
        let (address, expects_tls) = match self.info.addr().clone() {
            ConnectionAddr::TcpTls { host, port, .. } => (ConnectionAddr::Tcp(host, port), false),
            ConnectionAddr::Tcp(host, port) if cfg!(feature = "redis-tls") => {
                (ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None }, true)
            }
            _ => return None,
        };
        let no_login = RedisConnectionInfo::default().set_skip_set_lib_name();
        let info = self.info.clone().set_addr(address).set_redis_settings(no_login);
        let speaks_other_scheme = match open_connection(info, None, DIAGNOSIS_TIMEOUT).await {
            Ok(_) => true,
            Err(error) => is_tls_rejection(&error) || error.code() == Some("NOAUTH"),
        };
        let fix =
            if expects_tls { "requires TLS, so use `rediss://`" } else { "has no TLS, so use `redis://`" };
        speaks_other_scheme.then(|| format!("{} {fix}", self.label))
    }
}

/// Connects to `ip`, if given, in place of the address of the host in `info`. The server must answer a `PING`, so
/// that a call is not sent, with an unknown outcome, to a load balancer that has no server behind it.
async fn open_connection(
    info: ConnectionInfo,
    ip: Option<IpAddr>,
    timeout: Duration,
) -> RedisResult<MultiplexedConnection> {
    let mut config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    if let Some(ip) = ip {
        config = config.set_dns_resolver(FixedResolver(ip));
    }
    let handshake = async {
        let mut connection =
            Client::open(info)?.get_multiplexed_async_connection_with_config(&config).await?;
        // An ACL user does not need permission for `PING`.
        match connection.send_packed_command(&redis::cmd("PING")).await?.extract_error() {
            Err(error) if error.code() == Some("NOAUTH") => Err(error),
            _ => Ok(connection),
        }
    };
    tokio::time::timeout(timeout, handshake).await.map_err(std::io::Error::from)?
}
