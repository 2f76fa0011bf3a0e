//! Random views, each with the ordinary SELECT that says what it should hold.
//!
//! A query is a tree of [`OPERATORS`]. Each takes and gives the same columns, so to test another one, write a
//! method that wraps [`Generator::query`] and list it there.

mod ranking;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::data::{LONG_AGO_S, STREAMS, TABLES};
use super::expression::{COLUMNS, aggregate, condition, scalar};

/// It is given the depth left for its inputs.
type Operator = fn(&mut Generator, usize) -> Query;

/// With how often each is picked.
const OPERATORS: &[(Operator, u32)] = &[
    (Generator::subquery, 2),
    (Generator::set_operation, 1),
    (Generator::filter, 2),
    (Generator::failing_filter, 1),
    (Generator::project, 2),
    (Generator::union_all, 2),
    (Generator::distinct, 1),
    (Generator::group, 4),
    (Generator::window, 6),
    (Generator::assign, 1),
    (Generator::limit, 1),
    (Generator::top, 3),
    (Generator::over, 3),
    (Generator::ordered_group, 1),
    (Generator::plain_view, 1),
];

pub struct View {
    pub name: String,
    /// The statements that make the plain views that it reads.
    pub prelude: Vec<String>,
    /// What follows its name in CREATE.
    pub body: String,
    pub reference: String,
}

#[derive(Clone)]
struct Query {
    sql: String,
    /// The same without what a view is declared to leave out: open windows, late rows and failed rows.
    reference: String,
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
        let sql = format!("SELECT {} FROM {relation}", select_list(|name| name.into()));
        Self { reference: sql.clone(), sql, time }
    }

    /// The query `outer`, in which `?` is this one.
    fn inside(&self, outer: &str, time: Time) -> Self {
        self.inside_each([outer, outer], time)
    }

    fn inside_each(&self, [outer, outer_reference]: [&str; 2], time: Time) -> Self {
        let sql = outer.replace('?', &format!("({})", self.sql));
        Self { sql, reference: outer_reference.replace('?', &format!("({})", self.reference)), time }
    }
}

/// `watermark` as it would be if every stream were `lateness_s` further back.
fn held_back(watermark: &str, lateness_s: i64) -> String {
    watermark.replace('$', &format!("-{lateness_s} + $"))
}

fn column_names() -> impl Iterator<Item = &'static str> {
    COLUMNS.iter().map(|column| column.name).chain(["ts", "stamp"])
}

fn select_list(mut value: impl FnMut(&str) -> String) -> String {
    let named =
        |name| Some(value(name)).filter(|it| it != name).map_or(name.to_owned(), |it| format!("{it} AS {name}"));
    column_names().map(named).collect::<Vec<_>>().join(", ")
}

/// What the view being made declares, and what its operators have made use of.
#[derive(Default)]
struct Draft {
    on_close: bool,
    lateness_s: i64,
    closes_windows: bool,
    skips_errors: bool,
    prelude: Vec<String>,
}

pub struct Generator {
    random: StdRng,
    inputs: Vec<Query>,
    names: usize,
    draft: Draft,
}

impl Generator {
    pub fn new(seed: u64) -> Self {
        let streams = STREAMS.iter().map(|stream| {
            let watermark = Some(format!("${}", stream.name));
            Query::of(stream.name, Time { watermark, has_late_rows: stream.has_late_rows, is_window_start: false })
        });
        let inputs = streams.chain(TABLES.map(|table| Query::of(table, Time::default()))).collect();
        Self { random: StdRng::seed_from_u64(seed), inputs, names: 0, draft: Draft::default() }
    }

