//! A connection's two directions, each with its buffer, cut into the protocol's frames.
//!
//! Every future here may be dropped without losing a byte. A buffer grows only as bytes arrive,
//! never to a length that the client merely announced.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::{DecodeContext, Message, ProtocolVersion};
use socket2::SockRef;
use tokio::net::TcpStream;

use super::link::Link;
use super::{Failure, Outcome};
use crate::coordinator::stale_plan;
use crate::error::{Error, Result, SqlState};
use crate::ports::{KEEPALIVE, Tls};

pub const MESSAGE_BYTES_MAX: usize = 256 << 20;
const READ_BYTES: usize = 8 << 10;
const COPY_READ_BYTES: usize = 512 << 10;
/// How much is read ahead while a statement runs, and how large a buffer is kept between statements.
const SPARE_BYTES_MAX: usize = 1 << 20;
/// A session that has gone idle keeps no larger buffer.
const IDLE_BYTES_MAX: usize = 4 * READ_BYTES;
/// Output is written once there is this much, even if more is to come.
const WRITE_BYTES: usize = 128 << 10;
/// A tag and a length, which counts itself.
const HEADER_BYTES: usize = 5;
pub const COPY_DATA: u8 = b'd';

const FAREWELL_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Socket {
    pub input: Input,
    pub output: Output,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
        let link = Link::new(stream);
        Ok(Self {
            input: Input { link: link.clone(), buffer: BytesMut::new(), copy_data_left: 0, has_grown: false },
            output: Output { link, buffer: Vec::new(), written: 0, framed: 0, body: BytesMut::new() },
        })
    }

    pub fn is_encrypted(&self) -> bool {
        self.input.link.is_encrypted()
    }

    /// Answers a request for encryption, and with `tls` turns to it.
    pub async fn negotiate(&mut self, tls: Option<&Tls>) -> Outcome {
        // They would pass for bytes that came encrypted.
        if tls.is_some() && !self.input.buffer.is_empty() {
            return Err(protocol_violation("received unencrypted data after SSL request").into());
        }
        // The one reply that is not a frame.
        self.output.frames(if tls.is_some() { b"S" } else { b"N" });
        self.output.flush().await?;
        if let Some(tls) = tls { self.encrypt(tls).await } else { Ok(()) }
    }

    pub async fn encrypt(&self, tls: &Tls) -> Outcome {
        Ok(self.input.link.encrypt(tls).await?)
    }

    /// Says why, if the client is there and reading.
    pub async fn close(mut self, reason: Failure) {
        if let Failure::Statement(error) | Failure::Fatal(error) = reason {
            tracing::debug!("ending a connection: {error}");
            self.output.buffer.truncate(self.output.framed);
            self.output.report(Severity::Fatal, &error, "");
            _ = tokio::time::timeout(FAREWELL_TIMEOUT, self.output.flush()).await;
        }
        _ = tokio::time::timeout(FAREWELL_TIMEOUT, self.output.link.shut_down()).await;
    }
}

pub fn protocol_violation(message: impl Into<String>) -> Error {
    Error::new(SqlState::PROTOCOL_VIOLATION, message)
}

pub struct Frame {
    pub tag: u8,
    pub body: BytesMut,
}

impl Frame {
    pub fn decode<M: Message>(mut self) -> Result<M> {
        let length = self.body.len() + size_of::<u32>();
        match M::decode_body(&mut self.body, length, &DecodeContext::new(ProtocolVersion::PROTOCOL3_0)) {
            Ok(message) if self.body.is_empty() => Ok(message),
            _ => Err(protocol_violation("invalid message format")),
        }
    }

    /// Checks the strings that the body starts with, as pgwire would repair a bad one silently.
    pub fn check_strings(&self, count: usize) -> Result<()> {
        let mut rest = &self.body[..];
        for _ in 0..count {
            let end = memchr::memchr(0, rest).ok_or_else(|| protocol_violation("invalid string in message"))?;
            crate::data::text::from_bytes(&rest[..end])?;
            rest = &rest[end + 1..];
        }
        Ok(())
    }
}

