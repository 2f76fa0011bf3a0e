//! A sink that posts rows to a URL as JSON arrays, one request at a time and in order.
//!
//! A delivery's requests are first written to a *spool*, and none is sent before that is durable. So one that is sent
//! again, after an error or a restart, has the same body under the same key.

use std::time::Duration;

use async_trait::async_trait;
use reqwest::header::{AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use reqwest::{Client, RequestBuilder, StatusCode, Url, redirect};

use super::{Encoding, Format, Settings, Sink, SinkContext, SinkMode};
use crate::data::Changes;
use crate::error::{Error, Result, SqlState};
use crate::storage::Spool;

const KEY_HEADER: &str = "idempotency-key";
const CHECK_HEADER: &str = "weir-check";
const BATCH_ROWS: usize = 1000;
const BATCH_BYTES: usize = 1 << 20;
const WHOLE_BYTES_MAX: usize = 64 << 20;
const TIMEOUT: Duration = Duration::from_secs(30);
const CHECK_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Webhook {
    context: SinkContext,
    encoding: Encoding,
    url: Url,
    headers: HeaderMap,
    timeout: Duration,
    batch_rows: usize,
    is_checked: bool,
    client: Option<Client>,
    spool: Option<Spool>,
    /// The request that is being put together, and its rows.
    body: Vec<u8>,
    rows: usize,
}

fn unreachable(url: &Url, why: impl std::fmt::Display) -> Error {
    // The rest of a URL is often what grants access.
    Error::new(SqlState::CONNECTION_FAILURE, format!("could not post to {}: {why}", url.origin().ascii_serialization()))
}

fn failed(url: &Url, error: reqwest::Error) -> Error {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
    unreachable(url, causes.last().unwrap_or(&error))
}

/// Whether it says that the login or the path is wrong, rather than the body or the moment.
fn is_refusal(status: StatusCode) -> bool {
    status.is_redirection() || matches!(status.as_u16(), 401 | 403 | 404 | 405 | 407 | 410 | 501)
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
        let format = Format::chosen(settings, &[Format::Json])?.unwrap_or(Format::Json);
        let (url, headers) = (settings.secret_url("url")?, headers(settings)?);
        if url.authority().contains('@') && headers.contains_key(AUTHORIZATION) {
            return Err(invalid("a webhook takes a login in its URL or an authorization header, but not both"));
        }
        Ok(Self {
            encoding: Encoding::of_messages(format, settings, &context.flat_columns(), context.zone)?,
            url,
            headers,
            timeout: match settings.duration("timeout")?.unwrap_or(TIMEOUT) {
                Duration::ZERO => return Err(settings.invalid("timeout", "It must be greater than zero.")),
                timeout => timeout,
            },
            batch_rows: match is_whole {
                true => usize::MAX,
                false => settings.number("batch_rows", 1..=1_000_000)?.unwrap_or(BATCH_ROWS),
            },
            is_checked: settings.flag("check")?.unwrap_or(true),
            context: context.clone(),
            client: None,
            spool: None,
            body: Vec::new(),
            rows: 0,
        })
    }

    fn end_request(&mut self) -> Result<()> {
        let mut body = std::mem::take(&mut self.body);
        body.extend(if std::mem::take(&mut self.rows) == 0 { &b"[]"[..] } else { b"]" });
        self.spool.as_mut().ok_or_else(|| Error::internal("no delivery has begun"))?.push(&body)
    }

    fn client(&mut self) -> Result<Client> {
        if let Some(client) = &self.client {
            return Ok(client.clone());
        }
        let builder = Client::builder().no_proxy().redirect(redirect::Policy::none()).timeout(self.timeout);
        let builder =
            builder.default_headers(self.headers.clone()).tls_built_in_native_certs(self.url.scheme() == "https");
        Ok(self.client.insert(builder.build().map_err(|error| failed(&self.url, error))?).clone())
    }

    /// Posts no rows. In mode 'complete' an empty array would say that the result is empty, so there the body is empty.
    async fn probe(&mut self) -> Result<()> {
        let (client, url, timeout) = (self.client()?, &self.url, self.timeout.min(CHECK_TIMEOUT));
        let body = if self.context.mode == SinkMode::Complete { "" } else { "[]" };
        let request = client.post(url.clone()).header(KEY_HEADER, format!("{}-check", self.context.id));
        let request = request.header(CHECK_HEADER, "true").header(CONTENT_LENGTH, body.len()).body(body);
        match request.timeout(timeout).send().await {
            Ok(answer) if is_refusal(answer.status()) => {
                Err(unreachable(url, format!("it answered {}", answer.status())))
            }
            Ok(_) => Ok(()),
            Err(error) if error.is_timeout() || error.is_connect() => Err(failed(url, error)),
            // A handler that expects rows may hang up. It is enough then that the address speaks HTTP.
            Err(_) => client.head(url.clone()).timeout(timeout).send().await.map(drop).map_err(|it| failed(url, it)),
        }
    }

    /// Posts what is left of the spool for a position.
    async fn send(&mut self, position: u64) -> Result<()> {
        let SinkContext { disk, scratch, .. } = &self.context;
        let Some(spool) = Spool::open(disk.clone(), scratch.join(position.to_string()))? else { return Ok(()) };
        let (client, url, id) = (self.client()?, &self.url, &self.context.id);
        let request = |offset| client.post(url.clone()).header(KEY_HEADER, format!("{id}-{position}-{offset}"));
        spool.drain(|offset, body| post(url, request(offset).body(body))).await
    }
}

