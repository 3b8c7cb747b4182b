//! `/v1/settle`: the caller says what became of a request that it checked.

use bytes::Bytes;
use http::{HeaderMap, Response, StatusCode};
use tidegate::Costs;
use tidegate::policy::did_you_mean;

use super::json::{Fault, Json};
use super::question::unknown_field;
use super::{LARGEST_CHECK, respond};
use crate::access::{Ticket, UNRECORDED};
use crate::runtime::RequestBody;
use crate::service::body::{self, Rejection, Reply};
use crate::service::reservations::{Id, Missing, Reservations};

const FIELDS: [&str; 5] = ["reservation", "cost", "costs", "status", "interrupted"];
const MOST_COSTS: usize = 64;

#[derive(Default)]
struct Report {
    reservation: String,
    cost: Option<u64>,
    costs: Vec<(String, u64)>,
    status: Option<StatusCode>,
    is_interrupted: bool,
}

pub(in crate::service) async fn settle(
    reservations: &Reservations,
    body: RequestBody,
) -> Result<Response<Reply>, Rejection> {
    let body = body::read(body, LARGEST_CHECK).await?;
    let (id, report) = read(&body)?;
    match reservations.relay.limiter().filter(|_| id.node != reservations.node) {
        Some(limiter) => reservations.relay.ask(&limiter, reservations.node, id.node, &body).await?,
        None => apply(reservations, id, report).await?,
    }
    Ok(respond(StatusCode::OK, HeaderMap::new(), Bytes::from_static(b"{\"settled\":true}\n")))
}

/// For a settlement that another node has passed on.
pub(super) async fn settle_here(reservations: &Reservations, body: &[u8]) -> Result<(), Rejection> {
    let (id, report) = read(body)?;
    apply(reservations, id, report).await
}

fn read(body: &[u8]) -> Result<(Id, Report), Rejection> {
    let report = Json::of_body(body).and_then(Report::read).map_err(invalid)?;
    Ok((report.reservation.parse().map_err(not_found)?, report))
}

async fn apply(reservations: &Reservations, id: Id, report: Report) -> Result<(), Rejection> {
    if let Some((owner, entry)) = reservations.find(id).map_err(not_found)? {
        let mut ticket = entry.lock().await;
        let costs = report.costs_for(&ticket).map_err(invalid)?;
        let settled = ticket.settle(report.status, &costs).await;
        settled.map_err(|_| Rejection::new(StatusCode::SERVICE_UNAVAILABLE, UNRECORDED))?;
        reservations.close(id, owner);
    }
    Ok(())
}

fn invalid(fault: Fault) -> Rejection {
    Rejection::invalid(format!("Nothing was settled: {fault}"))
}

fn not_found(missing: Missing) -> Rejection {
    Rejection::new(StatusCode::NOT_FOUND, missing.to_string())
}

impl Report {
    fn read(json: Json) -> Result<Self, Fault> {
        let mut report = Self::default();
        let count = |what: &str, value: Json| {
            value.count().ok_or(format!("{what} must be a whole number, 0 or more"))
        };
        json.members("a settlement", |name, value| {
            match &*name {
                name if value.is_null() && FIELDS.contains(&name) => {}
                "reservation" => {
                    report.reservation = value.string().ok_or("`reservation` must be a string")?.into()
                }
                "cost" => report.cost = Some(count("`cost`", value)?),
                "costs" => value.members("`costs`", |name, value| {
                    report.costs.push((name.into(), count("each of `costs`", value)?));
                    let has_room = report.costs.len() <= MOST_COSTS;
                    has_room.then_some(()).ok_or(format!("`costs` may have at most {MOST_COSTS} members"))
                })?,
                "interrupted" => {
                    report.is_interrupted =
                        value.0.parse().map_err(|_| "`interrupted` must be true or false")?
                }
                "status" => {
                    let status =
                        value.count().and_then(|code| StatusCode::from_u16(code.try_into().ok()?).ok());
                    report.status = Some(status.ok_or("`status` must be an HTTP status, such as 200")?);
                }
                _ => return Err(unknown_field(&name, &FIELDS)),
            }
            Ok(())
        })?;
        if report.reservation.is_empty() { Err("give the check's `reservation`".into()) } else { Ok(report) }
    }

    /// A misspelt name would leave its estimate charged for good.
    fn costs_for(&self, ticket: &Ticket) -> Result<Costs, Fault> {
        let (limits, quotas) = (ticket.decision.limits(), ticket.decision.quotas());
        let met: Vec<_> = limits.map(|limit| limit.name).chain(quotas.map(|it| it.quota.name())).collect();
        self.costs.iter().try_fold(
            Costs::all(self.cost).interrupted(self.is_interrupted),
            |costs, (name, cost)| match met.contains(&&**name) {
                true => Ok(costs.with(name, *cost)),
                false => Err(format!(
                    "`costs` names a limit that the check did not meet; {}",
                    did_you_mean(name, &met)
                )),
            },
        )
    }
}
