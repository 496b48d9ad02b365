//! ClickHouse, and chdb.

use crate::connect::dialect::{Dialect, backquoted, escaped};
use crate::connect::location::{Bucket, Cloud, Location};
use crate::connect::tables::Stored;

pub(in crate::connect) struct ClickHouse<'a> {
    pub location: &'a Location,
    pub reads_files: bool,
}

impl ClickHouse<'_> {
    /// The table engine that reads Delta here, the table function that reads files, and their arguments for a path.
    fn readers(&self, path: &str) -> (&'static str, &'static str, String) {
        match self.location {
            Location::Folder(folder) => ("DeltaLakeLocal", "file", escaped(&format!("{folder}/{path}"))),
            Location::Bucket(bucket @ Bucket { cloud: Cloud::Azure { .. }, .. }) => {
                let arguments = [&bucket.service(), &bucket.name, &bucket.key(path)].map(|text| escaped(text));
                ("DeltaLakeAzure", "azureBlobStorage", arguments.join(", "))
            }
            Location::Bucket(bucket) => {
                ("DeltaLake", "s3", escaped(&format!("{}/{}/{}", bucket.service(), bucket.name, bucket.key(path))))
            }
        }
    }
}

impl Dialect for ClickHouse<'_> {
    fn access(&self) -> String {
        match self.location {
            Location::Folder(_) => "-- The store must be under the server's user_files_path, or chdb's working folder.",
            Location::Bucket(_) => {
                "-- These use the server's own credentials, from its configuration or its environment."
            }
        }
        .to_owned()
    }

    fn schema(&self, name: &str) -> String {
        format!("CREATE DATABASE IF NOT EXISTS {name};")
    }

    fn table(&self, name: &str, stored: &Stored) -> String {
        if !self.reads_files {
            let (engine, _, arguments) = self.readers(&format!("{}/", stored.delta()));
            return format!("CREATE OR REPLACE TABLE {name} ENGINE = {engine}({arguments});");
        }
        // Its own reading of folders' names fails on that of the runs which have no date.
        let date = stored.partition().map(|it| format!(", toDate32OrNull(extract(_path, '{it}=([^/]*)')) AS {it}"));
        let ((_, function, arguments), date) = (self.readers(&stored.glob()), date.unwrap_or_default());
        let columns = stored.table.definition().schema.fields().iter().map(|field| field.name().as_str());
        let columns = columns.collect::<Vec<_>>().join(", ");
        self.view(
            name,
            &format!("SELECT {columns}{date} FROM {function}({arguments}) SETTINGS use_hive_partitioning = 0"),
        )
    }

    fn json_text(&self, json: &str, key: &str) -> String {
        format!("JSONExtract({json}, '{key}', 'Nullable(String)')")
    }

    fn instant(&self, text: &str) -> String {
        format!("parseDateTime64BestEffortOrNull({text}, 6, 'UTC')")
    }

    fn quoted(&self, name: &str) -> String {
        backquoted(name)
    }
}
