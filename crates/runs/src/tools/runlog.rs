//! runlog's own recorder and its pings.

use super::airflow;
use super::tool::{Generic, Runner, Tool};
use crate::facts::details::Details;
use crate::facts::environment;
use crate::facts::fact::Fact;

pub(super) struct Runlog;

impl Tool for Runlog {
    fn correct<'a>(&self, mut fact: Fact<'a>, extra: Option<&'a str>) -> Option<Fact<'a>> {
        fact.has_inferred_environment =
            fact.resource.environment.is_some() && fact.attributes.and_then(environment::in_attributes).is_none();
        Generic.correct(fact, extra)
    }

    fn details<'a>(&self, fact: &Fact<'a>) -> Details<'a> {
        Details::default().with_attributes(fact, |details, key, value| {
            if key == "airflow" {
                airflow::add_enclosing_task(value, details);
            }
        })
    }

    /// A job that only pings a URL never checks for a pause.
    fn runner(&self, fact: &Fact<'_>) -> Runner {
        let is_ping = fact.attributes.is_some_and(|attributes| attributes.contains("\"ping\":true"));
        if is_ping { Runner::OtherTool } else { Runner::Runlog }
    }
}
