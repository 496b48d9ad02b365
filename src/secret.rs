//! Secrets, which the settings only name.

use crate::error::{Error, Result};

/// Reads the secret in an environment variable.
pub(crate) fn from_env(variable: &str) -> Result<String> {
    let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::settings(format!("the environment variable {variable} is not set")))
}
