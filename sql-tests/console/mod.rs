//! The HTTP port: its API, events, metrics and guard, and with `--features peers`, the console in a browser.

#[cfg(feature = "peers")]
mod browser;
mod events;
mod monitoring;
mod sql;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::harness::{PATIENCE, Server, weir};

/// A response, whose body may never end. Dropping it disconnects.
pub struct Answer {
    pub status: u16,
    /// In lower case.
    head: String,
    body: BufReader<TcpStream>,
}

impl Answer {
    /// None at the end.
    pub fn line(&mut self) -> Option<String> {
        self.body.by_ref().lines().next().and_then(Result::ok)
    }

    pub fn text(self) -> String {
        std::io::read_to_string(self.body).unwrap()
    }
}

/// In HTTP/1.0, which has no chunks. `request` is a method and a path.
pub fn ask(address: &str, request: &str, headers: &[(&str, &str)], body: &[u8]) -> Answer {
    let host = headers.iter().all(|(name, _)| *name != "Host").then_some(("Host", address));
    let head = String::from_iter(host.iter().chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")));
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    let head = format!("{request} HTTP/1.0\r\n{head}Content-Length: {}\r\n\r\n", body.len());
    stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
    let mut body = BufReader::new(stream);
    let head = Vec::from_iter(body.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    Answer { status: head[0].split(' ').nth(1).unwrap().parse().unwrap(), head: head.join("\n").to_lowercase(), body }
}

pub fn get(server: &Server, path: &str, headers: &[(&str, &str)]) -> Answer {
    ask(&server.http_address(), &format!("GET {path}"), headers, b"")
}

#[test]
fn data_needs_the_login_and_the_servers_own_page() {
    let server = Server::launch(weir("serve").env("WEIR_PASSWORD", "sesame"));
    // This is weir:sesame.
    let (address, login) = (server.http_address(), ("Authorization", "Basic d2VpcjpzZXNhbWU="));
    let own = format!("http://{address}");
    for (request, admitted) in [("POST /sql", 200), ("GET /metrics", 200), ("GET /subscribe/nothing", 404)] {
        for (headers, status) in [
            (vec![login, ("Origin", &own), ("Sec-Fetch-Site", "same-origin")], admitted),
            (vec![], 401),
            (vec![("Authorization", "Basic d2Vpcjp3cm9uZw==")], 401),
            (vec![login, ("Origin", "http://other.test")], 403),
            (vec![login, ("Sec-Fetch-Site", "cross-site")], 403),
            (vec![login, ("Sec-Fetch-Site", "same-site")], 403),
            (vec![login, ("Host", "other.test"), ("Origin", "http://other.test")], 403),
        ] {
            assert_eq!(ask(&address, request, &headers, b"").status, status, "{request} {headers:?}");
        }
    }
    assert_eq!(get(&server, "/", &[("Sec-Fetch-Site", "cross-site")]).status, 200);
    assert_eq!(get(&server, "/", &[("Host", "other.test")]).status, 403);
    assert_eq!(get(&server, "/ready", &[("Host", "other.test")]).status, 200);
}

#[test]
fn every_file_of_the_page_is_served_under_a_strict_policy() {
    let (server, page) = (Server::start(), concat!(env!("CARGO_MANIFEST_DIR"), "/src/console/page"));
    let files = glob::glob(&format!("{}/**/*.*", glob::Pattern::escape(page))).unwrap().map(Result::unwrap);
    let paths = Vec::from_iter(files.map(|file| file.to_str().unwrap()[page.len()..].replace("index.html", "")));
    assert!(paths.contains(&"/".into()));
    for path in paths {
        let answer = get(&server, &path, &[]);
        assert_eq!(answer.status, 200, "{path}");
        assert!(answer.head.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{path}");
        assert!(!answer.text().is_empty(), "{path}");
    }
}

#[test]
fn a_stop_ends_the_requests_that_are_open() {
    let mut server = Server::start();
    server.connect().run("CREATE STREAM s (v int); INSERT INTO s VALUES (1)");
    let live = ask(&server.http_address(), "POST /sql?live=true", &[], b"SELECT sum(v) FROM s");
    let mut answers = [live, get(&server, "/subscribe/s", &[])];
    answers.iter_mut().for_each(|answer| assert!(answer.line().is_some()));
    server.terminate();
    answers.iter_mut().for_each(|answer| while answer.line().is_some() {});
    server.restart(1);
    assert_eq!(server.connect().row("SELECT count(*), (SELECT count(*) FROM weir.operators) FROM s"), "1|0");
}
