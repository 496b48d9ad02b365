//! Telling from its name whether an environment variable holds a secret.

use std::ffi::OsString;

/// A variable is a secret if its name contains one of these.
const SECRET_PARTS: [&str; 7] =
    ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "WEBHOOK", "CONNECTION_STRING"];
/// A variable is a secret if a word of its name ends in one of these, as `APIKEY` does and `KEYSPACE` does not.
const SECRET_ENDINGS: [&str; 6] = ["KEY", "KEYS", "TOKEN", "TOKENS", "PASS", "PWD"];
/// Kinds of key that are not secrets, as in `SORT_KEY`. Any other kind, as in `STRIPE_KEY`, is a secret.
const ORDINARY_KEYS: &str = "BUSINESS CACHE CLUSTERING CURSOR DATE DEDUP DIST FOREIGN GROUP IDEMPOTENCY INCREMENTAL JOIN \
    LOOKUP MERGE NATURAL OBJECT ORDER PARTITION PRIMARY PUBLIC REPLICATION ROW SHARD SORT SURROGATE TABLE UNIQUE UPSERT";
/// A variable whose last word is one of these refers to a secret without holding it, as `PASSWORD_FILE` does.
const ORDINARY_LAST: [&str; 10] =
    ["COLUMN", "COLUMNS", "DIR", "FIELD", "FIELDS", "FILE", "NAME", "PATH", "PREFIX", "TYPE"];

/// The values of the variables that are named like secrets.
pub fn among(variables: impl Iterator<Item = (OsString, OsString)>) -> Vec<String> {
    let pairs = variables
        .map(|(name, value)| (name.to_string_lossy().to_uppercase(), value.to_string_lossy().trim().to_owned()));
    pairs.filter(|(name, value)| is_secret(name, value)).map(|(_, value)| value).collect()
}

fn is_secret(name: &str, value: &str) -> bool {
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
    // dbt marks its secrets with a prefix, whatever the rest of the name says.
    let is_about_a_secret =
        words.last().is_some_and(|last| ORDINARY_LAST.contains(last)) && !name.starts_with("DBT_ENV_SECRET");
    if is_about_a_secret || matches!(name, "PWD" | "OLDPWD") {
        return false;
    }
    let is_secret_word = |(index, word): (usize, &&str)| {
        let split = |ending: &&'static str| Some((word.strip_suffix(*ending)?, *ending));
        let Some((start, ending)) = SECRET_ENDINGS.iter().find_map(split) else { return false };
        let before = if start.is_empty() { words[..index].last().copied().unwrap_or("") } else { start };
        match (before, ending) {
            // Azure calls a secret a primary key, and PagerDuty a routing key. Both are longer than a column's name.
            ("PRIMARY" | "ROUTING", "KEY") => value.len() >= 32,
            (_, "KEY" | "KEYS") => !ORDINARY_KEYS.split(' ').any(|kind| kind == before),
            ("MAX", "TOKENS") | ("BY", "PASS") => false,
            _ => true,
        }
    };
    SECRET_PARTS.iter().any(|part| name.contains(part)) || words.iter().enumerate().any(is_secret_word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_a_secret_from_a_setting() {
        let secrets = "MYSQL_PWD PGPASSWORD DB_PASS SSHPASS API_KEY APIKEY STRIPE_KEY KEY GITHUB_TOKEN API_KEY_2 KEY_PROD \
            AWS_SECRET_ACCESS_KEY SLACK_WEBHOOK_URL AZURE_STORAGE_CONNECTION_STRING \
            AIRFLOW__CORE__FERNET_KEY SORT_KEY_SECRET REPLICATION_PASS JOIN_TOKEN DB_PASSWORD_APP_USER \
            DBT_ENV_SECRET_DB_NAME";
        for name in secrets.split_whitespace() {
            assert!(is_secret(name, "orders"), "{name}");
        }
        assert!(is_secret("PD_ROUTING_KEY", &"a1".repeat(16)));
        let settings = "SORT_KEY SORTKEY PRIMARY_KEY DBT_UNIQUE_KEY PARTITION_KEYS KEYSPACE KEY_COLUMN PWD OLDPWD HOME \
            PASSWORD_FILE SECRET_NAME MAX_TOKENS TOKENIZERS_PARALLELISM BYPASS_CACHE PASSTHROUGH";
        for name in settings.split_whitespace() {
            assert!(!is_secret(name, "orders"), "{name}");
        }
    }
}
