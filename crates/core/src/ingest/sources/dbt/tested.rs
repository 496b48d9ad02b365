//! The table and column that each dbt test checks. Only the manifest has them, so they are remembered for the results
//! that follow in the same append.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use crate::task::lock;

#[derive(Debug, Clone)]
pub(super) struct Tested {
    pub table: String,
    pub column: Option<String>,
}

/// What each test checks, by the test's id.
#[derive(Debug, Clone, Default)]
pub struct Tests {
    known: Arc<Mutex<HashMap<String, Tested>>>,
}

impl Tests {
    pub(super) fn remember(&self, test: &str, tested: Tested) {
        lock(&self.known).insert(test.to_owned(), tested);
    }

    pub(super) fn get(&self, test: &str) -> Option<Tested> {
        lock(&self.known).get(test).cloned()
    }
}
