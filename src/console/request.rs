//! Reads the body of a request. Each is bounded in size and time, and so are all together in size.

use std::io::Read;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody, to_bytes};
use axum::http::StatusCode;
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Refusal;
use crate::error::{Error, SqlState};

const BODY_BYTES_MAX: usize = 32 << 20;
/// Requests wait while this much is being taken in.
const TRANSIT_BYTES_MAX: usize = 8 * BODY_BYTES_MAX;
const BODY_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Room(Arc<Semaphore>);

impl Default for Room {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(TRANSIT_BYTES_MAX)))
    }
}

impl Room {
    /// The body, unpacked, and its place in the room.
    pub async fn read(&self, body: Body, is_packed: bool) -> Result<(Bytes, SemaphorePermit<'_>), Refusal> {
        let declared = body.size_hint().exact().map_or(BODY_BYTES_MAX, |bytes| bytes as usize);
        if declared > BODY_BYTES_MAX {
            return Err(too_large());
        }
        let place = self.0.acquire_many(if is_packed { BODY_BYTES_MAX } else { declared } as u32).await;
        let mut body = read(body).await?;
        if is_packed {
            body = tokio::task::spawn_blocking(move || unpack(&body)).await.map_err(Error::internal)??;
        }
        Ok((body, place.map_err(Error::internal)?))
    }
}

fn too_large() -> Refusal {
    let error = Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, format!("the body is over {} MB", BODY_BYTES_MAX >> 20));
    Refusal(StatusCode::PAYLOAD_TOO_LARGE, error.with_hint("Send it in parts, or use COPY."))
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
