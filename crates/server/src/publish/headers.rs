//! What the headers and statuses that a policy sends mean.

use tidegate::Policy;
use tidegate::policy::file::Dialect;

use super::page::{Block, Line, prose};

type Meaning = (&'static str, &'static str);

const SIZE: &str = "The most that the limit holds.";
const LEFT: &str = "The units that you have left.";
const UNNAMED_POLICY: Meaning = ("`RateLimit-Policy`", "The limit's count, and its period `w` in seconds.");
const NAMED_POLICY: Meaning =
    ("`RateLimit-Policy`", "The limit's name, its count `q` and its period `w` in seconds.");
const RETRY_AFTER: Meaning = (
    "`Retry-After`",
    "On a 429 or 503, the seconds to wait. A refusal without it will not pass however long you wait.",
);
const SHOULD_RETRY: Meaning = (
    "`X-Should-Retry`",
    "`false` if the wait is over 60 seconds or would not help. Do not retry automatically.",
);

fn meanings(dialect: Dialect) -> &'static [Meaning] {
    match dialect {
        Dialect::None => &[],
        Dialect::XRateLimit => &[
            ("`X-RateLimit-Limit`", SIZE),
            ("`X-RateLimit-Remaining`", LEFT),
            ("`X-RateLimit-Reset`", "When the limit is whole again, in seconds of Unix time."),
        ],
        Dialect::Ietf => &[
            (
                "`RateLimit`",
                "The limit's name, the units `a` available for the next `w` seconds, and the request's cost `c` \
                 if that is not 1.",
            ),
            NAMED_POLICY,
        ],
        Dialect::Ietf11 => &[
            ("`RateLimit`", "The limit's name, and the units `r` left for the next `t` seconds."),
            NAMED_POLICY,
        ],
        Dialect::Ietf7 => &[
            ("`RateLimit`", "The `limit`, the units `remaining`, and the seconds until `reset`."),
            UNNAMED_POLICY,
        ],
        Dialect::Ietf6 => &[
            ("`RateLimit-Limit`", SIZE),
            ("`RateLimit-Remaining`", LEFT),
            ("`RateLimit-Reset`", "The seconds until the limit is whole again, or a refused request passes."),
            UNNAMED_POLICY,
        ],
    }
}

fn table<'a>(columns: &'static [&'static str], rows: impl Iterator<Item = &'a Meaning>) -> Block {
    let row = |(name, meaning): &Meaning| vec![Line::from(prose(name)), prose(meaning).into()];
    Block::Table { columns, rows: rows.map(row).collect() }
}

pub(super) fn headers(policy: &Policy) -> Vec<Block> {
    let written = policy.file().headers.as_ref().map(|dialects| dialects.values().copied().collect());
    let dialects: Vec<_> = written.unwrap_or(vec![Dialect::XRateLimit, Dialect::Ietf]);
    let rate_headers: Vec<_> = dialects.into_iter().flat_map(meanings).collect();
    let lead =
        "Responses describe the limit that you are closest to reaching, so that you can slow down in time.";
    let lead = (!rate_headers.is_empty()).then(|| Block::text(lead));
    let table = table(&["Header", "Meaning"], rate_headers.into_iter().chain([&RETRY_AFTER, &SHOULD_RETRY]));
    lead.into_iter().chain([table]).collect()
}

pub(super) fn refusals(has_credentials: bool) -> Vec<Block> {
    const STATUSES: [Meaning; 4] = [
        ("`401`", "The credential is missing, wrong or expired. Mend it before you try again."),
        ("`403`", "Your plan or your credential's scopes do not allow this request."),
        ("`429`", "You have reached a limit or quota. Look for its name in the body's `violated-policies`."),
        ("`503`", "The service is busy or briefly away. Try again later."),
    ];
    vec![
        Block::text(prose(
            "A refusal has an `application/problem+json` body, whose `detail` gives the reason.",
        )),
        table(&["Status", "Meaning"], STATUSES.iter().skip(if has_credentials { 0 } else { 2 })),
    ]
}
