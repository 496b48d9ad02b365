//! `manifest.json`: one description for each node, and a list of them all. The append keeps only those that have
//! changed.

use std::borrow::Cow;

use super::known::{KnownNode, Tested};
use super::node::{name_of, type_of};
use crate::error::Result;
use crate::event::Row;
use crate::event::catalogue::{DESCRIBED, PROJECT_DESCRIBED};
use crate::ingest::Rules;
use crate::ingest::artifact::{ALL_NODES, BUILDS, SECTIONS};
use crate::ingest::builds::Builds;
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
    let builds = record.get(BUILDS).map(Value::json).or_else(|| {
        let mut builds = Builds::default();
        nodes.iter().for_each(|(id, node)| builds.offer(id, || Some(*node)));
        builds.finish()
    });
    let extra: Option<Cow<'_, str>> = builds.map(|builds| format!("{{\"builds\":{builds}}}").into());
    let event_id = |resource: &str, attributes: &str| {
        let mut id = ContentId::new();
        id.text(resource).text(attributes);
        extra.as_deref().into_iter().chain(rules.environment.as_deref()).fold(&mut id, ContentId::text).finish()
    };
    if let Some(project) = filled(metadata("project_name").or_else(|| metadata("project_id")))
        && !ids.is_empty()
    {
        let attributes = serde_json::json!({"nodes": ids}).to_string();
        rows.push(Row {
            occurred_at,
            event_type: PROJECT_DESCRIBED.into(),
            resource_type: Some("dbt_project".into()),
            event_id: event_id(&project, &attributes),
            resource_id: Some(project),
            attributes: Some(attributes.into()),
            extra: extra.clone(),
            source: Some("dbt".into()),
            source_event: Some("manifest".into()),
            only_if_changed: true,
            ..Row::default()
        });
    }
    for (id, node) in nodes {
        let known = KnownNode {
            owner: owner(node).map(Cow::into_owned),
            relation: filled(node.get("relation_name")).map(Cow::into_owned),
            tested: tested_by(&id, node),
        };
        let attributes = description(&id, node, &known);
        rules.dbt_nodes.remember(&id, known);
        rows.push(Row {
            occurred_at,
            event_type: DESCRIBED.into(),
            resource_type: Some(type_of(&id).to_owned().into()),
            resource_name: Some(name_of(&id).to_owned().into()),
            event_id: event_id(&id, attributes.as_deref().unwrap_or("")),
            resource_id: Some(id),
            attributes,
            extra: extra.clone(),
            source: Some("dbt".into()),
            source_event: Some("manifest".into()),
            only_if_changed: true,
            ..Row::default()
        });
    }
    Ok(())
}

fn description<'a>(id: &str, node: Value<'_>, known: &KnownNode) -> Option<Cow<'a, str>> {
    let (materialized, tested) = (filled(node.at(&["config", "materialized"])), known.tested.as_ref());
    let mut description = Object::default();
    let texts = [
        ("relation", known.relation.as_deref()),
        ("materialized", materialized.as_deref()),
        ("owner", known.owner.as_deref()),
        ("table", tested.and_then(|tested| tested.table.as_deref())),
        ("column", tested.and_then(|tested| tested.column.as_deref())),
        ("tested_node", tested.map(|tested| &*tested.node)),
    ];
    for (key, text) in texts {
        if let Some(text) = text {
            description.push_text(key, text);
        }
    }
    if type_of(id) == "source" && !has_freshness_criteria(node) {
        description.push("checked", "false");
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
    let places: [&[&str]; 4] =
        [&["config", "meta", "owner"], &["meta", "owner"], &["source_meta", "owner"], &["owner"]];
    // dbt copies a model's group to its tests, where it would hide the model's owner.
    let group = || node.get("group").filter(|_| node.get("attached_node").is_none());
    let owner = places.into_iter().find_map(|path| node.at(path)).or_else(group)?;
    match owner.kind() {
        JsonKind::Object => filled(owner.get("name")).or_else(|| filled(owner.get("email"))),
        JsonKind::Array => Some(sorted(Some(owner)).join(", ").into()),
        _ => filled(Some(owner)),
    }
}

fn tested_by(id: &str, node: Value<'_>) -> Option<Tested> {
    let dependencies = || node.at(&["depends_on", "nodes"]).map(Value::items).unwrap_or_default();
    match type_of(id) {
        "test" => {
            // A source's test and a plain SQL test have no `attached_node`. The tested table is their last dependency.
            let tested = filled(node.get("attached_node").or_else(|| dependencies().pop()))?.into_owned();
            let column = node.get("column_name").or_else(|| node.at(&["test_metadata", "kwargs", "column_name"]));
            let (table, column) = (Some(name_of(&tested).to_owned()), filled(column).map(Cow::into_owned));
            Some(Tested { node: tested, table, column })
        }
        "unit_test" => {
            let tested = filled(dependencies().first().copied())?.into_owned();
            Some(Tested { node: tested, table: None, column: None })
        }
        _ => None,
    }
}

/// Whether `dbt source freshness` checks the source.
fn has_freshness_criteria(source: Value<'_>) -> bool {
    let freshness = source.get("freshness").or_else(|| source.at(&["config", "freshness"]));
    let is_set =
        |limit| ["count", "period"].into_iter().all(|key| freshness.and_then(|all| all.at(&[limit, key])).is_some());
    is_set("warn_after") || is_set("error_after")
}
