//! Rankings, calls with OVER, and the aggregates that take an order or two arguments.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::{Generator, Query, Time, blank, replacing, select_list};
use crate::random::data::Scale;
use crate::random::dialect::{in_postgres, weir_or_postgres};
use crate::random::expression::{all_columns, condition};

/// Keys, each with distances that a RANGE can measure along it.
const KEYS: [(&str, &[&str]); 9] = [
    ("k", &["0", "1", "2"]),
    ("n", &["1", "7", "500"]),
    ("d", &["0.1", "3"]),
    ("f", &["1", "2.5"]),
    ("r", &["1", "20"]),
    ("day", &["'1 day'", "'400 days'"]),
    ("s", &[]),
    ("b", &[]),
    ("span", &[]),
];

/// The keys that break ties.
fn ties() -> String {
    in_postgres(&format!(", {}", all_columns()))
}

/// `arg_min` or `arg_max`, or their other names.
fn by_extreme(function: &str, value: &str, key: &str) -> String {
    let direction = if function.contains("max") { "DESC" } else { "" };
    let plain = format!("(array_agg({value} ORDER BY {key} {direction}, {value}) FILTER (WHERE {key} IS NOT NULL))[1]");
    weir_or_postgres(&format!("{function}({value}, {key})"), &plain)
}

