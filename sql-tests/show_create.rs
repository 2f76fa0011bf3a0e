//! What SHOW CREATE prints makes the same relation again.

use crate::harness::Server;

const DEFINITIONS: &str = r#"
    CREATE SCHEMA "my app";
    CREATE STREAM "my app".raw ("Line" text NOT NULL DEFAULT 'it''s', "order" numeric(6,2) CHECK ("order" > 0),
      ts timestamptz GENERATED ALWAYS AS (to_timestamp("order")), WATERMARK FOR ts AS ts - INTERVAL '1.5 s')
      WITH (retention = '7 days');
    CREATE TABLE t (a int, b varchar(5) UNIQUE, c int[] DEFAULT '{1}', PRIMARY KEY (a, b), CONSTRAINT sane CHECK (a < 9));
    ALTER TABLE t ADD gone int, ADD code char(2), ADD n serial, ADD m int GENERATED ALWAYS AS IDENTITY (INCREMENT -2), DROP gone;
    CREATE UNIQUE INDEX "by n" ON t (n DESC NULLS LAST, code);
    CREATE VIEW plain (x) AS SELECT t.a FROM t WHERE a IN (SELECT a FROM public.t);
    CREATE MATERIALIZED VIEW every_column AS SELECT * FROM t;
    CREATE MATERIALIZED VIEW hidden AS SELECT *, _pos > 0 AS placed FROM "my app".raw;
    CREATE MATERIALIZED VIEW shadowed AS WITH t AS (SELECT a + 1 AS a FROM t) SELECT a FROM t;
    CREATE MATERIALIZED VIEW windows WITH (on_error = 'skip', allowed_lateness = '1 s') AS
      SELECT window_start, sum("order") FROM TUMBLE("my app".raw, ts, INTERVAL '10 s') GROUP BY 1 EMIT ON WINDOW CLOSE;
    CREATE MATERIALIZED VIEW visits AS SELECT "Line", window_end FROM TABLE(SESSION(
      DATA => TABLE "my app".raw PARTITION BY "Line", "order", TIMECOL => DESCRIPTOR(ts), GAP => INTERVAL '5' SECOND));
    CREATE MATERIALIZED VIEW numbered AS SELECT * FROM COUNT_WINDOW("my app".raw PARTITION BY "Line", 1, 1);
    SET search_path = "my app";
    CREATE MATERIALIZED VIEW public.searched AS SELECT count(*) FROM raw;
    RESET search_path"#;

const VIEWS: [&str; 8] = ["plain", "every_column", "hidden", "shadowed", "windows", "visits", "numbered", "searched"];

fn assert_made_again(alterations: &str, stream: &str, table: &str) {
    let servers = [Server::start(), Server::start()];
    let [mut original, mut copy] = servers.each_ref().map(Server::connect);
    original.run(&format!("{DEFINITIONS}; {alterations}"));
    copy.run(r#"CREATE SCHEMA "my app""#);
    let views = VIEWS.map(|view| (if view == "plain" { "VIEW" } else { "MATERIALIZED VIEW" }, view));
    let relations = [&[("STREAM", stream), ("TABLE", table)][..], &views].concat();
    for (kind, name) in &relations {
        let show = format!("SHOW CREATE {kind} {name}");
        let shown = original.run(&show).rows;
        copy.run(shown[0][1].as_ref().unwrap());
        assert_eq!(copy.run(&show).rows, shown);
    }

    for client in [&mut original, &mut copy] {
        client
            .run(&format!("INSERT INTO {stream} VALUES (DEFAULT, 1), ('b', 30); INSERT INTO {table} VALUES (1, 'a')"));
        assert_eq!(client.error(&format!("INSERT INTO {table} VALUES (2, 'a')")).code, "23505");
        assert_eq!(client.error(&format!("INSERT INTO {table} VALUES (9, 'b')")).code, "23514");
    }
    for (_, name) in relations {
        let [expected, found] =
            [&mut original, &mut copy].map(|it| it.run(&format!("SELECT * FROM {name} ORDER BY 1")));
        assert!(!expected.rows.is_empty(), "{name} is empty");
        assert_eq!((found.columns, found.rows), (expected.columns, expected.rows), "{name}");
    }
}

#[test]
fn as_they_were_made() {
    assert_made_again("", r#""my app".raw"#, "t");
}

#[test]
fn after_relations_are_renamed() {
    assert_made_again(
        r#"ALTER STREAM "my app".raw RENAME TO "Log"; ALTER TABLE t RENAME TO u"#,
        r#""my app"."Log""#,
        "u",
    );
}

#[test]
fn after_columns_are_renamed() {
    let alterations = r#"ALTER STREAM "my app".raw RENAME COLUMN "order" TO n; ALTER TABLE t RENAME COLUMN a TO "A""#;
    assert_made_again(alterations, r#""my app".raw"#, "t");
}

#[test]
fn after_columns_are_dropped() {
    let alterations =
        "ALTER TABLE t ADD more int; CREATE OR REPLACE VIEW plain (x) AS SELECT a FROM t; ALTER TABLE t DROP more";
    assert_made_again(alterations, r#""my app".raw"#, "t");
}

#[test]
fn after_columns_are_added() {
    let alterations = r#"ALTER STREAM "my app".raw ADD COLUMN more int; ALTER TABLE t ADD COLUMN more int DEFAULT 1"#;
    assert_made_again(alterations, r#""my app".raw"#, "t");
}
