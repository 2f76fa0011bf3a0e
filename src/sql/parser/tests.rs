use proptest::prelude::*;

use super::{parse, parse_query, quote_name};
use crate::error::{Error, SqlState};
use crate::sql::statement::{
    AlterAction, Assignment, ConflictTarget, Emit, ExplainTarget, InsertSource, ObjectKind, Rule, Setting, Statement,
    SubscribeTarget, Word,
};

fn one(text: &str) -> Statement {
    let mut statements = parse(text).unwrap_or_else(|error| panic!("{text}: {error}"));
    assert_eq!(statements.len(), 1, "{text}");
    statements.remove(0)
}

fn error(text: &str) -> Error {
    parse(text).expect_err(&text[..text.len().min(100)])
}

fn select(text: &str) -> String {
    match one(text) {
        Statement::Select(query) => query.to_string(),
        other => panic!("{text}: {other:?}"),
    }
}

fn listed(options: &[Setting]) -> String {
    let show = |option: &Setting| {
        format!("{}={}{}", option.name.text, option.value.as_deref().unwrap_or(""), option.columns.join("+"))
    };
    options.iter().map(show).collect::<Vec<_>>().join(" ")
}

#[test]
fn emit_is_a_clause_only_where_it_cannot_be_a_name() {
    for (text, emit, limit) in [
        ("SELECT a FROM t EMIT CHANGES", Emit::Changes, None),
        ("SELECT emit FROM t emit emit changes LIMIT 3", Emit::Changes, Some(3)),
        ("SELECT 1 EMIT CHANGES EVERY INTERVAL '2' SECOND LIMIT 1", Emit::Every(2_000_000), Some(1)),
        ("SELECT 1 EMIT FINAL", Emit::OnWindowClose, None),
        ("SELECT a FROM TUMBLE(t, ts, INTERVAL '1' MINUTE) EMIT ON WINDOW CLOSE", Emit::OnWindowClose, None),
    ] {
        let Statement::Subscribe(subscribe) = one(text) else { panic!("{text}") };
        assert!(matches!(subscribe.target, SubscribeTarget::Query(query) if query.emit == emit), "{text}");
        assert_eq!(subscribe.limit, limit);
    }
    assert_eq!(select("SELECT emit final FROM t"), "SELECT emit AS final FROM t");
    assert_eq!(select("SELECT 1 FROM a JOIN b emit ON true"), "SELECT 1 FROM a JOIN b emit ON true");
}

#[test]
fn queries_are_read_as_postgres_reads_them() {
    assert_eq!(select("SELECT a>=-1, a<>-1, a>/* c */1"), "SELECT a >= -1, a <> -1, a > 1");
    assert_eq!(select("SELECT 'a'\n'b', a ISNULL, t.order"), "SELECT 'ab', a IS NULL, t.order");
    assert_eq!(select("TABLE t"), "SELECT * FROM t");
    assert_eq!(
        select("SELECT * FROM TABLE(TUMBLE(TABLE t, DESCRIPTOR(ts), INTERVAL '1' HOUR))"),
        "SELECT * FROM TABLE(TUMBLE(t, DESCRIPTOR(ts), INTERVAL '1' HOUR))"
    );
}

#[test]
fn subscribe_takes_every_clause() {
    let text = "DECLARE c NO SCROLL CURSOR WITH HOLD FOR SUBSCRIBE TO s.\"V\" WITH (SNAPSHOT = false, PROGRESS) \
                AFTER 4 UP TO 9 LIMIT 2";
    let Statement::Declare { rows, hold: true, .. } = one(text) else { panic!() };
    let Statement::Subscribe(subscribe) = *rows else { panic!() };
    assert!(matches!(&subscribe.target, SubscribeTarget::Relation(name) if name.name == "V"));
    assert_eq!(listed(&subscribe.options), "snapshot=false progress=");
    assert_eq!((subscribe.after, subscribe.up_to, subscribe.limit), (Some(4), Some(9), Some(2)));
    assert!(matches!(one("EXPLAIN v"), Statement::Explain { target: ExplainTarget::View(_), .. }));
    assert!(matches!(one("EXPLAIN (SELECT 1)"), Statement::Explain { target: ExplainTarget::Select(_), .. }));
    assert!(matches!(
        one("EXPLAIN SELECT 1 EMIT CHANGES"),
        Statement::Explain { target: ExplainTarget::Continuous(_), .. }
    ));
}

