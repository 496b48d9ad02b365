//! The fast path against a plain `serde_json` reading, on generated and mutated records.

use std::collections::BTreeMap;

use arrow::array::Array;
use arrow::util::display::array_value_to_string;
use rand::prelude::*;
use serde_json::value::RawValue;

use super::*;
use crate::ingest::Container;

/// The columns compared, or `None` for a refused record.
type Reading = Option<Vec<Option<String>>>;
const COMPARED: [&str; 7] = ["event_type", "status", "run_id", "message", "metrics", "attributes", "row_count"];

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
                .zip(["rows", "k\\n"])
                .map(|(value, key)| format!("\"{key}\":{space}{value}"))
                .collect();
            format!("{{{}}}", members.join(&format!(",{space}")))
        }
        1 => format!("[{}]", items(rng).join(&format!("{space},"))),
        _ => (*scalars.choose(rng).unwrap()).to_owned(),
    }
}

fn random_line(rng: &mut StdRng, space: &str) -> Vec<u8> {
    let mut fields = vec![("occurred_at", r#""2026-03-01T00:30:00Z""#.to_owned()), ("event_type", r#""x""#.to_owned())];
    let optional = [
        ("status", [r#""failed""#, r#""Canceled""#, "null"].choose(rng).unwrap().to_string()),
        ("run_id", random_json(rng, 9, space)),
        ("message", random_json(rng, 9, space)),
        ("metrics", random_json(rng, 0, space)),
        ("attributes", random_json(rng, 0, space)),
    ];
    fields.extend(optional.into_iter().filter(|_| rng.random_bool(0.4)));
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
    let is_ordinary = fields.keys().all(|key| key == "occurred_at" || COMPARED.contains(&&**key))
        && raw("occurred_at") == Some(r#""2026-03-01T00:30:00Z""#)
        && raw("event_type") == Some(r#""x""#)
        && ["metrics", "attributes"].iter().all(|key| raw(key).is_none_or(|json| json.starts_with('{')));
    let status = match string("status").as_deref() {
        _ if !is_ordinary => return None,
        None => None,
        Some("failed") => Some("failed".to_owned()),
        Some("Canceled") => Some("cancelled".to_owned()),
        Some(_) => return None,
    };
    let metrics: serde_json::Value = serde_json::from_str(raw("metrics").unwrap_or("null")).unwrap();
    let rows = metrics["rows"]
        .as_f64()
        .filter(|rows| rows.fract() == 0.0 && rows.abs() < 1e15)
        .map(|rows| (rows as i64).to_string());
    let [metrics, attributes] = ["metrics", "attributes"].map(|key| raw(key).map(without_spaces));
    Some(Some(vec![string("event_type"), status, string("run_id"), string("message"), metrics, attributes, rows]))
}

fn fast_readings(input: Vec<u8>, chunk_bytes: usize) -> Vec<Reading> {
    let rules = Arc::new(Rules { on_error: OnError::Quarantine, ..Rules::default() });
    let mut container =
        Container::open(Box::new(std::io::Cursor::new(input)), &|_| false).unwrap().with_chunk_bytes(chunk_bytes);
    let (mut parser, mut chunk, mut readings) = (Parser::new(rules), Chunk::default(), Vec::new());
    while container.next(&mut chunk).unwrap() {
        let Parsed { batch, bad, .. } = parser.parse(&chunk);
        let cell = |row, name| {
            Some(batch.column_by_name(name).unwrap())
                .filter(|c| c.is_valid(row))
                .map(|c| array_value_to_string(c, row).unwrap())
        };
        let mut these: Vec<Reading> =
            (0..batch.num_rows()).map(|row| Some(COMPARED.map(|name| cell(row, name)).into())).collect();
        bad.iter().for_each(|bad| these.insert(bad.line as usize - 1, None));
        readings.extend(these);
    }
    readings
}

/// Lines and their plain readings. The first is sound, so that the input is taken for JSON Lines.
fn generated(seed: u64, count: usize) -> (Vec<Vec<u8>>, Vec<Reading>) {
    let mut rng = StdRng::seed_from_u64(seed);
    let space = ["", " "][seed as usize % 2];
    let lines =
        std::iter::repeat_with(|| random_line(&mut rng, space)).filter_map(|line| Some((plain_reading(&line)?, line)));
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
