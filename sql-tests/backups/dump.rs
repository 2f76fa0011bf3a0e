//! What `weir dump` prints makes the same definitions again.

use super::{of_server, serve, succeeds};
use crate::formats::script;
use crate::harness::{Server, weir};

/// Runs one server's dump on an empty one, whose dump is then the same.
fn copy_to(copy: &Server, original: &Server) -> String {
    let script = succeeds(&mut of_server("dump", original));
    copy.connect().run(&format!("SET TIME ZONE 'Asia/Tokyo'; SET search_path = elsewhere; {script}"));
    assert_eq!(succeeds(&mut of_server("dump", copy)), script);
    script
}

#[test]
fn every_kind_of_definition_is_made_again() {
    let data = script::make(&mut weir("serve")).unpack();
    let (original, copy) = (serve(data.path()), Server::start());
    std::fs::write(copy.data().join("files/in.csv"), "").unwrap();
    copy_to(&copy, &original);
    let relations = ["STREAMS", "TABLES", "VIEWS", "MATERIALIZED VIEWS", "SINKS", "SUBSCRIPTIONS"];
    for listing in relations.into_iter().chain(["FUNCTIONS", "SECRETS"]) {
        let [expected, found] = [&original, &copy].map(|it| it.connect().sorted(&format!("SHOW {listing}")));
        assert!(!expected.is_empty() && found == expected, "{listing}");
    }
    // Its source was not read before the view was there.
    assert_eq!(copy.connect().row("WAIT FOR passing; SELECT * FROM passed"), "50|1275");
}

#[test]
fn names_order_and_time_zones_keep_their_meaning() {
    let (original, copy) = (Server::start(), Server::start());
    let mut client = original.connect();
    for statement in [
        r#"CREATE SCHEMA "a; b"; CREATE SCHEMA empty; SET search_path = "a; b"; SET TIME ZONE 'America/New_York'"#,
        "CREATE TABLE t (ts timestamptz DEFAULT '2024-01-01 23:00', note text DEFAULT 'it''s; -- so')",
        "CREATE VIEW early AS SELECT 1 AS n; SET TIME ZONE 5.5",
        "CREATE FUNCTION day_of(ts timestamptz) RETURNS text RETURN ts::text",
        "CREATE MATERIALIZED VIEW shown AS SELECT ts::text AS a, day_of(ts) AS b, note FROM t -- a comment",
        "CREATE OR REPLACE VIEW early AS SELECT count(*)::int AS n FROM shown",
        "ALTER TABLE t RENAME TO \"T\"; DROP SCHEMA public",
    ] {
        client.run(statement);
    }
    copy_to(&copy, &original);
    for server in [&original, &copy] {
        let mut client = server.connect();
        client.run(r#"SET search_path = "a; b"; INSERT INTO "T" DEFAULT VALUES; CREATE TABLE empty.t (n int)"#);
        let time = "2024-01-02 09:30:00+05:30";
        assert_eq!(client.row("SELECT * FROM shown, early"), format!("{time}|{time}|it's; -- so|1"));
    }
}

#[test]
fn a_secret_is_not_printed() {
    let server = Server::start();
    server.connect().run(
        "CREATE STREAM s (n int); CREATE SINK hook FROM s
         WITH (connector = 'webhook', url = 'http://127.0.0.1:0/hunter2', authorization = 'hunter2', snapshot = true, check = false)",
    );
    let output = of_server("dump", &server).output().unwrap();
    let [script, warning] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    assert!(script.contains("CREATE SINK hook") && !script.contains("hunter2"), "{script}");
    assert!(warning.contains("secrets are shown as ********"), "{warning}");
}
