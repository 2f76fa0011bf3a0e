//! `POST /sql`, and the graph that the console draws from `weir.operators`.

use serde_json::{Value, json};

use super::{Answer, ask};
use crate::harness::{Server, eventually};

fn post(server: &Server, options: &str, sql: &str) -> Answer {
    ask(&server.http_address(), &format!("POST /sql{options}"), &[], sql.as_bytes())
}

fn messages(mut answer: Answer) -> impl Iterator<Item = Value> {
    let lines = std::iter::from_fn(move || answer.line()).filter(|line| !line.is_empty());
    lines.map(|line| serde_json::from_str(&line).unwrap())
}

fn run(server: &Server, options: &str, sql: &str) -> Vec<Value> {
    messages(post(server, options, sql)).collect()
}

#[test]
fn statements_give_columns_rows_notices_and_tags() {
    let server = Server::start();
    let script = "CREATE TABLE t (n bigint, s text, a int[]); DROP TABLE IF EXISTS u;
                  INSERT INTO t VALUES (9007199254740993, e'\"\\n', ARRAY[1, NULL]), (1, NULL, NULL)";
    let said = run(&server, "", script);
    assert_eq!(said[0], json!({"tag": "CREATE TABLE"}));
    assert!(said[1]["notice"].as_str().unwrap().contains("does not exist"));
    assert_eq!(said[2..], [json!({"tag": "DROP TABLE"}), json!({"tag": "INSERT 0 2"})]);
    assert_eq!(run(&server, "", "SET client_min_messages = warning; DROP TABLE IF EXISTS u").len(), 2);

    let columns =
        json!([{"name": "n", "type": "bigint"}, {"name": "s", "type": "text"}, {"name": "a", "type": "integer[]"}]);
    let query = "SELECT * FROM t ORDER BY n DESC";
    let rows = json!([[9007199254740993_i64, "\"\n", [1, null]], [1, null, null]]);
    assert_eq!(
        run(&server, "", query),
        [json!({"columns": columns}), json!({"rows": rows}), json!({"tag": "SELECT 2"})]
    );
    assert_eq!(
        run(&server, "?text=true&rows_max=1", query)[1..],
        [json!({"rows": [["9007199254740993", "\"\n", "{1,NULL}"]]}), json!({"tag": "SELECT 1", "truncated": true})]
    );
    assert_eq!(run(&server, "?rows_max=2", query)[2], json!({"tag": "SELECT 2"}));
}

#[test]
fn a_request_that_fails_commits_nothing() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int)");
    for (rest, code) in [
        ("SELECT 1 / (n - 1) FROM t", "22012"),
        ("BEGIN", "25001"),
        ("COPY t FROM STDIN", "0A000"),
        ("SELECT $1::int", "0A000"),
        ("SELEC", "42601"),
        ("SELECT '\0'", "22021"),
    ] {
        let said = run(&server, "", &format!("INSERT INTO t VALUES (1);\n{rest}"));
        assert_eq!(said.last().unwrap()["code"], code, "{rest}");
    }
    assert_eq!(run(&server, "?live=true", "INSERT INTO t VALUES (1); SELECT m FROM t")[1]["code"], "42703");
    assert_eq!(client.row("SELECT count(*) FROM t"), "0");

    let error = &run(&server, "", "SELECT\n  m FROM t")[0];
    assert_eq!([&error["line"], &error["column"]], [2, 3]);
    assert_eq!(run(&server, "", "SET statement_timeout = 50; SUBSCRIBE t").last().unwrap()["code"], "57014");
    assert_eq!([post(&server, "?lve=true", "SELECT 1").status, post(&server, "", "SELEC").status], [400, 400]);
}

#[test]
fn a_live_query_follows_its_result_until_the_client_goes() {
    let server = Server::start();
    let mut client = server.connect();
    let script = "CREATE STREAM s (k text); INSERT INTO s VALUES ('a');
                  SELECT k, count(*) FROM s GROUP BY k ORDER BY count(*) DESC, K NULLS FIRST";
    let mut said = messages(post(&server, "?live=true", script));
    let key =
        |column: usize, descending: bool| json!({"column": column, "descending": descending, "nulls_first": true});
    let head = said.find(|it| it.get("columns").is_some()).unwrap();
    assert_eq!(head["live"], json!({"order": [key(1, true), key(0, false)]}), "{head}");

    let rows = said.flat_map(|it| it["rows"].as_array().cloned().unwrap_or_default());
    let mut changes = rows.filter(|row| row[1] != 0).map(|row| format!("{} {} {}", row[1], row[2], row[3]));
    assert_eq!(changes.next().unwrap(), "1 \"a\" 1");
    client.run("INSERT INTO s VALUES ('a')");
    assert_eq!(Vec::from_iter(changes.take(2)), ["-1 \"a\" 1", "1 \"a\" 2"]);
    eventually("the query has ended", || client.row("SELECT count(*) FROM weir.operators") == "0");

    for query in ["SELECT * FROM weir.streams", "SELECT k FROM s ORDER BY length(k)", "SELECT random() FROM s"] {
        let said = run(&server, "?live=true", query);
        assert!(said[0]["not_live"].is_string() && said.last().unwrap()["tag"].is_string(), "{said:?}");
    }
}

#[test]
fn a_client_that_goes_cancels_its_statement() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (k text)");
    let mut said = messages(post(&server, "", "SUBSCRIBE s"));
    assert_eq!(said.next().unwrap()["subscription"], true);
    assert_eq!(client.row("SELECT count(*) FROM weir.subscriptions"), "1");
    drop(said);
    eventually("it has ended", || client.row("SELECT count(*) FROM weir.subscriptions") == "0");
}

#[test]
fn operators_name_their_inputs_and_outputs_through_every_kind_of_sharing() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE STREAM s (k int, v text); CREATE TABLE t (k int PRIMARY KEY, w int)");
    let sheds = "WITH (latency_target = '1 s', shed = 'tuples')";
    for n in 0..12 {
        client.run(&format!(
            "CREATE MATERIALIZED VIEW counted{n} AS SELECT count(*) FROM s WHERE k > {n};
             CREATE MATERIALIZED VIEW picked{n} AS SELECT v FROM s WHERE k = {n};
             CREATE MATERIALIZED VIEW joined{n} AS SELECT w + {n} AS w FROM s JOIN t USING (k);
             CREATE MATERIALIZED VIEW sampled{n} {sheds} AS SELECT k FROM s WHERE regexp_replace(v, 'a+', '') ~ 'b+c'"
        ));
    }
    let kinds = client.rows("SELECT DISTINCT kind FROM weir.operators");
    for kind in ["shared combine", "predicate index", "shared sample", "join"] {
        assert!(kinds.contains(&kind.into()), "{kinds:?}");
    }
    // Going back from a view's output finds just the operators that say they work for it. A fan has its own scan.
    let reached = client.sorted(
        "WITH RECURSIVE edges AS (SELECT id, input FROM weir.operators, unnest(inputs) AS input),
         reached AS (SELECT name, id FROM weir.operators, unnest(output_of) AS name
                     UNION SELECT name, input FROM reached JOIN edges USING (id))
         SELECT DISTINCT name, coalesce(scans, id::text) FROM reached JOIN weir.operators USING (id)",
    );
    assert_eq!(
        reached,
        client.sorted("SELECT DISTINCT name, coalesce(scans, id::text) FROM weir.operators, unnest(views) AS name")
    );
    assert_eq!(client.sorted("SELECT DISTINCT scans FROM weir.operators WHERE cardinality(inputs) = 0"), ["s", "t"]);
}
