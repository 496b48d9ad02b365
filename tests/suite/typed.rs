//! What a Rust program gives as values means what it would as text.

use std::sync::Arc;

use rand::prelude::*;
use runlog::arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray};
use runlog::arrow::json::ReaderBuilder;
use runlog::arrow::json::reader::infer_json_schema;
use runlog::object_store::memory::InMemory;
use runlog::settings::{ByteSize, Contract};
use runlog::{AppendOptions, Clock, ErrorKind, Event, Input, Log, OnError, Settings, Severity, Status};

use crate::support::*;

#[tokio::test]
async fn typed_events_are_stored_as_their_json_would_be() {
    let awkward = " \"quoted\" \\ \n注文 {\"a\":1} ";
    let typed = [
        Event::new(" run.failed ").error_message(awkward).event_id(" ").destination_id("").metric("rows", 12.0),
        Event::new("x").severity(Severity::Warning).status(Status::Cancelled).author("").attribute(awkward, awkward),
        Event::new("run.completed").resource_type("[1]").resource_id("null").run_id("7").event_id("e").message("{}"),
    ];
    let (from_values, from_text) = (memory(""), memory(""));
    from_values.append(typed.clone()).await.unwrap();
    append(&from_text, typed.map(|event| serde_json::to_string(&event).unwrap()).join("\n")).await.unwrap();
    assert_eq!(events(&from_values).await, events(&from_text).await);

    let refusal = async |event: Event| from_values.append([numbered(1), event]).await.unwrap_err();
    assert!(refusal(Event::new(" ")).await.message().starts_with("events:2: event_type is missing"));
    assert_eq!(refusal(Event::new("x").message("x".repeat(17 << 20))).await.kind(), ErrorKind::TooLarge);
    let long_when_escaped = Event::new("x").message("\u{1}".repeat(3 << 20));
    assert_eq!(refusal(long_when_escaped).await.kind(), ErrorKind::TooLarge);
}

#[tokio::test]
async fn batches_of_any_source_are_stored_as_their_json_would_be() {
    for name in ["runlog.jsonl", "fivetran.jsonl", "bobsled.jsonl", "openlineage.jsonl"] {
        let text = std::fs::read(sample(name)).unwrap();
        let (schema, _) = infer_json_schema(&text[..], None).unwrap();
        let reader = ReaderBuilder::new(schema.into()).with_coerce_primitive(true).build(&text[..]).unwrap();
        let batches: Vec<RecordBatch> = reader.map(Result::unwrap).collect();
        let mut json = runlog::arrow::json::LineDelimitedWriter::new(Vec::new());
        json.write_batches(&Vec::from_iter(&batches)).unwrap();

        let (from_values, from_text) = (memory(""), memory(""));
        from_values.append_from([Input::batches(batches)], &AppendOptions::default()).await.unwrap();
        append(&from_text, json.into_inner()).await.unwrap();
        assert_eq!(events(&from_values).await, events(&from_text).await, "{name}");
    }
}

#[tokio::test]
async fn a_bad_row_of_a_long_batch_is_quarantined_with_its_number_and_content() {
    let times = StringArray::from_iter_values((1..=3000).map(|row| if row == 2500 { "soon" } else { "2026-03-01" }));
    let columns: [(&str, ArrayRef); 2] =
        [("occurred_at", Arc::new(times)), ("event_type", Arc::new(StringArray::from(vec!["\"x\""; 3000])))];
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let (log, options) = (memory(""), AppendOptions::default().on_error(OnError::Quarantine));
    let appended = log.append_from([Input::batches([batch.slice(0, 0), batch])], &options).await.unwrap();
    assert_eq!((appended.events, appended.quarantined), (2999, 1));
    let sql =
        "SELECT attributes->>'line', attributes->>'original' FROM observability_events WHERE severity = 'warning'";
    assert_eq!(one(&log, sql).await, r#"2500|{"occurred_at":"soon","event_type":"\"x\""}"#);
}

#[tokio::test]
async fn columns_with_typed_times_are_stored_as_their_json_would_be() {
    let texts =
        ["", " ", " a ", "failed", "WARN", "null", "7", r#"{"rows": 1.0e1}"#, r#""[1]""#, "{", "acme", "注文\n"];
    let names = "severity status event_id destination_id source run_id resource_name metrics attributes message";
    let mut rng = StdRng::seed_from_u64(1);
    for _ in 0..25 {
        let nanos =
            (0..40).map(|_| [-1, 1_772_323_200_000_000_000][rng.random_range(0..2)] + rng.random_range(0..2000));
        let times = TimestampNanosecondArray::from_iter_values(nanos)
            .with_timezone_opt(rng.random_bool(0.5).then_some("+09:00"));
        let mut columns: Vec<(&str, ArrayRef)> = vec![("occurred_at", Arc::new(times))];
        for name in names.split(' ').choose_multiple(&mut rng, 4).into_iter().chain(["event_type"]) {
            let cells = (0..40).map(|_| texts.choose(&mut rng).copied().filter(|_| rng.random_bool(0.7)));
            columns.push((name, Arc::new(StringArray::from_iter(cells))));
        }
        columns.push(("resource_id", Arc::new(Int64Array::from_iter((0..40).map(|n| (n % 3 > 0).then_some(n))))));
        let batch = RecordBatch::try_from_iter(columns).unwrap();
        let mut json = runlog::arrow::json::LineDelimitedWriter::new(Vec::new());
        json.write(&batch).unwrap();

        let options = AppendOptions::default().on_error(OnError::Quarantine);
        let options = if rng.random_bool(0.5) { options.destination("acme") } else { options };
        let [from_values, from_text] = [(); 2].map(|()| memory("").with_clock(Clock::manual(hour(0))));
        from_values.append_from([Input::batches([batch]).named("input")], &options).await.unwrap();
        append_with(&from_text, json.into_inner(), &options).await.unwrap();
        assert_eq!(events(&from_values).await, events(&from_text).await);
    }
}

#[tokio::test]
async fn parameters_are_bound_and_stay_within_a_scope() {
    let log = memory("");
    log.append([numbered(1).destination_id("acme"), numbered(2).destination_id("it's")]).await.unwrap();
    let sql = "SELECT run_id FROM observability_events WHERE destination_id = ANY($1) AND occurred_at < $2 ORDER BY 1";
    let both = [vec!["acme", "it's"].into(), hour(100).into()];
    assert_eq!(cells(log.query_with(sql, &both).await.unwrap()).await.unwrap(), [["1"], ["2"]]);
    assert_eq!(cells(log.scope(["acme"]).query_with(sql, &both).await.unwrap()).await.unwrap(), [["1"]]);
    let refusal = log.query_with(sql, &both[..1]).await.unwrap_err();
    assert_eq!(refusal.message(), "the query takes 2 parameters, and was given 1");
}

#[tokio::test]
async fn settings_built_in_code_are_checked_and_take_effect() {
    let mut contract = Contract::default();
    contract.required.push("author".to_owned());
    let mut builder = Settings::builder();
    builder.contract.insert("test".to_owned(), contract);
    let log = Log::from_store(Arc::new(InMemory::new()), builder.clone().build().unwrap());
    assert!(log.append([numbered(1)]).await.unwrap_err().message().contains("requires author"));

    builder.memory = ByteSize::kib(1);
    assert_eq!(builder.build().unwrap_err().kind(), ErrorKind::BadSettings);
}
