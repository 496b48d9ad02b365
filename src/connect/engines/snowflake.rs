//! Snowflake, which reads a Delta table as an Iceberg table that it refreshes by itself.

use crate::connect::dialect::{Dialect, escaped};
use crate::connect::location::{Bucket, Cloud};
use crate::connect::tables::Stored;

pub(in crate::connect) struct Snowflake<'a> {
    pub bucket: &'a Bucket,
}

impl Dialect for Snowflake<'_> {
    fn access(&self) -> String {
        let url = escaped(&format!("{}/", self.bucket.warehouse_url().replacen("gs://", "gcs://", 1)));
        let (provider, identity, grant) = match self.bucket.cloud {
            Cloud::S3 { .. } => (
                "S3",
                " STORAGE_AWS_ROLE_ARN = '<ROLE_ARN>'",
                "let the IAM user and external id that this shows assume the role, which may read the store",
            ),
            Cloud::Google => ("GCS", "", "let the service account that this shows read the store"),
            Cloud::Azure { .. } => (
                "AZURE",
                " AZURE_TENANT_ID = '<TENANT_ID>'",
                "open the consent URL that this shows, and let its application read the store",
            ),
        };
        format!(
            "-- Run these in a database of your choice, with a role that may create volumes and integrations.
CREATE EXTERNAL VOLUME IF NOT EXISTS runlog
  STORAGE_LOCATIONS = ((NAME = 'runlog' STORAGE_PROVIDER = '{provider}' STORAGE_BASE_URL = {url}{identity}))
  ALLOW_WRITES = FALSE;
-- Before you go on, {grant}.
DESCRIBE EXTERNAL VOLUME runlog;
CREATE CATALOG INTEGRATION IF NOT EXISTS runlog_delta CATALOG_SOURCE = OBJECT_STORE TABLE_FORMAT = DELTA ENABLED = TRUE;"
        )
    }

    fn table(&self, name: &str, stored: &Stored) -> String {
        format!(
            "CREATE OR REPLACE ICEBERG TABLE {name} EXTERNAL_VOLUME = 'runlog' CATALOG = 'runlog_delta' \
             BASE_LOCATION = '{}/' AUTO_REFRESH = TRUE;",
            stored.delta()
        )
    }

    fn json_text(&self, json: &str, key: &str) -> String {
        format!("CAST(GET(TRY_PARSE_JSON({json}), '{key}') AS STRING)")
    }

    fn instant(&self, text: &str) -> String {
        format!("TRY_TO_TIMESTAMP_TZ(replace({text}, ' UTC', 'Z'))")
    }

    /// A name without quotes is read in capitals.
    fn quoted(&self, name: &str) -> String {
        format!("\"{}\"", name.to_ascii_uppercase())
    }
}
