//! One PostgreSQL server.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

use crate::secured::write_certificates;
use crate::{Port, wait_until};

/// PostgreSQL refuses to run as root, so root runs it as `nobody`.
const NOBODY: u32 = 65_534;

/// Debian keeps the server's programs off the PATH, in a folder for each version.
static PROGRAMS: LazyLock<PathBuf> = LazyLock::new(|| {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let versions =
        versions.filter_map(|entry| Some((entry.file_name().to_str()?.parse::<u32>().ok()?, entry.path())));
    let installed = versions.filter(|(_, folder)| folder.join("bin/postgres").exists());
    installed.max().map(|(_, folder)| folder.join("bin")).unwrap_or_default()
});

/// A server with an empty database, whose data lasts through restarts.
///
/// The test's own statements go over a Unix socket, so they work whatever guards the TCP port.
#[derive(Debug)]
pub struct Postgres {
    process: Child,
    frozen: Vec<Pid>,
    port: Port,
    folder: TempDir,
}

impl Postgres {
    /// The password in [`Postgres::url`].
    pub const PASSWORD: &str = "correct-horse-battery";

    /// Starts a server that speaks no TLS.
    pub fn start() -> Self {
        Self::launch("host", "")
    }

    /// Starts a server that takes only TLS, with a certificate for `localhost` and `127.0.0.1`.
    pub fn secured() -> Self {
        Self::launch("hostssl", "ssl = on\nssl_cert_file = '../server.pem'\nssl_key_file = '../server.key'")
    }

    fn launch(connections: &str, lines: &str) -> Self {
        let (folder, port) = (TempDir::new().expect("a temporary folder"), Port::reserve());
        let (path, number) = (folder.path(), port.number());
        hand_over(path);
        write_certificates(&folder).expect("certificates can be made");
        hand_over(&path.join("server.key"));
        run(Command::new("chmod").arg("600").arg(path.join("server.key")));
        make_cluster(path);
        // The tests crash the server, never the machine, so nothing needs to reach the disk.
        let config = format!(
            "listen_addresses = '127.0.0.1'\nport = {number}\nunix_socket_directories = '{}'\nfsync = off\n\
             shared_buffers = 32MB\ndynamic_shared_memory_type = mmap\n{lines}\n",
            path.display()
        );
        let access =
            format!("local all,replication all trust\n{connections} all all 127.0.0.1/32 scram-sha-256\n");
        for (name, text) in [("postgresql.conf", config), ("pg_hba.conf", access)] {
            fs::write(path.join("data").join(name), text).expect("a writable folder");
        }
        let mut server = Self { process: spawn(path), frozen: Vec::new(), port, folder };
        server.wait_until_up();
        server
    }

    /// Starts an asynchronous streaming replica of this server.
    pub fn start_replica(&self) -> Self {
        let (folder, port) = (TempDir::new().expect("a temporary directory"), Port::reserve());
        let path = folder.path();
        hand_over(path);
        let options =
            "--pgdata=data --write-recovery-conf --checkpoint=fast --no-sync --no-manifest --dbname";
        run(server_program("pg_basebackup", path).args(options.split(' ')).arg(self.socket()));
        let config_path = path.join("data/postgresql.conf");
        let config = fs::read_to_string(&config_path).expect("a copied configuration");
        let overrides = format!("port = {}\nunix_socket_directories = '{}'\n", port.number(), path.display());
        fs::write(config_path, config + &overrides).expect("a writable directory");
        let mut replica = Self { process: spawn(path), frozen: Vec::new(), port, folder };
        replica.wait_until_up();
        wait_until("the replica streams", || {
            self.query("SELECT COUNT(*) FROM pg_stat_replication WHERE state = 'streaming'") != "0"
        });
        replica
    }

    /// Waits until this replica has replayed all that `primary` has written, then stops receiving changes.
    pub fn suspend_replication(&self, primary: &Self) {
        let position = primary.query("SELECT pg_current_wal_flush_lsn()");
        wait_until("the replica has caught up", || {
            self.query(&format!("SELECT pg_last_wal_replay_lsn() >= '{position}'")) == "t"
        });
        self.query("ALTER SYSTEM SET primary_conninfo = ''");
        self.query("SELECT pg_reload_conf()");
        wait_until("replication has stopped", || {
            self.query("SELECT COUNT(*) FROM pg_stat_wal_receiver") == "0"
        });
    }

    /// Makes this replica a primary.
    pub fn promote(&self) {
        assert_eq!(self.query("SELECT pg_promote()"), "t");
    }

