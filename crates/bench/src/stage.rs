//! One contender and the upstream, running in a directory of their own.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, UndefinedBehavior, Value, context};
use procfs::process::Process;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::admin::{self, Admin};
use crate::api::Api;
use crate::client::Connection;
use crate::contender::{Contender, Service, UPSTREAM, VALKEY};
use crate::feature::Feature;
use crate::ledger::Database;
use crate::machine::{self, Cores, MAX_CONNECTIONS};
use crate::scenario::{Limit, Protocol, Setup};
use crate::tokens;

const START_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Stage {
    pub setup: Setup,
    pub contender: &'static Contender,
    /// Where the contender takes requests.
    pub address: SocketAddr,
    services: Vec<Running>,
    upstream: Running,
    pub admin: Admin,
    pub database: Option<Database>,
    values: Value,
    cores: Cores,
    directory: TempDir,
}

impl Stage {
    pub(crate) fn start(setup: &Setup, contender: &'static Contender, cores: Cores) -> Result<Self> {
        let setup = &Setup { feature: contender.feature, ..*setup };
        let directory = scratch_directory()?;
        fs::write(directory.path().join("body"), "x".repeat(setup.body))?;
        if setup.protocol == Protocol::Tls {
            write_certificate(directory.path())?;
        }
        let ports = free_ports(contender.services.iter().map(|service| service.name).chain([
            UPSTREAM.name,
            "spare",
            "admin",
        ]))?;
        if setup.feature == Feature::Jwt {
            fs::write(directory.path().join("jwks.json"), tokens::key_set())?;
        }
        let database = (setup.feature == Feature::Postgres).then(|| Database::start(cores)).transpose()?;
        let values = context! {
            database => database.as_ref().map_or("tidegate.db".into(), Database::url),
            ..template_values(setup, contender.api, &ports)
        };
        let start = |service: &'static Service, cores: &str| {
            Running::start(service, ports[service.name], cores, directory.path(), &values)
        };
        let upstream = start(&UPSTREAM, &cores.load.to_string())?;
        let allowed = cores.for_workers(setup.workers);
        let services: Vec<_> =
            contender.services.iter().map(|service| start(service, &allowed)).collect::<Result<_>>()?;
        let address = services.last().context("a contender needs a service")?.address;
        let admin = Admin::new(ports["admin"], directory.path());
        if matches!(setup.feature, Feature::Sqlite | Feature::Postgres) {
            // The limits are checked with two clients.
            admin.import_keys(0..setup.clients.max(2))?;
        }
        Ok(Self {
            setup: *setup,
            contender,
            address,
            services,
            upstream,
            admin,
            database,
            values,
            cores,
            directory,
        })
    }

    /// Kills the process that takes the requests, and starts it again. Gives the moment of the start.
    pub(crate) fn restart(&mut self) -> Result<Instant> {
        drop(self.services.pop());
        let (service, started) = (&self.contender.services[self.services.len()], Instant::now());
        let (port, cores) = (self.address.port(), self.cores.for_workers(self.setup.workers));
        self.services.push(Running::start(service, port, cores, self.directory.path(), &self.values)?);
        Ok(started)
    }

    /// Has Tidegate read its policy again, and waits until it says that it has.
    pub(crate) fn reload(&self) -> Result<()> {
        let count = || {
            let log = fs::read_to_string(self.file("tidegate.log"));
            log.map_or(0, |log| log.matches("reloaded the policy").count())
        };
        let (before, node) = (count(), self.services.last().context("nothing is running")?);
        kill_process(Pid::from_child(&node.child), Signal::HUP)?;
        tidegate_testbed::wait_until("the policy is reloaded", || count() > before);
        Ok(())
    }

    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    pub(crate) fn url(&self, path: &str) -> String {
        let scheme = if self.setup.protocol == Protocol::Tls { "https" } else { "http" };
        format!("{scheme}://{}{path}", self.address)
    }

    /// A reading of each of the contender's processes.
    pub(crate) fn read(&self, meter: fn(&Process) -> Result<f64>) -> Result<Vec<f64>> {
        self.services.iter().map(|service| meter(&Process::new(service.child.id().try_into()?)?)).collect()
    }

    /// The commands that Valkey has been sent, if the contender has one. Those that scripts run are not counted.
    pub(crate) fn store_calls(&self) -> Result<Option<f64>> {
        let mut services = self.contender.services.iter().zip(&self.services);
        let Some((_, valkey)) = services.find(|(service, _)| service.name == VALKEY.name) else {
            return Ok(None);
        };
        let (mut socket, mut report) = (TcpStream::connect(valkey.address)?, String::new());
        socket.write_all(b"INFO commandstats\r\nQUIT\r\n")?;
        socket.read_to_string(&mut report)?;
        let calls = |command: &str| {
            let counts =
                report.lines().find_map(|line| line.strip_prefix(&format!("cmdstat_{command}:calls=")));
            counts.and_then(|counts| counts.split(',').next()?.parse::<f64>().ok()).unwrap_or(0.0)
        };
        // Tidegate's script reads with MGET and asks the time; Limitador sends its own MGET.
        Ok(Some(calls("evalsha") + calls("eval") + calls("mget") - calls("time")))
    }

    /// The requests that have reached the upstream, with the one that asks.
    pub(crate) fn upstream_requests(&self) -> Result<u64> {
        let request = b"GET /status HTTP/1.1\r\nhost: upstream\r\n\r\n";
        let page = String::from_utf8(Connection::open(self.upstream.address)?.fetch(request)?)?;
        let count = page.lines().nth(2).and_then(|totals| totals.split_whitespace().nth(2));
        Ok(count.context("the upstream's status page has no count of requests")?.parse()?)
    }
}

