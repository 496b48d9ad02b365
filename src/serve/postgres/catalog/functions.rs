//! The functions that tell of the session and of the catalogue's objects.

use std::sync::{Arc, Mutex};

use arrow::array::{Array, ArrayRef, RecordBatch, new_empty_array};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::ScalarUDF;
use datafusion_pg_catalog::pg_catalog::format_type::create_format_type_udf;
use datafusion_pg_catalog::pg_catalog::quote_ident_udf::create_parse_ident_udf;
use runlog_core::error::{Error, Result};
use runlog_core::task::lock;
use runlog_core::text::excerpt;
use runlog_sql::SqlError;
use runlog_sql::postgres::{function, texts};

use super::super::settings::{Settings, VERSION};
use super::{Catalog, DATABASE, SCHEMA};

/// They describe what there is none of here.
const ALWAYS_NULL: [&str; 15] = [
    "pg_get_expr",
    "pg_get_constraintdef",
    "pg_get_indexdef",
    "pg_get_viewdef",
    "pg_get_ruledef",
    "pg_get_triggerdef",
    "pg_get_partkeydef",
    "pg_get_serial_sequence",
    "pg_get_function_result",
    "pg_get_function_arguments",
    "pg_get_statisticsobjdef_columns",
    "pg_tablespace_location",
    "pg_size_pretty",
    "shobj_description",
    "pg_advisory_unlock_all",
];
/// The ids that clients compare a `classoid` with.
const CLASSES: [(&str, i64); 5] =
    [("pg_type", 1247), ("pg_proc", 1255), ("pg_class", 1259), ("pg_constraint", 2606), ("pg_namespace", 2615)];

