//! Input as people really have it.

mod numbers;

use std::io::Write;

use runlog::{AppendOptions, DateOrder, ErrorKind, Format, Input, OnError, Outcome};

use crate::support::*;

const HEAD: &str = r#""occurred_at":"2026-03-01T00:00:00Z","event_type":"x""#;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

fn utf16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(bytes).collect()
}

async fn events_of(bytes: impl Into<Vec<u8>>) -> runlog::Result<Vec<String>> {
    let log = memory("");
    append(&log, bytes).await?;
    Ok(events(&log).await)
}

/// These columns of the event with these fields.
async fn read(fields: &str, columns: &str) -> String {
    let log = memory("");
    append(&log, format!("{{{fields}}}")).await.unwrap();
    one(&log, &format!("SELECT {columns} FROM observability_events")).await
}

async fn refusal(bytes: impl Into<Vec<u8>>) -> String {
    let log = memory("");
    let error = append(&log, bytes).await.unwrap_err();
    assert_eq!(log.query("SELECT 1").await.unwrap_err().kind(), ErrorKind::NotFound, "something was written");
    error.to_string()
}

#[tokio::test]
async fn every_way_of_saving_a_sample_gives_the_same_rows() {
    for name in [
        "runlog.jsonl",
        "fivetran.jsonl",
        "bobsled.jsonl",
        "openlineage.jsonl",
        "fivetran_log.csv",
        "dbt_run_results.json",
        "otlp_logs.json",
    ] {
        let text = std::fs::read_to_string(sample(name)).unwrap();
        let (first, second) = text.as_bytes().split_at(text.len() / 2);
        let mut forms = vec![
            ("a byte-order mark", format!("\u{feff}{text}").into_bytes()),
            ("CRLF", text.replace('\n', "\r\n").into()),
            ("blank lines", format!("\n{}", text.replace('\n', "\n\n")).into()),
            ("no final newline", text.trim_end().into()),
            ("UTF-16LE", utf16(&text, u16::to_le_bytes)),
            ("UTF-16BE", utf16(&text, u16::to_be_bytes)),
            ("gzip in two members", [gzip(first), gzip(second)].concat()),
            ("zstd", zstd::encode_all(text.as_bytes(), 1).unwrap()),
        ];
        if name.ends_with("jsonl") {
            let records: Vec<serde_json::Value> =
                text.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            forms.push(("an array", serde_json::to_vec(&records).unwrap()));
            forms.push(("a printed array", serde_json::to_vec_pretty(&records).unwrap()));
            forms.push((
                "printed objects",
                records.iter().map(|record| format!("{record:#}\n")).collect::<String>().into(),
            ));
        }
        let expected = events_of(text).await.unwrap();
        for (form, bytes) in forms {
            assert_eq!(
                events_of(bytes).await.as_ref().map_err(ToString::to_string),
                Ok(&expected),
                "{name} with {form}"
            );
        }
    }
}

