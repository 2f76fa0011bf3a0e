use super::super::peer::{assert_has, await_rows, await_status};
use super::{Setup, TYPED, typed_rows};

const PAIR: &str = "id int PRIMARY KEY, v int";

#[test]
fn every_type_comes_through_the_snapshot_and_the_stream() {
    let mut it = Setup::new(&format!("CREATE TABLE t ({TYPED}); INSERT INTO t VALUES {}", typed_rows(1)));
    let styles =
        ["DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "extra_float_digits = 0", "bytea_output = escape"];
    styles.iter().for_each(|style| _ = it.there.run(&format!("ALTER DATABASE postgres SET {style}")));
    it.mirror("t", TYPED);
    it.agree("SELECT * FROM t");
    it.there.run(&format!("INSERT INTO t VALUES {}", typed_rows(4)));
    it.agree("SELECT * FROM t");

    it.there.run(
        "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN price AS numeric(6,2);
         CREATE TABLE other (skipped point, id smallint PRIMARY KEY, m mood, ms mood[], p price, n numeric);
         INSERT INTO other VALUES (NULL, 1, 'sad', '{glad}', 1.5, 0.125)",
    );
    it.mirror("other", "p numeric(8,2), ms text[], m text, id bigint PRIMARY KEY, n numeric");
    it.agree("SELECT id, m, ms, p, n FROM other");
    it.there.run("UPDATE other SET m = 'glad', p = 2");
    it.agree("SELECT id, m, ms, p, n FROM other");
}

#[test]
fn updates_keep_large_values_also_when_the_key_changes() {
    let columns = "id text PRIMARY KEY, v int, big text NOT NULL";
    let mut it = Setup::new(&format!("CREATE TABLE t ({columns}); ALTER TABLE t ALTER big SET STORAGE EXTERNAL"));
    it.there.run("INSERT INTO t SELECT n, 0, repeat(md5(n::text), 500) FROM generate_series(1, 3) n");
    it.mirror("t", columns);
    it.agree("SELECT * FROM t");
    for statements in [
        "UPDATE t SET v = 1",
        "UPDATE t SET id = '10' WHERE id = '1'",
        "INSERT INTO t VALUES ('4', 0, repeat('x', 9000)); UPDATE t SET id = '1' WHERE id = '4'; UPDATE t SET v = 2",
        "UPDATE t SET id = '0' WHERE id = '2'; UPDATE t SET id = '2' WHERE id = '3'; UPDATE t SET id = '3' WHERE id = '0'",
        "DELETE FROM t WHERE id = '3'",
        "ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET v = 3",
        "INSERT INTO t VALUES ('5', 0, ''); TRUNCATE t; INSERT INTO t VALUES ('6', 0, '')",
        "ALTER TABLE t ADD COLUMN extra int; UPDATE t SET v = 7, extra = 1",
        "TRUNCATE t",
    ] {
        it.there.run(statements);
        it.agree("SELECT id, v, big FROM t");
    }
}

#[test]
fn the_key_may_be_another_index_and_itself_large() {
    let mut it = Setup::new(
        "CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL, v int); ALTER TABLE t ALTER code SET STORAGE EXTERNAL;
         CREATE UNIQUE INDEX by_code ON t (code) INCLUDE (v); ALTER TABLE t REPLICA IDENTITY USING INDEX by_code;
         INSERT INTO t VALUES (1, repeat('a', 2200), 0), (2, repeat('b', 2200), 0)",
    );
    it.mirror("t", "id int, code text PRIMARY KEY, v int");
    for statement in ["SELECT", "UPDATE t SET v = 1, id = id + 2", "DELETE FROM t WHERE id = 3"] {
        it.there.run(statement);
        it.agree("SELECT * FROM t");
    }
}

#[test]
fn a_snapshot_waits_for_an_open_transaction_and_says_so() {
    let mut it = Setup::new(&format!("CREATE TABLE t ({PAIR})"));
    it.there.run("BEGIN; INSERT INTO t VALUES (1, 1)");
    it.mirror("t", PAIR);
    await_rows(&mut it.here, "SELECT note LIKE 'taking a snapshot of public.t%' FROM weir.sources", &["t"]);
    await_rows(&mut it.postgres.connect(), "SELECT count(*) FROM pg_replication_slots", &["1"]);
    it.restart();
    it.there.run("INSERT INTO t VALUES (2, 2); COMMIT");
    it.agree("SELECT * FROM t");
    await_rows(&mut it.here, "SELECT status, backlog, note FROM weir.sources", &["running|0|NULL"]);
}

#[test]
fn a_table_without_a_key_is_followed_by_its_whole_rows() {
    let mut it = Setup::new("CREATE TABLE t (a int, b text); INSERT INTO t VALUES (1, 'x'), (1, 'x'), (NULL, 'y')");
    let refusal = it.here.error(&format!("CREATE TABLE t (a int, b text) {}", it.with("t", "")));
    assert_has(refusal.hint, "ALTER TABLE public.t REPLICA IDENTITY FULL");
    it.there.run("ALTER TABLE t REPLICA IDENTITY FULL");
    it.mirror("t", "a int, b text");
    it.agree("SELECT * FROM t");
    it.there.run("DELETE FROM t WHERE ctid = '(0,1)'; UPDATE t SET b = 'z' WHERE a IS NULL; UPDATE t SET b = b || '!'");
    it.agree("SELECT * FROM t");
}

#[test]
fn a_transaction_is_one_commit_however_large_and_a_later_table_joins_consistently() {
    let mut it = Setup::new(&format!("CREATE TABLE a ({PAIR}); CREATE TABLE b ({PAIR})"));
    it.there.run("INSERT INTO a SELECT n, 0 FROM generate_series(1, 20000) n; INSERT INTO b SELECT * FROM a");
    it.mirror("a", PAIR);
    it.agree("SELECT count(*) FROM a");
    let (mut writer, is_done) = (it.postgres.connect(), &std::sync::atomic::AtomicBool::new(false));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while !is_done.load(std::sync::atomic::Ordering::SeqCst) {
                writer.run("UPDATE a SET v = v + 1 WHERE id = 1; UPDATE b SET v = v - 1 WHERE id = 1");
            }
        });
        let _stop = Stop(is_done);
        it.here.run(&format!(
            "BEGIN; CREATE TABLE b ({PAIR}) {};
             CREATE MATERIALIZED VIEW total AS SELECT n, x + y AS sum FROM (SELECT sum(v) x FROM a) a, (SELECT count(*) n, sum(v) y FROM b) b;
             COMMIT",
            it.with("b", ", paused = true")
        ));
        let start = it.here.row("SELECT weir.position()");
        it.here.run("ALTER TABLE b SET (paused = false)");
        await_rows(&mut it.here, "SELECT * FROM total", &["20000|0"]);
        it.there.run("UPDATE a SET v = v + 1 WHERE id > 1; UPDATE b SET v = v - 1 WHERE id > 1");
        it.agree("SELECT sum(v) FROM b WHERE id > 1");
        let end = it.here.row("SELECT weir.position()");
        let changes = it.here.run(&format!("SUBSCRIBE total AFTER {start} UP TO {end}")).lines();
        let changes = Vec::from_iter(changes.iter().map(|line| line.split_once('|').unwrap().1));
        assert_eq!(changes, ["-1|0|NULL", "1|20000|0"]);
    });
    it.agree("SELECT * FROM a JOIN b USING (id) WHERE id < 3");
    assert_eq!(it.there.row("SELECT count(*) FROM pg_replication_slots"), "1");
}

