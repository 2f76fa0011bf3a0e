use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Server, cstring};

#[test]
fn a_query_of_several_statements_is_one_transaction() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.run(" ; -- nothing").messages, "IZ");
    let reply = client.run("CREATE STREAM s (v int); INSERT INTO s VALUES (1), (2); SELECT v FROM s");
    assert_eq!(reply.tags, ["CREATE STREAM", "INSERT 0 2", "SELECT 2"]);
    assert_eq!(reply.columns, [("v".to_owned(), 23)]);

    let reply = client.query("INSERT INTO s VALUES (3); SELECT nothing; INSERT INTO s VALUES (4)");
    assert_eq!((&*reply.messages, client.status), ("CEZ", 'I'));
    assert_eq!(client.row("SELECT count(*) FROM s"), "2");

    client.run("BEGIN");
    assert_eq!(client.status, 'T');
    client.error("SELEC");
    assert_eq!((&*client.error("SELECT 1").code, client.status), ("25P02", 'E'));
    assert_eq!((&*client.run("COMMIT").tags[0], client.status), ("ROLLBACK", 'I'));
}

#[test]
fn errors_point_into_the_text_by_characters() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (price int)");
    let error = client.error("SELECT 'é';\nSELECT prise FROM s");
    assert_eq!((&*error.code, &*error.position), ("42703", "20"));
    assert!(error.hint.contains("price"), "{error}");
    assert_eq!(client.error("SELECT 1 +").position, "11");
    assert_eq!(client.error("SELECT $1::int").code, "42P02");
}

#[test]
fn notices_come_before_the_tag_unless_silenced() {
    let server = Server::start();
    let mut client = server.connect();
    assert_eq!(client.run("DROP STREAM IF EXISTS s").messages, "NCZ");
    client.run("SET client_min_messages = warning");
    assert_eq!(client.run("DROP STREAM IF EXISTS s").messages, "CZ");
    assert_eq!(client.run("COMMIT").notices[0].severity, "WARNING");
}

#[test]
fn a_write_is_seen_at_once_from_another_connection() {
    let server = Server::start();
    let (mut writer, mut reader) = (server.connect(), server.connect());
    writer.run("CREATE STREAM s (v int); CREATE MATERIALIZED VIEW n AS SELECT count(*) FROM s");
    for round in 1..=50 {
        writer.run("INSERT INTO s VALUES (1), (2), (3)");
        assert_eq!(reader.row("SELECT * FROM n"), (3 * round).to_string());
    }
}

#[test]
fn psql_gets_a_subscription_as_copy_data() {
    let server = Server::start();
    let mut psql = Client::connect(server.port(), &[("application_name", "psql")]).unwrap();
    psql.run("CREATE STREAM s (v int)");
    psql.send_query("SELECT v + 1 AS w FROM s EMIT CHANGES LIMIT 1");
    assert_eq!(psql.reply_until("d").copy_data, b"_pos\t_diff\tw\n");
    server.connect().run("INSERT INTO s VALUES (7)");
    let reply = psql.reply();
    assert!(reply.copy_data.ends_with(b"\t1\t8\n"), "{reply:?}");
    assert_eq!(reply.tags, ["COPY 1"]);
}

#[test]
fn a_malformed_message_is_an_error_and_a_malformed_frame_is_fatal() {
    let server = Server::start();
    let mut client = server.connect();
    for (body, code) in [(&b"SELECT '\xff'\0"[..], "22021"), (b"SELECT 1", "08P01"), (b"SELECT 1\0 + 1\0", "08P01")] {
        client.send('Q', body);
        assert_eq!(client.reply().code(), code);
    }
    assert_eq!(client.row("SELECT 1"), "1");
    for frame in [&b"Q\0\0\0\x03"[..], b"Q\x7f\xff\xff\xff", b"?\0\0\0\x04"] {
        let mut client = server.connect();
        client.send_bytes(frame);
        let reply = client.reply();
        assert_eq!((&*reply.messages, reply.code()), ("E", "08P01"));
    }
}

#[test]
fn damaged_messages_never_harm_the_server() {
    let server = Server::start();
    let mut random = StdRng::seed_from_u64(1);
    let messages = [
        ('P', [cstring(""), cstring("SELECT $1 + 1"), vec![0, 1, 0, 0, 0, 23]].concat()),
        ('B', b"\0\0\0\x01\0\x01\0\x01\0\0\0\x04\0\0\0\x07\0\x01\0\x01".into()),
        ('D', b"P\0".into()),
        ('E', b"\0\0\0\0\x01".into()),
        ('C', b"S\0".into()),
    ];
    let mut client = server.connect();
    for _ in 0..300 {
        let mut messages = messages.clone();
        let (_, body) = &mut messages[random.random_range(0..5)];
        let at = random.random_range(0..body.len());
        if random.random() {
            body.truncate(at)
        } else {
            body[at] = random.random()
        }
        messages.iter().for_each(|(tag, body)| client.send(*tag, body));
        client.send('S', &[]);
        let reply = client.reply();
        assert!(reply.messages.ends_with('Z') && reply.code() != "XX000", "{messages:?}: {reply:?}");
    }
}

#[test]
fn a_deep_statement_runs_or_is_called_too_complex() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (v int); INSERT INTO s VALUES (1)");
    let mut views = Vec::new();
    for depth in [30, 120, 490, 10_000] {
        let queries = [
            format!("SELECT v{} FROM s", " * v".repeat(depth)),
            format!("SELECT {}v{} FROM s", "abs(".repeat(depth), ")".repeat(depth)),
            format!("SELECT v FROM s WHERE {}v = 1", "v * 2 = 0 OR ".repeat(depth)),
            format!("SELECT {}v FROM s{}", "v FROM (SELECT ".repeat(depth), ") AS t".repeat(depth)),
            format!("SELECT max(v) FROM (SELECT v FROM s{}) AS u", " UNION ALL SELECT v FROM s".repeat(depth)),
        ];
        for (shape, query) in queries.iter().enumerate() {
            let view = format!("v{shape}_{depth}");
            for sql in [query, &format!("CREATE MATERIALIZED VIEW {view} AS {query}; SELECT * FROM {view}")] {
                let reply = client.query(sql);
                let is_refused = depth > 30 && reply.code() == "54001";
                assert!(is_refused || reply.lines() == ["1"], "{view}: {:?}", reply.error);
                views.extend((!is_refused && sql != query).then(|| view.clone()));
            }
        }
    }
    // Their plans can be read back from the log.
    server.restart(1);
    let mut client = server.connect();
    views.iter().for_each(|view| assert_eq!(client.row(&format!("SELECT * FROM {view}")), "1"));
}
