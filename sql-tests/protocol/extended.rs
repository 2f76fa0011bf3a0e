use super::Extended;
use crate::harness::Server;

#[test]
fn what_drivers_open_with_works_in_both_protocols() {
    let server = Server::start();
    let mut client = server.connect();
    let opening = "SET extra_float_digits = 3; SET application_name = 'x'; SHOW TRANSACTION ISOLATION LEVEL; \
                   BEGIN READ ONLY; SELECT 1; ROLLBACK";
    let simple = client.run(opening);
    opening.split(';').for_each(|statement| client.submit(statement, &[]));
    let extended = client.sync();
    assert_eq!(simple.lines(), ["read committed", "1"]);
    assert_eq!((extended.lines(), extended.tags), (simple.lines(), simple.tags));
}

#[test]
fn an_error_drops_the_rest_of_the_pipeline_and_what_came_before() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int)");
    for value in ["1", "two", "3"] {
        client.submit("INSERT INTO s VALUES ($1)", &[value]);
    }
    let reply = client.sync();
    assert_eq!((&*reply.messages, reply.code()), ("12C1EZ", "22P02"));
    assert_eq!(reply.error.unwrap().context, "parameter $1");
    assert_eq!(client.row("SELECT count(*) FROM s"), "0");
}

#[test]
fn statements_are_described_named_and_closed() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v bigint, t text)");
    client.parse("find", "SELECT t FROM s WHERE v = $1", &[]);
    client.send('D', b"Sfind\0");
    client.send('H', &[]);
    client.receive();
    assert_eq!(client.receive().unwrap().body, [0, 1, 0, 0, 0, 20]);
    assert_eq!(client.sync().columns, [("t".to_owned(), 25)]);

    client.parse("find", "SELECT 1", &[]);
    assert_eq!(client.sync().code(), "42P05");
    client.bind("", "find", &[]);
    assert_eq!(client.sync().code(), "08P01");
    client.parse("", "SELECT 1; SELECT 2", &[]);
    assert_eq!(client.sync().code(), "42601");
    client.submit("", &[]);
    assert_eq!(client.sync().messages, "12IZ");

    client.run("DROP STREAM s; CREATE STREAM s (v bigint, t int)");
    client.bind("", "find", &["1"]);
    client.execute("", 0);
    assert_eq!(client.sync().code(), "0A000");

    client.run("DEALLOCATE find");
    client.bind("", "find", &["1"]);
    assert_eq!(client.sync().code(), "26000");
}

#[test]
fn a_portal_resumes_until_its_transaction_ends() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("BEGIN");
    client.parse("", "SELECT * FROM (VALUES (1), (2), (3)) AS t ORDER BY 1", &[]);
    client.bind("p", "", &[]);
    client.execute("p", 2);
    assert_eq!(client.sync().messages, "12DDsZ");
    client.run("SELECT 1");
    client.execute("p", 2);
    client.execute("p", 2);
    let reply = client.sync();
    assert_eq!((reply.lines(), reply.tags), (vec!["3".to_owned()], vec!["SELECT 1".to_owned(), "SELECT 0".to_owned()]));
    client.run("COMMIT; BEGIN");
    client.execute("p", 2);
    assert_eq!(client.sync().code(), "34000");
}

#[test]
fn a_portal_on_a_subscription_suspends_without_losing_rows() {
    let server = Server::start();
    let (mut reader, mut writer) = (server.connect(), server.connect());
    writer.run("CREATE STREAM s (v int); INSERT INTO s VALUES (1), (2), (3)");
    reader.run("BEGIN");
    reader.parse("", "SUBSCRIBE s", &[]);
    reader.bind("p", "", &[]);
    reader.execute("p", 2);
    let mut rows = reader.sync().rows;
    reader.execute("p", 2);
    reader.send('S', &[]);
    rows.extend(reader.reply_until("D").rows);
    writer.run("INSERT INTO s VALUES (4)");
    let last = reader.reply();
    assert_eq!(last.messages, "DsZ");
    let mut values: Vec<_> = rows.into_iter().chain(last.rows).map(|row| row[2].clone().unwrap()).collect();
    values.sort();
    assert_eq!(values, ["1", "2", "3", "4"]);
}

#[test]
fn parameters_take_the_types_that_drivers_declare() {
    let server = Server::start();
    let mut client = server.connect();
    // unknown, "char", name, character, oid, and one that the statement does not use.
    client.parse("", "SELECT $1 + 1, $2 || $3 || $4, $5", &[705, 18, 19, 1042, 26, 23]);
    client.bind("", "", &["1", "a", "b", "c", "4000000000", "0"]);
    client.execute("", 0);
    assert_eq!(client.sync().lines(), ["2|abc|4000000000"]);
    client.parse("", "SELECT $1", &[600]);
    assert_eq!(client.sync().code(), "0A000");
}

#[test]
fn a_parameter_is_not_cut_to_fit_the_column_that_it_is_compared_with() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (price numeric(6,2), code varchar(2))");
    client.submit("INSERT INTO s VALUES ($1, $2)", &["1.234", "ab"]);
    client.submit("SELECT price FROM s", &[]);
    client.submit("SELECT count(*) FROM s WHERE price = $1", &["1.234"]);
    client.submit("SELECT count(*) FROM s WHERE price < $1", &["1000000"]);
    client.submit("SELECT count(*) FROM s WHERE code = $1", &["ab "]);
    let reply = client.sync();
    assert_eq!(reply.lines(), ["1.23", "0", "1", "0"], "{:?}", reply.error);
}

#[test]
fn a_numeric_parameter_has_as_many_digits_as_its_value() {
    const NUMERIC: u32 = 1700;
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (cents numeric(6,2), bare numeric)");
    client.parse("echo", "SELECT $1, $2::int", &[NUMERIC]);
    let fine = (11..=38).map(|decimals| format!("0.{}", "3".repeat(decimals)));
    for value in fine.chain(["9".repeat(38), "1.5".into()]) {
        client.bind("", "echo", &[&value, "7"]);
        client.execute("", 0);
        assert_eq!(client.sync().lines(), [format!("{value}|7")]);
    }
    let mut insert = |column: &str, value: &str| {
        client.parse("", &format!("INSERT INTO t ({column}) VALUES ($1) RETURNING {column}"), &[NUMERIC]);
        client.bind("", "", &[value]);
        client.execute("", 0);
        let reply = client.sync();
        reply.lines().concat() + reply.code()
    };
    assert_eq!(insert("cents", "0.666666666666666666666666"), "0.67");
    assert_eq!(insert("bare", "0.666666666666666666666666"), "22003");
    assert_eq!(insert("cents", &"1".repeat(39)), "22003");
}

#[test]
fn a_cursor_is_described_as_a_portal_and_moves_forward() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("DECLARE c CURSOR FOR SELECT n FROM generate_series(1, 5) n ORDER BY n");
    client.send('D', b"Pc\0");
    assert_eq!(client.sync().columns, [("n".into(), 23)]);
    assert_eq!(client.row("SELECT name, is_holdable, is_scrollable FROM pg_cursors"), "c|t|f");
    let reply = client.run("MOVE 2 IN c; FETCH c; MOVE FORWARD ALL c; MOVE c");
    assert_eq!(reply.lines(), ["3"]);
    assert_eq!(reply.tags, ["MOVE 2", "FETCH 1", "MOVE 2", "MOVE 0"]);
    assert_eq!(client.error("MOVE BACKWARD 1 c").code, "0A000");
}
