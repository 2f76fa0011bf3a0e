//! A blocking client that hides nothing: tests can run SQL with it, or send and read single messages.

use std::collections::HashMap;
use std::fmt;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use bytes::{Buf, BytesMut};
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use super::PATIENCE;

pub struct Client {
    stream: BufReader<TcpStream>,
    cancel_key: (i32, i32),
    /// The last ParameterStatus of each name.
    pub parameters: HashMap<String, String>,
    /// Of the last ReadyForQuery: `I`, `T` or `E`.
    pub status: char,
}

pub struct Message {
    pub tag: char,
    pub body: Vec<u8>,
}

/// An error or a notice. A field that was not sent is empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub severity: String,
    pub code: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
    pub position: String,
    pub context: String,
}

/// All that the server said up to a point.
#[derive(Debug, Default)]
pub struct Reply {
    /// Each message's type, as in `TDCZ`.
    pub messages: String,
    /// Names and type OIDs.
    pub columns: Vec<(String, u32)>,
    pub rows: Vec<Vec<Option<String>>>,
    pub copy_data: Vec<u8>,
    pub tags: Vec<String>,
    pub notices: Vec<Report>,
    pub error: Option<Report>,
}

impl Reply {
    /// Each row as one line, with `|` between values and `NULL` for NULL.
    pub fn lines(&self) -> Vec<String> {
        let line = |row: &Vec<Option<String>>| {
            row.iter().map(|value| value.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        self.rows.iter().map(line).collect()
    }

    /// The SQLSTATE of the error, or nothing.
    pub fn code(&self) -> &str {
        self.error.as_ref().map_or("", |error| &error.code)
    }
}

pub fn cstring(text: &str) -> Vec<u8> {
    [text.as_bytes(), &[0]].concat()
}

impl Client {
    /// Logs in as `weir`, with no password and these further start-up parameters.
    pub fn connect(port: u16, parameters: &[(&str, &str)]) -> Result<Self, Box<Report>> {
        Self::start(port, "weir", parameters).finish_login()
    }

    /// The same for a server that may not be listening, or may be gone the next moment.
    pub fn try_connect(port: u16) -> Result<Self, Box<Report>> {
        let mut client = Self::on(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).map_err(|_| Box::default())?);
        client.introduce("weir", &[]);
        let reply = client.reply();
        if reply.messages.ends_with('Z') { Ok(client) } else { Err(reply.error.unwrap_or_default().into()) }
    }

    /// Logs in by SCRAM.
    pub fn log_in(port: u16, user: &str, password: &str, parameters: &[(&str, &str)]) -> Result<Self, Box<Report>> {
        let mut client = Self::start(port, user, parameters);
        let (mut scram, mut first) =
            (ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported()), BytesMut::new());
        assert_eq!(client.receive().unwrap().tag, 'R');
        frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), &mut first).unwrap();
        client.send_bytes(&first);
        scram.update(&client.receive().unwrap().body[4..]).unwrap();
        client.send('p', scram.message());
        client.finish_login()
    }

    fn start(port: u16, user: &str, parameters: &[(&str, &str)]) -> Self {
        let mut client = Self::open(port);
        client.introduce(user, parameters);
        client
    }

    fn introduce(&mut self, user: &str, parameters: &[(&str, &str)]) {
        let (usual, mut startup) = ([("user", user), ("database", "postgres")], BytesMut::new());
        frontend::startup_message(usual.iter().chain(parameters).copied(), &mut startup).unwrap();
        self.send_bytes(&startup);
    }

    fn finish_login(mut self) -> Result<Self, Box<Report>> {
        self.reply().error.map_or(Ok(self), |error| Err(error.into()))
    }

    /// One more connection to the same server.
    pub fn another(&self) -> Self {
        Self::connect(self.stream.get_ref().peer_addr().unwrap().port(), &[]).unwrap()
    }

    /// Connects, and sends nothing.
    pub fn open(port: u16) -> Self {
        Self::on(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap())
    }

    fn on(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self {
            stream: BufReader::with_capacity(64 << 10, stream),
            cancel_key: (0, 0),
            parameters: HashMap::new(),
            status: ' ',
        }
    }

    /// Runs `sql`, which may fail.
    pub fn query(&mut self, sql: &str) -> Reply {
        self.send_query(sql);
        self.reply()
    }

    /// Runs `sql`, which must succeed.
    #[track_caller]
    pub fn run(&mut self, sql: &str) -> Reply {
        let reply = self.query(sql);
        assert!(reply.error.is_none() && reply.messages.ends_with('Z'), "{sql}\nfailed: {:?}", reply.error);
        reply
    }

    /// See [`Reply::lines`].
    #[track_caller]
    pub fn rows(&mut self, sql: &str) -> Vec<String> {
        self.run(sql).lines()
    }

    /// The same in order of their text.
    #[track_caller]
    pub fn sorted(&mut self, sql: &str) -> Vec<String> {
        let mut rows = self.rows(sql);
        rows.sort();
        rows
    }

    /// The one row of `sql`.
    #[track_caller]
    pub fn row(&mut self, sql: &str) -> String {
        let [row] = self.rows(sql).try_into().unwrap_or_else(|rows| panic!("{sql}\ngave {rows:?}"));
        row
    }

    /// Runs `sql`, which must fail.
    #[track_caller]
    pub fn error(&mut self, sql: &str) -> Report {
        let Some(error) = self.query(sql).error else { panic!("{sql}\nsucceeded") };
        error
    }

    /// Runs a `COPY … FROM STDIN`, which may fail.
    pub fn copy_in(&mut self, sql: &str, data: &[u8]) -> Reply {
        self.send_query(sql);
        let start = self.reply_until("GZ");
        if start.messages.ends_with('Z') {
            return start;
        }
        data.chunks(64 << 10).for_each(|chunk| self.send('d', chunk));
        self.send('c', &[]);
        self.reply()
    }

    /// Asks, on another connection, to cancel what this one runs, and waits until that has been heard.
    pub fn cancel(&self) {
        self.cancel_with(self.cancel_key.1);
    }

    pub fn cancel_with(&self, secret: i32) {
        let mut request = BytesMut::new();
        frontend::cancel_request(self.cancel_key.0, secret, &mut request);
        let mut other = Self::open(self.stream.get_ref().peer_addr().unwrap().port());
        other.send_bytes(&request);
        assert!(other.receive().is_none());
    }

    pub fn send_query(&mut self, sql: &str) {
        self.send('Q', &cstring(sql));
    }

    pub fn send(&mut self, tag: char, body: &[u8]) {
        self.send_bytes(&[&[tag as u8][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat());
    }

    /// That the server has gone shows in the next read.
    pub fn send_bytes(&mut self, bytes: &[u8]) {
        _ = self.stream.get_mut().write_all(bytes);
    }

    /// `None` once the connection has ended.
    pub fn receive_bytes(&mut self, count: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; count];
        match self.stream.read_exact(&mut bytes) {
            Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => panic!("the server does not answer"),
            result => result.ok().map(|()| bytes),
        }
    }

    pub fn receive(&mut self) -> Option<Message> {
        let header = self.receive_bytes(5)?;
        let body = self.receive_bytes((&header[1..]).get_u32() as usize - 4)?;
        Some(Message { tag: header[0].into(), body })
    }

    /// Reads up to ReadyForQuery as cheaply as it can, and counts the messages of one type. There must be no error.
    pub fn count_messages(&mut self, counted: char) -> usize {
        let (mut count, mut header) = (0, [0; 5]);
        while header[0] != b'Z' {
            self.stream.read_exact(&mut header).unwrap();
            let mut left = (&header[1..]).get_u32() as usize - 4;
            assert!(header[0] != b'E', "{}", String::from_utf8_lossy(&self.receive_bytes(left).unwrap()));
            while left > 0 {
                let skipped = self.stream.fill_buf().unwrap().len().min(left);
                assert!(skipped > 0, "the connection has ended");
                self.stream.consume(skipped);
                left -= skipped;
            }
            count += usize::from(char::from(header[0]) == counted);
        }
        count
    }

    /// Reads up to ReadyForQuery, or the end of the connection.
    pub fn reply(&mut self) -> Reply {
        self.reply_until("Z")
    }

    /// Reads up to a message of one of the types in `tags`, ReadyForQuery, or the end of the connection.
    pub fn reply_until(&mut self, tags: &str) -> Reply {
        let mut reply = Reply::default();
        while let Some(Message { tag, body }) = self.receive() {
            let body = &mut &body[..];
            reply.messages.push(tag);
            match tag {
                'T' => reply.columns = (0..body.get_u16()).map(|_| take_column(body)).collect(),
                'D' => reply.rows.push((0..body.get_u16()).map(|_| take_value(body)).collect()),
                'd' => reply.copy_data.extend_from_slice(body),
                'C' => reply.tags.push(take_string(body)),
                'N' => reply.notices.push(take_report(body)),
                'E' => reply.error = Some(take_report(body)),
                'S' => drop(self.parameters.insert(take_string(body), take_string(body))),
                'K' => self.cancel_key = (body.get_i32(), body.get_i32()),
                'Z' => self.status = body.get_u8().into(),
                _ => {}
            }
            if tag == 'Z' || tags.contains(tag) {
                break;
            }
        }
        reply
    }
}

