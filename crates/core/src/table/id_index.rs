//! A checkpoint's transaction ids. There can be millions, so they stay in sorted columns.

use arrow::array::{Array, AsArray, Int64Array, StringArray, StructArray};
use arrow::compute::{cast, sort_to_indices, take};
use arrow::datatypes::{DataType, Int64Type};
use arrow::error::ArrowError;

#[derive(Debug, Clone, Copy)]
pub(super) struct StoredId<'a> {
    pub name: &'a str,
    pub value: i64,
    pub last_updated: Option<i64>,
}

/// A block of ids, sorted by name.
#[derive(Debug)]
struct Block {
    names: StringArray,
    values: Int64Array,
    last_updated: Int64Array,
}

/// All of a checkpoint's ids. Each block's names sort before the next block's.
#[derive(Debug, Default)]
pub(super) struct IdIndex {
    blocks: Vec<Block>,
}

impl Block {
    fn new(txns: &StructArray) -> Result<Self, ArrowError> {
        let column = |name: &str, kind| match txns.column_by_name(name) {
            Some(column) => cast(column, &kind),
            None => Ok(arrow::array::new_null_array(&kind, txns.len())),
        };
        Ok(Self {
            names: column("appId", DataType::Utf8)?.as_string().clone(),
            values: column("version", DataType::Int64)?.as_primitive::<Int64Type>().clone(),
            last_updated: column("lastUpdated", DataType::Int64)?.as_primitive::<Int64Type>().clone(),
        })
    }

    /// The first row whose name is not before this one.
    fn position_of(&self, name: &str) -> usize {
        let (mut low, mut high) = (0, self.names.len());
        while low < high {
            let middle = low.midpoint(high);
            if self.names.value(middle) < name {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        low
    }

    fn get(&self, row: usize) -> StoredId<'_> {
        let last_updated = self.last_updated.is_valid(row).then(|| self.last_updated.value(row));
        StoredId { name: self.names.value(row), value: self.values.value(row), last_updated }
    }
}

impl IdIndex {
    /// From a checkpoint's `txn` column, without its NULLs.
    pub(super) fn new(mut txns: Vec<StructArray>) -> Result<Self, ArrowError> {
        txns.retain(|some| !some.is_empty());
        let index = Self { blocks: txns.iter().map(Block::new).collect::<Result<_, _>>()? };
        if index.iter_from("").is_sorted_by_key(|id| id.name) {
            return Ok(index);
        }
        let all = arrow::compute::concat(&txns.iter().map(|some| some as &dyn Array).collect::<Vec<_>>())?;
        let order = sort_to_indices(&Block::new(all.as_struct())?.names, None, None)?;
        Ok(Self { blocks: vec![Block::new(take(&all, &order, None)?.as_struct())?] })
    }

    /// The ids from this name on.
    pub(super) fn iter_from<'a>(&'a self, name: &str) -> impl Iterator<Item = StoredId<'a>> + use<'a> {
        let first = self.blocks.partition_point(|block| block.names.value(block.names.len() - 1) < name);
        let mut start = self.blocks.get(first).map_or(0, |block| block.position_of(name));
        self.blocks[first..]
            .iter()
            .flat_map(move |block| (std::mem::take(&mut start)..block.names.len()).map(|row| block.get(row)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::sync::Arc;

    use arrow::array::ArrayRef;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn it_finds_what_a_sorted_set_does_in_whatever_order_it_was_stored() {
        let mut rng = StdRng::seed_from_u64(1);
        for is_sorted in [true, false].repeat(20) {
            let names: BTreeSet<String> =
                (0..rng.random_range(0..40)).map(|_| rng.random_range(0..99).to_string()).collect();
            let mut stored = Vec::from_iter(names.iter().map(String::as_str));
            if !is_sorted {
                stored.shuffle(&mut rng);
            }
            let block = |some: &[&str]| {
                StructArray::try_from(vec![("appId", Arc::new(StringArray::from(some.to_vec())) as ArrayRef)])
            };
            let index = IdIndex::new(stored.chunks(7).map(|some| block(some).unwrap()).collect()).unwrap();
            for name in (0..100).map(|number| number.to_string()) {
                assert_eq!(
                    Vec::from_iter(index.iter_from(&name).map(|id| id.name)),
                    Vec::from_iter(names.range(name.clone()..).map(String::as_str))
                );
            }
        }
    }
}
