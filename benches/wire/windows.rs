//! What windows cost in the server's CPU time: overlapping ones, and after a long history.
//!
//! Rows arrive as binary COPYs of 20,000, so the watermark moves and windows close all along.

use crate::harness::Server;
use crate::harness::flights::{self, COLUMNS, DELAYS, Flights, WATERMARK};
use crate::measure::{Bench, Row, cpu_s, timetable, weir_with};

const COMMIT_ROWS: usize = 20_000;
const HOP_ROWS: usize = 5_000_000;
const STEADY_ROWS: usize = 50_000_000;
/// The first of these parts of the run is compared with the last.
const STEADY_PARTS: usize = 10;
const ON_CLOSE: &str = "EMIT ON WINDOW CLOSE";

/// The CPU time for the next `rows`, up to the end of the query `catch_up`.
fn load_cpu_s(server: &Server, flights: &mut Flights, rows: usize, catch_up: &str) -> f64 {
    let (mut client, mut data) = (server.connect(), Vec::new());
    let before_s = cpu_s(server.pid());
    for start in (0..rows).step_by(COMMIT_ROWS) {
        data.clear();
        flights.write_binary(COMMIT_ROWS.min(rows - start), &mut data).unwrap();
        assert_eq!(client.copy_in("COPY departures FROM STDIN BINARY", &data).error, None);
    }
    client.run(catch_up);
    cpu_s(server.pid()) - before_s
}

/// A read waits until the view has reached the newest position.
const CATCH_UP: &str = "SELECT origin FROM delays LIMIT 1";

pub fn hop(bench: &Bench) -> Vec<Row> {
    let rows = bench.scaled(HOP_ROWS);
    let stream = format!("CREATE STREAM departures ({COLUMNS}, {WATERMARK})");
    let with_view = |windows: &str| {
        let view = format!("SELECT window_start, {DELAYS} FROM {windows} GROUP BY window_start, origin {ON_CLOSE}");
        let server = weir_with(&format!("{stream}; CREATE MATERIALIZED VIEW delays AS {view}"));
        load_cpu_s(&server, &mut timetable(), rows, CATCH_UP)
    };
    let [hop, tumble, no_view] = bench.medians(|| {
        [
            with_view("HOP(departures, sched_dep, INTERVAL '1 minute', INTERVAL '1 hour')"),
            with_view("TUMBLE(departures, sched_dep, INTERVAL '1 minute')"),
            load_cpu_s(&weir_with(&stream), &mut timetable(), rows, ""),
        ]
    });
    let row = |(part, less): (&str, f64)| Row {
        work: format!("CPU for a hop of 60 slides over {rows} rows, {part}"),
        unit: "s",
        weir: hop - less,
        beside: ("a tumble of its slide", tumble - less),
        target: "≤ 1.5×",
    };
    [("the whole server", 0.0), ("less loading with no view", no_view)].map(row).into()
}

/// One run for each way to emit, as a run is long and averages over hundreds of commits.
pub fn steady(bench: &Bench) -> Vec<Row> {
    let part_rows = bench.scaled(STEADY_ROWS / STEADY_PARTS);
    let mut table = Vec::new();
    for emit in ["EMIT CHANGES", ON_CLOSE] {
        let (server, mut flights) = (weir_with(&flights::schema(emit)), timetable());
        let [first, .., last] = [(); STEADY_PARTS].map(|()| {
            let row_ns = load_cpu_s(&server, &mut flights, part_rows, CATCH_UP) * 1e9 / part_rows as f64;
            let state_bytes = server.connect().row("SELECT state_bytes FROM weir.views WHERE name = 'delays'");
            (row_ns, state_bytes.parse::<f64>().unwrap() / 1e3)
        });
        let rows = part_rows * STEADY_PARTS;
        let work = format!("CPU for a row in the last tenth of {rows}, {emit}");
        table.push(Row { work, unit: "ns", weir: last.0, beside: ("the first tenth", first.0), target: "1×" });
        if emit == ON_CLOSE {
            let work = format!("state after {rows} rows, {emit}");
            table.push(Row { work, unit: "kB", weir: last.1, beside: ("after a tenth", first.1), target: "1×" });
        }
    }
    table
}
