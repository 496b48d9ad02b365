//! Trino, and Athena, which is built on it.

use runlog_sql::literal;

use crate::connect::dialect::{Dialect, json_path};
use crate::connect::tables::Stored;

pub(in crate::connect) struct Trino {
    pub url: String,
    pub is_athena: bool,
}

impl Dialect for Trino {
    fn access(&self) -> String {
        if self.is_athena {
            "-- Athena engine version 3. Run the statements one at a time, with a role that may read the store."
                .to_owned()
        } else {
            "-- Run these in a delta_lake catalog that may read the store, and has \
             delta.register-table-procedure.enabled=true."
                .to_owned()
        }
    }

    /// Athena's DDL is Hive's, which quotes names in another way.
    fn schema(&self, name: &str) -> String {
        if self.is_athena {
            format!("CREATE DATABASE IF NOT EXISTS {};", name.replace('"', "`"))
        } else {
            format!("CREATE SCHEMA IF NOT EXISTS {name};")
        }
    }

    fn table(&self, name: &str, stored: &Stored) -> String {
        let url = literal(&format!("{}/{}", self.url, stored.delta()));
        if self.is_athena {
            let name = name.replace('"', "`");
            format!("CREATE EXTERNAL TABLE IF NOT EXISTS {name} LOCATION {url} TBLPROPERTIES ('table_type' = 'DELTA');")
        } else {
            format!("CALL system.register_table('{}', '{}', {url});", stored.schema, stored.name)
        }
    }

    fn json_text(&self, json: &str, key: &str) -> String {
        format!("json_extract_scalar({json}, {})", json_path(key))
    }

    fn instant(&self, text: &str) -> String {
        format!("TRY_CAST(regexp_replace({text}, '^(.{{10}})T', '$1 ') AS timestamp(3) with time zone)")
    }

    /// A view in Athena cannot have a column with a time zone.
    fn in_view(&self, instant: &str) -> String {
        if self.is_athena { format!("CAST(at_timezone({instant}, 'UTC') AS timestamp)") } else { instant.to_owned() }
    }
}
