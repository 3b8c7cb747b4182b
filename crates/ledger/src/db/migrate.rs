//! Brings a database up to this version's format.

use super::{Db, Lock, values};
use crate::Error;

/// A released migration never changes. A new format is a new file at the end.
const MIGRATIONS: [&str; 2] =
    [include_str!("../../migrations/1.sql"), include_str!("../../migrations/2.sql")];

pub(crate) fn migrate(db: &mut Db) -> Result<(), Error> {
    db.transaction(Lock::Schema, |db| {
        db.script("CREATE TABLE IF NOT EXISTS tg_migrations (version BIGINT PRIMARY KEY)")?;
        let (found, known) =
            (db.number("SELECT MAX(version) FROM tg_migrations", &[])?, MIGRATIONS.len() as i64);
        if found > known {
            return Err(Error::TooNew { found, known });
        }
        for (version, script) in (1i64..).zip(MIGRATIONS).filter(|(version, _)| *version > found) {
            db.script(script)?;
            db.execute("INSERT INTO tg_migrations (version) VALUES (?1)", &values![version])?;
        }
        if found == 0 {
            let salt = crate::text::random::<16>();
            db.execute("INSERT INTO tg_directory (version, salt) VALUES (0, ?1)", &values![&salt[..]])?;
        }
        Ok(())
    })
}
