//! The queries of `queries.sql`, in each engine's dialect.

use std::sync::LazyLock;

use regex::Regex;

use crate::measure::Bench;

#[derive(Clone, Copy, PartialEq)]
pub enum Engine {
    Weir,
    Flink,
    DuckDb,
}

/// What each placeholder stands for, by engine.
const DIALECTS: [(&str, [&str; 3]); 4] = [
    ("$day", ["to_char(date_time, 'YYYY-MM-DD')", "DATE_FORMAT(date_time, 'yyyy-MM-dd')", "date_time::date"]),
    ("$minute", ["to_char(date_time, 'HH24:MI')", "DATE_FORMAT(date_time, 'HH:mm')", "strftime(date_time, '%H:%M')"]),
    (
        "$channel_id",
        [
            "substring(url FROM '(?:^|&)channel_id=([^&]*)')",
            "REGEXP_EXTRACT(url, '(?:^|&)channel_id=([^&]*)', 1)",
            "regexp_extract(url, '(?:^|&)channel_id=([^&]*)', 1)",
        ],
    ),
    (
        "$has_channel_id",
        [
            "url ~ '(?:^|&)channel_id='",
            "REGEXP(url, '(?:^|&)channel_id=')",
            "regexp_matches(url, '(?:^|&)channel_id=')",
        ],
    ),
];

/// `$bands(call, name)` is the call over all bids, and over those in each band of price.
const BANDS: &str = "$1 AS $2, $1 FILTER (WHERE price < 10000) AS low_$2,
    $1 FILTER (WHERE price >= 10000 AND price < 1000000) AS middle_$2, $1 FILTER (WHERE price >= 1000000) AS high_$2";

pub struct Query {
    pub name: &'static str,
    pub title: &'static str,
    /// By engine. It is empty for one that cannot run the query.
    texts: [&'static str; 3],
}

pub fn chosen(bench: &Bench) -> Vec<Query> {
    let mut queries = Vec::<Query>::new();
    for section in include_str!("queries.sql").split("\n-- q").skip(1) {
        let (heading, text) = section.split_once('\n').unwrap_or((section, ""));
        match (heading.split_once(" weir: "), queries.last_mut()) {
            (Some((number, title)), _) => {
                queries.push(Query { name: format!("q{number}").leak(), title, texts: [text.trim(); 3] })
            }
            (None, Some(query)) => query.texts[if heading.ends_with("flink") { 1 } else { 2 }] = text.trim(),
            (None, None) => panic!("{heading} comes before Weir's text"),
        }
    }
    queries.retain(|query| bench.wants(query.name));
    queries
}

impl Query {
    pub fn copy_of(stream: &'static str) -> Self {
        let (name, text) = (format!("all_of_{stream}").leak(), format!("SELECT * FROM {stream}").leak());
        Self { name, title: "", texts: [text; 3] }
    }

    pub fn text(&self, engine: Engine) -> Option<String> {
        static CALL: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\$bands\((count\(.*?\)), (\w+)\)").unwrap());
        let text = Some(self.texts[engine as usize]).filter(|text| !text.is_empty())?;
        let text = CALL.replace_all(text, BANDS).into_owned();
        let text = DIALECTS.iter().fold(text, |text, (name, texts)| text.replace(name, texts[engine as usize]));
        Some(match engine {
            Engine::Weir => text,
            Engine::Flink => text.replace("EMIT ON WINDOW CLOSE", ""),
            Engine::DuckDb => text.replace("/*", "").replace("*/", ""),
        })
    }

    pub fn reads(&self, relation: &str) -> bool {
        Regex::new(&format!(r"(FROM|JOIN|TABLE|TUMBLE\(|SESSION\() ?{relation}\b")).unwrap().is_match(self.texts[0])
    }
}
