//! The `[team.NAME]` sections of the settings, and which teams an owner belongs to.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;
use twox_hash::XxHash64;
use wildmatch::WildMatch;

/// People who own resources, and where they are told of incidents.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Team {
    /// Patterns of its owners, as events name them. If there are none, the team's own name.
    pub owners: Vec<String>,
    /// The names of the sinks that get its incidents, and no other team's.
    pub sinks: Vec<String>,
    /// The id of a Slack user or group, or `here` or `channel`, to mention when an incident is the team's to mend.
    pub mention: Option<String>,
}

#[derive(Debug, Default)]
pub struct Teams {
    teams: Vec<KnownTeam>,
}

#[derive(Debug)]
struct KnownTeam {
    name: String,
    owners: Vec<WildMatch>,
    sinks: Vec<String>,
}

/// Capitals and a leading `@` do not matter.
fn plain(owner: &str) -> String {
    owner.trim().trim_start_matches('@').to_lowercase()
}

impl Teams {
    pub fn new(sections: &BTreeMap<String, Team>) -> Self {
        let known = |(name, team): (&String, &Team)| {
            let owners = if team.owners.is_empty() { std::slice::from_ref(name) } else { &team.owners };
            let owners = owners.iter().map(|owner| WildMatch::new(&plain(owner))).collect();
            KnownTeam { name: name.clone(), owners, sinks: team.sinks.clone() }
        };
        Self { teams: sections.iter().map(known).collect() }
    }

    /// It changes when an owner's teams may.
    pub(crate) fn fingerprint(&self) -> i64 {
        let owners = self.teams.iter().map(|team| format!("{}={}", team.name, team.owners.iter().join(","))).join(";");
        if self.is_empty() { 0 } else { XxHash64::oneshot(0, owners.as_bytes()) as i64 }
    }

    pub fn is_empty(&self) -> bool {
        self.teams.is_empty()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.teams.iter().map(|team| team.name.as_str())
    }

    /// The teams of any of these owners, which commas separate.
    pub fn of(&self, owners: &str) -> Vec<&str> {
        let owners: Vec<String> = owners.split(',').map(plain).filter(|owner| !owner.is_empty()).collect();
        let owns = |team: &&KnownTeam| team.owners.iter().any(|it| owners.iter().any(|owner| it.matches(owner)));
        self.teams.iter().filter(owns).map(|team| team.name.as_str()).collect()
    }

    /// Like [`Self::of`], except that if the settings have no teams, the first owner stands for one.
    pub fn or_owner<'a>(&'a self, owners: &'a str) -> Vec<&'a str> {
        let first = owners.split(',').map(str::trim).find(|owner| !owner.is_empty());
        if self.is_empty() { Vec::from_iter(first) } else { self.of(owners) }
    }

    /// The teams that are to mend an incident with these owners, if it recorded none: those of the first that has any.
    pub fn of_first_owner<'a>(&'a self, owners: &'a str) -> Vec<&'a str> {
        owners.split(',').map(|owner| self.or_owner(owner)).find(|teams| !teams.is_empty()).unwrap_or_default()
    }

    /// The teams that name this sink, and have another that `works`, on which they can be told of it.
    pub(crate) fn of_sink(&self, sink: &str, works: impl Fn(&str) -> bool) -> Vec<&str> {
        let can_be_told = |team: &&KnownTeam| {
            team.sinks.iter().any(|name| name == sink) && team.sinks.iter().any(|name| name != sink && works(name))
        };
        self.teams.iter().filter(can_be_told).map(|team| team.name.as_str()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_owner_belongs_to_each_team_that_matches_it() {
        let teams = Teams::new(&toml::from_str("finance.owners = ['finance', '@fin-*']\nplatform = {}").unwrap());
        for (owners, expected) in [
            ("Finance", &["finance"][..]),
            ("@fin-eu", &["finance"]),
            ("airflow, @platform", &["platform"]),
            ("platform,finance", &["finance", "platform"]),
            ("finances", &[]),
            ("", &[]),
        ] {
            assert_eq!(teams.of(owners), expected, "{owners}");
        }
    }
}
