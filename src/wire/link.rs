//! A connection that its two directions share, and that can turn to TLS. No lock is held while waiting.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::BytesMut;
use futures::FutureExt;
use parking_lot::Mutex;
use tokio::io::{AsyncWrite, Interest};
use tokio::net::TcpStream;
use tokio_util::either::Either;
use tokio_util::io::poll_read_buf;

use crate::ports::{Stream, Tls};

/// It is empty during a handshake, and after one that failed.
#[derive(Clone)]
pub struct Link(Arc<Mutex<Option<Stream>>>);

impl Link {
    pub fn new(stream: TcpStream) -> Self {
        Self(Arc::new(Mutex::new(Some(Either::Left(stream)))))
    }

    pub async fn encrypt(&self, tls: &Tls) -> io::Result<()> {
        let Some(Either::Left(plain)) = self.0.lock().take() else { return Err(io::ErrorKind::NotConnected.into()) };
        let encrypted = tls.accept(plain).await?;
        *self.0.lock() = Some(encrypted);
        Ok(())
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(*self.0.lock(), Some(Either::Right(_)))
    }

    async fn when_ready<T>(
        &self,
        mut poll: impl FnMut(Pin<&mut Stream>, &mut Context) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        poll_fn(|context| match &mut *self.0.lock() {
            Some(stream) => poll(Pin::new(stream), context),
            None => Poll::Ready(Err(io::ErrorKind::NotConnected.into())),
        })
        .await
    }

    pub async fn read(&self, buffer: &mut BytesMut) -> io::Result<usize> {
        self.when_ready(|stream, context| poll_read_buf(stream, context, buffer)).await
    }

    pub async fn write(&self, bytes: &[u8]) -> io::Result<usize> {
        self.when_ready(|stream, context| stream.poll_write(context, bytes)).await
    }

    pub async fn flush(&self) -> io::Result<()> {
        self.when_ready(|stream, context| stream.poll_flush(context)).await
    }

    /// Without this, a client would take the end of a TLS connection for a fault.
    pub async fn shut_down(&self) -> io::Result<()> {
        self.when_ready(|stream, context| stream.poll_shutdown(context)).await
    }

    /// Whether the client has left, even if some of what it sent is unread.
    pub fn is_closed(&self) -> bool {
        let is_closed = |socket: &TcpStream| {
            let ready = socket.ready(Interest::READABLE).now_or_never();
            ready.is_some_and(|ready| !ready.is_ok_and(|ready| !ready.is_read_closed()))
        };
        match &*self.0.lock() {
            Some(Either::Left(plain)) => is_closed(plain),
            Some(Either::Right(encrypted)) => is_closed(encrypted.get_ref().0.get_ref()),
            None => true,
        }
    }
}
