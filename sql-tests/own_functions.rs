//! Functions that users add: what SHOW CREATE says of those in SQL, and those in Rust, which need a database in this process.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array};
use arrow::datatypes::Int64Type;
use futures::TryStreamExt;
use weir::coordinator::{Config, Database, Settings};
use weir::data::{SqlType, Zone, display_value};
use weir::error::Result;
use weir::sql::register_function;

use crate::harness::Server;

#[test]
fn show_create_makes_a_function_and_its_view_again() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE SCHEMA lib; CREATE TABLE t (n int); INSERT INTO t VALUES (1), (NULL); SET search_path = lib, public;
         CREATE FUNCTION \"Plus\"(\"N\" int, int) RETURNS int STRICT AS $$ SELECT coalesce(\"N\", 0) + $2 -- sum $$;
         CREATE MATERIALIZED VIEW public.v AS SELECT \"Plus\"(n, 2) AS m FROM t; RESET search_path",
    );
    let shown = ["FUNCTION lib.\"Plus\"", "MATERIALIZED VIEW v"]
        .map(|what| client.run(&format!("SHOW CREATE {what}")).rows[0][1].clone().unwrap());
    client.run("DROP FUNCTION lib.\"Plus\"(int, int) CASCADE");
    client.run(&shown.join(";"));
    assert_eq!(client.rows("SELECT * FROM v ORDER BY 1"), ["3", "NULL"]);

    client.send_query("SELECT sum(lib.\"Plus\"(n, 10)) FROM t EMIT CHANGES LIMIT 1");
    assert!(client.reply().lines()[0].ends_with("|1|11"));
}

/// The first value of the last of some statements.
pub async fn run(database: &Database, sql: &str) -> Result<Option<String>> {
    let (mut session, _notices) = database.session(Settings::new("weir", "weir"));
    let batches: Vec<_> = session.run(sql).await?.batches.try_collect().await?;
    Ok(batches.first().and_then(|batch| display_value(batch.rows.column(0), 0, Zone::UTC)))
}

type Run<'a> = &'a dyn Fn(&str) -> Result<Option<String>>;

fn squares(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let square = |number: i64| number.checked_mul(number).expect("the square fits");
    Ok(Arc::new(Int64Array::from_iter(arguments[0].as_primitive::<Int64Type>().iter().map(|it| it.map(square)))))
}

#[test]
fn a_program_without_a_rust_function_loses_only_the_view_that_calls_it() {
    let bigint = [SqlType::BigInt];
    register_function("square", &bigint, SqlType::BigInt, squares).unwrap();
    register_function("mistyped", &bigint, SqlType::Text, squares).unwrap();
    for name in ["square", "sum", "Two Words"] {
        assert!(register_function(name, &bigint, SqlType::BigInt, squares).is_err(), "{name}");
    }

    let mut server = Server::start();
    server.terminate();
    let embedded = |data, work: &dyn Fn(Run)| {
        let database =
            Database::open(Config { data, workers: 3, memory_limit_bytes: 256 << 20, connectors: Default::default() })
                .unwrap();
        let runtime = tokio::runtime::Runtime::new().unwrap();
        work(&|sql| runtime.block_on(run(&database, sql)));
        database.close().unwrap();
    };
    let view = "MATERIALIZED VIEW squared AS SELECT sum(square(n)) FROM s";
    embedded(server.data(), &|run| {
        run(&format!("CREATE STREAM s (n int); CREATE {view}; CREATE MATERIALIZED VIEW plain AS SELECT sum(n) FROM s"))
            .unwrap();
        assert_eq!(run("INSERT INTO s VALUES (2), (3), (NULL); SELECT * FROM squared").unwrap().unwrap(), "13");
        assert_eq!(run("SELECT square(n * 10000000000) FROM s").unwrap_err().message, "function square panicked");
        assert_eq!(run("SELECT mistyped(n) FROM s").unwrap_err().state.code(), "38000");
    });

    server.restart(2);
    let mut client = server.connect();
    assert_eq!(client.row("SELECT * FROM squared"), "13");
    client.run("INSERT INTO s VALUES (4)");
    assert_eq!(client.row("SELECT * FROM plain"), "9");
    let error = client.error("SELECT * FROM squared");
    assert!(error.message.ends_with("no longer maintained: function square is not registered"), "{error}");
    server.terminate();

    embedded(server.data(), &|run| {
        assert_eq!(run(&format!("CREATE OR REPLACE {view}; SELECT * FROM squared")).unwrap().unwrap(), "29");
    });
}
