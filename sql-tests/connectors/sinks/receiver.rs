//! An HTTP server on loopback that notes what is posted to it.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, Ordering::SeqCst};

use parking_lot::Mutex;

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
}

impl Request {
    pub fn key(&self) -> &str {
        &self.headers["idempotency-key"]
    }
}

#[derive(Default)]
struct Shared {
    requests: Mutex<Vec<Request>>,
    status: AtomicU16,
    /// The bodies of the checks that CREATE and ALTER post, which are not among the requests.
    checks: Mutex<Vec<String>>,
    check_status: AtomicU16,
    is_closed: AtomicBool,
}

pub struct Receiver {
    pub port: u16,
    shared: Arc<Shared>,
}

impl Receiver {
    pub fn start() -> Self {
        let (listener, shared) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap(), Arc::<Shared>::default());
        let receiver = Self { port: listener.local_addr().unwrap().port(), shared: shared.clone() };
        receiver.answer_with(200);
        receiver.answer_checks_with(200);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten().take_while(|_| !shared.is_closed.load(SeqCst)) {
                let shared = shared.clone();
                std::thread::spawn(move || serve(BufReader::new(stream), &shared));
            }
        });
        receiver
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// With 0 it does not answer.
    pub fn answer_with(&self, status: u16) {
        self.shared.status.store(status, SeqCst);
    }

    /// With 0 it hangs up.
    pub fn answer_checks_with(&self, status: u16) {
        self.shared.check_status.store(status, SeqCst);
    }

    pub fn checks(&self) -> Vec<String> {
        self.shared.checks.lock().clone()
    }

    pub fn requests(&self) -> Vec<Request> {
        self.shared.requests.lock().clone()
    }

    /// The bodies that were posted to a path, without those whose key had come before. Those must be the same again.
    pub fn bodies(&self, path: &str) -> Vec<String> {
        let (requests, mut seen) = (self.requests(), HashMap::new());
        let is_new = |it: &&Request| {
            seen.insert(it.key().to_owned(), it.body.clone()).inspect(|earlier| assert_eq!(*earlier, it.body)).is_none()
        };
        let new = requests.iter().filter(is_new).filter(|it| it.line == format!("POST {path} HTTP/1.1"));
        new.map(|request| request.body.clone()).collect()
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        self.shared.is_closed.store(true, SeqCst);
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn serve(mut stream: BufReader<TcpStream>, shared: &Shared) -> Option<()> {
    loop {
        let mut lines = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let line = lines.next()?;
        let header = |line: String| line.split_once(": ").map(|(name, value)| (name.to_owned(), value.to_owned()));
        let headers: HashMap<String, String> = lines.filter_map(header).collect();
        let mut body = vec![0; headers.get("content-length").map_or(Ok(0), |length| length.parse()).ok()?];
        stream.read_exact(&mut body).ok()?;
        let body = String::from_utf8(body).unwrap();
        let status = if !line.starts_with("POST") {
            200
        } else if headers.get("authorization").is_some_and(|login| login == "wrong") {
            401
        } else if headers.contains_key("weir-check") {
            shared.checks.lock().push(body);
            Some(shared.check_status.load(SeqCst)).filter(|status| *status != 0)?
        } else {
            let status = shared.status.load(SeqCst);
            shared.requests.lock().push(Request { line, headers, body });
            status
        };
        if status != 0 {
            let answer = format!("HTTP/1.1 {status} X\r\nlocation: /elsewhere\r\ncontent-length: 0\r\n\r\n");
            stream.get_mut().write_all(answer.as_bytes()).ok()?;
        }
    }
}
