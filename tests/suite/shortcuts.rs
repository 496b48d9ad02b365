//! The shortcuts for searching text, adding up metrics and finding distinct rows, against the plain plan. `RUNLOG_TEST_SEARCHES` says how many
//! random stores to search.

use std::path::{Path, PathBuf};

use parquet::file::metadata::{ParquetMetaData, ParquetMetaDataReader};
use rand::prelude::*;
use runlog::chrono::{DateTime, Duration, Utc};
use runlog::{EraseOptions, ErrorKind, Event, Log, MaintainOptions};
use serde_json::json;

use crate::support::*;

/// Letters whose capitals are odd, and what `LIKE` and JSON give a meaning.
const CHARACTERS: &str = "abikKsSuU019 %_\\\"/'\n\tKſßẞİıi̇σςΣéÉ注😀";
const COLUMNS: [&str; 3] = ["message", "error_message", "attributes"];

fn random_text(rng: &mut StdRng, most: usize) -> String {
    (0..rng.random_range(0..=most)).map(|_| CHARACTERS.chars().choose(rng).unwrap()).collect()
}

/// An event whose id does not compress, so that a few hundred make a row group that has an index.
fn bulky(rng: &mut StdRng, number: i64, day: i64) -> serde_json::Value {
    let id: String = (&mut *rng).sample_iter(rand::distr::Alphanumeric).take(200).map(char::from).collect();
    json!({"event_type": "test", "occurred_at": hour(24 * day), "run_id": number.to_string(), "event_id": id})
}

/// JSON as Python writes it, with all but ASCII escaped.
fn escaped(json: &str) -> String {
    let escape = |unit| char::from_u32(unit).filter(char::is_ascii).map_or(format!("\\u{unit:04x}"), String::from);
    json.encode_utf16().map(u32::from).map(escape).collect()
}

