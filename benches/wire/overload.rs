//! An open-loop load on a view with a latency target, measured at a subscriber from when each batch was due.
//!
//! The server has one worker, which leaves a core for the socket and the clients. The view's regular expression makes
//! that worker the limit, and not the disk, even at ten times its capacity. It passes every row, so the right answers can be had without it.

use std::collections::HashMap;
use std::fmt::Write;
use std::time::{Duration, Instant};

use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use crate::harness::{Client, Server, weir};
use crate::measure::{Bench, Row, quantile};
use crate::picture::{self, Curve, Panel};

const TARGET_MS: f64 = 100.0;
const PERIOD: Duration = Duration::from_millis(10);
const COSTLY: &str = "regexp_replace(lower(repeat(line, 24)), '[0-9]+', '#', 'g') ~ 'firefox/#'";
const CALM: f64 = 0.2;
const PICTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/overload.svg");

fn query(window_ms: u32, condition: &str) -> String {
    format!(
        "SELECT window_start, page, count(*) AS hits, sum(even) AS even, error_margin(sum(even)) AS even_margin,
                sum(skewed) AS skewed, error_margin(sum(skewed)) AS skewed_margin
         FROM TUMBLE(clicks, ts, INTERVAL '{window_ms} ms') WHERE {condition} GROUP BY window_start, page"
    )
}

struct Rig {
    server: Server,
    client: Client,
    window_ms: u32,
    /// Of COPY, and where each ends.
    lines: (String, Vec<usize>),
    random: SmallRng,
}

/// A batch: when it was due, in seconds from the start, and its latency, if it changed the view.
type Sample = (f64, Option<f64>);

impl Rig {
    /// `options` are those of the view `v`.
    fn new(options: &str, window_ms: u32, condition: &str) -> Self {
        let server = Server::launch(weir("serve").args(["--workers", "1"]));
        let (mut client, mut random, mut lines) =
            (server.connect(), SmallRng::seed_from_u64(1), (String::new(), vec![0]));
        client.run(&format!(
            "CREATE STREAM clicks (ts timestamptz DEFAULT now(), page int, even int, skewed int, line text,
                                   WATERMARK FOR ts AS ts);
             CREATE MATERIALIZED VIEW v WITH ({options}) AS {}",
            query(window_ms, condition)
        ));
        for row in 0..200_000 {
            let log_normal = ((0..12).map(|_| random.random::<f64>()).sum::<f64>() - 6.0).exp();
            let (page, even) = (random.random_range(0..100), random.random_range(0..1000));
            writeln!(lines.0, "{page}\t{even}\t{:.0}\tGET /items/{row} 200 Firefox/128.0", 100.0 * log_normal).unwrap();
            lines.1.push(lines.0.len());
        }
        Self { server, client, window_ms, lines, random }
    }

    fn with_mode(mode: &str, window_ms: u32) -> Self {
        Self::new(&format!("latency_target = '{TARGET_MS} ms', shed = '{mode}', repair = false"), window_ms, COSTLY)
    }

    fn send(&mut self, rows: usize) {
        let first = self.random.random_range(0..self.lines.1.len() - rows);
        let data = &self.lines.0.as_bytes()[self.lines.1[first]..self.lines.1[first + rows]];
        assert_eq!(self.client.copy_in("COPY clicks (page, even, skewed, line) FROM STDIN", data).error, None);
    }

    /// Rows a second, with the view never far behind.
    fn capacity(mut self, batch_rows: usize) -> f64 {
        let (started, mut rows) = (Instant::now(), 0);
        while started.elapsed() < Duration::from_secs(4) {
            (0..50).for_each(|_| self.send(batch_rows));
            self.client.run("SELECT * FROM v WHERE window_start = now() AND page = 0");
            rows += 50 * batch_rows;
        }
        rows as f64 / started.elapsed().as_secs_f64()
    }

    /// Sends rows at the `rate` that it gives for each second from now, until it gives none.
    fn offer(&mut self, mut rate: impl FnMut(f64) -> Option<f64>) -> Vec<Sample> {
        let mut subscriber = self.server.connect();
        subscriber.send_query("SUBSCRIBE v WITH (SNAPSHOT = false)");
        let watcher = std::thread::spawn(move || {
            let mut seen = HashMap::new();
            while let Some(row) = subscriber.reply_until("D").rows.pop() {
                seen.insert(row[0].clone().unwrap(), Instant::now());
                if row[3].as_deref() == Some("-1") {
                    break;
                }
            }
            seen
        });
        let (start, mut sent) = (Instant::now() + 10 * PERIOD, Vec::new());
        for due in (0..).map(|number| PERIOD * number) {
            let Some(rate) = rate(due.as_secs_f64()) else { break };
            std::thread::sleep((start + due).saturating_duration_since(Instant::now()));
            self.send((rate * PERIOD.as_secs_f64()) as usize);
            sent.push((due, self.client.row("SELECT weir.position()")));
        }
        while !watcher.is_finished() {
            self.client.run("INSERT INTO clicks (page, even, skewed, line) VALUES (-1, 0, 0, 'Firefox/1'); COMMIT; SELECT FROM v LIMIT 1");
            std::thread::sleep(10 * PERIOD);
        }
        let seen = watcher.join().unwrap();
        let latency_ms = |due: Duration, position| Some((*seen.get(position)? - (start + due)).as_secs_f64() * 1e3);
        sent.iter().map(|(due, position)| (due.as_secs_f64(), latency_ms(*due, position))).collect()
    }

    /// A second of calm, and then a step. Gives the p99 from a second after that.
    fn step_p99_ms(&mut self, capacity: f64, times: f64, seconds: f64) -> f64 {
        let samples =
            self.offer(|at_s| (at_s < 1.0 + seconds).then_some(capacity * if at_s < 1.0 { CALM } else { times }));
        quantile(samples.iter().filter(|(at_s, _)| *at_s >= 2.0).filter_map(|(_, ms)| *ms).collect(), 0.99)
    }

    fn number(&mut self, select: &str) -> f64 {
        self.client.row(select).parse().unwrap()
    }

    /// `select` is over the view, `v`, joined to the right answers, `e`.
    fn compared(&self, select: &str) -> String {
        format!("SELECT {select} FROM v FULL JOIN ({}) e USING (window_start, page)", query(self.window_ms, "true"))
    }

    fn wrong_rows(&mut self) -> f64 {
        self.number(&self.compared("count(*) FILTER (WHERE (v.hits, v.even, v.skewed) <> (e.hits, e.even, e.skewed))"))
    }

    fn rows_shed(&mut self) -> f64 {
        self.number("SELECT rows_shed FROM weir.views WHERE name = 'v'")
    }
}

