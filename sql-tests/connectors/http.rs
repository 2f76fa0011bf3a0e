//! `POST /ingest/NAME`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{PATIENCE, Server, weir};

/// A status and a body, unless the server has gone. A header that is given takes the place of the usual one.
pub fn try_post(
    server: &Server,
    path: &str,
    headers: &[(&str, &str)],
    body: impl AsRef<[u8]>,
) -> Option<(u16, String)> {
    let (address, length) = (server.http_address(), body.as_ref().len().to_string());
    let usual = [("Host", &*address), ("Content-Length", &length), ("Connection", "close")];
    let usual = usual.iter().filter(|(name, _)| headers.iter().all(|(given, _)| given != name));
    let head = String::from_iter(usual.chain(headers).map(|(name, value)| format!("{name}: {value}\r\n")));
    let (mut stream, mut answer) = (TcpStream::connect(&address).ok()?, String::new());
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    stream
        .write_all(&[format!("POST /ingest/{path} HTTP/1.1\r\n{head}\r\n").as_bytes(), body.as_ref()].concat())
        .ok()?;
    stream.read_to_string(&mut answer).ok()?;
    Some((answer.split(' ').nth(1)?.parse().ok()?, answer.split_once("\r\n\r\n")?.1.into()))
}

fn post(server: &Server, path: &str, headers: &[(&str, &str)], body: impl AsRef<[u8]>) -> (u16, serde_json::Value) {
    let (status, body) = try_post(server, path, headers, body).unwrap();
    (status, serde_json::from_str(&body).unwrap())
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_body_is_lines_an_object_an_array_or_csv() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE SCHEMA a; CREATE STREAM a.s (v int, k text DEFAULT 'none'); CREATE TABLE t (k int PRIMARY KEY, v int)",
    );
    let taken =
        |path, headers: &[(&str, &str)], body: &[u8]| post(&server, path, headers, body).1["rows"].as_u64().unwrap();
    assert_eq!(taken("a.s", &[], b"{\"v\":1}\n{\"v\":2,\"k\":null}"), 2);
    assert_eq!(taken("a.s", &[], b"{\n  \"v\": 3\n}\n"), 1);
    assert_eq!(taken("a.s", &[], b" [{\"v\":4},\n{\"v\":5}]"), 2);
    assert_eq!(taken("a.s", &[("Content-Type", "text/csv")], b"k,v\nx,6\n"), 1);
    assert_eq!(taken("a.s?format=csv&delimiter=%3B", &[("Content-Encoding", "gzip")], &gzip(b"7;y")), 1);
    assert_eq!(taken("a.s", &[], b""), 0);
    assert_eq!(client.rows("SELECT * FROM a.s"), ["1|none", "2|NULL", "3|none", "4|none", "5|none", "6|x", "7|y"]);
    assert_eq!(taken("a.s", &[], "{\"v\":1}\n".repeat(600_000).as_bytes()), 600_000);
    assert_eq!(client.row("SELECT count(*), count(DISTINCT _pos) FROM a.s"), "600007|6");

    assert_eq!(taken("t?format=csv", &[], b"1,1\n2,2\n1,3"), 3);
    assert_eq!(client.sorted("SELECT * FROM t"), ["1|3", "2|2"]);
}

#[test]
fn a_bad_record_refuses_the_request_unless_it_is_to_be_skipped() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int CHECK (v > 0)); CREATE VIEW plain AS SELECT 1");
    let body = "{\"v\":1}\n{\"v\":\"abc\"}\n{\"v\":0}\n";
    for (path, body, status, words) in [
        ("s", body, 400, "line 2, column v"),
        ("s", "[{\"v\":1},{\"v\":0}]", 400, "record 2: new row"),
        ("s", "[{\"v\":1}", 400, "not a JSON array"),
        ("s?formt=csv", "1", 400, "unrecognized option \"formt\""),
        ("plain", "{}", 400, "cannot change view"),
        ("s%3B%20DROP%20STREAM%20s", "{}", 404, "does not exist"),
    ] {
        let answer = post(&server, path, &[], body);
        assert!(answer.0 == status && answer.1["error"].as_str().unwrap().contains(words), "{answer:?}");
    }
    assert_eq!(client.row("SELECT count(*) FROM s"), "0");
    let (_, answer) = post(&server, "s?on_error=skip", &[], body);
    assert_eq!(answer, serde_json::json!({"rows": 1, "rejected": 2, "duplicate": false}));
    assert_eq!(client.row("SELECT count(*), (SELECT count(*) FROM weir.errors) FROM s"), "1|2");

    assert_eq!(post(&server, "s", &[("Content-Length", "40000000")], "").0, 413);
    assert_eq!(post(&server, "s", &[("Content-Encoding", "gzip")], gzip(&vec![b' '; 34 << 20])).0, 413);
}

#[test]
fn a_key_is_known_at_once_and_after_a_restart() {
    let mut server = Server::start();
    server.connect().run("CREATE STREAM s (v int)");
    let send = |server: &Server, body| post(server, "s", &[("Idempotency-Key", "one")], body);
    let answers = std::thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| send(&server, "{\"v\":1}"))).map(|it| it.join().unwrap())
    });
    assert_eq!(answers.iter().filter(|(_, answer)| answer["duplicate"] == false).count(), 1);
    for stop in [Server::kill, Server::terminate] {
        stop(&mut server);
        server.restart(2);
        assert_eq!(send(&server, "{\"v\":1}"), (200, serde_json::json!({"rows": 1, "rejected": 0, "duplicate": true})));
        assert_eq!(send(&server, "{\"v\":2}").0, 422);
    }
    assert_eq!(server.connect().rows("SELECT * FROM s"), ["1"]);
}

#[test]
fn only_the_servers_own_user_and_pages_get_in() {
    let server = Server::launch(weir("serve").args(["--http-host", "weir.test"]).env("WEIR_PASSWORD", "sesame"));
    // These are weir:sesame, weir:wrong and other:sesame. To get in is to hear that there is no such stream.
    let (login, own) = (("Authorization", "Basic d2VpcjpzZXNhbWU="), format!("http://{}", server.http_address()));
    for (headers, status) in [
        (vec![login], 404),
        (vec![login, ("Origin", &own)], 404),
        (vec![login, ("Host", "localhost:80")], 404),
        (vec![login, ("Host", "weir.test")], 404),
        (vec![], 401),
        (vec![("Authorization", "Basic d2Vpcjp3cm9uZw==")], 401),
        (vec![("Authorization", "Basic b3RoZXI6c2VzYW1l")], 401),
        (vec![login, ("Origin", "http://other.test")], 403),
        (vec![login, ("Origin", "null")], 403),
        (vec![login, ("Host", "other.test"), ("Origin", "http://other.test")], 403),
        (vec![login, ("Host", "localhost.other.test")], 403),
    ] {
        assert_eq!(post(&server, "s", &headers, "").0, status, "{headers:?}");
    }
}
