//! Finding the addresses that share a database, whose usage would otherwise be counted twice.

use anyhow::{Context, bail};

use crate::admin::Marks;
use crate::cli::admin_client::{Node, STRANGER};
use crate::cli::output::note;

pub(super) async fn one_node_each(nodes: Vec<Node>, are_separate: bool) -> anyhow::Result<Vec<Node>> {
    if nodes.len() == 1 {
        return Ok(nodes);
    }
    let mut kept: Vec<(Node, Marks)> = Vec::new();
    for node in nodes {
        let marks: Marks = serde_json::from_value(node.get("/v1/database").await?).context(STRANGER)?;
        match kept.iter().find_map(|(other, its)| Some((&other.url, likeness(&marks, its, are_separate)?))) {
            Some((other, Likeness::Same)) => {
                note(&format!(
                    "{other} and {} share a database, which is counted once; if one has a copy of it, add --separate",
                    node.url
                ));
            }
            Some((other, Likeness::Copy)) => bail!(
                "{other} and {} have copies of one database, with any usage from before the copy in both; \
                name only one of them, or add --separate to add them",
                node.url
            ),
            None => kept.push((node, marks)),
        }
    }
    Ok(kept.into_iter().map(|(node, _)| node).collect())
}

#[derive(Debug, PartialEq)]
enum Likeness {
    Same,
    Copy,
}

fn likeness(a: &Marks, b: &Marks, are_separate: bool) -> Option<Likeness> {
    match () {
        () if a.node == b.node => Some(Likeness::Same),
        () if are_separate || a.database != b.database => None,
        () if a.shared && b.shared => Some(Likeness::Same),
        () => Some(Likeness::Copy),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_id_is_one_database_unless_it_cannot_be_shared() {
        let marks = |node: &str, id: &str, shared| Marks { node: node.into(), database: id.into(), shared };
        for (id, shared, expected) in [
            ("a", true, Some(Likeness::Same)),
            ("a", false, Some(Likeness::Copy)),
            ("b", true, None),
            ("b", false, None),
        ] {
            let (a, b) = (marks("1", "a", shared), marks("2", id, shared));
            assert_eq!(likeness(&a, &b, false), expected);
            assert_eq!((likeness(&a, &b, true), likeness(&a, &a, true)), (None, Some(Likeness::Same)));
        }
    }
}
