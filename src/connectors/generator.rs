//! Made-up rows at a steady rate, for trying things out.
//!
//! A row follows from its number, so the position is a count. Each column draws on a pool of values that was parsed from
//! text, which serves every type; only times and row numbers are computed.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, UInt32Array};
use arrow::compute::{cast, take};
use async_trait::async_trait;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Abilities, Failure, Feed, Piece, Positions, Settings, Source, SourceContext, Work};
use crate::data::{BATCH_ROWS, Column, ColumnBuilder, SqlType, Zone, batch_of, parse_value, schema_of};
use crate::error::{Error, Result, SqlState};

const PARTITION: &str = "rows";
/// The position that keeps the time of the first row, if all rows are there at once.
const START: &str = "start";
const DEFAULT_RATE: f64 = 1000.0;
const TICK: Duration = Duration::from_millis(10);
/// Rows that are dated by the clock are not made up for after a longer delay than this.
const LAG_MAX_US: i64 = 1_000_000;

#[derive(Clone)]
pub struct Generator {
    columns: Arc<[(Column, Values)]>,
    rate: f64,
    /// Unless it is paced, all its rows are there at once.
    is_paced: bool,
    rows: Option<u64>,
    start_us: Option<i64>,
    seed: u64,
}

enum Values {
    Number,
    Time,
    Pool(ArrayRef),
}

fn now_us() -> i64 {
    chrono::Utc::now().timestamp_micros()
}

/// The text of one of a column's values.
fn sample(name: &str, sql_type: &SqlType, number: u32) -> String {
    let fraction = number * 37 % 100;
    match sql_type {
        SqlType::Boolean => number.is_multiple_of(2).to_string(),
        SqlType::SmallInt => (number % i16::MAX as u32).to_string(),
        SqlType::Integer | SqlType::BigInt => number.to_string(),
        SqlType::Real | SqlType::Double => format!("{number}.{fraction:02}"),
        SqlType::Numeric { precision, scale } => {
            let whole = number % 10_u32.pow(precision.saturating_sub(*scale).min(9).into());
            format!("{whole}.{}", &format!("{fraction:02}")[..usize::from(*scale).min(2)])
        }
        SqlType::Text | SqlType::Varchar(None) | SqlType::Char(None) => format!("{name}_{number}"),
        SqlType::Varchar(Some(length)) | SqlType::Char(Some(length)) => {
            let text = format!("{name}_{number}");
            text.chars().skip(text.chars().count().saturating_sub(*length as usize)).collect()
        }
        SqlType::Catalog(_) => sample(name, &sql_type.plain(), number),
        SqlType::Bytea => format!("\\x{number:08x}"),
        SqlType::Date | SqlType::Timestamp | SqlType::TimestampTz => {
            format!("{}-{:02}-{:02}", 2026 + number / 336, number / 28 % 12 + 1, number % 28 + 1)
        }
        SqlType::Time => format!("{:02}:{:02}:{:02}", number % 24, number / 24 % 60, number / 1440 % 60),
        SqlType::Interval => format!("{number} seconds"),
        SqlType::Uuid => format!("{:032x}", xxhash_rust::xxh3::xxh3_128(&number.to_le_bytes())),
        SqlType::Json | SqlType::Jsonb => format!("{{\"n\": {number}}}"),
        SqlType::Array(element) => {
            let quoted =
                |number| format!("\"{}\"", sample(name, element, number).replace('\\', "\\\\").replace('"', "\\\""));
            format!("{{{}}}", Vec::from_iter((number..=number + number % 3).map(quoted)).join(","))
        }
    }
}

impl Generator {
    pub fn new(settings: &Settings, context: &SourceContext) -> Result<Self> {
        let (rate, rows) = (settings.number("rate", 0.001..=1e9)?, settings.number("rows", 0..=1_u64 << 50)?);
        if rows.is_none() && !context.follow {
            return Err(settings.missing("rows").with_hint("With follow = false, say how many rows there are."));
        }
        let start_us = settings.read(START, "Give a time, such as '2026-01-01 10:00'.", |text| {
            Some(parse_value(text, &SqlType::TimestampTz, context.zone).ok()?.to_data().buffer::<i64>(0)[0])
        })?;
        let distinct = settings.number("distinct", 1..=1_000_000_u32)?.unwrap_or(100);
        let values = |Column { name, sql_type }: &Column| match sql_type {
            SqlType::Timestamp | SqlType::TimestampTz => Ok::<_, Error>(Values::Time),
            SqlType::Integer | SqlType::BigInt if name == "id" => Ok(Values::Number),
            _ => {
                let mut pool = ColumnBuilder::new(sql_type, Zone::UTC, distinct as usize);
                (1..=distinct).try_for_each(|number| pool.push_text(&sample(name, sql_type, number)))?;
                Ok(Values::Pool(pool.finish()))
            }
        };
        let columns = context.columns.iter().zip(&context.has_default).filter(|(_, has_default)| !**has_default);
        Ok(Self {
            columns: columns.map(|(column, _)| Ok((column.clone(), values(column)?))).collect::<Result<_>>()?,
            rate: rate.unwrap_or(DEFAULT_RATE),
            is_paced: rate.is_some() || rows.is_none() || start_us.is_some(),
            seed: settings.number("seed", 0..=u64::MAX)?.unwrap_or(0),
            rows,
            start_us,
        })
    }

