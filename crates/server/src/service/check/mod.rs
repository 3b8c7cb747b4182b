//! The check API: a program describes a request in JSON, and is told what the gateway would do with it.

mod answer;
#[cfg(test)]
mod fuzz;
mod json;
mod question;
mod relay;
mod settle;

use std::mem::take;
use std::net::IpAddr;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use tidegate::SkippedLimit;

use self::answer::Answer;
use self::json::{Fault, Json};
use self::question::{Question, unknown_field};
pub(super) use self::relay::Relay;
pub(super) use self::settle::settle;
use super::Service;
use super::body::{self, Rejection, Reply};
use super::reservations::Owner;
use super::stats::{Outcome, Protocol};
use crate::access::{self, Proof, Ticket};
use crate::gateway::Snapshot;
use crate::runtime::RequestBody;

const LARGEST_CHECK: usize = 64 * 1024;
const LARGEST_BATCH: usize = 1024 * 1024;
/// Few enough to share one call to a store.
const MOST_CHECKS: usize = 1000;

pub(super) async fn one(
    service: &Service,
    snapshot: &Snapshot,
    caller: IpAddr,
    head: &mut Parts,
    body: RequestBody,
) -> Result<Response<Reply>, Rejection> {
    refuse_dry_run_in_query(head)?;
    let body = body::read(body, add_body_allowance(LARGEST_CHECK, snapshot)).await?;
    // One map holds the call's headers, then the described request's, then the answer's.
    let question = Json::of_body(&body).and_then(|json| Question::read(json, take(&mut head.headers)));
    let mut question = question.map_err(invalid)?;
    if question.head_bytes > LARGEST_CHECK {
        return Err(Rejection::too_large(LARGEST_CHECK));
    }
    if question.has_large_body() {
        Box::pin(question.inspect_body(snapshot)).await;
    }
    let asked = question.ask(snapshot).await;

    let mut answer = Answer::for_checks(1);
    let result = CheckResult::new(snapshot, caller, &question, asked);
    let mut headers = take(&mut question.headers);
    let status = tell(service, snapshot, &question, result, &mut answer, &mut headers);
    answer.text("}\n");
    service.counts.add(Protocol::Check, outcome(&question, status));
    Ok(respond(status, headers, answer.0.into()))
}

/// Nothing is decided unless every check is valid.
pub(super) async fn batch(
    service: &Service,
    snapshot: &Snapshot,
    caller: IpAddr,
    head: &Parts,
    body: RequestBody,
) -> Result<Response<Reply>, Rejection> {
    refuse_dry_run_in_query(head)?;
    let body = body::read(body, add_body_allowance(LARGEST_BATCH, snapshot)).await?;
    let mut questions = read_batch(&body).map_err(invalid)?;
    if questions.iter().map(|question| question.head_bytes).sum::<usize>() > LARGEST_BATCH {
        return Err(Rejection::too_large(LARGEST_BATCH));
    }
    for question in questions.iter_mut().filter(|question| question.has_large_body()) {
        Box::pin(question.inspect_body(snapshot)).await;
    }
    let decisions = Question::ask_all(&questions, snapshot).await;

    let (mut answer, mut headers) = (Answer::for_checks(questions.len()), HeaderMap::new());
    answer.text(r#"{"results":["#);
    for (question, asked) in questions.iter().zip(decisions) {
        let result = CheckResult::new(snapshot, caller, question, asked);
        let status = tell(service, snapshot, question, result, answer.comma(), &mut headers);
        answer.headers(&headers).text("}");
        service.counts.add(Protocol::Batch, outcome(question, status));
    }
    answer.text("]}\n");
    Ok(respond(StatusCode::OK, HeaderMap::new(), answer.0.into()))
}

/// A decided check, with everything that is derived from the described request.
struct CheckResult<'a> {
    ticket: Ticket,
    proof: Proof,
    skipped_limits: Vec<SkippedLimit<'a>>,
    /// The owner and lifetime of the reservation, if the check needs one.
    reservation: Option<(Owner, Duration)>,
}

