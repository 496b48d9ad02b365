//! dbt Cloud's webhooks and pulled runs.

use super::tool::Tool;
use crate::facts::details::{Details, instant};
use crate::facts::fact::Fact;

pub(super) struct DbtCloud;

impl Tool for DbtCloud {
    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        Details::default().with_attributes(fact, |details, key, value| {
            if key == "runStartedAt" {
                details.started_at = instant(value);
            }
        })
    }

    fn ends_every_run(&self) -> bool {
        true
    }

    /// So a webhook, which names no environment, joins the pulled run that does.
    fn has_unique_run_ids(&self) -> bool {
        true
    }
}
