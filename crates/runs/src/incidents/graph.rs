//! Lineage and nesting as a graph, and searches through it. No I/O.

use std::collections::VecDeque;

use hashbrown::{HashMap, HashSet};

use crate::declared::Declarations;
use crate::facts::key::ResourceKey;
use crate::health::summary::SortedSummaries;
use crate::health::{lineage, relations};

#[derive(Default)]
pub(crate) struct Graph {
    pub(super) nodes: Vec<Node>,
    positions: HashMap<ResourceKey, usize>,
}

/// Each list holds the positions of other nodes.
#[derive(Default)]
pub(super) struct Node {
    pub key: ResourceKey,
    pub upstream: Vec<usize>,
    pub downstream: Vec<usize>,
    /// The downstream nodes that test this one, and in `tested` the reverse.
    pub tests: Vec<usize>,
    pub tested: Vec<usize>,
    /// The nodes that run inside this one, and in `parent` the reverse.
    pub children: Vec<usize>,
    pub parent: Option<usize>,
}

/// A node that a search has reached.
pub(super) struct Reached {
    pub node: usize,
    /// The position, in the search's results, of the node that led here.
    pub from: Option<usize>,
}

impl Graph {
    pub(crate) fn new(summaries: &SortedSummaries, declarations: &Declarations) -> Self {
        let mut graph = Self::default();
        for edge in lineage::edges(summaries, declarations) {
            let (upstream, downstream) = (graph.add(&edge.upstream), graph.add(&edge.downstream));
            graph.nodes[downstream].upstream.push(upstream);
            graph.nodes[upstream].downstream.push(downstream);
            if relations::is_test_of(&edge.downstream, &edge.upstream, summaries) {
                graph.nodes[upstream].tests.push(downstream);
                graph.nodes[downstream].tested.push(upstream);
            }
        }
        for (key, summary) in summaries {
            if let Some(parent) = relations::parent(key, summary) {
                let (child, parent) = (graph.add(key), graph.add(&parent));
                graph.nodes[child].parent = Some(parent);
                graph.nodes[parent].children.push(child);
            }
        }
        graph
    }

    fn add(&mut self, key: &ResourceKey) -> usize {
        let position = *self.positions.entry_ref(key).or_insert(self.nodes.len());
        if position == self.nodes.len() {
            self.nodes.push(Node { key: key.clone(), ..Node::default() });
        }
        position
    }

    pub(super) fn position(&self, key: &ResourceKey) -> Option<usize> {
        self.positions.get(key).copied()
    }

    /// Breadth-first search: every node that `next` leads to, nearest first, beginning with the resource itself.
    pub(super) fn search(&self, key: &ResourceKey, mut next: impl FnMut(&Node, &mut Vec<usize>)) -> Vec<Reached> {
        let Some(start) = self.position(key) else { return Vec::new() };
        let mut waiting = VecDeque::from([Reached { node: start, from: None }]);
        let (mut reached, mut seen, mut neighbours) = (Vec::new(), HashSet::<usize>::from([start]), Vec::new());
        while let Some(current) = waiting.pop_front() {
            next(&self.nodes[current.node], &mut neighbours);
            for node in neighbours.drain(..).filter(|node| seen.insert(*node)) {
                waiting.push_back(Reached { node, from: Some(reached.len()) });
            }
            reached.push(current);
        }
        reached
    }

    /// Every resource downstream of `key`, nearest first.
    pub(super) fn waiting_on(&self, key: &ResourceKey) -> Vec<&ResourceKey> {
        let reached = self.search(key, |node, next| next.extend(&node.downstream));
        reached.iter().skip(1).map(|reached| &self.nodes[reached.node].key).collect()
    }

    /// That, and also what `key` tests, what runs inside any of these, and all downstream of those.
    pub(super) fn held_up_by(&self, key: &ResourceKey) -> impl Iterator<Item = &ResourceKey> {
        let reached = self.search(key, |node, next| {
            next.extend(node.tested.iter().filter(|_| node.key == *key).chain(&node.downstream).chain(&node.children));
        });
        reached.into_iter().skip(1).map(|reached| &self.nodes[reached.node].key)
    }

    /// These resources, what runs inside them, everything upstream of those, and the tests of all those, nearest first.
    pub(super) fn with_inputs_and_tests<'a>(&'a self, keys: &'a [ResourceKey]) -> Vec<&'a ResourceKey> {
        let mut seen: HashSet<&ResourceKey> = HashSet::new();
        let mut found: Vec<&ResourceKey> = keys.iter().filter(|key| seen.insert(key)).collect();
        let mut to_visit: VecDeque<usize> = keys.iter().filter_map(|key| self.position(key)).collect();
        for inside in keys.iter().flat_map(|key| self.search(key, |node, next| next.extend(&node.children))) {
            if seen.insert(&self.nodes[inside.node].key) {
                found.push(&self.nodes[inside.node].key);
                to_visit.push_back(inside.node);
            }
        }
        while let Some(node) = to_visit.pop_front().map(|position| &self.nodes[position]) {
            found.extend(node.tests.iter().map(|test| &self.nodes[*test].key).filter(|key| seen.insert(key)));
            for &input in node.upstream.iter().filter(|input| seen.insert(&self.nodes[**input].key)) {
                found.push(&self.nodes[input].key);
                to_visit.push_back(input);
            }
        }
        found
    }

    /// For each resource that is downstream of one of `sources` or inside it, the first such source.
    pub(crate) fn first_above<'a, T: Copy>(
        &self,
        sources: impl Iterator<Item = (&'a ResourceKey, T)>,
    ) -> HashMap<&ResourceKey, T> {
        let mut found = HashMap::new();
        for (source, value) in sources {
            let mut to_visit = Vec::from_iter(self.position(source));
            while let Some(node) = to_visit.pop().map(|position| &self.nodes[position]) {
                let below = node.downstream.iter().chain(&node.children);
                to_visit.extend(below.filter(|next| found.try_insert(&self.nodes[**next].key, value).is_ok()));
            }
        }
        found
    }

    /// The resource furthest upstream or outside that `key` waits on. `is_awaited` says whether one is waited on, and
    /// gives `None` of one that never runs. What is running waits only on what is running inside it.
    pub(crate) fn furthest_awaited(
        &self,
        key: &ResourceKey,
        is_awaited: impl Fn(&ResourceKey) -> Option<bool>,
        is_running: impl Fn(&ResourceKey) -> bool,
    ) -> Option<&ResourceKey> {
        let start = self.position(key)?;
        let (mut furthest, mut seen, mut to_visit) = (None, HashSet::<usize>::from([start]), vec![start]);
        while let Some(node) = to_visit.pop().map(|position| &self.nodes[position]) {
            for &next in node.upstream.iter().chain(&node.parent).filter(|next| seen.insert(**next)) {
                match is_awaited(&self.nodes[next].key) {
                    Some(true) if is_running(&self.nodes[next].key) => {
                        let inside = |outer: &usize| {
                            self.nodes[*outer].children.iter().copied().find(|it| is_running(&self.nodes[*it].key))
                        };
                        let innermost = std::iter::successors(Some(next), inside).take(self.nodes.len()).last()?;
                        return Some(&self.nodes[innermost].key);
                    }
                    Some(true) => {
                        (furthest, to_visit) = (Some(&self.nodes[next].key), vec![next]);
                        break;
                    }
                    Some(false) => {}
                    None => to_visit.push(next),
                }
            }
        }
        furthest
    }
}
