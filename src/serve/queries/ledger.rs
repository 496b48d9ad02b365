//! What the running queries are using, and which of them is ended when that is too much.

use std::collections::BTreeMap;

use crate::serve::viewer::Viewer;

/// The bytes of one resource that each running query has, by the query's number.
pub(super) struct Ledger {
    limit: u64,
    entries: BTreeMap<u64, Entry>,
}

struct Entry {
    caller: Option<String>,
    /// For all the caller's queries.
    share: u64,
    used: u64,
}

impl Ledger {
    pub(super) fn new(limit: u64) -> Self {
        Self { limit, entries: BTreeMap::new() }
    }

    pub(super) fn limit(&self) -> u64 {
        self.limit
    }

    pub(super) fn record(&mut self, query: u64, viewer: &Viewer, used: u64) {
        self.entries
            .insert(query, Entry { caller: viewer.name.clone(), share: self.limit / viewer.parts as u64, used });
    }

    pub(super) fn remove(&mut self, query: u64) {
        self.entries.remove(&query);
    }

    pub(super) fn total(&self) -> u64 {
        self.entries.values().map(|entry| entry.used).sum()
    }

    /// The queries of the same caller as this one, itself included.
    fn beside(&self, entry: &Entry) -> impl Iterator<Item = (&u64, &Entry)> {
        self.entries.iter().filter(|(_, other)| other.caller == entry.caller)
    }

    fn used_by_caller(&self, entry: &Entry) -> u64 {
        self.beside(entry).map(|(_, other)| other.used).sum()
    }

    /// Whether the query must end: it is its caller's largest, and the caller is past its share, or has the most
    /// when all together are past the limit. So no caller loses a query to one that uses more.
    pub(super) fn must_end(&self, query: u64) -> bool {
        let Some(entry) = self.entries.get(&query) else { return false };
        let largest = self.beside(entry).max_by_key(|(_, other)| other.used).map(|(number, _)| *number);
        let has_most = || {
            let heaviest = self.entries.values().max_by_key(|other| self.used_by_caller(other));
            heaviest.is_some_and(|heaviest| heaviest.caller == entry.caller)
        };
        largest == Some(query)
            && (self.used_by_caller(entry) > entry.share || (self.total() > self.limit && has_most()))
    }

    /// The query's part of `bytes`, if they were dealt out evenly among the running queries and within each share.
    pub(super) fn even_part(&self, query: u64, viewer: &Viewer, bytes: u64) -> u64 {
        let own = self.entries.get(&query).map_or(1, |entry| self.beside(entry).count());
        bytes / (own * viewer.parts).max(self.entries.len()) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn viewer(name: &str) -> Viewer {
        Viewer { name: Some(name.to_owned()), destinations: None, parts: if name == "admin" { 1 } else { 2 } }
    }

    fn ledger(queries: &[(&str, u64)]) -> Ledger {
        let mut ledger = Ledger::new(100);
        for (number, (name, used)) in (0..).zip(queries) {
            ledger.record(number, &viewer(name), *used);
        }
        ledger
    }

    #[test]
    fn the_largest_query_of_the_caller_at_fault_ends() {
        let ended = |queries: &[(&str, u64)]| {
            let ledger = ledger(queries);
            Vec::from_iter((0..queries.len() as u64).filter(|query| ledger.must_end(*query)))
        };
        assert!(ended(&[("a", 50), ("b", 50)]).is_empty());
        assert!(ended(&[("admin", 100)]).is_empty());
        assert_eq!(ended(&[("a", 51), ("b", 10)]), [0]);
        assert_eq!(ended(&[("a", 20), ("a", 31), ("b", 45)]), [1]);
        assert_eq!(ended(&[("a", 30), ("a", 30)]), [1]);
        assert_eq!(ended(&[("admin", 70), ("a", 40)]), [0]);
        assert_eq!(ended(&[("a", 21), ("a", 20), ("b", 35), ("c", 30)]), [0]);
    }

    #[test]
    fn a_query_spills_sooner_beside_others() {
        let part = |queries: &[(&str, u64)]| ledger(queries).even_part(0, &viewer(queries[0].0), 120);
        assert_eq!(part(&[("admin", 0)]), 120);
        assert_eq!(part(&[("a", 0), ("b", 0)]), 60);
        assert_eq!(part(&[("a", 0), ("a", 0)]), 30);
        assert_eq!(part(&[("a", 0), ("b", 0), ("c", 0)]), 40);
    }
}
