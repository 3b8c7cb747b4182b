//! Real proxies, started on the files in `examples` with only their ports changed.

use std::net::SocketAddr;
use std::path::Path;
use std::{env, fs};

use tempfile::TempDir;
use tokio::process::{Child, Command};

use super::{Message, ReservedPort, curl, eventually, try_curl};

pub(crate) const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/forward-auth");

pub(crate) struct FrontProxy {
    pub(crate) folder: TempDir,
    port: ReservedPort,
    _process: Child,
}

impl FrontProxy {
    /// It is ready once it answers `/ready`, which the policy should not limit and the API should serve.
    pub(crate) async fn start(name: &str, service: SocketAddr, api: SocketAddr) -> Self {
        Self::start_from(&Path::new(EXAMPLES).join(name), name, service, api).await
    }

    /// The same, with the files of another folder.
    pub(crate) async fn start_from(example: &Path, name: &str, service: SocketAddr, api: SocketAddr) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), ReservedPort::new());
        let ports = [("8080", port.address), ("8081", service), ("3000", api)];
        for file in fs::read_dir(example).unwrap().map(Result::unwrap).filter(|file| file.path().is_file()) {
            let text = fs::read_to_string(file.path()).unwrap();
            let words = text.split_inclusive(|c: char| !c.is_ascii_digit()).map(|word| {
                let shipped = ports.iter().find(|(number, _)| word.len() == 5 && word.starts_with(number));
                shipped.map_or(word.to_owned(), |(_, address)| format!("{}{}", address.port(), &word[4..]))
            });
            fs::write(folder.path().join(file.file_name()), words.collect::<String>()).unwrap();
        }
        let arguments: &[&str] = match name {
            "nginx" => {
                &["-p", ".", "-c", "nginx.conf", "-e", "stderr", "-g", "daemon off; master_process off;"]
            }
            "traefik" => &["--configFile", "traefik.yaml"],
            "caddy" => &["run"],
            _ => &["-c", "envoy.yaml", "--concurrency", "1", "--disable-hot-restart", "--log-level", "error"],
        };
        let process = Command::new(name)
            .args(arguments)
            .current_dir(&folder)
            .env_clear()
            .env("PATH", format!("{}:/usr/sbin", env::var("PATH").unwrap()))
            .env("HOME", folder.path())
            .kill_on_drop(true)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot run {name}, which scripts/test installs: {error}"));
        let ready = format!("{}/ready", port.url());
        eventually(name, async || try_curl(&[&ready]).await.is_ok_and(|answer| answer.status() == 200)).await;
        Self { folder, port, _process: process }
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("{}{path}", self.port.url())
    }

    /// `options` are curl's.
    pub(crate) async fn send(&self, path: &str, options: &[&str]) -> Message {
        curl(&[options, &[&self.url(path)]].concat()).await
    }
}
