//! Secrets, which the settings only name.

use std::ffi::OsString;

use crate::error::{Error, Result};

/// Reads the secret in an environment variable.
pub(crate) fn from_env(variable: &str) -> Result<String> {
    let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| Error::settings(format!("the environment variable {variable} is not set")))
}

/// The values of the variables that are named like secrets.
pub(crate) fn among(variables: impl Iterator<Item = (OsString, OsString)>) -> Vec<String> {
    let words = ["SECRET", "TOKEN", "PASS", "KEY", "CREDENTIAL", "WEBHOOK", "CONNECTION_STRING"];
    let secrets = variables
        .filter(|(name, _)| words.iter().any(|word| name.to_string_lossy().to_uppercase().contains(word)))
        .map(|(_, value)| value.to_string_lossy().into_owned());
    secrets.filter(|secret| secret.len() >= SHORTEST_MASKED).collect()
}

/// Anything shorter is too likely to be an ordinary word or number.
const SHORTEST_MASKED: usize = 6;

/// The text with `***` for each of the secrets, and for the password of any URL.
pub(crate) fn masked(text: &str, mut secrets: Vec<String>) -> String {
    secrets.retain(|secret| secret.len() >= SHORTEST_MASKED);
    secrets.extend(text.split("://").skip(1).filter_map(password_in).map(|password| format!("{password}@")));
    secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let mut masked = text.to_owned();
    for secret in secrets {
        masked = masked.replace(&secret, if secret.ends_with('@') { "***@" } else { "***" });
    }
    masked
}

/// The password in what follows a URL's `://`.
fn password_in(rest: &str) -> Option<&str> {
    let authority = rest.split(['/', ' ', '\n']).next()?;
    let (login, _) = authority.rsplit_once('@')?;
    let (_, password) = login.split_once(':')?;
    (!password.is_empty()).then_some(password)
}
