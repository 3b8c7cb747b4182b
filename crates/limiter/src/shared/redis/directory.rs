//! Which server to send a job to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::Duration;

use hashbrown::HashMap;
use parking_lot::Mutex;
use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, RedisConnectionInfo};

use super::Topology;
use crate::policy::Mistake;
use crate::policy::file::{StoreUrl, Text};
use crate::policy::stores::StoreSettings;

#[derive(Clone)]
pub(crate) struct Server {
    /// Its host and port, and nothing else from its URL.
    pub(crate) label: String,
    pub(super) info: ConnectionInfo,
    /// For a TLS server that another one named: the host of the policy's URL through which it was found.
    pub(super) seed_host: Option<String>,
}

/// A Cluster's map is learned from its redirections. The `redis` crate's own Cluster client is not used,
/// because it cannot follow those without also sending a call again after a lost connection, which could
/// charge or refund twice.
pub(crate) struct Directory {
    /// The primary's name, if the servers in the policy are sentinels.
    pub(super) master: Option<String>,
    /// The credentials and database for the servers that hold counters.
    login: RedisConnectionInfo,
    map: Mutex<Map>,
    topology: AtomicU8,
}

struct Map {
    /// The policy's servers and then those learned. The first is the one to try.
    known: Vec<Arc<Server>>,
    /// As the sentinels last said.
    primary: Option<Arc<Server>>,
    by_tag: HashMap<u16, Arc<Server>>,
}

/// A Cluster whose nodes change address would otherwise make the list grow for ever.
const MOST_KNOWN: usize = 64;

impl Server {
    fn new(info: ConnectionInfo, seed_host: Option<String>) -> Arc<Self> {
        // twemproxy closes a connection that sends `CLIENT SETINFO`.
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        Arc::new(Self { label: info.addr().to_string(), info: info.set_redis_settings(settings), seed_host })
    }
}

impl Directory {
    /// Opens no connection.
    pub(crate) fn new(settings: &StoreSettings) -> Result<Self, Mistake> {
        let written = &settings.written;
        let seeds = written.urls().map(|url| seed(url, settings)).collect::<Result<Vec<_>, _>>()?;
        let master = written.sentinel.as_ref().map(|sentinel| sentinel.master.value.clone());

        let mut login = seeds
            .first()
            .filter(|_| master.is_none())
            .map(ConnectionInfo::redis_settings)
            .cloned()
            .unwrap_or_default();
        if let Some(username) = &written.username {
            login = login.set_username(username.as_str());
        }
        if let Some(password) = &written.password {
            login = login.set_password(password.expose());
        }
        if let Some(db) = written.db {
            login = login.set_db(*db as i64);
        }
        let server = |info: ConnectionInfo| {
            Server::new(if master.is_some() { info } else { info.set_redis_settings(login.clone()) }, None)
        };
        let known = seeds.into_iter().map(server).collect();
        let map = Mutex::new(Map { known, primary: None, by_tag: HashMap::new() });
        Ok(Self { master, login, map, topology: (Topology::Single as u8).into() })
    }

    pub(crate) fn set_topology(&self, topology: Topology) {
        self.topology.store(topology as u8, Relaxed);
    }

    /// Whether a call must have keys of only one tag.
    #[inline]
    pub(crate) fn is_sharded(&self) -> bool {
        self.topology.load(Relaxed) != Topology::Single as u8
    }

    pub(super) fn needs_routing_key(&self) -> bool {
        self.topology.load(Relaxed) == Topology::Proxy as u8
    }

    /// The server or sentinel to try first.
    pub(crate) fn first(&self) -> Arc<Server> {
        self.map.lock().known[0].clone()
    }

    /// How many servers or sentinels there are to try.
    pub(crate) fn known(&self) -> usize {
        self.map.lock().known.len()
    }

    pub(crate) fn server_for(&self, tag: u16) -> Arc<Server> {
        let map = self.map.lock();
        map.by_tag.get(&tag).or(map.primary.as_ref()).unwrap_or(&map.known[0]).clone()
    }

    /// A server that `informant` has named, reached in the same way. An empty host is the informant's own.
    pub(super) fn named_by(&self, informant: &Server, host: &str, port: u16) -> Arc<Server> {
        let mut address = informant.info.addr().clone();
        let seed_host = match &address {
            ConnectionAddr::TcpTls { host, .. } => Some(informant.seed_host.as_ref().unwrap_or(host).clone()),
            _ => None,
        };
        match &mut address {
            ConnectionAddr::Tcp(old_host, old_port)
            | ConnectionAddr::TcpTls { host: old_host, port: old_port, .. } => {
                if !host.is_empty() {
                    *old_host = host.trim_matches(['[', ']']).to_owned();
                }
                *old_port = port;
            }
            _ => address = ConnectionAddr::Tcp(host.to_owned(), port),
        }
        Server::new(
            informant.info.clone().set_addr(address).set_redis_settings(self.login.clone()),
            seed_host,
        )
    }

    pub(super) fn moved(&self, tag: u16, server: &Arc<Server>) {
        let mut map = self.map.lock();
        let known = map.known.iter().find(|known| known.label == server.label).cloned();
        if known.is_none() && map.known.len() < MOST_KNOWN {
            map.known.push(server.clone());
        }
        map.by_tag.insert(tag, known.unwrap_or_else(|| server.clone()));
    }

    pub(crate) fn has_primary(&self) -> bool {
        self.map.lock().primary.is_some()
    }

    pub(super) fn set_primary(&self, server: Arc<Server>) {
        self.map.lock().primary = Some(server);
    }

    /// Forgets a Cluster's map, and puts another server first.
    pub(crate) fn try_another(&self) {
        let mut map = self.map.lock();
        map.by_tag.clear();
        map.known.rotate_left(1);
    }
}

fn seed(url: &Text<StoreUrl>, settings: &StoreSettings) -> Result<ConnectionInfo, Mistake> {
    let text = url.0.as_ref().map_or("", |url| url.expose());
    if !cfg!(feature = "redis-tls") && (text.starts_with("rediss:") || settings.written.tls.is_some()) {
        return Mistake::at(url.place, "this needs the `redis-tls` feature of the `tidegate` crate");
    }
    let mend = "expected a URL such as `redis://host:6379/0` or `rediss://host`; a password with special characters goes in `password`";
    let info = text.into_connection_info().or_else(|_| Mistake::at(url.place, mend))?;
    // Keep-alives stop a firewall from dropping an idle connection unannounced.
    let tcp = TcpSettings::default()
        .set_nodelay(true)
        .set_keepalive(TcpKeepalive::new().with_time(Duration::from_secs(30)));
    let info = info.set_tcp_settings(tcp);
    #[cfg(feature = "redis-tls")]
    if settings.written.tls.is_some() {
        return with_certificates(info, settings).map_err(|message| Mistake(url.place, message));
    }
    Ok(info)
}

#[cfg(feature = "redis-tls")]
fn with_certificates(info: ConnectionInfo, settings: &StoreSettings) -> Result<ConnectionInfo, String> {
    let [root_cert, cert, key] = settings.pem.clone();
    let client_tls = match (cert, key) {
        (Some(client_cert), Some(client_key)) => Some(redis::ClientTlsConfig { client_cert, client_key }),
        (None, None) => None,
        _ => return Err("`tls.cert` and `tls.key` go together".to_owned()),
    };
    let client = redis::Client::build_with_tls(info, redis::TlsCertificates { client_tls, root_cert });
    Ok(client.map_err(|error| format!("`tls` cannot be used: {error}"))?.get_connection_info().clone())
}
