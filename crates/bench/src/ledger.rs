//! What keys and durable quotas cost, with the ledger held against the calls that were served.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use procfs::process::Process;
use tidegate_testbed::Postgres;

use crate::api::Api;
use crate::client::Client;
use crate::crowd::Crowd;
use crate::machine::{self, Cores, MIB, cpu_seconds, family_cpu_seconds, resident_bytes};
use crate::report::{CPU, Figure, OWN_CPU, Sample};
use crate::stage::Stage;
use crate::verify;

const WARM_UP: Duration = Duration::from_millis(500);
/// Blocks of units are sized by recent demand.
const WARM_UP_ON_POSTGRES: Duration = Duration::from_secs(3);
/// The request with which every stage is checked before it is measured.
const FIRST_CALL: u64 = 1;

/// PostgreSQL on the measured core.
#[derive(Debug)]
pub(crate) struct Database {
    server: Postgres,
    process: Process,
}

impl Database {
    pub(crate) fn start(cores: Cores) -> Result<Self> {
        let mut server = Postgres::start();
        // Back to PostgreSQL's defaults, which the tests do without.
        server.query("ALTER SYSTEM SET fsync = on");
        server.query("ALTER SYSTEM SET shared_buffers = '128MB'");
        server.stop();
        machine::move_to(cores.measured)?;
        server.restart();
        machine::move_to(cores.load)?;
        let id = server.query("SELECT split_part(pg_read_file('postmaster.pid'), chr(10), 1)");
        Ok(Self { server, process: Process::new(id.parse()?)? })
    }

    pub(crate) fn url(&self) -> String {
        self.server.url()
    }
}

/// Tidegate's CPU seconds and its database server's, once the journal is rolled up.
fn read_cpu(stage: &Stage) -> Result<(f64, f64)> {
    if stage.setup.feature.is_metered() {
        stage.admin.roll_up()?;
    }
    let database = stage.database.as_ref().map(|database| family_cpu_seconds(&database.process));
    Ok((stage.read(cpu_seconds)?[0], database.transpose()?.unwrap_or(0.0)))
}

/// A measurement may be shorter than the time between roll-ups, so it is made to end with one.
pub(crate) fn cpu(stage: &Stage, duration: Duration) -> Result<Sample> {
    let mut crowd = Crowd::of(stage)?;
    let on_postgres = stage.database.is_some();
    let warm_up = crowd.run(if on_postgres { WARM_UP_ON_POSTGRES } else { WARM_UP }, stage.setup.clients)?;
    verify::totals(&stage.setup, &warm_up, None)?;
    let forwarded_before = stage.upstream_requests()?;
    let (own_before, database_before) = read_cpu(stage)?;
    let started = Instant::now();
    let tally = crowd.run(duration, 1)?;
    let (took, own_served) = (started.elapsed(), stage.read(cpu_seconds)?[0]);
    let (own, database) = read_cpu(stage)?;
    let forwarded = stage.upstream_requests()? - forwarded_before - 1;
    verify::totals(&stage.setup, &tally, (stage.contender.api == Api::Proxy).then_some(forwarded))?;

    let cost = |seconds: f64, unit| Figure::new(seconds * 1e6 / tally.answered as f64, unit);
    let mut sample = vec![
        cost(own - own_before + database - database_before, CPU),
        Figure::new(tally.answered as f64 / took.as_secs_f64(), "requests/s"),
    ];
    if stage.setup.feature.is_metered() {
        let (usage, served) = (stage.admin.usage()?, FIRST_CALL + warm_up.answered + tally.answered);
        ensure!(usage.units == served, "{served} calls were served, but the ledger has {usage:?}");
        ensure!(usage.rows >= stage.setup.clients, "some accounts have no usage: {usage:?}");
        sample.extend([cost(own - own_before, OWN_CPU), cost(own - own_served, "of that, last roll-up")]);
    }
    if stage.database.is_some() {
        sample.push(cost(database - database_before, "µs in postgres"));
    }
    Ok(sample)
}

/// Imports keys, restarts, makes one call with each, lists the usage, and makes the dashboard's calls.
pub(crate) fn many_keys(stage: &mut Stage, count: usize) -> Result<Sample> {
    // The stage has two already.
    let clients = 2..count + 2;
    let import = stage.admin.import_keys(clients.clone())?;
    let resident_after_import = stage.read(resident_bytes)?[0];

    let started = stage.restart()?;
    verify::answer(stage, Client::numbered(clients.end - 1), true)?;
    let (start_up, resident) = (started.elapsed(), stage.read(resident_bytes)?[0]);

    let request = |number| Api::Proxy.request(&[Client::numbered(number)], &stage.setup);
    let tally = Crowd::sending(stage, clients.map(request).collect())?.run(Duration::ZERO, count)?;
    verify::totals(&stage.setup, &tally, None)?;
    let usage = stage.admin.usage()?;
    let served = FIRST_CALL + 1 + tally.answered;
    ensure!(
        usage.units == served && usage.rows > count,
        "{served} calls were served, but the ledger has {usage:?}"
    );
    let mut sample = vec![
        Figure::new(start_up.as_secs_f64(), "s to start"),
        Figure::new(resident / MIB, "MiB resident"),
        Figure::new(import.as_secs_f64(), "s to import"),
        Figure::new(resident_after_import / MIB, "MiB after import"),
        Figure::new(usage.took.as_secs_f64(), "s to list usage"),
        Figure::new(stage.read(resident_bytes)?[0] / MIB, "MiB after use"),
    ];
    sample.extend(dashboard_calls(stage, count)?);
    Ok(sample)
}

/// The median time of each, whose answer must hold the text beside it.
fn dashboard_calls(stage: &Stage, count: usize) -> Result<Sample> {
    let id = Client::numbered(count).account();
    let calls = [
        ("ms live", "/v1/live".to_owned(), format!("\"accounts\":{}", count + 2)),
        ("ms metrics", "/metrics".to_owned(), format!("_accounts {}", count + 2)),
        ("ms page", "/v1/accounts?limit=50".to_owned(), Client::default().account()),
        ("ms search", format!("/v1/accounts?prefix={id}&limit=50"), id.clone()),
        ("ms keys", format!("/v1/accounts/{id}/keys?limit=50"), id.clone()),
        ("ms quotas", format!("/v1/accounts/{id}/quotas"), "\"used\":1".to_owned()),
        ("ms usage", format!("/v1/usage?account={id}&limit=50"), id.clone()),
        ("ms usage page", "/v1/usage?current=true&limit=50".to_owned(), Client::default().account()),
    ];
    let time = |(unit, path, expected): (&str, String, String)| {
        let mut times = [Duration::ZERO; 5];
        for time in &mut times {
            let (started, answer) = (Instant::now(), stage.admin.get(&path)?);
            *time = started.elapsed();
            ensure!(answer.contains(&expected), "the answer to {path} lacks {expected}");
        }
        times.sort_unstable();
        Ok(Figure::new(times[2].as_secs_f64() * 1e3, unit))
    };
    calls.into_iter().map(time).collect()
}
