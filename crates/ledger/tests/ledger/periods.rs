//! Where periods begin and end.

use std::sync::Arc;

use jiff::tz::TimeZone;
use tidegate_ledger::{Labels, Payer, Terms};

use crate::site::*;

on_both!(periods_follow_the_calendar_and_the_billing_day);

async fn periods_follow_the_calendar_and_the_billing_day(site: Site) {
    let ledger = site.open().await;
    let cases = [
        ("1/10s", "UTC", None, "2027-01-31T23:59:50Z", "2027-02-01T00:00Z"),
        ("1/month", "UTC", None, "2027-01-01T00:00Z", "2027-02-01T00:00Z"),
        ("1/month", "UTC", None, "2028-02-01T00:00Z", "2028-03-01T00:00Z"),
        ("1/day", "Asia/Singapore", None, "2027-01-01T16:00Z", "2027-01-02T16:00Z"),
        ("1/day", "Europe/Berlin", Some(9), "2027-10-30T22:00Z", "2027-10-31T23:00Z"),
        ("1/month", "UTC", Some(15), "2026-12-15T00:00Z", "2027-01-15T00:00Z"),
        ("1/month", "UTC", Some(31), "2027-01-31T00:00Z", "2027-02-28T00:00Z"),
        ("1/month", "UTC", Some(31), "2027-02-28T00:00Z", "2027-03-31T00:00Z"),
        ("1/month", "UTC", Some(30), "2028-02-29T00:00Z", "2028-03-30T00:00Z"),
        ("1/month", "Europe/Berlin", Some(31), "2027-02-27T23:00Z", "2027-03-30T22:00Z"),
        ("1/3 months", "UTC", Some(31), "2027-01-31T00:00Z", "2027-04-30T00:00Z"),
    ];
    for (case, (rate, zone, day, start, end)) in cases.into_iter().enumerate() {
        let zone = TimeZone::get(zone).unwrap();
        let terms = Arc::new(Terms { zone, from_billing_day: day.is_some(), ..terms(rate) });
        let payer = Payer { account: &case.to_string(), billing_day: day.unwrap_or(20) };
        let (start, end) = (at(start), at(end));
        site.set(start);
        ledger.record([ledger.reserve(payer, &terms, 1).await.unwrap()], Labels::default()).await.unwrap();
        site.set(end - 1);
        let last = ledger.reserve(payer, &terms, 1).await.unwrap_err().standing().unwrap();
        assert_eq!((last.period_start, last.period_end), (start, end), "case {case}");
        // An account that is new at the period's last moment gets the same edges.
        let other = ledger.look(Payer { account: &format!("new {case}"), ..payer }, &terms).await.unwrap();
        assert_eq!((other.period_start, other.period_end), (start, end), "case {case}");
        site.set(end);
        assert_eq!(
            ledger.reserve(payer, &terms, 1).await.unwrap().standing().period_start,
            end,
            "case {case}"
        );
    }
}
