//! Reads what a request really cost from its response, as that streams past.

use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, StatusCode};
use tidegate_core::MAX_UNITS;

use super::body_scanner::BodyScanner;
use super::decoder::Decoder;
use crate::policy::CostSource;

/// What a request really cost. It matters only to limits and quotas whose `cost` has a `from`, and one
/// that is given no value keeps its estimate, except after a 3xx or 4xx that its `count` does not list.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Costs {
    all: Option<u64>,
    by_name: Vec<(String, u64)>,
    pub(crate) is_interrupted: bool,
}

impl Costs {
    /// One figure for all.
    pub fn all(cost: impl Into<Option<u64>>) -> Self {
        Self { all: cost.into(), ..Self::default() }
    }

    /// With a figure of its own for one limit or quota.
    pub fn with(mut self, name: impl Into<String>, cost: u64) -> Self {
        self.by_name.push((name.into(), cost));
        self
    }

    /// Marks the values as reported before the response ended early. They can then raise an estimate, but not lower it.
    pub fn interrupted(self, is_interrupted: bool) -> Self {
        Self { is_interrupted, ..self }
    }

    pub(crate) fn of(&self, name: &str) -> Option<u64> {
        let own = self.by_name.iter().rev().find(|(other, _)| other == name);
        own.map(|(_, cost)| *cost).or(self.all).map(|cost| cost.min(MAX_UNITS))
    }
}

/// From [`Decision::reader`](crate::Decision::reader). Show it the rest of the response, then settle with
/// its [`costs`](Self::costs). It keeps none of the body.
#[derive(Debug)]
pub struct CostReader {
    status: StatusCode,
    /// Each source once, with the limits and quotas that read it.
    figures: Vec<(Figure, Vec<String>)>,
    body: Decoder<BodyScanner>,
    /// A gRPC call that failed at once has HTTP status 200, and is charged as a 4xx is.
    is_grpc_failure: bool,
    is_interrupted: bool,
    bytes: u64,
    length: Option<u64>,
}

#[derive(Debug)]
enum Figure {
    Header(Option<u64>),
    Trailer(HeaderName, Option<u64>),
    /// Each path's weight, and its index in the body's scanner.
    Json(Vec<(u64, usize)>),
    Bytes,
}

impl CostReader {
    pub(crate) fn new<'a>(
        status: StatusCode,
        headers: &HeaderMap,
        wanted: impl Iterator<Item = (&'a str, &'a CostSource)>,
    ) -> Self {
        let mut sources = indexmap::IndexMap::<_, Vec<_>>::new();
        wanted.for_each(|(name, source)| sources.entry(source).or_default().push(name.to_owned()));
        let kind =
            headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().split(|byte| *byte == b';').next());
        let is_events = kind.is_some_and(|kind| kind.trim_ascii().eq_ignore_ascii_case(b"text/event-stream"));
        let mut scanner = BodyScanner::new(is_events);
        let mut figure = |source: &CostSource| match source {
            CostSource::Header(name) => Figure::Header(field(headers, name)),
            // gRPC sends the trailers of an empty response as its head.
            CostSource::Trailer(name) => Figure::Trailer(name.clone(), field(headers, name)),
            CostSource::Json(terms) => {
                Figure::Json(terms.iter().map(|term| (term.weight, scanner.add_path(&term.path))).collect())
            }
            CostSource::ResponseBytes => Figure::Bytes,
        };
        Self {
            status,
            figures: sources.into_iter().map(|(source, names)| (figure(source), names)).collect(),
            body: if scanner.has_paths() {
                Decoder::new(headers, scanner)
            } else {
                Decoder::Identity(scanner)
            },
            is_grpc_failure: status.is_success()
                && headers.get("grpc-status").is_some_and(|code| code != "0"),
            is_interrupted: false,
            bytes: 0,
            length: field(headers, &CONTENT_LENGTH),
        }
    }

    pub fn status(&self) -> StatusCode {
        self.status
    }

    pub fn data(&mut self, bytes: &[u8]) {
        self.bytes = self.bytes.saturating_add(bytes.len() as u64);
        self.body.decode(bytes);
    }

    pub fn trailers(&mut self, trailers: &HeaderMap) {
        for (figure, _) in &mut self.figures {
            if let Figure::Trailer(name, cost) = figure {
                *cost = field(trailers, name).or(*cost);
            }
        }
    }

    /// Whether all the bytes that `Content-Length` promised have been shown. The client takes the last of
    /// them for the end, so settle before sending it on.
    pub fn has_seen_all(&self) -> bool {
        self.length.is_some_and(|length| self.bytes >= length)
    }

    /// Records that the response ended early, because the client disconnected or the body failed. The values so far
    /// are then lower bounds, unless the stream had reached `data: [DONE]`.
    pub fn interrupt(&mut self) {
        self.is_interrupted = !self.body.output().has_done_marker();
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted
    }

    /// The figures so far, which are final once the response has ended.
    pub fn costs(&self) -> Costs {
        let mut costs = Costs::default().interrupted(self.is_interrupted);
        for (figure, names) in &self.figures {
            let cost = self.cost(figure);
            costs.by_name.extend(names.iter().filter_map(|name| Some((name.clone(), cost?))));
        }
        costs
    }

    /// The limits and quotas for which the response has given no figure so far.
    pub fn lacking(&self) -> impl Iterator<Item = &str> {
        let lacking = self.figures.iter().filter(|(figure, _)| self.cost(figure).is_none());
        lacking.flat_map(|(_, names)| names).map(String::as_str)
    }

    fn cost(&self, figure: &Figure) -> Option<u64> {
        let reported = match figure {
            Figure::Header(cost) | Figure::Trailer(_, cost) => *cost,
            Figure::Json(paths) => {
                let weigh = |(weight, index): &(u64, usize)| {
                    Some(round_up(*weight as f64 * self.body.output().last_value(*index)?))
                };
                paths.iter().filter_map(weigh).reduce(u64::saturating_add)
            }
            Figure::Bytes => Some(self.bytes),
        };
        reported.or(self.is_grpc_failure.then_some(0))
    }
}

fn field(headers: &HeaderMap, name: &HeaderName) -> Option<u64> {
    parse_number(headers.get_all(name).iter().next_back()?.as_bytes()).map(round_up)
}

/// Every count that a limit can hold is exact in a double.
pub(super) fn parse_number(text: &[u8]) -> Option<f64> {
    let number: f64 = str::from_utf8(text).ok()?.trim().parse().ok()?;
    (number.is_finite() && number >= 0.0).then_some(number)
}

/// Ignores the error of one multiplication, so that `100 * 0.07` is 7 and not 8.
fn round_up(units: f64) -> u64 {
    let is_integral = units - units.floor() <= 2.0 * f64::EPSILON * units;
    (if is_integral { units.floor() } else { units.ceil() }) as u64
}
