//! A running Tidegate's admin API, reached as an operator would: through the commands.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use crate::client::{Client, Connection};
use crate::contender::TIDEGATE;
use crate::machine;

pub(crate) const TOKEN_VARIABLE: &str = "TIDEGATE_ADMIN_TOKEN";
pub(crate) const TOKEN: &str = "a-token-for-the-benchmark-alone";

#[derive(Debug)]
pub(crate) struct Admin {
    address: SocketAddr,
    directory: PathBuf,
}

#[derive(Debug)]
pub(crate) struct Usage {
    pub rows: usize,
    pub units: u64,
    pub took: Duration,
}

impl Admin {
    pub(crate) fn new(port: u16, directory: &Path) -> Self {
        Self { address: (Ipv4Addr::LOCALHOST, port).into(), directory: directory.into() }
    }

    fn run(&self, arguments: &str) -> Result<(String, Duration)> {
        tidegate_testbed::wait_until("the admin API listens", || TcpStream::connect(self.address).is_ok());
        let mut command = Command::new(TIDEGATE.path()?);
        command.args(arguments.split(' ')).arg(format!("--admin=http://{}", self.address));
        let started = Instant::now();
        let output = machine::output(command.env(TOKEN_VARIABLE, TOKEN).current_dir(&self.directory))?;
        Ok((output, started.elapsed()))
    }

    /// Gives each of these clients an account and its key, and says how long that took. Only client 0 pays.
    pub(crate) fn import_keys(&self, clients: Range<usize>) -> Result<Duration> {
        let row = |client: Client| {
            format!(
                "{},{},{}\n",
                client.account(),
                client.api_key(),
                if client.key == 0 { "pro" } else { "free" }
            )
        };
        let rows: String = clients.map(Client::numbered).map(row).collect();
        fs::write(self.directory.join("keys.csv"), format!("account,key,plan\n{rows}"))?;
        Ok(self.run("keys import keys.csv")?.1)
    }

    /// Any report rolls the journal up first, and this one costs next to nothing more.
    pub(crate) fn roll_up(&self) -> Result<()> {
        self.run(&format!("usage --csv --account {}", Client::default().account())).map(drop)
    }

    /// The report of every account.
    pub(crate) fn usage(&self) -> Result<Usage> {
        let (report, took) = self.run("usage --csv")?;
        let mut lines = report.lines();
        let column = lines.next().and_then(|heading| heading.split(',').position(|name| name == "included"));
        let units = |line: &str| line.split(',').nth(column?)?.parse::<u64>().ok();
        let units = lines.clone().map(units).sum::<Option<_>>().context("cannot read the usage report")?;
        Ok(Usage { rows: lines.count(), units, took })
    }

    pub(crate) fn get(&self, path: &str) -> Result<String> {
        let request =
            format!("GET {path} HTTP/1.1\r\nhost: localhost\r\nauthorization: Bearer {TOKEN}\r\n\r\n");
        Ok(String::from_utf8(Connection::open(self.address)?.fetch(request.as_bytes())?)?)
    }

    /// The first series of a metric.
    pub(crate) fn metric(&self, name: &str) -> Result<f64> {
        let page = self.get("/metrics")?;
        let value = page.lines().find(|line| line.starts_with(name)).and_then(|line| line.rsplit(' ').next());
        Ok(value.with_context(|| format!("there is no metric {name}"))?.parse()?)
    }
}
