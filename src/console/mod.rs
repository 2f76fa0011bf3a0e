//! The HTTP port: the console's page, the API that it runs on, and what monitoring needs.
//!
//! | Path | Module | Behind |
//! |---|---|---|
//! | `GET /health`, `GET /ready` | here | nothing |
//! | `GET /`, and the page's files | `assets` | the `guard`'s check of Host |
//! | `POST /sql` | `sql`, `live` | the whole `guard` |
//! | `GET /subscribe/NAME` | `events` | the whole `guard` |
//! | `POST /ingest/NAME` | `ingest` | the whole `guard` |
//! | `GET /metrics` | `metrics` | the whole `guard` |
//!
//! The page and the metrics know only what SQL tells the role that asks. The port answers while the database still recovers.

mod assets;
mod connections;
mod events;
mod guard;
mod ingest;
mod live;
mod metrics;
mod request;
mod response;
mod sql;

use std::sync::{Arc, OnceLock};

use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::{from_fn, from_fn_with_state, map_response};
use axum::routing::{get, post};
use tokio::net::TcpListener;

pub use self::guard::Access;
use self::guard::Caller;
use self::response::Refusal;
use crate::coordinator::{Database, Logins};
use crate::error::{Error, Result, SqlState};
use crate::ports::Terms;

/// Empty until recovery is over.
pub type Opening = Arc<OnceLock<Database>>;

/// Serves until it is dropped.
pub async fn serve(listener: TcpListener, terms: Terms, database: Opening, access: Access) {
    connections::attend_all(listener, terms, routes(database, Arc::new(access))).await
}

fn routes(database: Opening, access: Arc<Access>) -> Router {
    // So that a probe need not parse anything to find the end of the answer.
    let closing = |status: StatusCode, text: String| (status, [(header::CONNECTION, "close")], text);
    let ready = async move |State(database): State<Opening>| match opened(&database).and_then(Database::check_sound) {
        Ok(()) => closing(StatusCode::OK, "ready\n".into()),
        // The cause may name a file, and this is told to anyone.
        Err(error) => closing(StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {}\n", error.state.code())),
    };
    let logins = Arc::new(Logins::new(access.password.as_deref()));
    Router::new()
        .route("/sql", post(sql::post))
        .route("/subscribe/{name}", get(events::get))
        .route("/ingest/{name}", post(ingest::post))
        .route("/metrics", get(metrics::get))
        .with_state(request::Room::default())
        .route_layer(from_fn(connections::seat))
        .route_layer(from_fn_with_state((logins, database.clone()), guard::check_caller))
        .merge(assets::routes())
        .route_layer(from_fn_with_state(access, guard::check_host))
        .route_layer(from_fn(connections::check_encryption))
        .route("/health", get(async move || closing(StatusCode::OK, "ok\n".into())))
        .route("/ready", get(ready).with_state(database))
        .fallback(async move || closing(StatusCode::NOT_FOUND, "Nothing is here. The console is at /.\n".into()))
        .layer(map_response(response::confined))
}

fn opened(database: &Opening) -> Result<&Database> {
    database.get().ok_or_else(|| Error::new(SqlState::CANNOT_CONNECT_NOW, "the server is starting up"))
}