/// A row's arguments, as text.
type Arguments<'a> = &'a [Option<&'a str>];

/// A function of each row's arguments as text. The catalogue is small, so speed does not matter.
fn by_row<T: Into<ScalarValue>>(
    name: &'static str,
    returns: DataType,
    value: impl Fn(Arguments<'_>) -> Result<Option<T>> + Send + Sync + 'static,
) -> ScalarUDF {
    let kind = returns.clone();
    let run = move |arguments: &[ArrayRef]| {
        let columns = arguments.iter().map(texts).collect::<Result<Vec<_>, _>>()?;
        let mut values = Vec::new();
        for row in 0..arguments.first().map_or(1, Array::len) {
            let given: Vec<_> = columns.iter().map(|column| column.is_valid(row).then(|| column.value(row))).collect();
            values.push(value(&given).map_err(SqlError::from)?.map_or(ScalarValue::Null, Into::into).cast_to(&kind)?);
        }
        if values.is_empty() { Ok(new_empty_array(&kind)) } else { ScalarValue::iter_to_array(values) }
    };
    function(name, move |_| Some(returns.clone()), run)
}

fn constant(name: &'static str, value: impl Into<ScalarValue>) -> ScalarUDF {
    let value: ScalarValue = value.into();
    by_row(name, value.data_type(), move |_| Ok(Some(value.clone())))
}

pub(super) fn all(catalog: &Arc<Catalog>, user: &str, settings: &Arc<Mutex<Settings>>) -> Vec<ScalarUDF> {
    let only_reading = |name| {
        let is_reading = |privileges: &str| {
            ["select", "usage", "connect"].iter().any(|word| privileges.to_lowercase().contains(word))
        };
        by_row(name, DataType::Boolean, move |given| Ok(given.last().copied().flatten().map(is_reading)))
    };
    let mut all = vec![create_format_type_udf(), create_parse_ident_udf()];
    all.extend([
        constant("version", format!("PostgreSQL {VERSION} (runlog {})", env!("CARGO_PKG_VERSION"))),
        constant("current_database", DATABASE),
        constant("session_user", user),
        constant("pg_get_userbyid", DATABASE),
        constant("pg_encoding_to_char", "UTF8"),
        constant("pg_client_encoding", "UTF8"),
        constant("getdatabaseencoding", "UTF8"),
        constant("pg_backend_pid", 0),
        constant("pg_is_in_recovery", false),
        constant("pg_relation_is_publishable", false),
        constant("pg_type_is_visible", true),
        constant("pg_function_is_visible", true),
        constant("pg_collation_is_visible", true),
    ]);
    all.extend(ALWAYS_NULL.map(|name| constant(name, ScalarValue::Utf8(None))));
    all.extend(
        ["pg_relation_size", "pg_table_size", "pg_total_relation_size", "pg_stat_get_numscans"]
            .map(|name| constant(name, ScalarValue::Int64(None))),
    );
    all.extend(
        [
            "has_table_privilege",
            "has_any_column_privilege",
            "has_column_privilege",
            "has_schema_privilege",
            "has_database_privilege",
        ]
        .map(only_reading),
    );
    let objects = Objects { catalog: catalog.clone(), settings: settings.clone() };
    all.extend(objects.of_session());
    all.extend(objects.of_objects());
    all
}

#[derive(Clone)]
struct Objects {
    catalog: Arc<Catalog>,
    settings: Arc<Mutex<Settings>>,
}

impl Objects {
    fn define<T: Into<ScalarValue> + 'static>(
        &self,
        name: &'static str,
        returns: DataType,
        value: fn(&Self, Arguments<'_>) -> Result<Option<T>>,
    ) -> ScalarUDF {
        let objects = self.clone();
        by_row(name, returns, move |given| value(&objects, given))
    }

    fn of_session(&self) -> [ScalarUDF; 4] {
        [
            self.define("current_schema", DataType::Utf8, |objects, _| Ok(objects.search_path().into_iter().next())),
            self.define("current_schemas", DataType::new_list(DataType::Utf8, true), |objects, given| {
                let implicit = (given == [Some("true")]).then(|| SCHEMA.to_owned());
                let names: Vec<ScalarValue> =
                    implicit.into_iter().chain(objects.search_path()).map(Into::into).collect();
                Ok(Some(ScalarValue::List(ScalarValue::new_list_nullable(&names, &DataType::Utf8))))
            }),
            self.define("current_setting", DataType::Utf8, |objects, given| match given {
                [Some(name), Some("true")] => Ok(lock(&objects.settings).get(name).ok().map(str::to_owned)),
                [Some(name), ..] => Ok(Some(lock(&objects.settings).get(name)?.to_owned())),
                _ => Ok(None),
            }),
            self.define("set_config", DataType::Utf8, |objects, given| {
                let [Some(name), value, is_local] = given else { return Ok(None) };
                lock(&objects.settings).assign(name, *value, *is_local == Some("true"))?;
                Ok(value.map(str::to_owned))
            }),
        ]
    }

    fn of_objects(&self) -> [ScalarUDF; 7] {
        [
            self.define("pg_table_is_visible", DataType::Boolean, |objects, given| {
                Ok(objects.with_oid(given).map(|relation| objects.is_visible(relation)))
            }),
            self.define("obj_description", DataType::Utf8, |objects, given| {
                Ok(objects.with_oid(given).and_then(|relation| relation.descriptions[0].clone()))
            }),
            self.define("col_description", DataType::Utf8, |objects, given| {
                let position = given.get(1).copied().flatten().and_then(|position| position.parse::<usize>().ok());
                Ok(objects.with_oid(given).and_then(|relation| relation.descriptions.get(position?)?.clone()))
            }),
            self.define("object_id", DataType::Int32, |objects, given| {
                let [Some(name), Some(class)] = given else { return Ok(None) };
                let state = if *class == "regclass" { "42P01" } else { "42704" };
                let missing = || Error::query(format!("{} does not exist", excerpt(name))).with_state(state);
                objects.id_of(name, class).ok_or_else(missing).map(Some)
            }),
            self.define("to_regclass", DataType::Int32, |objects, given| {
                Ok(given.first().and_then(|name| objects.id_of((*name)?, "regclass")))
            }),
            self.define("to_regtype", DataType::Int32, |objects, given| {
                Ok(given.first().and_then(|name| objects.id_of((*name)?, "regtype")))
            }),
            self.define("object_name", DataType::Utf8, |objects, given| {
                let [Some(id), Some(class)] = given else { return Ok(None) };
                Ok(Some(objects.name_of(id, class).unwrap_or_else(|| if *id == "0" { "-" } else { id }.to_owned())))
            }),
        ]
    }

    /// The schemas in it that exist.
    fn search_path(&self) -> Vec<String> {
        let mut names = lock(&self.settings).search_path();
        names.retain(|name| self.catalog.relations.iter().any(|relation| relation.schema == *name));
        names
    }

    fn with_oid(&self, given: Arguments<'_>) -> Option<&super::Relation> {
        let oid: i64 = (*given.first()?)?.parse().ok()?;
        self.catalog.relations.iter().find(|relation| relation.oid == oid)
    }

    fn is_visible(&self, relation: &super::Relation) -> bool {
        self.catalog.relation(None, &relation.name, &self.search_path()).is_some_and(|found| found.oid == relation.oid)
    }

    /// The table that lists a class of objects, and its column of names.
    fn listing(&self, class: &str) -> Option<(&RecordBatch, &'static str)> {
        let (table, column) = match class {
            "regtype" => ("pg_type", "typname"),
            "regproc" => ("pg_proc", "proname"),
            "regnamespace" => ("pg_namespace", "nspname"),
            _ => return None,
        };
        Some((self.catalog.tables.get(table)?, column))
    }

    fn look_up(table: &RecordBatch, from: &str, value: &str, to: &str) -> Option<String> {
        let row = texts(&table[from]).ok()?.iter().position(|cell| cell == Some(value))?;
        Some(texts(&table[to].slice(row, 1)).ok()?.value(0).to_owned())
    }

    fn id_of(&self, name: &str, class: &str) -> Option<i64> {
        if let Ok(id) = if name == "-" { Ok(0) } else { name.parse() } {
            return Some(id);
        }
        let folded = |part: &str| {
            part.strip_prefix('"').map_or(part.to_lowercase(), |quoted| quoted.trim_end_matches('"').to_owned())
        };
        let (schema, name) =
            name.split_once('.').map_or((None, folded(name)), |(schema, name)| (Some(folded(schema)), folded(name)));
        if let Some((table, column)) = self.listing(class) {
            return Self::look_up(table, column, &name, "oid")?.parse().ok();
        }
        let of_catalog = || {
            self.catalog
                .tables
                .contains_key(&name)
                .then(|| CLASSES.iter().find(|class| class.0 == name).map_or(0, |class| class.1))
        };
        self.catalog
            .relation(schema.as_deref(), &name, &self.search_path())
            .map(|relation| relation.oid)
            .or_else(of_catalog)
    }

    fn name_of(&self, id: &str, class: &str) -> Option<String> {
        if let Some((table, column)) = self.listing(class) {
            return Self::look_up(table, "oid", id, column);
        }
        let relation = self.with_oid(&[Some(id)])?;
        Some(if self.is_visible(relation) {
            relation.name.clone()
        } else {
            format!("{}.{}", relation.schema, relation.name)
        })
    }
}