    /// Writes files such as `pg_hba.conf` or `server.key` to the data directory, and restarts the server.
    pub fn reconfigure(&mut self, files: &[(&str, &str)]) {
        for (name, content) in files {
            let path = self.folder.path().join("data").join(name);
            fs::write(&path, content).expect("a writable directory");
            fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).expect("an own file");
            hand_over(&path);
        }
        self.stop();
        self.restart();
    }

    fn wait_until_up(&mut self) {
        wait_until("PostgreSQL answers", || {
            if let Ok(Some(status)) = self.process.try_wait() {
                let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
                panic!("postgres ended with {status}:\n{log}");
            }
            let state =
                fs::read_to_string(self.folder.path().join("data/postmaster.pid")).unwrap_or_default();
            state.starts_with(&format!("{}\n", self.process.id())) && state.trim_end().ends_with("ready")
        });
    }

    /// `postgres://tidegate:PASSWORD@127.0.0.1:PORT/postgres`.
    pub fn url(&self) -> String {
        url(self.port())
    }

    /// The TCP port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// The certificate of the authority that signed a secured server's.
    pub fn ca(&self) -> PathBuf {
        self.folder.path().join("ca.pem")
    }

    /// Runs statements that must succeed. Returns a line for each row, with `|` between its columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        query(&self.socket(), sql)
    }

    /// The database as statements that [`Postgres::query`] can run.
    pub fn dump(&self) -> String {
        let dump = client("pg_dump", &self.socket(), &["--inserts", "--no-owner", "--no-privileges"]);
        let statements = dump.lines().filter(|line| !line.is_empty() && !line.starts_with(['\\', '-']));
        statements.flat_map(|line| [line, "\n"]).collect()
    }

    fn socket(&self) -> String {
        format!("host='{}' port={} user=tidegate dbname=postgres", self.folder.path().display(), self.port())
    }

    /// Shuts the server down in order, closing its clients' connections.
    pub fn stop(&mut self) {
        self.end(Signal::INT);
    }

    /// Ends all its processes at once, so that the next start has to recover as from a crash.
    pub fn kill(&mut self) {
        self.end(Signal::QUIT);
    }

    fn end(&mut self, signal: Signal) {
        self.thaw();
        if let Ok(None) = self.process.try_wait() {
            // Both fail only if the process is already gone.
            let _ = kill_process(Pid::from_child(&self.process), signal);
            let _ = self.process.wait();
        }
    }

    /// Kills the server if it runs, and starts it again with its data on the same port.
    pub fn restart(&mut self) {
        self.kill();
        self.process = spawn(self.folder.path());
        self.wait_until_up();
    }

    /// Stops the processes with their sockets open, so that the server is silent.
    pub fn freeze(&mut self) {
        let backends = self.query("SELECT pid FROM pg_stat_activity WHERE client_addr IS NOT NULL");
        let backends = backends.lines().filter_map(|line| Pid::from_raw(line.parse().ok()?));
        self.frozen = backends.chain([Pid::from_child(&self.process)]).collect();
        self.frozen.retain(|process| kill_process(*process, Signal::STOP).is_ok());
    }

    /// Lets a frozen server go on.
    pub fn thaw(&mut self) {
        for process in self.frozen.drain(..) {
            let _ = kill_process(process, Signal::CONT);
        }
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) fn url(port: u16) -> String {
    format!("postgres://tidegate:{}@127.0.0.1:{port}/postgres", Postgres::PASSWORD)
}

/// Runs statements with `psql`, at a URL or a connection string.
#[track_caller]
pub(crate) fn query(target: &str, sql: &str) -> String {
    client("psql", target, &["-XqAt", "--set=ON_ERROR_STOP=1", "--command", sql]).trim_end().into()
}

#[track_caller]
fn client(program: &str, target: &str, arguments: &[&str]) -> String {
    let output = run(Command::new(PROGRAMS.join(program)).args(arguments).args(["--dbname", target]));
    String::from_utf8_lossy(&output.stdout).into()
}

/// Makes `data` in a folder. `initdb` is slow, so its result is kept beside the test program and copied.
fn make_cluster(folder: &Path) {
    let version = run(Command::new(PROGRAMS.join("postgres")).arg("--version")).stdout;
    let version: String = String::from_utf8_lossy(&version).matches(char::is_numeric).collect();
    let name = format!("postgres-{version}-{}", geteuid().as_raw());
    let template = std::env::current_exe().expect("the test's own path").with_file_name(name);
    let lock = File::create(template.with_extension("lock")).expect("a writable target folder");
    lock.lock().expect("a lock");
    let (data, is_whole) = (folder.join("data"), template.with_extension("done"));
    if is_whole.exists() {
        drop(lock);
        run(Command::new("cp").arg("-a").args([&template, &data]));
        if geteuid().is_root() {
            run(Command::new("chown").args(["-R", &NOBODY.to_string()]).arg(&data));
        }
        return;
    }
    fs::write(folder.join("password"), Postgres::PASSWORD).expect("a writable folder");
    hand_over(&folder.join("password"));
    let options = "--pgdata=data --username=tidegate --pwfile=password --auth=scram-sha-256 --encoding=UTF8 \
        --no-locale --no-sync --wal-segsize=1";
    run(server_program("initdb", folder).args(options.split(' ')));
    let _ = fs::remove_dir_all(&template);
    run(Command::new("cp").arg("-a").args([&data, &template]));
    fs::write(is_whole, "").expect("a writable target folder");
}

pub(crate) fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("root can give files away");
    }
}

fn server_program(name: &str, folder: &Path) -> Command {
    unprivileged(Command::new(PROGRAMS.join(name)), folder)
}

pub(crate) fn unprivileged(mut command: Command, folder: &Path) -> Command {
    command.current_dir(folder).stdin(Stdio::null());
    if geteuid().is_root() {
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

fn spawn(folder: &Path) -> Child {
    let log = File::create(folder.join("log")).expect("a writable folder");
    let process =
        server_program("postgres", folder).args(["-D", "data"]).stdout(Stdio::null()).stderr(log).spawn();
    process.unwrap_or_else(|error| panic!("cannot start postgres, which scripts/test installs: {error}"))
}

#[track_caller]
fn run(command: &mut Command) -> Output {
    let output = command.output();
    let output = output.unwrap_or_else(|error| panic!("cannot start {command:?}; see scripts/test: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    output
}
