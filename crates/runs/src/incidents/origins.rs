//! Which trouble follows from which. The work is linear in the size of the graph. No I/O.
//!
//! Each trouble spreads down the graph, the earliest first, and explains the trouble that it reaches if that began no
//! earlier. It stops where earlier trouble has been.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use itertools::Itertools;
use runlog_core::time::{DAY, Timestamp};

use super::graph::{Graph, Node};
use super::trouble::{Trouble, Troubles};
use crate::facts::key::ResourceKey;
use crate::health::incident::TroubleKind;

/// Trouble last seen this long ago is not the cause of new trouble. The limit is longer than a weekly job's interval.
pub(crate) const MAX_CAUSE_AGE: Duration = Duration::from_hours(8 * 24);

/// How a kind of trouble can be reached from its cause.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Route {
    /// A failed test also blocks whatever depends on the tested resource, as in `dbt build`.
    ThroughTests,
    /// A resource is also late if the one that it runs inside is.
    ThroughParents,
    Lineage,
}

impl Route {
    fn to(kind: TroubleKind) -> Option<Self> {
        match kind {
            TroubleKind::Backfill => None,
            TroubleKind::Blocked => Some(Self::ThroughTests),
            TroubleKind::Stale | TroubleKind::Late => Some(Self::ThroughParents),
            TroubleKind::Failing | TroubleKind::Stuck | TroubleKind::Firing | TroubleKind::Anomaly => {
                Some(Self::Lineage)
            }
        }
    }

    fn starts_at(self, kind: TroubleKind) -> bool {
        match self {
            Self::ThroughTests => matches!(kind, TroubleKind::Failing | TroubleKind::Blocked),
            Self::ThroughParents | Self::Lineage => kind != TroubleKind::Backfill,
        }
    }

    fn down(self, node: &Node) -> impl Iterator<Item = &usize> {
        let also: &[usize] = match self {
            Self::ThroughTests => &node.tested,
            Self::ThroughParents => &node.children,
            Self::Lineage => &[],
        };
        node.downstream.iter().chain(also)
    }

    fn up(self, node: &Node) -> impl Iterator<Item = &usize> {
        let also: &[usize] = match self {
            Self::ThroughTests => &node.tests,
            Self::ThroughParents => node.parent.as_slice(),
            Self::Lineage => &[],
        };
        node.upstream.iter().chain(also)
    }
}

/// For each trouble, by its number, the one that explains it, or else itself.
struct Causes(Vec<usize>);

impl Causes {
    fn origin(&mut self, mut trouble: usize) -> usize {
        while self.0[trouble] != trouble {
            self.0[trouble] = self.0[self.0[trouble]];
            trouble = self.0[trouble];
        }
        trouble
    }

    /// Does nothing if `effect` has a cause already, or if that would make a cycle.
    fn explain(&mut self, effect: usize, cause: usize) {
        if self.0[effect] == effect && self.origin(cause) != effect {
            self.0[effect] = cause;
        }
    }
}

/// For each resource in trouble, the one where that trouble started, which may be itself.
pub(super) fn origins<'a>(graph: &Graph, troubles: &Troubles<'a>) -> BTreeMap<&'a ResourceKey, &'a ResourceKey> {
    let in_order: Vec<(&ResourceKey, &Trouble<'_>)> = troubles
        .iter()
        .map(|(key, trouble)| (*key, trouble))
        .sorted_by_key(|(_, trouble)| trouble.explains_from)
        .collect();
    let numbers: HashMap<&ResourceKey, usize> = in_order.iter().map(|(key, _)| *key).zip(0..).collect();
    let mut causes = Causes((0..in_order.len()).collect());
    for (effect, (_, trouble)) in in_order.iter().enumerate() {
        if let Some(&cause) = trouble.due_to.and_then(|key| numbers.get(key)) {
            causes.explain(effect, cause);
        }
    }

    let trouble_at: Vec<Option<usize>> = graph.nodes.iter().map(|node| numbers.get(&node.key).copied()).collect();
    for route in [Route::Lineage, Route::ThroughTests, Route::ThroughParents] {
        // For each node, when the trouble that has spread from it was last seen. Much newer trouble spreads again, since
        // the older may be too old to explain anything.
        let mut spread: Vec<Option<Timestamp>> = vec![None; graph.nodes.len()];
        for (cause, (key, source)) in in_order.iter().enumerate().filter(|(_, (_, it))| route.starts_at(it.kind)) {
            let mut to_visit = Vec::from_iter(graph.position(key));
            while let Some(node) = to_visit.pop() {
                if let Some(effect) = trouble_at[node].filter(|effect| explains(source, in_order[*effect].1, route)) {
                    causes.explain(effect, cause);
                }
                if spread[node].is_none_or(|latest| latest + DAY < source.latest) {
                    spread[node] = Some(source.latest);
                    to_visit.extend(route.down(&graph.nodes[node]));
                }
            }
        }
    }
    in_order.iter().enumerate().map(|(number, (key, _))| (*key, in_order[causes.origin(number)].0)).collect()
}

fn explains(cause: &Trouble<'_>, effect: &Trouble<'_>, route: Route) -> bool {
    Route::to(effect.kind) == Some(route)
        && cause.explains_from <= effect.began
        && effect.began.since(cause.latest) < MAX_CAUSE_AGE
}

/// A shortest chain from a cause to a resource, with both ends. `None` if there is none.
pub(super) fn chain<'a>(
    graph: &'a Graph,
    troubles: &Troubles<'a>,
    cause: &ResourceKey,
    key: &'a ResourceKey,
) -> Option<Vec<&'a ResourceKey>> {
    // What is inside a run may be in no lineage.
    let inwards = std::iter::successors(Some(key), |outer| troubles.get(outer)?.due_to).take(troubles.len() + 1);
    let mut inwards: Vec<&ResourceKey> = inwards.unique().collect();
    let mut chain = Vec::new();
    if let Some(position) = inwards.iter().position(|inner| *inner == cause) {
        inwards.truncate(position + 1);
    } else {
        let innermost = inwards.pop()?;
        let route = troubles.get(innermost).and_then(|trouble| Route::to(trouble.kind)).unwrap_or(Route::Lineage);
        let reached = graph.search(innermost, |node, next| {
            next.extend(route.up(node));
            next.extend(troubles.get(&node.key).and_then(|trouble| graph.position(trouble.due_to?)));
        });
        let found = reached.iter().find(|reached| graph.nodes[reached.node].key == *cause)?;
        let back = std::iter::successors(Some(found), |step| Some(&reached[step.from?]));
        chain.extend(back.map(|step| &graph.nodes[step.node].key));
    }
    chain.extend(inwards.into_iter().rev());
    Some(chain)
}
