//! `GET /subscribe/NAME`.

use serde_json::Value;

use super::{Answer, get};
use crate::harness::Server;

#[derive(Debug, Default)]
struct Event {
    kind: Option<String>,
    id: String,
    data: Vec<Value>,
}

impl Event {
    fn changes(&self) -> Vec<String> {
        self.data.iter().map(|row| format!("{} {}", row["_diff"], row["sum"])).collect()
    }
}

/// The next that has data, which is what a browser would dispatch.
fn next_event(answer: &mut Answer) -> Event {
    let mut event = Event::default();
    loop {
        match answer.line().unwrap().split_once(": ") {
            Some(("data", row)) => event.data.push(serde_json::from_str(row).unwrap()),
            Some(("id", id)) => event.id = id.into(),
            Some(("event", kind)) => event.kind = Some(kind.into()),
            Some(other) => panic!("{other:?}"),
            None if event.data.is_empty() => event = Event::default(),
            None => return event,
        }
    }
}

#[test]
fn a_client_resumes_from_its_last_event_across_a_crash() {
    let mut server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE SCHEMA a; CREATE STREAM s (v int); INSERT INTO s VALUES (1);
         CREATE MATERIALIZED VIEW a.\"To tal\" AS SELECT sum(v) FROM s",
    );
    let path = "/subscribe/a.To%20tal";
    let mut answers = [get(&server, path, &[]), get(&server, path, &[])];
    assert!(answers[0].head.contains("content-type: text/event-stream"));
    assert_eq!(answers.each_mut().map(|it| next_event(it).changes()), [["1 1"], ["1 1"]]);
    client.run("INSERT INTO s VALUES (2)");
    let [last, other] = answers.each_mut().map(next_event);
    assert_eq!([last.changes(), other.changes()], [["-1 1", "1 3"]; 2]);

    client.run("INSERT INTO s VALUES (4)");
    server.restart(1);
    // A browser asks for the same address again, so the header has to win.
    for (options, headers) in
        [("?snapshot=true".into(), vec![("Last-Event-ID", &*last.id)]), (format!("?after={}", last.id), vec![])]
    {
        assert_eq!(next_event(&mut get(&server, &format!("{path}{options}"), &headers)).changes(), ["-1 3", "1 7"]);
    }
    let mut changes_only = get(&server, &format!("{path}?snapshot=false"), &[]);
    server.connect().run("INSERT INTO s VALUES (8)");
    assert_eq!(next_event(&mut changes_only).changes(), ["-1 7", "1 15"]);
}

#[test]
fn a_commit_of_any_size_is_one_event_and_a_failure_is_told() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (n int, v text)");
    let mut answer = get(&server, "/subscribe/s", &[]);
    client.run("INSERT INTO s SELECT n, e'\\n\\nid: 1\\r' FROM generate_series(1, 20000) n");
    let event = next_event(&mut answer);
    assert_eq!((event.data.len(), event.data[0]["v"].as_str()), (20_000, Some("\n\nid: 1\r")));

    client.run("DROP STREAM s");
    let failure = next_event(&mut answer);
    assert_eq!((failure.kind.as_deref(), failure.data[0]["code"].as_str()), (Some("failure"), Some("42P01")));
    assert_eq!(answer.line(), None);
}

#[test]
fn what_cannot_be_followed_is_refused() {
    let server = Server::start();
    server.connect().run(
        "CREATE TABLE t (n int); CREATE SUBSCRIPTION named ON t; CREATE TABLE brief (n int) WITH (history = '1 kB')",
    );
    for _ in 0..3 {
        server.connect().run("INSERT INTO brief SELECT * FROM generate_series(1, 1000)");
    }
    for (path, id, status) in [
        ("t", "soon", 400),
        ("t", "1000000", 400),
        ("t?snapshot=true&after=1", "", 400),
        ("t?snapshots=false", "", 400),
        ("brief", "1", 410),
        ("named", "", 400),
        ("t%22%3B%20DROP%20TABLE%20%22t", "", 404),
    ] {
        assert_eq!(get(&server, &format!("/subscribe/{path}"), &[("Last-Event-ID", id)]).status, status, "{path} {id}");
    }
}
