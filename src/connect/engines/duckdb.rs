//! DuckDB, which fetches its `delta` extension by itself.

use runlog_sql::literal;

use crate::connect::dialect::{Dialect, json_path};
use crate::connect::location::{Cloud, Location};
use crate::connect::tables::Stored;

pub(in crate::connect) struct DuckDb<'a> {
    pub location: &'a Location,
    pub reads_files: bool,
}

impl Dialect for DuckDb<'_> {
    fn access(&self) -> String {
        let options = match self.location.cloud() {
            None => return "SET TimeZone = 'UTC';".to_owned(),
            Some(Cloud::S3 { endpoint: None }) => "TYPE s3, PROVIDER credential_chain".to_owned(),
            Some(Cloud::S3 { endpoint: Some(url) }) => format!(
                "TYPE s3, PROVIDER credential_chain, ENDPOINT {}, URL_STYLE 'path', USE_SSL {}",
                literal(&url[url::Position::BeforeHost..url::Position::AfterPort]),
                url.scheme() == "https"
            ),
            Some(Cloud::Google) => "TYPE gcs, KEY_ID '<HMAC_KEY>', SECRET '<HMAC_SECRET>'".to_owned(),
            Some(Cloud::Azure { account }) => {
                format!("TYPE azure, PROVIDER credential_chain, ACCOUNT_NAME {}", literal(account))
            }
        };
        format!("CREATE SECRET IF NOT EXISTS runlog ({options});\nSET TimeZone = 'UTC';")
    }

    fn table(&self, name: &str, stored: &Stored) -> String {
        let at = |path: String| literal(&format!("{}/{path}", self.location.path_or_url()));
        let rows = match stored.partition() {
            _ if !self.reads_files => format!("delta_scan({})", at(stored.delta())),
            Some(date) => {
                format!(
                    "read_parquet({}, hive_partitioning = true, hive_types = {{'{date}': DATE}})",
                    at(stored.glob())
                )
            }
            None => format!("read_parquet({})", at(stored.glob())),
        };
        self.view(name, &format!("SELECT * FROM {rows}"))
    }

    fn json_text(&self, json: &str, key: &str) -> String {
        format!("json_extract_string({json}, {})", json_path(key))
    }

    fn instant(&self, text: &str) -> String {
        format!("TRY_CAST(replace(replace({text}, ' +', '+'), ' -', '-') AS TIMESTAMPTZ)")
    }
}
