//! Cutting bytes into records: container detection, JSON Lines, printed JSON, arrays and CSV.
#![no_main]
#![allow(dead_code, unused_imports, unused_macros, reason = "only part of each included module is fuzzed")]

#[path = "../../src/error.rs"]
mod error;
#[path = "../../src/event/mod.rs"]
mod event;
#[path = "../../src/json/mod.rs"]
mod json;
#[path = "../../src/secret/mod.rs"]
mod secret;
#[path = "../../src/text.rs"]
mod text;
#[path = "../../src/time/mod.rs"]
mod time;

#[path = "../../src/ingest"]
mod ingest {
    mod artifact;
    mod cells;
    mod compression;
    pub mod container;
    mod csv;
    mod documents;
    mod record;
    mod tabular;
    mod text;
}

use ingest::container::{Chunk, Container, Content};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    // Parquet is another crate's parser.
    if bytes.starts_with(b"PAR1") {
        return;
    }
    let input = Content::Bytes(Box::new(std::io::Cursor::new(bytes.to_vec())));
    let Ok(mut container) = Container::open(input, &|names| names.iter().any(|name| name == "a")) else {
        return;
    };
    let mut chunk = Chunk::default();
    while let Ok(true) = container.next(&mut chunk) {
        let Chunk::Text(text) = &chunk else { continue };
        let _ = text.records(|line, _, json| {
            assert!(line > 0);
            let _ = json.map(json::Value::parse);
            Ok::<_, ()>(())
        });
    }
});
