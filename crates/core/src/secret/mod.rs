//! Reading secrets from the environment, and masking them in text.

mod urls;
mod variables;

use std::borrow::Cow;

use crate::error::{Error, Result};

pub use urls::without_passwords;
pub(crate) use urls::{bytes_without_passwords, suspect_urls};
pub use variables::among;

/// The text that replaces a secret.
pub const MASK: &str = "***";
/// Shorter secrets are not masked, because they are too likely to match an ordinary word or number.
const SHORTEST_MASKED: usize = 6;

/// Reads the secret in an environment variable.
pub fn from_env(variable: &str) -> Result<String> {
    let value = std::env::var(variable).ok().filter(|value| !value.is_empty());
    // What does not look like a name may be the secret itself, pasted in by mistake.
    if variable.bytes().all(|byte| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_')) {
        return value.ok_or_else(|| Error::settings(format!("the environment variable {variable} is not set")));
    }
    value.ok_or_else(|| {
        Error::settings("the environment variable that it names is not set")
            .with_hint("a setting that ends in _env takes a variable's name, such as SLACK_URL, and not the secret")
    })
}

/// The text with [`MASK`] for each of the secrets, and for the password of any URL.
pub fn masked<'a>(text: &'a str, secrets: &[String]) -> Cow<'a, str> {
    let is_in_text = |secret: &&String| secret.len() >= SHORTEST_MASKED && text.contains(secret.as_str());
    let mut found: Vec<&String> = secrets.iter().filter(is_in_text).collect();
    if found.is_empty() {
        return without_passwords(text);
    }
    // Longest first, because one secret may contain another.
    found.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    let text = found.iter().fold(text.to_owned(), |text, secret| text.replace(secret.as_str(), MASK));
    without_passwords(&text).into_owned().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn known_secrets_and_the_passwords_of_urls_are_both_masked() {
        let secrets = ["hunter22", "hunter22-and-more", "short"].map(String::from);
        let text = "hunter22-and-more, hunter22 and short for postgres://app:s3c@db/x";
        assert_eq!(masked(text, &secrets), "***, *** and short for postgres://app:***@db/x");
    }
}
