//! An access log in which every day is the same, and whose refusals are known.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use jiff::Timestamp;

use super::Format;
use crate::client::Client;

const ORDINARY_A_SECOND: u64 = 3;
/// Once an hour, one more client sends this many in one second.
const BURST: u64 = 150;
pub(super) const LINES_A_DAY: u64 = 86_400 * ORDINARY_A_SECOND + 24 * BURST;
/// By a limit of 100 a minute, which nobody else comes near.
pub(super) const REFUSED_A_DAY: u64 = 24 * (BURST - 100);

const CLIENTS: usize = 10_000;
/// 2026-01-01.
const FIRST_SECOND: i64 = 1_767_225_600;
const RESOURCES: [&str; 6] = ["users", "orders", "products", "invoices", "search", "reports"];
const AGENTS: [&str; 4] = [
    "Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Firefox/128.0",
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/126.0.0.0 Safari/537.36",
    "python-requests/2.32.3",
    "curl/8.5.0",
];

pub(super) fn write(path: &Path, format: Format, days: i64) -> Result<()> {
    let mut log = BufWriter::new(File::create(path)?);
    let layout = if format == Format::Json { "%Y-%m-%dT%H:%M:%S+00:00" } else { "%d/%b/%Y:%H:%M:%S +0000" };
    let mut random = fastrand::Rng::with_seed(1);
    for second in 0..days * 86_400 {
        if second % 86_400 == 0 {
            random.seed(1);
        }
        let time = Timestamp::from_second(FIRST_SECOND + second)?.strftime(layout).to_string();
        for line in 0..ORDINARY_A_SECOND + if second % 3_600 == 1_800 { BURST } else { 0 } {
            // A few clients are busy and most are not.
            let ordinary = (random.f64().powi(2) * CLIENTS as f64) as usize;
            let client = if line < ORDINARY_A_SECOND { ordinary } else { CLIENTS };
            let (ip, agent) = (Client::numbered(client).ip(), AGENTS[client % AGENTS.len()]);
            let method = if random.u8(..10) == 0 { "POST" } else { "GET" };
            let (resource, id) = (RESOURCES[random.usize(..RESOURCES.len())], random.u32(..1_000));
            let request = format!("{method} /api/v1/{resource}/{id} HTTP/1.1");
            let (status, bytes) = (if random.u8(..50) == 0 { 404 } else { 200 }, random.u32(100..20_000));
            if format == Format::Json {
                writeln!(
                    log,
                    r#"{{"time_iso8601":"{time}","remote_addr":"{ip}","request":"{request}","status":{status},"body_bytes_sent":{bytes},"http_user_agent":"{agent}"}}"#
                )?;
            } else {
                writeln!(log, r#"{ip} - - [{time}] "{request}" {status} {bytes} "-" "{agent}""#)?;
            }
        }
    }
    Ok(log.flush()?)
}