pub(crate) fn scratch_directory() -> Result<TempDir> {
    Ok(tempfile::Builder::new().prefix("tidegate-bench-").tempdir()?)
}

/// Every listener is held until all are bound, so that no port is given twice.
pub(crate) fn free_ports(names: impl Iterator<Item = &'static str>) -> Result<BTreeMap<&'static str, u16>> {
    let listeners: Vec<_> = names.map(|name| (name, TcpListener::bind("127.0.0.1:0"))).collect();
    listeners.into_iter().map(|(name, listener)| Ok((name, listener?.local_addr()?.port()))).collect()
}

fn template_values(setup: &Setup, api: Api, ports: &BTreeMap<&str, u16>) -> Value {
    let limit = |limit| {
        let (per_minute, burst) = setup.bucket(limit);
        context! { per_minute, burst }
    };
    context! {
        api => Serde(api),
        ports => Serde(ports),
        limits => context! { address => limit(Limit::Address), key => limit(Limit::Key), global => limit(Limit::Global) },
        limit_count => setup.limits.len(),
        max_connections => MAX_CONNECTIONS,
        ..Value::from(Serde(setup))
    }
}

fn write_certificate(directory: &Path) -> Result<()> {
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -subj /CN=localhost \
                     -addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out cert.pem";
    machine::output(Command::new("openssl").args(arguments.split(' ')).current_dir(directory))?;
    // HAProxy looks for the key under the certificate's name.
    fs::copy(directory.join("key.pem"), directory.join("cert.pem.key"))?;
    Ok(())
}

/// Killed when dropped.
#[derive(Debug)]
pub(crate) struct Running {
    child: Child,
    pub address: SocketAddr,
}

impl Running {
    pub(crate) fn start(
        service: &Service,
        port: u16,
        cores: impl Display,
        directory: &Path,
        values: &Value,
    ) -> Result<Self> {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        templates.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .keep_trailing_newline(true)
                .build()?,
        );
        for (name, template) in service.files {
            fs::write(directory.join(name), templates.render_str(template, values).context(*name)?)?;
        }

        let variable = service.variable();
        let log_path = directory.join(format!("{}.log", service.name));
        let log = File::create(&log_path)?;
        let child = machine::pinned(cores, service.path()?)
            .args(templates.render_str(service.arguments, values)?.split(' '))
            .current_dir(directory)
            .env(admin::TOKEN_VARIABLE, admin::TOKEN)
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;

        let mut running = Self { child, address: (Ipv4Addr::LOCALHOST, port).into() };
        let started = Instant::now();
        while TcpStream::connect(running.address).is_err() {
            ensure!(
                running.child.try_wait()?.is_none() && started.elapsed() < START_DEADLINE,
                "{} did not start ({variable} sets its path):\n{}",
                service.program,
                fs::read_to_string(&log_path)?.trim()
            );
            thread::sleep(Duration::from_millis(10));
        }
        Ok(running)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Err(error) = self.child.kill().and_then(|()| self.child.wait()) {
            eprintln!("cannot stop process {}: {error}", self.child.id());
        }
    }
}
