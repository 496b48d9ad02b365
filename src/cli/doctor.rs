use runlog_core::text::counted;

use super::{Context, print};
use crate::doctor::{Finding, examine};
use crate::{Error, Log, Result, Settings};

pub(super) async fn run(context: &Context) -> Result<()> {
    let findings = findings(context).await;
    let width = findings.iter().map(|finding| finding.part.len()).max().unwrap_or(0);
    for Finding { part, outcome } in &findings {
        print::explanation(match outcome {
            Ok(found) => format!("ok    {part:width$}  {found}"),
            Err(error) => {
                let lines = format!("{}\nTo mend: {}", error.message(), error.hint().unwrap_or_default());
                format!("FAIL  {part:width$}  {}", lines.replace('\n', &format!("\n      {:width$}  ", "")))
            }
        });
    }
    match findings.iter().filter(|finding| finding.outcome.is_err()).count() {
        0 => Ok(()),
        failed => Err(Error::settings(format!("{} failed", counted(failed as u64, "check")))),
    }
}

async fn findings(context: &Context) -> Vec<Finding> {
    let path = Settings::path(context.config.as_deref());
    let settings = match Settings::find(path) {
        Ok(settings) => settings,
        Err(error) => return vec![Finding::failed("settings", error, "correct the file; see docs/settings.md")],
    };
    let found = path.map_or("the defaults; `runlog init` writes a file".to_owned(), |path| path.display().to_string());
    let mut findings = vec![Finding { part: "settings".to_owned(), outcome: Ok(found) }];
    match Log::open_with(&context.store, settings, &[]).await {
        Ok(log) => findings.extend(Box::pin(examine(&log)).await),
        Err(error) => {
            findings.push(Finding::failed("store", error, "check --store or RUNLOG_STORE, and the credentials"))
        }
    }
    findings
}