pub fn has_spare_room(input: &Input, output: &Output) -> bool {
    input.buffer.is_empty()
        && output.buffer.is_empty()
        && (input.has_grown || output.buffer.capacity() > IDLE_BYTES_MAX)
}

/// Only if there is [spare room](has_spare_room).
pub fn free_buffers(input: &mut Input, output: &mut Output) {
    (input.buffer, input.has_grown, output.buffer, output.body) = Default::default();
}

pub struct Input {
    link: Link,
    buffer: BytesMut,
    /// CopyData is passed on as it arrives, so the buffer may start inside one of its frames.
    copy_data_left: usize,
    /// The buffer does not say how large the allocation is of which it is the end.
    has_grown: bool,
}

impl Input {
    /// The length of the body whose header has its length at `offset`.
    fn body_length(&self, offset: usize, bytes_max: usize) -> Outcome<Option<usize>> {
        let Some(length) = self.buffer.get(offset..).and_then(|rest| rest.first_chunk()) else { return Ok(None) };
        match (u32::from_be_bytes(*length) as usize).checked_sub(length.len()) {
            Some(length) if length <= bytes_max => Ok(Some(length)),
            _ => Err(Failure::Fatal(
                protocol_violation("invalid message length").with_detail(format!("The limit is {bytes_max} bytes.")),
            )),
        }
    }

    /// The next of the untagged frames that open a connection.
    pub async fn opening_frame(&mut self, bytes_max: usize) -> Outcome<Frame> {
        loop {
            match self.body_length(0, bytes_max)? {
                Some(length) if self.buffer.len() >= size_of::<u32>() + length => {
                    self.buffer.advance(size_of::<u32>());
                    return Ok(Frame { tag: 0, body: self.buffer.split_to(length) });
                }
                _ => self.read().await?,
            }
        }
    }

    /// Passes on the CopyData that has arrived, and takes the frame after it if that has arrived too.
    pub fn take(&mut self, bytes_max: usize, mut copy_data: impl FnMut(&[u8])) -> Outcome<Option<Frame>> {
        loop {
            let arrived = self.copy_data_left.min(self.buffer.len());
            copy_data(&self.buffer[..arrived]);
            self.buffer.advance(arrived);
            self.copy_data_left -= arrived;

            let Some(&tag) = self.buffer.first() else { return Ok(None) };
            let bytes_max = if tag == COPY_DATA { i32::MAX as usize } else { bytes_max };
            let Some(length) = self.body_length(1, bytes_max)? else { return Ok(None) };
            if tag != COPY_DATA && self.buffer.len() < HEADER_BYTES + length {
                return Ok(None);
            }
            self.buffer.advance(HEADER_BYTES);
            if tag == COPY_DATA {
                self.copy_data_left = length;
                continue;
            }
            let body = self.buffer.split_to(length);
            if length > SPARE_BYTES_MAX {
                self.buffer = BytesMut::from(&self.buffer[..]);
            }
            return Ok(Some(Frame { tag, body }));
        }
    }

    pub async fn read(&mut self) -> Outcome {
        self.buffer.reserve(READ_BYTES);
        self.has_grown |= self.buffer.capacity() > IDLE_BYTES_MAX;
        match self.link.read(&mut self.buffer).await? {
            0 => Err(Failure::Disconnected),
            _ => Ok(()),
        }
    }

    /// Makes room to read COPY data in large pieces.
    pub fn expect_much(&mut self) {
        self.buffer.reserve(COPY_READ_BYTES);
    }

