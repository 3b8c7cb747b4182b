//! The sample clients. Each has an address of its own, so none spends the user's allowance.

use std::cell::Cell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::{Duration, Instant};

use reqwest::{Client, RequestBuilder};
use tokio::task::spawn_local;
use tokio::time::sleep;

use super::accounts::Keys;
use crate::cli::output::note;

pub(super) const ABUSER: &str = "203.0.113.66";
const REPORT_EVERY: Duration = Duration::from_secs(10);

const FIRST_SURGE_AFTER: Duration = Duration::from_secs(3);
const CALM_BETWEEN_SURGES: Duration = Duration::from_secs(22);
/// With the pause, about twice what the sample API can serve, for two seconds.
const VISITORS_IN_A_SURGE: u8 = 160;
const PAUSE_IN_A_SURGE: Duration = Duration::from_millis(12);

/// Clients that are reported together.
struct Group {
    name: &'static str,
    gateway: SocketAddr,
    client: Client,
    served: Cell<u64>,
    refused: Cell<u64>,
    slowest: Cell<Duration>,
}

#[derive(Clone)]
struct Caller {
    address: String,
    agent: &'static str,
    path: &'static str,
    key: Option<String>,
}

/// Runs for as long as the runtime does.
pub(super) fn start(gateway: SocketAddr, keys: Keys) -> anyhow::Result<()> {
    let url = format!("http://{gateway}").parse()?;
    let client = tidegate_outbound::client_for(&url).timeout(REPORT_EVERY).build()?;
    let groups = ["paying client", "surge", "abuser", "others"].map(|name| {
        let (served, refused, slowest) = Default::default();
        Rc::new(Group { name, gateway, client: client.clone(), served, refused, slowest })
    });
    let [paying, crowd, abuser, others] = &groups;
    // Each sends so many requests together, and pauses for so many milliseconds.
    for (group, address, agent, path, key, together, pause) in [
        (paying, "203.0.113.10", "acme-sdk/3.1", "/orders", Some(keys.acme), 1, 125),
        (others, "203.0.113.20", "globex-reports/1.4", "/report", Some(keys.globex), 3, 1100),
        (others, "203.0.113.30", "initech-sync/0.9", "/orders", Some(keys.initech), 1, 500),
        (others, "203.0.113.40", "Mozilla/5.0 (iPhone)", "/catalog/tides", None, 1, 1100),
        (others, "203.0.113.41", "Mozilla/5.0 (X11; Linux)", "/catalog/tides", None, 1, 1300),
        (others, "203.0.113.42", "Mozilla/5.0 (Macintosh)", "/search", None, 1, 2200),
        (abuser, ABUSER, "password-guesser/2.0", "/login", None, 1, 120),
    ] {
        let (group, caller) = (Rc::clone(group), Caller { address: address.to_owned(), agent, path, key });
        spawn_local(async move {
            loop {
                (0..together).for_each(|_| group.call(&caller));
                sleep(Duration::from_millis(pause)).await;
            }
        });
    }
    spawn_local(surge_forever(Rc::clone(crowd)));
    spawn_local(async move {
        loop {
            sleep(REPORT_EVERY).await;
            let active: Vec<_> = groups.iter().filter_map(|group| group.report()).collect();
            note(&format!("last {REPORT_EVERY:?} | {}", active.join(" | ")));
        }
    });
    Ok(())
}

async fn surge_forever(crowd: Rc<Group>) {
    sleep(FIRST_SURGE_AFTER).await;
    loop {
        for visitor in 1..=VISITORS_IN_A_SURGE {
            let address = format!("198.51.100.{visitor}");
            crowd.call(&Caller { address, agent: "Mozilla/5.0 (Android)", path: "/sale", key: None });
            sleep(PAUSE_IN_A_SURGE).await;
        }
        sleep(CALM_BETWEEN_SURGES).await;
    }
}

impl Caller {
    fn request(&self, group: &Group) -> RequestBuilder {
        let request = group
            .client
            .get(format!("http://{}{}", group.gateway, self.path))
            .header("x-forwarded-for", &self.address);
        self.key
            .iter()
            .fold(request.header("user-agent", self.agent), |all, key| all.header("x-api-key", key))
    }
}

impl Group {
    /// Does not wait for the answer, as real crowds do not.
    fn call(self: &Rc<Self>, caller: &Caller) {
        let (group, request, sent) = (Rc::clone(self), caller.request(self), Instant::now());
        spawn_local(async move {
            // The gateway logs its own failures.
            let Ok(answer) = request.send().await else { return };
            if answer.status().is_success() && answer.bytes().await.is_ok() {
                group.served.update(|count| count + 1);
                group.slowest.update(|slowest| slowest.max(sent.elapsed()));
            } else {
                group.refused.update(|count| count + 1);
            }
        });
    }

    /// What has happened since the last report, if anything.
    fn report(&self) -> Option<String> {
        let (served, refused, slowest) = (self.served.take(), self.refused.take(), self.slowest.take());
        let within =
            if served > 0 { format!(" within {:.1}s", slowest.as_secs_f64()) } else { String::new() };
        (served + refused > 0).then(|| format!("{}: {served} served{within}, {refused} refused", self.name))
    }
}
