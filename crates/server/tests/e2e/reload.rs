//! Changing the policy of a running gateway.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use crate::support::{Tidegate, Upstream, Wire, eventually};

fn policy(upstream: &Upstream, rate: u32) -> String {
    let pool = format!("upstreams: {{api: {{servers: '{}', idle_timeout: 1min}}}}", upstream.url);
    Tidegate::complete(&format!("upstream: api\n{pool}")) + &format!("limits:\n  all: {{rate: {rate}/day}}\n")
}

async fn limit(client: &mut Wire) -> u32 {
    client.get("/").await.header("x-ratelimit-limit").unwrap().parse().unwrap()
}

#[tokio::test]
async fn every_way_of_replacing_the_file_reaches_an_open_connection() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::start(&policy(&upstream, 9001)).await;
    let (path, at) = (gateway.policy_path(), |name: &str| gateway.folder.path().join(name));
    let mut client = gateway.connect().await;
    let mut expect =
        async |rate| eventually("the new limit", async || limit(&mut client).await == rate).await;
    expect(9001).await;

    fs::write(&path, policy(&upstream, 9002)).unwrap();
    expect(9002).await;

    fs::write(at("policy.new"), policy(&upstream, 9003)).unwrap();
    fs::rename(at("policy.new"), &path).unwrap();
    expect(9003).await;

    // A Kubernetes volume: the file is a link through a link to a folder, and the middle one is swapped.
    fs::remove_file(&path).unwrap();
    symlink("..data/policy.yaml", &path).unwrap();
    for rate in [9004, 9005] {
        let version = TempDir::new_in(&gateway.folder).unwrap().keep();
        fs::write(version.join("policy.yaml"), policy(&upstream, rate)).unwrap();
        symlink(version, at("..data_tmp")).unwrap();
        fs::rename(at("..data_tmp"), at("..data")).unwrap();
        expect(rate).await;
    }
    assert_eq!(upstream.connections(), 1, "the pool was unchanged, so it kept its connection");
}

#[tokio::test]
async fn sighup_reloads_and_usage_survives() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::before(&upstream.url, "limits: {all: {rate: 1/hour}}").await;
    assert_eq!(gateway.get("/").await.status(), 200);
    gateway.signal("HUP").await;
    gateway.logs("reloaded the policy").await;
    assert_eq!(gateway.get("/").await.status(), 429);
}

#[tokio::test]
async fn a_bad_empty_or_missing_file_leaves_the_policy_running() {
    let upstream = Upstream::start().await;
    let good = policy(&upstream, 100);
    let gateway = Tidegate::start(&good).await;
    let mut client = gateway.connect().await;
    let bad =
        [Some(good.replace("rate", "rat")), Some(good.replacen("api", "apis", 1)), Some(String::new()), None];
    for (failures, text) in bad.into_iter().enumerate() {
        let path = gateway.policy_path();
        text.map_or_else(|| fs::remove_file(&path), |text| fs::write(&path, text)).unwrap();
        gateway.logs_times("kept the running policy", failures + 1).await;
        assert_eq!(limit(&mut client).await, 100);
    }
    gateway.logs("did you mean `rate`?").await;
    gateway.reload(&policy(&upstream, 200)).await;
    assert_eq!(limit(&mut client).await, 200);
}

#[tokio::test]
async fn a_file_is_not_read_while_it_is_being_written() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::start(&policy(&upstream, 100)).await;
    let new = policy(&upstream, 200);
    // The first half is a valid policy, with no limits.
    let (first_half, second_half) = new.split_at(new.find("limits:").unwrap());
    let mut file = File::create(gateway.policy_path()).unwrap();
    file.write_all(first_half.as_bytes()).unwrap();
    gateway.logs("is still open for writing").await;
    file.write_all(second_half.as_bytes()).unwrap();
    drop(file);

    gateway.logs("reloaded the policy").await;
    assert_eq!(limit(&mut gateway.connect().await).await, 200);
    assert_eq!(gateway.log_lines("the policy").len(), 1);
}

