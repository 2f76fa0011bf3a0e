//! The HTTP port: `GET /health`, which is answered once recovery is over, and `POST /ingest/NAME`.
//!
//! All but the health check is behind the `guard`.

mod guard;
mod ingest;

use std::sync::Arc;
use std::time::Duration;

use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Json, Router, middleware};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::net::{TcpListener, TcpStream};
use tower_layer::Layer;

pub use self::guard::Access;
use crate::connectors::listener::attend_each;
use crate::coordinator::Database;
use crate::error::Error;

const CONNECTIONS_MAX: usize = 1000;
/// For a request's head, and so for a connection that is idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, database: Database, access: Access) {
    // So that a probe need not parse anything to find the end of the answer.
    let closing =
        |status: StatusCode, text: &'static str| async move || (status, [(header::CONNECTION, "close")], text);
    let router = Router::new()
        .route("/ingest/{name}", post(ingest::post).with_state(ingest::Gate::new(database)))
        .route_layer(middleware::from_fn_with_state(Arc::new(access), guard::check))
        .route("/health", get(closing(StatusCode::OK, "ok\n")))
        .fallback(closing(StatusCode::NOT_FOUND, "Only GET /health and POST /ingest/NAME are served.\n"));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).half_close(true);
    let attend = |stream: TcpStream, _| {
        let (http, router) = (http.clone(), router.clone());
        async move {
            stream.set_nodelay(true).ok()?;
            let service = TowerToHyperService::new(Extension(stream.local_addr().ok()?).layer(router));
            http.serve_connection(TokioIo::new(stream), service).await.ok()
        }
    };
    attend_each(&listener, CONNECTIONS_MAX, attend).await
}

/// An error, as JSON with the fields that the wire has.
struct Refusal(StatusCode, Error);

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.state.code() {
            "42P01" => StatusCode::NOT_FOUND,
            "42710" => StatusCode::UNPROCESSABLE_ENTITY,
            code => match &code[..2] {
                "40" | "53" | "57" | "58" => StatusCode::SERVICE_UNAVAILABLE,
                "XX" => StatusCode::INTERNAL_SERVER_ERROR,
                _ => StatusCode::BAD_REQUEST,
            },
        };
        Self(status, error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, error) = self;
        let body = serde_json::json!({"error": error.message, "code": error.state, "detail": error.detail, "hint": error.hint});
        let challenge =
            (status == StatusCode::UNAUTHORIZED).then_some([(header::WWW_AUTHENTICATE, "Basic realm=\"weir\"")]);
        (status, challenge, Json(body)).into_response()
    }
}
