//! `POST /ingest/NAME`: reads a body of bounded size, and answers once its rows are durable.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, HttpBody, to_bytes};
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::Refusal;
use crate::coordinator::{Database, Ingest};
use crate::error::{Error, SqlState};

const BODY_BYTES_MAX: usize = 32 << 20;
/// Requests wait while this much is being taken in.
const TRANSIT_BYTES_MAX: usize = 8 * BODY_BYTES_MAX;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Gate {
    database: Database,
    room: Semaphore,
}

impl Gate {
    pub fn new(database: Database) -> Arc<Self> {
        Arc::new(Self { database, room: Semaphore::new(TRANSIT_BYTES_MAX) })
    }
}

fn too_large() -> Refusal {
    let error = Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("the body is over {} MB", BODY_BYTES_MAX >> 20));
    Refusal(StatusCode::PAYLOAD_TOO_LARGE, error.with_hint("Send it in parts, or use COPY."))
}

pub async fn post(
    State(gate): State<Arc<Gate>>,
    Path(relation): Path<String>,
    Query(mut options): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<Value>, Refusal> {
    let text = |name: &str| headers.get(name).map(|value| String::from_utf8_lossy(value.as_bytes()).into_owned());
    if text(header::CONTENT_TYPE.as_str()).is_some_and(|kind| kind.to_lowercase().starts_with("text/csv")) {
        options.entry("format".into()).or_insert("csv".into());
    }
    let is_packed = match text(header::CONTENT_ENCODING.as_str()).map(|it| it.to_lowercase()).as_deref() {
        None | Some("identity") => false,
        Some("gzip") => true,
        Some(other) => {
            let error = Error::unsupported(format!("Content-Encoding {other}"), "Use gzip, or none.");
            return Err(Refusal(StatusCode::UNSUPPORTED_MEDIA_TYPE, error));
        }
    };
    let declared = body.size_hint().exact().map_or(BODY_BYTES_MAX, |bytes| bytes as usize);
    if declared > BODY_BYTES_MAX {
        return Err(too_large());
    }
    let _room = gate.room.acquire_many(if is_packed { BODY_BYTES_MAX } else { declared } as u32).await;
    let mut body = read(body).await?;
    if is_packed {
        body = tokio::task::spawn_blocking(move || unpack(&body)).await.map_err(Error::internal)??;
    }
    let request = Ingest { relation, options, body, idempotency_key: text("idempotency-key") };
    let (delivery, is_repeat) = gate.database.ingest(request).await?;
    Ok(Json(json!({"rows": delivery.rows, "rejected": delivery.rows_rejected, "duplicate": is_repeat})))
}

async fn read(body: Body) -> Result<Bytes, Refusal> {
    let broken = |why: String| Error::new(SqlState::PROTOCOL_VIOLATION, format!("could not read the body: {why}"));
    match tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, BODY_BYTES_MAX))
        .await
        .map(|it| it.map_err(axum::Error::into_inner))
    {
        Ok(Ok(body)) => Ok(body),
        Ok(Err(error)) if error.is::<http_body_util::LengthLimitError>() => Err(too_large()),
        Ok(Err(error)) => Err(broken(error.to_string()).into()),
        Err(late) => Err(Refusal(StatusCode::REQUEST_TIMEOUT, broken(late.to_string()))),
    }
}

fn unpack(packed: &[u8]) -> Result<Bytes, Refusal> {
    let mut body = Vec::new();
    let read = MultiGzDecoder::new(packed).take(BODY_BYTES_MAX as u64 + 1).read_to_end(&mut body);
    read.map_err(|error| Error::new(SqlState::DATA_EXCEPTION, format!("the body is not gzip: {error}")))?;
    if body.len() > BODY_BYTES_MAX { Err(too_large()) } else { Ok(body.into()) }
}
