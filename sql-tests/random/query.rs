//! Random views, each with the ordinary SELECT that says what it should hold.
//!
//! A query is a tree of [`OPERATORS`], in all [dialects](super::dialect) at once. Each takes and gives the same
//! columns, of which `stamp` is never NULL. So to test another one, write a method that wraps [`Generator::query`] and
//! list it.

mod groups;
mod in_time;
mod joins;
mod ranking;
mod subqueries;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::data::{LONG_AGO_S, STREAMS, Scale, TABLES};
use super::dialect::{Dialect, in_reference, view_or_reference};
use super::expression::{COLUMNS, all_columns, column_names, condition, scalar};

/// It is given the depth left for its inputs.
type Operator = fn(&mut Generator, usize) -> Query;

/// With how often each is picked at either [`Scale`].
const OPERATORS: &[(Operator, [u32; 2])] = &[
    (Generator::filter, [1, 2]),
    (|it, depth| it.uncorrelated(|it| it.failing_filter(depth)), [1, 1]),
    (Generator::filter_by_now, [1, 1]),
    (Generator::project, [1, 2]),
    (|it, depth| it.uncorrelated(|it| it.plain_view(depth)), [1, 1]),
    (Generator::unnest, [2, 1]),
    (Generator::union_all, [2, 2]),
    (Generator::set_operation, [3, 1]),
    (Generator::distinct, [1, 1]),
    (Generator::group, [4, 4]),
    (Generator::ordered_group, [2, 1]),
    (|it, depth| it.uncorrelated(|it| it.window(depth)), [4, 6]),
    (Generator::assign, [1, 1]),
    (Generator::limit, [2, 1]),
    (Generator::top, [2, 3]),
    (Generator::over, [3, 3]),
    (Generator::join, [6, 1]),
    (Generator::join_constants, [1, 1]),
    (Generator::lateral, [2, 0]),
    (Generator::test_subquery, [6, 2]),
    (Generator::value_subquery, [3, 1]),
    (|it, depth| it.uncorrelated(|it| it.asof(depth)), [2, 0]),
    (|it, depth| it.uncorrelated(|it| it.asof_in_time(depth)), [2, 0]),
    (|it, depth| it.uncorrelated(|it| it.interval_join(depth)), [5, 0]),
    (Generator::lookup, [1, 0]),
];

pub struct View {
    pub name: String,
    /// The statements that make the plain views that it reads.
    pub prelude: Vec<String>,
    /// What follows its name in CREATE.
    pub body: String,
    /// In all dialects, and with `$name` for each stream's watermark.
    pub query: String,
}

#[derive(Clone)]
struct Query {
    sql: String,
    time: Time,
}

/// What is known about the column `ts`.
#[derive(Clone, Default, PartialEq)]
struct Time {
    /// In seconds, as SQL in which `$name` is a stream's watermark.
    watermark: Option<String>,
    has_late_rows: bool,
    is_window_start: bool,
}

impl Query {
    fn of(relation: &str, time: Time) -> Self {
        Self { sql: format!("SELECT {} FROM {relation}", all_columns()), time }
    }

    fn untimed(sql: String) -> Self {
        Self { sql, time: Time::default() }
    }

    /// The query `outer`, in which `?` is this one.
    fn inside(&self, outer: &str, time: Time) -> Self {
        Self { sql: outer.replace('?', &format!("({})", self.sql)), time }
    }

    /// The same rows with nothing known about their time, to the server either: adding zero hides a watermark.
    fn timeless(self) -> Self {
        if self.time == Time::default() {
            return self;
        }
        self.inside(&format!("SELECT {} FROM ? q", replacing("ts", "ts + INTERVAL '0 s'")), Time::default())
    }
}

/// `watermark` as it would be if every stream were `lateness_s` further back.
fn held_back(watermark: &str, lateness_s: i64) -> String {
    watermark.replace('$', &format!("-{lateness_s} + $"))
}

fn select_list(mut value: impl FnMut(&str) -> String) -> String {
    let named =
        |name| Some(value(name)).filter(|it| it != name).map_or(name.to_owned(), |it| format!("{it} AS {name}"));
    column_names().map(named).collect::<Vec<_>>().join(", ")
}

