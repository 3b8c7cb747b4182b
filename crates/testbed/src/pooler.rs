//! PgBouncer in transaction mode.

use std::fs;
use std::net::{Ipv4Addr, TcpStream};
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::postgres::{hand_over, query, unprivileged, url};
use crate::{Port, Postgres, wait_until};

/// A pooler whose clients take turns on a few of a server's sessions, a transaction at a time.
#[derive(Debug)]
pub struct Pooler {
    process: Child,
    port: Port,
    _folder: TempDir,
}

impl Pooler {
    /// Starts one that opens at most `sessions` connections to `server`.
    pub fn start(server: &Postgres, sessions: usize) -> Self {
        let (folder, port) = (TempDir::new().expect("a temporary folder"), Port::reserve());
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\n\
             unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n\
             default_pool_size = {sessions}\nserver_round_robin = 1\n",
            server.port(),
            port.number()
        );
        hand_over(folder.path());
        for (name, text) in
            [("config", config), ("users", format!("\"tidegate\" \"{}\"\n", Postgres::PASSWORD))]
        {
            fs::write(folder.path().join(name), text).expect("a writable folder");
            hand_over(&folder.path().join(name));
        }
        let process = unprivileged(Command::new("pgbouncer"), folder.path())
            .arg("config")
            .stderr(Stdio::null())
            .spawn();
        let process = process
            .unwrap_or_else(|error| panic!("cannot start pgbouncer, which scripts/test installs: {error}"));
        let pooler = Self { process, port, _folder: folder };
        wait_until("PgBouncer listens", || {
            TcpStream::connect((Ipv4Addr::LOCALHOST, pooler.port.number())).is_ok()
        });
        pooler
    }

    /// The same as [`Postgres::url`], through the pooler.
    pub fn url(&self) -> String {
        url(self.port.number())
    }

    /// The same as [`Postgres::query`], as another client of the pooler.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        query(&self.url(), sql)
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        // Both fail only if the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
