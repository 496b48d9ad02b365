//! `pg_catalog` and `information_schema`. They describe the same tables to every client, so they are made once.

mod functions;
mod idioms;
mod rowless;
mod tables;

use std::collections::{BTreeMap, HashSet};
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, RecordBatch, StringArray};
use async_trait::async_trait;
use datafusion::catalog::{MemTable, SchemaProvider, TableProvider};
use datafusion::sql::sqlparser::ast::{Ident, Query, Statement, TableAlias, TableFactor, VisitorMut};
use runlog_core::error::{Error, Result};
use runlog_core::task::lock;
use runlog_sql::ast::folded;
use runlog_sql::{Session, SqlError, walk};

use self::tables::{Relation, Tables};
use super::settings::Settings;
use crate::log::Log;

const DATABASE: &str = "runlog";
const SCHEMA: &str = "pg_catalog";
const INFORMATION: &str = "information_schema";
const SETTINGS: &str = "pg_settings";

#[derive(Debug)]
pub(super) struct Catalog {
    relations: Vec<Relation>,
    /// Those of `information_schema` have that and a dot before their names, since DataFusion keeps the schema for itself.
    tables: BTreeMap<String, RecordBatch>,
}

impl Catalog {
    pub(super) async fn of(log: &Log) -> Result<Arc<Self>> {
        let Tables { relations, tables } = tables::make(&log.catalog().session(None)?).await?;
        Ok(Arc::new(Self { relations, tables }))
    }

    pub(super) fn install(
        self: &Arc<Self>,
        session: &Session,
        user: Option<&str>,
        settings: &Arc<Mutex<Settings>>,
    ) -> Result<()> {
        let context = session.context();
        let database = context.catalog(DATABASE).ok_or_else(|| Error::query("the session has no catalogue"))?;
        database
            .register_schema(SCHEMA, Arc::new(Schema { catalog: self.clone(), settings: settings.clone() }))
            .map_err(SqlError::from)?;
        for function in functions::all(self, user.unwrap_or(DATABASE), settings) {
            context.register_udf(function);
        }
        Ok(())
    }

    /// Gives each table's name its schema. A query that names the catalogue and none of our tables is also put in
    /// terms that DataFusion can plan.
    pub(super) fn resolve(&self, statement: &mut Statement, search_path: &[String]) {
        let mut resolver = Resolver {
            catalog: self,
            search_path,
            named_queries: HashSet::new(),
            reads_ours: false,
            reads_catalog: false,
        };
        let _ = walk::visit_mut(statement, &mut resolver);
        idioms::object_names(statement);
        if resolver.reads_catalog && !resolver.reads_ours {
            idioms::apply(statement, search_path);
            rowless::apply(statement, &|name| self.tables.get(name).is_some_and(|table| table.num_rows() == 0));
        }
    }

    /// The one that a name means, given with or without its schema.
    fn relation(&self, schema: Option<&str>, name: &str, search_path: &[String]) -> Option<&Relation> {
        let within =
            |schema: &str| self.relations.iter().find(|relation| relation.schema == schema && relation.name == name);
        schema.map_or_else(|| search_path.iter().find_map(|schema| within(schema)), within)
    }
}

struct Resolver<'a> {
    catalog: &'a Catalog,
    search_path: &'a [String],
    named_queries: HashSet<String>,
    reads_ours: bool,
    reads_catalog: bool,
}

impl VisitorMut for Resolver<'_> {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        self.named_queries
            .extend(query.with.iter().flat_map(|with| &with.cte_tables).map(|named| folded(&named.alias.name)));
        ControlFlow::Continue(())
    }

    fn pre_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        let TableFactor::Table { name, alias, args, .. } = table else { return ControlFlow::Continue(()) };
        let mut parts = name.0.iter().rev().filter_map(|part| part.as_ident()).map(folded);
        let (own, schema) = (parts.next().unwrap_or_default(), parts.next());
        if args.is_some() && own != "pg_get_keywords" {
            return ControlFlow::Continue(());
        }
        let in_catalog = match schema.as_deref() {
            None | Some(SCHEMA) => own.clone(),
            Some(other) => format!("{other}.{own}"),
        };
        let is_named_query = schema.is_none() && self.named_queries.contains(&own);
        let quoted = |name: &str| Ident::with_quote('"', name);
        if !is_named_query && (self.catalog.tables.contains_key(&in_catalog) || in_catalog == SETTINGS) {
            self.reads_catalog = true;
            (*name, *args) = (vec![quoted(SCHEMA), quoted(&in_catalog)].into(), None);
            if schema.as_deref() == Some(INFORMATION) {
                alias.get_or_insert(TableAlias { explicit: true, name: quoted(&own), columns: Vec::new(), at: None });
            }
        } else if let Some(relation) = self.catalog.relation(schema.as_deref(), &own, self.search_path) {
            self.reads_ours = true;
            if !is_named_query {
                *name = vec![quoted(&relation.schema), quoted(&relation.name)].into();
            }
        } else {
            self.reads_ours |= !is_named_query && !matches!(schema.as_deref(), Some(SCHEMA | INFORMATION));
        }
        ControlFlow::Continue(())
    }
}

#[derive(Debug)]
struct Schema {
    catalog: Arc<Catalog>,
    settings: Arc<Mutex<Settings>>,
}

impl Schema {
    fn settings(&self) -> Result<RecordBatch, arrow::error::ArrowError> {
        let settings = lock(&self.settings).all().clone();
        let column = |texts: StringArray| Arc::new(texts) as ArrayRef;
        RecordBatch::try_from_iter([
            ("name", column(StringArray::from_iter_values(settings.keys()))),
            ("setting", column(StringArray::from_iter_values(settings.values()))),
            ("short_desc", column(StringArray::new_null(settings.len()))),
        ])
    }
}

#[async_trait]
impl SchemaProvider for Schema {
    fn table_names(&self) -> Vec<String> {
        self.catalog.tables.keys().filter(|name| !name.starts_with(INFORMATION)).cloned().collect()
    }

    async fn table(&self, name: &str) -> datafusion::error::Result<Option<Arc<dyn TableProvider>>> {
        let rows = match (name, self.catalog.tables.get(name)) {
            (_, Some(rows)) => rows.clone(),
            (SETTINGS, _) => self.settings()?,
            _ => return Ok(None),
        };
        Ok(Some(Arc::new(MemTable::try_new(rows.schema(), vec![vec![rows]])?)))
    }

    fn table_exist(&self, name: &str) -> bool {
        self.catalog.tables.contains_key(name)
    }
}
