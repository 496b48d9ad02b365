//! The columns and keys of the tables beside the events. They are part of the storage format.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema};

use crate::error::Error;
use crate::table::Definition;

pub(super) const MONEY_DIGITS: u8 = 28;
pub(super) const MONEY_DECIMALS: i8 = 6;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum ColumnType {
    Text,
    Time,
    Date,
    /// Text, always `YYYY-MM`.
    Month,
    Integer,
    Money,
    Flag,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct ColumnSpec {
    pub name: &'static str,
    pub kind: ColumnType,
    /// The other keys that may hold the value, best first.
    pub aliases: &'static [&'static str],
}

#[derive(Debug, PartialEq, Eq)]
pub struct Spec {
    pub name: &'static str,
    pub(super) columns: &'static [ColumnSpec],
    /// The columns that identify a row. The first must have a value.
    pub(super) key: &'static [&'static str],
    /// The column that a destination's scope filters on. `None` for an account-wide table.
    pub destination: Option<&'static str>,
    /// Whether a view of this name adds computed rows to the imported ones.
    pub also_computed: bool,
}

use ColumnType::*;

const fn column(name: &'static str, kind: ColumnType) -> ColumnSpec {
    ColumnSpec { name, kind, aliases: &[] }
}

const fn aliased(name: &'static str, aliases: &'static [&'static str]) -> ColumnSpec {
    ColumnSpec { name, kind: Text, aliases }
}

const fn text(name: &'static str) -> ColumnSpec {
    column(name, Text)
}

const fn time(name: &'static str) -> ColumnSpec {
    column(name, Time)
}

const SYNCED: ColumnSpec = time("_fivetran_synced");
const DELETED: ColumnSpec = column("_fivetran_deleted", Flag);
/// The fields of a row that no column holds, as JSON.
const EXTRA: ColumnSpec = text("extra");

/// In the usage tables, older exports have the connector's name in `connector_id`.
const USAGE_CONNECTOR: [ColumnSpec; 4] = [
    aliased("connector_id", &["connection_id", "connector_name", "connection_name"]),
    aliased("connection_id", &["connector_id", "connection_name", "connector_name"]),
    aliased("connector_name", &["connection_name", "connector_id", "connection_id"]),
    aliased("connection_name", &["connector_name", "connection_id", "connector_id"]),
];

const fn plain(
    name: &'static str,
    key: &'static [&'static str],
    destination: Option<&'static str>,
    columns: &'static [ColumnSpec],
) -> Spec {
    Spec { name, columns, key, destination, also_computed: false }
}

