//! Decides when a threshold event may be delivered.

use crate::Error;
use crate::db::{Db, values};

/// The due time of an event whose threshold may have been reached only by estimates.
pub(crate) const HELD: i64 = i64::MAX;

pub(super) fn reaches(used: i64, percent: u32, allowance: i64) -> bool {
    allowance > 0 && i128::from(used) * 100 >= (i128::from(allowance) * i128::from(percent)).max(1)
}

/// Ends a roll-up. A held event becomes due if its threshold is reached without open estimates, and is deleted if
/// it is no longer reached with them.
pub(super) fn release_held_events(db: &mut Db) -> Result<(), Error> {
    let sql = "SELECT e.id, e.percent, e.allowance, e.used, p.included + p.credits + p.billed,
            (SELECT CAST(SUM(s.units) AS BIGINT) FROM tg_estimates s
                WHERE s.account = e.account AND s.quota = e.quota AND s.starts = e.starts AND s.ends = e.ends)
        FROM tg_events e CROSS JOIN tg_periods p WHERE e.due = ?1
            AND p.account = e.account AND p.quota = e.quota AND p.starts = e.starts AND p.ends = e.ends";
    let (mut released, mut withdrawn) = (Vec::new(), Vec::new());
    db.for_each(sql, &values![HELD], |row| {
        let (percent, allowance, total) = (row.int(1)? as u32, row.int(2)?, row.int(4)?);
        let settled = total - row.int(5)?;
        if reaches(settled, percent, allowance) {
            released.push((row.text(0)?.to_owned(), row.int(3)?.min(settled)));
        } else if !reaches(total, percent, allowance) {
            withdrawn.push(row.text(0)?.to_owned());
        }
        Ok(())
    })?;
    let sql = "WITH v (id, used) AS (VALUES {rows})
        UPDATE tg_events SET due = 0, used = v.used FROM v WHERE tg_events.id = v.id";
    db.bulk(sql, released.iter().map(|(id, used)| values![id, *used]))?;
    db.bulk("DELETE FROM tg_events WHERE id IN (VALUES {rows})", withdrawn.iter().map(|id| values![id]))
        .map(drop)
}
