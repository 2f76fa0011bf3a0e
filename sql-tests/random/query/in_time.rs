//! Joins that release their rows, and so pass a watermark on. The reference leaves out late rows, and what is not
//! final.

use rand::Rng;

use super::groups::Windows;
use super::joins::KINDS;
use super::{Draft, Generator, Query, Time, blank, held_back, select_list};
use crate::random::data::STREAMS;
use crate::random::dialect::{in_reference, view_or_reference};

impl Query {
    fn watermark(&self) -> &str {
        self.time.watermark.as_ref().unwrap()
    }
}

impl Generator {
    /// One whose time has a watermark.
    pub(super) fn timed_query(&mut self, depth: usize) -> Query {
        loop {
            let (draft, query) = (self.draft.clone(), self.query(depth));
            if query.time.watermark.is_some() {
                return query;
            }
            self.draft = draft;
        }
    }

    /// The sides of a join in time, without their late rows. With `windows`, their times are the starts of those.
    fn timely_sides(&mut self, depth: usize, windows: Option<Windows>) -> [Query; 2] {
        self.draft.closes_windows = true;
        let (lateness_s, mut depths) = (self.draft.lateness_s, [depth, self.one_of(&[0, 0, depth.min(1)])]);
        depths.rotate_left(self.random.random_range(0..2));
        depths.map(|depth| {
            let input = self.timed_query(depth);
            self.draft.passes_late_rows |= input.time.has_late_rows && lateness_s > 0;
            let (time, from, is_timely, known) = match windows {
                Some(it) => ("window_start", it.relation(), "window_end >", it.starts(&input.time, 0)),
                None => ("ts", "? q".into(), "ts >=", Time { has_late_rows: false, ..input.time.clone() }),
            };
            let list = select_list(|name| match name {
                "ts" => time.into(),
                "stamp" => blank(name),
                _ => name.into(),
            });
            let timely = format!("WHERE {is_timely} to_timestamp(stamp - {lateness_s})");
            let timely = in_reference(if input.time.has_late_rows { &timely } else { "" });
            input.inside(&format!("SELECT {list} FROM {from} {timely}"), known)
        })
    }

    /// `sql`, which has the time of the left of `sides`. That can match times on the right up to `high_s` later.
    fn held_by(
        &self,
        sql: String,
        [left, right]: &[Query; 2],
        high_s: i64,
        is_window_start: bool,
        waits: bool,
    ) -> Query {
        let watermark = Some(format!("least({}, {} - ({high_s}))", left.watermark(), right.watermark()));
        let is_window_start = is_window_start && left.time.is_window_start;
        let query = Query { sql, time: Time { watermark, has_late_rows: false, is_window_start } };
        // Waiting holds the watermark back by the lateness too, unless a condition above makes the join an inner one.
        if waits && self.draft.on_close && self.draft.lateness_s > 0 { query.timeless() } else { query }
    }

    /// An interval join or a window join, of any kind.
    pub(super) fn interval_join(&mut self, depth: usize) -> Query {
        let Draft { on_close, lateness_s, .. } = self.draft;
        let windows = self.random.random_bool(0.3).then(|| self.windows());
        let (inputs, sides) = (self.timely_sides(depth, windows), self.sides());
        let bands = [(0, 10), (-7, 7), (-30, -4), (3, 3), (2, 45), (-20, 20)];
        let (low, high) = if windows.is_some() { (0, 0) } else { self.one_of(&bands) };
        let band = match self.random.random_range(0..3) {
            _ if windows.is_some() => "@.ts = #.ts".into(),
            0 => format!("#.ts BETWEEN @.ts + INTERVAL '{low} s' AND @.ts + INTERVAL '{high} s'"),
            1 => format!("@.ts <= #.ts - INTERVAL '{low} s' AND INTERVAL '{high} s' + @.ts >= #.ts"),
            _ => format!("#.ts - @.ts BETWEEN INTERVAL '{low} s' AND INTERVAL '{high} s'"),
        };
        let others = ["", "", " AND @.k = #.k", " AND @.b = #.b", " AND @.n <> #.n", " AND @.f = #.f AND @.n > -2"];
        let on = sides.fill(&(band + self.one_of(&others)));

        let horizons = inputs.each_ref().map(|input| held_back(input.watermark(), lateness_s));
        let left_is_final = format!("(@.ts >= to_timestamp({} - ({high}))) IS NOT TRUE", horizons[1]);
        let right_is_final = format!("(#.ts >= to_timestamp({} + ({low}))) IS NOT TRUE", horizons[0]);
        let if_on_close = |sql: String| in_reference(&sides.fill(if on_close { &sql } else { "" }));
        let [left, right] = inputs.each_ref().map(|input| format!("({})", input.sql));
        let kind = self.one_of(&[&KINDS[..], &["EXISTS", "NOT EXISTS"]].concat());
        let sql = if kind.ends_with("EXISTS") {
            let shown = if_on_close(if kind == "EXISTS" { String::new() } else { format!("AND {left_is_final}") });
            let [l, r] = &sides.0;
            format!("SELECT * FROM {left} {l} WHERE {kind} (SELECT FROM {right} {r} WHERE {on}) {shown}")
        } else {
            let shown =
                format!("WHERE (#.stamp IS NOT NULL OR {left_is_final}) AND (@.stamp IS NOT NULL OR {right_is_final})");
            let from = sides.join([&left, &right], kind, &on);
            format!("SELECT {} FROM {from} {}", self.mixed_list(&sides), if_on_close(shown))
        };
        let is_window_start = low == high && !["RIGHT JOIN", "FULL JOIN"].contains(&kind);
        self.held_by(sql, &inputs, high, is_window_start, ["LEFT JOIN", "FULL JOIN", "NOT EXISTS"].contains(&kind))
    }

    pub(super) fn asof_in_time(&mut self, depth: usize) -> Query {
        let (inputs, test) = (self.timely_sides(depth, None), self.one_of(&[">", ">=", ">="]));
        let horizon = held_back(inputs[1].watermark(), self.draft.lateness_s);
        let shown = format!("WHERE (@.ts {test} to_timestamp({horizon})) IS NOT TRUE");
        let sql = self.nearest(&inputs, "ts", test, &in_reference(if self.draft.on_close { &shown } else { "" }));
        let query = self.held_by(sql, &inputs, 0, true, true);
        // Its watermark is a microsecond past a whole second.
        if test == ">" { query.timeless() } else { query }
    }

    pub(super) fn lookup(&mut self, _: usize) -> Query {
        let (sides, kind, stream) =
            (self.sides(), self.one_of(&KINDS[..2]), self.random.random_range(0..STREAMS.len()));
        let table =
            view_or_reference("heap FOR SYSTEM_TIME AS OF @._time AS # ON", "versions # ON @.round = #.round AND");
        let from = sides.fill(&format!("{} @ {kind} {table} {}", STREAMS[stream].name, self.pairing()));
        let list = self.mixed_list(&sides).replace(&blank("stamp"), &sides.fill("@.stamp"));
        Query { sql: format!("SELECT {list} FROM {from}"), time: self.inputs[stream].time.clone() }
    }
}
