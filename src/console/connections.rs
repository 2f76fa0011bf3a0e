//! The port's connections: each is in the lobby until one of its requests has logged in, and then has a seat.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::Response;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use parking_lot::Mutex;
use socket2::SockRef;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::task::JoinSet;
use tokio_util::either::Either;
use tower_layer::Layer;

use super::Refusal;
use crate::ports::{
    KEEPALIVE, Lobby, Terms, Ticket, Tls, begins_with_handshake, tls_is_required, too_many_connections,
};

/// For a handshake or a request's head, and so for a connection that is idle.
const HEAD_TIMEOUT: Duration = Duration::from_secs(30);
const HEAD_BYTES_MAX: usize = 64 << 10;

struct Port {
    router: Router,
    tls: Option<Tls>,
    seats: Arc<Semaphore>,
    connections_max: usize,
}

#[derive(Clone)]
pub struct Visit {
    port: Arc<Port>,
    is_encrypted: bool,
    place: Arc<Mutex<Either<Ticket, OwnedSemaphorePermit>>>,
}

/// It never returns, and to drop it ends them all.
pub async fn attend_all(listener: TcpListener, terms: Terms, router: Router) {
    let (mut lobby, mut connections) = (Lobby::new(listener, &terms), JoinSet::new());
    let (tls, connections_max) = (terms.tls.map(|tls| tls.speaking("http/1.1")), terms.connections_max);
    let port = Arc::new(Port { router, tls, seats: Arc::new(Semaphore::new(connections_max)), connections_max });
    loop {
        let (stream, ticket) = lobby.accept().await;
        while connections.try_join_next().is_some() {}
        connections.spawn(ticket.turned_out.clone().run_until_cancelled_owned(attend(stream, ticket, port.clone())));
    }
}

async fn attend(stream: TcpStream, ticket: Ticket, port: Arc<Port>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE).ok()?;
    let local = stream.local_addr().ok()?;
    let opening = async {
        match &port.tls {
            Some(tls) if begins_with_handshake(&stream).await => tls.accept(stream).await,
            _ => Ok(Either::Left(stream)),
        }
    };
    let stream = tokio::time::timeout(HEAD_TIMEOUT, opening).await.ok()?.ok()?;
    let (router, place) = (port.router.clone(), Arc::new(Mutex::new(Either::Left(ticket))));
    let visit = Visit { port, is_encrypted: matches!(stream, Either::Right(_)), place };
    let service = TowerToHyperService::new(Extension(visit).layer(Extension(local).layer(router)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new()).header_read_timeout(HEAD_TIMEOUT).max_header_size(HEAD_BYTES_MAX).half_close(true);
    http.serve_connection(TokioIo::new(stream), service).await.ok()
}

/// It comes before the login, so that no browser asks for a password.
pub async fn check_encryption(
    Extension(visit): Extension<Visit>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    if !visit.is_encrypted && visit.port.tls.as_ref().is_some_and(|tls| tls.is_required) {
        return Err(Refusal(StatusCode::FORBIDDEN, tls_is_required("Use https://, on the same port.")));
    }
    Ok(next.run(request).await)
}

/// For a request that has logged in.
pub async fn seat(Extension(visit): Extension<Visit>, request: Request, next: Next) -> Result<Response, Refusal> {
    if let place @ Either::Left(_) = &mut *visit.place.lock() {
        let seat = visit.port.seats.clone().try_acquire_owned();
        *place = Either::Right(seat.map_err(|_| too_many_connections(visit.port.connections_max))?);
    }
    Ok(next.run(request).await)
}
