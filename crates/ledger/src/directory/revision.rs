//! Identifies a state of the directory. A version number alone does not: after a failover to a replica that lags,
//! or a restore, the database gives the same numbers to other changes.

use crate::Error;
use crate::db::{Db, values};
use crate::text::random;

/// A node that is more changes behind than this reloads the whole directory.
const RETAINED_VERSIONS: i64 = 10_000;

#[derive(Clone, PartialEq)]
pub(super) struct Revision {
    pub(super) version: i64,
    /// `None` before the first change in the current format.
    change_id: Option<i64>,
    /// It differs between unrelated databases.
    pub(super) salt: Vec<u8>,
    /// A restore creates each index after it has filled the table, so this changes if rows arrive after `version`.
    index_ids: String,
}

impl Revision {
    pub(super) fn read(db: &mut Db) -> Result<Self, Error> {
        let sql = "SELECT version, (SELECT change_id FROM tg_versions v WHERE v.version = d.version), salt,
            {directory index ids} FROM tg_directory d";
        let mut revisions = db.all(sql, &[], |row| {
            let (salt, index_ids) = (row.bytes(2)?.to_vec(), row.text(3)?.to_owned());
            Ok(Self { version: row.int(0)?, change_id: row.maybe_int(1)?, salt, index_ids })
        })?;
        revisions.pop().ok_or_else(|| Error::damaged("tg_directory is empty"))
    }

    /// Whether the database reached `current` from this revision, so that only newer rows need to be read.
    pub(super) fn is_ancestor_of(&self, current: &Self, db: &mut Db) -> Result<bool, Error> {
        let sql = "SELECT COUNT(*) FROM tg_versions WHERE version = ?1 AND change_id = ?2";
        Ok(self.version <= current.version
            && (&self.salt, &self.index_ids) == (&current.salt, &current.index_ids)
            && db.number(sql, &values![self.version, self.change_id])? > 0)
    }
}

/// Takes the next version and gives it a random id, in a transaction that holds the directory's lock.
pub(super) fn allocate_version(db: &mut Db) -> Result<i64, Error> {
    let version = db.number("UPDATE tg_directory SET version = version + 1 RETURNING version", &[])?;
    let sql = "INSERT INTO tg_versions (version, change_id) VALUES (?1, ?2)
        ON CONFLICT (version) DO UPDATE SET change_id = excluded.change_id";
    db.execute(sql, &values![version, i64::from_le_bytes(random())])?;
    db.execute("DELETE FROM tg_versions WHERE version <= ?1", &values![version - RETAINED_VERSIONS])?;
    Ok(version)
}
