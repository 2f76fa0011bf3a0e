//! Serial and identity columns: their options, and their next values.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};

use super::statement::SequenceOptions;
use crate::catalog::{Definition, Identity, Sequence};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

pub fn define(options: &SequenceOptions, sql_type: &SqlType) -> Result<Sequence> {
    let greatest = match sql_type {
        SqlType::SmallInt => i16::MAX.into(),
        SqlType::Integer => i32::MAX.into(),
        SqlType::BigInt => i64::MAX,
        _ => return Err(invalid("identity column type must be smallint, integer, or bigint")),
    };
    let increment = options.increment.unwrap_or(1);
    let (min, max) = if increment > 0 { (1, greatest) } else { (!greatest, -1) };
    let (min, max) = (options.min.unwrap_or(min), options.max.unwrap_or(max));
    if increment == 0 {
        return Err(invalid("INCREMENT must not be zero"));
    } else if min < !greatest || max > greatest {
        return Err(invalid(format!("MINVALUE or MAXVALUE is out of range for sequence data type {sql_type}")));
    } else if min >= max {
        return Err(invalid(format!("MINVALUE ({min}) must be less than MAXVALUE ({max})")));
    }
    let start = options.start.unwrap_or(if increment > 0 { min } else { max });
    let sequence = Sequence::new(options.identity, start, increment, (min, max));
    check_within(&sequence, "START", start).map(|()| sequence)
}

fn check_within(Sequence { min, max, .. }: &Sequence, what: &str, value: i64) -> Result<()> {
    let outside = || invalid(format!("{what} value ({value}) must be from MINVALUE ({min}) to MAXVALUE ({max})"));
    (*min..=*max).contains(&value).then_some(()).ok_or_else(outside)
}

/// No `value` means the one that it started with.
pub fn restart(relation: &mut Definition, column: usize, value: Option<i64>) -> Result<()> {
    let stored = &mut relation.columns[column];
    let Some(sequence) = &mut stored.sequence else {
        let message =
            format!("column \"{}\" of relation \"{}\" is not an identity column", stored.column.name, relation.name);
        return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
    };
    let value = value.unwrap_or(sequence.start);
    check_within(sequence, "RESTART", value).map(|()| *sequence = sequence.restarted(value))
}

/// The next values of one `column`, which has this `sequence`.
pub fn draw(relation: &Definition, column: usize, sequence: &Sequence, rows: usize) -> Result<ArrayRef> {
    let column = &relation.columns[column].column;
    let values = sequence.draw(rows).ok_or_else(|| {
        let (end, value) = if sequence.increment > 0 { ("maximum", sequence.max) } else { ("minimum", sequence.min) };
        let message =
            format!("nextval: reached {end} value of sequence \"{}_{}_seq\" ({value})", relation.name, column.name);
        Error::new(SqlState::SEQUENCE_LIMIT_EXCEEDED, message)
    })?;
    Ok(arrow::compute::cast(&(Arc::new(Int64Array::from(values)) as ArrayRef), &column.sql_type.arrow())?)
}

/// A column's type, and whatever else would give it this sequence again.
pub fn declaration(sql_type: &SqlType, Sequence { identity, start, increment, min, max, .. }: &Sequence) -> String {
    let when = match (identity, sql_type) {
        (Some(Identity::Always), _) => "ALWAYS",
        (Some(Identity::ByDefault), _) => "BY DEFAULT",
        (None, SqlType::SmallInt) => return "smallserial".into(),
        (None, SqlType::Integer) => return "serial".into(),
        (None, _) => return "bigserial".into(),
    };
    format!(
        "{sql_type} GENERATED {when} AS IDENTITY (START WITH {start} INCREMENT BY {increment} MINVALUE {min} MAXVALUE {max})"
    )
}
