use std::os::unix::fs::PermissionsExt;

use super::{Teams, password_of};
use crate::formats::{Fixture, read_files};
use crate::harness::{Client, Server, weir};

/// What each port says to `role` and its usual password: an SQLSTATE or nothing, and a status.
fn tried(teams: &Teams, role: &str) -> (String, u16) {
    let refusal = Client::log_in(teams.server.port(), role, &password_of(role), &[]).err();
    (refusal.map(|it| it.code).unwrap_or_default(), teams.ask(role, "POST /sql", "SELECT 1").status)
}

#[test]
fn both_ports_follow_each_change_of_a_role() {
    let mut teams = Teams::start();
    let usual = format!("ALTER ROLE analyst PASSWORD '{}'", password_of("analyst"));
    let verifier = postgres_protocol::password::scram_sha_256(password_of("analyst").as_bytes());
    for (change, code) in [
        ("SELECT 1", ""),
        ("ALTER ROLE analyst PASSWORD 'another'", "28P01"),
        (&usual, ""),
        ("ALTER ROLE analyst PASSWORD NULL", "28P01"),
        (&format!("ALTER ROLE analyst PASSWORD '{verifier}'"), ""),
        ("ALTER ROLE analyst VALID UNTIL '2001-01-01'", "28P01"),
        ("ALTER ROLE analyst VALID UNTIL '2999-01-01'", ""),
        ("ALTER ROLE analyst NOLOGIN", "28000"),
        ("ALTER ROLE analyst LOGIN VALID UNTIL 'infinity'", ""),
        ("REVOKE CONNECT ON DATABASE weir FROM PUBLIC", "42501"),
        ("GRANT CONNECT ON DATABASE weir TO analyst", ""),
        ("BEGIN; DROP OWNED BY analyst; DROP ROLE analyst; ROLLBACK", ""),
        ("DROP OWNED BY analyst; DROP ROLE analyst", "28P01"),
    ] {
        teams.admin.run(change);
        assert_eq!(tried(&teams, "analyst"), (code.into(), if code.is_empty() { 200 } else { 401 }), "{change}");
    }
}

#[test]
fn a_wrong_name_is_told_the_same_as_a_wrong_password() {
    let teams = Teams::start();
    let told = |user| {
        let refusal = Client::log_in(teams.server.port(), user, &password_of("weir"), &[]).err().unwrap();
        refusal.to_string().replace(user, "…")
    };
    assert_eq!([told("nobody"), told("pg_monitor")], [told("analyst"), told("analyst")]);
}

#[test]
fn a_client_starts_only_in_a_role_that_it_may_take() {
    let mut teams = Teams::start();
    teams.admin.run("CREATE ROLE readers; GRANT readers TO analyst");
    let start = |setting| Client::log_in(teams.server.port(), "analyst", &password_of("analyst"), &[setting]);
    for setting in [("role", "weir"), ("session_authorization", "weir"), ("options", "-c role=sales")] {
        assert_eq!(start(setting).err().unwrap().code, "42501", "{setting:?}");
    }
    let mut client = start(("role", "readers")).unwrap();
    assert_eq!(client.parameters["is_superuser"], "off");
    assert_eq!(client.row("SELECT session_user, current_user"), "analyst|readers");
    for statement in [
        "SET SESSION AUTHORIZATION weir",
        "SELECT set_config('session_authorization', 'weir', false)",
        "SELECT set_config('role', 'sales', true)",
        "DISCARD ALL; RESET ALL; RESET SESSION AUTHORIZATION; CREATE ROLE another",
    ] {
        assert_eq!(client.error(statement).code, "42501", "{statement}");
    }
}

#[test]
fn a_session_whose_role_is_dropped_has_no_rights() {
    let mut teams = Teams::start();
    teams.admin.run("CREATE TABLE open (n int); GRANT SELECT ON open TO PUBLIC");
    let mut analyst = teams.log_in("analyst");
    analyst.run("SELECT * FROM public.open");
    teams.admin.run("DROP OWNED BY analyst; DROP ROLE analyst; CREATE ROLE analyst SUPERUSER");
    assert_eq!(analyst.error("SELECT * FROM public.open").code, "42501");
    assert_eq!(analyst.error("SET ROLE analyst").code, "42501");
}

#[test]
fn a_password_outlasts_a_crash_and_is_not_kept() {
    let mut teams = Teams::start();
    teams.admin.run("CHECKPOINT");
    teams.log_in("sales").run("ALTER ROLE sales PASSWORD 'hunter2'");
    assert!(!teams.admin.error("ALTER ROLE sales PASSWORD hunter2").to_string().contains("hunter"));
    let log = teams.server.log();
    let teams = teams.crashed();
    assert_eq!(tried(&teams, "analyst"), (String::new(), 200));
    Client::log_in(teams.server.port(), "sales", "hunter2", &[]).unwrap();
    let kept = [Vec::from_iter(read_files(teams.data.path()).into_values()).concat(), log.into_bytes()].concat();
    let has = |text: &str| memchr::memmem::find(&kept, text.as_bytes()).is_some();
    assert!(has("analyst") && !has("hunter2") && !has("pässword"));
}

#[test]
fn the_data_directory_is_private_even_if_it_was_not() {
    let data = Fixture::load(5).unpack();
    let pattern = format!("{}/**/*", glob::Pattern::escape(data.path().to_str().unwrap()));
    let paths = || glob::glob(&pattern).unwrap().flatten().chain([data.path().to_owned()]);
    paths().for_each(|path| std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap());
    let mut server = Server::launch(weir("serve").arg("--data").arg(data.path()));
    server.connect().run("INSERT INTO posted VALUES (5); WAIT FOR written; CHECKPOINT");
    server.terminate();
    let open = paths().filter(|path| path.metadata().unwrap().permissions().mode() & 0o077 != 0);
    assert_eq!(Vec::from_iter(open), [] as [std::path::PathBuf; 0]);
}