/// One day's events, which use a few texts of their own. Adds those to `texts`.
fn random_day(rng: &mut StdRng, day: i64, texts: &mut Vec<String>) -> String {
    let own: Vec<String> = (0..6).map(|_| random_text(rng, 24)).collect();
    let has_errors = rng.random_bool(0.7);
    let line = |number| {
        let mut event = bulky(rng, 1000 * day + number, day);
        let mut text = |chance| rng.random_bool(chance).then(|| own.choose(rng).unwrap().clone());
        event["message"] = json!(text(0.5));
        event["error_message"] = json!(text(0.02).filter(|_| has_errors));
        event["attributes"] = match (text(0.1), number % 3) {
            (None, _) => json!({"number": number}),
            (Some(text), 0) => json!({text: number}),
            (Some(text), 1) => json!({"list": [text]}),
            (Some(text), _) => json!({"inner": escaped(&json!({"text": text}).to_string())}),
        };
        (if number % 2 == 0 { escaped(&event.to_string()) } else { event.to_string() }) + "\n"
    };
    let lines = (0..300).map(line).collect();
    texts.extend(own);
    lines
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

fn random_search(rng: &mut StdRng, texts: &[String]) -> String {
    let text = if rng.random_bool(0.9) { texts.choose(rng).unwrap().clone() } else { random_text(rng, 8) };
    let part: String = text.chars().skip(rng.random_range(0..6)).take(rng.random_range(1..14)).collect();
    let term = [part.to_uppercase(), part.to_lowercase(), part.clone(), part].choose(rng).unwrap().clone();
    let in_pattern = |character| match character {
        _ if rng.random_bool(0.05) => ["_", "%"].choose(rng).unwrap().to_string(),
        '%' | '_' | '\\' => format!("\\{character}"),
        _ => character.to_string(),
    };
    let body: String = term.chars().map(in_pattern).collect();
    let mut end = || if rng.random_bool(0.85) { "%" } else { "" };
    let pattern = literal(&format!("{}{body}{}", end(), end()));
    let column = match rng.random_range(0..12) {
        0 => "coalesce(error_message, message)",
        1 => "coalesce(message, 'sub')",
        _ => COLUMNS.choose(rng).unwrap(),
    };
    match rng.random_range(0..12) {
        0..3 => format!("mentions({}, {})", literal(&term), COLUMNS.join(", ")),
        3 => format!("mentions({}, {column})", literal(&term)),
        4..7 => format!("{column} ILIKE {pattern}"),
        7 => format!("{}({column}) LIKE {pattern}", ["lower", "upper"].choose(rng).unwrap()),
        8 => format!("{column} NOT {} {pattern}", ["LIKE", "ILIKE"].choose(rng).unwrap()),
        _ => format!("{column} LIKE {pattern}"),
    }
}

fn random_condition(rng: &mut StdRng, texts: &[String]) -> String {
    let [a, b] = [(); 2].map(|()| random_search(rng, texts));
    match rng.random_range(0..12) {
        0 => format!("{a} AND {b}"),
        1 => format!("{a} OR {b}"),
        2 => format!("{a} OR run_id = '7'"),
        3 => format!("NOT ({a})"),
        4 => format!("({a}) IS NULL"),
        5 => format!("run_id = '{}'", 1000 * rng.random_range(0..4) + rng.random_range(0..400)),
        _ => a,
    }
}

#[tokio::test]
async fn a_search_gives_the_rows_of_which_its_condition_is_true() {
    let (mut searches, mut found) = (0, 0);
    for seed in 0..std::env::var("RUNLOG_TEST_SEARCHES").map_or(3, |count| count.parse().unwrap()) {
        let (mut rng, folder, mut texts) = (StdRng::seed_from_u64(seed), tempfile::tempdir().unwrap(), Vec::new());
        // The index is looked at before a scan of a disk, and during a scan of anything else.
        let log = if seed % 2 == 0 { on_disk(folder.path(), "").await } else { memory("") };
        for day in 0..4 {
            if day == 3 {
                log.maintain(MaintainOptions::default()).await.unwrap();
            }
            append(&log, random_day(&mut rng, day, &mut texts)).await.unwrap();
        }
        for _ in 0..60 {
            let condition = random_condition(&mut rng, &texts);
            // No shortcut is taken outside a filter.
            let judged = rows(&log, &format!("SELECT run_id, {condition} FROM observability_events ORDER BY 1")).await;
            let expected: Vec<_> = judged.iter().filter_map(|row| row.strip_suffix("|true")).collect();
            let sql = format!("SELECT run_id FROM observability_events WHERE {condition} ORDER BY 1");
            assert_eq!(rows(&log, &sql).await, expected, "seed {seed}: {sql}");
            (searches, found) = (searches + 1, found + usize::from(!expected.is_empty()));
        }
    }
    assert!(found > searches / 3, "only {found} of {searches} searches found anything");
}

/// A compacted day of `count` events, of which the first and the last have a rare message.
async fn day_with_needles(folder: &Path, settings: &str, count: i64) -> Log {
    let (log, mut rng) = (on_disk(folder, settings).await, StdRng::seed_from_u64(1));
    let line = |number| {
        let mut event = bulky(&mut rng, number, 0);
        event["metrics"] = json!({"rows": number});
        event["destination_id"] = json!("north");
        event["resource_name"] = json!(["accounts", "users"][number as usize % 2]);
        event["message"] = match number {
            0 => json!("Segmentation fault in Zürich"),
            _ if number == count - 1 => json!("offset 8675309123456 is gone"),
            _ => json!(format!("loaded page {number}")),
        };
        format!("{event}\n")
    };
    append(&log, (0..count).map(line).collect::<String>()).await.unwrap();
    log.maintain(MaintainOptions::default()).await.unwrap();
    log
}

fn first_day(folder: &Path) -> (PathBuf, ParquetMetaData) {
    let path = files_under(&folder.join("parquet/observability_events")).remove(0);
    let footer = ParquetMetaDataReader::new().parse_and_finish(&std::fs::File::open(&path).unwrap()).unwrap();
    (path, footer)
}

/// The published file is a link to the table's own, so this changes both.
fn overwrite(path: &Path, start: u64, size: u64) {
    let mut bytes = std::fs::read(path).unwrap();
    bytes[start as usize..][..size as usize].fill(0);
    std::fs::write(path, bytes).unwrap();
}

/// Makes any query fail that reads this column in one of these row groups.
fn spoil(folder: &Path, column: &str, groups: impl std::slice::SliceIndex<[Group], Output = [Group]>) {
    let (path, footer) = first_day(folder);
    for group in &footer.row_groups()[groups] {
        let chunk = group.columns().iter().find(|chunk| chunk.column_path().string() == column).unwrap();
        let (start, size) = chunk.byte_range();
        overwrite(&path, start, size);
    }
}

type Group = parquet::file::metadata::RowGroupMetaData;

async fn try_rows(log: &Log, sql: &str) -> runlog::Result<String> {
    Ok(cells(log.query(sql).await?).await?.concat().join(" "))
}

async fn search(log: &Log, condition: &str) -> runlog::Result<String> {
    try_rows(log, &format!("SELECT run_id FROM observability_events WHERE {condition}")).await
}

#[tokio::test]
async fn row_groups_without_the_text_are_not_read() {
    let folder = tempfile::tempdir().unwrap();
    let log = day_with_needles(folder.path(), "memory = '1MiB'", 5000).await;
    let groups = first_day(folder.path()).1.num_row_groups();
    assert!(groups >= 3, "{groups} row groups");
    spoil(folder.path(), "message", 1..groups - 1);
    for (condition, expected) in [
        ("mentions('ZÜRICH', message, attributes)", "0"),
        ("mentions('fault', coalesce(error_message, message))", "0"),
        ("lower(message) LIKE 'segmentation%'", "0"),
        ("message ILIKE '%8675309123456%' AND severity = 'info'", "4999"),
        ("message LIKE '%core dumped%' OR error_message LIKE '%x%'", ""),
    ] {
        assert_eq!(search(&log, condition).await.unwrap(), expected, "{condition}");
    }
    assert!(search(&log, "message LIKE '%page%'").await.is_err());

    // A tenant's query takes no less time for what the index says of other tenants' rows.
    spoil(folder.path(), "resource_name", ..);
    for condition in ["message LIKE '%fault%'", "resource_name = 'orders that are absent'"] {
        let sql = format!("SELECT 1 FROM observability_events WHERE {condition}");
        assert!(try_rows(&log, &sql).await.is_ok(), "{condition}");
        assert!(cells(log.scope(["north"]).query(&sql).await.unwrap()).await.is_err(), "{condition}");
    }
}

#[tokio::test]
async fn a_search_guards_a_cast_and_a_failed_cast_is_the_querys_fault() {
    let log = memory("");
    let event = |number| match number {
        0 => numbered(0).message(format!("HTTP error {}", "and more ".repeat(500))).attribute("code", 503),
        _ => numbered(72 * number).message(format!("page {number}")).attribute("code", "OK"),
    };
    log.append((0..100).map(event)).await.unwrap();
    let cast = "(attributes ->> 'code')::int >= 500";
    assert_eq!(search(&log, &format!("message LIKE '%HTTP error%' AND {cast}")).await.unwrap(), "0");
    for guard in ["message LIKE '%page%'", "run_id = '72'"] {
        let error = search(&log, &format!("{guard} AND {cast}")).await.unwrap_err();
        assert!(error.kind() == ErrorKind::BadQuery && error.message().contains("'OK'"), "{error}");
    }
}

#[tokio::test]
async fn the_index_takes_at_most_a_tenth_and_damage_to_it_hides_no_row() {
    let folder = tempfile::tempdir().unwrap();
    let log = day_with_needles(folder.path(), "", 2000).await;
    let (path, footer) = first_day(folder.path());
    let listed = &footer.file_metadata().key_value_metadata().unwrap()[0];
    let index: serde_json::Value = serde_json::from_str(listed.value.as_ref().unwrap()).unwrap();
    let filters: Vec<[u64; 5]> = serde_json::from_value(index["filters"].clone()).unwrap();
    let bytes = filters.iter().map(|[.., size]| size).sum::<u64>() + index.to_string().len() as u64;
    assert!(10 * bytes <= footer.row_group(0).compressed_size() as u64, "{bytes} bytes");

    for [.., start, size] in filters {
        overwrite(&path, start, size - 8);
    }
    assert_eq!(search(&log, "message LIKE '%fault%'").await.unwrap(), "0");
    assert!(!log.verify().await.unwrap().problems.is_empty());
}

#[tokio::test]
async fn erased_text_leaves_the_index() {
    let folder = tempfile::tempdir().unwrap();
    let log = day_with_needles(folder.path(), "", 2000).await;
    log.erase("run_id = '0'", &EraseOptions::default().confirmed(true)).await.unwrap();
    spoil(folder.path(), "message", ..);
    assert_eq!(search(&log, "message LIKE '%Segmentation fault%'").await.unwrap(), "");
    assert!(search(&log, "message LIKE '%is gone%'").await.is_err());
}

#[tokio::test]
async fn sums_of_metrics_do_not_read_their_json_once_compacted() {
    let folder = tempfile::tempdir().unwrap();
    let log = day_with_needles(folder.path(), "", 100).await;
    log.append([Event::new("test").occurred_at(hour(0)).metric("rows", 50)]).await.unwrap();
    spoil(folder.path(), "metrics", ..);
    let sum = |value: &str| format!("SELECT sum({value}) FROM observability_events e WHERE e.event_type = 'test'");
    let spoiled = try_rows(&log, &sum("length(metrics)")).await;
    assert_eq!(spoiled.map_err(|error| error.kind()), Err(ErrorKind::Corrupt));
    assert_eq!(try_rows(&log, &sum("(metrics ->> 'rows')::bigint")).await.unwrap(), "5000");
}

#[tokio::test]
async fn counts_read_from_typed_columns_equal_those_read_from_json() {
    const PLAIN: [&str; 6] = ["0", "-0", "7", "-12", "4000000000", "null"];
    const ODD: [&str; 7] = [r#""12""#, r#""1,200""#, "1e3", "2.0", "2.5", "true", r#"1, "rows": 2"#];
    const QUERIES: [&str; 8] = [
        "SELECT run_id, ROWS, LASTS FROM observability_events",
        "SELECT run_id, metrics, ROWS + 1 FROM observability_events WHERE ROWS > 0 AND metrics LIKE '%dur%'",
        "SELECT event_date, sum(ROWS), max(LASTS), count(DISTINCT ROWS) FROM observability_events e GROUP BY 1",
        "SELECT ROWS, count(*) FROM observability_events WHERE event_date = '2026-03-02' GROUP BY 1",
        "SELECT ROWS, sum(LASTS) FROM observability_events GROUP BY ROLLUP (ROWS)",
        "SELECT ROWS FROM observability_events ORDER BY 1 DESC NULLS LAST LIMIT 3",
        "SELECT a.run_id, b.n FROM observability_events a JOIN (SELECT run_id, ROWS AS n FROM observability_events) b USING (run_id)",
        "SELECT count(*) FROM observability_events WHERE LASTS IS NULL AND ROWS < (SELECT max(ROWS) FROM observability_events)",
    ];
    let (mut answered, mut refused) = (0, 0);
    for seed in 0..12 {
        let (mut rng, log) = (StdRng::seed_from_u64(seed), memory(""));
        for number in 0..12 {
            let mut value =
                || if rng.random_bool(0.04) { ODD.choose(&mut rng) } else { PLAIN.choose(&mut rng) }.unwrap();
            let members = [format!(r#""rows": {}"#, value()), format!(r#""duration_ms": {}"#, value())];
            let metrics = format!("{{{}}}", members[rng.random_range(0..=2)..].join(", "));
            let at = hour(24 * (number % 3)).to_rfc3339();
            let line =
                format!(r#"{{"event_type": "x", "occurred_at": "{at}", "run_id": "{number}", "metrics": {metrics}}}"#);
            // Some odd values are refused.
            let _ = append(&log, line).await;
            if number == 9 {
                log.maintain(MaintainOptions::default()).await.unwrap();
            }
        }
        for query in QUERIES {
            let ask = async |json: &str| {
                let sql = query.replace("ROWS", &format!("({json} ->> 'rows')::bigint"));
                let sql = sql.replace("LASTS", &format!("CAST(json_value({json}, '$.duration_ms') AS bigint)"));
                let mut rows = cells(log.query(&sql).await?).await?;
                rows.sort();
                Ok::<_, runlog::Error>(rows)
            };
            // The shortcut does not see through an expression.
            let [short, plain] =
                [ask("metrics").await, ask("(metrics || '')").await].map(|rows| rows.map_err(|error| error.kind()));
            assert_eq!(short, plain, "seed {seed}: {query}");
            *(if plain.is_ok() { &mut answered } else { &mut refused }) += 1;
        }
    }
    assert!(answered > 40 && refused > 5, "{answered} answered, and {refused} refused");
}

#[tokio::test]
async fn distinct_rows_are_counted_once_however_far_apart_they_are() {
    for (seed, settings) in ["", "query.memory = '64MiB'"].into_iter().enumerate() {
        let (mut rng, log) = (StdRng::seed_from_u64(seed as u64), memory(settings));
        log.append([numbered(0)]).await.unwrap();
        let (step, keys) = (rng.random_range(1000..9000_i64), rng.random_range(100_000..150_000));
        let key = format!("value * {step} % {keys}");
        let numbers = "generate_series(1, 300000)";
        let rows = format!("SELECT DISTINCT nullif({key}, 0) % 7, repeat('key ', 10) || ({key}) FROM {numbers}");
        let expected = (1..=300_000).map(|value| value * step % keys).collect::<std::collections::HashSet<_>>().len();
        assert_eq!(one(&log, &format!("SELECT count(*) FROM ({rows})")).await, expected.to_string());
        let plan = one(&log, &format!("EXPLAIN {rows}")).await;
        assert_eq!(plan.contains("NearbyDistinctExec"), plan.contains("mode=Final"), "{plan}");
    }
}

#[tokio::test]
async fn the_bounds_that_files_are_skipped_by_never_stand_for_their_times() {
    let (log, mut rng) = (memory(""), StdRng::seed_from_u64(1));
    let mut times: Vec<_> =
        (0..40).map(|_| hour(rng.random_range(0..500)) + Duration::microseconds(rng.random_range(0..3))).collect();
    log.append(times.iter().map(|time| Event::new("test").occurred_at(*time))).await.unwrap();
    times.sort();
    let ask = async |sql: &str| -> Vec<DateTime<Utc>> {
        let cells = cells(log.query(sql).await.unwrap()).await.unwrap().concat();
        cells.iter().map(|cell| cell.parse().unwrap()).collect()
    };
    assert_eq!(ask("SELECT min(occurred_at), max(occurred_at) FROM observability_events").await, [times[0], times[39]]);
    let sorted = "SELECT occurred_at FROM observability_events ORDER BY 1";
    assert_eq!(ask(sorted).await, times);
    assert_eq!(ask(&format!("{sorted} LIMIT 5")).await, times[..5]);
    times.reverse();
    assert_eq!(ask(&format!("{sorted} DESC LIMIT 5")).await, times[..5]);
}