fn row(work: String, (weir, unit): (f64, &'static str), beside: (&'static str, f64), target: &'static str) -> Row {
    Row { work, unit, weir, beside, target }
}

fn latency_row(work: String, p99_ms: f64) -> Row {
    row(format!("p99 latency, {work}"), (p99_ms, "ms"), ("the target", TARGET_MS), "≤ 1×")
}

fn margins(rig: &mut Rig, times: f64) -> Vec<Row> {
    let of_column = |column: &str| {
        let (error, margin) = (format!("abs(v.{column} - e.{column})"), format!("v.{column}_margin"));
        let mut of_estimates = |select: String| rig.number(&format!("{} WHERE NOT _exact", rig.compared(&select)));
        let held = of_estimates(format!("100 * avg(({error} <= {margin})::int)"));
        let [width, needed] =
            [format!("avg({margin})"), format!("percentile_cont(0.95) WITHIN GROUP (ORDER BY {error})")]
                .map(of_estimates);
        [
            row(
                format!("Margins that hold the truth, {column} values at {times}×"),
                (held, "%"),
                ("the least", 93.0),
                "≥ 1×",
            ),
            row(format!("Mean margin, {column} values at {times}×"), (width, ""), ("the width needed", needed), "≤ 2×"),
        ]
    };
    ["even", "skewed"].into_iter().flat_map(of_column).collect()
}

fn steps(bench: &Bench, capacity: f64, seconds: f64) -> Vec<Row> {
    let sampled = ["tuples", "keys"].into_iter().flat_map(|mode| [2.0, 5.0, 10.0].map(|times| (mode, 1000, times)));
    let mut rows = Vec::new();
    for (mode, window_ms, times) in sampled.chain([("windows", 50, 2.0), ("windows", 20, 5.0)]) {
        let work = format!("`{mode}` at {times}× capacity, windows of {window_ms} ms");
        if !bench.wants(&work) {
            continue;
        }
        let mut rig = Rig::with_mode(mode, window_ms);
        rows.push(latency_row(work.clone(), rig.step_p99_ms(capacity, times, seconds)));
        if times == 2.0 {
            let rate = (times * capacity * seconds - rig.rows_shed()) / seconds;
            rows.push(row(format!("Rows processed, {work}"), (rate, "/s"), ("capacity", capacity), "≥ 0.7×"));
        }
        match mode {
            "tuples" if times == 10.0 => rows.extend(margins(&mut rig, times)),
            "tuples" => {}
            _ => assert_eq!(rig.wrong_rows(), 0.0, "{work}"),
        }
        if mode == "windows" {
            let [shown, all] = ["v", "e"].map(|it| rig.number(&rig.compared(&format!("count({it}.hits)"))));
            rows.push(row(format!("Rows shown, {work}"), (shown, ""), ("all", all), ""));
        }
    }
    rows
}

