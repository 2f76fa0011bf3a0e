//! A sink that posts rows to a URL as JSON arrays, one request at a time and in order.
//!
//! A delivery's requests are first written to a *spool*, and none is sent before that is durable. So one that is sent
//! again, after an error or a restart, has the same body under the same key.
//!
//! ```text
//! spool:  offset of the next request to send: u64 | for each request, its length: u64 and its body
//! ```

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::FileExt;
use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, Url, redirect};

use super::{Encoding, Format, Settings, Sink, SinkContext, SinkMode};
use crate::data::Changes;
use crate::error::{Error, Result, SqlState};

const KEY_HEADER: &str = "idempotency-key";
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;
const WHOLE_BYTES_MAX: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const WORD: u64 = size_of::<u64>() as u64;

pub struct Webhook {
    context: SinkContext,
    encoding: Encoding,
    url: Url,
    headers: HeaderMap,
    timeout: Duration,
    batch_rows: usize,
    client: Option<Client>,
    spool: Option<File>,
    /// The request that is being put together, and its rows.
    body: Vec<u8>,
    rows: usize,
}

fn spool_failed(error: std::io::Error) -> Error {
    Error::new(SqlState::IO_ERROR, format!("could not keep the requests of a webhook: {error}"))
}

fn unreachable(url: &Url, why: impl std::fmt::Display) -> Error {
    // The rest of a URL is often what grants access.
    Error::new(SqlState::CONNECTION_FAILURE, format!("could not post to {}: {why}", url.origin().ascii_serialization()))
}

fn headers(settings: &Settings) -> Result<HeaderMap> {
    let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
    let given = settings.prefixed("header.").into_iter().map(|(name, _)| (format!("header.{name}"), name));
    for (option, name) in given.chain([(AUTHORIZATION.to_string(), AUTHORIZATION.as_str())]) {
        let Some(value) = settings.secret(&option) else { continue };
        let name = HeaderName::try_from(name.replace('_', "-")).ok();
        let name = name.filter(|name| ![KEY_HEADER, "content-length", "transfer-encoding"].contains(&name.as_str()));
        let name = name.ok_or_else(|| settings.invalid(&option, "No header of that name can be set."))?;
        let value = HeaderValue::try_from(value).map_err(|_| settings.invalid(&option, "A header is one line."))?;
        headers.insert(name, value);
    }
    Ok(headers)
}

impl Webhook {
    pub fn new(settings: &Settings, context: &SinkContext) -> Result<Self> {
        let invalid = |message: &str| Error::new(SqlState::INVALID_PARAMETER_VALUE, message);
        let is_whole = context.mode == SinkMode::Complete;
        if !context.says_snapshot && !is_whole {
            return Err(invalid("a webhook needs the option \"snapshot\"")
                .with_hint("Say snapshot = true to post the current rows too, or false to post only what changes."));
        }
        context.refuse_unused_key()?;
        let url = |text: &str| Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let format = Format::chosen(settings, &[Format::Json])?.unwrap_or(Format::Json);
        Ok(Self {
            encoding: Encoding::of_messages(format, settings, &context.flat_columns(), context.zone)?,
            url: settings.read("url", "Give an http or https URL.", url)?.ok_or_else(|| settings.missing("url"))?,
            headers: headers(settings)?,
            timeout: match settings.duration("timeout")?.unwrap_or(TIMEOUT) {
                Duration::ZERO => return Err(settings.invalid("timeout", "It must be greater than zero.")),
                timeout => timeout,
            },
            batch_rows: match is_whole {
                true => usize::MAX,
                false => settings.number("batch_rows", 1..=1_000_000)?.unwrap_or(BATCH_ROWS),
            },
            context: context.clone(),
            client: None,
            spool: None,
            body: Vec::new(),
            rows: 0,
        })
    }

    fn end_request(&mut self) -> std::io::Result<()> {
        let (mut body, spool) = (std::mem::take(&mut self.body), self.spool.as_mut().ok_or(ErrorKind::NotFound)?);
        body.extend(if std::mem::take(&mut self.rows) == 0 { &b"[]"[..] } else { b"]" });
        spool.write_all(&[&(body.len() as u64).to_le_bytes(), &body[..]].concat())
    }

