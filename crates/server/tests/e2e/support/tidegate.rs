//! The binary under test, running.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Stdio;

use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::sync::watch;

use super::{Message, Wire, run, soon};

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_tidegate");

/// It is killed when this is dropped. Its log is shown if the test fails.
pub(crate) struct Tidegate {
    /// Where the gateway's first listener is.
    pub(crate) address: SocketAddr,
    pub(crate) folder: TempDir,
    process: Child,
    log: watch::Receiver<Vec<String>>,
}

impl Tidegate {
    /// Serves `policy`, on a free port and with two workers unless it says otherwise.
    pub(crate) async fn start(policy: &str) -> Self {
        Self::start_in(TempDir::new().unwrap(), policy).await
    }

    /// The same, with `policy` followed by `upstream: URL`.
    pub(crate) async fn before(url: &str, policy: &str) -> Self {
        Self::start(&format!("{policy}\nupstream: {url}")).await
    }

    /// The same, before one pool whose section holds `settings`.
    pub(crate) async fn before_pool(settings: &str) -> Self {
        Self::before("api", &format!("workers: 1\nupstreams:\n  api: {{{settings}}}")).await
    }

    /// For a policy that names other files, which are in `folder`.
    pub(crate) async fn start_in(folder: TempDir, policy: &str) -> Self {
        fs::write(folder.path().join("policy.yaml"), Self::complete(policy)).unwrap();
        Self::launch(folder, Command::new(BINARY).args(["serve", "-c", "policy.yaml"])).await
    }

    /// Serves `policy` with a decision service and no gateway. `address` is then the service's.
    pub(crate) async fn service(policy: &str) -> Self {
        let (folder, defaults) = (TempDir::new().unwrap(), [("listen:", "[]"), ("service:", "{listen: 0}")]);
        fs::write(folder.path().join("policy.yaml"), Self::complete(&with_defaults(policy, &defaults)))
            .unwrap();
        Self::launch_until("service", folder, Command::new(BINARY).args(["serve", "-c", "policy.yaml"])).await
    }

    /// Runs `command` in `folder`, and waits for the gateway to listen.
    pub(crate) async fn launch(folder: TempDir, command: &mut Command) -> Self {
        Self::launch_until("gateway", folder, command).await
    }

    async fn launch_until(listener: &str, folder: TempDir, command: &mut Command) -> Self {
        let mut process =
            command.current_dir(&folder).stderr(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut lines = BufReader::new(process.stderr.take().unwrap()).lines();
        let (writer, log) = watch::channel(Vec::new());
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                eprintln!("{line}");
                writer.send_modify(|log| log.push(line));
            }
        });
        let mut tidegate = Self { address: ([0, 0, 0, 0], 0).into(), folder, process, log };
        tidegate.address = tidegate.listener(listener, 0).await;
        tidegate
    }

    /// `policy` with the tests' defaults.
    pub(crate) fn complete(policy: &str) -> String {
        with_defaults(policy, &[("listen:", "127.0.0.1:0"), ("workers:", "2")])
    }

    /// The address from a `NAME listening on URL` line of the log.
    pub(crate) async fn listener(&self, name: &str, index: usize) -> SocketAddr {
        let line = self.logs_times(&format!("{name} listening on "), index + 1).await;
        line.split_once("://").unwrap().1.split(['/', ' ']).next().unwrap().parse().unwrap()
    }

    pub(crate) fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub(crate) async fn connect(&self) -> Wire {
        Wire::connect(self.address).await
    }

    /// One request, on a connection of its own.
    pub(crate) async fn get(&self, path: &str) -> Message {
        self.connect().await.get(path).await
    }

    pub(crate) fn policy_path(&self) -> PathBuf {
        self.folder.path().join("policy.yaml")
    }

    /// Rewrites the policy in place, and waits until it is in force.
    pub(crate) async fn reload(&self, policy: &str) {
        let reloads = self.log_lines("reloaded the policy").len();
        fs::write(self.policy_path(), Self::complete(policy)).unwrap();
        self.logs_times("reloaded the policy", reloads + 1).await;
    }

    pub(crate) fn log_lines(&self, text: &str) -> Vec<String> {
        self.log.borrow().iter().filter(|line| line.contains(text)).cloned().collect()
    }

    /// Waits for a log line that holds `text`.
    pub(crate) async fn logs(&self, text: &str) -> String {
        self.logs_times(text, 1).await
    }

    /// Waits for so many of them, and returns the last.
    pub(crate) async fn logs_times(&self, text: &str, times: usize) -> String {
        let mut log = self.log.clone();
        let enough = log.wait_for(|log| log.iter().filter(|line| line.contains(text)).count() >= times);
        assert!(soon(text, enough).await.is_ok(), "it exited without logging `{text}`");
        self.log_lines(text).remove(times - 1)
    }

    /// Sends a signal such as `TERM`.
    pub(crate) async fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.id());
        assert!(run("sh", &["-c", &kill]).await.status.success());
    }

    pub(crate) async fn exit_code(&mut self) -> Option<i32> {
        soon("the exit", self.process.wait()).await.unwrap().code()
    }

    pub(crate) fn id(&self) -> u32 {
        self.process.id().unwrap()
    }

    /// A number that the kernel keeps about the process, such as `Threads`. Sizes are in KiB.
    pub(crate) fn status(&self, field: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).unwrap();
        let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        value.expect("the process has ended").split_whitespace().next().unwrap().parse().unwrap()
    }

    pub(crate) async fn resident_mebibytes(&self) -> u64 {
        self.status("VmRSS") as u64 / 1024
    }

    /// The sum of a metric's series.
    pub(crate) async fn metric(&self, name: &str) -> u64 {
        self.metric_with(name, &[]).await
    }

    /// The same, of those that hold all of `labels`.
    pub(crate) async fn metric_with(&self, name: &str, labels: &[&str]) -> u64 {
        let metrics = Wire::connect(self.listener("admin", 0).await).await.get("/metrics").await;
        let series = metrics.text().lines().filter(|line| line.split(['{', ' ']).next() == Some(name));
        let series = series.filter(|line| labels.iter().all(|label| line.contains(label)));
        let values = series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap());
        values.reduce(|sum, value| sum + value).unwrap_or_else(|| panic!("there is no {name}"))
    }
}

fn with_defaults(policy: &str, defaults: &[(&str, &str)]) -> String {
    let missing = defaults.iter().filter(|(key, _)| !policy.lines().any(|line| line.starts_with(key)));
    missing.fold(format!("{policy}\n"), |policy, (key, value)| format!("{policy}{key} {value}\n"))
}
