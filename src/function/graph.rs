//! How functions chain through topics.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet, VecDeque};

use serde::{Deserialize, Serialize};

use super::{Function, FunctionName, Input};
use crate::wire::TopicName;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EdgeKind {
    Input,
    Output,
    /// Seen in a call to the context's publish.
    Published,
    DeadLetter,
    Log,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Edge {
    pub function: FunctionName,
    pub kind: EdgeKind,
    /// Never a partition. A pattern appears as itself, and as each topic of the graph that it matches.
    pub topic: TopicName,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Graph {
    pub edges: Vec<Edge>,
    /// Each lists functions that feed the next, and the last feeds the first.
    pub cycles: Vec<Vec<FunctionName>>,
}

type Successors<'a> = BTreeMap<&'a FunctionName, BTreeSet<&'a FunctionName>>;

impl Graph {
    /// Takes each function with the topics it has published to.
    pub fn new<'a>(functions: impl IntoIterator<Item = (&'a Function, Vec<TopicName>)>) -> Self {
        let mut edges = BTreeSet::new();
        let mut patterns = Vec::new();
        for (Function { name, config, .. }, published) in functions {
            let inputs = config.input_topics();
            let dead_letters = inputs.iter().map(Some).chain(config.patterns().map(|_| None));
            let mut add = |kind, topics: Vec<TopicName>| {
                edges.extend(topics.iter().map(|topic| Edge { function: name.clone(), kind, topic: topic.base() }));
            };
            add(EdgeKind::Input, config.specs().filter_map(|(input, _)| input.parse().ok()).collect());
            add(EdgeKind::Output, config.output_topic().into_iter().collect());
            add(EdgeKind::Published, published);
            add(EdgeKind::DeadLetter, dead_letters.filter_map(|input| config.dead_letter_topic(input)).collect());
            add(EdgeKind::Log, config.log_topic().into_iter().collect());
            let parsed = config.parsed_inputs().unwrap_or_default().into_iter();
            patterns.extend(parsed.filter(|input| matches!(input, Input::Pattern(_))).map(|input| (name, input)));
        }
        let written: BTreeSet<TopicName> =
            edges.iter().filter(|edge| edge.kind != EdgeKind::Input).map(|edge| edge.topic.clone()).collect();
        for (name, pattern) in patterns {
            let matched = written.iter().filter(|topic| pattern.covers(topic)).cloned();
            edges.extend(matched.map(|topic| Edge { function: name.clone(), kind: EdgeKind::Input, topic }));
        }
        let mut graph = Self { edges: edges.into_iter().collect(), cycles: Vec::new() };
        graph.cycles = graph.find_cycles();
        graph
    }

    /// The shortest cycle that starts at `name`.
    pub fn cycle_through(&self, name: &FunctionName) -> Option<Vec<FunctionName>> {
        shortest_cycle(&self.successors(), name)
    }

    fn successors(&self) -> Successors<'_> {
        let (inputs, writes): (Vec<_>, Vec<_>) = self.edges.iter().partition(|edge| edge.kind == EdgeKind::Input);
        let mut readers: HashMap<&TopicName, Vec<&FunctionName>> = HashMap::new();
        for edge in inputs {
            readers.entry(&edge.topic).or_default().push(&edge.function);
        }
        let mut successors = Successors::new();
        for edge in writes {
            successors.entry(&edge.function).or_default().extend(readers.get(&edge.topic).into_iter().flatten());
        }
        successors
    }

    /// Enough cycles to name every function that is in one.
    fn find_cycles(&self) -> Vec<Vec<FunctionName>> {
        let successors = self.successors();
        // Peeling off what nothing feeds leaves only the cycles and what follows them.
        let mut feeders: HashMap<&FunctionName, usize> = HashMap::new();
        successors.values().flatten().for_each(|name| *feeders.entry(name).or_default() += 1);
        let mut unfed: Vec<_> = successors.keys().copied().filter(|name| !feeders.contains_key(name)).collect();
        while let Some(name) = unfed.pop() {
            for next in successors.get(name).into_iter().flatten() {
                if *feeders.entry(next).and_modify(|count| *count -= 1).or_default() == 0 {
                    unfed.push(next);
                }
            }
        }
        let mut named = HashSet::new();
        let mut cycles = Vec::new();
        for &name in successors.keys().filter(|name| feeders.get(*name).is_some_and(|&count| count > 0)) {
            if !named.contains(name)
                && let Some(cycle) = shortest_cycle(&successors, name)
            {
                named.extend(cycle.iter().cloned());
                cycles.push(cycle);
            }
        }
        cycles
    }
}

fn shortest_cycle<'a>(successors: &Successors<'a>, start: &'a FunctionName) -> Option<Vec<FunctionName>> {
    let mut reached_from = HashMap::new();
    let mut queue = VecDeque::from([start]);
    while let Some(name) = queue.pop_front() {
        for &next in successors.get(name).into_iter().flatten() {
            if next == start {
                let back = std::iter::successors(Some(name), |name| reached_from.get(name).copied());
                let mut cycle: Vec<_> = back.cloned().collect();
                cycle.reverse();
                return Some(cycle);
            }
            if let Entry::Vacant(slot) = reached_from.entry(next) {
                slot.insert(name);
                queue.push_back(next);
            }
        }
    }
    None
}
