use super::Teams;
use crate::connectors::sinks::receiver::Receiver;
use crate::harness::{Client, eventually};

fn hook(from: &str, options: &str) -> String {
    format!("CREATE SINK hook FROM {from} WITH (connector = 'webhook', snapshot = true, {options})")
}

#[test]
fn nothing_is_reached_without_the_right_to_the_connector() {
    let (mut teams, receiver) = (Teams::start(), Receiver::start());
    let mut sales = teams.log_in("sales");
    sales.run("CREATE STREAM s (v int)");
    let create = hook("s", &format!("url = '{}'", receiver.url()));
    for statement in [&create, "CREATE SINK out FROM s WITH (connector = 'file', path = 'out')"] {
        assert_eq!(sales.error(statement).code, "42501", "{statement}");
        // Whatever it says, it must not try the destination.
        sales.query(&format!("EXPLAIN ANALYZE {statement}"));
    }
    assert!(receiver.checks().is_empty() && !teams.data.path().join("files/out").exists());

    teams.admin.run("GRANT USAGE ON CONNECTOR webhook TO sales");
    sales.run(&create);
    teams.admin.run("REVOKE USAGE ON CONNECTOR webhook FROM sales");
    assert_eq!(sales.error(&format!("ALTER SINK hook SET (url = '{}/other')", receiver.url())).code, "42501");
    assert_eq!(receiver.checks().len(), 1);
}

#[test]
fn a_sink_is_paused_while_its_owner_may_not_read() {
    let (mut teams, receiver) = (Teams::start(), Receiver::start());
    teams.admin.run(
        "CREATE STREAM s (v int); INSERT INTO s VALUES (1);
         GRANT SELECT ON s TO analyst; GRANT USAGE ON CONNECTOR webhook TO analyst",
    );
    teams.log_in("analyst").run(&hook("s", &format!("url = '{}'", receiver.url())));
    teams.admin.run("WAIT FOR analyst.hook");
    teams.admin.run("REVOKE SELECT ON s FROM analyst; INSERT INTO s VALUES (2)");
    let is_paused = |admin: &mut Client| {
        admin.row("SELECT status, error FROM weir.sinks") == "paused|permission denied for stream s"
    };
    eventually("it pauses", || is_paused(&mut teams.admin));
    let mut teams = teams.crashed();
    eventually("it is still paused", || is_paused(&mut teams.admin));
    assert_eq!(receiver.bodies("/"), [r#"[{"v":1}]"#]);
    teams.admin.run("GRANT SELECT ON s TO analyst");
    eventually("it goes on", || receiver.bodies("/") == [r#"[{"v":1}]"#, r#"[{"v":2}]"#]);
}

#[test]
fn a_secret_is_sent_and_changed_but_never_shown() {
    let (mut teams, receiver) = (Teams::start(), Receiver::start());
    teams.admin.run(&format!(
        "CREATE SECRET token AS 'Bearer hunter1'; CREATE SECRET address AS '{}/hunter';
         GRANT USAGE ON CONNECTOR webhook TO sales; GRANT USAGE ON SECRET address TO sales",
        receiver.url()
    ));
    let (mut sales, create) = (teams.log_in("sales"), hook("s", "url = SECRET address, authorization = SECRET token"));
    sales.run("CREATE STREAM s (v int)");
    assert_eq!(sales.error(&create).message, "permission denied for secret token");
    teams.admin.run("GRANT USAGE ON SECRET token TO sales");
    sales.run(&create);
    let sent_with = |teams: &Teams| {
        teams.log_in("sales").run("INSERT INTO s VALUES (1); WAIT FOR hook");
        receiver.requests().pop().unwrap().headers["authorization"].clone()
    };
    let sends = |teams: &Teams, token: &str| eventually(token, || sent_with(teams) == token);
    sends(&teams, "Bearer hunter1");
    teams.admin.run("ALTER SECRET token AS 'Bearer hunter2'");
    sends(&teams, "Bearer hunter2");
    let mut teams = teams.crashed();
    assert_eq!(sent_with(&teams), "Bearer hunter2");

    // The way to shut a team out: it keeps the old value, and does not get the new one.
    let changed = teams.admin.run("REVOKE USAGE ON SECRET token FROM sales; ALTER SECRET token AS 'Bearer hunter3'");
    assert!(changed.notices[0].message.contains("keeps the old value"), "{changed:?}");
    assert_eq!(sent_with(&teams), "Bearer hunter2");

    receiver.answer_with(500);
    teams.admin.run("INSERT INTO sales.s VALUES (2)");
    eventually("it fails", || teams.admin.row("SELECT error IS NOT NULL FROM weir.sinks") == "t");
    let asked =
        "SHOW CREATE SINK sales.hook; SHOW SECRETS; SHOW PRIVILEGES; SELECT * FROM weir.sinks; EXPLAIN sales.hook;
                 SELECT reloptions FROM pg_class";
    let shown = teams.admin.rows(asked).concat() + &teams.server.log();
    assert!(shown.contains("authorization = SECRET token") && !shown.contains("hunter"), "{shown}");
}
