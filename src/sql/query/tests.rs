use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::datasource::{MemTable, provider_as_source};
use futures::{StreamExt, TryStreamExt};

use super::*;
use crate::data::{display_value, parse_value};
use crate::functions::rows;
use crate::sql::parser::parse;
use crate::sql::statement::Statement;

/// One relation: `events (ts timestamptz, k text, v integer)`, with a hidden `_pos`.
struct Events;

impl Relations for Events {
    fn source(&self, _: Option<&str>, name: &str) -> Result<Arc<dyn TableSource>> {
        if name != "events" {
            return Err(Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist")));
        }
        let column = |name: &str, sql_type: SqlType, values: &str| {
            let list = parse_value(values, &SqlType::Array(Box::new(sql_type.clone())), Zone::UTC).unwrap();
            let metadata = HashMap::from_iter(name.starts_with('_').then(|| (HIDDEN.to_owned(), String::new())));
            let values = arrow::array::AsArray::as_list::<i32>(&list).value(0);
            (Field::new(name, sql_type.arrow(), true).with_metadata(metadata), values)
        };
        let (fields, columns): (Vec<_>, Vec<_>) = [
            column("ts", SqlType::TimestampTz, "{2024-01-01 10:04:30,2024-01-01 10:05:30,NULL}"),
            column("k", SqlType::Text, "{a,b,a}"),
            column("v", SqlType::Integer, "{4,0,6}"),
            column("_pos", SqlType::BigInt, "{1,2,3}"),
        ]
        .into_iter()
        .unzip();
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
        Ok(provider_as_source(Arc::new(MemTable::try_new(batch.schema(), vec![vec![batch]])?)))
    }
}

static EXECUTOR: LazyLock<Executor> = LazyLock::new(|| Executor::new(2, 1 << 30, 1 << 30));

fn environment() -> Environment {
    let settings = Arc::new(|name: &str| (name == "timezone").then(|| "UTC".to_owned()));
    let (user, database) = ("ada".to_owned(), "weir".to_owned());
    Environment {
        zone: Zone::UTC,
        now_us: 1_704_103_200_000_000,
        position: 7,
        user,
        database,
        settings,
        objects: None,
        configure: None,
    }
}

fn parsed(sql: &str) -> Result<ast::Query> {
    match parse(sql)?.remove(0) {
        Statement::Select(query) => Ok(*query),
        other => panic!("not a query: {other:?}"),
    }
}

fn bound(sql: &str) -> Result<Bound> {
    bind(&parsed(sql)?, &Events, &[], Zone::UTC)
}

/// Rows apart by ` ; `, values by `|`.
async fn rows_of(plan: LogicalPlan, columns: &[Column]) -> Result<String> {
    let batches: Vec<_> = run(plan, &environment(), &EXECUTOR).await?.try_collect().await?;
    let mut rows = Vec::new();
    for batch in batches {
        let layouts: Vec<_> = batch.columns().iter().map(|column| column.data_type().clone()).collect();
        assert_eq!(layouts, columns.iter().map(|column| column.sql_type.arrow()).collect::<Vec<_>>());
        for row in 0..batch.num_rows() {
            let value = |column: &ArrayRef| display_value(column, row, Zone::UTC).unwrap_or_else(|| "NULL".to_owned());
            rows.push(batch.columns().iter().map(value).collect::<Vec<_>>().join("|").replace('\n', "\\n"));
        }
    }
    Ok(rows.join(" ; "))
}

/// The names and type OIDs of the columns, then the rows.
async fn answer(sql: &str) -> Result<String> {
    let Bound { plan, columns, .. } = bound(sql)?;
    let header: Vec<_> = columns.iter().map(|column| format!("{}:{}", column.name, column.sql_type.oid())).collect();
    Ok(format!("{} => {}", header.join(" "), rows_of(plan, &columns).await?).trim_end().to_owned())
}

async fn check(cases: &[(&str, &str)]) {
    for (sql, expected) in cases {
        let rows = async { bound(sql).map(|bound| async move { rows_of(bound.plan, &bound.columns).await })?.await };
        let found = rows.await.unwrap_or_else(|error| error.state.code().to_owned());
        assert_eq!(found, *expected, "{}", crate::data::clip(sql));
    }
}

/// Each `.answers` file has a line for each statement of its `.sql` file, as PostgreSQL 15 answered it.
macro_rules! oracle {
    ($($name:ident),*) => {$(
        #[tokio::test]
        async fn $name() {
            let statements = include_str!(concat!("../../../sql-tests/oracle/", stringify!($name), ".sql"));
            let answers = include_str!(concat!("../../../sql-tests/oracle/", stringify!($name), ".answers"));
            assert_eq!(statements.lines().count(), answers.lines().count());
            for (sql, expected) in statements.lines().zip(answers.lines()) {
                assert_eq!(answer(sql).await.unwrap_or_else(|error| error.state.code().to_owned()), expected, "{sql}");
            }
        }
    )*};
}

mod as_in_postgresql {
    use super::answer;

