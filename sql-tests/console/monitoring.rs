//! `/metrics`, `/health` and `/ready`.

use weir::console::{self, Access, Opening};
use weir::coordinator::{Config, Database};

use super::{ask, get};
use crate::harness::Server;

#[test]
fn metrics_say_what_the_system_relations_do() {
    let server = Server::start();
    let mut client = server.connect();
    client.run(
        "CREATE STREAM \"a\"\"\\\nb\" (n int, ts timestamptz, WATERMARK FOR ts AS ts);
         CREATE MATERIALIZED VIEW v WITH (latency_target = '250 ms') AS SELECT 1 / n FROM \"a\"\"\\\nb\";
         INSERT INTO \"a\"\"\\\nb\" VALUES (1, '1970-01-01 00:01:00.5Z'), (0, '1970-01-01 00:00Z');
         CREATE SOURCE made (id int) WITH (connector = 'generator', rows = 7);
         CREATE SINK nowhere FROM made WITH (connector = 'blackhole');
         CREATE SUBSCRIPTION named ON made",
    );
    client.run("WAIT FOR made; SELECT * FROM weir.errors; CHECKPOINT");
    let position = format!("weir_log_position {}", client.row("SELECT weir.position()"));
    let text = get(&server, "/metrics", &[]).text();
    for line in [
        "# TYPE weir_stream_rows_total counter",
        r#"weir_stream_rows_total{stream="a\"\\\nb"} 2"#,
        r#"weir_stream_watermark_timestamp_seconds{stream="a\"\\\nb"} 60.5"#,
        "# TYPE weir_view_failed gauge",
        r#"weir_view_failed{view="v"} 1"#,
        r#"weir_view_latency_target_seconds{view="v"} 0.25"#,
        r#"weir_source_rows_total{source="made"} 7"#,
        r#"weir_sink_rows_total{sink="nowhere"} 7"#,
        r#"weir_subscription_failing{subscription="named"} 0"#,
        r#"weir_worker_state_bytes{worker="1"} 0"#,
        &position,
    ] {
        assert!(text.lines().any(|it| it == line), "{line} is not in\n{text}");
    }
}

#[test]
fn a_server_that_still_recovers_is_healthy_but_not_ready() {
    let (runtime, opening) = (tokio::runtime::Runtime::new().unwrap(), Opening::default());
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    runtime.spawn(console::serve(
        listener,
        Default::default(),
        opening.clone(),
        Access { password: None, hosts: Vec::new() },
    ));
    let statuses = || ["/health", "/ready", "/metrics"].map(|it| ask(&address, &format!("GET {it}"), &[], b"").status);
    assert_eq!(statuses(), [200, 503, 503]);

    let directory = tempfile::tempdir().unwrap();
    let data = directory.path().to_owned();
    let config = Config { data, workers: 1, memory_limit_bytes: 64 << 20, connectors: Default::default() };
    let database = opening.get_or_init(|| Database::open(config).unwrap());
    assert_eq!(statuses(), [200, 200, 200]);
    database.close().unwrap();
}
