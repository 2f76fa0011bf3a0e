//! What responses have in common: errors as JSON, bodies that go on for as long as the client reads, and headers.

use std::convert::Infallible;

use axum::Json;
use axum::body::Body;
use axum::extract::rejection::QueryRejection;
use axum::http::{HeaderName, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use futures::{FutureExt, StreamExt, future, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::error::{Error, SqlState};

/// A batch may be of any size, so it is encoded in slices.
pub const SLICE_ROWS: usize = 1024;

/// The page runs its own files and nothing else, can turn no string into markup, and cannot be framed.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'";

pub async fn confined(mut response: Response) -> Response {
    for (name, value) in [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::CACHE_CONTROL, "no-store"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

/// An error or a notice, with the fields that the wire has. `kind` is the name of its message.
pub fn report(kind: &str, error: &Error) -> Value {
    let mut report = json!({kind: error.message, "code": error.state, "detail": error.detail, "hint": error.hint});
    if let Some(context) = &error.context {
        report["context"] = json!(context);
    }
    if let Some((line, column)) = error.location {
        (report["line"], report["column"]) = (json!(line), json!(column));
    }
    report
}

pub struct Refusal(pub StatusCode, pub Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.state.code() {
            "42501" => StatusCode::FORBIDDEN,
            "42P01" => StatusCode::NOT_FOUND,
            "42710" => StatusCode::UNPROCESSABLE_ENTITY,
            "72000" => StatusCode::GONE,
            code => match &code[..2] {
                "40" | "53" | "57" | "58" => StatusCode::SERVICE_UNAVAILABLE,
                "XX" => StatusCode::INTERNAL_SERVER_ERROR,
                _ => StatusCode::BAD_REQUEST,
            },
        };
        Self(status, error)
    }
}

impl From<QueryRejection> for Refusal {
    fn from(rejection: QueryRejection) -> Self {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, rejection.body_text()).into()
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"weir\"")]);
        (status, challenge, Json(report("error", &error))).into_response()
    }
}

/// Takes the pieces of a body, no faster than the client reads them.
#[derive(Clone)]
pub struct Outlet(mpsc::Sender<Bytes>);

impl Outlet {
    pub async fn send(&self, piece: impl Into<Bytes>) {
        // The receiver is only ever dropped together with the sender.
        let _ = self.0.send(piece.into()).await;
    }
}

/// `write` runs as part of the body, so it is dropped when a write finds the client gone.
pub fn streamed<F>(content_type: &'static str, write: impl FnOnce(Outlet) -> F) -> Response
where
    F: Future<Output = ()> + Send + 'static,
{
    let (sender, mut receiver) = mpsc::channel(1);
    let writing = write(Outlet(sender)).into_stream().filter_map(|()| future::ready(None));
    let pieces = stream::select(stream::poll_fn(move |context| receiver.poll_recv(context)), writing);
    // Else nginx would hold the pieces back.
    let headers = [("content-type", content_type), ("x-accel-buffering", "no")];
    (headers, Body::from_stream(pieces.map(Ok::<_, Infallible>))).into_response()
}
