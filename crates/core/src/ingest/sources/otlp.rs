//! OpenTelemetry logs in OTLP's JSON form: one event for each log record.

use std::borrow::Cow;

use crate::error::{Error, Result};
use crate::event::{Row, Severity};
use crate::ingest::Rules;
use crate::ingest::content_id::ContentId;
use crate::ingest::expansion::Expansion;
use crate::ingest::record::{Record, filled, text, time};
use crate::json::{JsonKind, Object, Value, quote};
use crate::text::excerpt;

/// The keys under which each level holds the next. The second of each pair is from early versions of OTLP.
const RESOURCES: &[&str] = &["resourceLogs"];
const SCOPES: &[&str] = &["scopeLogs", "instrumentationLibraryLogs"];
const RECORDS: &[&str] = &["logRecords", "logs"];

type Members<'a> = Vec<(Cow<'a, str>, Value<'a>)>;

pub(super) fn recognises(record: &Record<'_>) -> bool {
    record.has("resourceLogs") || record.has("resource_logs")
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    if !recognises(record) && !record.fields.is_empty() {
        return Err(Error::input(format!("resourceLogs is missing; the keys are {}", record.keys())));
    }
    let (export, mut expansion) = (Level::of(record.fields.clone(), RESOURCES)?, Expansion::default());
    let of_export = export.added_to(Object::default(), "");
    for resource_logs in export.children {
        let service = attribute(resource_logs.get("resource"), "service.name");
        let resource = Level::of(resource_logs.members(), SCOPES)?;
        let of_resource = resource.added_to(of_export.clone(), "resource_");
        expansion.add(of_resource.bytes())?;
        for scope_logs in resource.children {
            let scope = Level::of(scope_logs.members(), RECORDS)?;
            let context = scope.added_to(of_resource.clone(), "scope_");
            expansion.add(context.bytes())?;
            let context = context.finish().unwrap_or("{}".into());
            let context = Value::parse(&context).map_err(|syntax| Error::input(syntax.to_string()))?;
            for log in scope.children {
                expansion.add_row(rows.push_mut(event(log, service, context, rules)?))?;
            }
        }
    }
    Ok(())
}

/// Returns each log record as a request of its own, or nothing if they cannot all be found.
pub(super) fn split(record: &Record<'_>) -> Vec<String> {
    let parts = || -> Result<Vec<String>> {
        let (export, mut expansion) = (Level::of(record.fields.clone(), RESOURCES)?, Expansion::default());
        let mut parts = Vec::new();
        for resource_logs in &export.children {
            let resource = Level::of(resource_logs.members(), SCOPES)?;
            for scope_logs in &resource.children {
                let scope = Level::of(scope_logs.members(), RECORDS)?;
                for log in &scope.children {
                    expansion.add(parts.push_mut(export.around(&resource.around(&scope.around(&log.json())))).len())?;
                }
            }
        }
        Ok(parts)
    };
    parts().unwrap_or_default()
}

/// A request, a resource or a scope: the fields that its log records share, and the objects of the next level.
struct Level<'a> {
    shared: Members<'a>,
    children_key: &'static str,
    children: Vec<Value<'a>>,
}

impl<'a> Level<'a> {
    fn of(members: Members<'a>, keys: &[&'static str]) -> Result<Self> {
        let (lists, shared): (Members<'a>, Members<'a>) =
            members.into_iter().partition(|(key, _)| keys.iter().any(|name| is_named(key, name)));
        let misplaced = shared.iter().find(|(_, value)| value.kind() == JsonKind::Array);
        if let Some((key, _)) = misplaced.filter(|_| lists.is_empty()) {
            return Err(Error::input(format!("expected OTLP's {}, and found {}", keys[0], excerpt(key))));
        }
        let mut children = Vec::new();
        for list in lists.into_iter().filter_map(|(_, list)| list.non_null()) {
            let items = list.items();
            if list.kind() != JsonKind::Array || items.iter().any(|item| item.kind() != JsonKind::Object) {
                return Err(Error::input(format!("OTLP's {} must be an array of objects", keys[0])));
            }
            children.extend(items);
        }
        Ok(Self { shared, children_key: keys[0], children })
    }

    fn added_to(&self, mut context: Object, prefix: &str) -> Object {
        for (key, value) in &self.shared {
            match &**key {
                "resource" | "scope" => context.push(key, &with_plain_attributes(*value)),
                _ => context.push(&format!("{prefix}{key}"), &value.json()),
            }
        }
        context
    }

    /// This level as JSON, with `child` as its only child.
    fn around(&self, child: &str) -> String {
        let shared = self.shared.iter().map(|(key, value)| format!("{}:{},", quote(key), value.json()));
        format!("{{{}\"{}\":[{child}]}}", shared.collect::<String>(), self.children_key)
    }
}