/// A select list that has `value` in the place of one column.
fn replacing(column: &str, value: &str) -> String {
    select_list(|name| if name == column { value } else { name }.into())
}

/// A value of a column's type that tells nothing.
fn blank(name: &str) -> String {
    match COLUMNS.iter().find(|column| column.name == name) {
        Some(column) => format!("NULL::{}", column.sql_type),
        None if name == "ts" => "NULL::timestamptz".into(),
        None => format!("{LONG_AGO_S}::bigint"),
    }
}

/// What the view being made declares, and what its operators have made use of.
#[derive(Clone, Default)]
struct Draft {
    on_close: bool,
    lateness_s: i64,
    closes_windows: bool,
    skips_errors: bool,
    /// Rows may come out of it that are late for a view that allows less lateness.
    passes_late_rows: bool,
    prelude: Vec<String>,
}

pub struct Generator {
    random: StdRng,
    scale: Scale,
    inputs: Vec<Query>,
    names: usize,
    draft: Draft,
    /// The relations of the queries around, whose columns a subquery can use. The innermost is last.
    scope: Vec<String>,
}

impl Generator {
    pub fn new(seed: u64, scale: Scale) -> Self {
        let streams = STREAMS.iter().map(|stream| {
            let watermark = Some(format!("${}", stream.name));
            Query::of(stream.name, Time { watermark, has_late_rows: stream.has_late_rows, is_window_start: false })
        });
        let inputs = streams.chain(TABLES.map(|table| Query::of(table, Time::default()))).collect();
        let random = StdRng::seed_from_u64(seed);
        Self { random, scale, inputs, names: 0, draft: Draft::default(), scope: Vec::new() }
    }

    /// It may read those that came before it.
    pub fn view(&mut self) -> View {
        let (on_close, lateness_s) = (self.random.random_bool(0.3), self.one_of(&[0, 0, 0, 0, 0, 0, 12, 70]));
        let depth = self.one_of(&[1, 2, 2, 3, 3]);
        let mut query = loop {
            self.draft = Draft { on_close, lateness_s, ..Draft::default() };
            let query = self.query(depth);
            if self.draft.closes_windows || (!on_close && lateness_s == 0) {
                break query;
            }
        };
        let name = self.name("v");
        // Views of views of joins would multiply their rows without end.
        let is_small = self.scale == Scale::Bulk || (depth == 1 && !query.sql.contains("FROM v"));
        if self.random.random_bool(0.6) {
            let is_input = is_small && !self.draft.passes_late_rows;
            self.inputs.extend(is_input.then(|| Query::of(&name, query.time.clone())));
        } else {
            let kept: String =
                column_names().filter(|_| self.random.random_bool(0.3)).map(|it| format!(", {it}")).collect();
            let fails = self.random.random_bool(0.3);
            let (key, guard) = if fails { ("12 / k", "WHERE k IS DISTINCT FROM 0") } else { ("k", "") };
            self.draft.skips_errors |= fails;
            query =
                query.inside(&format!("SELECT {key} AS key{kept} FROM ? q {}", in_reference(guard)), Time::default());
        }
        let on_error = if self.draft.skips_errors { "skip" } else { "fail" };
        let (sql, emit) = (Dialect::View.spell(&query.sql), if on_close { "ON WINDOW CLOSE" } else { "CHANGES" });
        let body = format!("WITH (on_error = '{on_error}', allowed_lateness = '{lateness_s} s') AS {sql} EMIT {emit}");
        View { name, prelude: std::mem::take(&mut self.draft.prelude), body, query: query.sql }
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        *choices.choose(&mut self.random).unwrap()
    }

    fn query(&mut self, depth: usize) -> Query {
        if let Some(depth) = depth.checked_sub(1) {
            let scale = self.scale as usize;
            return OPERATORS.choose_weighted(&mut self.random, |it| it.1[scale]).unwrap().0(self, depth);
        }
        let input = self.inputs.choose(&mut self.random).unwrap().clone();
        if self.scope.is_empty() || self.random.random_bool(0.25) { input } else { self.correlate(input) }
    }

