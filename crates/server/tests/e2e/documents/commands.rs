//! Runs every command that the pages show, in their order, against the real binary.

use serde_json::Value;

use super::stage::Stage;
use super::{blocks, in_repository, pages};
use crate::support::run;

/// How a command starts, and why it cannot run in a test.
const NOT_RUN: &[(&str, &str)] = &[
    ("scripts/test", "it runs this test"),
    ("scripts/demo", "it installs packages and builds; the test `demo` runs the rest"),
    ("scripts/bench", "it takes minutes, and needs an idle machine"),
    ("scripts/soak", "it takes minutes"),
    ("cargo build", "it takes minutes; its binary is the one under test"),
    ("cargo install", "it takes minutes, and writes outside the checkout"),
    ("cargo test", "it runs these tests"),
    ("cargo fuzz", "it needs a nightly compiler, and does not end"),
    (
        "source <(tidegate completions bash)",
        "it changes a shell; the test `deploy::completions` runs it in one",
    ),
    ("docker ", "it needs a daemon"),
    ("kubectl ", "it needs a cluster"),
    ("sudo ", "it needs root, and changes the machine"),
    ("systemctl ", "it needs root, and changes the machine"),
];

/// How the commands start that are run. Any other fails the test.
const RUN: &[&str] =
    &["tidegate ", "curl ", "grpcurl ", "sqlite3 ", "pg_dump ", "cat ", "export ", "KEY=$(tidegate "];

/// Blocks that hold no commands. `yaml` has tests of its own.
const DATA: &[&str] = &["yaml", "yml", "json", "csv", "text", "toml"];

/// Pages whose commands go with their own first policy. The others get `samples/policy.yaml`.
const WITH_OWN_POLICY: &[&str] = &["docs/accounts.md", "docs/envoy.md", "docs/service.md"];

/// Each command of a block, and in a `console` block the answer that is shown for it.
fn commands(language: &str, block: &str) -> Vec<(String, Option<Value>)> {
    let mut commands = Vec::new();
    for line in block.replace("\\\n", " ").lines().map(str::trim) {
        match if language == "console" { line.strip_prefix("$ ") } else { Some(line) } {
            Some(line) if line.is_empty() || line.starts_with('#') => {}
            Some(line) => commands.push((line.split("  #").next().unwrap().trim().to_owned(), None)),
            None => commands.last_mut().unwrap().1 = Some(serde_json::from_str(line).expect(line)),
        }
    }
    commands
}

/// Returns how many commands it ran.
async fn follow(name: &str, page: &str) -> usize {
    let own_policy = blocks(page).find(|block| block.0 == "yaml" && WITH_OWN_POLICY.contains(&name));
    let (mut stage, mut count) = (None, 0);
    let shell = blocks(page).filter(|block| matches!(block.0, "sh" | "console"));
    for (command, shown) in shell.flat_map(|(language, block)| commands(language, block)) {
        let command = command
            .replace("target/release/tidegate ", "tidegate ")
            .replace("kubectl logs deploy/ingress |", "cat access.log |");
        if NOT_RUN.iter().any(|(start, _)| command.starts_with(start)) {
            let program = command.split(' ').next().unwrap();
            assert!(
                !program.contains('/') || in_repository(program).exists(),
                "{name}: there is no {program}"
            );
            continue;
        }
        assert!(RUN.iter().any(|start| command.starts_with(start)), "{name}: no way to run `{command}`");
        let stage = match &mut stage {
            Some(stage) => stage,
            None => stage.insert(Stage::set(name, page, own_policy.map(|block| block.1)).await),
        };
        let output = stage.run(&command).await;
        if let Some(mut shown) = shown {
            let answer: Value = serde_json::from_str(&output).unwrap();
            if let Some((shown, real)) = shown.get_mut("reservation").zip(answer.get("reservation")) {
                stage.replace(shown.as_str().unwrap(), real.as_str().unwrap());
                *shown = real.clone();
            }
            assert_eq!(answer, shown, "{name}: {command}");
        }
        count += 1;
    }
    count
}

#[tokio::test]
async fn every_command_shown_works() {
    let mut count = 0;
    for (name, page) in pages() {
        count += follow(&name, &page).await;
    }
    assert!(count > 25, "only {count} commands were found");
}

#[tokio::test]
async fn every_other_block_is_data_or_a_doc_test() {
    for (name, page) in pages() {
        for (language, _) in blocks(&page).filter(|block| !matches!(block.0, "sh" | "console")) {
            if language == "rust" {
                let (inclusion, crates) =
                    (format!(r#"doc = include_str!(".*/{name}")"#), in_repository("crates"));
                let search =
                    run("grep", &["-rq", "--include=*.rs", &inclusion, crates.to_str().unwrap()]).await;
                assert!(search.status.success(), "no crate compiles {name} as a doc test");
            } else {
                assert!(DATA.contains(&language), "{name}: no test knows a block of `{language}`");
            }
        }
    }
}
