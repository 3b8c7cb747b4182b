use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use serde_json::Value;
use tempfile::TempDir;
use tidegate_testbed::{Postgres, Redis};
use tokio::process::Command;

use super::{deployed, replaced, seconds_to_stop};
use crate::support::{BINARY, ReservedPort, Tidegate, Wire, eventually};

fn manifest(kind: &str) -> Value {
    let manifests: Vec<Value> = serde_saphyr::from_multiple(&deployed("kubernetes.yaml")).unwrap();
    manifests.into_iter().find(|manifest| manifest["kind"] == kind).unwrap()
}

fn pod() -> Value {
    manifest("Deployment")["spec"]["template"]["spec"].take()
}

fn container() -> Value {
    pod()["containers"][0].take()
}

fn policy() -> String {
    text(&manifest("ConfigMap")["data"]["policy.yaml"]).to_owned()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

/// Where a container must listen to be reached on the port of this name.
fn address_of(name: &Value) -> String {
    let container = container();
    let port = items(&container["ports"]).find(|port| port["name"] == *name).unwrap();
    format!("0.0.0.0:{}", port["containerPort"])
}

/// Updates a volume as the kubelet does: the file is a link through `..data`, which is swapped to a new folder.
fn project(volume: &Path, version: &str, policy: &str) {
    let (data, next) = (volume.join("..data"), volume.join("..data_tmp"));
    let old = fs::read_link(&data);
    fs::create_dir(volume.join(version)).unwrap();
    fs::write(volume.join(version).join("policy.yaml"), policy).unwrap();
    symlink(version, &next).unwrap();
    fs::rename(next, data).unwrap();
    match old {
        Ok(old) => fs::remove_dir_all(volume.join(old)).unwrap(),
        Err(_) => symlink("..data/policy.yaml", volume.join("policy.yaml")).unwrap(),
    }
}

/// The container's command, with `secret` as the Secret's keys and values.
fn command(volume: &Path, secret: &[(&str, &str)]) -> Command {
    let (container, mut command) = (container(), Command::new(BINARY));
    let mount = text(&container["volumeMounts"][0]["mountPath"]);
    command.args(items(&container["args"]).map(|word| text(word).replace(mount, volume.to_str().unwrap())));
    command.env_clear();
    for variable in items(&container["env"]) {
        let wanted = &variable["valueFrom"]["secretKeyRef"]["key"];
        command.env(text(&variable["name"]), secret.iter().find(|(key, _)| wanted == key).unwrap().1);
    }
    command
}

#[test]
fn the_manifests_agree_with_each_other() {
    let (deployment, pod, container) = (manifest("Deployment"), pod(), container());
    let labels = &deployment["spec"]["template"]["metadata"]["labels"];
    assert_eq!(&deployment["spec"]["selector"]["matchLabels"], labels);
    assert_eq!(&manifest("PodDisruptionBudget")["spec"]["selector"]["matchLabels"], labels);
    assert_eq!(&manifest("Service")["spec"]["selector"], labels);
    assert_eq!(container["image"], concat!("tidegate:", env!("CARGO_PKG_VERSION")));

    let (volume, mount) = (&pod["volumes"][0], &container["volumeMounts"][0]);
    assert_eq!(volume["configMap"]["name"], manifest("ConfigMap")["metadata"]["name"]);
    assert_eq!((&mount["name"], &mount["subPath"]), (&volume["name"], &Value::Null));

    let pause = container["lifecycle"]["preStop"]["sleep"]["seconds"].as_u64().unwrap();
    assert!(pod["terminationGracePeriodSeconds"].as_u64().unwrap() >= pause + seconds_to_stop(&policy()));
}

#[tokio::test]
async fn a_pod_passes_its_probes_follows_its_config_map_and_drains() {
    let (store, database, (server, upstream)) = (Redis::start(), Postgres::start(), Wire::listen().await);
    let (admin, volume, container) = (ReservedPort::new(), TempDir::new().unwrap(), container());
    let probed = address_of(&container["readinessProbe"]["httpGet"]["port"]);
    let served = address_of(&manifest("Service")["spec"]["ports"][0]["targetPort"]);
    let changes =
        [(&*served, "127.0.0.1:0"), (&probed, &admin.address.to_string()), ("http://api:3000", &upstream)];
    let policy = replaced(&policy(), &changes);
    project(volume.path(), "..first", &policy);
    let secret = [
        ("admin-token", "a-token-for-the-admin-api"),
        ("store-secret", "a-secret-for-the-store"),
        ("store-url", &store.url()),
        ("database-url", &database.url()),
    ];
    let mut command = command(volume.path(), &secret);
    let mut node = Tidegate::launch(volume, &mut command).await;
    let probe = async |name: &str| {
        let call = &container[name]["httpGet"];
        assert_eq!(address_of(&call["port"]), probed);
        Wire::connect(admin.address).await.get(text(&call["path"])).await.status()
    };
    for name in ["startupProbe", "livenessProbe", "readinessProbe"] {
        eventually(name, async || probe(name).await == 200).await;
    }
    assert_eq!(fs::read_dir(&node.folder).unwrap().count(), 3, "it wrote in a read-only volume");

    for (reloads, rate) in [(1, "200/min"), (2, "300/min")] {
        project(node.folder.path(), &format!("..{reloads}"), &replaced(&policy, &[("100/min", rate)]));
        node.logs_times("reloaded the policy", reloads).await;
    }
    let mut client = node.connect().await;
    client.request("GET /", "").await;
    let (mut in_flight, _) = Wire::accept(&server).await;

    node.signal("TERM").await;
    eventually("the pod to be unready", async || probe("readinessProbe").await == 503).await;
    assert_eq!(probe("livenessProbe").await, 200);
    in_flight.respond("finished").await;
    let answer = client.message().await;
    assert_eq!((answer.text(), answer.header("x-ratelimit-limit")), ("finished", Some("300")));
    assert_eq!(node.exit_code().await, Some(0));
}
