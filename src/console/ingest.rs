//! `POST /ingest/NAME`: answers once the rows of a body are durable.

use std::collections::BTreeMap;

use axum::body::Body;
use axum::extract::{Path, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::{Extension, Json};
use serde_json::{Value, json};

use super::request::Room;
use super::{Caller, Refusal};
use crate::coordinator::Ingest;
use crate::error::Error;

pub async fn post(
    Extension(caller): Extension<Caller>,
    State(room): State<Room>,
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
    let (body, _place) = room.read(body, is_packed).await?;
    let request = Ingest { relation, options, body, idempotency_key: text("idempotency-key") };
    let (delivery, is_repeat) = caller.session().0.ingest(request).await?;
    Ok(Json(json!({"rows": delivery.rows, "rejected": delivery.rows_rejected, "duplicate": is_repeat})))
}
