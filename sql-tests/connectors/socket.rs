//! The `socket` source.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpStream};

use crate::harness::{Client, PATIENCE, Server, eventually};

/// That of the one source.
pub fn port_of(client: &mut Client) -> u16 {
    eventually("it listens", || client.row("SELECT note IS NOT NULL FROM weir.sources") == "t");
    client.row("SELECT note FROM weir.sources").strip_prefix("listening on 127.0.0.1:").unwrap().parse().unwrap()
}

/// Succeeds once the lines are durable.
pub fn send(port: u16, lines: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.write_all(lines.as_ref())?;
    finish(stream)
}

fn finish(mut stream: TcpStream) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.shutdown(Shutdown::Write)?;
    stream.read_to_end(&mut Vec::new()).map(drop)
}

#[test]
fn bad_records_are_listed_the_same_after_a_restart() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int) WITH (connector = 'socket', port = 0, format = 'json')");
    send(port_of(&mut client), "{\"v\":1}\n{\"v\":\"abc\"}\noops\n{\"v\":2,\"extra\":0}\n{}\n{\"v\":1.9}").unwrap();
    assert_eq!(client.rows("SELECT v FROM s"), ["1", "2", "NULL"]);
    let listed = "SELECT data, substring(reason FROM 'line \\d') FROM weir.errors";
    assert_eq!(client.rows(listed), ["{\"v\":\"abc\"}|line 2", "oops|line 3", "{\"v\":1.9}|line 6"]);
    let errors = client.rows("SELECT * FROM weir.errors");
    server.restart(1);
    assert_eq!(server.connect().rows("SELECT * FROM weir.errors"), errors);
    server.terminate();
    server.restart(3);
    assert_eq!(server.connect().rows("SELECT * FROM weir.errors"), errors);
}

#[test]
fn an_event_time_has_to_be_a_time() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM s (ts timestamp, WATERMARK FOR ts AS ts) WITH (connector = 'socket', port = 0, format = 'json')",
    );
    let port = port_of(&mut client);
    send(port, "{\"ts\":null}\n{}\n{\"ts\":{}}\n").unwrap();
    assert_eq!(client.row("SELECT status FROM weir.sources"), "running: every record was rejected (3 so far)");
    send(port, "{\"ts\":\"2024-01-01T10:00:00.123456189\"}\n").unwrap();
    assert_eq!(client.rows("SELECT * FROM s"), ["2024-01-01 10:00:00.123456"]);
    assert_eq!(client.row("SELECT count(*) FROM weir.errors WHERE reason LIKE '%line%'"), "3");
}

#[test]
fn connections_outlast_a_pause_and_do_not_mix_their_lines() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (k text, v int) WITH (connector = 'socket', port = 0, format = 'csv')");
    let port = port_of(&mut client);
    let mut slow = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    slow.write_all(b"v,k\n1").unwrap();
    send(port, "a,2\n").unwrap();

    let many = std::thread::spawn(move || send(port, "b,1\n".repeat(1_000_000)));
    for paused in [true, false, true] {
        client.run(&format!("ALTER STREAM s SET (paused = {paused})"));
    }
    slow.write_all(b"5,c\n").unwrap();
    client.run("ALTER STREAM s RESET (paused)");
    finish(slow).and(many.join().unwrap()).unwrap();
    assert_eq!(client.sorted("SELECT k, sum(v) FROM s GROUP BY k"), ["a|2", "b|1000000", "c|15"]);
}

#[test]
fn a_port_is_held_from_create_to_drop() {
    let server = Server::start();
    let mut client = server.connect();
    let create = |name, port| {
        format!("CREATE STREAM {name} (line text) WITH (connector = 'socket', port = {port}, format = 'raw')")
    };
    client.run(&create("a", 0));
    let port = port_of(&mut client);
    assert!(client.error(&create("b", port)).message.starts_with(&format!("could not listen on 127.0.0.1:{port}")));
    client.run("DROP STREAM a");
    client.run(&create("b", port));
    send(port, "hello\n").unwrap();
    assert_eq!(client.row("SELECT * FROM b"), "hello");
    assert_eq!(client.error(&create("c", 0).replace("')", "', retention = '0')")).code, "0A000");
}

#[test]
fn without_following_it_finishes_when_its_senders_have() {
    let mut server = Server::start();
    let mut client = server.connect();
    let create = "CREATE STREAM s (ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '1 hour')
                  WITH (connector = 'socket', port = 0, format = 'csv', follow = false, senders = 2)";
    assert_eq!(client.error(&create.replace("false", "true")).code, "22023");
    client.run(create);
    client.run(
        "CREATE MATERIALIZED VIEW hourly AS SELECT count(*) FROM TUMBLE(s, ts, INTERVAL '1 hour')
         GROUP BY window_start, window_end EMIT ON WINDOW CLOSE",
    );
    send(port_of(&mut client), "2024-01-01 10:00:00\n").unwrap();
    server.restart(1);

    let mut client = server.connect();
    let port = port_of(&mut client);
    let mut slow = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    send(port, "2024-01-01 10:01:00\n").unwrap();
    slow.write_all(b"2024-01-01 10:02:00").unwrap();
    finish(slow).unwrap();
    client.run("WAIT FOR s");
    assert_eq!(client.rows("SELECT * FROM hourly"), ["3"]);

    // The port is free again, one sender is the default, and one whose connection breaks does not count.
    client.run("DROP STREAM s CASCADE");
    client.run(&create.replace("port = 0", &format!("port = {port}")).replace(", senders = 2", ""));
    let broken = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    socket2::SockRef::from(&broken).set_linger(Some(std::time::Duration::ZERO)).unwrap();
    drop(broken);
    send(port, "2024-01-01 10:00:00\n").unwrap();
    client.run("WAIT FOR s");
    assert_eq!(client.row("SELECT status, note FROM weir.sources"), "finished|NULL");
}
