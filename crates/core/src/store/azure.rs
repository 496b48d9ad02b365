//! Azure Blob Storage. The environment variables of the `az` command are accepted too.

use std::collections::HashMap;
use std::sync::Arc;

use object_store::azure::{AzureConfigKey as Key, MicrosoftAzure, MicrosoftAzureBuilder};
use url::Url;

use super::credentials::Credentials;
use super::http::{Connector, credential_retries, retries};
use crate::error::{Error, Result};

pub(super) fn open(url: &Url, options: &[(&str, &str)]) -> Result<MicrosoftAzure> {
    let mut builder = MicrosoftAzureBuilder::from_env().with_url(url.as_str());
    for (key, value) in options {
        builder = builder.with_config(key.parse()?, *value);
    }
    // As in abfss://container@account.dfs.core.windows.net.
    let in_url = url.host_str().filter(|_| !url.username().is_empty()).and_then(|host| host.split('.').next());
    let account = in_url.map(str::to_owned).or(builder.get_config_value(&Key::AccountName));
    let mut from_az = az_settings(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))?;
    if account.is_some() && from_az.get(&Key::AccountName).is_some_and(|other| Some(other) != account.as_ref()) {
        from_az.clear();
    }
    let secrets = [Key::AccessKey, Key::SasKey, Key::Token, Key::ClientSecret, Key::FederatedTokenFile];
    if secrets.iter().any(|key| builder.get_config_value(key).is_some()) {
        from_az.retain(|key, _| !secrets.contains(key));
    }
    for (key, value) in from_az {
        if key == Key::UseEmulator || builder.get_config_value(&key).is_none() {
            builder = builder.with_config(key, value);
        }
    }
    // An http:// endpoint is taken as consent to plain HTTP.
    if builder.get_config_value(&Key::Endpoint).is_some_and(|endpoint| endpoint.starts_with("http://")) {
        builder = builder.with_allow_http(true);
    }
    // The chosen credential provider can only be read from a built client.
    let provider = builder.clone().with_retry(credential_retries()).build()?.credentials().clone();
    builder = builder.with_credentials(Arc::new(Credentials { provider }));
    Ok(builder.with_retry(retries()).with_http_connector(Connector).build()?)
}

/// The settings in the `az` command's variables. As in `az`, a connection string overrides the other variables.
fn az_settings(variable: impl Fn(&str) -> Option<String>) -> Result<HashMap<Key, String>> {
    let Some(text) = variable("AZURE_STORAGE_CONNECTION_STRING") else {
        let names = [(Key::AccountName, "AZURE_STORAGE_ACCOUNT"), (Key::AccessKey, "AZURE_STORAGE_KEY")];
        return Ok(names.into_iter().filter_map(|(key, name)| Some((key, variable(name)?))).collect());
    };
    let mut parts = HashMap::new();
    for part in text.split(';').map(str::trim).filter(|part| !part.is_empty()) {
        let (name, value) = part.split_once('=').ok_or_else(|| {
            Error::settings("AZURE_STORAGE_CONNECTION_STRING is not a list of NAME=VALUE separated by semicolons")
        })?;
        parts.insert(name.to_lowercase(), value.to_owned());
    }
    let names = [
        (Key::AccountName, "accountname"),
        (Key::AccessKey, "accountkey"),
        (Key::SasKey, "sharedaccesssignature"),
        (Key::Endpoint, "blobendpoint"),
        (Key::UseEmulator, "usedevelopmentstorage"),
    ];
    let mut settings: HashMap<Key, String> =
        names.into_iter().filter_map(|(key, name)| Some((key, parts.get(name)?.clone()))).collect();
    if let (Some(account), Some(suffix)) = (parts.get("accountname"), parts.get("endpointsuffix")) {
        let scheme = parts.get("defaultendpointsprotocol").map_or("https", String::as_str);
        settings.entry(Key::Endpoint).or_insert(format!("{scheme}://{account}.blob.{suffix}"));
    }
    // A string with a shared access signature names the account only in its endpoint.
    let endpoint = settings.get(&Key::Endpoint).and_then(|endpoint| Url::parse(endpoint).ok());
    if let Some(account) = endpoint.as_ref().and_then(|endpoint| endpoint.domain()?.split('.').next()) {
        settings.entry(Key::AccountName).or_insert(account.to_owned());
    }
    Ok(settings)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<HashMap<Key, String>> {
        az_settings(|name| (name == "AZURE_STORAGE_CONNECTION_STRING").then(|| text.to_owned()))
    }

    #[test]
    fn the_portals_two_kinds_of_connection_string_are_read() {
        let with_key =
            read("DefaultEndpointsProtocol=https;AccountName=team;AccountKey=a2V5==;EndpointSuffix=core.windows.net;");
        let with_key = with_key.unwrap();
        assert_eq!(with_key[&Key::AccessKey], "a2V5==");
        assert_eq!(with_key[&Key::Endpoint], "https://team.blob.core.windows.net");

        let signed = read("BlobEndpoint=https://team.blob.core.windows.net/;SharedAccessSignature=sv=1&sig=x").unwrap();
        assert_eq!((&*signed[&Key::AccountName], &*signed[&Key::SasKey]), ("team", "sv=1&sig=x"));
        assert!(!read("only-a-secret").unwrap_err().to_string().contains("only-a-secret"));
    }
}
