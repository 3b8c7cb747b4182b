//! Counting accounts.

use crate::{Error, Ledger};

impl Ledger {
    /// Each plan that accounts are on, in order, and how many are. It reads every account.
    pub async fn accounts_by_plan(&self) -> Result<Vec<(String, u64)>, Error> {
        let sql = "SELECT plan, COUNT(*) FROM tg_accounts
            WHERE plan <> '' AND deleted IS NULL AND +version <= (SELECT version FROM tg_directory)
            GROUP BY plan ORDER BY plan";
        self.0.reader.run(|db| db.all(sql, &[], |row| Ok((row.text(0)?.into(), row.int(1)? as u64)))).await
    }
}