#[tokio::test]
async fn a_deleted_file_is_not_read_while_it_is_being_written_again() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::start(&policy(&upstream, 100)).await;
    let new_policy = policy(&upstream, 200);
    let (first_half, second_half) = new_policy.split_at(new_policy.find("limits:").unwrap());
    fs::remove_file(gateway.policy_path()).unwrap();
    let mut file = File::create(gateway.policy_path()).unwrap();
    file.write_all(first_half.as_bytes()).unwrap();
    gateway.logs("is still open for writing").await;
    assert_eq!(limit(&mut gateway.connect().await).await, 100);
    file.write_all(second_half.as_bytes()).unwrap();
    drop(file);
    gateway.logs("reloaded the policy").await;
    assert_eq!(limit(&mut gateway.connect().await).await, 200);

    // A hard link is created but never closed.
    let other_path = gateway.folder.path().join("other.yaml");
    fs::write(&other_path, policy(&upstream, 300)).unwrap();
    fs::remove_file(gateway.policy_path()).unwrap();
    fs::hard_link(other_path, gateway.policy_path()).unwrap();
    gateway.logs_times("reloaded the policy", 2).await;
}

#[tokio::test]
async fn a_rejected_reload_changes_no_pool_and_opens_no_store_or_file() {
    let (server, url) = Wire::listen().await;
    let store = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    store.set_nonblocking(true).unwrap();
    let format_policy = |concurrency: u32, rest: &str| {
        let pool = format!("upstreams: {{api: {{servers: '{url}', concurrency: {concurrency}}}}}");
        Tidegate::complete(&format!("upstream: api\n{pool}\n{rest}"))
    };
    let gateway = Tidegate::start(&format_policy(100, "service: {listen: '127.0.0.1:0'}")).await;
    let mut open_requests = Vec::new();
    for (index, (service_host, access_log, database)) in [
        ("127.0.0.1", "missing/new.log", "new.db"),
        ("127.0.0.1", "new.log", "missing/new.db"),
        ("127.0.0.2", "new.log", "new.db"),
    ]
    .into_iter()
    .enumerate()
    {
        let rest = format!(
            "service: {{listen: '{service_host}:0'}}\naccess_log: {access_log}\ndatabase: {database}\n\
             store: redis://{}\nlimits: {{all: 1/hour}}",
            store.local_addr().unwrap()
        );
        fs::write(gateway.policy_path(), format_policy(1, &rest)).unwrap();
        gateway.logs_times("kept the running policy", index + 1).await;
        for _ in 0..2 {
            let mut client = gateway.connect().await;
            client.request("GET /", "").await;
            open_requests.push((client, Wire::accept(&server).await));
        }
        let file_names = fs::read_dir(&gateway.folder).unwrap().map(|entry| entry.unwrap().file_name());
        assert_eq!(Vec::from_iter(file_names), ["policy.yaml"]);
        assert_eq!(store.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
}

#[tokio::test]
async fn a_request_in_flight_finishes_on_the_old_upstream_while_new_ones_go_to_the_new() {
    let ((old, url), new) = (Wire::listen().await, Upstream::start().await);
    let gateway = Tidegate::before(&url, "workers: 1").await;
    let mut client = gateway.connect().await;
    client.request("GET /before", "").await;
    let (mut upstream, _) = Wire::accept(&old).await;

    gateway.reload(&format!("workers: 1\nupstream: {}", new.url)).await;
    gateway.get("/after").await;
    upstream.respond("old").await;
    assert_eq!((client.message().await.text(), new.targets()), ("old", vec!["/after".to_owned()]));
}

#[tokio::test]
async fn settings_that_need_a_restart_are_named_and_the_rest_apply() {
    let upstream = Upstream::start().await;
    let gateway = Tidegate::start(&policy(&upstream, 100)).await;
    let changed =
        policy(&upstream, 200).replace("workers: 2", "workers: 5").replace("127.0.0.1:0", "127.0.0.2:0");
    gateway.reload(&changed).await;
    gateway.logs("`workers` needs a restart").await;
    gateway.logs("`listen` needs a restart").await;
    assert_eq!(limit(&mut gateway.connect().await).await, 200);
}

#[tokio::test]
async fn the_warnings_of_check_are_logged_at_the_start_and_after_a_reload() {
    let upstream = Upstream::start().await;
    let policy = |cost| format!("upstream: {}\nlimits: {{all: {{rate: 5/s, cost: {cost}}}}}", upstream.url);
    let gateway = Tidegate::start(&policy(6)).await;
    gateway.logs("line 2: a cost of 6 never fits").await;
    gateway.reload(&policy(7)).await;
    gateway.logs("line 2: a cost of 7 never fits").await;
}