/// Protobuf's JSON libraries can also write `logRecords` as `log_records`.
fn is_named(key: &str, name: &str) -> bool {
    let letters = key.trim_ascii().bytes().filter(|byte| *byte != b'_');
    key == name || letters.map(|byte| byte.to_ascii_lowercase()).eq(name.bytes().map(|byte| byte.to_ascii_lowercase()))
}

fn event<'a>(log: Value<'a>, service: Option<Value<'a>>, context: Value<'_>, rules: &Rules) -> Result<Row<'a>> {
    let members = log.members();
    let field = |name| members.iter().find(|(key, _)| is_named(key, name))?.1.non_null();
    let stamp = ["timeUnixNano", "observedTimeUnixNano"].into_iter().filter_map(field).find(|t| t.text() != "0");
    let own_name = filled(field("eventName")).or_else(|| filled(attribute(Some(log), "event.name")));
    let message = field("body").and_then(|body| tagged(body, &["stringValue"]));
    let mut extra = Object::default();
    extra.push_all(&context.members());
    for (key, value) in &members {
        match &**key {
            "attributes" | "eventName" | "event_name" | "timeUnixNano" | "time_unix_nano" => {}
            "body" if message.is_some() => {}
            "body" => extra.push("body", &plain(*value)),
            _ => extra.push(key, &value.json()),
        }
    }
    Ok(Row {
        occurred_at: if stamp.is_some() { time("timeUnixNano", stamp, None)? } else { rules.clock.timestamp() },
        event_type: own_name.clone().unwrap_or("log".into()),
        severity: severity(field("severityNumber"), field("severityText")),
        resource_type: service.map(|_| "service".into()),
        resource_id: text(service),
        resource_name: text(service),
        run_id: filled(attribute(Some(log), "run_id")),
        error_message: ["exception.message", "exception.type"].iter().find_map(|key| filled(attribute(Some(log), key))),
        attributes: key_values(field("attributes")),
        event_id: ContentId::new().value(context).value(log).finish(),
        message: text(message),
        source: Some("otlp".into()),
        source_event: own_name,
        extra: extra.finish(),
        id_may_repeat: true,
        ..Row::default()
    })
}

fn severity(number: Option<Value<'_>>, word: Option<Value<'_>>) -> Option<Severity> {
    let number = text(number).unwrap_or_default();
    // Each level also has the names ERROR2 to ERROR4, and so on.
    let named = |name: &str| name.trim_end_matches(['2', '3', '4']).parse().ok();
    match number.parse::<u32>() {
        Ok(1..=12) => Some(Severity::Info),
        Ok(13..=16) => Some(Severity::Warning),
        Ok(17..=24) => Some(Severity::Critical),
        _ => number.strip_prefix("SEVERITY_NUMBER_").and_then(named).or_else(|| named(&text(word)?)),
    }
}

/// The value within OTLP's tagged one, if it has one of these tags.
fn tagged<'a>(value: Value<'a>, tags: &[&str]) -> Option<Value<'a>> {
    let (_, inner) = value.members().into_iter().find(|(key, _)| tags.iter().any(|tag| is_named(key, tag)))?;
    inner.non_null()
}

/// The attribute of this name on a resource or a record, if it is text or a whole number.
fn attribute<'a>(owner: Option<Value<'a>>, name: &str) -> Option<Value<'a>> {
    let pair =
        owner?.get("attributes")?.items().into_iter().find(|pair| text(pair.get("key")).as_deref() == Some(name))?;
    tagged(pair.get("value")?, &["stringValue", "intValue"])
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
    match tag.trim_end_matches("Value").trim_end_matches("_value") {
        "string" | "bool" | "double" | "bytes" => value.json(),
        "int" => value.text().parse::<i64>().map_or(value.json(), |number| number.to_string().into()),
        "kvlist" => key_values(value.get("values")).unwrap_or("{}".into()),
        "array" => {
            let items: Vec<_> =
                value.get("values").map(Value::items).unwrap_or_default().into_iter().map(plain).collect();
            format!("[{}]", items.join(",")).into()
        }
        _ => tagged.json(),
    }
}
