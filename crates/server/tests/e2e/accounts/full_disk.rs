//! Starting on an SQLite database whose files cannot grow.

use tokio::process::Command;

use super::Shop;
use crate::support::{BINARY, Tidegate, eventually, run};

#[tokio::test]
async fn a_node_starts_on_a_full_disk_and_records_usage_once_there_is_space() {
    // After `TERM` the write-ahead log and its index are gone, and after `KILL` they are not.
    for signal in ["TERM", "KILL"] {
        let policy = "quotas: {calls: {included: 2/PERIOD, when: {path: /paid}}}\nplans: {free: }";
        let mut shop = Shop::open(policy).await;
        let key = shop.sign_up("acme", "free").await;
        assert_eq!(shop.calls(&key, "/paid", 1).await, [200]);
        shop.gateway.signal(signal).await;
        shop.gateway.exit_code().await;

        let mut command = Command::new("prlimit");
        command.args(["--fsize=0:", BINARY, "serve", "-c", "policy.yaml"]);
        shop.gateway = Tidegate::launch(shop.gateway.folder, &mut command).await;
        assert_eq!([shop.status(&key).await, shop.status("unknown-key").await], [200, 401]);
        assert_eq!(shop.calls(&key, "/paid", 1).await, [503]);

        let process_id = shop.gateway.id().to_string();
        assert!(run("prlimit", &["--pid", &process_id, "--fsize=unlimited:"]).await.status.success());
        eventually("usage to be recorded", async || shop.calls(&key, "/paid", 1).await == [200]).await;
        assert_eq!(shop.calls(&key, "/paid", 1).await, [429]);
    }
}
