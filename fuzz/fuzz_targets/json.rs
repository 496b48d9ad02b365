//! The scanner against `serde_json`, and shape prediction and paths against the scanner.
#![no_main]

use runlog_core::json::Value;
use runlog_core::json::path::{self, Finder, Step};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let steps = text.lines().next().and_then(path::parse).unwrap_or(vec![Step::Key("a".to_owned())]);
    let mut finder = Finder::new(steps.clone());
    for line in text.lines().chain(text.lines()) {
        match (Value::parse(line), serde_json::from_str::<serde_json::Value>(line)) {
            (Ok(ours), Ok(theirs)) => {
                assert_eq!(serde_json::from_str::<serde_json::Value>(&ours.json()).unwrap(), theirs);
                assert!(theirs.as_str().is_none_or(|text| ours.text() == text));
                assert!(theirs.as_i64().is_none_or(|number| ours.whole_number() == Some(number)));
            }
            // We keep numbers that no float can hold, and allow one more level of nesting.
            (Ok(_), Err(error)) => {
                assert!(["out of range", "recursion"].iter().any(|why| error.to_string().contains(why)))
            }
            (Err(_), theirs) => assert!(theirs.is_err()),
        }
        let describe = |value: Value<'_>| (value.kind(), value.raw().to_owned(), value.text().into_owned());
        assert_eq!(finder.find(line).map(describe), path::find(line, &steps).map(describe));
    }
});