fn take_string(body: &mut &[u8]) -> String {
    let text = std::ffi::CStr::from_bytes_until_nul(body).unwrap().to_str().unwrap().to_owned();
    body.advance(text.len() + 1);
    text
}

fn take_column(body: &mut &[u8]) -> (String, u32) {
    let (name, _table, _column, oid) = (take_string(body), body.get_u32(), body.get_u16(), body.get_u32());
    let (_size, _modifier, _format) = (body.get_i16(), body.get_i32(), body.get_i16());
    (name, oid)
}

fn take_value(body: &mut &[u8]) -> Option<String> {
    let length = usize::try_from(body.get_i32()).ok()?;
    Some(String::from_utf8_lossy(&body.copy_to_bytes(length)).into_owned())
}

fn take_report(body: &mut &[u8]) -> Report {
    let mut report = Report::default();
    while let code @ 1.. = body.get_u8() {
        let value = take_string(body);
        match code {
            b'S' => report.severity = value,
            b'C' => report.code = value,
            b'M' => report.message = value,
            b'D' => report.detail = value,
            b'H' => report.hint = value,
            b'P' => report.position = value,
            b'W' => report.context = value,
            _ => {}
        }
    }
    report
}

/// On one line, as in `42703: column "x" does not exist HINT: Did you mean "y"?`.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)?;
        let parts = [("DETAIL", &self.detail), ("HINT", &self.hint), ("CONTEXT", &self.context)];
        parts.iter().filter(|(_, text)| !text.is_empty()).try_for_each(|(label, text)| write!(f, " {label}: {text}"))
    }
}

impl std::error::Error for Report {}
