//! `manifest.json`: one description for each node, and a list of them all. The append keeps only those that have
//! changed.

use std::borrow::Cow;

use super::node::{name_of, type_of};
use super::tested::Tested;
use crate::error::Result;
use crate::event::Row;
use crate::event::catalogue::{DESCRIBED, PROJECT_DESCRIBED};
use crate::ingest::Rules;
use crate::ingest::artifact::{ALL_NODES, SECTIONS};
use crate::ingest::content_id::ContentId;
use crate::ingest::record::{Record, filled, time};
use crate::json::{JsonKind, Object, Value, quote};

pub(super) fn recognises(record: &Record<'_>) -> bool {
    let schema = record.get("metadata").and_then(|metadata| metadata.get("dbt_schema_version"));
    schema.is_some_and(|schema| schema.text().contains("/manifest/"))
}

pub(super) fn read<'a>(record: &Record<'a>, rules: &Rules, rows: &mut Vec<Row<'a>>) -> Result<()> {
    let metadata = |key| record.get("metadata")?.get(key);
    let occurred_at = time("metadata.generated_at", metadata("generated_at"), rules.date_order)?;
    let nodes: Vec<_> = SECTIONS.iter().filter_map(|section| record.get(section)).flat_map(Value::members).collect();
    let mut ids = match record.get(ALL_NODES) {
        Some(list) => sorted(Some(list)),
        None => nodes.iter().map(|(id, _)| id.clone()).collect(),
    };
    ids.sort();
    if let Some(project) = filled(metadata("project_name").or_else(|| metadata("project_id")))
        && !ids.is_empty()
    {
        let attributes = serde_json::json!({"nodes": ids}).to_string();
        rows.push(Row {
            occurred_at,
            event_type: PROJECT_DESCRIBED.into(),
            resource_type: Some("dbt_project".into()),
            event_id: ContentId::new().text(&project).text(&attributes).finish(),
            resource_id: Some(project),
            attributes: Some(attributes.into()),
            source: Some("dbt".into()),
            source_event: Some("manifest".into()),
            only_if_changed: true,
            ..Row::default()
        });
    }
    for (id, node) in nodes {
        let tested = tested_by(&id, node);
        let attributes = description(node, tested.as_ref());
        if let Some(tested) = tested {
            rules.dbt_tests.remember(&id, tested);
        }
        rows.push(Row {
            occurred_at,
            event_type: DESCRIBED.into(),
            resource_type: Some(type_of(&id).to_owned().into()),
            resource_name: Some(name_of(&id).to_owned().into()),
            event_id: ContentId::new().text(&id).text(attributes.as_deref().unwrap_or("")).finish(),
            resource_id: Some(id),
            attributes,
            source: Some("dbt".into()),
            source_event: Some("manifest".into()),
            only_if_changed: true,
            ..Row::default()
        });
    }
    Ok(())
}

fn description<'a>(node: Value<'_>, tested: Option<&Tested>) -> Option<Cow<'a, str>> {
    let mut description = Object::default();
    let texts = [
        ("relation", filled(node.get("relation_name"))),
        ("materialized", filled(node.at(&["config", "materialized"]))),
        ("owner", owner(node)),
        ("table", tested.map(|tested| tested.table.as_str().into())),
        ("column", tested.and_then(|tested| tested.column.as_deref()).map(Cow::from)),
    ];
    for (key, text) in texts {
        if let Some(text) = text {
            description.push_text(key, &text);
        }
    }
    // dbt keeps some of these in sets, so their order changes from run to run.
    for (key, list) in [("tags", node.get("tags")), ("depends_on", node.at(&["depends_on", "nodes"]))] {
        let names: Vec<String> = sorted(list).iter().map(|name| quote(name)).collect();
        description.push(key, &format!("[{}]", names.join(",")));
    }
    description.finish()
}

fn sorted(list: Option<Value<'_>>) -> Vec<Cow<'_, str>> {
    let mut names: Vec<_> = list.map(Value::items).unwrap_or_default().into_iter().map(Value::text).collect();
    names.sort();
    names.dedup();
    names
}

fn owner(node: Value<'_>) -> Option<Cow<'_, str>> {
    let places: [&[&str]; 5] =
        [&["config", "meta", "owner"], &["meta", "owner"], &["source_meta", "owner"], &["owner"], &["group"]];
    let owner = places.into_iter().find_map(|path| node.at(path))?;
    match owner.kind() {
        JsonKind::Object => filled(owner.get("name")).or_else(|| filled(owner.get("email"))),
        JsonKind::Array => Some(sorted(Some(owner)).join(", ").into()),
        _ => filled(Some(owner)),
    }
}

fn tested_by(id: &str, node: Value<'_>) -> Option<Tested> {
    if type_of(id) != "test" {
        return None;
    }
    // A source's test and a plain SQL test have no `attached_node`. The tested table is their last dependency.
    let dependency = || node.at(&["depends_on", "nodes"])?.items().pop();
    let table = filled(node.get("attached_node").or_else(dependency))?;
    let column = node.get("column_name").or_else(|| node.at(&["test_metadata", "kwargs", "column_name"]));
    Some(Tested { table: name_of(&table).to_owned(), column: filled(column).map(Cow::into_owned) })
}
