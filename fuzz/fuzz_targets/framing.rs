//! Cutting bytes into records: container detection, JSON Lines, printed JSON, arrays and CSV.
#![no_main]
#![allow(dead_code, unused_imports, reason = "only part of each included module is fuzzed")]

#[path = "../../src/ingest/container.rs"]
mod container;
#[path = "../../src/ingest/csv.rs"]
mod csv;
#[path = "../../src/ingest/documents.rs"]
mod documents;
#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/json/mod.rs"]
mod json;
#[path = "../../src/ingest/tabular.rs"]
mod tabular;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Parquet is another crate's parser.
    if bytes.starts_with(b"PAR1") {
        return;
    }
    let input = Box::new(std::io::Cursor::new(bytes.to_vec()));
    let Ok(mut container) = container::Container::open(input, &|names| names.iter().any(|name| name == "a")) else {
        return;
    };
    let mut chunk = container::Chunk::default();
    while let Ok(true) = container.next(&mut chunk) {
        let _always_ok = chunk.records(|line, _, json| {
            assert!(line > 0);
            Ok::<_, ()>(drop(json.map(json::Value::parse)))
        });
    }
});
