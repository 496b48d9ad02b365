use runlog_core::text::counted;

use super::print;
use crate::{Error, ErrorKind, Log, Result};

pub(super) async fn run(log: &Log) -> Result<()> {
    let verified = log.verify().await?;
    verified.problems.iter().for_each(print::note);
    match verified.problems.len() {
        0 => print::line(format_args!("ok: {}, {}", counted(verified.files, "file"), counted(verified.rows, "row"))),
        problems => Err(Error::new(ErrorKind::Corrupt, format!("found {}", counted(problems as u64, "problem")))),
    }
}
