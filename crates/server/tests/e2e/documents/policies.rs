//! The published schema, and the policies that the documentation shows.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{blocks, files, in_repository, pages};
use crate::support::{BINARY, run};

fn published_schema() -> Value {
    serde_json::from_slice(&fs::read(in_repository("schema/policy.schema.json")).unwrap()).unwrap()
}

/// Each `yaml` block of the pages, and each file directly in `examples`. Other programs' YAML is fenced as `yml`.
fn policies() -> Vec<String> {
    let mut policies = Vec::from_iter(files("examples", ".yaml").into_iter().map(|(_, text)| text));
    for (_, page) in pages() {
        policies.extend(blocks(&page).filter(|block| block.0 == "yaml").map(|block| block.1.to_owned()));
    }
    assert!(policies.len() > 10);
    policies
}

#[tokio::test]
async fn the_published_schema_is_current() {
    let printed: Value = serde_json::from_slice(&run(BINARY, &["schema"]).await.stdout).unwrap();
    assert!(printed == published_schema(), "run `cargo run -- schema > schema/policy.schema.json`");
}

#[test]
fn the_schema_accepts_every_policy_shown_and_no_misspelt_key() {
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:tidegate:policy", published_schema()).unwrap();
    let schema = compiler.compile("urn:tidegate:policy", &mut schemas).unwrap();
    for policy in policies() {
        let value: Value = serde_saphyr::from_str(&policy).unwrap();
        schemas.validate(&value, schema).unwrap_or_else(|error| panic!("{error:#}\n{policy}"));
    }
    for misspelt in [json!({"limitz": {}}), json!({"limits": {"api": {"rate": "1/s", "brust": 5}}})] {
        assert!(schemas.validate(&misspelt, schema).is_err(), "{misspelt}");
    }
}

#[test]
fn every_policy_shown_passes_check_without_a_warning() {
    let issued = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    for policy in policies() {
        // Stand-ins for the certificates and variables that it names.
        let folder = TempDir::new().unwrap();
        let words = policy.split([' ', '\n', ',', '{', '}', '"']);
        for name in
            words.filter(|word| word.ends_with(".pem") || word.ends_with(".key") || word.ends_with(".crt"))
        {
            assert!(!name.starts_with('/') && !name.contains(".."), "name {name} from the policy's folder");
            let path = folder.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, issued.cert.pem() + &issued.signing_key.serialize_pem()).unwrap();
        }
        let variables = policy.split("${").skip(1).filter_map(|rest| rest.split('}').next());
        let variables = variables.filter(|name| !name.contains(":-")).map(|name| (name, "example"));
        fs::write(folder.path().join("policy.yaml"), &policy).unwrap();
        let mut check = Command::new(BINARY);
        let output =
            check.args(["check", "-c", "policy.yaml"]).current_dir(&folder).envs(variables).output().unwrap();
        let complaint = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && complaint.is_empty(), "{complaint}\n{policy}");
    }
}
