//! A real nginx, as an upstream.

use std::{env, fs};

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::{ReservedPort, eventually};

pub(crate) struct Nginx {
    pub(crate) url: String,
    _held: (Child, TempDir, ReservedPort),
}

impl Nginx {
    /// `server` continues the `listen` directive, as in `" http2; return 200;"` or `"; return 200;"`.
    pub(crate) async fn start(server: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), ReservedPort::new());
        let temporary =
            ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
             http {{ access_log off; {} server {{ listen {}{server} }} }}",
            temporary.concat(),
            port.address,
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let process = Command::new("nginx")
            .env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap()))
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(folder.path())
            .kill_on_drop(true)
            .spawn()
            .expect("cannot run nginx");
        eventually("nginx to listen", async || TcpStream::connect(port.address).await.is_ok()).await;
        Self { url: port.url(), _held: (process, folder, port) }
    }
}
