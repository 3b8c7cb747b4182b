//! What a page's commands take for granted: a folder of sample files, a running node and an API behind it.

use std::fs::{self, File};
use std::path::Path;
use std::{env, iter};

use tempfile::TempDir;
use tidegate_testbed::{Postgres, Redis};
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use super::files;
use crate::support::{BINARY, ReservedPort, Upstream, eventually, run, soon};

const SAMPLES: &str = "crates/server/tests/e2e/documents/samples";
const TOKEN: &str = "the-admin-token-of-the-pages";

/// Variables outlive the command that sets them, and an HTTP error fails it.
const PRELUDE: &str = r#"set -aeuo pipefail; source .variables; trap 'export -p > .variables' EXIT
curl() { command curl -q --silent --show-error --fail-with-body "$@"; }"#;

pub(super) struct Stage {
    page: String,
    node: Option<Child>,
    folder: TempDir,
    /// The gateway's, the decision service's and the admin listener's.
    ports: [ReservedPort; 3],
    replacements: Vec<(String, String)>,
    servers: Option<(Postgres, Redis)>,
    _api: Upstream,
}

impl Stage {
    pub(super) async fn set(name: &str, page: &str, own_policy: Option<&str>) -> Self {
        let (ports, api) = ([(); 3].map(|()| ReservedPort::new()), Upstream::start().await);
        let [gateway, service, admin] = &ports;
        let replacements = [
            ("127.0.0.1:8080", gateway.address.to_string()),
            ("0.0.0.0:8080", gateway.address.to_string()),
            ("127.0.0.1:8081", service.address.to_string()),
            ("127.0.0.1:9090", admin.address.to_string()),
            ("127.0.0.1:3000", api.address.to_string()),
            ("https://api.example.com", gateway.url()),
            ("https://eu.admin.example.com", admin.url()),
            ("https://us.admin.example.com", admin.url()),
            ("serve --upstream", format!("serve --listen {} --upstream", gateway.address)),
        ];
        let mut stage = Self {
            page: name.to_owned(),
            node: None,
            folder: TempDir::new().unwrap(),
            replacements: replacements.map(|(shown, real)| (shown.to_owned(), real)).into(),
            ports,
            servers: page.contains("DATABASE_URL").then(|| (Postgres::start(), Redis::valkey())),
            _api: api,
        };
        let samples =
            files(SAMPLES, "").into_iter().map(|(name, text)| (name[SAMPLES.len() + 1..].into(), text));
        let own = own_policy.map(|policy| ("policy.yaml".to_owned(), policy.to_owned()));
        fs::create_dir(stage.folder.path().join("examples")).unwrap();
        for (name, text) in samples.chain(files("examples", ".yaml")).chain(own) {
            fs::write(stage.folder.path().join(name), stage.rewritten(&text)).unwrap();
        }
        fs::write(stage.folder.path().join(".variables"), "").unwrap();
        stage.run("gzip < access.log > access.log.1.gz").await;
        if stage.servers.is_some() {
            // It makes the tables.
            stage.run("tidegate serve -c examples/three-nodes.yaml").await;
        }
        stage.run("tidegate serve -c policy.yaml").await;
        stage
    }

    pub(super) fn replace(&mut self, shown: &str, real: &str) {
        self.replacements.push((shown.to_owned(), real.to_owned()));
    }

    /// Returns what it printed. `tidegate serve` takes the place of the running node, and stays running.
    pub(super) async fn run(&mut self, command: &str) -> String {
        let command = self.rewritten(command);
        for url in command.split("://").skip(1) {
            let is_ours = self.replacements.iter().any(|(_, real)| url.starts_with(real.as_str()));
            assert!(is_ours, "{}: nothing stands in for the URL in `{command}`", self.page);
        }
        if command.starts_with("tidegate serve ") {
            self.stop_node().await;
            self.start_node(command.trim_end_matches('&')).await;
            return String::new();
        }
        if command.starts_with("tidegate database ") {
            self.stop_node().await;
        }
        let output = soon(&command, self.shell(&command).output()).await.unwrap();
        let [printed, errors] = [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        assert!(output.status.success(), "{}: {command}\n{printed}{errors}", self.page);
        printed
    }

    async fn start_node(&mut self, command: &str) {
        let log = self.folder.path().join("node.log");
        let mut node =
            self.shell(&format!("exec {command}")).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let [gateway, service, _] = &self.ports;
        eventually(command, async || {
            let logged = fs::read_to_string(&log).unwrap();
            assert!(node.try_wait().unwrap().is_none(), "{}: {command}\n{logged}", self.page);
            let is_open = async |port: &ReservedPort| TcpStream::connect(port.address).await.is_ok();
            logged.contains("listening on") && (is_open(gateway).await || is_open(service).await)
        })
        .await;
        self.node = Some(node);
    }

    async fn stop_node(&mut self) {
        let Some(mut node) = self.node.take() else { return };
        run("sh", &["-c", &format!("kill {}", node.id().unwrap())]).await;
        assert!(soon("the node to stop", node.wait()).await.unwrap().success(), "{}", self.page);
    }

    fn rewritten(&self, text: &str) -> String {
        self.replacements.iter().fold(text.to_owned(), |text, (shown, real)| text.replace(shown, real))
    }

    fn shell(&self, command: &str) -> Command {
        let (binaries, path) = (Path::new(BINARY).parent().unwrap().to_owned(), env::var_os("PATH").unwrap());
        let mut shell = Command::new("bash");
        shell.args(["-c", &format!("{PRELUDE}\n{command}")]).current_dir(&self.folder).kill_on_drop(true);
        shell
            .env_clear()
            .env("PATH", env::join_paths(iter::once(binaries).chain(env::split_paths(&path))).unwrap());
        shell.env("HOME", self.folder.path()).env("TIDEGATE_ADMIN_URL", self.ports[2].url());
        shell
            .envs(["TIDEGATE_ADMIN_TOKEN", "EU_TOKEN", "US_TOKEN", "STORE_SECRET"].map(|name| (name, TOKEN)));
        shell.env("API_KEY", "the-key-of-the-pages");
        if let Some((database, store)) = &self.servers {
            shell.env("DATABASE_URL", database.url()).env("STORE_URL", store.url());
        }
        shell
    }
}