/// A burst of three times the capacity, with shedding and without; then the repair. Draws the picture.
fn burst(capacity: f64) -> Row {
    let load = |at_s: f64| if (3.0..9.0).contains(&at_s) { 3.0 } else { CALM };
    let offer = |rig: &mut Rig| rig.offer(|at_s| (at_s < 26.0).then_some(capacity * load(at_s)));
    let without = offer(&mut Rig::with_mode("none", 1000));
    let mut rig = Rig::with_mode("tuples", 1000);
    let with = offer(&mut rig);
    let mut by_window = |select: &str| {
        let lines = rig.client.rows(&format!(
            "SELECT {select} FROM ({} GROUP BY window_start) w LEFT JOIN weir.gaps USING (window_start) ORDER BY window_start",
            rig.compared("window_start, sum(e.hits) AS hits, avg(abs(v.even / e.even::float - 1)) AS error, avg(v.even_margin / e.even) AS margin") + " WHERE page >= 0"
        ));
        Vec::from_iter(lines.iter().zip(0..).map(|(line, second)| (f64::from(second), line.parse().unwrap())))
    };
    let [kept, error, margin] =
        ["100 - 100.0 * coalesce(rows_shed, 0) / hits", "100 * error", "100 * margin"].map(&mut by_window);
    let worst = |samples: &[Sample]| {
        let worst = |span: &[Sample]| (span[0].0, span.iter().filter_map(|(_, ms)| *ms).fold(1.0, f64::max));
        samples.chunks(20).map(worst).collect()
    };
    let panels = [
        Panel::linear(
            "Offered load, times capacity",
            [Curve("", with.iter().map(|(at_s, _)| (*at_s, load(*at_s))).collect())],
        ),
        Panel::logarithmic(
            "Latency at a subscriber, ms",
            [
                Curve("shed = 'tuples'", worst(&with)),
                Curve("no shedding", worst(&without)),
                Curve("target", vec![(0.0, TARGET_MS), (26.0, TARGET_MS)]),
            ],
        ),
        Panel::linear("Rows kept, % of each window", [Curve("", kept)]),
        Panel::linear(
            "Error of a group's sum before repair, %",
            [Curve("mean error", error), Curve("mean error_margin", margin)],
        ),
    ];
    std::fs::write(PICTURE, picture::draw(&panels)).unwrap();

    let (mut observer, shed, mut took_s) = (rig.server.connect(), rig.rows_shed(), 0.0);
    observer.run("ALTER MATERIALIZED VIEW v SET (repair = true)");
    let samples = rig.offer(|at_s| {
        took_s = at_s;
        (at_s % 0.2 > 0.015 || observer.row("SELECT bool_and(repaired) FROM weir.gaps") != "t")
            .then_some(capacity * CALM)
    });
    assert_eq!(
        rig.number(
            &rig.compared("count(*) FILTER (WHERE (v.hits, v.even, _exact) IS DISTINCT FROM (e.hits, e.even, true))")
        ),
        0.0
    );
    let p99_ms = quantile(samples.iter().filter_map(|(_, ms)| *ms).collect(), 0.99);
    let work = format!("Skipped rows repaired, until the view is exact; p99 meanwhile {p99_ms:.0} ms");
    row(work, (shed / took_s, "/s"), ("spare capacity", capacity * (1.0 - CALM)), "≥ 0.5×")
}

pub fn run(bench: &Bench) -> Vec<Row> {
    let (seconds, patient) = (bench.scaled(60).max(4) as f64, "latency_target = '1 hour', shed = 'tuples'");
    let [capacity, plain] =
        bench.medians(|| [patient, "share = true"].map(|it| Rig::new(it, 1000, COSTLY).capacity(400)));
    let mut rows = vec![row(
        "Capacity of a view that is monitored and can shed".into(),
        (capacity, "/s"),
        ("a plain view", plain),
        "≥ 0.98×",
    )];
    rows.extend(steps(bench, capacity, seconds));
    if !bench.wants("the rest") {
        return rows;
    }

    let mut rig = Rig::with_mode("tuples", 1000);
    let p99_ms = rig.step_p99_ms(capacity, 0.79, seconds);
    rows.push(row(
        format!("Rows shed at 0.79× capacity; p99 {p99_ms:.0} ms"),
        (rig.rows_shed(), ""),
        ("offered", 0.79 * capacity * seconds),
        "0",
    ));

    rig = Rig::new(&format!("latency_target = '{TARGET_MS} ms'"), 1000, "true");
    rig.client.run(&format!("CREATE MATERIALIZED VIEW costly AS {}", query(1000, COSTLY)));
    rows.push(latency_row(
        "a cheap view beside one without a target at 2× capacity".into(),
        rig.step_p99_ms(capacity, 2.0, seconds),
    ));
    drop(rig);
    rows.push(burst(capacity));
    rows
}