const fn usage(name: &'static str, key: &'static [&'static str], columns: &'static [ColumnSpec]) -> Spec {
    Spec { name, columns, key, destination: Some("destination_id"), also_computed: true }
}

/// The table of key hashes that `usage record` stores. It cannot be imported, and is not published.
pub(super) const ACTIVE_KEYS: Spec = plain(
    "active_keys",
    &[],
    Some("destination_id"),
    &[
        text("destination_id"),
        text("connector_name"),
        text("schema_name"),
        text("table_name"),
        column("measured_month", Month),
        column("measured_date", Date),
        column("free", Flag),
        column("key_high", Integer),
        column("key_low", Integer),
    ],
);

pub const TABLES: &[Spec] = &[
    plain(
        "account",
        &["id"],
        None,
        &[text("id"), text("name"), text("status"), text("country"), time("created_at"), SYNCED, DELETED, EXTRA],
    ),
    plain(
        "destination",
        &["id"],
        Some("id"),
        &[text("id"), text("name"), text("account_id"), text("region"), time("created_at"), SYNCED, DELETED, EXTRA],
    ),
    plain(
        "connector",
        &["connector_id", "destination_id"],
        Some("destination_id"),
        &[
            aliased("connector_id", &["connection_id"]),
            aliased("connection_id", &["connector_id"]),
            aliased("connector_name", &["connection_name"]),
            aliased("connection_name", &["connector_name"]),
            aliased("connector_type", &["connector_type_id"]),
            text("destination_id"),
            text("connecting_user_id"),
            column("paused", Flag),
            time("signed_up"),
            SYNCED,
            DELETED,
            EXTRA,
        ],
    ),
    plain(
        "user",
        &["id"],
        None,
        &[
            text("id"),
            text("email"),
            text("given_name"),
            text("family_name"),
            text("phone"),
            column("email_disabled", Flag),
            column("verified", Flag),
            time("created_at"),
            SYNCED,
            DELETED,
            EXTRA,
        ],
    ),
    plain(
        "account_membership",
        &["user_id", "account_id"],
        None,
        &[
            text("account_id"),
            text("user_id"),
            text("role"),
            time("joined_at"),
            time("activated_at"),
            SYNCED,
            DELETED,
            EXTRA,
        ],
    ),
    plain(
        "destination_membership",
        &["user_id", "destination_id"],
        Some("destination_id"),
        &[
            text("destination_id"),
            text("user_id"),
            text("role"),
            time("joined_at"),
            time("activated_at"),
            SYNCED,
            DELETED,
            EXTRA,
        ],
    ),
    usage(
        "active_volume",
        &["measured_at", "destination_id", "connector_name", "schema_name", "table_name"],
        &[
            text("id"),
            text("destination_id"),
            USAGE_CONNECTOR[0],
            USAGE_CONNECTOR[1],
            USAGE_CONNECTOR[2],
            USAGE_CONNECTOR[3],
            text("schema_name"),
            text("table_name"),
            time("measured_at"),
            column("monthly_active_rows", Integer),
            SYNCED,
            EXTRA,
        ],
    ),
    usage(
        "incremental_mar",
        &["measured_date", "destination_id", "connector_name", "schema_name", "table_name", "free_type", "sync_type"],
        &[
            text("destination_id"),
            USAGE_CONNECTOR[0],
            USAGE_CONNECTOR[1],
            USAGE_CONNECTOR[2],
            USAGE_CONNECTOR[3],
            text("schema_name"),
            text("table_name"),
            column("measured_date", Date),
            text("free_type"),
            text("sync_type"),
            column("incremental_rows", Integer),
            time("updated_at"),
            SYNCED,
            EXTRA,
        ],
    ),
    usage(
        "usage_cost",
        &["measured_month", "destination_id"],
        &[text("destination_id"), column("measured_month", Month), column("amount", Money), SYNCED, EXTRA],
    ),
    usage(
        "credits_used",
        &["measured_month", "destination_id"],
        &[text("destination_id"), column("measured_month", Month), column("credits_consumed", Money), SYNCED, EXTRA],
    ),
    plain(
        "transformation_runs",
        &["measured_date", "destination_id", "job_id", "project_type", "free_type"],
        Some("destination_id"),
        &[
            text("destination_id"),
            text("job_id"),
            text("job_name"),
            column("measured_date", Date),
            text("project_type"),
            text("free_type"),
            column("model_runs", Integer),
            time("updated_at"),
            SYNCED,
            EXTRA,
        ],
    ),
    ACTIVE_KEYS,
];

impl ColumnType {
    pub(super) fn arrow(self) -> DataType {
        match self {
            Text | Month => DataType::Utf8,
            Time => crate::event::schema::timestamp(),
            Date => DataType::Date32,
            Integer => DataType::Int64,
            Money => DataType::Decimal128(MONEY_DIGITS, MONEY_DECIMALS),
            Flag => DataType::Boolean,
        }
    }
}

impl Spec {
    pub(super) fn definition(&self, publish: Option<bool>) -> Definition {
        let fields: Vec<Field> =
            self.columns.iter().map(|column| Field::new(column.name, column.kind.arrow(), true)).collect();
        let publish = if self.is_importable() { publish } else { Some(false) };
        Definition {
            name: self.name,
            schema: Arc::new(Schema::new(fields)),
            partition: None,
            publish,
            is_derived: false,
        }
    }

    pub fn is_importable(&self) -> bool {
        !self.key.is_empty()
    }

    /// The stored table's name in SQL.
    pub fn sql_name(&self) -> String {
        if self.also_computed { format!("imported_{}", self.name) } else { self.name.to_owned() }
    }
}

/// A table of the account, parsed from its name: `account`, `destination`, `connector` (or `connection`),
/// `user`, `account_membership`, `destination_membership`, `active_volume`, `incremental_mar`,
/// `usage_cost`, `credits_used`, `transformation_runs`, or `active_keys`, which can be erased from but not imported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[warn(missing_docs)]
pub struct AccountTable {
    #[doc(hidden)]
    pub spec: &'static Spec,
}

impl std::str::FromStr for AccountTable {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let bare = name.rsplit('.').next().unwrap_or(name).to_ascii_lowercase();
        let bare = if bare == "connection" { "connector" } else { &bare };
        TABLES.iter().find(|spec| spec.name == bare).map(|spec| Self { spec }).ok_or_else(|| {
            let names: Vec<_> = TABLES.iter().filter(|spec| spec.is_importable()).map(|spec| spec.name).collect();
            Error::input(format!("{name:?} is not an account table"))
                .with_hint(format!("use {}; load a LOG export with `append`", names.join(", ")))
        })
    }
}
