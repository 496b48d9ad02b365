//! Following lineage from trouble to its cause, and from a resource to what waits on it. No I/O.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::trouble::Troubles;
use crate::declared::Declarations;
use crate::facts::key::ResourceKey;
use crate::health::incident::TroubleKind;
use crate::health::lineage;
use crate::health::summary::Summary;
use crate::tools;

/// Trouble last seen this long ago is not the cause of new trouble. The limit is longer than a weekly job's interval.
const MAX_CAUSE_AGE: Duration = Duration::from_hours(8 * 24);

#[derive(Default)]
pub(super) struct Graph {
    nodes: Vec<Node>,
    positions: HashMap<ResourceKey, usize>,
}

/// Each list holds the positions of other nodes.
#[derive(Default)]
struct Node {
    key: ResourceKey,
    upstream: Vec<usize>,
    downstream: Vec<usize>,
    /// The downstream nodes that test this one.
    tests: Vec<usize>,
    /// A job's tasks, and in `parent`, a task's job.
    tasks: Vec<usize>,
    parent: Option<usize>,
}

/// A node that a search has reached.
struct Reached {
    node: usize,
    steps: usize,
    /// The position, in the search's results, of the node that led here.
    from: Option<usize>,
}

impl Graph {
    pub(crate) fn new(summaries: &BTreeMap<ResourceKey, Summary>, declarations: &Declarations) -> Self {
        let mut graph = Self::default();
        for edge in lineage::edges(summaries, declarations) {
            let (upstream, downstream) = (graph.add(&edge.upstream), graph.add(&edge.downstream));
            graph.nodes[downstream].upstream.push(upstream);
            graph.nodes[upstream].downstream.push(downstream);
            if tools::is_test(&edge.downstream) {
                graph.nodes[upstream].tests.push(downstream);
            }
        }
        for (key, summary) in summaries {
            if let Some(parent) = summary.parent() {
                let (task, parent) = (graph.add(key), graph.add(&tools::job(key, parent)));
                graph.nodes[task].parent = Some(parent);
                graph.nodes[parent].tasks.push(task);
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

    /// Breadth-first search: every node that `next` leads to, nearest first, beginning with the resource itself.
    fn search(&self, key: &ResourceKey, next: impl Fn(&Node, &mut Vec<usize>)) -> Vec<Reached> {
        let Some(&start) = self.positions.get(key) else { return Vec::new() };
        let mut waiting = VecDeque::from([Reached { node: start, steps: 0, from: None }]);
        let (mut reached, mut seen, mut neighbours) = (Vec::new(), HashSet::<usize>::from([start]), Vec::new());
        while let Some(current) = waiting.pop_front() {
            next(&self.nodes[current.node], &mut neighbours);
            for node in neighbours.drain(..).filter(|node| seen.insert(*node)) {
                waiting.push_back(Reached { node, steps: current.steps + 1, from: Some(reached.len()) });
            }
            reached.push(current);
        }
        reached
    }

    /// The resources that could have caused this kind of trouble in `key`.
    fn suspects(&self, key: &ResourceKey, kind: TroubleKind) -> Vec<Reached> {
        self.search(key, |node, next| {
            next.extend(&node.upstream);
            match kind {
                // A failed test blocks whatever depends on the tested resource, as in `dbt build`.
                TroubleKind::Blocked if node.key != *key => next.extend(&node.tests),
                // A job fails if one of its tasks does, and a task is late if its job is.
                TroubleKind::Stale => next.extend(node.parent),
                _ => next.extend(&node.tasks),
            }
        })
    }

    /// The furthest upstream resource whose trouble began no later than this one's.
    fn furthest_cause<'a>(&self, key: &ResourceKey, troubles: &Troubles<'a>) -> Option<&'a ResourceKey> {
        let own = troubles.get(key)?;
        let causes = self.suspects(key, own.kind).into_iter().skip(1).filter_map(|reached| {
            let (key, trouble) = troubles.get_key_value(&self.nodes[reached.node].key)?;
            let explains = trouble.began <= own.began && own.began.since(trouble.latest) < MAX_CAUSE_AGE;
            explains.then_some((std::cmp::Reverse(reached.steps), trouble.began, *key))
        });
        causes.min().map(|(_, _, key)| key)
    }

    /// For each resource in trouble, the one where that trouble started, which may be itself.
    pub(super) fn origins<'a>(&self, troubles: &Troubles<'a>) -> BTreeMap<&'a ResourceKey, &'a ResourceKey> {
        let causes: HashMap<&ResourceKey, &ResourceKey> =
            troubles.keys().filter_map(|key| Some((*key, self.furthest_cause(key, troubles)?))).collect();
        let origin = |key: &'a ResourceKey| {
            let mut chain = vec![key];
            while let Some(&cause) = causes.get(chain[chain.len() - 1]) {
                // Every resource on a cycle must choose the same origin.
                if let Some(first) = chain.iter().position(|other| *other == cause) {
                    return chain[first..].iter().copied().min().unwrap_or(cause);
                }
                chain.push(cause);
            }
            chain[chain.len() - 1]
        };
        troubles.keys().map(|key| (*key, origin(key))).collect()
    }

    /// A shortest chain from a cause to a resource, with both ends. `None` if lineage has none.
    pub(crate) fn chain(&self, cause: &ResourceKey, key: &ResourceKey, kind: TroubleKind) -> Option<Vec<&ResourceKey>> {
        let suspects = self.suspects(key, kind);
        let found = suspects.iter().find(|reached| self.nodes[reached.node].key == *cause)?;
        let back = std::iter::successors(Some(found), |reached| Some(&suspects[reached.from?]));
        Some(back.map(|reached| &self.nodes[reached.node].key).collect())
    }

    /// Every resource downstream of `key`, nearest first.
    pub(super) fn waiting_on(&self, key: &ResourceKey) -> Vec<&ResourceKey> {
        let reached = self.search(key, |node, next| next.extend(&node.downstream));
        reached.iter().skip(1).map(|reached| &self.nodes[reached.node].key).collect()
    }
}