async fn post(url: &Url, request: RequestBuilder) -> Result<()> {
    let mut response = request.send().await.map_err(|error| failed(url, error))?;
    if !response.status().is_success() {
        return Err(unreachable(url, format!("it answered {}", response.status())));
    }
    // The connection is kept only once the answer has been read.
    while let Ok(Some(_)) = response.chunk().await {}
    Ok(())
}

#[async_trait]
impl Sink for Webhook {
    async fn check(&mut self) -> Result<()> {
        let hint = "Check the URL and the login. If they are right, and the endpoint refuses a POST with no rows, say check = false.";
        if self.is_checked { self.probe().await.map_err(|error| error.with_hint(hint)) } else { Ok(()) }
    }

    async fn open(&mut self, prepared: Option<&[u8]>) -> Result<Option<u64>> {
        if let Some(position) = prepared.and_then(<[u8]>::first_chunk) {
            self.send(u64::from_le_bytes(*position)).await?;
        }
        let SinkContext { disk, scratch, .. } = &self.context;
        let names = self.context.make_scratch().and_then(|()| disk.list(scratch));
        let emptied = names.and_then(|names| names.iter().try_for_each(|name| disk.remove(&scratch.join(name))));
        emptied.map(|()| None).map_err(|error| self.context.scratch_failed(error))
    }

    async fn begin(&mut self) -> Result<()> {
        (self.body, self.rows) = (Vec::new(), 0);
        Spool::create(self.context.disk.clone(), self.context.scratch.join("draft"))
            .map(|spool| self.spool = Some(spool))
    }

    async fn write(&mut self, changes: &Changes) -> Result<()> {
        let is_whole = self.context.mode == SinkMode::Complete;
        for object in self.encoding.messages(&self.context.flat_rows(changes)?)?.iter() {
            self.body.push(if self.rows == 0 { b'[' } else { b',' });
            self.body.extend_from_slice(object);
            self.rows += 1;
            if !is_whole && (self.rows == self.batch_rows || self.body.len() >= BATCH_BYTES) {
                self.end_request()?;
            }
        }
        if self.body.len() > WHOLE_BYTES_MAX {
            let message = format!("the result is over {} MB, which is too large to post whole", WHOLE_BYTES_MAX >> 20);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        Ok(())
    }

    async fn prepare(&mut self, position: u64) -> Result<Option<Vec<u8>>> {
        if self.rows > 0 || self.context.mode == SinkMode::Complete {
            self.end_request()?;
        }
        self.spool.take().map_or(Ok(()), |spool| spool.seal(&self.context.scratch, &position.to_string()))?;
        Ok(Some(position.to_le_bytes().into()))
    }

    async fn commit(&mut self, position: u64) -> Result<()> {
        self.send(position).await
    }
}
