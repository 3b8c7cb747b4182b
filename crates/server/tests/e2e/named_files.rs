//! Files that a policy names, when they are too large or have no end.

use std::fs::{self, File};

use tempfile::TempDir;
use tidegate_testbed::Port;

use crate::support::{BINARY, run};

#[tokio::test]
async fn a_pipe_a_device_or_a_huge_file_is_refused_unread() {
    let (folder, nobody) = (TempDir::new().unwrap(), Port::reserve());
    let [policy, pipe, huge] =
        ["policy.yaml", "pipe", "huge"].map(|name| format!("{}/{name}", folder.path().display()));
    assert!(run("mkfifo", &[&pipe]).await.status.success());
    File::create(&huge).unwrap().set_len(3 << 30).unwrap();
    let assert_refused = async |text: String, reason: &str| {
        fs::write(&policy, text.replace("NOBODY", &format!("127.0.0.1:{}", nobody.number()))).unwrap();
        let output = run(BINARY, &["serve", "-c", &policy]).await;
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && said.contains(reason), "{text}: {said}");
    };
    for (text, limit) in [
        ("service: {listen: 0}\nidentity: {geoip: FILE}", "2048 MiB"),
        ("service: {listen: 0}\ndatabase: postgres://me@NOBODY/it?sslrootcert=FILE", "32 MiB"),
        ("service: {listen: 0}\nstore: {url: 'rediss://NOBODY', tls: {ca: FILE}}", "32 MiB"),
        ("service: {listen: 0, tls: {cert: FILE, key: FILE}}", "32 MiB"),
        ("service: {listen: 0, envoy_configs: FILE}", "32 MiB"),
    ] {
        for endless in [&pipe, "/dev/zero"] {
            assert_refused(text.replace("FILE", endless), "it is not a regular file").await;
        }
        assert_refused(text.replace("FILE", &huge), &format!("larger than the limit of {limit}")).await;
    }
    assert_refused(format!("service: {{listen: 0}}\ndatabase: {pipe}"), "it is not a regular file").await;
}
