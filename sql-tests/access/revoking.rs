//! A right that is taken away is gone at once, also for what is running or prepared.

use super::Teams;
use crate::harness::Client;
use crate::protocol::Extended;

/// `analyst` may read each of these, as a member of `readers`.
fn shared() -> (Teams, Client) {
    let mut teams = Teams::start();
    teams.admin.run("CREATE ROLE readers; GRANT readers TO analyst");
    let mut sales = teams.log_in("sales");
    sales.run(
        "CREATE STREAM orders (v int); INSERT INTO orders VALUES (1);
         CREATE VIEW plain AS SELECT v FROM orders; CREATE MATERIALIZED VIEW kept AS SELECT max(v) AS v FROM orders;
         CREATE SUBSCRIPTION queue ON orders;
         GRANT USAGE ON SCHEMA sales TO readers; GRANT SELECT ON orders, plain, kept, queue TO readers",
    );
    (teams, sales)
}

#[test]
fn a_running_subscription_ends_before_the_next_row() {
    let (mut teams, mut sales) = shared();
    teams.log_in("analyst").run(
        "CREATE VIEW own_plain AS SELECT v FROM sales.orders; CREATE MATERIALIZED VIEW own AS SELECT v FROM sales.orders;
         CREATE MATERIALIZED VIEW above AS SELECT max(v) FROM own",
    );
    let on = |relation: &str| format!("REVOKE SELECT ON sales.{relation} FROM readers");
    for (subscription, revoke) in [
        ("SUBSCRIBE sales.orders", on("orders")),
        ("SUBSCRIBE sales.plain", on("plain")),
        ("SUBSCRIBE sales.kept", on("kept")),
        ("SUBSCRIBE sales.queue", on("queue")),
        ("COPY (SUBSCRIBE sales.kept) TO STDOUT", on("kept")),
        ("SELECT max(v) FROM sales.orders EMIT CHANGES", on("orders")),
        ("SUBSCRIBE own_plain", on("orders")),
        ("SUBSCRIBE above", on("orders")),
        ("SUBSCRIBE sales.kept", "REVOKE readers FROM analyst".into()),
        ("SUBSCRIBE sales.kept", "ALTER ROLE analyst NOINHERIT".into()),
        ("SET ROLE readers; SUBSCRIBE sales.kept", "REVOKE readers FROM analyst".into()),
        ("SUBSCRIBE sales.kept", "REVOKE USAGE ON SCHEMA sales FROM readers".into()),
        ("SUBSCRIBE sales.kept", "DROP OWNED BY readers".into()),
    ] {
        let mut analyst = teams.log_in("analyst");
        analyst.send_query(subscription);
        assert_eq!(analyst.reply_until("Dd").code(), "", "{subscription}");
        let unseen = sales.row("SELECT max(v) + 1000 FROM orders");
        teams.admin.run(&format!("{revoke}; INSERT INTO sales.orders VALUES ({unseen})"));
        let rest = analyst.reply();
        assert_eq!(rest.code(), "42501", "{subscription}; {revoke}");
        let rows = rest.lines().concat() + &String::from_utf8_lossy(&rest.copy_data);
        assert!(!rows.contains(&unseen), "{subscription}; {revoke}: {rows}");
        teams.admin.run(
            "GRANT readers TO analyst; ALTER ROLE analyst INHERIT; GRANT USAGE ON SCHEMA sales TO readers;
             GRANT SELECT ON sales.orders, sales.plain, sales.kept, sales.queue TO readers",
        );
    }
}

#[test]
fn a_quiet_subscription_ends_too_and_only_by_a_revoke_that_commits() {
    let (teams, mut sales) = shared();
    let mut analyst = teams.log_in("analyst");
    analyst.send_query("SUBSCRIBE sales.orders");
    analyst.reply_until("D");
    sales.run("BEGIN; REVOKE SELECT ON orders FROM readers; ROLLBACK");
    sales.run("REVOKE SELECT ON kept FROM readers; INSERT INTO orders VALUES (2)");
    assert!(analyst.reply_until("D").lines()[0].ends_with("|1|2"));
    sales.run("REVOKE SELECT ON orders FROM readers");
    assert_eq!(analyst.reply().error.unwrap().message, "permission denied for stream orders");
}

#[test]
fn cursors_portals_and_prepared_statements_are_checked_again() {
    let (teams, mut sales) = shared();
    sales.run("CREATE TABLE t (k int PRIMARY KEY); INSERT INTO t VALUES (1); GRANT SELECT, INSERT ON t TO readers");
    let (mut analyst, mut suspended) = (teams.log_in("analyst"), teams.log_in("analyst"));
    analyst.run("DECLARE live CURSOR FOR SUBSCRIBE sales.t; DECLARE held CURSOR WITH HOLD FOR SELECT * FROM sales.t");
    analyst.parse("find", "SELECT k FROM sales.t WHERE k = $1", &[]);
    analyst.parse("add", "INSERT INTO sales.t VALUES ($1)", &[]);
    let run = |client: &mut Client, name, value| {
        client.bind("", name, &[value]);
        client.execute("", 0);
        client.sync().code().to_owned()
    };
    assert_eq!([run(&mut analyst, "find", "1"), run(&mut analyst, "add", "2")], ["", ""]);
    suspended.run("BEGIN");
    suspended.parse("", "SUBSCRIBE sales.t", &[]);
    suspended.bind("portal", "", &[]);
    suspended.execute("portal", 2);
    assert_eq!(suspended.sync().rows.len(), 2);

    sales.run("REVOKE ALL ON t FROM readers; INSERT INTO t VALUES (3)");
    assert_eq!([run(&mut analyst, "find", "1"), run(&mut analyst, "add", "4")], ["42501", "42501"]);
    assert_eq!([analyst.error("FETCH live").code, analyst.error("FETCH held").code], ["42501", "42501"]);
    suspended.execute("portal", 1);
    assert_eq!(suspended.sync().code(), "42501");
    sales.run("GRANT SELECT ON t TO readers");
    assert_eq!(run(&mut analyst, "find", "1"), "");
}

#[test]
fn http_has_the_same_checks() {
    let (teams, mut sales) = shared();
    sales.run("CREATE TABLE t (k int PRIMARY KEY); GRANT INSERT ON t TO readers");
    assert!(teams.ask("analyst", "POST /sql", "SELECT current_user FROM sales.kept").text().contains("analyst"));
    assert!(teams.ask("analyst", "POST /sql", "SELECT * FROM sales.t").text().contains("42501"));
    assert_eq!(teams.ask("analyst", "GET /subscribe/sales.t", "").status, 403);
    let posted = |relation: &str| teams.ask("analyst", &format!("POST /ingest/sales.{relation}"), r#"{"k": 1}"#).status;
    // A record may replace a row of the table.
    assert_eq!([posted("orders"), posted("t")], [403, 403]);
    sales.run("GRANT INSERT ON orders TO readers; GRANT UPDATE ON t TO readers");
    assert_eq!([posted("orders"), posted("t")], [200, 200]);

    let events = teams.ask("analyst", "GET /subscribe/sales.kept", "");
    let live = teams.ask("analyst", "POST /sql?live=true", "SELECT max(v) FROM sales.orders");
    let mut answers = [events, live];
    answers.iter_mut().for_each(|answer| assert!(answer.line().is_some() && answer.status == 200));
    sales.run("REVOKE SELECT ON orders, kept FROM readers; INSERT INTO orders VALUES (777777)");
    for rest in answers.map(|answer| answer.text()) {
        assert!(rest.contains("42501") && !rest.contains("777777"), "{rest}");
    }
}
