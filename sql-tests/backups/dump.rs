//! What `weir dump` prints makes the same definitions again.

use std::collections::BTreeSet;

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

#[test]
fn roles_owners_and_grants_are_made_again_without_passwords_or_secrets() {
    let (original, copy) = (Server::start(), Server::start());
    original.connect().run(
        r#"CREATE ROLE "Sales team" CREATEROLE PASSWORD 'hunter2' VALID UNTIL '2900-01-01 10:00+02';
           CREATE ROLE analyst NOINHERIT; CREATE ROLE readers ADMIN analyst; CREATE ROLE "user" SUPERUSER;
           GRANT pg_monitor TO readers; GRANT CREATE ON DATABASE weir TO readers; REVOKE CONNECT ON DATABASE weir FROM PUBLIC;
           REVOKE USAGE ON SCHEMA public FROM PUBLIC; GRANT USAGE ON CONNECTOR webhook TO "Sales team";
           CREATE SCHEMA sales AUTHORIZATION "Sales team"; SET ROLE "Sales team"; SET search_path = sales;
           CREATE STREAM s (n int); CREATE FUNCTION "F"(n int, t text) RETURNS int RETURN n; CREATE SECRET token AS 'hunter2';
           CREATE SINK hook FROM s WITH (connector = 'webhook', url = 'http://127.0.0.1:0', snapshot = true, check = false,
                                         authorization = SECRET token);
           ALTER DEFAULT PRIVILEGES IN SCHEMA sales GRANT SELECT ON TABLES TO readers;
           ALTER DEFAULT PRIVILEGES REVOKE EXECUTE ON FUNCTIONS FROM PUBLIC;
           CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s; CREATE SUBSCRIPTION queue ON s;
           REVOKE EXECUTE ON FUNCTION "F" FROM PUBLIC; REVOKE TRUNCATE ON s FROM "Sales team";
           GRANT USAGE ON SECRET token TO readers; GRANT SELECT ON SUBSCRIPTION queue TO readers;
           GRANT INSERT, SELECT ON s TO analyst; GRANT SELECT ON s TO analyst WITH GRANT OPTION; RESET ROLE;
           GRANT SELECT ON s TO readers GRANTED BY analyst;
           ALTER MATERIALIZED VIEW total OWNER TO pg_checkpoint"#,
    );
    let script = copy_to(&copy, &original);
    assert!(!script.contains("hunter") && !script.contains("SCRAM"), "{script}");
    for query in [
        "SELECT rolname, rolsuper, rolinherit, rolcreaterole, rolvaliduntil FROM pg_roles",
        "SELECT roleid::regrole, member::regrole, admin_option FROM pg_auth_members",
        "SELECT defaclrole::regrole, defaclnamespace::regnamespace, defaclacl FROM pg_default_acl",
        "SELECT name, status FROM weir.views",
        "SHOW PRIVILEGES",
    ] {
        // The grants on one object may come in another order.
        let parts = |line: &String| BTreeSet::from_iter(line.split([',', '|']).map(|it| it.trim().to_owned()));
        let [expected, found] =
            [&original, &copy].map(|it| Vec::from_iter(it.connect().sorted(query).iter().map(parts)));
        assert!(!expected.is_empty());
        assert_eq!(found, expected, "{query}");
    }
}
