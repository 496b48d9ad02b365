//! BigQuery, through BigLake tables.

use crate::connect::dialect::{Dialect, backquoted, escaped, json_path};
use crate::connect::location::{Bucket, Cloud};
use crate::connect::tables::Stored;

pub(in crate::connect) struct BigQuery<'a> {
    pub bucket: &'a Bucket,
    pub reads_files: bool,
}

impl Dialect for BigQuery<'_> {
    fn access(&self) -> String {
        let (region, options) = match self.bucket.cloud {
            Cloud::Google => ("the bucket's region", "--connection_type=CLOUD_RESOURCE"),
            Cloud::S3 { .. } => (
                "the bucket's BigQuery Omni region, such as aws-us-east-1",
                "--connection_type=AWS --iam_role_id=<ROLE_ARN>",
            ),
            Cloud::Azure { .. } => (
                "the container's BigQuery Omni region, such as azure-eastus2",
                "--connection_type=Azure --tenant_id=<TENANT_ID> --federated_azure=true --federated_app_client_id=<APP_ID>",
            ),
        };
        format!(
            "-- Run these in <PROJECT>. <LOCATION> is {region}. First make a connection, and let the identity that it shows read the store:
--   bq mk --connection --location=<LOCATION> {options} runlog
--   bq show --connection <PROJECT>.<LOCATION>.runlog"
        )
    }

    /// Fivetran's queries spell `LOG` in capitals.
    fn schema(&self, name: &str) -> String {
        format!("CREATE SCHEMA IF NOT EXISTS {name} OPTIONS (location = '<LOCATION>', is_case_insensitive = TRUE);")
    }

    fn table(&self, name: &str, stored: &Stored) -> String {
        let at = |path: String| escaped(&format!("{}/{path}", self.bucket.warehouse_url()));
        let files = format!("format = 'PARQUET', uris = [{}]", at(format!("{}/*.parquet", stored.folder())));
        let (partitions, options) = match stored.partition() {
            _ if !self.reads_files => {
                (String::new(), format!("format = 'DELTA_LAKE', uris = [{}]", at(stored.delta())))
            }
            Some(date) => (
                format!(" WITH PARTITION COLUMNS ({date} DATE)"),
                format!("{files}, hive_partition_uri_prefix = {}", at(stored.folder())),
            ),
            None => (String::new(), files),
        };
        format!(
            "CREATE OR REPLACE EXTERNAL TABLE {name}{partitions} WITH CONNECTION `<PROJECT>.<LOCATION>.runlog` OPTIONS ({options});"
        )
    }

    fn json_text(&self, json: &str, key: &str) -> String {
        format!("JSON_VALUE({json}, {})", json_path(key))
    }

    fn instant(&self, text: &str) -> String {
        format!("SAFE_CAST(replace(replace({text}, ' +', '+'), ' -', '-') AS TIMESTAMP)")
    }

    fn quoted(&self, name: &str) -> String {
        backquoted(name)
    }
}
