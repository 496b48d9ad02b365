//! OpenTelemetry logs in OTLP's JSON form: one event for each log record.

use std::borrow::Cow;

use crate::error::{Error, Result};
use crate::event::{Row, Severity};
use crate::ingest::expansion::Expansion;
use crate::ingest::record::{ContentId, Record, fields, filled, text, time};
use crate::json::{Kind, Object, Value};
use crate::time::DateOrder;

fields! {
    struct Export {
        resource_logs = "resourceLogs",
    }
}

pub(super) fn recognises(record: &Record<'_>) -> bool {
    record.has("resourceLogs")
}

pub(super) fn read<'a>(record: &Record<'a>, _: Option<DateOrder>, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let given = Export::bind(record)?;
    if given.resource_logs.is_none() && !record.fields.is_empty() {
        return Err(Error::input(format!("resourceLogs is missing; the keys are {}", record.keys())));
    }
    let (mut of_export, mut expansion) = (Object::default(), Expansion::default());
    add_shared(&mut of_export, &record.fields, "");
    for resource_logs in list(given.resource_logs)? {
        let service = attribute(resource_logs.get("resource"), "service.name");
        let mut of_resource = of_export.clone();
        add_shared(&mut of_resource, &resource_logs.members(), "resource_");
        expansion.add(of_resource.bytes())?;
        for scope_logs in list(resource_logs.get("scopeLogs"))? {
            let mut context = of_resource.clone();
            add_shared(&mut context, &scope_logs.members(), "scope_");
            expansion.add(context.bytes())?;
            let context = context.finish().unwrap_or("{}".into());
            let context = Value::parse(&context).map_err(|syntax| Error::input(syntax.to_string()))?;
            for log in list(scope_logs.get("logRecords"))? {
                expansion.add_row(rows.push_mut(event(log, service, context)?))?;
            }
        }
    }
    Ok(())
}

/// Adds the fields that all the log records within share.
fn add_shared(context: &mut Object, members: &[(Cow<'_, str>, Value<'_>)], prefix: &str) {
    for (key, value) in members {
        match &**key {
            "resourceLogs" | "scopeLogs" | "logRecords" => {}
            "resource" | "scope" => context.push(key, &with_plain_attributes(*value)),
            _ => context.push(&format!("{prefix}{key}"), &value.json()),
        }
    }
}

fn event<'a>(log: Value<'a>, service: Option<Value<'a>>, context: Value<'_>) -> Result<Row<'a>> {
    let stamp =
        ["timeUnixNano", "observedTimeUnixNano"].into_iter().filter_map(|key| log.get(key)).find(|t| t.text() != "0");
    let own_name = filled(log.get("eventName")).or_else(|| filled(attribute(Some(log), "event.name")));
    let message = log.get("body").and_then(|body| body.get("stringValue"));
    let mut extra = Object::default();
    extra.push_all(&context.members());
    for (key, value) in log.members() {
        match &*key {
            "attributes" | "eventName" | "timeUnixNano" => {}
            "body" if message.is_some() => {}
            "body" => extra.push("body", &plain(value)),
            _ => extra.push(&key, &value.json()),
        }
    }
    Ok(Row {
        occurred_at: time("timeUnixNano", stamp, None)?,
        event_type: own_name.clone().unwrap_or("log".into()),
        severity: severity(log),
        resource_type: service.map(|_| "service".into()),
        resource_id: text(service),
        resource_name: text(service),
        run_id: filled(attribute(Some(log), "run_id")),
        error_message: text(attribute(Some(log), "exception.message")),
        attributes: key_values(log.get("attributes")),
        event_id: ContentId::new().value(context).value(log).finish(),
        message: text(message),
        source: Some("otlp".into()),
        source_event: own_name,
        extra: extra.finish(),
        id_may_repeat: true,
        ..Row::default()
    })
}

fn severity(log: Value<'_>) -> Option<Severity> {
    let number = text(log.get("severityNumber")).unwrap_or_default();
    match number.parse::<u32>() {
        Ok(1..=12) => Some(Severity::Info),
        Ok(13..=16) => Some(Severity::Warning),
        Ok(17..=24) => Some(Severity::Critical),
        _ => {
            let named = number.strip_prefix("SEVERITY_NUMBER_").map(|name| name.trim_end_matches(['2', '3', '4']));
            named.and_then(|name| name.parse().ok()).or_else(|| text(log.get("severityText"))?.parse().ok())
        }
    }
}

fn list(value: Option<Value<'_>>) -> Result<Vec<Value<'_>>> {
    match value {
        Some(value) if value.kind() != Kind::Array => {
            Err(Error::input("OTLP's resourceLogs, scopeLogs and logRecords must be arrays"))
        }
        value => Ok(value.map(Value::items).unwrap_or_default()),
    }
}

/// The string attribute of this name on a resource or a record.
fn attribute<'a>(owner: Option<Value<'a>>, name: &str) -> Option<Value<'a>> {
    let pairs = owner?.get("attributes")?.items();
    pairs.into_iter().find(|pair| text(pair.get("key")).as_deref() == Some(name))?.at(&["value", "stringValue"])
}

fn with_plain_attributes(owner: Value<'_>) -> Cow<'_, str> {
    let mut object = Object::default();
    for (key, value) in owner.members() {
        object.push(
            &key,
            &if key == "attributes" { key_values(Some(value)).unwrap_or("{}".into()) } else { value.json() },
        );
    }
    object.finish().unwrap_or("{}".into())
}

/// OTLP's list of keys and values as an ordinary object.
fn key_values<'a>(pairs: Option<Value<'_>>) -> Option<Cow<'a, str>> {
    let mut object = Object::default();
    for pair in pairs?.items() {
        object.push(&text(pair.get("key")).unwrap_or_default(), &pair.get("value").map_or("null".into(), plain));
    }
    object.finish()
}

/// OTLP's tagged value as ordinary JSON.
fn plain(tagged: Value<'_>) -> Cow<'_, str> {
    let members = tagged.members();
    let [(tag, value)] = &members[..] else { return if tagged.json() == "{}" { "null".into() } else { tagged.json() } };
    match &**tag {
        "stringValue" | "boolValue" | "doubleValue" | "bytesValue" => value.json(),
        "intValue" => value.text().parse::<i64>().map_or(value.json(), |number| number.to_string().into()),
        "kvlistValue" => key_values(value.get("values")).unwrap_or("{}".into()),
        "arrayValue" => {
            let items: Vec<_> =
                value.get("values").map(Value::items).unwrap_or_default().into_iter().map(plain).collect();
            format!("[{}]", items.join(",")).into()
        }
        _ => tagged.json(),
    }
}
