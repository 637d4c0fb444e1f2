//! Lays the graph of topics and functions out as a tree, a node to a row.

use std::collections::{BTreeMap, BTreeSet};

use crate::control::functions::{EdgeKind, FunctionName, Graph};
use crate::wire::TopicName;

/// Deeper rows are indented no further.
const DEEPEST: usize = 12;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Node<'a> {
    Topic(&'a TopicName),
    Function(&'a FunctionName),
}

pub struct Branch<'a> {
    pub node: Node<'a>,
    pub parent: Option<Node<'a>>,
    /// How its parent reaches it.
    pub kind: EdgeKind,
    /// The lines to its left.
    pub stem: String,
    /// It has a row further up, where what follows it is shown.
    pub repeated: bool,
}

pub fn lay_out(graph: &Graph) -> Vec<Branch<'_>> {
    let mut children: BTreeMap<Node, Vec<(EdgeKind, Node)>> = BTreeMap::new();
    for edge in &graph.edges {
        let (topic, function) = (Node::Topic(&edge.topic), Node::Function(&edge.function));
        let (from, to) = if edge.kind == EdgeKind::Input { (topic, function) } else { (function, topic) };
        children.entry(from).or_default().push((edge.kind, to));
    }
    // Side outputs come before the main one, so that a chain runs straight down.
    children.values_mut().for_each(|children| children.sort_by_key(|(kind, node)| (*kind == EdgeKind::Output, *node)));
    let fed: BTreeSet<Node> = children.values().flatten().map(|(_, node)| *node).collect();
    // A cycle has no source, so any of its nodes that is still unseen starts it.
    let roots = children.keys().filter(|node| !fed.contains(node)).chain(children.keys());

    let (mut rows, mut seen) = (Vec::new(), BTreeSet::new());
    for root in roots {
        let mut pending =
            Vec::from_iter((!seen.contains(root)).then_some((None, EdgeKind::Input, *root, String::new(), "")));
        while let Some((parent, kind, node, trunk, fork)) = pending.pop() {
            let repeated = !seen.insert(node);
            rows.push(Branch { node, parent, kind, stem: format!("{trunk}{fork}"), repeated });
            let grown = match fork {
                _ if trunk.chars().count() >= 2 * DEEPEST => "",
                "├─" => "│ ",
                "└─" => "  ",
                _ => "",
            };
            let next = children.get(&node).filter(|_| !repeated).into_iter().flatten().rev().enumerate();
            pending.extend(next.map(|(from_last, (kind, child))| {
                (Some(node), *kind, *child, format!("{trunk}{grown}"), if from_last == 0 { "└─" } else { "├─" })
            }));
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::functions::Edge;

    #[test]
    fn chains_forks_and_cycles_each_get_their_rows() {
        use EdgeKind::{DeadLetter, Input, Output};
        let edges = [
            ("f", Input, "a"),
            ("f", Output, "b"),
            ("f", DeadLetter, "dead"),
            ("g", Input, "b"),
            ("h", Input, "b"),
            ("loop", Input, "x"),
            ("loop", Output, "x"),
        ];
        let edges = edges.map(|(function, kind, topic)| Edge {
            function: function.parse().unwrap(),
            kind,
            topic: topic.parse().unwrap(),
        });
        let graph = Graph { edges: edges.into(), cycles: Vec::new() };
        let rows: Vec<_> = lay_out(&graph)
            .into_iter()
            .map(|row| match row.node {
                Node::Topic(topic) => row.stem + topic.short(),
                Node::Function(function) => row.stem + &function.name,
            })
            .collect();
        assert_eq!(rows, ["a", "└─f", "  ├─dead", "  └─b", "    ├─g", "    └─h", "x", "└─loop", "  └─x"]);
    }
}
