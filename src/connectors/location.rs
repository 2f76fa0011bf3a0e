//! Where the option `path` points: into the `--files` directories, or by a URL into an object store.
//!
//! A store gets the credentials in its options and no others. Those of the server's environment or machine, which the
//! library would fall back on, are used only with `use_instance_role = true`.

use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::{GcpCredential, GoogleCloudStorageBuilder};
use object_store::{ClientOptions, ObjectStore, RetryConfig, StaticCredentialProvider};

use super::Settings;
use super::paths::{Confined, Roots};
use crate::error::{Error, Result, SqlState};

#[derive(Clone)]
pub enum Location {
    Local(Confined),
    Remote(Remote),
}

#[derive(Clone)]
pub struct Remote {
    pub store: Arc<dyn ObjectStore>,
    /// The URL as far as the key, such as `s3://bucket`.
    pub bucket: String,
    pub key: String,
}

impl Location {
    /// For a connector. A longer outage than it waits for is the coordinator's to ride out, and to show.
    pub fn new(settings: &Settings, roots: &Roots) -> Result<Self> {
        let retries = RetryConfig { max_retries: 2, retry_timeout: Duration::from_secs(10), ..RetryConfig::default() };
        Self::with_retries(settings, roots, retries)
    }

    pub fn with_retries(settings: &Settings, roots: &Roots, retries: RetryConfig) -> Result<Self> {
        let path = settings.required("path")?;
        let Some((scheme, rest)) = path.split_once("://") else { return Ok(Self::Local(roots.resolve(path))) };
        let (bucket, key) = rest.split_once('/').unwrap_or((rest, ""));
        let is_name = !bucket.is_empty() && bucket.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it));
        let store = match scheme {
            "file" => return Ok(Self::Local(roots.resolve(rest))),
            "s3" if is_name => s3(settings, bucket, retries)?,
            "gs" if is_name => google(settings, bucket, retries)?,
            "az" if is_name => azure(settings, bucket, retries)?,
            _ => {
                let hint = "A URL is s3://bucket/key, gs://bucket/key or az://container/key.";
                return Err(settings.invalid("path", hint));
            }
        };
        Ok(Self::Remote(Remote { store, bucket: format!("{scheme}://{bucket}"), key: key.to_owned() }))
    }
}

impl Remote {
    /// Words the failure to do `what`, such as "list", to an object.
    pub fn failed(&self, what: &str, key: &str, error: object_store::Error) -> Error {
        let state = match error {
            object_store::Error::NotFound { .. } => SqlState::UNDEFINED_FILE,
            _ => SqlState::IO_ERROR,
        };
        Error::new(state, format!("could not {what} \"{}/{key}\": {error}", self.bucket))
    }
}

#[derive(PartialEq)]
enum Login {
    Keys,
    Anonymous,
    Instance,
}

/// `keys` names the options that would give `has_keys`.
fn login(settings: &Settings, has_keys: bool, keys: &str) -> Result<Login> {
    let is_set = |name| settings.flag(name).map(|flag| flag == Some(true));
    match (has_keys, is_set("anonymous")?, is_set("use_instance_role")?) {
        (true, false, false) => Ok(Login::Keys),
        (false, true, false) => Ok(Login::Anonymous),
        (false, false, true) => Ok(Login::Instance),
        _ => Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "an object store needs exactly one way to log in")
            .with_hint(format!("Give {keys}, or anonymous = true, or use_instance_role = true."))),
    }
}

/// The library takes it that its URLs and headers are well formed.
fn plain<'a>(settings: &'a Settings, name: &str, others: &[u8]) -> Result<Option<&'a str>> {
    let is_plain = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || others.contains(&byte));
    match settings.text(name) {
        Some(text) if !is_plain(text) => Err(settings.invalid(name, "It has a character that it cannot have.")),
        text => Ok(text),
    }
}

