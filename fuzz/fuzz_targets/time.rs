//! Any text is read or refused without a panic, and RFC 3339 is read as `chrono` reads it.
#![no_main]

use runlog_core::time;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for order in [None, Some(time::DateOrder::Dmy), Some(time::DateOrder::Mdy)] {
        let Ok(parsed) = time::parse(text, order) else { continue };
        assert_eq!(time::parse(&parsed.rfc3339(), None), Ok(parsed));
        assert!(
            chrono::DateTime::parse_from_rfc3339(text)
                .ok()
                .is_none_or(|time| time.timestamp_micros() == parsed.micros())
        );
    }
});
