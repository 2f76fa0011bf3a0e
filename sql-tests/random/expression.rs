//! The columns that every relation has, and random values, expressions and aggregates of their types.
//!
//! None of them can fail, and none makes two values that are equal but print differently, such as 0 and -0.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::data::Scale;

pub struct Column {
    pub name: &'static str,
    pub sql_type: &'static str,
    /// One of about `spread` values.
    pub value: fn(&mut StdRng, spread: i64) -> String,
    scalars: &'static [&'static str],
    /// Functions, and the columns that they may take, whose results can be cast to this type. `?` is the call.
    aggregates: &'static [Aggregates],
    /// More of them, whose last digits differ in PostgreSQL.
    inexact: &'static [Aggregates],
}

type Aggregates = (&'static str, &'static str, &'static str);

const SPREADS: &str = "variance var_pop var_samp stddev stddev_pop stddev_samp";

pub const COLUMNS: [Column; 9] = [
    Column {
        name: "k",
        sql_type: "int",
        value: |random, _| random.random_range(-1..4).to_string(),
        scalars: &["(k + 1) % 4", "length(s) % 3", "coalesce(k, 0)", "n % 5", "nullif(k, 2)"],
        aggregates: &[("min max", "k", "?"), ("count", "* k s f", "? % 4"), ("sum", "k", "? % 5")],
        inexact: &[],
    },
    Column {
        name: "b",
        sql_type: "boolean",
        value: |random, _| random.random_bool(0.7).to_string(),
        scalars: &["NOT b", "k > 1", "s IS NULL", "b AND n > 0", "f < r"],
        aggregates: &[("bool_and bool_or every", "b", "?")],
        inexact: &[],
    },
    Column {
        name: "n",
        sql_type: "bigint",
        value: |random, spread| random.random_range(-spread..spread).to_string(),
        scalars: &["n + k", "n / 3", "abs(n)", "greatest(n, k)", "-n"],
        aggregates: &[("min max", "n", "?"), ("sum", "k n", "? % 100000"), ("count", "* k b n d f r s day span", "?")],
        inexact: &[],
    },
    Column {
        name: "d",
        sql_type: "numeric(12,2)",
        value: |random, spread| format!("{}.{}5", random.random_range(-spread..spread), random.random_range(0..2)),
        scalars: &["d + k", "round(d)", "d * 0.5", "n"],
        aggregates: &[("min max avg", "d k n", "?"), ("sum", "d", "? % 100000"), ("stddev stddev_pop", "d n", "?")],
        inexact: &[],
    },
    Column {
        name: "f",
        sql_type: "double precision",
        value: |random, spread| float(random, spread, &["1e100", "-1e100", "1e-100", "1e16", "-1e16"]),
        scalars: &["f + 0.1", "f * 2", "abs(f)", "r", "d"],
        aggregates: &[("min max", "f", "?")],
        inexact: &[("sum avg", "f", "?"), ("avg", "r", "?"), ("stddev stddev_pop", "f r", "?")],
    },
    Column {
        name: "r",
        sql_type: "real",
        value: |random, spread| float(random, spread, &["1e20", "-1e20", "1e-20"]),
        scalars: &["r + r", "abs(r)", "k"],
        aggregates: &[("min max", "r", "?")],
        inexact: &[("sum", "r", "?")],
    },
    Column {
        name: "s",
        sql_type: "text",
        value: |random, spread| {
            // Among few rows, only long ones make those of a key outgrow a page.
            let long = "a text too long to be inline ".repeat(if spread < 3 { 10 } else { 1 });
            let start = *["a", "é", &long].choose(random).unwrap();
            format!("{start}{}", random.random_range(0..spread))
        },
        scalars: &["upper(s)", "left(s, 2)", "s || k", "coalesce(s, '')", "day"],
        aggregates: &[("min max", "s", "?"), ("sum", "k n d span", "?")],
        inexact: &[("sum avg", "k n d f r span", "?"), (SPREADS, "k n d f r", "?")],
    },
    Column {
        name: "day",
        sql_type: "date",
        value: |random, spread| {
            format!("{}-02-{}", 1900 + random.random_range(0..spread) % 200, random.random_range(10..12))
        },
        scalars: &["day + k", "ts", "date_trunc('year', day)"],
        aggregates: &[("min max", "day ts", "?")],
        inexact: &[],
    },
    Column {
        name: "span",
        sql_type: "interval",
        value: |random, spread| format!("{} seconds", random.random_range(-spread..spread)),
        scalars: &["span * 2", "-span", "k * INTERVAL '1 minute'"],
        aggregates: &[("min max sum avg", "span", "?")],
        inexact: &[],
    },
];

/// Those of every query.
pub fn column_names() -> impl Iterator<Item = &'static str> {
    COLUMNS.iter().map(|column| column.name).chain(["ts", "stamp"])
}

pub fn all_columns() -> String {
    Vec::from_iter(column_names()).join(", ")
}

fn float(random: &mut StdRng, spread: i64, extremes: &[&str]) -> String {
    match random.random_range(0..400) {
        0..3 => ["NaN", "Infinity", "-Infinity"].choose(random).unwrap().to_string(),
        3..40 if spread > 2 => extremes.choose(random).unwrap().to_string(),
        _ => format!("{}.1", random.random_range(-spread..spread)),
    }
}

pub fn condition(random: &mut StdRng) -> String {
    const CONDITIONS: [&str; 12] = [
        "k > 0",
        "k IN (0, 1, 3)",
        "k IS DISTINCT FROM 2",
        "b",
        "b IS NOT TRUE",
        "n % 2 = 0",
        "n BETWEEN -20 AND 9000",
        "d < n",
        "f > 0",
        "s LIKE 'a%'",
        "day IS NOT NULL",
        "span > INTERVAL '-2 s'",
    ];
    let simple = CONDITIONS.choose(random).unwrap();
    match random.random_range(0..8) {
        0 => format!("({simple} AND {})", condition(random)),
        1 | 2 => format!("({simple} OR {})", condition(random)),
        _ => simple.to_string(),
    }
}

pub fn scalar(column: &Column, random: &mut StdRng) -> String {
    let simple = format!("({})::{}", column.scalars.choose(random).unwrap(), column.sql_type);
    match random.random_range(0..5) {
        0 => format!("CASE WHEN {} THEN {simple} ELSE {} END", condition(random), column.name),
        _ => simple,
    }
}

pub fn aggregate(column: &Column, scale: Scale, random: &mut StdRng) -> String {
    let choices = [column.aggregates, if scale == Scale::Bulk { column.inexact } else { &[] }].concat();
    let (functions, arguments, around) = choices.choose(random).unwrap();
    let [function, argument] =
        [functions, arguments].map(|words| *Vec::from_iter(words.split(' ')).choose(random).unwrap());
    let takes_distinct = argument != "*" && (argument != "span" || !["sum", "avg"].contains(&function));
    let distinct = if takes_distinct && random.random_bool(0.3) { "DISTINCT " } else { "" };
    let filter = if random.random_bool(0.2) { format!(" FILTER (WHERE {})", condition(random)) } else { String::new() };
    format!("({})::{}", around.replace('?', &format!("{function}({distinct}{argument}){filter}")), column.sql_type)
}
