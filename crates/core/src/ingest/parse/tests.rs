//! The fast path against a plain `serde_json` reading, on generated and mutated records.

use std::collections::BTreeMap;

use arrow::array::{Array, ArrayRef};
use arrow::util::display::array_value_to_string;
use rand::prelude::*;
use serde_json::value::RawValue;

use super::*;
use crate::ingest::container::{Container, Content};

/// Every column, or `None` for a refused record.
type Reading = Option<Vec<Option<String>>>;
const COPIED: [&str; 9] = [
    "resource_type",
    "resource_id",
    "resource_name",
    "run_id",
    "error_message",
    "triggered_by",
    "author",
    "message",
    "source_event",
];
const FILLED: [&str; 3] = ["event_id", "destination_id", "source"];
/// A field that no column holds.
const OTHER: &str = "region";

fn column_names() -> Vec<String> {
    let schema = crate::event::schema::input_schema();
    assert_eq!(schema.fields().len(), 22);
    schema.fields().iter().map(|field| field.name().clone()).collect()
}

fn random_json(rng: &mut StdRng, depth: u32, space: &str) -> String {
    let scalars = [
        "0",
        "-1.10",
        "12",
        "1e3",
        "123456789012345678901234567890",
        "true",
        "null",
        r#""""#,
        r#""a \"b\" \\""#,
        r#""注文\u00e9\ud83d\ude00""#,
    ];
    let items =
        |rng: &mut StdRng| (0..rng.random_range(0..3)).map(|_| random_json(rng, depth + 1, space)).collect::<Vec<_>>();
    match rng.random_range(if depth == 0 {
        0..1
    } else if depth < 6 {
        0..6
    } else {
        2..3
    }) {
        0 => {
            let members: Vec<_> = items(rng)
                .iter()
                .zip([["rows", "k\\n"], ["rows_rejected", "duration_ms"]][usize::from(depth == 0 && rng.random())])
                .map(|(value, key)| format!("\"{key}\":{space}{value}"))
                .collect();
            format!("{{{}}}", members.join(&format!(",{space}")))
        }
        1 => format!("[{}]", items(rng).join(&format!("{space},"))),
        _ => (*scalars.choose(rng).unwrap()).to_owned(),
    }
}

/// The optional keys of the records of one input. They are few, so that shapes repeat and are learnt.
fn random_keys(rng: &mut StdRng) -> Vec<&'static str> {
    let keys = [&COPIED[..], &FILLED, &["severity", "status", OTHER]].concat();
    keys.choose_multiple(rng, 3).copied().chain(["metrics", "attributes"]).collect()
}

