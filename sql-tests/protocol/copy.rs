use super::Extended;
use crate::harness::flights::{COLUMNS, Flights};
use crate::harness::{Server, cstring};

#[test]
fn rows_may_be_cut_anywhere() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int, t text)");
    client.send_query("COPY s FROM STDIN CSV; SELECT t FROM s ORDER BY v");
    client.reply_until("G");
    "1,\"é\n\"\n2,\n".bytes().for_each(|byte| client.send('d', &[byte]));
    // One message, arriving in two parts.
    client.send_bytes(b"d\0\0\0\x083,");
    server.connect().run("SELECT 1");
    client.send_bytes(b"c\n");
    client.send('c', &[]);
    let reply = client.reply();
    assert_eq!(reply.lines(), ["é\n", "NULL", "c"]);
    assert_eq!(reply.tags[0], "COPY 3");
}

#[test]
fn a_copy_that_does_not_finish_stores_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int)");

    // The error comes while the client is still sending.
    let data = format!("1\n2\nabc\n{}", "4\n".repeat(3_000_000));
    let error = client.copy_in("COPY s FROM STDIN", data.as_bytes()).error.unwrap();
    assert_eq!(error.code, "22P02");
    assert!(error.context.contains("line 3, column v: \"abc\""), "{error}");

    client.send_query("COPY s FROM STDIN");
    client.send('d', b"1\n");
    client.send('f', &cstring("changed my mind"));
    assert_eq!(client.reply().error.unwrap().message, "COPY from stdin failed: changed my mind");

    client.send_query("COPY s FROM STDIN");
    client.reply_until("G");
    client.send('d', b"1\n");
    client.cancel();
    assert_eq!(client.reply().code(), "57014");
    client.send('c', &[]);

    let mut leaving = server.connect();
    leaving.send_query("COPY s FROM STDIN");
    leaving.reply_until("G");
    leaving.send('d', b"1\n");
    drop(leaving);
    assert_eq!(client.row("SELECT count(*) FROM s"), "0");
}

#[test]
fn copy_works_in_the_extended_protocol() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int)");
    client.submit("COPY s FROM STDIN", &[]);
    client.send('S', &[]);
    client.send('d', b"1\n2\n");
    client.send('c', &[]);
    assert_eq!(client.sync().messages, "12GCZ");
    client.submit("COPY s TO STDOUT (HEADER)", &[]);
    assert_eq!(client.sync().messages, "12HdddcCZ");
}

#[test]
fn many_rows_come_back_as_they_went_in() {
    let server = Server::start();
    let mut client = server.connect();
    let (mut binary, mut csv) = (Vec::new(), Vec::new());
    Flights::new(1, 60).write_binary(20_000, &mut binary).unwrap();
    Flights::new(1, 60).write_csv(20_000, &mut csv).unwrap();
    client.run(&format!("CREATE STREAM a ({COLUMNS}); CREATE STREAM b ({COLUMNS})"));
    assert_eq!(client.copy_in("COPY a FROM STDIN BINARY", &binary).tags, ["COPY 20000"]);
    assert_eq!(client.copy_in("COPY b FROM STDIN CSV HEADER", &csv).tags, ["COPY 20000"]);
    assert!(client.run("COPY (SELECT * FROM b ORDER BY seq) TO STDOUT BINARY").copy_data == binary);
    assert!(client.rows("SELECT * FROM a ORDER BY seq") == client.rows("SELECT * FROM b ORDER BY seq"));
}

#[test]
fn a_title_above_the_rows_gets_a_hint() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (name text, n int)");
    let error = client.copy_in("COPY s FROM STDIN (FORMAT csv)", b"Sales in March\nann,1\n").error.unwrap();
    assert!(error.hint.contains("title"), "{error:?}");
}
