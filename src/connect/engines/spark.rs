//! Spark, and Databricks, which is built on it.

use crate::connect::dialect::{Dialect, backquoted, escaped, json_path};
use crate::connect::tables::Stored;

pub(in crate::connect) struct Spark {
    pub url: String,
    pub is_databricks: bool,
    pub reads_files: bool,
}

impl Dialect for Spark {
    fn access(&self) -> String {
        if self.is_databricks {
            return format!(
                "-- Run these in a Unity Catalog catalog. Give the storage credential only read access to the store.\n\
                 CREATE EXTERNAL LOCATION IF NOT EXISTS runlog URL {} WITH (STORAGE CREDENTIAL `<CREDENTIAL>`);",
                escaped(&self.url)
            );
        }
        let needs = if self.reads_files { "" } else { ", with the delta-spark package" };
        format!("-- Spark SQL{needs}.\nSET spark.sql.session.timeZone = UTC;")
    }

    fn table(&self, name: &str, stored: &Stored) -> String {
        // Spark reaches S3 through Hadoop.
        let url = if self.is_databricks { self.url.clone() } else { self.url.replacen("s3://", "s3a://", 1) };
        if self.reads_files {
            // A view over the path finds new days by itself, where a partitioned table would need repairing.
            return self
                .view(name, &format!("SELECT * FROM parquet.{}", backquoted(&format!("{url}/{}", stored.folder()))));
        }
        format!(
            "CREATE TABLE IF NOT EXISTS {name} USING delta LOCATION {};",
            escaped(&format!("{url}/{}", stored.delta()))
        )
    }

    fn json_text(&self, json: &str, key: &str) -> String {
        format!("get_json_object({json}, {})", json_path(key))
    }

    fn instant(&self, text: &str) -> String {
        format!("TRY_CAST({text} AS TIMESTAMP)")
    }

    fn quoted(&self, name: &str) -> String {
        backquoted(name)
    }
}
