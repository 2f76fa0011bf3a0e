//! Roles and grants, beside PostgreSQL's, and as psql shows them.

use std::collections::BTreeSet;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::access::{Teams, password_of};
use crate::harness::{Client, Postgres, Server, printed_by, tool};

/// The last command tag, the rows, and the SQLSTATEs of the notices and of the error.
fn outcome(client: &mut Client, sql: &str) -> String {
    let reply = client.query(sql);
    // PostgreSQL repeats a warning for each column.
    let notices = BTreeSet::from_iter(reply.notices.iter().map(|notice| &notice.code));
    let tag = reply.tags.last().filter(|_| reply.error.is_none());
    format!("{tag:?} {:?} {notices:?} {}", reply.lines(), reply.code())
}

#[test]
fn every_line_does_what_it_does_in_postgres() {
    let (weir, postgres) = (Server::start(), Postgres::start());
    let (mut ours, mut theirs) = (weir.connect(), postgres.connect());
    let script = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests/peers/access.sql")).unwrap();
    let differences = script.lines().filter(|line| !line.is_empty() && !line.starts_with("--")).filter_map(|sql| {
        let (got, expected) = (outcome(&mut ours, sql), outcome(&mut theirs, sql));
        (got != expected).then(|| format!("{sql}\n  Weir:       {got}\n  PostgreSQL: {expected}\n"))
    });
    let differences = String::from_iter(differences);
    assert!(differences.is_empty(), "{differences}");

    let commands = [r"\du a*|r*", r"\dp", r"\dp shop.*", r"\ddp", r"\dn shop", r"\dt shop.*"];
    let shown = |port| printed_by(tool("psql", port).args(commands.iter().flat_map(|command| ["-c", command])));
    let (got, expected) = (shown(weir.port()), shown(postgres.port()));
    assert!(got == expected && got.contains("analyst=r"), "{got}\n{expected}");
}

const ROLES: [&str; 4] = ["a", "b", "c", "d"];

/// A role is only ever a member of one that comes before it, and of one only, so no choice of a grantor is a tie.
fn random_change(random: &mut StdRng) -> String {
    let (choice, member) = (random.random_range(0..20), random.random_range(1..ROLES.len()));
    let mut any = |words: &[&'static str]| *words.choose(random).unwrap();
    let (actor, role, grantee) =
        (any(&["a", "b", "c", "d", "weir"]), any(&ROLES), any(&["a", "b", "c", "d", "PUBLIC"]));
    let what =
        format!("{} ON {}", any(&["SELECT", "SELECT", "INSERT", "SELECT, INSERT", "ALL"]), any(&["t", "t", "v"]));
    let (group, member) = (ROLES[member - 1], ROLES[member]);
    let statement = match choice {
        0..3 => format!("GRANT {what} TO {grantee}"),
        3..9 => format!("GRANT {what} TO {role} WITH GRANT OPTION"),
        9..15 => format!("REVOKE {} {what} FROM {grantee} {}", any(&["", "GRANT OPTION FOR"]), any(&["", "CASCADE"])),
        15 => format!("GRANT {group} TO {member} {}", any(&["", "WITH ADMIN OPTION"])),
        16 => format!("RESET ROLE; REVOKE {} {group} FROM {member}", any(&["", "", "ADMIN OPTION FOR"])),
        17 => format!("ALTER ROLE {role} {}", any(&["INHERIT", "NOINHERIT"])),
        _ => format!("ALTER {} OWNER TO {role}", any(&["TABLE t", "VIEW v"])),
    };
    format!("SET ROLE {actor}; {statement}")
}

#[test]
fn random_grants_come_to_what_they_do_in_postgres() {
    let (weir, postgres) = (Server::start(), Postgres::start());
    let (mut ours, mut theirs, mut random) = (weir.connect(), postgres.connect(), StdRng::seed_from_u64(1));
    theirs.run("SET synchronous_commit = off");
    let mut compare = |sql: &str| {
        let got = outcome(&mut ours, sql);
        assert_eq!(got, outcome(&mut theirs, sql), "{sql}");
        got
    };
    ROLES.iter().for_each(|role| _ = compare(&format!("CREATE ROLE {role}; GRANT CREATE ON SCHEMA public TO {role}")));
    compare("SET ROLE a; CREATE TABLE t (n int); CREATE VIEW v AS SELECT n FROM t");
    let mut reads = [0; 2];
    for _ in 0..600 {
        let change = random_change(&mut random);
        println!("{change}");
        compare(&change);
        compare("SELECT relname, relowner::regrole, relacl::text FROM pg_class WHERE relname IN ('t', 'v') ORDER BY 1");
        let (role, relation) = (ROLES.choose(&mut random).unwrap(), ["t", "v"].choose(&mut random).unwrap());
        reads[usize::from(compare(&format!("SET ROLE {role}; SELECT * FROM {relation}")).ends_with("42501"))] += 1;
    }
    assert!(reads.iter().all(|count| *count > 10), "{reads:?}");
}

#[test]
fn psql_logs_in_and_changes_its_password() {
    let teams = Teams::start();
    let psql = |password: &str| {
        let mut psql = tool("psql", teams.server.port());
        psql.env("PGUSER", "analyst").env("PGPASSWORD", password).arg("-At");
        psql
    };
    // Without a terminal, it reads the new password from its input.
    let typed = teams.server.working_directory().join("typed");
    std::fs::write(&typed, "new one\nnew one\n").unwrap();
    let (usual, mut detached) = (psql(&password_of("analyst")), std::process::Command::new("setsid"));
    detached.arg("--wait").arg(usual.get_program()).envs(usual.get_envs().filter_map(|(name, it)| Some((name, it?))));
    printed_by(detached.args(["-c", r"\password"]).stdin(std::fs::File::open(typed).unwrap()));

    assert_eq!(printed_by(psql("new one").args(["-c", "SELECT current_user"])), "analyst\n");
    let refusal = psql(&password_of("analyst")).args(["-c", "SELECT 1"]).output().unwrap().stderr;
    assert!(String::from_utf8_lossy(&refusal).contains("password authentication failed for user \"analyst\""));
}
