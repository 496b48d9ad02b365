//! How much memory a batch holds.

use std::collections::HashMap;

use arrow::array::{ArrayData, RecordBatch};

/// The bytes allocated for a batch, counting each allocation once. All-NULL columns share an allocation, as do the
/// columns read back from a spill.
pub(super) fn memory_of(batch: &RecordBatch) -> usize {
    let mut capacities = HashMap::new();
    let mut arrays: Vec<ArrayData> = batch.columns().iter().map(|column| column.to_data()).collect();
    while let Some(array) = arrays.pop() {
        for buffer in array.buffers().iter().chain(array.nulls().map(|nulls| nulls.buffer())) {
            capacities.insert(buffer.data_ptr(), buffer.capacity());
        }
        arrays.extend_from_slice(array.child_data());
    }
    capacities.values().sum()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{ArrayRef, Int64Array};

    use super::*;

    #[test]
    fn columns_that_share_a_buffer_count_it_once() {
        let numbers = || Arc::new(Int64Array::from(vec![7; 1000])) as ArrayRef;
        let shared = numbers();
        let columns = [("a", shared.slice(0, 10)), ("b", shared.slice(500, 10)), ("c", numbers().slice(0, 10))];
        assert_eq!(memory_of(&RecordBatch::try_from_iter(columns).unwrap()), 2 * 8000);
    }
}