    /// It may read those that came before it.
    pub fn view(&mut self) -> View {
        let (on_close, lateness_s) =
            (self.random.random_bool(0.35), *[0, 0, 0, 25, 70].choose(&mut self.random).unwrap());
        let mut query = loop {
            self.draft = Draft { on_close, lateness_s, ..Draft::default() };
            let depth = self.random.random_range(1..=3);
            let query = self.query(depth);
            if self.draft.closes_windows || (!on_close && lateness_s == 0) {
                break query;
            }
        };
        let name = self.name("v");
        if self.random.random_bool(0.6) {
            self.inputs.push(Query::of(&name, query.time.clone()));
        } else {
            let kept: String =
                column_names().filter(|_| self.random.random_bool(0.3)).map(|it| format!(", {it}")).collect();
            let plain = format!("SELECT k AS key{kept} FROM ? q");
            let failing = format!("SELECT 12 / k AS key{kept} FROM ? q");
            let guarded = format!("{failing} WHERE k IS DISTINCT FROM 0");
            let fails = self.random.random_bool(0.3);
            self.draft.skips_errors |= fails;
            query = query.inside_each(if fails { [&failing, &guarded] } else { [&plain, &plain] }, Time::default());
        }
        let on_error = if self.draft.skips_errors { "skip" } else { "fail" };
        let emit = if on_close { "ON WINDOW CLOSE" } else { "CHANGES" };
        let body =
            format!("WITH (on_error = '{on_error}', allowed_lateness = '{lateness_s} s') AS {} EMIT {emit}", query.sql);
        View { name, prelude: std::mem::take(&mut self.draft.prelude), body, reference: query.reference }
    }

    fn name(&mut self, prefix: &str) -> String {
        self.names += 1;
        format!("{prefix}{}", self.names)
    }

    fn query(&mut self, depth: usize) -> Query {
        match depth.checked_sub(1) {
            Some(depth) => OPERATORS.choose_weighted(&mut self.random, |it| it.1).unwrap().0(self, depth),
            None => self.inputs.choose(&mut self.random).unwrap().clone(),
        }
    }

    fn filter(&mut self, depth: usize) -> Query {
        let input = self.query(depth);
        input.inside(&format!("SELECT * FROM ? q WHERE {}", condition(&mut self.random)), input.time.clone())
    }

    fn failing_filter(&mut self, depth: usize) -> Query {
        self.draft.skips_errors = true;
        let input = self.query(depth);
        let outer = ["SELECT * FROM ? q WHERE 12 / k > 0", "SELECT * FROM ? q WHERE k BETWEEN 1 AND 12"];
        input.inside_each(outer, input.time.clone())
    }

    fn project(&mut self, depth: usize) -> Query {
        let input = self.query(depth);
        let list = select_list(|name| match COLUMNS.iter().find(|column| column.name == name) {
            Some(column) if self.random.random_bool(0.4) => scalar(column, &mut self.random),
            _ => name.into(),
        });
        input.inside(&format!("SELECT {list} FROM ? q"), input.time.clone())
    }

    /// The ways in which subqueries nest are left to [`super::subqueries`]; this is for their types and sizes.
    fn subquery(&mut self, depth: usize) -> Query {
        let name = COLUMNS.choose(&mut self.random).unwrap().name;
        let tests = [
            format!("{name} IN (SELECT {name} FROM ! s)"),
            format!("{name} NOT IN (SELECT {name} FROM ! s WHERE s.k = q.k)"),
            format!("b OR NOT EXISTS (SELECT 1 FROM ! s WHERE s.{name} = q.{name})"),
            format!("n < (SELECT count(*) FROM ! s WHERE s.{name} = q.{name})"),
            format!("{name} = (SELECT DISTINCT {name} FROM ! s WHERE s.{name} = q.{name})"),
            "d >= ALL (SELECT d FROM ! s WHERE s.k < q.k)".into(),
        ];
        let outer = format!("SELECT * FROM ? q WHERE {}", tests.choose(&mut self.random).unwrap());
        self.with_table(depth, &outer)
    }

