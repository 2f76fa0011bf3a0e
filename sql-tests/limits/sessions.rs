use super::{assert_within_the_limit, small_server};
use crate::harness::{Client, Server, cstring};

fn parse(client: &mut Client, name: &str, text: &str) {
    client.send('P', &[cstring(name), cstring(text), vec![0; 2]].concat());
}

fn bind(client: &mut Client, portal: &str, statement: &str) {
    client.send('B', &[cstring(portal), cstring(statement), vec![0; 6]].concat());
}

/// The message of the error since the last one, if there is any.
fn sync(client: &mut Client) -> Option<String> {
    client.send('S', &[]);
    client.reply().error.map(|error| error.message)
}

#[test]
fn a_session_has_only_so_many_cursors_statements_and_portals() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(&String::from_iter((0..1000).map(|number| format!("DECLARE c{number} CURSOR FOR SELECT 1;"))));
    let another = "DECLARE another CURSOR FOR SELECT 1";
    assert_eq!(client.error(another).message, "a session can have at most 1000 open cursors");
    client.run(&format!("CLOSE c0; {another}"));

    (0..10_000).for_each(|number| parse(&mut client, &format!("s{number}"), ""));
    parse(&mut client, "", "");
    assert_eq!(sync(&mut client), None);
    parse(&mut client, "another", "");
    assert_eq!(sync(&mut client).unwrap(), "a session can have at most 10000 prepared statements");
    (0..=10_000).for_each(|number| bind(&mut client, &format!("p{number}"), "s0"));
    assert_eq!(sync(&mut client).unwrap(), "a session can have at most 10000 open portals");
}

#[test]
fn a_transaction_whose_client_falls_silent_lets_go_of_its_locks() {
    let server = Server::start();
    let mut other = server.connect();
    assert_eq!(other.row("SHOW idle_in_transaction_session_timeout"), "1h");
    other.run("CREATE TABLE t (v int)");
    let silences: [fn(&mut Client); 3] = [
        |client| {
            client.send_query("BEGIN; INSERT INTO t VALUES (1)");
            client.send_bytes(b"Q\0\0");
            client.reply();
        },
        |client| {
            parse(client, "", "INSERT INTO t VALUES (1)");
            bind(client, "", "");
            client.send('E', &[0; 5]);
        },
        |client| client.send_query("COPY t FROM STDIN"),
    ];
    for fall_silent in silences {
        let mut client = server.connect();
        client.run("SET idle_in_transaction_session_timeout = 50");
        fall_silent(&mut client);
        assert_eq!(client.reply_until("E").code(), "25P03");
        assert_eq!(other.rows("DELETE FROM t RETURNING v"), [""; 0]);
    }
}

#[test]
fn what_is_too_large_or_too_deep_is_refused_before_it_takes_memory() {
    let data = tempfile::tempdir().unwrap();
    let server = small_server(data.path(), 2);
    let mut client = server.connect();
    client.run("CREATE STREAM s (ts timestamp, WATERMARK FOR ts AS ts)");
    for (text, code) in [
        (format!("SELECT '{}'", "x".repeat(16 << 20)), "54000"),
        (format!("SELECT 1 IN ({}1)", "1,".repeat(7_000_000)), "53200"),
        ("SELECT 1;".repeat(1_000_000), "53200"),
        (format!("SELECT {}1", "(".repeat(100_000)), "54001"),
        (format!("SELECT '{}{}'::jsonb", "[".repeat(10_000), "]".repeat(10_000)), "54000"),
        ("SELECT * FROM HOP(s, ts, INTERVAL '1 second', INTERVAL '10001 seconds')".into(), "54000"),
        (format!("SELECT length('{}')", "a,b;".repeat(500_000)), ""),
    ] {
        assert_eq!(client.query(&text).code(), code, "{}", &text[..30]);
    }
    client.send_bytes(&[&b"B"[..], &(257u32 << 20).to_be_bytes()].concat());
    assert_eq!(client.reply_until("E").code(), "08P01");
    assert_within_the_limit(&server, "to refuse them");
}
