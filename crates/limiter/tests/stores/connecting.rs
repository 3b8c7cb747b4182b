//! Credentials, certificates and redirects that do or do not work.

use tidegate::{Limiter, Policy};
use tidegate_testbed::{Cluster, Redis, Secured, wait_until};

use crate::fleet::ask;

fn start_node(store_keys: &str) -> Limiter {
    Limiter::new(Policy::from_yaml(&format!("store: {{{store_keys}}}\nlimits: {{api: 5/hour}}")).unwrap())
        .unwrap()
}

#[test]
fn a_node_is_not_ready_if_its_credentials_or_certificates_have_never_worked() {
    let (plain, protected, secured) = (Redis::start(), Redis::start(), Secured::start());
    plain.run("ACL SETUSER reader on >hunter2 ~* +get");
    plain.run("ACL SETUSER no-time on >hunter2 ~* +@all -time");
    protected.run("CONFIG SET requirepass correct");
    let login = format!("username: {}, password: {}", Secured::USER, Secured::PASSWORD);
    let (authority, certificate) = (
        format!("ca: {:?}", secured.ca()),
        format!("cert: {:?}, key: {:?}", secured.client_cert(), secured.client_key()),
    );
    let cases = [
        format!("url: '{}', password: hunter2", protected.url()),
        format!("url: '{}'", protected.url()),
        format!("url: '{}', password: hunter2", plain.url()),
        format!("url: '{}', username: reader, password: hunter2", plain.url()),
        format!("url: '{}', username: no-time, password: hunter2", plain.url()),
        format!("url: '{}', db: 99", plain.url()),
        format!("url: '{}', {login}, tls: {{{certificate}}}", secured.url()),
        format!("url: '{}', {login}, tls: {{{authority}}}", secured.url()),
        format!("url: '{}', {login}", secured.server.url()),
        format!("url: 'rediss://localhost:{}'", plain.port()),
    ];
    for (store_keys, node) in cases.each_ref().map(|store_keys| (store_keys, start_node(store_keys))) {
        wait_until(&format!("the node with {store_keys} is not ready"), || node.readiness().is_err());
        assert!(!node.readiness().unwrap_err().contains("hunter2"));
    }
}

#[test]
fn a_node_stays_ready_once_its_password_has_worked() {
    let server = Redis::start();
    let node =
        start_node(&format!("url: '{}', username: limiter, password: first, timeout: 30s", server.url()));
    wait_until("the node is not ready", || node.readiness().is_err());
    server.run("ACL SETUSER limiter on >first ~* +@all");
    wait_until("the node is ready", || node.readiness().is_ok() && node.stats().stores[0].is_up);

    let auth_call_count = server.calls("auth");
    server.run("ACL DELUSER limiter");
    wait_until("the password is rejected twice", || server.calls("auth") > auth_call_count + 1);
    assert_eq!((node.readiness(), node.stats().stores[0].is_up), (Ok(()), false));
}

#[test]
fn a_store_that_is_stopped_full_or_unresponsive_leaves_a_new_node_ready() {
    let (mut stopped, full, frozen) = (Redis::start(), Redis::start(), Redis::start());
    stopped.kill();
    full.run("CONFIG SET maxmemory 1");
    frozen.freeze();
    let nodes = [&stopped, &full, &frozen].map(|server| start_node(&format!("url: '{}'", server.url())));
    wait_until("every node has failed", || nodes.iter().all(|node| node.stats().stores[0].outages > 0));
    assert!(nodes.iter().all(|node| node.readiness().is_ok()));
}

fn start_tls_cluster(host_names: [&str; 3]) -> (Cluster, Limiter) {
    let ((cluster, authorities), file) =
        (Cluster::start_with_tls(host_names), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, authorities).unwrap();
    let url = format!("rediss://localhost:{}", cluster.nodes[0].port());
    let node = start_node(&format!(
        "url: '{url}', tls: {{ca: {:?}}}, timeout: 30s, on_store_failure: deny",
        file.path()
    ));
    (cluster, node)
}

#[tokio::test]
async fn a_redirect_to_an_address_accepts_a_certificate_for_the_seed_or_for_that_address() {
    for host_names in [["localhost"; 3], ["localhost", "127.0.0.1", "127.0.0.1"]] {
        let (cluster, node) = start_tls_cluster(host_names);
        for peer in 0..30 {
            assert!(ask(&node, &format!("/?peer={peer}")).await.is_allowed());
        }
        assert!(cluster.nodes.iter().all(|server| !server.keys().is_empty()));
    }
}

#[test]
fn a_redirect_to_an_address_rejects_a_certificate_for_another_host() {
    let (_cluster, node) = start_tls_cluster(["localhost", "other.test", "other.test"]);
    wait_until("the node is not ready", || node.readiness().is_err());
    assert!(node.readiness().unwrap_err().contains("certificate"));
}

#[tokio::test]
async fn a_redirect_loop_marks_the_store_unavailable_until_it_ends() {
    let cluster = Cluster::start();
    let node = start_node(&format!("url: '{}', timeout: 2s", cluster.url()));
    assert!(ask(&node, "/").await.is_allowed());
    let is_client_key = |key: &Vec<u8>| !key.starts_with(b"tidegate:1:{000}");
    let find_key =
        |(index, server): (usize, &Redis)| Some((index, server.keys().into_iter().find(is_client_key)?));
    let (index, key) = cluster.nodes.iter().enumerate().find_map(find_key).unwrap();
    let (source, target) = (&cluster.nodes[index], &cluster.nodes[(index + 1) % 3]);
    let slot: u16 = source.query(&[&b"CLUSTER"[..], b"KEYSLOT", &key]);

    // The target is not importing the slot, so it redirects each call back to the source.
    source.run(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", target.query::<String>(&["CLUSTER", "MYID"])));
    source.query::<()>(&[&b"DEL"[..], &key]);
    assert!(ask(&node, "/").await.is_allowed());
    assert!(!node.stats().stores[0].is_up);

    source.run(&format!("CLUSTER SETSLOT {slot} STABLE"));
    wait_until("the store is available", || node.stats().stores[0].is_up);
    assert_eq!(crate::fleet::remaining(&ask(&node, "/").await), [2]);
}
