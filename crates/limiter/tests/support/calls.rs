//! Calls with descriptors, and their answers, as short texts.

use tidegate::{Descriptor, Limiter, Ruling};

/// `call` is `[DOMAIN> ]DESCRIPTOR | DESCRIPTOR`, in the domain `shop` by default. A descriptor is words:
/// `KEY=VALUE` for an entry, `+N` for its cost, `-N` for a refund, and `@RATE` for the caller's limit.
/// The prefix `check: ` or `consume: ` selects that mode.
pub(crate) async fn rule(limiter: &Limiter, call: &str) -> Ruling {
    let (mode, call) = call.split_once(": ").unwrap_or(("", call));
    let (domain, call) = call.split_once("> ").unwrap_or(("shop", call));
    let entries: Vec<Vec<_>> = call
        .split('|')
        .map(|words| words.split(' ').filter_map(|word| word.split_once('=')).collect())
        .collect();
    let descriptors = call.split('|').zip(&entries).map(|(words, entries)| {
        let after = |sign| words.split(' ').find_map(|word| word.strip_prefix(sign));
        Descriptor {
            entries,
            cost: after('+').or(after('-')).map_or(1, |cost| cost.parse().unwrap()),
            is_refund: after('-').is_some(),
            limit: after('@').map(|rate| rate.parse().unwrap()),
        }
    });
    let descriptors: Vec<_> = descriptors.collect();
    let ruling = match mode {
        "check" => limiter.check_descriptors(domain, &descriptors).await,
        "consume" => limiter.consume_descriptors(domain, &descriptors).await,
        _ => limiter.decide_descriptors(domain, &descriptors).await,
    };
    ruling.unwrap()
}

/// `ok` or `over`, then each descriptor's remainder, with `!` if it is over. One that no limit counts is `-`.
pub(crate) fn summary(ruling: &Ruling, call: &str) -> String {
    assert!(!ruling.is_unavailable(), "the store failed");
    let statuses = (0..call.split('|').count()).map(|index| {
        let status = ruling.status(index);
        let remaining = match (status.rate, status.remaining) {
            (Some(_), remaining) => remaining.to_string(),
            (None, u64::MAX) => "unlimited".to_owned(),
            (None, _) => "-".to_owned(),
        };
        format!(" {remaining}{}", if status.is_over { "!" } else { "" })
    });
    [if ruling.is_allowed() { "ok" } else { "over" }.to_owned()].into_iter().chain(statuses).collect()
}
