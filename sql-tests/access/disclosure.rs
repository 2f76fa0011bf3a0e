//! All of one team's rows, errors and query text have a mark in them. Another team, which shares operators with it, reads
//! everything that it can, and must not come across the mark.

use super::Teams;
use crate::harness::Client;

const MARKS: [&str; 2] = ["hush", "424242"];

/// The paragraphs of `disclosure.sql`, without the comments.
fn script() -> Vec<Vec<String>> {
    let text =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests/access/disclosure.sql")).unwrap();
    let lines = |paragraph: &str| paragraph.lines().filter(|it| !it.starts_with("--")).map(String::from).collect();
    text.split("\n\n").map(lines).collect()
}

/// The queries whose rows, notices or error have a mark, each with its answer.
fn marked(client: &mut Client, queries: &[String]) -> Vec<(String, String)> {
    let answers = queries.iter().map(|query| {
        let reply = client.query(query);
        assert_eq!(client.status, 'I', "{query}");
        (
            query.clone(),
            format!("{:?} {} {:?} {:?}", reply.lines(), reply.copy_data.escape_ascii(), reply.notices, reply.error),
        )
    });
    answers.filter(|(_, answer)| MARKS.iter().any(|mark| answer.contains(mark))).collect()
}

#[test]
fn no_row_error_or_query_of_one_team_is_shown_to_another() {
    let (mut teams, [by_admin, by_sales, by_analyst, probes]) = (Teams::start(), script().try_into().unwrap());
    let (mut sales, mut analyst) = (teams.log_in("sales"), teams.log_in("analyst"));
    for (client, statements) in [(&mut teams.admin, by_admin), (&mut sales, by_sales), (&mut analyst, by_analyst)] {
        statements.iter().for_each(|statement| _ = client.run(statement));
    }
    let shared = "SELECT count(*) >= 3 FROM weir.operators WHERE views::text ~ 'sales' AND views::text ~ 'analyst'";
    assert_eq!(teams.admin.row(shared), "t");

    let system = "SELECT 'SELECT * FROM ' || oid::regclass FROM pg_class
                  WHERE relkind IN ('r', 'v') AND relnamespace::regnamespace::text IN ('weir', 'pg_catalog', 'information_schema')";
    let system = teams.admin.rows(system);
    assert!(marked(&mut teams.admin, &system).len() >= 10);
    assert_eq!(marked(&mut analyst, &system), []);
    // Each probe does find a mark, for a role that may see it.
    let found = Vec::from_iter(marked(&mut teams.admin, &probes).into_iter().map(|(query, _)| query));
    assert_eq!(Vec::from_iter(probes.iter().filter(|probe| !found.contains(probe))), [""; 0]);
    assert_eq!(marked(&mut analyst, &probes), []);

    let metrics = |teams: &Teams| teams.ask("analyst", "GET /metrics", "").text();
    let own = metrics(&teams);
    assert!(own.contains("analyst.") && !own.contains("sales.private") && !own.contains("\nweir_worker_"), "{own}");
    teams.admin.run("GRANT pg_monitor TO analyst");
    assert!(["sales.private", "\nweir_worker_"].iter().all(|it| metrics(&teams).contains(it)));
    assert_eq!(marked(&mut analyst, &[system, probes].concat()), []);
}
