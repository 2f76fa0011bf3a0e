use super::super::peer::{assert_has, await_status};
use super::{Setup, TYPED, typed_rows};

impl Setup {
    /// Into the table of its name.
    fn sink(&mut self, name: &str, what: &str, options: &str) {
        self.here.run(&format!("CREATE SINK {name} {what} {}", self.with(name, options)));
    }

    fn delivered(&mut self, name: &str) -> Vec<String> {
        self.here.run(&format!("WAIT FOR {name}"));
        self.there.sorted(&format!("SELECT * FROM {name}"))
    }
}

#[test]
fn every_type_arrives_in_every_mode() {
    let names = ["appended", "upserted", "complete"];
    let mut it = Setup::new(&String::from_iter(names.map(|name| format!("CREATE TABLE {name} ({TYPED});"))));
    it.here.run(&format!("CREATE STREAM s ({}); CREATE TABLE t ({TYPED})", TYPED.replace("PRIMARY KEY", "")));
    it.here.run(&format!("INSERT INTO t VALUES {0}; INSERT INTO s VALUES {0}", typed_rows(1)));
    it.sink("appended", "FROM s", "");
    it.sink("upserted", "FROM t", ", key = 'id'");
    it.sink("complete", "FROM t", ", mode = 'complete'");
    names.iter().for_each(|name| assert_eq!(it.delivered(name), it.here.sorted("SELECT * FROM t")));
    for statement in ["UPDATE t SET s = 1, t = 'new' WHERE id < 3", "DELETE FROM t WHERE id = 2", "DELETE FROM t"] {
        it.here.run(statement);
        names[1..].iter().for_each(|name| assert_eq!(it.delivered(name), it.here.sorted("SELECT * FROM t")));
    }
}

#[test]
fn ranks_that_swap_in_one_commit_end_swapped() {
    let mut it = Setup::new("CREATE TABLE top (rank int PRIMARY KEY, name char(1), note text DEFAULT 'theirs')");
    it.there.run("CREATE TABLE changes (_diff int, name text)");
    it.here.run("CREATE TABLE t (name text PRIMARY KEY, score int); INSERT INTO t VALUES ('a', 2), ('b', 1)");
    it.sink("top", "AS SELECT rank, name FROM (SELECT name, row_number() OVER (ORDER BY score DESC) AS rank FROM t) r WHERE rank <= 2", ", key = 'rank'");
    it.sink("changes", "AS SELECT name FROM t WHERE score = 2", "");
    assert_eq!(it.delivered("top"), ["1|a|theirs", "2|b|theirs"]);
    it.there.run("UPDATE top SET note = 'kept'");
    it.here.run("UPDATE t SET score = 3 - score");
    assert_eq!(it.delivered("top"), ["1|b|kept", "2|a|kept"]);
    assert_eq!(it.delivered("changes"), ["-1|a", "1|a", "1|b"]);
    it.here.run("DROP SINK top; DROP SINK changes");
    super::await_rows(&mut it.there, "SELECT count(*) FROM weir_sinks", &["0"]);
}

#[test]
fn a_row_that_is_refused_holds_the_sink_until_it_fits() {
    let mut it = Setup::new("CREATE TABLE out (k text PRIMARY KEY, v varchar(3)); CREATE TABLE loose (k text, v text)");
    it.here.run("CREATE TABLE t (k text, v text)");
    for (table, reason) in [
        ("missing", "CREATE TABLE missing (\"k\" text, \"v\" text, PRIMARY KEY (\"k\"))"),
        ("loose", "no unique or exclusion constraint"),
    ] {
        assert_has(it.here.error(&format!("CREATE SINK s FROM t {}", it.with(table, ", key = 'k'"))), reason);
    }
    assert_eq!(it.there.row("SELECT to_regclass('weir_sinks')"), "NULL");
    it.sink("out", "FROM t", ", key = 'k'");
    it.here.run("INSERT INTO t VALUES ('a', 'ok'), ('b', 'too long')");
    assert_has(await_status(&mut it.here, "out", "retrying"), "value too long");
    assert_eq!(it.there.row("SELECT count(*) FROM out"), "0");
    it.there.run("ALTER TABLE out ALTER v TYPE text");
    assert_eq!(it.delivered("out"), ["a|ok", "b|too long"]);
    it.here.run("INSERT INTO t VALUES (NULL, '')");
    assert_has(await_status(&mut it.here, "out", "retrying"), "the key column \"k\" is null");
}