    /// From the first row to this one.
    fn offset_us(&self, row: u64) -> i64 {
        (row as f64 * 1e6 / self.rate) as i64
    }

    /// `start_us` is the time that row 0 would have.
    fn work(&self, rows: std::ops::Range<u64>, start_us: i64) -> Work {
        let this = self.clone();
        Box::new(move |_| {
            let column = |(place, (column, values)): (usize, &(Column, Values))| {
                let computed = |value: &dyn Fn(u64) -> i64| {
                    cast(&Int64Array::from_iter_values(rows.clone().map(value)), &column.sql_type.arrow())
                };
                match values {
                    Values::Number => computed(&|row| row as i64 + 1),
                    Values::Time => computed(&|row| start_us.saturating_add(this.offset_us(row))),
                    Values::Pool(pool) => {
                        let seed = xxh3_64_with_seed(&place.to_le_bytes(), this.seed);
                        let draw = |row: u64| {
                            (((xxh3_64_with_seed(&row.to_le_bytes(), seed) >> 32) * pool.len() as u64) >> 32) as u32
                        };
                        take(pool, &UInt32Array::from_iter_values(rows.clone().map(draw)), None)
                    }
                }
            };
            let columns = this.columns.iter().enumerate().map(column).collect::<Result<_, _>>().map_err(Error::from)?;
            let schema = schema_of(this.columns.iter().map(|(column, _)| column));
            Ok(vec![batch_of(&schema, columns, (rows.end - rows.start) as usize)?.into()])
        })
    }
}

#[async_trait]
impl Source for Generator {
    async fn check(&self) -> Result<Positions> {
        let start_us = self.rows.filter(|_| !self.is_paced).map(|rows| now_us() - self.offset_us(rows).min(now_us()));
        Ok(start_us.map(|start_us| (START.into(), start_us.to_string())).into_iter().collect())
    }

    async fn run(&self, feed: Feed) -> Result<(), Failure> {
        let mut next: u64 = feed.positions().get(PARTITION).and_then(|count| count.parse().ok()).unwrap_or(0);
        let fixed_us = self.start_us.or_else(|| feed.positions().get(START)?.parse().ok());
        let (end, mut start_us) = (self.rows.unwrap_or(u64::MAX), fixed_us.unwrap_or(i64::MIN));
        while next < end {
            let now_us = now_us();
            if fixed_us.is_none() && start_us + self.offset_us(next) < now_us - LAG_MAX_US {
                start_us = now_us - self.offset_us(next);
            }
            let ripe = (((now_us - start_us) as f64 * self.rate / 1e6 + 1.0) as u64).min(end);
            let ripe = if self.is_paced { ripe } else { end };
            if ripe <= next {
                feed.connected().await?;
                tokio::time::sleep(TICK.max(Duration::from_secs_f64(0.1 / self.rate))).await;
                continue;
            }
            let rows = next..ripe.min(next + feed.records_max().min(2 * BATCH_ROWS) as u64);
            let (bytes, range) =
                ((rows.end - next) as usize * 12 * self.columns.len(), format!("{next} {} {start_us}", rows.end));
            next = rows.end;
            let piece =
                Piece::new(PARTITION).at(next).with_backlog(ripe - next).with_work(bytes, self.work(rows, start_us));
            feed.send(Piece { range: Some(range.clone()), portable: Some(range), ..piece }).await?;
            if next == ripe && next < end {
                tokio::time::sleep(TICK).await;
            }
        }
        Ok(())
    }

    fn abilities(&self) -> Abilities {
        Abilities { counts_records: true, can_reread: true, has_end: self.rows.is_some(), ..Abilities::default() }
    }

    async fn reread(&self, _: &str, range: &str) -> Result<Work> {
        match Vec::from_iter(range.split(' ').filter_map(|number| number.parse::<i64>().ok()))[..] {
            [first, end, start_us] => Ok(self.work(first as u64..end as u64, start_us)),
            _ => Err(Error::new(SqlState::DATA_CORRUPTED, "that is not a range of rows")),
        }
    }
}
