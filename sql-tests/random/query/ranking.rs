//! Rankings, calls with OVER, and the aggregates that take an order or two arguments.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::super::data::LONG_AGO_S;
use super::super::expression::condition;
use super::{Generator, Query, Time, select_list};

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

impl Generator {
    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn direction(&mut self) -> &'static str {
        self.one_of(&["", "", "DESC", "NULLS FIRST", "DESC NULLS LAST"])
    }

    fn order(&mut self) -> String {
        let keys = (0..self.one_of(&[1, 1, 2])).map(|_| format!("{} {}", self.one_of(&KEYS).0, self.direction()));
        keys.collect::<Vec<_>>().join(", ")
    }

    /// A count of rows, which now and then spans many pages of state.
    fn count(&mut self) -> i64 {
        self.one_of(&[0, 1, 1, 2, 3, 10, 70, 400])
    }

    pub(super) fn limit(&mut self, depth: usize) -> Query {
        let (order, count, skip) = (self.order(), self.count(), self.count());
        let outer = match self.random.random_range(0..5) {
            0 => format!("SELECT * FROM ? q ORDER BY {order} LIMIT {count}"),
            1 => format!("SELECT * FROM ? q ORDER BY {order} LIMIT {count} OFFSET {skip}"),
            2 => format!("SELECT * FROM ? q ORDER BY {order} OFFSET {skip}"),
            3 => format!("SELECT * FROM ? q ORDER BY {order} FETCH FIRST {count} ROWS WITH TIES"),
            _ => format!("SELECT DISTINCT ON (k) * FROM ? q ORDER BY k, {order}"),
        };
        self.query(depth).inside(&outer, Time::default())
    }

    /// `outer` with its `#` replaced by a PARTITION BY, which may be by the start of an earlier window.
    fn partitioned(&mut self, depth: usize, outer: &str) -> Query {
        let input = self.query(depth);
        let watermark =
            input.time.watermark.as_ref().filter(|_| input.time.is_window_start && !input.time.has_late_rows);
        let Some(watermark) = watermark.filter(|_| self.random.random_bool(0.7)) else {
            let partition = self.one_of(&["", "PARTITION BY k", "PARTITION BY b, span", "PARTITION BY n % 3"]);
            return input.inside(&outer.replace('#', partition), Time::default());
        };
        self.draft.closes_windows = true;
        let outer = outer.replace('#', self.one_of(&["PARTITION BY ts", "PARTITION BY b, ts"]));
        let closed = format!("SELECT * FROM ({outer}) q WHERE ts < to_timestamp({watermark})");
        let time = Time { watermark: Some(format!("({watermark} - {})", self.draft.lateness_s)), ..input.time.clone() };
        input.inside_each([&outer, if self.draft.on_close { &closed } else { &outer }], time)
    }

    pub(super) fn top(&mut self, depth: usize) -> Query {
        let (a, b) = (self.count(), self.count());
        let bounds = [format!("<= {a}"), format!("< {a}"), format!("= {a}"), format!("BETWEEN {a} AND {}", a + b)];
        let bound = bounds.choose(&mut self.random).unwrap();
        let (function, order) = (self.one_of(&["row_number", "rank", "dense_rank"]), self.order());
        let number = self.one_of(&["n", "place"]);
        let list = select_list(|name| if name == "n" { number } else { name }.into());
        let numbered = format!("SELECT *, {function}() OVER (# ORDER BY {order}) AS place FROM ? q");
        self.partitioned(depth, &format!("SELECT {list} FROM ({numbered}) q WHERE place {bound}"))
    }

    /// An ORDER BY and a frame. If `narrow`, that has few rows.
    fn frame(&mut self, narrow: bool) -> String {
        let (key, distances) = self.one_of(&KEYS);
        let units = if narrow { "ROWS" } else { self.one_of(&["ROWS", "RANGE", "RANGE", "GROUPS"]) };
        let offsets = if units == "RANGE" { distances } else { &["0", "1", "2", "5"] };
        let mut kinds =
            [self.random.random_range(usize::from(narrow)..4), self.random.random_range(1..5 - usize::from(narrow))];
        kinds.sort_unstable();
        // The start has the longer offset if both precede, and the shorter if both follow.
        let mut picks = [(); 2].map(|()| self.random.random_range(0..offsets.len().max(1)));
        picks.sort_unstable_by_key(|pick| if kinds[1] == 1 { !*pick } else { *pick });
        let [start, end] = [0, 1].map(|side| match (kinds[side], offsets.get(picks[side])) {
            (0, _) => "UNBOUNDED PRECEDING".into(),
            (1, Some(offset)) => format!("{offset} PRECEDING"),
            (3, Some(offset)) => format!("{offset} FOLLOWING"),
            (4, _) => "UNBOUNDED FOLLOWING".into(),
            _ => "CURRENT ROW".to_owned(),
        });
        format!("ORDER BY {key} {} {units} BETWEEN {start} AND {end}", self.direction())
    }

    fn over_call(&mut self, shared_order: &str) -> String {
        let value = self.one_of(&KEYS).0;
        let filter = if self.random.random_bool(0.2) {
            format!("FILTER (WHERE {})", condition(&mut self.random))
        } else {
            String::new()
        };
        let (call, window) = match self.random.random_range(0..10) {
            0 | 1 => (format!("{}()", self.one_of(&["row_number", "rank", "dense_rank"])), shared_order.into()),
            2 => (self.one_of(&["percent_rank()", "cume_dist()", "ntile(3)"]).into(), shared_order.into()),
            3 | 4 => {
                (self.one_of(&["lag(@)", "lead(@)", "lag(n, 3, -1)", "lead(s, 2, '')"]).into(), shared_order.into())
            }
            5 => (self.one_of(&["first_value(@)", "last_value(@)", "nth_value(@, 3)"]).into(), self.frame(false)),
            6 => (format!("array_agg(@) {filter}"), self.frame(true)),
            kind => {
                let call = self.one_of(&[
                    "count(*)",
                    "count(@)",
                    "sum(n)",
                    "avg(d)",
                    "sum(f)",
                    "min(s)",
                    "max(n)",
                    "bit_xor(n)",
                ]);
                (format!("{call} {filter}"), if kind == 7 { shared_order.into() } else { self.frame(false) })
            }
        };
        format!("{} OVER (# {window})", call.replace('@', value))
    }

    pub(super) fn over(&mut self, depth: usize) -> Query {
        let order = format!("ORDER BY {}", self.order());
        let calls: Vec<String> = (0..self.random.random_range(1..=3)).map(|_| self.over_call(&order)).collect();
        let text = format!("left(md5(concat_ws('/', {})), 8)", calls.join(", "));
        let list = select_list(|name| if name == "s" { &text } else { name }.into());
        self.partitioned(depth, &format!("SELECT {list} FROM ? q"))
    }

    pub(super) fn ordered_group(&mut self, depth: usize) -> Query {
        let calls = [
            "array_agg(@)",
            "array_agg(DISTINCT s)",
            "array_agg(@ ORDER BY #)",
            "string_agg(s, ',' ORDER BY #)",
            "arg_min(@, n)",
            "max_by(s, @)",
            "mode() WITHIN GROUP (ORDER BY @)",
            "percentile_disc(0.3) WITHIN GROUP (ORDER BY @ DESC)",
            "percentile_cont(0.9) WITHIN GROUP (ORDER BY d)",
            "corr(n, r)",
            "covar_samp(f, d)",
            "regr_intercept(d, k)",
            "bit_and(n)",
            "bit_or(k)",
        ];
        let mut call = || self.one_of(&calls).replace('@', self.one_of(&KEYS).0).replace('#', &self.order());
        let text = format!("left(md5(concat_ws('/', {}, {})), 8)", call(), call());
        let value = |name: &str| match name {
            "k" => name.into(),
            "s" => text.clone(),
            "stamp" => format!("{LONG_AGO_S}::bigint"),
            _ => format!("arg_max({name}, n)"),
        };
        self.query(depth).inside(&format!("SELECT {} FROM ? q GROUP BY k", select_list(value)), Time::default())
    }
}
