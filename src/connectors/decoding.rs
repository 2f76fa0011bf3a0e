//! Joins the [decoders](crate::format::Decoder) to a source's options and pieces, and to a registry of Avro schemas.

use std::time::Duration;

use reqwest::{Client, StatusCode};
use url::Url;

use super::{Decoded, Rejected, Settings, SourceContext, Work};
use crate::error::{Error, Result, SqlState};
use crate::format::{Decoder, Lines, Records};

const REGISTRY_TIMEOUT: Duration = Duration::from_secs(10);
const SCHEMA_BYTES_MAX: usize = 16 << 20;

/// For all of a source's columns.
pub fn decoder(settings: &Settings, context: &SourceContext, default_format: Option<&str>) -> Result<Decoder> {
    let mut option = |name: &str| Ok(settings.text(name).map(str::to_owned));
    Ok(Decoder::new(&context.columns, context.zone, default_format, &mut option)?.with_defaults(&context.has_default))
}

/// `place` words a record's [number](Records::number).
pub fn decoded(mut records: Records, place: impl Fn(u64) -> String + Send + 'static) -> Decoded {
    let rejected = std::mem::take(&mut records.rejected).into_iter();
    // Only the message and the hint are listed.
    let explained = |error: Error| match &error.detail {
        Some(detail) => error.clone().with_hint(format!("{detail} {}", error.hint.as_deref().unwrap_or("")).trim_end()),
        None => error,
    };
    let rejected =
        rejected.map(|it| Rejected { place: place(it.number), bytes: it.bytes, error: explained(it.error) }).collect();
    let (rows, absent) = (records.rows.clone(), std::mem::take(&mut records.absent));
    Decoded { absent, rejected, place: Some(Box::new(move |row| place(records.number(row)))), ..rows.into() }
}

pub fn lines_work(lines: Lines) -> Work {
    Box::new(move |used| Ok(vec![decoded(lines.decode(used)?, |line| format!("line {line}"))]))
}

/// A schema registry with Confluent's interface. A user and password in its URL log in.
#[derive(Clone)]
pub struct Registry {
    url: Url,
    client: Client,
}

impl Registry {
    pub fn new(settings: &Settings) -> Result<Self> {
        let web = |text: &str| Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = settings.read("schema_registry", "Give a URL such as 'http://localhost:8081'.", web)?;
        let url = url.ok_or_else(|| settings.missing("schema_registry"))?;
        let client = Client::builder().timeout(REGISTRY_TIMEOUT).redirect(reqwest::redirect::Policy::none()).build();
        Ok(Self { url, client: client.map_err(unreachable)? })
    }

    /// Fails if it cannot be reached, or refuses the login.
    pub async fn check(&self) -> Result<()> {
        self.ask(&["schemas", "ids", "1"], None).await.map(drop)
    }

    /// Gives the decoder the schemas that it needs for these messages. An error is an outage.
    pub async fn load(&self, decoder: &Decoder, messages: &[&[u8]]) -> Result<()> {
        #[derive(serde::Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Answer {
            schema: String,
            schema_type: Option<String>,
            references: Option<Vec<serde::de::IgnoredAny>>,
        }
        for id in decoder.unknown_schemas(messages) {
            let body = self.ask(&["schemas", "ids", &id.to_string()], None).await?;
            let answer = body.map(|body| serde_json::from_slice::<Answer>(&body)).transpose();
            let schema = match answer.map_err(|error| failed(format!("its answer is not a schema: {error}")))? {
                None => Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("the registry has no schema {id}"))),
                Some(Answer { schema_type: Some(kind), .. }) if kind != "AVRO" => {
                    Err(Error::unsupported(format!("schema {id}, of type {kind},"), "Only Avro schemas are read."))
                }
                Some(Answer { references: Some(references), .. }) if !references.is_empty() => {
                    Err(Error::unsupported(format!("schema {id}, which refers to others,"), "Define its types in it."))
                }
                Some(answer) => Ok(answer.schema),
            };
            decoder.add_schema(id, schema);
        }
        Ok(())
    }

    /// The id of a sink's schema, which is added to `subject` unless it is there.
    pub async fn register(&self, subject: &str, schema: &str) -> Result<u32> {
        let body = self.ask(&["subjects", subject, "versions"], Some(serde_json::json!({ "schema": schema }))).await?;
        let id = || serde_json::from_slice::<serde_json::Value>(&body?).ok()?["id"].as_u64()?.try_into().ok();
        id().ok_or_else(|| failed("its answer has no id".into()))
    }

    /// Gives nothing if the registry itself says that there is no such thing, which a wrong address would not.
    async fn ask(&self, path: &[&str], posted: Option<serde_json::Value>) -> Result<Option<Vec<u8>>> {
        let mut url = self.url.clone();
        url.path_segments_mut().map_err(|()| Error::internal("a web URL has a path"))?.pop_if_empty().extend(path);
        let request = match posted {
            Some(posted) => self.client.post(url).json(&posted),
            None => self.client.get(url),
        };
        let (mut response, mut body) = (request.send().await.map_err(unreachable)?, Vec::new());
        while let Some(chunk) = response.chunk().await.map_err(unreachable)? {
            body.extend_from_slice(&chunk);
            if body.len() > SCHEMA_BYTES_MAX {
                return Err(failed("its answer is longer than 16 MB".into()));
            }
        }
        let code = || serde_json::from_slice::<serde_json::Value>(&body).ok()?["error_code"].as_u64();
        match response.status() {
            StatusCode::NOT_FOUND if code().is_some_and(|code| code / 100 == 404) => Ok(None),
            status if status.is_success() => Ok(Some(body)),
            status => Err(failed(format!("it answered {status}"))),
        }
    }
}

fn unreachable(error: reqwest::Error) -> Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    failed(causes.last().map(ToString::to_string).unwrap_or_default())
}

fn failed(reason: String) -> Error {
    Error::new(SqlState::IO_ERROR, format!("could not use the schema registry: {reason}"))
}
