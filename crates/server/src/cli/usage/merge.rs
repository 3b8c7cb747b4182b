//! Adding up the reports of several databases. Each comes sorted, so only a page of each is held.

use anyhow::{Context, ensure};
use tidegate_ledger::Decimal;

use crate::admin::Usage;
use crate::cli::admin_client::Rows;

/// Each report, with its first row that has yet to be counted.
pub(super) struct Merged(Vec<(Option<Usage>, Rows<Usage>)>);

impl Merged {
    pub(super) async fn open(reports: impl Iterator<Item = Rows<Usage>>) -> anyhow::Result<Self> {
        let mut opened = Vec::new();
        for mut report in reports {
            opened.push((report.next().await?, report));
        }
        Ok(Self(opened))
    }

    pub(super) async fn next(&mut self) -> anyhow::Result<Option<Usage>> {
        let heads = self.0.iter().filter_map(|(head, _)| head.as_ref());
        let Some(first) = heads.min_by_key(|row| place(row)) else { return Ok(None) };
        let mut sum = Usage { included: 0, credits: 0, billed: 0, amount: Decimal::ZERO, ..first.clone() };
        for (head, report) in &mut self.0 {
            let Some(row) = head.take_if(|row| place(row) == place(&sum)) else { continue };
            *head = report.next().await?;
            ensure!(head.as_ref().is_none_or(|next| place(next) > place(&row)), "a report is out of order");
            add(&mut sum, &row).context("a total is too large to be exact")?;
        }
        Ok(Some(sum))
    }
}

fn place(row: &Usage) -> (&str, &str, [jiff::Timestamp; 2], [&Option<String>; 3]) {
    (&row.account, &row.quota, [row.period_start, row.period_end], [&row.key, &row.route, &row.region])
}

fn add(sum: &mut Usage, row: &Usage) -> Option<()> {
    sum.included = sum.included.checked_add(row.included)?;
    sum.credits = sum.credits.checked_add(row.credits)?;
    sum.billed = sum.billed.checked_add(row.billed)?;
    sum.amount = exact_sum(sum.amount, row.amount)?;
    Some(())
}

/// A decimal drops places to make room, and says so only by its scale.
fn exact_sum(a: Decimal, b: Decimal) -> Option<Decimal> {
    let (a, b) = (a.normalize(), b.normalize());
    a.checked_add(b).filter(|sum| sum.scale() >= a.scale().max(b.scale())).map(|sum| sum.normalize())
}

#[cfg(test)]
mod tests {
    use super::exact_sum;

    #[test]
    fn a_sum_is_exact_or_fails() {
        let sum = |a: &str, b: &str| Some(exact_sum(a.parse().unwrap(), b.parse().unwrap())?.to_string());
        assert_eq!(sum("0.1", "0.2").unwrap(), "0.3");
        assert_eq!(sum("0.5", "0.50").unwrap(), "1");
        assert_eq!(sum("0.000", "7").unwrap(), "7");
        assert_eq!(sum("9007199254740993", "0.000000000001").unwrap(), "9007199254740993.000000000001");
        assert_eq!(sum("100000000000000000000", "0.000000000001"), None);
    }
}