    fn set_operation(&mut self, depth: usize) -> Query {
        let operator =
            ["UNION", "INTERSECT", "INTERSECT ALL", "EXCEPT", "EXCEPT ALL"].choose(&mut self.random).unwrap();
        let list = select_list(|name| match COLUMNS.iter().find(|column| column.name == name) {
            Some(column) if self.random.random_bool(0.7) => format!("NULL::{}", column.sql_type),
            Some(_) => name.into(),
            None if name == "ts" => "NULL::timestamptz".into(),
            None => format!("{LONG_AGO_S}::bigint"),
        });
        self.with_table(depth, &format!("SELECT {list} FROM ? q {operator} SELECT {list} FROM ! s"))
    }

    /// `outer`, with a table for `!`. Adding zero to the time hides its watermark, which a table would not hold back.
    fn with_table(&mut self, depth: usize, outer: &str) -> Query {
        let list = select_list(|name| if name == "ts" { "ts + INTERVAL '0 s'".into() } else { name.into() });
        let input = self.query(depth).inside(&format!("SELECT {list} FROM ? q"), Time::default());
        input.inside(&outer.replace('!', TABLES.choose(&mut self.random).unwrap()), Time::default())
    }

    fn union_all(&mut self, depth: usize) -> Query {
        let (left, right) = (self.query(depth), self.query(depth.saturating_sub(1)));
        let has_late_rows = left.time.has_late_rows || right.time.has_late_rows;
        let watermarks = left.time.watermark.as_ref().zip(right.time.watermark.as_ref());
        // A row's stamp is only that of its own stream.
        if has_late_rows && watermarks.is_some() && left.time != right.time {
            return left;
        }
        let time = Time {
            watermark: watermarks.map(|(left, right)| format!("least({left}, {right})")),
            has_late_rows,
            is_window_start: left.time.is_window_start && right.time.is_window_start,
        };
        let [sql, reference] = [(left.sql, right.sql), (left.reference, right.reference)]
            .map(|(left, right)| format!("({left}) UNION ALL ({right})"));
        Query { sql, reference, time }
    }

    fn plain_view(&mut self, depth: usize) -> Query {
        let (input, name) = (self.query(depth), self.name("plain"));
        self.draft.prelude.push(format!("CREATE VIEW {name} AS {}", input.sql));
        Query { sql: format!("SELECT * FROM {name}"), ..input }
    }

    fn distinct(&mut self, depth: usize) -> Query {
        let kept: Vec<&str> =
            COLUMNS.iter().map(|it| it.name).filter(|it| *it == "k" || self.random.random_bool(0.3)).collect();
        let list = select_list(|name| match COLUMNS.iter().find(|column| column.name == name) {
            Some(_) if kept.contains(&name) => name.into(),
            Some(column) => format!("NULL::{}", column.sql_type),
            None if name == "ts" => "to_timestamp(k * 20)".into(),
            None => format!("{LONG_AGO_S}::bigint"),
        });
        let outer = format!("SELECT {list} FROM (SELECT DISTINCT {} FROM ? q) q", kept.join(", "));
        self.query(depth).inside(&outer, Time::default())
    }

    /// The text before and after the FROM and WHERE of an aggregate, which is also grouped by `time_keys`.
    fn grouping(&mut self, ts: &str, time_keys: &[&str]) -> (String, String) {
        let is_key = |name: &&str| self.random.random_bool(if *name == "k" { 0.5 } else { 0.06 });
        let keys: Vec<&str> =
            COLUMNS.iter().map(|it| it.name).filter(is_key).chain(time_keys.iter().copied()).collect();
        let list = select_list(|name| match COLUMNS.iter().find(|column| column.name == name) {
            Some(_) if keys.contains(&name) => name.into(),
            Some(column) => aggregate(column, &mut self.random),
            None if name == "ts" => ts.into(),
            None => format!("{LONG_AGO_S}::bigint"),
        });
        let keys: Vec<String> = keys.iter().map(|key| format!("q.{key}")).collect();
        let group_by = if keys.is_empty() { String::new() } else { format!("GROUP BY {}", keys.join(", ")) };
        let having = ["", "", "", "HAVING count(*) % 3 <> 0", "HAVING max(n) > 1 OR count(DISTINCT s) > 2"];
        (format!("SELECT {list}"), format!("{group_by} {}", having.choose(&mut self.random).unwrap()))
    }

