use proptest::prelude::*;

use super::parse;
use crate::error::{Error, SqlState};
use crate::sql::statement::{Emit, ExplainTarget, InsertSource, Setting, Statement, SubscribeTarget};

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
    assert!(matches!(one("EXPLAIN v"), Statement::Explain(ExplainTarget::View(_))));
    assert!(matches!(one("EXPLAIN (SELECT 1)"), Statement::Explain(ExplainTarget::Select(_))));
    assert!(matches!(one("EXPLAIN SELECT 1 EMIT CHANGES"), Statement::Explain(ExplainTarget::Continuous(_))));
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
            InsertSource::Values(rows) => Some(rows.iter().map(|row| row.iter().flatten().count()).collect::<Vec<_>>()),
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
fn a_definition_keeps_its_own_text() {
    let stream = "CREATE STREAM s (é int DEFAULT 1 NOT NULL, watermark text GENERATED ALWAYS AS (é::text) STORED,\n\
                  ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '5' SECOND) WITH (retention = '7 days')";
    let statements = parse(&format!("SELECT 'ü';\n  {stream} ; SELECT 2")).unwrap();
    let Statement::CreateStream(create) = &statements[1] else { panic!() };
    assert_eq!(create.text, stream);
    assert!(create.columns[0].not_null && create.columns[1].generated.is_some() && create.watermark.is_some());
    assert_eq!(create.columns[0].default.as_ref().unwrap().to_string(), "1");
    assert_eq!(create.name.span.start.line, 2);
}

#[test]
fn set_in_all_its_spellings() {
    for (text, expected) in [
        ("SET TIME ZONE 'Europe/Berlin'", "timezone=Europe/Berlin"),
        ("SET TIME ZONE -8", "timezone=-8"),
        ("SET LOCAL TIME ZONE LOCAL", "local timezone"),
        ("SET NAMES 'UTF8'", "client_encoding=UTF8"),
        ("SET SESSION weir.max_staleness TO '5 s'", "weir.max_staleness=5 s"),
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
        ("CREATE TABLE t (a int)", "CREATE TABLE"),
        ("CREATE OR REPLACE VIEW v AS SELECT 1", "CREATE VIEW"),
        ("CREATE OR REPLACE MATERIALIZED VIEW v AS SELECT 1", "CREATE OR REPLACE"),
        ("DROP SINK k", "DROP SINK"),
        ("UPDATE s SET a = 1", "UPDATE"),
        ("SAVEPOINT p", "SAVEPOINT"),
        ("CREATE STREAM s (a int PRIMARY KEY)", "PRIMARY KEY"),
        ("CREATE STREAM s (a int, CHECK (a > 0))", "CHECK"),
        ("SELECT 1 EMIT CHANGES EVERY INTERVAL '1 s'", "EMIT CHANGES EVERY"),
        ("INSERT INTO s VALUES (1) ON CONFLICT DO NOTHING", "INSERT … ON CONFLICT"),
        ("INSERT INTO s SELECT a FROM t RETURNING a", "INSERT … RETURNING"),
        ("EXPLAIN ANALYZE v", "EXPLAIN ANALYZE"),
        ("EXPLAIN (FORMAT json) SELECT 1", "EXPLAIN (FORMAT)"),
        ("COPY s FROM 'rows.csv'", "COPY FROM a file on the server"),
        ("COPY s TO PROGRAM 'gzip'", "COPY TO PROGRAM"),
        ("ALTER STREAM s ADD COLUMN b int", "ALTER … ADD COLUMN"),
        ("BEGIN ISOLATION LEVEL SERIALIZABLE", "isolation level SERIALIZABLE"),
        ("FETCH BACKWARD 1 c", "FETCH BACKWARD"),
        ("SELECT * FROM SESSION(s PARTITION BY k, ts, INTERVAL '1 m')", "SESSION(… PARTITION BY …)"),
        ("SELECT * FROM s JOIN t FOR SYSTEM_TIME AS OF s._time ON true", "FOR SYSTEM_TIME AS OF"),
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
    for link in deep {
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
    fn a_mangled_statement_parses_or_is_told_where_it_fails(which in 0..4usize, cut in 0..40usize, length in 1..4usize) {
        let text = [
            "CREATE STREAM s ( a int DEFAULT 1 NOT NULL , WATERMARK FOR ts AS ts - INTERVAL '1 s' ) WITH ( a = 1 )",
            "INSERT INTO s ( a , b ) VALUES ( 1 , DEFAULT ) , ( 2 , 'é' ) ORDER BY 1",
            "COPY ( SUBSCRIBE ( SELECT a FROM t EMIT FINAL ) AFTER 1 ) TO STDOUT CSV FORCE QUOTE a , b",
            "BEGIN READ ONLY , DEFERRABLE ; SET LOCAL a . b TO 1 , - 2 ; FETCH FORWARD 2 FROM c",
        ][which];
        let mut words: Vec<_> = text.split(' ').collect();
        let cut = cut % words.len();
        words.drain(cut..words.len().min(cut + length));
        if let Err(error) = parse(&words.join(" ")) {
            prop_assert!(error.location.is_some(), "{error}");
        }
    }
}
