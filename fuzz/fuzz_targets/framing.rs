//! Cutting bytes into records: container detection, JSON Lines, printed JSON, arrays and CSV.
#![no_main]

use runlog_core::ingest::{Chunk, Container, Content};
use runlog_core::json;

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
