//! What the documentation shows: its policies and its commands.

mod commands;
mod policies;
mod stage;

use std::fs;
use std::path::{Path, PathBuf};

pub(crate) fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

/// The name, such as `docs/policy.md`, and the text of each file in `folder` that ends with `ending`.
fn files(folder: &str, ending: &str) -> Vec<(String, String)> {
    let names = fs::read_dir(in_repository(folder)).unwrap().map(|entry| entry.unwrap().file_name());
    let names =
        names.map(|name| format!("{folder}/{}", name.display())).filter(|name| name.ends_with(ending));
    names.map(|name| (name.clone(), fs::read_to_string(in_repository(&name)).unwrap())).collect()
}

fn pages() -> Vec<(String, String)> {
    let readme = ("README.md".to_owned(), fs::read_to_string(in_repository("README.md")).unwrap());
    [vec![readme], files("docs", ".md"), files("examples", ".md")].concat()
}

/// The language and the text of each fenced block.
fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}