#[tokio::test]
async fn tables_and_keys_as_spreadsheets_have_them_give_the_same_rows() {
    let expected = events_of(format!(r#"{{{HEAD},"message":"a, \"b\"\nc","metrics":{{"rows":1}}}}"#)).await.unwrap();
    let row = ["2026-03-01 0:00", "x", "\"a, \"\"b\"\"\nc\"", r#""{""rows"": 1}""#];
    let table = |header: [&str; 4], separator: &str| format!("{}\n{}\n", header.join(separator), row.join(separator));
    let plain = ["occurred_at", "event_type", "message", "metrics"];
    for text in [
        table(plain, ","),
        table(plain, "\t"),
        table(plain, ", "),
        format!("sep=;\n{}", table(plain, ";")),
        format!("Pipeline events, March\nExported by hand,,,\n,,,\n{},,,\n", table(plain, ",")),
        table(plain, ",").replace("\"\"", "\\\""),
        table([" OCCURRED_AT ", "Event Type", "Message ", " metrics"], ","),
        r#"{" Occurred_At ":"2026-03-01","EVENT_TYPE":" x ","Message":"a, \"b\"\nc","metrics":"{\"rows\":1}"}"#
            .to_owned(),
    ] {
        assert_eq!(events_of(&*text).await.as_ref().map_err(ToString::to_string), Ok(&expected), "{text}");
    }
}

#[tokio::test]
async fn values_are_normalised_and_nothing_is_lost() {
    for (fields, columns, expected) in [
        (r#""status":"FAILED","severity":"WARN""#, "status, severity", "failed|warning"),
        (r#""status":"Canceled","severity":"error""#, "status, severity", "cancelled|critical"),
        (r#""severity":"SEVERE""#, "severity", "critical"),
        (r#""severity":"debug""#, "severity", "info"),
        (r#""run_id":9007199254740993"#, "run_id", "9007199254740993"),
        (
            r#""metrics":{"a":1.10,"b":123456789012345678901234567890}"#,
            "metrics",
            r#"{"a":1.10,"b":123456789012345678901234567890}"#,
        ),
        (r#""attributes":"{\"a\": 1}","metrics":"not JSON""#, "attributes, metrics", r#"{"a":1}|"not JSON""#),
        (
            r#""metrics":{"rows":1.9,"duration_ms":20.0}"#,
            "metrics, row_count, duration_ms",
            r#"{"rows":1.9,"duration_ms":20.0}|NULL|20"#,
        ),
        (
            r#""team":{"a":[1]},"event_date":"2020-01-01","row_count":5"#,
            "extra, row_count",
            r#"{"team":{"a":[1]},"event_date":"2020-01-01"}|5"#,
        ),
        (
            r#""metrics":{"a":1},"row_count":"5.0","duration_ms":"slow""#,
            "metrics, extra",
            r#"{"a":1,"rows":5}|{"duration_ms":"slow"}"#,
        ),
        (r#""metrics":{"rows":7},"row_count":5"#, "row_count, extra", r#"7|{"row_count":5}"#),
        (
            r#""resource_type":" sync ","resource_id":"a ","run_id":"""#,
            "resource_type, resource_id, run_id",
            "sync|a|NULL",
        ),
        (r#""status":"Succeeded""#, "status", "completed"),
        (r#""status":false"#, "status", "failed"),
        (r#""metrics":{"rows":5},"event_date":"2026-03-01","row_count":5"#, "extra", "NULL"),
        (r#""extra":{"a":1},"b":2"#, "extra", r#"{"a":1,"b":2}"#),
    ] {
        assert_eq!(read(&format!("{HEAD},{fields}"), columns).await, expected);
    }
    let zoned = r#""occurred_at":"2026-03-01T00:30:00.123456789+02:00","event_type":"run.zombie""#;
    assert_eq!(
        read(zoned, "occurred_at, event_date, status, severity").await,
        "2026-02-28T22:30:00.123456Z|2026-02-28|failed|critical"
    );
    let java = r#""occurred_at":"2026-07-01T10:00:00.5+02:00[Europe/Paris]","event_type":"x""#;
    assert_eq!(read(java, "occurred_at").await, "2026-07-01T08:00:00.500Z");
    assert!(refusal(format!("{{{}}}", java.replace("+02:00", ""))).await.contains("is not a time"));
    assert_eq!(read(r#""occurred_at":1772325000.5,"event_type":"x""#, "occurred_at").await, "2026-03-01T00:30:00.500Z");
}

#[tokio::test]
async fn a_bad_record_refuses_the_append_with_its_line_and_cause() {
    let after_a_good_line = |bad: &[u8]| [format!("{{{HEAD}}}\n").as_bytes(), bad].concat();
    for (bad, expected) in [
        (format!("{{{HEAD},\"status\":\"ok\"}}").into_bytes(), "input:2: status \"ok\" is not"),
        (format!("{{{HEAD},\"severity\":\"loud\"}}").into(), "input:2: severity \"loud\" is not"),
        (format!("{{{HEAD},\"run_id\":1,\"RUN_ID\":2}}").into(), "input:2: the key \"RUN_ID\" appears twice"),
        (format!("{{{HEAD},\"mess").into(), "input:2: the JSON is cut off"),
        (format!("{{{HEAD},\"a\":{}", "[".repeat(100_000)).into(), "input:2: the JSON is nested deeper than 128"),
        (b"{\"message\":\"\xff\"}".into(), "input:2: not valid UTF-8"),
        (br#"{"event_type":"x"}"#.into(), "input:2: occurred_at is missing"),
        (br#"{"occurred_at":"2026-03-01"}"#.into(), "input:2: event_type is missing"),
        (
            br#"{"occurred_at":"03/04/2026","event_type":"x"}"#.into(),
            "could be 3 April or 4 March\n  pass --date-order",
        ),
        (
            br#"{"when":1,"what":2}"#.into(),
            "its keys are \"when\", \"what\"\n  say where the time and type are with --map",
        ),
        (vec![b'x'; (16 << 20) + 1], "input:2: a record is larger than 16 MiB"),
    ] {
        let message = refusal(after_a_good_line(&bad)).await;
        assert!(message.contains(expected) && message.ends_with("nothing was written"), "{message}");
    }
    assert!(
        refusal("occurred_at,event_type\r\n2026-03-01,x\r\n2026-03-01,x,y\r\n")
            .await
            .contains("input:3: the row has 3 fields")
    );
    assert!(refusal(format!("[{{{HEAD}}},\n{{{HEAD}}}")).await.contains("input:2: the JSON is cut off"));
    assert!(refusal(&gzip(format!("{{{HEAD}}}\n").repeat(99).as_bytes())[..60]).await.contains("cannot be read"));
}

#[tokio::test]
async fn a_late_bad_record_leaves_no_file_behind() {
    let folder = tempfile::tempdir().unwrap();
    let log = on_disk(folder.path(), "memory = '1MiB'").await;
    let error = append(&log, format!("{{{HEAD}}}\n").repeat(40_000) + "{").await.unwrap_err();
    assert!(error.message().starts_with("input:40001:"), "{error}");
    assert_eq!(files_under(folder.path()), Vec::<std::path::PathBuf>::new());
}

#[tokio::test]
async fn a_few_late_events_in_each_buffer_make_no_files_of_their_own() {
    let log = memory("memory = '12MiB'");
    let day = |number: i64| (number / 10_000 - [1, 2].get(number as usize % 100).unwrap_or(&0)).max(0);
    let event = |number: i64| numbered(number).message("a".repeat(500)).occurred_at(hour(24 * day(number)));
    log.append((0..80_000).map(event)).await.unwrap();
    assert_eq!(crate::readers::by_sql(&log).await, Vec::from_iter(0..80_000));
    assert_eq!(log.verify().await.unwrap().files, 8);
}

#[tokio::test]
async fn events_scattered_over_years_make_about_one_file_a_day() {
    let log = memory("memory = '3MiB'");
    let event =
        |number: i64| numbered(number).event_id(number.to_string()).occurred_at(hour(24 * (number * 7919 % 400)));
    let appended = log.append((0..60_000).chain(0..10).map(event)).await.unwrap();
    assert_eq!((appended.events, appended.skipped), (60_000, 10));
    assert_eq!(crate::readers::by_sql(&log).await, Vec::from_iter(0..60_000));
    assert!((400..800).contains(&log.verify().await.unwrap().files));
}

#[tokio::test]
async fn a_date_order_settles_an_ambiguous_date() {
    let log = memory("");
    append_with(&log, "occurred_at,event_type\n03/04/2026,x", &AppendOptions::default().date_order(DateOrder::Dmy))
        .await
        .unwrap();
    assert_eq!(one(&log, "SELECT event_date FROM observability_events").await, "2026-04-03");
}

#[tokio::test]
async fn quarantine_keeps_each_bad_line_and_swallows_no_neighbour() {
    let quarantine = AppendOptions::default().on_error(OnError::Quarantine);
    let violations = "SELECT attributes->>'line', attributes->>'original', attributes->>'original_base64' FROM observability_events \
                      WHERE event_type = 'contract.violation' ORDER BY 1";
    let log = memory("");
    let lines =
        [format!("{{\"cut\":\"off\n{{{HEAD}}}\n").as_bytes(), b"\xff\n", format!("{{{HEAD}}}").as_bytes()].concat();
    let appended = append_with(&log, lines, &quarantine).await.unwrap();
    assert_eq!((appended.events, appended.quarantined, appended.version), (2, 2, Some(0)));
    assert_eq!(rows(&log, violations).await, ["1|{\"cut\":\"off|NULL", "3|NULL|/w=="]);

    let log = memory("");
    let table = "occurred_at,message,event_type\n2026-03-01,\"cut off\n2026-03-01,\"fine\",x\n2026-03-01,short\n2026-03-01,\"two\nlines\",x\n2026-03-01,\"end";
    assert_eq!(append_with(&log, table, &quarantine).await.unwrap().events, 2);
    assert_eq!(
        rows(&log, violations).await,
        ["2|2026-03-01,\"cut off|NULL", "4|2026-03-01,short|NULL", "7|2026-03-01,\"end|NULL"]
    );
}

#[tokio::test]
async fn our_own_output_loads_as_equal_events() {
    let original = memory("");
    for name in [
        "runlog.jsonl",
        "fivetran.jsonl",
        "fivetran_log.csv",
        "bobsled.jsonl",
        "openlineage.jsonl",
        "dbt_run_results.json",
        "otlp_logs.json",
    ] {
        append_file(&original, &sample(name)).await.unwrap();
    }
    let everything = async || original.query("SELECT * FROM observability_events").await.unwrap();
    for format in [Format::JsonLines, Format::Json, Format::Csv, Format::Parquet] {
        assert_eq!(
            events_of(encoded(everything().await, format).await).await.unwrap(),
            events(&original).await,
            "{format:?}"
        );
    }
    let copy = memory("");
    copy.append_from([Input::batches(everything().await.batches().await.unwrap())], &AppendOptions::default())
        .await
        .unwrap();
    assert_eq!(events(&copy).await, events(&original).await);
}

#[tokio::test]
async fn mappings_turn_any_shape_into_events() {
    let mappings = ["occurred_at=at.0", "event_type='page.view'", "metrics.rows=n", "status=", "author=nowhere"];
    let options =
        mappings.iter().fold(AppendOptions::default(), |options, mapping| options.map(mapping.parse().unwrap()));
    for (input, extra) in [
        (r#"{"at":["2026-03-01"],"n":7,"status":"ok"}"#, r#"{"status":"ok","at":["2026-03-01"]}"#),
        ("at.0;n;status\n2026-03-01;7;ok", r#"{"status":"ok"}"#),
    ] {
        let log = memory("");
        let appended = append_with(&log, input, &options).await.unwrap();
        assert_eq!(appended.warnings, ["--map author=nowhere found no value in any record"]);
        let stored =
            one(&log, "SELECT event_date, event_type, row_count, status, extra FROM observability_events").await;
        assert_eq!(stored, format!("2026-03-01|page.view|7|NULL|{extra}"));
    }
}

#[tokio::test]
async fn a_mapping_takes_the_key_that_is_spelled_exactly_and_keeps_its_twin() {
    let (log, mut options) = (memory(""), AppendOptions::default());
    for mapping in ["occurred_at=ts", "event_type=type", "event_id=id", "status=ok", "row_count=n"] {
        options = options.map(mapping.parse().unwrap());
    }
    append_with(&log, r#"{"ts":"2026-03-01","type":"copy","ID":"ticket","id":"e","ok":true,"n":3}"#, &options)
        .await
        .unwrap();
    let stored = one(&log, "SELECT event_id, status, row_count, extra FROM observability_events").await;
    assert_eq!(stored, r#"e|completed|3|{"ID":"ticket"}"#);
}

#[tokio::test]
async fn input_that_gives_no_events_says_why() {
    assert!(refusal("x\n".repeat(10)).await.contains("matches no known source"));
    assert!(refusal(b"Obj\x01\x04avro").await.contains("an Avro file"));
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let load = async || log.append_from([Input::path(folder.path())], &AppendOptions::default()).await;
    assert!(load().await.unwrap().warnings[0].starts_with("there are no files to read in"));
    std::fs::write(folder.path().join("a.csv"), "occurred_at,event_type\n").unwrap();
    assert!(load().await.unwrap().warnings[0].ends_with("a.csv holds no records"));
    std::fs::create_dir_all(folder.path().join("table/_delta_log")).unwrap();
    assert!(load().await.unwrap_err().message().contains("a Delta Lake table"));
}

#[tokio::test]
async fn a_breach_of_contract_is_a_bad_record() {
    let log = memory(
        "[contract.x]\nrequired = ['run_id', 'metrics.rows']\nmetrics.rows = 'integer'\nattributes.region = 'string'",
    );
    append(&log, format!(r#"{{{HEAD},"run_id":"r","metrics":{{"rows":1}}}}"#)).await.unwrap();
    for (fields, cause) in [
        (r#""metrics":{"rows":1}"#, "requires run_id"),
        (r#""run_id":"r""#, "requires metrics.rows"),
        (r#""run_id":"r","metrics":{"rows":1.5}"#, "wants metrics.rows to be of type integer"),
        (
            r#""run_id":"r","metrics":{"rows":1},"attributes":{"region":1}"#,
            "wants attributes.region to be of type string",
        ),
    ] {
        assert!(append(&log, format!("{{{HEAD},{fields}}}")).await.unwrap_err().message().ends_with(cause), "{cause}");
    }
}

#[tokio::test]
async fn files_are_known_by_their_bytes_and_the_options_that_change_their_events() {
    let (folder, log) = (tempfile::tempdir().unwrap(), memory(""));
    let write = |name: &str, number: u32| {
        std::fs::write(folder.path().join(name), format!("{{{HEAD},\"run_id\":{number}}}")).unwrap()
    };
    write("a.jsonl", 1);
    write("copy of a.jsonl", 1);
    write(".hidden", 9);
    let load = async |options| {
        log.append_from([Input::path(folder.path())], &options)
            .await
            .map(|done| (done.outcome, done.events, done.files_skipped))
            .unwrap()
    };
    assert_eq!(load(AppendOptions::default()).await, (Outcome::Committed, 1, 1));
    assert_eq!(load(AppendOptions::default()).await, (Outcome::AlreadyCommitted, 0, 2));
    write("b.jsonl", 2);
    assert_eq!(load(AppendOptions::default().on_error(OnError::Quarantine)).await, (Outcome::Committed, 1, 2));
    assert_eq!(load(AppendOptions::default().destination("acme")).await, (Outcome::Committed, 2, 1));
}

#[tokio::test]
async fn ids_are_per_destination_and_events_without_one_are_never_merged() {
    let log = memory("");
    let lines = format!("{{{HEAD},\"event_id\":\"e\"}}\n{{{HEAD},\"event_id\":\"e\"}}\n{{{HEAD}}}\n{{{HEAD}}}");
    for destination in ["a", "b"] {
        let appended = append_with(&log, &*lines, &AppendOptions::default().batch_id("same").destination(destination))
            .await
            .unwrap();
        assert_eq!((appended.events, appended.skipped), (3, 1));
    }
    let foreign =
        append_with(&log, format!("{{{HEAD},\"destination_id\":\"b\"}}"), &AppendOptions::default().destination("a"))
            .await;
    assert!(foreign.unwrap_err().message().contains("this append is for a"));
    assert!(append_with(&log, lines, &AppendOptions::default().batch_id("")).await.is_err());
}
