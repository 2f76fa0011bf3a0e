//! Cancel requests, timeouts, and clients that stall or leave.

use crate::harness::{Client, Server, eventually};

const ENDLESS: &str = "SELECT * FROM generate_series(1, 1000000000000)";

/// A request that arrives before the statement has begun cancels nothing, so this waits for its first message.
fn cancel_after(client: &mut Client, sql: &str, first_message: &str) {
    client.send_query(sql);
    client.reply_until(first_message);
    client.cancel();
    let error = client.reply().error.unwrap();
    assert_eq!((&*error.code, &*error.message), ("57014", "canceling statement due to user request"), "{sql}");
}

#[test]
fn anything_endless_can_be_cancelled() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int)");
    cancel_after(&mut client, "SUBSCRIBE s", "T");
    cancel_after(&mut client, "COPY (SELECT v FROM s EMIT CHANGES) TO STDOUT", "H");
    cancel_after(&mut client, ENDLESS, "D");
    cancel_after(&mut client, &format!("COPY ({ENDLESS}) TO STDOUT"), "d");
    assert_eq!(client.row("SELECT 1"), "1");
}

#[test]
fn a_cancel_needs_the_key_and_a_running_statement() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int)");
    client.cancel();
    client.send_query("SUBSCRIBE s LIMIT 1");
    client.reply_until("T");
    client.cancel_with(0);
    server.connect().run("INSERT INTO s VALUES (1)");
    assert_eq!(client.reply().messages, "DCZ");
}

#[test]
fn a_statement_times_out() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int)");
    client.run("SET statement_timeout = 50");
    for sql in ["SUBSCRIBE s", &format!("SELECT count(*) FROM ({ENDLESS}) AS t")] {
        assert_eq!(client.error(sql).message, "canceling statement due to statement timeout");
    }
}

#[test]
fn an_idle_session_times_out_and_frees_its_locks() {
    let server = Server::start();
    let [mut in_transaction, mut outside, mut other] = [(); 3].map(|()| server.connect());
    other.run("CREATE TABLE t (v int); SET idle_in_transaction_session_timeout = 1");
    in_transaction.run("BEGIN; INSERT INTO t VALUES (1); SET idle_in_transaction_session_timeout = 20");
    outside.run("SET idle_session_timeout = '20 ms'");
    assert_eq!([in_transaction.reply().code(), outside.reply().code()], ["25P03", "57P05"]);
    assert_eq!(other.rows("INSERT INTO t VALUES (2); SELECT * FROM t"), ["2"]);
}

#[test]
fn a_fetch_returns_what_is_ready_and_loses_nothing_when_interrupted() {
    let server = Server::start();
    let (mut reader, mut writer) = (server.connect(), server.connect());
    writer.run("CREATE STREAM s (v int); INSERT INTO s VALUES (1)");
    let values = |rows: Vec<String>| rows.iter().map(|row| row.rsplit('|').next().unwrap()).collect::<String>();
    reader.run("DECLARE c CURSOR WITH HOLD FOR SUBSCRIBE s");
    assert_eq!(values(reader.rows("FETCH 100 c")), "1");
    assert_eq!(values(reader.rows("FETCH ALL c WITH (timeout = '10 ms')")), "");

    // The first reply shows that the server has read both queries.
    reader.send_bytes(b"Q\0\0\0\x05\0Q\0\0\0\x0cFETCH c\0");
    reader.reply();
    reader.cancel();
    assert_eq!(reader.reply().code(), "57014");
    writer.run("INSERT INTO s VALUES (2)");
    assert_eq!(values(reader.rows("FETCH 100 c")), "2");
}

#[test]
fn a_subscriber_that_does_not_read_holds_nobody_up() {
    let mut server = Server::start();
    let [mut slow, mut stuck, mut writer] = [(); 3].map(|()| server.connect());
    writer.run("CREATE STREAM s (v bigint, padding text)");
    for subscriber in [&mut slow, &mut stuck] {
        subscriber.send_query("SUBSCRIBE s LIMIT 20000");
        subscriber.reply_until("T");
    }
    // Far more than the sockets between them hold.
    for _ in 0..20 {
        writer.run("INSERT INTO s SELECT n, repeat('x', 1000) FROM generate_series(1, 1000) AS t(n)");
    }
    assert_eq!(slow.reply().rows.len(), 20_000);
    server.terminate();
}

#[cfg(target_os = "linux")]
#[test]
fn a_subscriber_that_leaves_is_noticed_without_a_write() {
    let server = Server::start();
    let sockets = || {
        let files = std::fs::read_dir(format!("/proc/{}/fd", server.pid())).unwrap();
        let targets = files.filter_map(|file| std::fs::read_link(file.ok()?.path()).ok());
        targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
    };
    let mut staying = server.connect();
    staying.run("CREATE STREAM s (v int)");
    let before = sockets();
    for unread_bytes in [0, 100] {
        let mut leaving = server.connect();
        leaving.send_query("SELECT count(*) FROM s EMIT CHANGES");
        leaving.reply_until("D");
        leaving.send('d', &vec![0; unread_bytes]);
        assert_eq!(sockets(), before + 1);
        drop(leaving);
        eventually("the connection is closed", || sockets() == before);
    }
    // Nothing depends on the stream any more.
    staying.run("DROP STREAM s");
}