/// Sets its flag, also if the test fails.
struct Stop<'a>(&'a std::sync::atomic::AtomicBool);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.store(true, std::sync::atomic::Ordering::SeqCst);
    }
}

#[test]
fn the_slot_advances_past_other_tables_and_goes_with_the_last_table() {
    let mut it = Setup::new(&format!("CREATE TABLE a ({PAIR}); CREATE TABLE b ({PAIR}); CREATE TABLE other (n int)"));
    let published = "SELECT tablename FROM pg_publication_tables";
    let leftovers = "SELECT slot_name FROM pg_replication_slots UNION ALL SELECT pubname FROM pg_publication";
    it.here.run(&format!("BEGIN; CREATE TABLE a ({PAIR}) {}; ROLLBACK", it.with("a", "")));
    assert!(it.there.rows(leftovers).is_empty());
    it.mirror("a", PAIR);
    it.mirror("b", PAIR);
    await_status(&mut it.here, "b", "running");
    it.there.run("INSERT INTO other SELECT generate_series(1, 1000)");
    let lsn = it.there.row("SELECT pg_current_wal_flush_lsn()");
    await_rows(&mut it.there, &format!("SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots"), &["t"]);

    it.here.run("DROP TABLE a");
    await_rows(&mut it.there, published, &["b"]);
    it.there.run("INSERT INTO b VALUES (1, 1)");
    it.agree("SELECT * FROM b");
    assert_eq!(it.here.run("DROP TABLE b").notices, []);
    assert!(it.there.rows(leftovers).is_empty());
}