fn random_line(rng: &mut StdRng, keys: &[&'static str], space: &str) -> Vec<u8> {
    let pick = |rng: &mut StdRng, choices: &[&str]| (*choices.choose(rng).unwrap()).to_owned();
    let mut fields = vec![
        ("occurred_at", pick(rng, &[r#""2026-03-01T00:30:00Z""#, r#""2026-03-01T02:30:00.25+02:00""#])),
        ("event_type", pick(rng, &[r#""x""#, r#"" x""#, r#""run.failed""#])),
    ];
    for &key in keys {
        let value = match key {
            "status" => pick(rng, &[r#""failed""#, r#""Canceled""#, "null"]),
            "severity" => pick(rng, &[r#""info""#, r#""WARN""#, r#""""#]),
            "metrics" | "attributes" => random_json(rng, 0, space),
            _ => random_json(rng, 9, space),
        };
        if rng.random_bool(0.4) {
            fields.push((key, value));
        }
    }
    if rng.random_bool(0.1) {
        fields.shuffle(rng);
    }
    let fields: Vec<_> = fields.iter().map(|(key, value)| format!("\"{key}\":{space}{value}")).collect();
    let mut line = format!("{{{}}}", fields.join(&format!(",{space}"))).into_bytes();
    let (at, byte) = (rng.random_range(1..line.len()), *b"\"\\{}[],: 0e-.\t\x01\xff".choose(rng).unwrap());
    match rng.random_range(0..12) {
        0 => line[at] = byte,
        1 => line.insert(at, byte),
        2 => drop(line.remove(at)),
        3 => line.truncate(at),
        _ => {}
    }
    line
}

fn without_spaces(json: &str) -> String {
    let (mut in_string, mut escaped) = (false, false);
    let keep = |c: &char| {
        let keep = in_string || !c.is_whitespace();
        (in_string, escaped) = (in_string != (*c == '"' && !escaped), in_string && *c == '\\' && !escaped);
        keep
    };
    json.chars().filter(keep).collect()
}

/// The outer `None` is for a valid record whose mutation hit a key or a time, which other tests cover.
fn plain_reading(line: &[u8]) -> Option<Reading> {
    let strings_are_sound = |text: &str| match serde_json::from_str::<serde_json::Value>(text) {
        Err(error) if error.to_string().starts_with("number out of range") => None,
        parsed => Some(parsed.is_ok()),
    };
    let Ok(text) = str::from_utf8(line) else { return Some(None) };
    let (true, Ok(fields)) = (strings_are_sound(text)?, serde_json::from_str::<BTreeMap<String, &RawValue>>(text))
    else {
        return Some(None);
    };
    let raw = |key: &str| fields.get(key).map(|value| value.get()).filter(|json| *json != "null");
    let string = |key: &str| raw(key).map(|json| serde_json::from_str(json).unwrap_or_else(|_| without_spaces(json)));
    let names = column_names();
    let is_ordinary = fields.keys().all(|key| key == OTHER || (names.contains(key) && key != "extra"))
        && ["metrics", "attributes"].iter().all(|key| raw(key).is_none_or(|json| json.starts_with('{')));
    if !is_ordinary {
        return None;
    }
    let occurred_at = match raw("occurred_at")? {
        r#""2026-03-01T00:30:00Z""# => "2026-03-01T00:30:00Z",
        r#""2026-03-01T02:30:00.25+02:00""# => "2026-03-01T00:30:00.250Z",
        _ => return None,
    };
    let (event_type, usual_severity, usual_status) = match raw("event_type")? {
        r#""x""# | r#"" x""# => ("x", "info", None),
        r#""run.failed""# => ("run.failed", "critical", Some("failed")),
        _ => return None,
    };
    let status = match string("status").as_deref() {
        None => usual_status,
        Some("failed") => Some("failed"),
        Some("Canceled") => Some("cancelled"),
        Some(_) => return None,
    };
    let severity = match string("severity").as_deref() {
        None | Some("") => usual_severity,
        Some("info") => "info",
        Some("WARN") => "warning",
        Some(_) => return None,
    };
    let metrics: serde_json::Value = serde_json::from_str(raw("metrics").unwrap_or("null")).unwrap();
    let is_unreadable = |text: &str| text.contains(char::is_numeric) && text.parse::<f64>().is_err();
    if ["rows", "rows_rejected", "duration_ms"].iter().any(|key| metrics[key].as_str().is_some_and(is_unreadable)) {
        return Some(None);
    }
    let count = |key: &str| {
        let number = metrics[key].as_f64().or_else(|| metrics[key].as_str()?.parse().ok());
        let whole = number.filter(|count| count.fract() == 0.0 && count.abs() < 1e15);
        whole.map(|count| (count as i64).to_string())
    };
    let filled = |key: &str| string(key).filter(|text: &String| !text.trim_ascii().is_empty());
    let cell = |name: &String| match name.as_str() {
        "occurred_at" => Some(occurred_at.to_owned()),
        "event_type" => Some(event_type.to_owned()),
        "severity" => Some(severity.to_owned()),
        "status" => status.map(str::to_owned),
        "metrics" | "attributes" => raw(name).map(without_spaces),
        "source" => filled(name).or(Some("runlog".to_owned())),
        "extra" => fields.get(OTHER).map(|value| format!(r#"{{"{OTHER}":{}}}"#, without_spaces(value.get()))),
        "row_count" => count("rows"),
        "rejected_rows" => count("rows_rejected"),
        "duration_ms" => count("duration_ms"),
        "resource_type" | "resource_id" | "run_id" | "destination_id" => {
            filled(name).map(|text| text.trim_ascii().to_owned())
        }
        name if FILLED.contains(&name) => filled(name),
        name => string(name),
    };
    Some(Some(names.iter().map(cell).collect()))
}

fn fast_readings(input: Vec<u8>, chunk_bytes: usize) -> Vec<Reading> {
    let rules = Arc::new(Rules { on_error: OnError::Quarantine, ..Rules::default() });
    let mut container = Container::open(Content::Bytes(Box::new(std::io::Cursor::new(input))), &|_| false)
        .unwrap()
        .with_chunk_bytes(chunk_bytes);
    let (mut parser, mut chunk, mut readings) = (Parser::new(rules), Chunk::default(), Vec::new());
    while container.next(&mut chunk).unwrap() {
        let [Parsed { batch, bad, .. }] = parser.parts(&chunk).try_into().unwrap();
        let cell = |row, column: &ArrayRef| column.is_valid(row).then(|| array_value_to_string(column, row).unwrap());
        let mut these: Vec<Reading> = (0..batch.num_rows())
            .map(|row| Some(batch.columns().iter().map(|column| cell(row, column)).collect()))
            .collect();
        bad.iter().for_each(|bad| these.insert(bad.line as usize - 1, None));
        readings.extend(these);
    }
    readings
}

/// Lines and their plain readings. The first is sound, so that the input is taken for JSON Lines.
fn generated(seed: u64, count: usize) -> (Vec<Vec<u8>>, Vec<Reading>) {
    let mut rng = StdRng::seed_from_u64(seed);
    let keys = random_keys(&mut rng);
    let space = ["", " "][seed as usize % 2];
    let lines = std::iter::repeat_with(|| random_line(&mut rng, &keys, space))
        .filter_map(|line| Some((plain_reading(&line)?, line)));
    lines.skip_while(|(reading, _)| reading.is_none()).take(count).map(|(reading, line)| (line, reading)).unzip()
}

#[test]
fn fast_path_agrees_with_serde_json_on_generated_and_mutated_records() {
    for seed in 0..40 {
        let (lines, expected) = generated(seed, 1500);
        assert!(expected.iter().filter(|reading| reading.is_none()).count() > 100);
        let actual = fast_readings(lines.join(&b'\n'), 1 << 20);
        assert_eq!(actual.len(), expected.len());
        for ((line, actual), expected) in lines.iter().zip(actual).zip(expected) {
            assert_eq!(actual, expected, "seed {seed}: {}", String::from_utf8_lossy(line));
        }
    }
}

#[test]
fn every_chunk_boundary_gives_the_same_events() {
    let (lines, expected) = generated(99, 14);
    let input = lines.join(&b'\n');
    for chunk_bytes in 1..=input.len() {
        assert_eq!(fast_readings(input.clone(), chunk_bytes), expected, "lines in chunks of {chunk_bytes}");
    }
    let (lines, expected): (Vec<_>, Vec<_>) =
        lines.into_iter().zip(expected).filter(|(_, reading)| reading.is_some()).unzip();
    let array = [b"[".to_vec(), lines.join(&b",\n"[..]), b"]".to_vec()].concat();
    for chunk_bytes in 1..=array.len() {
        assert_eq!(fast_readings(array.clone(), chunk_bytes), expected, "an array in chunks of {chunk_bytes}");
    }
}
