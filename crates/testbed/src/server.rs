//! One server process.

use std::fs;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use redis::{Client, Connection, FromRedisValue, RedisResult, ToRedisArgs};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Port, wait_until};

/// A Redis or Valkey server that keeps nothing on disk.
///
/// The test's own commands go over a Unix socket, so they work whatever guards the TCP port.
#[derive(Debug)]
pub struct Redis {
    program: &'static str,
    process: Child,
    port: Port,
    folder: TempDir,
}

impl Redis {
    /// Starts `redis-server`.
    pub fn start() -> Self {
        Self::configured("")
    }

    /// Starts `valkey-server`.
    pub fn valkey() -> Self {
        Self::launch("valkey-server", Port::reserve(), "")
    }

    /// Starts `redis-server` with more lines of `redis.conf`.
    pub fn configured(lines: &str) -> Self {
        Self::launch("redis-server", Port::reserve(), lines)
    }

    pub(crate) fn launch(program: &'static str, port: Port, lines: &str) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let (number, path) = (port.number(), folder.path().display());
        let config = format!(
            "bind 127.0.0.1\nport {number}\nunixsocket \"{path}/socket\"\ndir \"{path}\"\nlogfile log\n\
             save \"\"\nrepl-diskless-sync-delay 0\n{lines}\n"
        );
        fs::write(folder.path().join("config"), config).expect("a writable folder");
        let mut server = Self { program, process: spawn(program, &folder), port, folder };
        server.wait_until_up();
        server
    }

    fn wait_until_up(&mut self) {
        wait_until("the server answers", || {
            if let Ok(Some(status)) = self.process.try_wait() {
                let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                panic!("{} ended with {status}:\n{log}", self.program);
            }
            self.try_query::<String>(&["PING"]).is_ok()
        });
    }

    /// `redis://127.0.0.1:PORT`.
    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port())
    }

    /// The TCP port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The Unix socket's path.
    pub fn socket(&self) -> PathBuf {
        self.folder.path().join("socket")
    }

    /// A new connection, for many commands or a pipeline.
    pub fn connection(&self) -> RedisResult<Connection> {
        // With a read timeout, the signal of any child that ends would interrupt a read.
        Client::open(format!("redis+unix://{}", self.socket().display()))?.get_connection()
    }

    /// Sends a command, given as its words, and returns the answer or the error.
    pub fn try_query<T: FromRedisValue>(&self, words: &[impl ToRedisArgs]) -> RedisResult<T> {
        redis::Cmd::new().arg(words).query(&mut self.connection()?)
    }

    /// Sends a command that must succeed, and returns the answer.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: &[impl ToRedisArgs]) -> T {
        self.try_query(words).expect("the command succeeds")
    }

    /// Sends a command that must succeed, given as words with spaces between them.
    #[track_caller]
    pub fn run(&self, line: &str) {
        self.query::<()>(&line.split(' ').collect::<Vec<_>>());
    }

    /// A field of `INFO`, such as `role`.
    pub fn info(&self, field: &str) -> Option<String> {
        let info: String = self.query(&["INFO", "everything"]);
        info.lines().find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    /// How often a command, named in lower case, has run since the server started.
    pub fn calls(&self, command: &str) -> u64 {
        let Some(stats) = self.info(&format!("cmdstat_{command}")) else { return 0 };
        let calls = stats.split(',').find_map(|field| field.strip_prefix("calls=")?.parse().ok());
        calls.expect("a count of calls")
    }

    /// Every key.
    pub fn keys(&self) -> Vec<Vec<u8>> {
        self.query(&["KEYS", "*"])
    }

    /// Ends the process as a crash would.
    pub fn kill(&mut self) {
        // Both fail only if the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    /// Kills the process if it runs, and starts an empty one on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.program, &self.folder);
        self.wait_until_up();
    }

    /// Stops the process with its sockets open, so that it is silent.
    pub fn freeze(&self) {
        self.signal(Signal::STOP);
    }

    /// Lets a frozen process go on.
    pub fn thaw(&self) {
        self.signal(Signal::CONT);
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).expect("the server is running");
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.kill();
    }
}

fn spawn(program: &str, folder: &TempDir) -> Child {
    Command::new(program)
        .arg(folder.path().join("config"))
        .stdin(Stdio::null())
        .spawn()
        .unwrap_or_else(|error| panic!("cannot start {program}, which scripts/test installs: {error}"))
}
