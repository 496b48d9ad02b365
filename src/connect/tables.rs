//! The stored tables, under the names that they have in SQL.

use runlog_core::account::TABLES;
use runlog_core::error::{Error, Result};
use runlog_core::table::Table;

use crate::answers;
use crate::catalog::{AUDIT_LOGS, Catalog};

pub(super) struct Stored {
    pub schema: String,
    pub name: String,
    pub table: Table,
    is_published: bool,
}

impl Stored {
    /// The Delta table's path within the store.
    pub(super) fn delta(&self) -> String {
        self.table.layout().delta_root().to_string()
    }

    /// The path of the folder that holds its live files and no others.
    pub(super) fn folder(&self) -> String {
        self.table.layout().published_root().to_string()
    }

    pub(super) fn glob(&self) -> String {
        format!("{}/{}*.parquet", self.folder(), if self.partition().is_some() { "*/" } else { "" })
    }

    pub(super) fn partition(&self) -> Option<&'static str> {
        self.table.definition().partition
    }

    pub(super) fn require_published(&self) -> Result<()> {
        if self.is_published {
            return Ok(());
        }
        Err(Error::settings(format!("{} is not kept under parquet/", self.table.name()))
            .with_hint("set publish = true and write to the table, or use a Delta reader"))
    }
}

/// Those that have been written. The recorded keys are for no other engine.
pub(super) async fn existing(catalog: &Catalog) -> Result<Vec<Stored>> {
    let named = |schema: &str, table: Table| (schema.to_owned(), table.name().to_owned(), table);
    let mut all = vec![named(AUDIT_LOGS, catalog.events().clone()), named(AUDIT_LOGS, catalog.runs().table())];
    all.extend(answers::all(catalog).into_iter().map(|answer| named(&answer.schema, answer.table)));
    for spec in TABLES.iter().filter(|spec| spec.is_importable()) {
        all.push((catalog.fivetran_schema().to_owned(), spec.sql_name(), catalog.account().table(spec).clone()));
    }
    let snapshots = futures::future::try_join_all(all.iter().map(|(.., table)| table.latest())).await?;
    let written = all.into_iter().zip(snapshots).filter(|(_, snapshot)| snapshot.version.is_some());
    let stored = written.map(|((schema, name, table), snapshot)| Stored {
        schema,
        name,
        table,
        is_published: snapshot.publishes(),
    });
    Ok(stored.collect())
}

pub(super) fn find<'a>(tables: &'a [Stored], name: &str) -> Option<&'a Stored> {
    tables.iter().find(|table| table.name == name)
}

/// For each table of Fivetran's that is made of imported and computed rows: its name, and the two parts.
pub(super) fn unions(tables: &[Stored]) -> impl Iterator<Item = (&'static str, &Stored, &Stored)> {
    TABLES.iter().filter(|spec| spec.also_computed).filter_map(|spec| {
        Some((spec.name, find(tables, &spec.sql_name())?, find(tables, &format!("computed_{}", spec.name))?))
    })
}
