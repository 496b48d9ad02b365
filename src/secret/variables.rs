//! Telling from its name whether an environment variable holds a secret.

use std::ffi::OsString;

/// A name that holds one of these is a secret's.
const SECRET_PARTS: [&str; 7] =
    ["SECRET", "PASSWORD", "PASSWD", "PASSPHRASE", "CREDENTIAL", "WEBHOOK", "CONNECTION_STRING"];
/// So is one with a word that ends in one of these, as `APIKEY` does and `KEYSPACE` does not.
const SECRET_ENDINGS: [&str; 6] = ["KEY", "KEYS", "TOKEN", "TOKENS", "PASS", "PWD"];
/// Unless it follows one of these, as in `SORT_KEY`. An unknown key, such as `STRIPE_KEY`, is a secret.
const ORDINARY_BEFORE: [&str; 32] = [
    "BUCKET",
    "BUSINESS",
    "BY",
    "CACHE",
    "CLUSTERING",
    "CURSOR",
    "DATE",
    "DEDUP",
    "DIST",
    "FOREIGN",
    "GROUP",
    "IDEMPOTENCY",
    "INCREMENTAL",
    "JOIN",
    "LOOKUP",
    "MAX",
    "MERGE",
    "NATURAL",
    "OBJECT",
    "ORDER",
    "PARTITION",
    "PRIMARY",
    "PUBLIC",
    "REPLICATION",
    "ROUTING",
    "ROW",
    "SHARD",
    "SORT",
    "SURROGATE",
    "TABLE",
    "UNIQUE",
    "UPSERT",
];
/// A name that ends in one of these says something about a secret, as `PASSWORD_FILE` does.
const ORDINARY_LAST: [&str; 12] =
    ["COLUMN", "COLUMNS", "DIR", "ENV", "FIELD", "FIELDS", "FILE", "NAME", "PATH", "PREFIX", "TYPE", "USER"];

/// The values of the variables that are named like secrets.
pub(crate) fn among(variables: impl Iterator<Item = (OsString, OsString)>) -> Vec<String> {
    let pairs = variables
        .map(|(name, value)| (name.to_string_lossy().to_uppercase(), value.to_string_lossy().trim().to_owned()));
    pairs.filter(|(name, value)| is_secret(name, value)).map(|(_, value)| value).collect()
}

fn is_secret(name: &str, value: &str) -> bool {
    let words: Vec<&str> = name.split(|c: char| !c.is_ascii_alphabetic()).filter(|word| !word.is_empty()).collect();
    if matches!(name, "PWD" | "OLDPWD") || words.last().is_some_and(|last| ORDINARY_LAST.contains(last)) {
        return false;
    }
    let is_secret_word = |(index, word): (usize, &&str)| {
        let Some(start) = SECRET_ENDINGS.iter().find_map(|ending| word.strip_suffix(ending)) else { return false };
        let before = if start.is_empty() { words[..index].last().copied().unwrap_or("") } else { start };
        // Azure calls a secret a primary key, and PagerDuty a routing key. Both are longer than a column's name.
        !ORDINARY_BEFORE.contains(&before) || (matches!(before, "PRIMARY" | "ROUTING") && value.len() >= 32)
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
            AIRFLOW__CORE__FERNET_KEY SORT_KEY_SECRET";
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
