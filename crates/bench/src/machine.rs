//! Cores, child processes and what they consume.

use std::ffi::OsStr;
use std::fmt::Display;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail, ensure};
use procfs::process::Process;
use procfs::{CpuInfo, Current};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

/// What every gateway is told to allow. An idle one needs a descriptor for each.
pub(crate) const MAX_CONNECTIONS: u64 = 12_000;

pub(crate) const MIB: f64 = 1024.0 * 1024.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Cores {
    /// For the contender alone.
    pub measured: usize,
    /// For the load, the upstream and this program.
    pub load: usize,
}

impl Cores {
    /// Moves this program, and whatever it starts, to the load's core and lifts its limit on open files.
    pub(crate) fn claim() -> Result<Self> {
        let allowed = sched_getaffinity(None)?;
        let allowed: Vec<_> = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core)).collect();
        let [load, second, ..] = allowed[..] else { bail!("the benchmark needs two cores") };
        // Two hardware threads of one core would slow each other.
        let cpus = CpuInfo::current()?;
        let apart = |&core: &usize| cpus.get_field(core, "core id") != cpus.get_field(load, "core id");
        let measured = allowed.into_iter().find(apart).unwrap_or(second);

        move_to(load)?;
        let maximum = getrlimit(Resource::Nofile).maximum;
        setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
        Ok(Self { measured, load })
    }

    /// The list of cores for a contender with so many workers.
    pub(crate) fn for_workers(self, workers: usize) -> String {
        if workers == 1 { self.measured.to_string() } else { format!("{},{}", self.measured, self.load) }
    }
}

/// Pins this thread, and whatever it starts from now on.
pub(crate) fn move_to(core: usize) -> Result<()> {
    let mut only = CpuSet::new();
    only.set(core);
    Ok(sched_setaffinity(None, &only)?)
}

pub(crate) fn describe() -> Result<String> {
    let cpus = CpuInfo::current()?;
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease")?;
    Ok(format!("{}, Linux {}", cpus.model_name(0).unwrap_or("Unknown processor"), kernel.trim()))
}

/// A command that runs on a core or a list of them, and that ends with this program however this program ends.
pub(crate) fn pinned(cores: impl Display, program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "taskset", "--cpu-list", &cores.to_string()]).arg(program);
    command.stdin(Stdio::null());
    command
}

/// The standard output of a command that must succeed.
pub(crate) fn output(command: &mut Command) -> Result<String> {
    let output =
        command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "{command:?} ended with {}: {}", output.status, errors.trim());
    Ok(String::from_utf8(output.stdout)?)
}

/// User plus system time, over all its threads.
pub(crate) fn cpu_seconds(process: &Process) -> Result<f64> {
    let stat = process.stat()?;
    Ok((stat.utime + stat.stime) as f64 / procfs::ticks_per_second() as f64)
}

/// The same to the nanosecond, but without the threads that have ended.
pub(crate) fn exact_cpu_seconds(process: &Process) -> Result<f64> {
    process.tasks()?.map(|task| Ok(task?.schedstat()?.sum_exec_runtime as f64 / 1e9)).sum()
}

/// The CPU time of the children that it has waited for.
pub(crate) fn reaped_cpu_seconds(process: &Process) -> Result<f64> {
    let stat = process.stat()?;
    Ok((stat.cutime + stat.cstime) as f64 / procfs::ticks_per_second() as f64)
}

/// The CPU time of a process and its children, running or ended.
pub(crate) fn family_cpu_seconds(parent: &Process) -> Result<f64> {
    let all = procfs::process::all_processes()?.flatten();
    let children = all.filter(|process| process.stat().is_ok_and(|stat| stat.ppid == parent.pid));
    let running: f64 = children.filter_map(|child| cpu_seconds(&child).ok()).sum();
    Ok(running + cpu_seconds(parent)? + reaped_cpu_seconds(parent)?)
}

pub(crate) fn resident_bytes(process: &Process) -> Result<f64> {
    Ok(process.status()?.vmrss.context("the process has ended")? as f64 * 1024.0)
}
