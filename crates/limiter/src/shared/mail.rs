//! Letters between the nodes of a fleet, which know each other only through their store.

use super::SharedStore;

const SCRIPT: &str = include_str!("redis/mail.lua");

impl SharedStore {
    /// The letters that the script answers with, or `None` if the store is down.
    pub(crate) async fn mail(&self, mailbox: u32, errand: &str, letter: &[u8]) -> Option<Vec<Vec<u8>>> {
        let Self { names, health, mail_link, timeout, .. } = self;
        health.first_contact(*timeout).await;
        if !health.is_up() {
            return None;
        }
        let owner = format!("mailbox {mailbox}");
        let (name, mut key) = (names.name(names.tag(owner.as_bytes()), owner.as_bytes()), String::new());
        names.spell(&name, &mut key);
        let mut command = ::redis::cmd("EVAL");
        command.arg(SCRIPT).arg(1).arg(key).arg(errand).arg(letter);
        let (_, reply) = mail_link.call(name.tag, |_| command.clone()).await.ok()?;
        ::redis::from_redis_value(reply).ok()
    }
}
