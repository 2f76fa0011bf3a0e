//! `weir demo`: a stream of made-up page views, one of requests that come in bursts, and a few views on them, all in the SQL that a client would send.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use rand::seq::IndexedRandom;
use tokio::task::JoinHandle;
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use weir::coordinator::{Database, Session, Settings};
use weir::error::Result;

const SCHEMA: &str = "
CREATE STREAM IF NOT EXISTS clicks (
    ts timestamptz, page text, country text, visitor int, load_ms int,
    WATERMARK FOR ts AS ts - INTERVAL '1 second');

CREATE MATERIALIZED VIEW IF NOT EXISTS traffic AS
SELECT window_start, page, count(*) AS hits, round(avg(load_ms)) AS mean_ms, max(load_ms) AS worst_ms
FROM TUMBLE(clicks, ts, INTERVAL '2 seconds') GROUP BY window_start, page
EMIT ON WINDOW CLOSE;

CREATE MATERIALIZED VIEW IF NOT EXISTS visitors AS
SELECT window_end, country, count(DISTINCT visitor) AS visitors
FROM HOP(clicks, ts, INTERVAL '5 seconds', INTERVAL '1 minute') GROUP BY window_end, country
EMIT ON WINDOW CLOSE;

CREATE MATERIALIZED VIEW IF NOT EXISTS totals AS
SELECT page, count(*) AS hits, count(*) FILTER (WHERE load_ms > 500) AS slow
FROM clicks GROUP BY page;

CREATE MATERIALIZED VIEW IF NOT EXISTS slowest AS
SELECT window_start, page, max(load_ms) AS worst_ms
FROM TUMBLE(clicks, ts, INTERVAL '10 seconds') GROUP BY window_start, page
EMIT ON WINDOW CLOSE;

CREATE SINK IF NOT EXISTS archive FROM traffic WITH (connector = 'file', path = 'traffic', format = 'csv');

CREATE STREAM IF NOT EXISTS requests (ts timestamptz, line text, WATERMARK FOR ts AS ts) WITH (retention = '10 minutes');

CREATE MATERIALIZED VIEW IF NOT EXISTS crawlers WITH (latency_target = '100 ms', shed = 'tuples') AS
SELECT window_start, count(*) AS hits, round(error_margin(count(*))) AS plus_minus
FROM TUMBLE(requests, ts, INTERVAL '1 second')
WHERE regexp_replace(lower(repeat(line, 64)), '[0-9]+', '#', 'g') ~ '(bot|spider)/#'
GROUP BY window_start";

const SUGGESTIONS: &str = "    SUBSCRIBE traffic;        -- each window as it closes; Ctrl-C stops it
    SELECT * FROM totals ORDER BY hits DESC;
    SELECT * FROM visitors ORDER BY window_end DESC, visitors DESC LIMIT 5;
    SHOW CREATE MATERIALIZED VIEW traffic;

Every minute, a burst of requests is more than the view crawlers can take. Watch it estimate, and then repair:

    SELECT * FROM crawlers ORDER BY window_start DESC LIMIT 12 \\watch 1
    SELECT name, status, latency_p99_ms, share_kept, rows_shed FROM weir.views;
    SELECT * FROM weir.gaps;";

/// A page, how often it is asked for, and its usual time to load.
const PAGES: [(&str, u32, f64); 4] = [("/", 8, 40.0), ("/search", 5, 180.0), ("/cart", 2, 90.0), ("/pay", 1, 320.0)];
const COUNTRIES: [&str; 5] = ["BR", "DE", "IN", "JP", "US"];
const VISITORS: usize = 20_000;
const STRAGGLERS: f64 = 0.001;
const PERIOD: Duration = Duration::from_millis(100);
/// In periods: the first burst comes soon.
const MINUTE: u64 = 600;
const BURST: std::ops::Range<u64> = 150..200;
/// Requests in a period.
const CALM_ROWS: usize = 20;
const BURST_ROWS_A_CORE: usize = 5000;

/// Makes the views, says how to look at them, and feeds them until `shutdown`.
pub async fn start(
    database: &Database,
    address: SocketAddr,
    console: Option<String>,
    shutdown: CancellationToken,
) -> Result<JoinHandle<()>> {
    let (mut session, mut notices) = database.session(Settings::new("weir", "weir"));
    tokio::spawn(async move { while notices.recv().await.is_some() {} });
    session.run(SCHEMA).await?;
    console.inspect(|console| println!("Open the console at {console}, pick the view crawlers, and choose Chart.\n"));
    println!(
        "Connect with:\n\n    psql -h {} -p {} -U weir\n\nand try:\n\n{SUGGESTIONS}\n",
        address.ip(),
        address.port()
    );

    Ok(tokio::spawn(async move {
        let mut ticks = tokio::time::interval(PERIOD);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let started = Instant::now();
        let burst_rows = BURST_ROWS_A_CORE * std::thread::available_parallelism().map_or(1, usize::from);
        while shutdown.run_until_cancelled(ticks.tick()).await.is_some() {
            let period = started.elapsed().div_duration_f64(PERIOD) as u64;
            let requests = insert_requests(if BURST.contains(&(period % MINUTE)) { burst_rows } else { CALM_ROWS });
            if let Err(error) = insert(&mut session, [insert_clicks(), requests]).await {
                tracing::warn!("the demo's traffic has stopped: {error}");
                break;
            }
        }
        session.close().await;
    }))
}

async fn insert(session: &mut Session, statements: [String; 2]) -> Result<()> {
    for statement in statements {
        session.run(&statement).await?;
    }
    Ok(())
}

fn insert_requests(rows: usize) -> String {
    format!(
        "INSERT INTO requests SELECT now(), 'GET /items/' || n || ' 200 ' || n % 977 || ' Mozilla/5.0 '
                || CASE WHEN random() < 0.2 THEN 'ShopBot/2.1' ELSE 'Firefox/128.0' END
         FROM generate_series(1, {rows}) n"
    )
}

/// The clicks are a little out of order, and a few are late.
fn insert_clicks() -> String {
    let now = chrono::Utc::now();
    let click = |_| {
        let delay_ms_max = if rand::random_bool(STRAGGLERS) { 10_000 } else { 800 };
        let ts = now - Duration::from_millis(rand::random_range(0..delay_ms_max));
        let (page, _, usual_ms) = PAGES.choose_weighted(&mut rand::rng(), |page| page.1).unwrap_or(&PAGES[0]);
        let load_ms = usual_ms * (0.5 - (1.0 - rand::random::<f64>()).ln() / 2.0);
        let visitor = rand::random_range(0..VISITORS);
        format!(
            "('{}', '{page}', '{}', {visitor}, {load_ms:.0})",
            ts.to_rfc3339(),
            COUNTRIES[visitor % COUNTRIES.len()]
        )
    };
    format!("INSERT INTO clicks VALUES {}", (0..rand::random_range(10..30)).map(click).collect::<Vec<_>>().join(", "))
}
