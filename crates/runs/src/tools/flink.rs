//! Flink's OpenLineage listener.

/// Its `producer` is `https://github.com/OpenLineage/OpenLineage/tree/VERSION/integration/flink`.
pub(super) fn is_producer(producer: &str) -> bool {
    producer.contains("/integration/flink")
}