    /// The second input of an operator, which is seldom deep.
    fn shallow_query(&mut self, depth: usize) -> Query {
        let depth = self.random.random_range(0..=depth).min(self.random.random_range(0..=depth));
        self.query(depth)
    }

    fn uncorrelated<T>(&mut self, make: impl FnOnce(&mut Self) -> T) -> T {
        let scope = std::mem::take(&mut self.scope);
        let made = make(self);
        self.scope = scope;
        made
    }

    fn filter(&mut self, depth: usize) -> Query {
        let input = self.query(depth);
        input.inside(&format!("SELECT * FROM ? q WHERE {}", condition(&mut self.random)), input.time.clone())
    }

    /// No verdict changes while a test runs: all its times are long past.
    fn filter_by_now(&mut self, depth: usize) -> Query {
        let test = self.one_of(&["ts < now()", "b OR ts > now() + INTERVAL '1 day'", "NOT ts > now() AND k > 0"]);
        let input = self.uncorrelated(|it| it.query(depth)).timeless();
        input.inside(&format!("SELECT * FROM ? q WHERE {test}"), Time::default())
    }

    fn failing_filter(&mut self, depth: usize) -> Query {
        self.draft.skips_errors = true;
        let (input, test) = (self.query(depth), view_or_reference("12 / k > 0", "k BETWEEN 1 AND 12"));
        input.inside(&format!("SELECT * FROM ? q WHERE {test}"), input.time.clone())
    }

    fn project(&mut self, depth: usize) -> Query {
        let input = self.query(depth);
        let list = select_list(|name| match COLUMNS.iter().find(|column| column.name == name) {
            Some(column) if self.random.random_bool(0.4) => scalar(column, &mut self.random),
            _ => name.into(),
        });
        input.inside(&format!("SELECT {list} FROM ? q"), input.time.clone())
    }

    fn plain_view(&mut self, depth: usize) -> Query {
        let (input, name) = (self.query(depth), self.name("plain"));
        self.draft.prelude.push(format!("CREATE VIEW {name} AS {}", Dialect::View.spell(&input.sql)));
        Query { sql: view_or_reference(&format!("SELECT * FROM {name}"), &input.sql), ..input }
    }

    fn unnest(&mut self, depth: usize) -> Query {
        let (value, from) = self.one_of(&[
            ("unnest(ARRAY[n, k])", ""),
            ("e", ", generate_series(k, least(n, 3)) e"),
            ("e * place", ", unnest(ARRAY[n, k, NULL]) WITH ORDINALITY u(e, place)"),
            ("e", "LEFT JOIN unnest(array_remove(ARRAY[n, k], NULL)) e ON true"),
            ("e::bigint", ", jsonb_array_elements_text(jsonb_build_array(k, n)) e"),
        ]);
        let input = self.query(depth);
        input.inside(&format!("SELECT {} FROM ? q {from}", replacing("n", value)), input.time.clone())
    }

    fn union_all(&mut self, depth: usize) -> Query {
        let (mut left, mut right) = (self.query(depth), self.shallow_query(depth));
        let has_late_rows = left.time.has_late_rows || right.time.has_late_rows;
        // A row's stamp is only that of its own stream.
        if has_late_rows && left.time != right.time {
            (left, right) = (left.timeless(), right.timeless());
        }
        let watermarks = left.time.watermark.zip(right.time.watermark);
        let time = Time {
            watermark: watermarks.map(|(left, right)| format!("least({left}, {right})")),
            has_late_rows: left.time.has_late_rows,
            is_window_start: left.time.is_window_start && right.time.is_window_start,
        };
        Query { sql: format!("({}) UNION ALL ({})", left.sql, right.sql), time }
    }

    fn set_operation(&mut self, depth: usize) -> Query {
        let operator = self.one_of(&["UNION", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"]);
        let list = select_list(|name| match name {
            "k" => name.into(),
            _ if name != "stamp" && self.random.random_bool(0.15) => name.into(),
            _ => blank(name),
        });
        let [left, right] = [self.query(depth), self.shallow_query(depth)].map(|side| side.timeless().sql);
        Query::untimed(format!("SELECT {list} FROM ({left}) q {operator} SELECT {list} FROM ({right}) q"))
    }
}
