//! A `[[pull]]` section of the settings.

use std::fmt;
use std::time::Duration;

use runlog_core::event::Resource;
use runlog_runs::{PULL, ResourceKey};
use serde::Deserialize;
use url::Url;

/// A tool that runlog can pull from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum PullKind {
    /// Airflow 3.
    Airflow,
    /// Dagster's webserver, or Dagster+.
    Dagster,
    /// A Prefect 3 server, or Prefect Cloud.
    Prefect,
    /// dbt Cloud.
    DbtCloud,
    /// Fivetran.
    Fivetran,
}

impl PullKind {
    pub(crate) const ALL: [Self; 5] = [Self::Airflow, Self::Dagster, Self::Prefect, Self::DbtCloud, Self::Fivetran];

    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Airflow => "airflow",
            Self::Dagster => "dagster",
            Self::Prefect => "prefect",
            Self::DbtCloud => "dbt_cloud",
            Self::Fivetran => "fivetran",
        }
    }

    /// The `source` of its events. Fivetran's own name is for the rows of its LOG, which these are not.
    pub(super) fn source(self) -> &'static str {
        if self == Self::Fivetran { "fivetran_api" } else { self.as_str() }
    }
}

/// A tool whose history is fetched.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Pull {
    /// Names its cursor, and the resource `pull/NAME`.
    pub name: String,
    /// Which tool it is.
    pub kind: PullKind,
    /// The tool's address. Fivetran has a default.
    pub url: Option<String>,
    /// The environment variable that holds a token, or the password of `user`.
    pub secret_env: Option<String>,
    /// Who logs in. For Fivetran, the API key.
    pub user: Option<String>,
    /// dbt Cloud's account id, if the token reaches several.
    pub account: Option<u64>,
    /// Starts the ids of an orchestrator's resources. For Airflow it is the OpenLineage namespace, `default` if unset.
    pub namespace: Option<String>,
    /// The environment of its runs. Production if unset.
    pub environment: Option<String>,
    /// The destination of its events. For Fivetran, the only destination to pull.
    pub destination: Option<String>,
    /// How far back the first pull goes. Ninety days if unset.
    #[serde(default, with = "humantime_serde")]
    pub since: Option<Duration>,
}

impl Pull {
    /// A pull with no address yet.
    pub fn new(name: impl Into<String>, kind: PullKind) -> Self {
        Self {
            name: name.into(),
            kind,
            url: None,
            secret_env: None,
            user: None,
            account: None,
            namespace: None,
            environment: None,
            destination: None,
            since: None,
        }
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.address()?;
        let is_service = matches!(self.kind, PullKind::DbtCloud | PullKind::Fivetran);
        let texts = [&self.secret_env, &self.user, &self.namespace, &self.environment, &self.destination];
        let is_variable = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let mistakes = [
            (texts.into_iter().flatten().any(|text| text.trim().is_empty()), "none of its values may be empty"),
            (
                !self.secret_env.as_deref().is_none_or(is_variable),
                "secret_env must be the name of an environment variable, and not the secret",
            ),
            (
                self.secret_env.is_none() && (is_service || self.user.is_some()),
                "it needs secret_env, the environment variable that holds its secret",
            ),
            (self.kind == PullKind::Fivetran && self.user.is_none(), "it needs user, which is Fivetran's API key"),
            (self.kind == PullKind::DbtCloud && self.user.is_some(), "dbt Cloud takes a token, and no user"),
            (self.kind != PullKind::DbtCloud && self.account.is_some(), "account is only for dbt_cloud"),
            (is_service && self.namespace.is_some(), "namespace is only for airflow, dagster and prefect"),
        ];
        mistakes.into_iter().find(|(is_made, _)| *is_made).map_or(Ok(()), |(_, mistake)| Err(mistake.to_owned()))
    }

    /// The errors leave out the URL, in which someone may have put a secret.
    pub(super) fn address(&self) -> Result<Url, String> {
        let usual = (self.kind == PullKind::Fivetran).then_some("https://api.fivetran.com");
        let url = Url::parse(self.url.as_deref().or(usual).ok_or("it needs a url")?).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("its url must start with http:// or https://")?;
        if !url.username().is_empty() || url.password().is_some() || url.query().is_some() || url.fragment().is_some() {
            return Err("its url must hold no credentials, query or fragment; use user and secret_env".to_owned());
        }
        Ok(url)
    }

    pub(crate) fn resource(&self) -> Resource {
        Resource::new(PULL, &self.name)
    }

    /// One of the tool's resources, in the pull's destination and environment.
    pub(super) fn key(&self, kind: &str, id: &str) -> ResourceKey {
        let resource = Resource::new(kind, self.in_namespace(id));
        ResourceKey::new(&resource, self.destination.as_deref()).in_environment(self.environment.as_deref())
    }

    pub(super) fn in_namespace(&self, id: &str) -> String {
        let usual = (self.kind == PullKind::Airflow).then_some("default");
        self.namespace.as_deref().or(usual).map_or_else(|| id.to_owned(), |namespace| format!("{namespace}/{id}"))
    }
}

/// Leaves out the URL and the user, which may be secret.
impl fmt::Debug for Pull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pull").field("name", &self.name).field("kind", &self.kind).finish_non_exhaustive()
    }
}