impl<'a> CheckResult<'a> {
    #[inline]
    fn new(snapshot: &'a Snapshot, caller: IpAddr, question: &Question, decided: (Ticket, Proof)) -> Self {
        let skipped_limits = question.find_skipped_limits(snapshot, &decided);
        let reservation = question.lifetime_of(&decided.0).map(|lifetime| {
            (Owner { caller, client: question.hash_client(&snapshot.limiter, &decided) }, lifetime)
        });
        Self { ticket: decided.0, proof: decided.1, skipped_limits, reservation }
    }
}

/// Writes one check's answer without its closing brace, and keeps its ticket if that is yet to be settled.
#[inline]
fn tell(
    service: &Service,
    snapshot: &Snapshot,
    question: &Question,
    CheckResult { ticket, proof, skipped_limits, reservation }: CheckResult,
    answer: &mut Answer,
    headers: &mut HeaderMap,
) -> StatusCode {
    let status = answer.open(&ticket.decision, headers);
    answer.write_skipped_limits(&skipped_limits);
    if !question.is_dry_run {
        service.counts.add_skipped_limits(&skipped_limits);
    }
    if let Some(identity) = proof.identity() {
        answer.identity(snapshot.limiter.policy(), identity);
        if status == StatusCode::OK {
            access::announce(snapshot.limiter.policy(), identity, headers);
        }
    }
    if let Some((owner, lifetime)) = reservation {
        answer.text(&format!(r#","reservation":"{}""#, service.reservations.keep(ticket, owner, lifetime)));
    }
    status
}

pub(super) fn openapi() -> Response<Reply> {
    respond(StatusCode::OK, HeaderMap::new(), Bytes::from_static(include_bytes!("openapi.json")))
}

/// The query is ignored, but ignoring a `dry_run` parameter, however it is spelled, would charge the check.
fn refuse_dry_run_in_query(head: &Parts) -> Result<(), Rejection> {
    let Some(query) = head.uri.query() else { return Ok(()) };
    let is_dry_run = |name: &str| matches!(&*name.replace(['_', '-'], "").to_lowercase(), "dry" | "dryrun");
    match form_urlencoded::parse(query.as_bytes()).any(|(name, _)| is_dry_run(&name)) {
        true => Err(invalid("`dry_run` goes in a check's JSON, not in the URL".into())),
        false => Ok(()),
    }
}

/// `max_bytes`, plus room for `body` if the policy inspects bodies. Escaping can double the size of ordinary text.
#[inline]
fn add_body_allowance(max_bytes: usize, snapshot: &Snapshot) -> usize {
    let policy = snapshot.limiter.policy();
    let body_bytes = if policy.inspects_bodies() { policy.max_inspected_body_bytes() } else { 0 };
    max_bytes.saturating_add(body_bytes.saturating_mul(2))
}

fn read_batch(body: &[u8]) -> Result<Vec<Question<'_>>, Fault> {
    let mut checks = None;
    Json::of_body(body)?.members("a batch", |name, value| {
        checks = Some(value);
        if name == "checks" { Ok(()) } else { Err(unknown_field(&name, &["checks"])) }
    })?;
    let mut questions = Vec::new();
    checks.ok_or("a batch needs `checks`, a list")?.items("`checks`", |check| {
        let question = match questions.len() {
            MOST_CHECKS => return Err(format!("a batch may have at most {MOST_CHECKS} checks")),
            _ => Question::read(check, HeaderMap::new()).and_then(|question| {
                let fault =
                    || format!("a check may have at most {} KiB besides `body`", LARGEST_CHECK / 1024);
                (question.head_bytes <= LARGEST_CHECK).then_some(question).ok_or_else(fault)
            }),
        };
        questions.push(question.map_err(|fault| format!("in checks[{}], {fault}", questions.len()))?);
        Ok(())
    })?;
    Ok(questions)
}

fn invalid(fault: Fault) -> Rejection {
    Rejection::invalid(format!("Nothing was checked: {fault}"))
}

fn outcome(question: &Question, status: StatusCode) -> Outcome {
    if question.is_dry_run { Outcome::DryRun } else { Outcome::of_decision(status) }
}

fn respond(status: StatusCode, mut headers: HeaderMap, json: Bytes) -> Response<Reply> {
    headers.entry(CONTENT_TYPE).or_insert(const { HeaderValue::from_static("application/json") });
    let mut response = Response::new(json.into());
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