fn endpoint(settings: &Settings) -> Result<(Option<String>, ClientOptions)> {
    let is_web = |url: &url::Url| {
        let is_bare = url.username().is_empty() && url.query().is_none() && url.fragment().is_none();
        matches!(url.scheme(), "http" | "https") && is_bare && url.as_str().parse::<axum::http::Uri>().is_ok()
    };
    let hint = "Give a URL such as 'https://storage.example.com:9000'.";
    let url = settings.read("endpoint", hint, |text| url::Url::parse(text).ok().filter(is_web))?;
    let client = ClientOptions::new().with_allow_http(url.as_ref().is_some_and(|url| url.scheme() == "http"));
    Ok((url.map(|url| url.as_str().trim_end_matches('/').to_owned()), client))
}

fn shared(store: object_store::Result<impl ObjectStore>) -> Result<Arc<dyn ObjectStore>> {
    match store {
        Ok(store) => Ok(Arc::new(store)),
        Err(error) => Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("invalid object store: {error}"))),
    }
}

fn s3(settings: &Settings, bucket: &str, retries: RetryConfig) -> Result<Arc<dyn ObjectStore>> {
    let keys = plain(settings, "access_key_id", b"-_.+/=@:")?.zip(settings.secret("secret_access_key"));
    let login = login(settings, keys.is_some(), "access_key_id and secret_access_key")?;
    let (endpoint, client) = endpoint(settings)?;
    let mut builder = if login == Login::Instance { AmazonS3Builder::from_env() } else { AmazonS3Builder::new() };
    if let Some((id, secret)) = keys {
        builder = builder.with_access_key_id(id).with_secret_access_key(secret);
        builder = plain(settings, "session_token", b"-_.+/=")?.into_iter().fold(builder, AmazonS3Builder::with_token);
    }
    builder = plain(settings, "region", b"-_")?.into_iter().fold(builder, AmazonS3Builder::with_region);
    builder = endpoint.into_iter().fold(builder, AmazonS3Builder::with_endpoint);
    let builder = builder.with_bucket_name(bucket).with_client_options(client).with_retry(retries);
    shared(builder.with_skip_signature(login == Login::Anonymous).build())
}

fn google(settings: &Settings, bucket: &str, retries: RetryConfig) -> Result<Arc<dyn ObjectStore>> {
    let key = settings.secret("service_account_key");
    let (endpoint, client) = endpoint(settings)?;
    let builder = GoogleCloudStorageBuilder::new();
    let builder = match login(settings, key.is_some(), "service_account_key")? {
        Login::Keys => builder.with_service_account_key(key.unwrap_or_default()),
        Login::Anonymous => builder
            .with_credentials(Arc::new(StaticCredentialProvider::new(GcpCredential { bearer: String::new() })))
            .with_skip_signature(true),
        Login::Instance => GoogleCloudStorageBuilder::from_env(),
    };
    let builder = endpoint.iter().fold(builder, |builder, endpoint| builder.with_base_url(endpoint));
    shared(builder.with_bucket_name(bucket).with_client_options(client).with_retry(retries).build())
}

fn azure(settings: &Settings, container: &str, retries: RetryConfig) -> Result<Arc<dyn ObjectStore>> {
    let account = plain(settings, "account_name", b"")?.ok_or_else(|| settings.missing("account_name"))?;
    let key = settings.secret("account_key");
    let (endpoint, client) = endpoint(settings)?;
    let builder = match login(settings, key.is_some(), "account_key")? {
        Login::Keys => MicrosoftAzureBuilder::new().with_access_key(key.unwrap_or_default()),
        Login::Anonymous => MicrosoftAzureBuilder::new().with_sas_authorization(Vec::new()).with_skip_signature(true),
        Login::Instance => MicrosoftAzureBuilder::from_env(),
    };
    let builder = endpoint.into_iter().fold(builder, MicrosoftAzureBuilder::with_endpoint).with_account(account);
    shared(builder.with_container_name(container).with_client_options(client).with_retry(retries).build())
}
