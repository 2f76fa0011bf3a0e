//! DISTINCT, GROUP BY, grouping sets and windows.

use rand::Rng;

use super::{Draft, Generator, Query, Time, blank, held_back, replacing, select_list};
use crate::random::dialect::{in_reference, weir_or_postgres};
use crate::random::expression::{COLUMNS, aggregate};

/// A TUMBLE or a HOP.
#[derive(Clone, Copy)]
pub struct Windows {
    slide_s: i64,
    size_s: i64,
    offset_s: i64,
}

impl Windows {
    /// As the relation `q`, over `?`.
    pub fn relation(self) -> String {
        let [slide, size, offset] = [self.slide_s, self.size_s, self.offset_s].map(|it| format!("INTERVAL '{it} s'"));
        let function = if slide == size { "TUMBLE(?, ts".into() } else { format!("HOP(?, ts, {slide}") };
        let last = format!("date_bin({slide}, ts, to_timestamp(0) + {offset})");
        let plain = format!(
            "(SELECT w.*, window_start, window_start + {size} AS window_end
              FROM ? w, generate_series({last}, ts - {size} + INTERVAL '1 us', -{slide}) window_start)"
        );
        weir_or_postgres(&format!("{function}, {size}, {offset})"), &plain) + " q"
    }

    /// What is known about `window_start`, if windows are released `lateness_s` late.
    pub fn starts(self, time: &Time, lateness_s: i64) -> Time {
        let Self { slide_s, size_s, offset_s } = self;
        let first_open = |watermark: &String| {
            let watermark = held_back(watermark, lateness_s);
            format!("(({watermark} - {}) / {slide_s} * {slide_s} + {})", size_s + offset_s, slide_s + offset_s)
        };
        Time { watermark: time.watermark.as_ref().map(first_open), has_late_rows: false, is_window_start: true }
    }
}

impl Generator {
    pub(super) fn distinct(&mut self, depth: usize) -> Query {
        let kept: Vec<&str> =
            COLUMNS.iter().map(|it| it.name).filter(|it| *it == "k" || self.random.random_bool(0.3)).collect();
        let list = select_list(|name| match name {
            "ts" => "to_timestamp(k * 20)".into(),
            _ if kept.contains(&name) => name.into(),
            _ => blank(name),
        });
        let outer = format!("SELECT {list} FROM (SELECT DISTINCT {} FROM ? q) q", kept.join(", "));
        self.query(depth).inside(&outer, Time::default())
    }

    /// The text before and after the FROM and WHERE of an aggregate, which is also grouped by `time_keys`.
    fn grouping(&mut self, ts: &str, time_keys: &[&str]) -> (String, String) {
        let is_key = |name: &&str| self.random.random_bool(if *name == "k" { 0.5 } else { 0.1 });
        let keys: Vec<&str> =
            COLUMNS.iter().map(|it| it.name).filter(is_key).chain(time_keys.iter().copied()).collect();
        let all = Vec::from_iter(keys.iter().map(|key| format!("q.{key}"))).join(", ");
        let has_sets = time_keys.is_empty() && (1..=3).contains(&keys.len()) && self.random.random_bool(0.4);
        let list = select_list(|name| match COLUMNS.iter().find(|column| column.name == name) {
            Some(_) if keys.contains(&name) => name.into(),
            Some(_) if name == "n" && has_sets => format!("grouping({all})::bigint"),
            Some(column) => aggregate(column, self.scale, &mut self.random),
            None if name == "ts" => ts.into(),
            None => blank(name),
        });
        let group_by = match (&keys[..], self.random.random_range(0..3)) {
            ([], _) => String::new(),
            _ if !has_sets => format!("GROUP BY {all}"),
            (_, 0) => format!("GROUP BY ROLLUP ({all})"),
            (_, 1) => format!("GROUP BY CUBE ({all})"),
            ([first, ..], _) => format!("GROUP BY GROUPING SETS (({all}), (q.{first}), ())"),
        };
        let having = ["", "", "", "HAVING count(*) % 3 <> 0", "HAVING max(n) > 0 OR count(DISTINCT s) > 2"];
        (format!("SELECT {list}"), format!("{group_by} {}", self.one_of(&having)))
    }

    /// If the time of `input` is the start of an earlier window, then often: the condition under which a group or a
    /// partition by that time is shown, and what is then known about it. It closes when that window can no longer
    /// change.
    pub(super) fn by_window(&mut self, input: &Query) -> Option<(String, Time)> {
        let Time { watermark: Some(watermark), is_window_start: true, has_late_rows: false } = &input.time else {
            return None;
        };
        self.random.random_bool(0.7).then(|| {
            self.draft.closes_windows = true;
            let shown = if self.draft.on_close { format!("ts < to_timestamp({watermark})") } else { "true".into() };
            let time = Time { watermark: Some(held_back(watermark, self.draft.lateness_s)), ..input.time.clone() };
            (in_reference(&format!("WHERE {shown}")), time)
        })
    }

    pub(super) fn group(&mut self, depth: usize) -> Query {
        let input = self.query(depth);
        let closing = self.by_window(&input);
        let (select, rest) =
            if closing.is_some() { self.grouping("ts", &["ts"]) } else { self.grouping("max(ts)", &[]) };
        let (shown, time) = closing.unwrap_or_default();
        input.inside(&format!("{select} FROM ? q {shown} {rest}"), time)
    }

    pub(super) fn windows(&mut self) -> Windows {
        let (slide_s, size_s) = self.one_of(&[(20, 20), (60, 60), (7, 7), (20, 60), (20, 50), (15, 20), (10, 40)]);
        Windows { slide_s, size_s, offset_s: self.one_of(&[0, 0, 3, -4]) }
    }

    pub(super) fn window(&mut self, depth: usize) -> Query {
        let Draft { on_close, lateness_s, .. } = self.draft;
        let input = if on_close { self.timed_query(depth) } else { self.query(depth) };
        let windows = self.windows();
        let edges = if self.random.random() { &["window_start"][..] } else { &["window_end", "window_start"] };
        let (select, rest) = self.grouping("window_start", edges);
        let mut shown = String::new();
        if let Some(watermark) = &input.time.watermark {
            self.draft.closes_windows = true;
            shown = format!("WHERE window_end > to_timestamp(stamp - {lateness_s})");
            shown.extend(on_close.then(|| format!(" AND window_end <= to_timestamp({watermark})")));
        }
        let outer = format!("{select} FROM {} {} {rest}", windows.relation(), in_reference(&shown));
        input.inside(&outer, windows.starts(&input.time, lateness_s))
    }

    /// Windows with no aggregate: each row, once for each of its windows.
    pub(super) fn assign(&mut self, depth: usize) -> Query {
        let list = replacing("ts", "window_end + INTERVAL '1 s'");
        self.query(depth).inside(&format!("SELECT {list} FROM {}", self.windows().relation()), Time::default())
    }
}
