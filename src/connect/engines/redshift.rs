//! Redshift Spectrum, which cannot read a Delta log.
//!
//! Each day of a partitioned table would have to be registered. So the tables have no partitions, and read their
//! folders whole, and a view takes the date from each file's path.

use arrow::datatypes::DataType;
use itertools::Itertools;

use crate::connect::dialect::{Dialect, escaped};
use crate::connect::location::Bucket;
use crate::connect::tables::Stored;

const FILES: &str = "runlog_files";

pub(in crate::connect) struct Redshift<'a> {
    pub bucket: &'a Bucket,
}

fn type_name(kind: &DataType) -> String {
    match kind {
        DataType::Int64 => "bigint".to_owned(),
        DataType::Boolean => "boolean".to_owned(),
        DataType::Date32 => "date".to_owned(),
        DataType::Timestamp(..) => "timestamp".to_owned(),
        DataType::Decimal128(digits, places) => format!("decimal({digits}, {places})"),
        _ => "varchar(65535)".to_owned(),
    }
}

impl Dialect for Redshift<'_> {
    fn access(&self) -> String {
        format!(
            "-- Run these one at a time. The role must be attached to Redshift, and may read the store and use the Glue catalog.
CREATE EXTERNAL SCHEMA IF NOT EXISTS {FILES} FROM DATA CATALOG DATABASE '{FILES}' IAM_ROLE '<ROLE_ARN>' \
             CREATE EXTERNAL DATABASE IF NOT EXISTS;"
        )
    }

    fn table(&self, name: &str, stored: &Stored) -> String {
        let (files, fields) = (format!("{FILES}.\"{}\"", stored.name), stored.table.definition().schema.fields());
        let columns =
            fields.iter().map(|field| format!("\"{}\" {}", field.name(), type_name(field.data_type()))).join(", ");
        let url = escaped(&format!("{}/{}/", self.bucket.url(), stored.folder()));
        let date = stored.partition().map(|date| {
            let folder = format!("split_part(split_part(\"$path\", '/{date}=', 2), '/', 1)");
            format!(", CAST(nullif({folder}, '__HIVE_DEFAULT_PARTITION__') AS date) AS {date}")
        });
        let names = fields.iter().map(|field| format!("\"{}\"", field.name())).join(", ");
        format!(
            "DROP TABLE IF EXISTS {files};
CREATE EXTERNAL TABLE {files} ({columns}) STORED AS PARQUET LOCATION {url};
{}",
            self.view(name, &format!("SELECT {names}{} FROM {files}", date.unwrap_or_default()))
        )
    }

    fn view(&self, name: &str, query: &str) -> String {
        format!("CREATE OR REPLACE VIEW {name} AS {query} WITH NO SCHEMA BINDING;")
    }

    fn json_text(&self, json: &str, key: &str) -> String {
        format!("nullif(json_extract_path_text({json}, '{key}', true), '')")
    }

    fn instant(&self, text: &str) -> String {
        format!("TRY_CAST({text} AS timestamptz) AT TIME ZONE 'UTC'")
    }
}
