//! Plans and runs clients' statements, and encodes their rows. This is the part that runs in a query's process.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::sync::{Arc, Mutex};

use arrow::array::RecordBatch;
use bytes::{BufMut, Bytes, BytesMut};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use runlog_core::error::{Error, ErrorKind, Result};
use runlog_core::task::lock;
use runlog_sql::postgres::TimeZone;
use runlog_sql::{Session, SqlError, Unparsed};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

use super::catalog::Catalog;
use super::command::{self, Purpose};
use super::query::{self, Column, Query};
use super::request::{Description, Execution, Formats, Request, Source, decode_values, encode_assignments};
use super::settings::Settings;
use super::values::Cells;
use crate::log::Log;

/// How many sessions are kept, and how many plans in each.
const MOST_KEPT: usize = 16;
/// A part ends with the row that takes it past this.
const PART_BYTES: usize = 1 << 20;
/// The server must hold a row whole to send it.
const MAX_ROW_BYTES: usize = 64 << 20;
/// For the names and types of a result's columns.
const MAX_DESCRIPTION_BYTES: usize = 2 << 20;

pub(in crate::serve) struct Planner {
    log: Log,
    /// Made for the first statement.
    catalog: OnceCell<Arc<Catalog>>,
    sessions: Recent<ClientSession>,
}

struct ClientSession {
    session: Session,
    /// What the catalogue's functions and tables show.
    settings: Arc<Mutex<Settings>>,
    plans: Recent<Query>,
}

impl Planner {
    pub(in crate::serve) fn new(log: Log) -> Self {
        Self { log, catalog: OnceCell::new(), sessions: Recent::new() }
    }

    pub(in crate::serve) async fn answer(
        &self,
        Request { source, execution }: Request,
        user: Option<&str>,
        new_session: impl FnOnce() -> Result<Session>,
        stop: CancellationToken,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let catalog = self.catalog.get_or_try_init(|| Catalog::of(&self.log)).await?;
        let client = match self.sessions.get(source.connection) {
            Some(client) => client,
            None => {
                let (session, settings) = (new_session()?, Arc::default());
                catalog.install(&session, user, &settings)?;
                self.sessions.insert(source.connection, ClientSession { session, settings, plans: Recent::new() })
            }
        };
        let Some(execution) = execution else {
            let (query, purpose) = client.plan(catalog, &source).await?;
            let parameters = query.parameters.iter().map(|wire| wire.oid()).collect();
            let columns = query.columns.iter().map(|column| (column.name.clone(), column.wire.oid())).collect();
            let description = Description { purpose, parameters, columns }.encode();
            if description.len() > MAX_DESCRIPTION_BYTES {
                return Err(Error::new(ErrorKind::TooLarge, "the names of the result's columns are too long"));
            }
            return Ok(stream::iter([Ok(description)]).boxed());
        };
        let query = match client.plans.get(source.statement) {
            Some(query) => query,
            None => client.plan(catalog, &source).await?.0,
        };
        client.execute(query, execution, stop).await
    }
}

impl ClientSession {
    fn apply(&self, values: &BTreeMap<String, String>) -> Settings {
        let settings = Settings::showing(values.clone());
        self.session.set_zone(settings.zone());
        lock(&self.settings).clone_from(&settings);
        settings
    }

    async fn plan(&self, catalog: &Catalog, source: &Source) -> Result<(Arc<Query>, Purpose)> {
        let search_path = self.apply(&source.settings).search_path();
        let statement = Unparsed::split(&source.sql)?.swap_remove(source.position);
        let words: HashSet<String> = statement.words().collect();
        let (mut statement, purpose) = command::with_query(statement)?;
        catalog.resolve(&mut statement, &search_path);
        let query = query::plan(&self.session, statement, &source.declared_types, &words).await?;
        Ok((self.plans.insert(source.statement, query), purpose))
    }

    async fn execute(
        &self,
        query: Arc<Query>,
        Execution { values, formats, settings }: Execution,
        stop: CancellationToken,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let (zone, values, plan) = (self.apply(&settings).zone(), decode_values(&values)?, query.plan.clone());
        self.session.refresh();
        let plan = if values.is_empty() { plan } else { plan.with_param_values(values).map_err(SqlError::from)? };
        let batches = self.session.execute(plan, Some(stop)).await?;
        let settings = self.settings.clone();
        let parts = batches.map(move |batch| -> Result<_> {
            let rows = Parts::new(&batch?, &query.columns, &formats, zone)?;
            let assignments = encode_assignments(&std::mem::take(&mut lock(&settings).assignments));
            Ok(stream::iter(assignments.map(Ok).into_iter().chain(rows)))
        });
        Ok(parts.try_flatten().boxed())
    }
}

/// A batch's rows, encoded a part at a time.
struct Parts {
    /// The columns, once for each set of formats.
    encodings: Vec<Vec<Cells>>,
    rows: std::ops::Range<usize>,
}

impl Parts {
    fn new(batch: &RecordBatch, columns: &[Column], formats: &[Formats], zone: TimeZone) -> Result<Self> {
        let encoding = |formats: &Formats| {
            let columns = batch.columns().iter().zip(columns).enumerate();
            columns.map(|(at, (array, column))| Cells::new(array, &column.wire, formats.is_binary(at), zone)).collect()
        };
        Ok(Self {
            encodings: formats.iter().map(encoding).collect::<Result<_, SqlError>>()?,
            rows: 0..batch.num_rows(),
        })
    }

    fn next_part(&mut self) -> Result<Bytes> {
        let mut part = BytesMut::new();
        while part.len() < PART_BYTES
            && let Some(row) = self.rows.next()
        {
            for columns in &self.encodings {
                write_row(columns, row, &mut part)?;
            }
        }
        Ok(part.freeze())
    }
}

impl Iterator for Parts {
    type Item = Result<Bytes>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.rows.is_empty()).then(|| self.next_part())
    }
}

fn write_row(columns: &[Cells], row: usize, out: &mut BytesMut) -> Result<()> {
    out.put_u32(0);
    let start = out.len();
    for cells in columns {
        cells.write(row, out)?;
        if out.len() - start > MAX_ROW_BYTES {
            return Err(Error::new(ErrorKind::TooLarge, format!("a row is larger than {} MiB", MAX_ROW_BYTES >> 20)));
        }
    }
    let length = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&length.to_be_bytes());
    Ok(())
}

/// The values that were used last, by their ids.
struct Recent<T> {
    latest_first: Mutex<VecDeque<(u128, Arc<T>)>>,
}

impl<T> Recent<T> {
    fn new() -> Self {
        Self { latest_first: Mutex::default() }
    }

    fn get(&self, id: u128) -> Option<Arc<T>> {
        let mut entries = lock(&self.latest_first);
        let position = entries.iter().position(|(known, _)| *known == id)?;
        let (_, value) = entries.remove(position)?;
        entries.push_front((id, value.clone()));
        Some(value)
    }

    fn insert(&self, id: u128, value: T) -> Arc<T> {
        let (value, mut entries) = (Arc::new(value), lock(&self.latest_first));
        entries.push_front((id, value.clone()));
        entries.truncate(MOST_KEPT);
        value
    }
}