    oracle!(numbers, types, strings, arrays, queries, grouping, json, formats, library, ranking, sequences);
}

#[tokio::test]
async fn a_numeric_result_has_the_scale_of_its_type() {
    check(&[
        ("SELECT 1 / 3.0, 2.0 / 3, sqrt(2.0)", "0.3333333333333333|0.6666666666666667|1.4142135623730950"),
        ("SELECT x FROM (VALUES (1.5), (2.25)) t(x)", "1.50 ; 2.25"),
        (
            "SELECT x * x, x + 1, x * 0.00000000005 FROM (SELECT '1.5'::text::numeric x) t",
            "2.25|2.5|0.00000000007500000000",
        ),
        ("SELECT x * x FROM (SELECT '0.000015'::text::numeric x) t", "0.0000000002"),
        ("SELECT 99999999999999999999999999999999999999 + 1", "22003"),
        ("SELECT 1e100", "1e+100"),
    ])
    .await;
}

#[tokio::test]
async fn a_condition_fails_only_for_rows_that_nothing_else_rejects() {
    check(&[
        ("SELECT v FROM events WHERE 12 / v > 2 AND k = 'a'", "4"),
        ("SELECT v FROM events WHERE 12 / v > 2 AND nullif(k, 'b') = 'a'", "4"),
        ("SELECT v FROM events WHERE 12 / v > 2 AND k = 'b'", "22012"),
        ("SELECT 12 / v > 2 OR v = 0, coalesce(nullif(k, 'a'), (12 / v)::text) FROM events", "t|3 ; t|b ; f|2"),
        ("SELECT v FROM events GROUP BY v HAVING 12 / v > 2 AND min(k) = 'a'", "4"),
        ("SELECT sum(12 / v) FILTER (WHERE v > 0) FROM events", "5"),
        ("SELECT 1 / 0 FROM events WHERE v < 0", ""),
        ("SELECT t.id FROM (VALUES (4), (9)) t(id) JOIN events ON v = t.id WHERE 8 / t.id > 1", "4"),
        ("SELECT v FROM (VALUES (4), (9)) t(id) JOIN events ON v = t.id WHERE 8 / v > 1", "4"),
        ("SELECT v FROM (VALUES (4, 2), (9, 9)) t(id, n) JOIN events ON v = t.id AND 8 / v = t.n", "4"),
        ("SELECT v FROM events WHERE 8 / v > 1 AND v IN (VALUES (4))", "4"),
        ("SELECT (SELECT sum(8 / v) FROM events WHERE k = t.k) FROM (VALUES ('a')) t(k)", "3"),
        ("SELECT sum(CASE WHEN v > 0 THEN (SELECT count(*) FROM events WHERE v < 12 / e.v) END) FROM events e", "2"),
        ("SELECT count(*) FROM events WHERE CASE WHEN v > 0 THEN 24 / v IN (SELECT v FROM events) END", "2"),
        ("SELECT CASE WHEN v < 0 THEN (SELECT v FROM events) END FROM events", "NULL ; NULL ; NULL"),
        ("SELECT TRY_CAST(x AS int) FROM (VALUES ('1'), ('x'), (NULL), ('3')) t(x)", "1 ; NULL ; NULL ; 3"),
    ])
    .await;
}

#[tokio::test]
async fn a_constant_is_no_longer_one_above_an_outer_join() {
    let join = "events e LEFT JOIN (SELECT v, 1 AS one FROM events WHERE v = 0) z USING (v)";
    check(&[
        (&format!("SELECT one FROM {join} ORDER BY z.v DESC"), "NULL ; NULL ; 1"),
        (&format!("SELECT one, count(*) FROM {join} GROUP BY one ORDER BY one DESC"), "NULL|2 ; 1|1"),
    ])
    .await;
}

#[tokio::test]
async fn windows_and_hidden_columns() {
    let hop = "HOP(events, ts, INTERVAL '2 minutes', INTERVAL '5' MINUTE)";
    check(&[
        ("SELECT * FROM events WHERE _pos = 3", "NULL|a|6"),
        (
            "SELECT *, events._pos FROM TUMBLE(events, ts, INTERVAL '5 minutes') WHERE events.k = 'a'",
            "2024-01-01 10:04:30+00|a|4|2024-01-01 10:00:00+00|2024-01-01 10:05:00+00|1",
        ),
        (
            &format!(
                "SELECT window_start::time, window_end::time, count(*) FROM {hop} \
                 GROUP BY window_start ORDER BY 1"
            ),
            "10:00:00|10:05:00|1 ; 10:02:00|10:07:00|2 ; 10:04:00|10:09:00|2",
        ),
        (
            "SELECT w.window_end::time FROM TUMBLE((SELECT ts::timestamp FROM events), ts, '1 hour', '5 minutes') w",
            "10:05:00 ; 11:05:00",
        ),
        ("WITH e AS (SELECT * FROM events) SELECT count(*) FROM TABLE(TUMBLE(TABLE e, DESCRIPTOR(ts), '1 day'))", "2"),
        (
            &format!(
                "SELECT window_start::time, sum(n) \
                 FROM TUMBLE((SELECT window_start, count(*) n FROM {hop} GROUP BY 1), window_start, '1 hour') \
                 GROUP BY window_start"
            ),
            "10:00:00|5",
        ),
        ("SELECT * FROM TUMBLE(events, v, '1 hour')", "42804"),
        ("SELECT * FROM TUMBLE(events, ts, '0')", "22023"),
        ("SELECT * FROM TUMBLE(events, ts, '1 month 1 day')", "22023"),
        ("SELECT * FROM CUMULATE(events, ts, '7 hours', '1 day')", "22023"),
    ])
    .await;
}

#[tokio::test]
async fn the_environment_is_read_when_a_query_runs() {
    check(&[
        ("SELECT now(), current_date, weir.position(), current_user", "2024-01-01 10:00:00+00|2024-01-01|7|ada"),
        ("SELECT current_setting('TimeZone'), current_setting(k, true) FROM events LIMIT 1", "UTC|NULL"),
        ("SELECT pg_catalog.version() LIKE 'PostgreSQL 15%Weir%', pg_sleep(0.001)", "t|"),
        ("SELECT count(DISTINCT gen_random_uuid()), count(DISTINCT random()) FROM events", "3|3"),
    ])
    .await;
}

#[tokio::test]
async fn what_is_not_supported_is_refused() {
    let queries = [
        "SELECT * FROM events TABLESAMPLE BERNOULLI (10)",
        "SELECT * FROM events FOR UPDATE",
        "SELECT * INTO copy FROM events",
        "SELECT k COLLATE \"en_US\" FROM events",
        "SELECT * FROM events ORDER BY v FETCH FIRST 1 PERCENT ROWS ONLY",
        "SELECT ARRAY[[1]]",
        "SELECT lag(v, v) OVER () FROM events",
        "SELECT pg_sleep(v) FROM events",
        "SELECT (SELECT count(*) FROM events WHERE v < r) FROM (SELECT random() r) t",
        "WITH r AS (SELECT random()) SELECT * FROM r a, r b",
    ];
    check(&queries.map(|sql| (sql, "0A000"))).await;
}

#[tokio::test]
async fn large_queries_run_or_are_refused() {
    let list =
        |count: usize, item: fn(usize) -> String, separator| (0..count).map(item).collect::<Vec<_>>().join(separator);
    let nest = |depth: usize, open: &str, core: &str, close: &str| open.repeat(depth) + core + &close.repeat(depth);
    let tripling = list(40, |n| format!("t{} AS (SELECT v + v - v AS v FROM t{n})", n + 1), ", ");
    let doubling = list(40, |n| format!("t{} AS (SELECT * FROM t{n} UNION ALL SELECT * FROM t{n})", n + 1), ", ");
    check(&[
        (&format!("SELECT count(*) FROM events WHERE v IN ({})", list(20_000, |n| n.to_string(), ",")), "3"),
        (&format!("SELECT count(*) FROM events WHERE {}", list(400, |n| format!("v + 1 = {n}"), " OR ")), "3"),
        (&format!("SELECT count(*) FROM (VALUES {}) t", list(10_000, |n| format!("({n})"), ",")), "10000"),
        (&format!("SELECT count(*) FROM ({}) t", list(200, |n| format!("SELECT {n}"), " UNION ALL ")), "200"),
        (&format!("SELECT v{} FROM events LIMIT 1", " + 1".repeat(120)), "124"),
        (&format!("SELECT v{} FROM events", " + 1".repeat(400)), "54001"),
        (
            &format!("SELECT count(*) FROM {}", list(40, |n| format!("(SELECT {n} FROM events LIMIT 1) t{n}"), ", ")),
            "1",
        ),
        (&format!("SELECT {} FROM events", nest(30, "(", "true", " BETWEEN false AND true)")), "54001"),
        (&format!("WITH t0 AS (SELECT 1), {doubling} SELECT * FROM t40"), "54001"),
        (&format!("WITH t0 AS (SELECT v FROM events), {tripling} SELECT * FROM t40 LIMIT 1"), "4"),
        (&format!("WITH t0 AS (SELECT v FROM events), {tripling} SELECT * FROM t40 WHERE v > 0"), "54001"),
        (
            &format!("SELECT {} FROM events e", list(200, |_| "(SELECT max(k) FROM events WHERE v = e.v)".into(), ",")),
            "54001",
        ),
        (&format!("SELECT {} FROM events", nest(20, "(v = 9 OR (v < 9 AND ", "1 / v > 0", "))")), "22012"),
        (&format!("SELECT {}", nest(20, "(SELECT ", "1", ")")), "54001"),
        ("SELECT repeat('ab', 2000000000)", "54000"),
        ("SELECT * FROM generate_series(1, 9000000000000000000) LIMIT 2", "1 ; 2"),
    ])
    .await;
}

#[tokio::test]
async fn an_endless_query_yields_to_other_tasks() {
    let plan = bound("SELECT count(*) FROM generate_series(1, 9000000000000000000)").unwrap().plan;
    let mut batches = run(plan, &environment(), &EXECUTOR).await.unwrap();
    assert!(futures::poll!(batches.next()).is_pending());
}

#[tokio::test]
async fn parameters_take_the_type_of_their_place() {
    use SqlType::*;
    let query = parsed("SELECT $1 * $2, $3 FROM events WHERE v = ANY($4) AND 1.50 < $5 LIMIT $6").unwrap();
    let bound = bind(&query, &Events, &[Some(Integer), Some(BigInt)], Zone::UTC).unwrap();
    assert_eq!(bound.parameters, [Integer, BigInt, Text, Array(Box::new(Integer)), SqlType::BARE_NUMERIC, BigInt]);
    let values = ["6", "7", "x", "{0,4}", "1.501", "1"].into_iter().zip(&bound.parameters);
    let values: Vec<_> = values.map(|(text, sql_type)| parse_value(text, sql_type, Zone::UTC).unwrap()).collect();
    assert_eq!(rows_of(bound.with_parameters(&values).unwrap(), &bound.columns).await.unwrap(), "42|x");
}

#[tokio::test]
async fn inserted_rows_take_the_types_of_their_targets() {
    let targets = [
        Column::new("d", SqlType::Date),
        Column::new("n", SqlType::SmallInt),
        Column::new("s", SqlType::Varchar(Some(2))),
    ];
    for (sql, expected) in [
        ("SELECT '2024-02-29', 1.5 FROM events LIMIT 1", "2024-02-29|2"),
        ("VALUES (NULL, '1', 12), ('2024-01-01', 2.5, 'ab')", "NULL|1|12 ; 2024-01-01|3|ab"),
        ("SELECT NULL, 1, 'abc'", "22001"),
        ("SELECT k FROM events", "42804"),
        ("SELECT NULL, 1, 2, 3", "42601"),
    ] {
        let rows = async {
            let bound = bind_into(&parsed(sql)?, &Events, &[], Zone::UTC, &targets)?;
            rows_of(bound.plan, &bound.columns).await
        };
        assert_eq!(rows.await.unwrap_or_else(|error| error.state.code().to_owned()), expected, "{sql}");
    }
}

#[test]
fn errors_point_at_their_cause() {
    let error = bound("SELECT k,\n  evnts.v FROM events").unwrap_err();
    assert_eq!((error.location, error.hint.as_deref()), (Some((2, 3)), Some("Did you mean \"events\"?")));
    assert_eq!(bound("SELECT 1 + v FROM events GROUP BY k").unwrap_err().location, Some((1, 12)));
    assert_eq!(bound("SELECT 1 FROM evnts").unwrap_err().location, Some((1, 15)));
}

/// The stored form of an expression over `events`.
fn scalar(sql: &str, zone: Zone) -> Scalar {
    let bound = bind(&parsed(&format!("SELECT {sql} FROM events")).unwrap(), &Events, &[], zone).unwrap();
    let LogicalPlan::Projection(outputs) = fold_constants(bound.plan).unwrap() else { panic!("not a projection") };
    Scalar::from_expr(&outputs.expr[0], outputs.input.schema()).unwrap()
}

#[tokio::test]
async fn a_stored_scalar_lists_the_rows_that_fail() {
    let plan = bound("SELECT * FROM events").unwrap().plan;
    let batch = run(plan, &environment(), &EXECUTOR).await.unwrap().next().await.unwrap().unwrap();
    let compile = |sql| {
        let stored = serde_json::to_string(&scalar(sql, Zone::UTC)).unwrap();
        serde_json::from_str::<Scalar>(&stored).unwrap().compile(&batch.schema()).unwrap()
    };
    let failed = |failures: rows::Failures| failures.iter().map(|(row, error)| (*row, error.state)).collect::<Vec<_>>();

    let (values, failures) = rows::evaluate(&compile(&format!("12 / v{}", " + 0".repeat(100))), &batch);
    assert_eq!(
        (0..3).map(|row| display_value(&values, row, Zone::UTC)).collect::<Vec<_>>(),
        [Some("3".into()), None, Some("2".into())]
    );
    assert_eq!(failed(failures), [(1, SqlState::DIVISION_BY_ZERO)]);

    let conjuncts = ["12 / v > 2", "k::int > 0 OR v = 4", "v < 5"]
        .map(|sql| scalar(sql, Zone::UTC).compile(&batch.schema()).unwrap());
    let (passed, failures) = rows::select(&conjuncts, &batch);
    assert_eq!(passed, vec![true, false, false].into());
    assert_eq!(failed(failures), [(1, SqlState::DIVISION_BY_ZERO)]);
}

#[test]
fn a_stored_literal_keeps_its_value() {
    let literals = "0.1::real, 1e-320::float8, '-0'::float8, 'nan'::float8, 1.50, \
        '1.5'::text::numeric, '\\x00ff'::bytea, INTERVAL '-1 mon 2 days -3 us', \
        DATE '0044-03-15 BC', TIME '24:00', TIMESTAMPTZ '2024-01-01 00:00:00.000001+05', \
        '{\"b\": 1,  \"a\": 2}'::json, '[1.0]'::jsonb, ARRAY['NULL', NULL, '', '\"'], NULL::uuid, '', false";
    let LogicalPlan::Projection(outputs) = bound(&format!("SELECT {literals}")).unwrap().plan else { panic!() };
    for output in outputs.expr {
        let compiled = Scalar::from_expr(&output, &DFSchema::empty()).unwrap().compile(&Schema::empty()).unwrap();
        let literal = compiled.downcast_ref::<datafusion::physical_expr::expressions::Literal>();
        assert_eq!(literal.map(|literal| literal.value()), output.unalias().as_literal());
    }
}

#[test]
fn a_scalar_is_stored_in_postfix_with_its_zone() {
    let scalar = scalar("ts::date > DATE '2024-01-01' + 1", Zone::parse("Europe/Berlin").unwrap());
    assert_eq!(
        serde_json::to_string(&scalar).unwrap(),
        concat!(
            r#"[{"Column":0},"#,
            r#"{"Apply":[{"Function":{"name":"CAST","parameters":["Any"],"#,
            r#""result":"Date","zone":"Europe/Berlin"}},1]},"#,
            r#"{"Literal":["Date","2024-01-02"]},{"Apply":[{"Compare":"Greater"},2]}]"#
        )
    );
}

#[test]
fn a_scalar_reads_as_sql() {
    let names = ["ts", "k", "v"].map(String::from);
    for sql in
        ["(v + 1) * 2 > 3 AND (k IS NOT NULL OR v IN (1, 2))", "CASE v WHEN 1 THEN 'a' ELSE lower(k) END", "ts < now()"]
    {
        assert_eq!(scalar(sql, Zone::UTC).display(&names), sql);
    }
    assert_eq!(scalar("v + random()", Zone::UTC).volatile_name().as_deref(), Some("random"));
}

#[test]
fn a_view_is_made_of_few_kinds_of_node() {
    let sql = "SELECT DISTINCT k, n FROM (SELECT k, count(*) n FROM TUMBLE(events, ts, '1 hour') WHERE v > 1 + 1 \
               GROUP BY k, window_start HAVING sum(v) > 0 UNION ALL SELECT k, v FROM events) t";
    let mut kinds = Vec::new();
    let walk = fold_constants(bound(sql).unwrap().plan).unwrap().apply(|node| {
        kinds.extend(node.display().to_string().split(':').next().map(str::to_owned));
        Ok(TreeNodeRecursion::Continue)
    });
    assert!(walk.is_ok());
    assert_eq!(
        kinds.join(" "),
        "Distinct Projection SubqueryAlias Union Projection Filter Aggregate Filter Windowing TableScan \
         Projection Projection SubqueryAlias TableScan"
    );
}