    fn group(&mut self, depth: usize) -> Query {
        let input = self.query(depth);
        let watermark =
            input.time.watermark.as_ref().filter(|_| input.time.is_window_start && !input.time.has_late_rows);
        let Some(watermark) = watermark.filter(|_| self.random.random_bool(0.7)) else {
            let (select, rest) = self.grouping("max(ts)", &[]);
            return input.inside(&format!("{select} FROM ? q {rest}"), Time::default());
        };
        // Grouped by the start of an earlier window, it closes when that window can no longer change.
        self.draft.closes_windows = true;
        let (select, rest) = self.grouping("ts", &["ts"]);
        let shown = if self.draft.on_close { format!("WHERE ts < to_timestamp({watermark})") } else { String::new() };
        let time = Time { watermark: Some(held_back(watermark, self.draft.lateness_s)), ..input.time.clone() };
        input.inside_each([&format!("{select} FROM ? q {rest}"), &format!("{select} FROM ? q {shown} {rest}")], time)
    }

    /// A TUMBLE or HOP, and the watermark of its `window_start` if windows are released `lateness_s` late.
    fn windows(&mut self, time: &Time, lateness_s: i64) -> (String, Option<String>) {
        let sizes = [(20, 20), (60, 60), (7, 7), (20, 60), (20, 50), (15, 20), (10, 70)];
        let (slide_s, size_s) = *sizes.choose(&mut self.random).unwrap();
        let offset_s = *[0, 0, 3, -4].choose(&mut self.random).unwrap();
        let function =
            if slide_s == size_s { "TUMBLE(?, ts".into() } else { format!("HOP(?, ts, INTERVAL '{slide_s} s'") };
        let first_open = |watermark: &String| {
            let watermark = held_back(watermark, lateness_s);
            format!("(({watermark} - {}) / {slide_s} * {slide_s} + {})", size_s + offset_s, slide_s + offset_s)
        };
        (
            format!("{function}, INTERVAL '{size_s} s', INTERVAL '{offset_s} s') q"),
            time.watermark.as_ref().map(first_open),
        )
    }

    fn window(&mut self, depth: usize) -> Query {
        let input = self.query(depth);
        let Draft { on_close, lateness_s, .. } = self.draft;
        // The stamps of rows that an earlier window has moved in time no longer say which are late.
        if (on_close && input.time.watermark.is_none()) || (input.time.has_late_rows && input.time.is_window_start) {
            return input;
        }
        let (windows, watermark) = self.windows(&input.time, lateness_s);
        let edges = if self.random.random() { &["window_start"][..] } else { &["window_end", "window_start"] };
        let (select, rest) = self.grouping("window_start", edges);
        let mut shown = String::new();
        if let Some(watermark) = &input.time.watermark {
            self.draft.closes_windows = true;
            shown = format!("WHERE window_end > to_timestamp(stamp - {lateness_s})");
            shown.extend(on_close.then(|| format!(" AND window_end <= to_timestamp({watermark})")));
        }
        let outer =
            [&format!("{select} FROM {windows} {rest}")[..], &format!("{select} FROM {windows} {shown} {rest}")];
        input.inside_each(outer, Time { watermark, has_late_rows: false, is_window_start: true })
    }

    /// Windows with no aggregate: each row, once for each of its windows.
    fn assign(&mut self, depth: usize) -> Query {
        let input = self.query(depth);
        let (windows, _) = self.windows(&input.time, 0);
        let list = select_list(|name| if name == "ts" { "window_end + INTERVAL '1 s'" } else { name }.into());
        input.inside(&format!("SELECT {list} FROM {windows}"), Time::default())
    }
}