#[test]
fn fetch_counts() {
    for (text, expected) in [
        ("FETCH c", Some(1)),
        ("FETCH NEXT FROM c", Some(1)),
        ("FETCH FORWARD 5 IN c", Some(5)),
        ("FETCH ALL c WITH (timeout = '1s')", None),
    ] {
        assert!(matches!(one(text), Statement::Fetch { count, .. } if count == expected), "{text}");
    }
}

#[test]
fn both_copy_syntaxes_give_the_same_options() {
    for text in [
        "COPY s (a, b) FROM STDIN CSV HEADER DELIMITER AS ';' NULL 'x' FORCE NOT NULL a, b",
        "COPY s (a, b) FROM STDIN WITH (FORMAT csv, HEADER, DELIMITER ';', NULL 'x', FORCE_NOT_NULL (a, b))",
    ] {
        let Statement::CopyFrom { options, .. } = one(text) else { panic!("{text}") };
        assert_eq!(listed(&options), "format=csv header= delimiter=; null=x force_not_null=a+b");
    }
    let Statement::CopyTo { rows, .. } = one("COPY p.s (a, \"B\") TO STDOUT") else { panic!() };
    assert!(matches!(*rows, Statement::Select(query) if query.to_string() == r#"SELECT "a", "B" FROM "p"."s""#));
    assert_eq!(parse("COPY s FROM STDIN; COPY (SUBSCRIBE v) TO STDOUT;;").unwrap().len(), 2);
}

#[test]
fn insert_sources() {
    let rows = |text| match one(text) {
        Statement::Insert(insert) => match insert.source {
            InsertSource::Values(rows, _) => {
                Some(rows.iter().map(|row| row.iter().flatten().count()).collect::<Vec<_>>())
            }
            InsertSource::Select(_) => None,
        },
        other => panic!("{other:?}"),
    };
    assert_eq!(rows("INSERT INTO s (a, b) VALUES (1, DEFAULT), (-2, 'x'::text)"), Some(vec![1, 2]));
    assert_eq!(rows("INSERT INTO s DEFAULT VALUES"), Some(vec![0]));
    assert_eq!(rows("INSERT INTO s VALUES (1), (2) LIMIT 1"), None);
    assert_eq!(rows("INSERT INTO s (SELECT 1)"), None);
}

#[test]
fn a_stream_has_columns_and_a_watermark() {
    let stream = "CREATE STREAM s (é int DEFAULT 1 NOT NULL, watermark text GENERATED ALWAYS AS (é::text) STORED,\n\
                  ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) WITH (retention = '7 days')";
    let statements = parse(&format!("SELECT 'ü';\n  {stream} ; SELECT 2")).unwrap();
    let Statement::CreateRelation(create) = &statements[1] else { panic!() };
    assert_eq!(create.kind, ObjectKind::Stream);
    assert!(create.columns[0].not_null && create.columns[1].generated.is_some() && create.watermark.is_some());
    assert_eq!(create.columns[0].default.as_ref().unwrap().to_string(), "1");
    assert_eq!(create.name.span.start.line, 2);
}

#[test]
fn constraints_are_gathered_in_order() {
    let text = "CREATE TABLE t (a int DEFAULT 1 PRIMARY KEY, b int CONSTRAINT small CHECK (b < 9) NOT NULL UNIQUE, \
                CONSTRAINT pair UNIQUE (a, b) NOT DEFERRABLE, CHECK (a < b), exclude int)";
    let Statement::CreateRelation(create) = one(text) else { panic!() };
    let names = |key: &[Word]| key.iter().map(|word| &*word.text).collect::<Vec<_>>().join("+");
    let shown = create.constraints.iter().map(|constraint| {
        let name = constraint.name.as_ref().map_or("", |name| &name.text);
        match &constraint.rule {
            Rule::PrimaryKey(key) => format!("{name}:primary {}", names(key)),
            Rule::Unique(key) => format!("{name}:unique {}", names(key)),
            Rule::Check { condition, column } => format!("{name}:{condition} {}", column.as_deref().unwrap_or("-")),
        }
    });
    assert_eq!(shown.collect::<Vec<_>>(), [":primary a", "small:b < 9 b", ":unique b", "pair:unique a+b", ":a < b -"]);
    assert!(create.columns.len() == 3 && create.columns[1].not_null);
}

#[test]
fn a_view_keeps_the_text_of_its_query() {
    for (query, ending) in [
        ("select 'é' /* why */\n FROM t", ""),
        ("SELECT 1", " -- note"),
        ("SELECT a FROM t u", "; SELECT 2"),
        ("(SELECT a ISNULL FROM t)", " WITH DATA"),
        ("SELECT a FROM t GROUP BY a", " EMIT ON WINDOW CLOSE"),
    ] {
        let statements = parse(&format!("CREATE MATERIALIZED VIEW v AS {query}{ending}")).unwrap();
        let Statement::CreateView(view) = &statements[0] else { panic!() };
        assert_eq!(view.query_text, query);
        assert_eq!(parse_query(query).unwrap().to_string(), view.body.query.to_string());
    }
    assert!(parse_query("SELECT 1; SELECT 2").is_err());
}

#[test]
fn writes_take_every_clause() {
    let shown = |assignments: &[Assignment]| {
        let value = |each: &Assignment| each.value.as_ref().map_or("DEFAULT".into(), ToString::to_string);
        assignments.iter().map(|each| format!("{}={}", each.column.text, value(each))).collect::<Vec<_>>().join(" ")
    };
    let text = "UPDATE ONLY t x SET a = a + 1, (b, c) = (DEFAULT, 2) FROM u, v WHERE x.a = u.a RETURNING *, a b";
    let Statement::Update(update) = one(text) else { panic!() };
    assert_eq!(shown(&update.assignments), "a=a + 1 b=DEFAULT c=2");
    assert_eq!((&*update.alias.unwrap().text, update.from.len(), update.returning.len()), ("x", 2, 2));

    let Statement::Delete(delete) = one("DELETE FROM t USING u WHERE t.a = u.a RETURNING t.*") else { panic!() };
    assert!(delete.alias.is_none() && delete.using.len() == 1 && delete.condition.is_some());

    for source in ["VALUES (1)", "SELECT 1", "SELECT a FROM u", "SELECT a FROM u JOIN v ON true", "DEFAULT VALUES"] {
        let text = format!("INSERT INTO t AS x {source} ON CONFLICT (a) DO UPDATE SET b = excluded.b WHERE x.b > 0");
        let Statement::Insert(insert) = one(&text) else { panic!("{text}") };
        let conflict = insert.on_conflict.unwrap();
        assert!(matches!(conflict.target, ConflictTarget::Columns(columns) if columns.len() == 1));
        assert_eq!(shown(&conflict.update.unwrap().assignments), "b=excluded.b");
        let Statement::Insert(insert) = one(&format!("INSERT INTO t {source} RETURNING a, b")) else { panic!() };
        assert_eq!(insert.returning.len(), 2);
    }
    assert!(
        matches!(one("TRUNCATE TABLE a, s.b RESTART IDENTITY"), Statement::Truncate { names, restarts: true } if names.len() == 2)
    );
}

#[test]
fn alter_actions() {
    let action = |text: &str| match one(&format!("ALTER TABLE IF EXISTS t {text}")) {
        Statement::Alter { kind: ObjectKind::Table, if_exists: true, mut actions, .. } => actions.remove(0),
        other => panic!("{other:?}"),
    };
    assert!(matches!(action("RENAME TO u"), AlterAction::Rename(to) if to.text == "u"));
    assert!(matches!(action("RENAME a TO b"), AlterAction::RenameColumn { from, .. } if from.text == "a"));
    assert!(matches!(action("RESET (history, retention)"), AlterAction::Reset(names) if names.len() == 2));
    assert!(matches!(action("SET (history = '1 h')"), AlterAction::Set(set) if listed(&set) == "history=1 h"));
    let added = action("ADD IF NOT EXISTS c int NOT NULL DEFAULT 0");
    assert!(matches!(added, AlterAction::AddColumn { column, if_not_exists: true, .. } if column.not_null));
}

#[test]
fn names_are_quoted_only_where_they_must_be() {
    for name in ["a", "_pos", "key", "value", "count", "window_start", "public", "t1"] {
        assert_eq!(quote_name(name), name);
    }
    for name in ["", "A", "a b", "1a", "1", "order", "user", "null", "true", "default", "distinct", "interval"] {
        assert_eq!(quote_name(name), format!("\"{name}\""));
    }
    assert_eq!(quote_name("a\"b"), "\"a\"\"b\"");
}

#[test]
fn set_in_all_its_spellings() {
    for (text, expected) in [
        ("SET TIME ZONE 'Europe/Berlin'", "timezone=Europe/Berlin"),
        ("SET TIME ZONE -8", "timezone=-8"),
        ("SET LOCAL TIME ZONE LOCAL", "local timezone"),
        ("SET NAMES 'UTF8'", "client_encoding=UTF8"),
        ("SET SESSION weir.max_staleness TO '5 s'", "weir.max_staleness=5 s"),
        ("SET search_path TO Sales, 'A b', \"$user\"", "search_path=sales, \"A b\", \"$user\""),
        ("SET DateStyle = ISO, MDY", "datestyle=iso, mdy"),
        ("SET SESSION CHARACTERISTICS AS TRANSACTION READ ONLY", "default_transaction_read_only=on"),
        ("SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE", "local transaction_read_only=off"),
        ("RESET TIME ZONE", "timezone"),
    ] {
        let Statement::Set { name, value, local, .. } = one(text) else { panic!("{text}") };
        let value = value.map(|value| format!("={value}")).unwrap_or_default();
        assert_eq!(format!("{}{}{value}", if local { "local " } else { "" }, name.text), expected);
    }
}

#[test]
fn refusals_name_what_they_refuse() {
    for (text, what) in [
        ("CREATE TABLE t AS SELECT 1", "CREATE TABLE … AS"),
        ("CREATE TABLE t (a int REFERENCES u)", "REFERENCES"),
        ("CREATE TABLE t (a int, CONSTRAINT f FOREIGN KEY (a) REFERENCES u)", "FOREIGN KEY"),
        ("CREATE TABLE t (a int UNIQUE DEFERRABLE)", "DEFERRABLE"),
        ("CREATE TABLE t (a int, UNIQUE NULLS NOT DISTINCT (a))", "UNIQUE NULLS NOT DISTINCT"),
        ("CREATE TABLE t (a int GENERATED ALWAYS AS IDENTITY (CYCLE))", "an identity with CYCLE"),
        ("CREATE TABLE t (ts timestamp, WATERMARK FOR ts AS ts)", "WATERMARK on a table"),
        ("CREATE VIEW v AS SELECT 1 EMIT CHANGES", "CREATE VIEW … EMIT"),
        ("CREATE OR REPLACE TABLE t (n int)", "CREATE OR REPLACE of a table"),
        ("DROP PUBLICATION k", "DROP PUBLICATION"),
        ("UPDATE t SET a[1] = 1", "assignment to a part of a column"),
        ("DELETE FROM t WHERE CURRENT OF c", "WHERE CURRENT OF"),
        ("CREATE INDEX ON t (a) WHERE a > 0", "CREATE INDEX … WHERE"),
        ("CREATE STREAM s (a int PRIMARY KEY)", "a stream with PRIMARY KEY"),
        ("INSERT INTO t VALUES (1) ON CONFLICT (lower(a)) DO NOTHING", "ON CONFLICT on an expression"),
        ("EXPLAIN (ANALYZE, BUFFERS) v", "EXPLAIN (BUFFERS)"),
        ("EXPLAIN (FORMAT json) SELECT 1", "EXPLAIN (FORMAT)"),
        ("COPY s FROM 'rows.csv'", "COPY FROM a file on the server"),
        ("COPY s TO PROGRAM 'gzip'", "COPY TO PROGRAM"),
        ("ALTER TABLE t ADD COLUMN b int CHECK (b > 0)", "adding a CHECK"),
        ("ALTER TABLE t ALTER b TYPE text", "ALTER COLUMN … TYPE"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", "isolation level SERIALIZABLE"),
        ("FETCH BACKWARD 1 c", "FETCH BACKWARD"),
    ] {
        let error = error(text);
        assert_eq!(
            (error.state, &error.message),
            (SqlState::FEATURE_NOT_SUPPORTED, &format!("{what} is not supported"))
        );
        assert!(error.hint.is_some() && error.location.is_some(), "{text}");
    }
}

#[test]
fn syntax_errors_point_at_the_token() {
    for (text, message, location) in [
        ("SELEC 1", "syntax error at or near \"SELEC\"", (1, 1)),
        ("SELECT 1;\nSELECT a, FROM t", "syntax error at or near \"FROM\"", (2, 11)),
        ("SELECT 1 +", "syntax error at end of input", (1, 11)),
        ("SELECT 'é' 'b'", "syntax error at or near \"'b'\"", (1, 12)),
        ("SELECT 'abc", "unterminated quoted string", (1, 8)),
        ("CREATE STREAM s (a int,)", "syntax error at or near \")\"", (1, 24)),
        ("UPDATE t SET a = 1, a = 2", "multiple assignments to same column \"a\"", (1, 21)),
        ("CHECKPOINT now", "syntax error at or near \"now\"", (1, 12)),
        ("INSERT INTO s VALUES (1), (1, 2)", "VALUES lists must all be the same length", (1, 27)),
    ] {
        let error = error(text);
        assert_eq!((error.state, &*error.message, error.location), (SqlState::SYNTAX_ERROR, message, Some(location)));
    }
}

#[test]
fn deep_statements_are_refused_and_wide_ones_are_not() {
    let deep =
        [" + 1", " OR a", "::int", "[1]", " IS NULL", " BETWEEN 1 AND 2", " UNION SELECT 1, 2", " + (", " + t.end"];
    let disguised = ["::when", " + f() OVER else", " + CASE WHEN a THEN 1 END", "::case + 1::end"];
    for link in deep.into_iter().chain(disguised) {
        assert_eq!(error(&format!("SELECT 1{}", link.repeat(20_000))).state, SqlState::STATEMENT_TOO_COMPLEX, "{link}");
    }
    assert_eq!(error(&format!("SELECT 1 FROM t{}", ", t".repeat(1000))).state, SqlState::STATEMENT_TOO_COMPLEX);
    // Each of these doubles sqlparser's work at every level.
    assert_eq!(error(&format!("SELECT {}+", "CAST(".repeat(30))).state, SqlState::STATEMENT_TOO_COMPLEX);
    assert_eq!(error(&"SELECT * FROM ((".repeat(40)).state, SqlState::STATEMENT_TOO_COMPLEX);

    one(&format!("SELECT {}1{}", "f(".repeat(40), ")".repeat(40)));
    one(&format!("SELECT 1 WHERE a IN (1{})", ", -1".repeat(5000)));
    one(&format!("SELECT CASE {} END", "WHEN a = 1 AND b = 2 THEN 3 ".repeat(2000)));
    one(&format!("INSERT INTO s VALUES (1, 'a'){}", ", (1 + 1, NULL)".repeat(5000)));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_mangled_statement_parses_or_is_told_where_it_fails(which in 0..6usize, cut in 0..40usize, length in 1..4usize) {
        let text = [
            "CREATE STREAM s ( a int DEFAULT 1 NOT NULL , WATERMARK FOR ts AS ts - INTERVAL '1 s' ) WITH ( a = 1 )",
            "INSERT INTO s ( a , b ) VALUES ( 1 , DEFAULT ) , ( 2 , 'é' ) ORDER BY 1",
            "COPY ( SUBSCRIBE ( SELECT a FROM t EMIT FINAL ) AFTER 1 ) TO STDOUT CSV FORCE QUOTE a , b",
            "BEGIN READ ONLY , DEFERRABLE ; SET LOCAL a . b TO 1 , - 2 ; FETCH FORWARD 2 FROM c",
            "CREATE TABLE t ( a int CONSTRAINT k PRIMARY KEY , UNIQUE ( a ) ) ; ALTER TABLE t ADD COLUMN b int",
            "UPDATE t SET ( a , b ) = ( 1 , 2 ) FROM u ; INSERT INTO t SELECT 1 ON CONFLICT DO NOTHING RETURNING *",
        ][which];
        let mut words: Vec<_> = text.split(' ').collect();
        let cut = cut % words.len();
        words.drain(cut..words.len().min(cut + length));
        if let Err(error) = parse(&words.join(" ")) {
            prop_assert!(error.location.is_some(), "{error}");
        }
    }
}
