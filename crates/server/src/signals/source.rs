//! Where a signal's readings come from.

use http::HeaderName;
use sysinfo::System;
use tidegate::policy::file::{self, HostMeasure, Place};
use tidegate::{Policy, PolicyError};

use super::prometheus::{Scraper, Target};
use crate::gateway::Snapshot;

#[derive(Debug)]
pub(super) enum Source {
    Admin,
    Header(HeaderName),
    HostCpu,
    Prometheus(Target),
}

/// A source, with what it remembers between readings.
pub(super) enum Reader<'a> {
    Admin,
    Header(&'a HeaderName),
    HostCpu(Option<Box<System>>),
    Prometheus(Scraper<'a>),
}

impl Source {
    pub(super) fn read(policy: &Policy, place: Place, written: &file::Signal) -> Result<Self, PolicyError> {
        match (&written.prometheus, &written.metric, &written.header, written.host) {
            (None, None, None, None) => Ok(Self::Admin),
            (None, None, Some(header), None) => Ok(Self::Header(header.value.clone())),
            (None, None, None, Some(measure)) => {
                match *measure {
                    HostMeasure::Cpu if written.target.0 > 1.0 => Err(policy
                        .error_at(written.target.place, "the processors' use is a share, such as `80%`")),
                    HostMeasure::Cpu => Ok(Self::HostCpu),
                }
            }
            (Some(url), Some(metric), None, None) => Target::new(policy, url, metric).map(Self::Prometheus),
            (_, _, None, None) => Err(policy.error_at(place, "`prometheus` and `metric` go together")),
            _ => Err(policy.error_at(place, "give only one of `prometheus`, `header` and `host`")),
        }
    }

    pub(super) fn kind(&self) -> &'static str {
        match self {
            Self::Admin => "admin",
            Self::Header(_) => "header",
            Self::HostCpu => "host",
            Self::Prometheus(_) => "prometheus",
        }
    }

    pub(super) fn reader(&self) -> Reader<'_> {
        match self {
            Self::Admin => Reader::Admin,
            Self::Header(name) => Reader::Header(name),
            Self::HostCpu => Reader::HostCpu(None),
            Self::Prometheus(target) => Reader::Prometheus(Scraper::new(target)),
        }
    }
}

impl Reader<'_> {
    /// `None` if there is nothing new. A rate needs two looks.
    pub(super) async fn read(&mut self, snapshot: &Snapshot) -> anyhow::Result<Option<f64>> {
        match self {
            Self::Admin => Ok(None),
            Self::Header(name) => Ok(super::Reported::take_mean(snapshot.reported(), name)),
            Self::HostCpu(system) => {
                let has_looked = system.is_some();
                let system = match system {
                    Some(system) => system,
                    None => system.insert(System::new()?.into()),
                };
                system.refresh_cpu_usage();
                Ok(has_looked.then(|| f64::from(system.global_cpu_usage()) / 100.0))
            }
            Self::Prometheus(scraper) => scraper.read().await,
        }
    }
}