#[test]
fn without_following_it_is_a_snapshot_that_needs_no_slot() {
    let mut it =
        Setup::new("CREATE TABLE t (n int); INSERT INTO t VALUES (1), (1); CREATE VIEW v AS SELECT n + 1 AS n FROM t");
    it.here.run(&format!("CREATE STREAM t (n int) {}", it.with("t", ", follow = false")));
    it.here.run(&format!("CREATE TABLE v (n int) {}", it.with("v", ", follow = false")));
    it.here.run("WAIT FOR t, v");
    it.restart();
    assert_eq!(it.here.sorted("SELECT n FROM t UNION ALL SELECT n FROM v"), ["1", "1", "2", "2"]);
    assert_eq!(it.there.row("SELECT count(*) FROM pg_replication_slots"), "0");
}

#[test]
fn names_stay_names() {
    let (table, columns) = (r#""s ""1"."t; DROP TABLE x--""#, r#""i"")d" int PRIMARY KEY, "select" text"#);
    let mut it = Setup::new(&format!(r#"CREATE SCHEMA "s ""1"; CREATE TABLE {table} ({columns}); CREATE TABLE x ()"#));
    it.there.run(&format!("CREATE TABLE \"o'ut\" ({columns}); INSERT INTO {table} VALUES (1, ''');--')"));
    it.here.run(&format!("CREATE TABLE t ({columns}) {}", it.with(table, "")));
    it.here.run(&format!("CREATE SINK s FROM t {}", it.with("\"o''ut\"", ", mode = 'complete'")));
    await_rows(&mut it.there, "SELECT * FROM \"o'ut\"", &["1|');--"]);
    it.here.error(&format!("CREATE TABLE u ({columns}) {}", it.with("x; DROP TABLE x", "")));
    it.there.run("SELECT FROM x");
}

#[test]
fn what_cannot_be_followed_is_refused() {
    let mut it = Setup::new(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric(8,3), at timestamptz, g int GENERATED ALWAYS AS (id) STORED);
         CREATE TABLE parted (id int PRIMARY KEY) PARTITION BY HASH (id);
         CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE); CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY)",
    );
    for (columns, table, reason) in [
        ("id int PRIMARY KEY", "missing", "table missing does not exist in PostgreSQL"),
        ("id int PRIMARY KEY, att text", "t", "Did you mean \"at\"?"),
        ("id int PRIMARY KEY, n numeric(8,2)", "t", "is numeric(8,2) here, but numeric(8,3) in PostgreSQL"),
        ("id int PRIMARY KEY, at date", "t", "is date here, but timestamp with time zone"),
        ("id int PRIMARY KEY, g int", "t", "following the generated column \"g\" is not supported"),
        ("id int, n numeric PRIMARY KEY", "t", "Declare PRIMARY KEY (\"id\")."),
        ("id int PRIMARY KEY", "parted", "following the partitioned table public.parted is not supported"),
        ("id int PRIMARY KEY", "deferred", "a primary key that is not deferrable"),
        ("id int PRIMARY KEY", "unlogged", "unlogged"),
    ] {
        assert_has(it.here.error(&format!("CREATE TABLE t ({columns}) {}", it.with(table, ""))), reason);
    }
    assert_eq!(it.here.error(&format!("CREATE STREAM t (id int) {}", it.with("t", ""))).code, "0A000");
    it.mirror("t", "id int PRIMARY KEY");
    assert_eq!(it.here.error("ALTER TABLE t ADD COLUMN at timestamptz").code, "0A000");
    it.here.run("DROP TABLE t");
    it.there.run("ALTER SYSTEM RESET wal_level");
    it.postgres.stop();
    it.resume_postgres();
    assert_has(it.here.error(&format!("CREATE TABLE t (id int PRIMARY KEY) {}", it.with("t", ""))), "wal_level");
}
