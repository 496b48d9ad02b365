//! Reading a user's own files and frames as tables for a query. No server calls this.

use std::io::{Seek, Write};
use std::path::PathBuf;

use arrow::array::RecordBatch;
use itertools::Itertools;
use runlog_core::append::Input;
use runlog_core::error::{Error, Result, causes};
use runlog_sql::{OwnTable, Query};

/// Where a table's rows come from.
#[derive(Debug, Clone)]
pub enum TableSource {
    /// A path, or the URL of an object or a web page.
    File(PathBuf),
    /// At least one batch.
    Batches(Vec<RecordBatch>),
}

pub(crate) async fn read(sources: Vec<(String, TableSource)>, settings: &Query) -> Result<Vec<OwnTable>> {
    let (mut tables, max_bytes) = (Vec::new(), settings.counted_bytes() as usize);
    for (name, source) in sources {
        let batches = match source {
            TableSource::Batches(batches) => batches,
            TableSource::File(file) => {
                let input = match file.to_str().filter(|url| url.starts_with("https://") || url.starts_with("http://"))
                {
                    Some(url) => download(url, max_bytes).await.map_err(|error| error.at(&name))?.named(&name),
                    None => Input::from_argument(&file),
                };
                input.read_table(max_bytes).await?
            }
        };
        tables.push(OwnTable::new(&name, &batches)?);
    }
    Ok(tables)
}

/// No error holds the URL, which may be signed.
async fn download(url: &str, max_bytes: usize) -> Result<Input> {
    let failed = |error: reqwest::Error| {
        Error::input(format!("its URL cannot be read: {}", causes(&error.without_url()).join(": ")))
    };
    let unsaved = |error: std::io::Error| Error::unavailable(format!("its download cannot be saved: {error}"));
    let client = reqwest::Client::builder().read_timeout(std::time::Duration::from_mins(1)).build().map_err(failed)?;
    let mut response = client.get(url).send().await.and_then(reqwest::Response::error_for_status).map_err(failed)?;
    let (mut file, mut size) = (tempfile::tempfile().map_err(unsaved)?, 0);
    while let Some(bytes) = response.chunk().await.map_err(failed)? {
        size += bytes.len();
        if size > max_bytes {
            return Err(Error::input("its download is larger than query.memory"));
        }
        file.write_all(&bytes).map_err(unsaved)?;
    }
    file.rewind().map_err(unsaved)?;
    Ok(Input::reader(file))
}
