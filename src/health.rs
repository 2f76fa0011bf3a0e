//! The HTTP port, which answers `GET /health` once recovery is over and until the server stops.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const REQUEST_BYTES_MAX: usize = 16 << 10;
const HEADERS_MAX: usize = 100;
const REQUESTS_MAX: usize = 64;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn serve(listener: TcpListener) {
    let mut requests = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if requests.len() < REQUESTS_MAX => match accepted {
                Ok((stream, _)) => drop(requests.spawn(tokio::time::timeout(REQUEST_TIMEOUT, answer(stream)))),
                Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
            },
            Some(_) = requests.join_next() => {}
        }
    }
}

async fn answer(mut stream: TcpStream) -> io::Result<()> {
    let mut received = Vec::new();
    let (status, body) = loop {
        if stream.read_buf(&mut received).await? == 0 {
            return Ok(());
        }
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received).map(|status| status.is_complete()) {
            Ok(true) if (request.method, request.path) == (Some("GET"), Some("/health")) => break ("200 OK", "ok\n"),
            Ok(true) => break ("404 Not Found", "Only GET /health is served.\n"),
            Ok(false) if received.len() < REQUEST_BYTES_MAX => {}
            _ => break ("400 Bad Request", "This is Weir's HTTP port; psql and drivers use the one in --listen.\n"),
        }
    };
    let headers = format!("Content-Type: text/plain\r\nContent-Length: {}\r\nConnection: close", body.len());
    stream.write_all(format!("HTTP/1.1 {status}\r\n{headers}\r\n\r\n{body}").as_bytes()).await
}
