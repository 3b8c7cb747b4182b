//! Standard output and error that are not read, are closed or are on a full disk.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::process::Stdio;

use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::process::{Child, Command};

use crate::support::{BINARY, ReservedPort, Tidegate, Wire, eventually, run, soon};

/// A node whose log says nothing to the test.
struct Unheard {
    process: Child,
    folder: TempDir,
    port: ReservedPort,
    upstream: ReservedPort,
}

impl Unheard {
    async fn start(stdout: impl Into<Stdio>, stderr: impl Into<Stdio>) -> Self {
        let (folder, port, upstream) = (TempDir::new().unwrap(), ReservedPort::new(), ReservedPort::new());
        fs::write(folder.path().join("policy.yaml"), Self::policy(&port, &upstream, 1000)).unwrap();
        let mut command = Command::new(BINARY);
        command.args(["serve", "-c", "policy.yaml"]).current_dir(&folder).kill_on_drop(true);
        let process = command.stdout(stdout).stderr(stderr).spawn().unwrap();
        eventually("the node to listen", async || TcpStream::connect(port.address).await.is_ok()).await;
        Self { process, folder, port, upstream }
    }

    /// Its upstream is down and its admin token is generated, both of which it has to tell.
    fn policy(port: &ReservedPort, upstream: &ReservedPort, limit: u32) -> String {
        let rest = format!("admin: {{listen: 0}}\naccess_log: stdout\nlimits: {{api: {limit}/s}}");
        Tidegate::complete(&format!("listen: {}\nupstream: {}\n{rest}", port.address, upstream.url()))
    }

    async fn serves_and_reloads(&self) {
        let ask = async || Wire::connect(self.port.address).await.get("/").await;
        assert_eq!(ask().await.status(), 502);
        fs::write(self.folder.path().join("policy.yaml"), Self::policy(&self.port, &self.upstream, 0))
            .unwrap();
        eventually("the new policy", async || ask().await.status() == 429).await;
    }

    async fn stops(mut self) {
        assert!(run("sh", &["-c", &format!("kill {}", self.process.id().unwrap())]).await.status.success());
        assert_eq!(soon("the exit", self.process.wait()).await.unwrap().code(), Some(0));
    }
}

/// Both ends of a channel that has no room for another byte.
fn full_pipe() -> (impl Read, std::os::fd::OwnedFd) {
    let (reader, mut writer) = std::os::unix::net::UnixStream::pair().unwrap();
    writer.set_nonblocking(true).unwrap();
    while writer.write(&[b'\n'; 1024]).is_ok() {}
    writer.set_nonblocking(false).unwrap();
    (reader, writer.into())
}

#[tokio::test]
async fn output_that_nobody_reads_stops_neither_requests_nor_reloads_nor_the_exit() {
    let (_reader, writer) = full_pipe();
    let node = Unheard::start(writer.try_clone().unwrap(), writer).await;
    node.serves_and_reloads().await;
    node.stops().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_reader_that_comes_late_gets_the_whole_log() {
    let (reader, writer) = full_pipe();
    let node = Unheard::start(Stdio::null(), writer).await;
    node.serves_and_reloads().await;
    let log = tokio::task::spawn_blocking(|| io::read_to_string(reader).unwrap());
    node.stops().await;
    let log = soon("the log", log).await.unwrap();
    for text in ["admin token (generated", "upstream error", "reloaded the policy", "stopped"] {
        assert!(log.contains(text), "no {text} in {}", log.trim());
    }
}

#[tokio::test]
async fn output_that_is_closed_or_on_a_full_disk_stops_nothing() {
    let closed = || Stdio::from(io::pipe().unwrap().1);
    let full = || Stdio::from(File::options().write(true).open("/dev/full").unwrap());
    for (stdout, stderr) in [(closed(), closed()), (full(), full())] {
        let node = Unheard::start(stdout, stderr).await;
        node.serves_and_reloads().await;
        node.stops().await;
    }
}