    async fn post(&mut self, key: String, body: Vec<u8>) -> Result<()> {
        let url = &self.url;
        let failed = |error: reqwest::Error| {
            let error = error.without_url();
            let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
            unreachable(url, causes.last().unwrap_or(&error))
        };
        let client = match &mut self.client {
            Some(client) => client,
            none => {
                let builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(self.timeout);
                none.insert(builder.tls_built_in_native_certs(url.scheme() == "https").build().map_err(failed)?)
            }
        };
        let request = client.post(url.clone()).headers(self.headers.clone()).header(KEY_HEADER, key).body(body);
        let mut response = request.send().await.map_err(failed)?;
        if !response.status().is_success() {
            return Err(unreachable(url, format!("it answered {}", response.status())));
        }
        // The connection is kept only once the answer has been read.
        while let Ok(Some(_)) = response.chunk().await {}
        Ok(())
    }

    /// Posts what is left of the spool for a position. There is none once all of it has been accepted.
    async fn send(&mut self, position: u64) -> Result<()> {
        let path = self.context.scratch.join(position.to_string());
        let spool = match File::options().read(true).write(true).open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            other => other.map_err(spool_failed)?,
        };
        let read = |offset: u64, into: &mut [u8]| spool.read_exact_at(into, offset).map_err(spool_failed);
        let word = |offset: u64| {
            let mut bytes = [0; WORD as usize];
            read(offset, &mut bytes).map(|()| u64::from_le_bytes(bytes))
        };
        let (mut offset, end) = (word(0)?, spool.metadata().map_err(spool_failed)?.len());
        while offset < end {
            let mut body = vec![0; word(offset)?.min(end) as usize];
            read(offset + WORD, &mut body)?;
            let next = offset + WORD + body.len() as u64;
            self.post(format!("{}-{position}-{offset}", self.context.id), body).await?;
            offset = next;
            spool.write_all_at(&offset.to_le_bytes(), 0).map_err(spool_failed)?;
        }
        fs::remove_file(path).map_err(spool_failed)
    }
}

#[async_trait]
impl Sink for Webhook {
    /// Any request could have an effect, so it only connects.
    async fn check(&mut self) -> Result<()> {
        let addresses = self.url.socket_addrs(|| None).map_err(|error| unreachable(&self.url, error))?;
        let connected = tokio::time::timeout(CONNECT_TIMEOUT, tokio::net::TcpStream::connect(&addresses[..])).await;
        connected.unwrap_or_else(|late| Err(late.into())).map(drop).map_err(|error| unreachable(&self.url, error))
    }

    async fn open(&mut self, prepared: Option<&[u8]>) -> Result<Option<u64>> {
        if let Some(position) = prepared.and_then(<[u8]>::first_chunk) {
            self.send(u64::from_le_bytes(*position)).await?;
        }
        _ = fs::remove_dir_all(&self.context.scratch);
        self.context.make_scratch().map(|()| None).map_err(spool_failed)
    }

    async fn begin(&mut self) -> Result<()> {
        (self.body, self.rows) = (Vec::new(), 0);
        let spool = File::create(self.context.scratch.join("draft")).map_err(spool_failed)?;
        self.spool.insert(spool).write_all(&WORD.to_le_bytes()).map_err(spool_failed)
    }

    async fn write(&mut self, changes: &Changes) -> Result<()> {
        let is_whole = self.context.mode == SinkMode::Complete;
        for object in self.encoding.messages(&self.context.flat_rows(changes)?)?.iter() {
            self.body.push(if self.rows == 0 { b'[' } else { b',' });
            self.body.extend_from_slice(object);
            self.rows += 1;
            if !is_whole && (self.rows == self.batch_rows || self.body.len() >= BATCH_BYTES) {
                self.end_request().map_err(spool_failed)?;
            }
        }
        if self.body.len() > WHOLE_BYTES_MAX {
            let message = format!("the result is over {} MB, which is too large to post whole", WHOLE_BYTES_MAX >> 20);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        Ok(())
    }

    async fn prepare(&mut self, position: u64) -> Result<Option<Vec<u8>>> {
        let mut seal = || {
            if self.rows > 0 || self.context.mode == SinkMode::Complete {
                self.end_request()?;
            }
            let scratch = &self.context.scratch;
            self.spool.take().map_or(Ok(()), |spool| spool.sync_data())?;
            fs::rename(scratch.join("draft"), scratch.join(position.to_string()))?;
            File::open(scratch)?.sync_all()
        };
        seal().map(|()| Some(position.to_le_bytes().into())).map_err(spool_failed)
    }

    async fn commit(&mut self, position: u64) -> Result<()> {
        self.send(position).await
    }
}