impl Generator {
    fn direction(&mut self) -> &'static str {
        self.one_of(&["", "", "DESC", "NULLS FIRST", "DESC NULLS LAST"])
    }

    fn order(&mut self) -> String {
        let keys = (0..self.one_of(&[1, 1, 2])).map(|_| format!("{} {}", self.one_of(&KEYS).0, self.direction()));
        keys.collect::<Vec<_>>().join(", ")
    }

    /// A count of rows, which now and then spans many pages of state.
    fn count(&mut self) -> i64 {
        self.one_of(if self.scale == Scale::Dense { &[0, 1, 1, 2, 2, 3, 5] } else { &[0, 1, 1, 2, 3, 10, 70, 400] })
    }

    pub(super) fn limit(&mut self, depth: usize) -> Query {
        let (order, count, skip, ties) = (self.order(), self.count(), self.count(), ties());
        let outer = match self.random.random_range(0..7) {
            5 | 6 if !self.scope.is_empty() => {
                format!("SELECT * FROM ? q ORDER BY {order}{ties} LIMIT abs({})", self.outer("k"))
            }
            0 | 5 => format!("SELECT * FROM ? q ORDER BY {order}{ties} LIMIT {count}"),
            1 => format!("SELECT * FROM ? q ORDER BY {order}{ties} LIMIT {count} OFFSET {skip}"),
            2 => format!("SELECT * FROM ? q ORDER BY {order}{ties} OFFSET {skip}"),
            3 => format!("SELECT * FROM ? q ORDER BY {order} FETCH FIRST {count} ROWS WITH TIES"),
            _ => format!("SELECT DISTINCT ON (k) * FROM ? q ORDER BY k, {order}{ties}"),
        };
        self.query(depth).inside(&outer, Time::default())
    }

    /// `outer` with its `#` replaced by a PARTITION BY, which may be by the start of an earlier window.
    fn partitioned(&mut self, depth: usize, outer: &str) -> Query {
        let input = self.query(depth);
        let Some((shown, time)) = self.by_window(&input) else {
            let partition = self.one_of(&["", "PARTITION BY k", "PARTITION BY b, span", "PARTITION BY n % 3"]);
            return input.inside(&outer.replace('#', partition), Time::default());
        };
        let outer = outer.replace('#', self.one_of(&["PARTITION BY ts", "PARTITION BY b, ts"]));
        input.inside(&format!("SELECT * FROM ({outer}) q {shown}"), time)
    }

    pub(super) fn top(&mut self, depth: usize) -> Query {
        let (a, b) = (self.count(), self.count());
        let bounds = [format!("<= {a}"), format!("< {a}"), format!("= {a}"), format!("BETWEEN {a} AND {}", a + b)];
        let bound = bounds.choose(&mut self.random).unwrap();
        let (function, order) = (self.one_of(&["row_number", "rank", "dense_rank"]), self.order());
        let (list, ties) = (
            replacing("n", self.one_of(&["n", "place"])),
            if function == "row_number" { ties() } else { String::new() },
        );
        let numbered = format!("SELECT *, {function}() OVER (# ORDER BY {order}{ties}) AS place FROM ? q");
        self.partitioned(depth, &format!("SELECT {list} FROM ({numbered}) q WHERE place {bound}"))
    }

    /// A frame along one of `KEYS`, after any more keys that it needs. If `narrow`, it has few rows.
    fn frame(&mut self, units: &[&str], distances: &[&str], narrow: bool) -> String {
        let units = self.one_of(units);
        let offsets = if units == "RANGE" { distances } else { &["0", "1", "2", "5"] };
        let mut kinds =
            [self.random.random_range(usize::from(narrow)..4), self.random.random_range(1..5 - usize::from(narrow))];
        kinds.sort_unstable();
        let [start, end] = kinds.map(|kind| match (kind, offsets.choose(&mut self.random)) {
            (0, _) => "UNBOUNDED PRECEDING".into(),
            (1, Some(offset)) => format!("{offset} PRECEDING"),
            (3, Some(offset)) => format!("{offset} FOLLOWING"),
            (4, _) => "UNBOUNDED FOLLOWING".into(),
            _ => "CURRENT ROW".to_owned(),
        });
        format!("{} {units} BETWEEN {start} AND {end}", if units == "ROWS" { ties() } else { String::new() })
    }

    /// `order` has one key, which has these `distances`.
    fn over_call(&mut self, order: &str, distances: &[&str]) -> String {
        const UNITS: [&str; 4] = ["ROWS", "RANGE", "RANGE", "GROUPS"];
        let (value, is_dense) = (self.one_of(&KEYS).0, self.scale == Scale::Dense);
        let filter = if self.random.random_bool(0.2) {
            format!("FILTER (WHERE {})", condition(&mut self.random))
        } else {
            String::new()
        };
        let (call, frame): (String, _) = match self.random.random_range(0..11) {
            0 => (self.one_of(&["row_number()", "row_number()", "ntile(3)"]).into(), ties()),
            1 | 2 => (self.one_of(&["rank()", "dense_rank()", "percent_rank()", "cume_dist()"]).into(), String::new()),
            3 | 4 => (self.one_of(&["lag(@)", "lead(@)", "lag(n, 3, -1)", "lead(s, 2, '')"]).into(), ties()),
            5 => {
                // PostgreSQL cannot break the ties among peers and leave them peers.
                let frame = self.frame(if is_dense { &UNITS[..1] } else { &UNITS }, distances, false);
                (self.one_of(&["first_value(@)", "last_value(@)", "nth_value(@, 3)"]).into(), frame)
            }
            6 => (format!("array_agg(@) {filter}"), self.frame(&UNITS[..1], distances, true)),
            kind => {
                let calls =
                    ["count(*)", "count(@)", "sum(n)", "min(s)", "max(n)", "min(d)", "bit_xor(n)", "avg(d)", "sum(f)"];
                let call = self.one_of(&calls[..calls.len() - if is_dense { 2 } else { 0 }]);
                (
                    format!("{call} {filter}"),
                    if kind < 9 { String::new() } else { self.frame(&UNITS, distances, false) },
                )
            }
        };
        format!("{} OVER (# ORDER BY {order}{frame})", call.replace('@', value))
    }

    pub(super) fn over(&mut self, depth: usize) -> Query {
        let (mut calls, mut order) = (Vec::new(), None);
        for _ in 0..self.one_of(&[1, 1, 2, 3]) {
            // In PostgreSQL, two orders may take rows that are alike in different turns.
            order.take_if(|_| self.scale == Scale::Bulk && self.random.random());
            let ((key, distances), direction) = *order.get_or_insert_with(|| (self.one_of(&KEYS), self.direction()));
            calls.push(self.over_call(&format!("{key} {direction}"), distances));
        }
        let list = replacing("s", &format!("left(md5(concat_ws('/', s, {})), 8)", calls.join(", ")));
        self.partitioned(depth, &format!("SELECT {list} FROM ? q"))
    }

    fn ordered_call(&mut self) -> String {
        let (value, order) = (self.one_of(&KEYS).0, self.order());
        let calls = [
            "array_agg(DISTINCT s)".into(),
            format!("array_agg({value} ORDER BY {order}{})", in_postgres(&format!(", {value}"))),
            format!("string_agg(s, ',' ORDER BY {order}{})", in_postgres(", s")),
            by_extreme("arg_min", value, "n"),
            by_extreme("max_by", "s", value),
            format!("mode() WITHIN GROUP (ORDER BY {value})"),
            format!("percentile_disc(0.3) WITHIN GROUP (ORDER BY {value} DESC)"),
            "percentile_cont(0.9) WITHIN GROUP (ORDER BY d)".into(),
            "percentile_cont(ARRAY[0.25, 1]) WITHIN GROUP (ORDER BY span)".into(),
            "bit_and(n)".into(),
            "bit_or(k)".into(),
        ];
        // PostgreSQL takes rows as they come, and rounds as it goes.
        let others = ["array_agg(s)", "array_agg(f)", "corr(n, r)", "covar_samp(f, d)", "regr_intercept(d, k)"];
        match self.scale == Scale::Bulk && self.random.random_bool(0.3) {
            true => self.one_of(&others).into(),
            false => calls.choose(&mut self.random).unwrap().clone(),
        }
    }

    pub(super) fn ordered_group(&mut self, depth: usize) -> Query {
        let text = format!("left(md5(concat_ws('/', {}, {})), 8)", self.ordered_call(), self.ordered_call());
        let value = |name: &str| match name {
            "k" => name.into(),
            "s" => text.clone(),
            "stamp" => blank(name),
            _ => by_extreme("arg_max", name, "n"),
        };
        self.query(depth).inside(&format!("SELECT {} FROM ? q GROUP BY k", select_list(value)), Time::default())
    }
}