    /// Ends when the client has left. What it sends meanwhile is kept for later.
    pub async fn closed(&mut self) {
        while self.buffer.len() < SPARE_BYTES_MAX {
            if self.read().await.is_err() {
                return;
            }
        }
        // With bytes unread the socket is always ready, so there is no event to wait for.
        while !self.link.is_closed() {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

#[derive(Clone, Copy)]
pub enum Severity {
    Notice,
    Warning,
    Error,
    Fatal,
}

pub struct Output {
    link: Link,
    buffer: Vec<u8>,
    written: usize,
    /// Where the last whole frame ends: short of the buffer's end only after a panic.
    framed: usize,
    /// For pgwire to encode into.
    body: BytesMut,
}

#[inline]
pub fn append_frame(out: &mut Vec<u8>, tag: u8, write_body: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend_from_slice(&[tag, 0, 0, 0, 0]);
    write_body(out);
    let length = (out.len() - start - 1) as u32;
    out[start + 1..start + HEADER_BYTES].copy_from_slice(&length.to_be_bytes());
}

impl Output {
    #[inline]
    pub fn frame(&mut self, tag: u8, write_body: impl FnOnce(&mut Vec<u8>)) {
        append_frame(&mut self.buffer, tag, write_body);
        self.framed = self.buffer.len();
    }

    /// Adds frames that are ready made.
    pub fn frames(&mut self, frames: &[u8]) {
        self.buffer.extend_from_slice(frames);
        self.framed = self.buffer.len();
    }

    pub fn send<M: Message>(&mut self, message: M) {
        let mut body = std::mem::take(&mut self.body);
        message.encode_body(&mut body).expect("a server's message is only appended to a buffer");
        self.frame(M::message_type().expect("a server's message has a tag"), |out| out.extend_from_slice(&body));
        body.clear();
        self.body = body;
    }

    pub fn copy_data(&mut self, data: &[u8]) {
        if !data.is_empty() {
            self.frame(COPY_DATA, |out| out.extend_from_slice(data));
        }
    }

    /// `text` is what the client sent, which the error's location points into.
    pub fn report(&mut self, severity: Severity, error: &Error, text: &str) {
        let name = match severity {
            Severity::Notice => "NOTICE",
            Severity::Warning => "WARNING",
            Severity::Error => "ERROR",
            Severity::Fatal => "FATAL",
        };
        let position = error.location.and_then(|location| position_in(text, location)).map(|at| at.to_string());
        // By this name, JDBC and asyncpg know to prepare the statement again.
        let routine = (error.message == stale_plan().message).then_some("RevalidateCachedQuery");
        let fields = [
            (b'S', Some(name)),
            (b'V', Some(name)),
            (b'C', Some(error.state.code())),
            (b'M', Some(&*error.message)),
            (b'D', error.detail.as_deref()),
            (b'H', error.hint.as_deref()),
            (b'P', position.as_deref()),
            (b'W', error.context.as_deref()),
            (b'R', routine),
        ];
        let fields = fields.into_iter().filter_map(|(code, value)| Some((code, value?.replace('\0', "\\0")))).collect();
        match severity {
            Severity::Notice | Severity::Warning => self.send(NoticeResponse::new(fields)),
            Severity::Error | Severity::Fatal => self.send(ErrorResponse::new(fields)),
        }
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= WRITE_BYTES
    }

    pub async fn flush(&mut self) -> Outcome {
        while self.written < self.buffer.len() {
            match self.link.write(&self.buffer[self.written..]).await? {
                0 => return Err(Failure::Disconnected),
                count => self.written += count,
            }
        }
        self.link.flush().await?;
        self.buffer.clear();
        self.buffer.shrink_to(SPARE_BYTES_MAX);
        (self.written, self.framed) = (0, 0);
        Ok(())
    }
}

/// Counts characters from 1, as the protocol does.
fn position_in(text: &str, (line, column): (u64, u64)) -> Option<u64> {
    let lines_before = text.split_inclusive('\n').take(line.saturating_sub(1) as usize);
    let position = lines_before.map(|line| line.chars().count() as u64).sum::<u64>() + column;
    (!text.is_empty() && position <= text.chars().count() as u64 + 1).then_some(position)
}
