//! SQL types, and the one Arrow type that holds each.
//!
//! The Arrow type alone tells which SQL type a value has, so no expression can lose it: `jsonb` and
//! `json` take Arrow's two large string layouts, which nothing else uses. Only a `varchar`'s length, and that
//! a text is a `char(n)`, live outside it. Both are enforced on the way in.

use std::fmt;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, IntervalUnit, Schema, SchemaRef, TimeUnit};
use serde::{Deserialize, Serialize};

use super::CatalogType;
use crate::error::{Error, Result};

/// Every `timestamptz` array carries this zone; a session's zone is an argument of what needs it.
pub const UTC: &str = "+00:00";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum SqlType {
    Boolean,
    SmallInt,
    Integer,
    BigInt,
    Real,
    Double,
    /// A bare `numeric` is [`SqlType::BARE_NUMERIC`].
    Numeric {
        precision: u8,
        scale: u8,
    },
    Text,
    Varchar(Option<u32>),
    Bytea,
    Date,
    Time,
    Timestamp,
    TimestampTz,
    Interval,
    Uuid,
    /// The text as it was written.
    Json,
    /// Text in PostgreSQL's normal form.
    Jsonb,
    /// One-dimensional: the element is never an array.
    Array(Box<SqlType>),
    /// Kept with the spaces that pad it to its length. Comparisons, and casts to other types, drop those.
    Char(Option<u32>),
    /// Never stored, so it stays last.
    Catalog(CatalogType),
}

impl SqlType {
    /// Refuses a written value with more than its 10 decimals, and prints without trailing zeros.
    pub const BARE_NUMERIC: Self = Self::Numeric { precision: 38, scale: 10 };

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text | Self::Varchar(_) | Self::Char(_))
    }

    /// Whether its values, or its elements, must have or fit a length.
    pub fn has_length(&self) -> bool {
        match self {
            Self::Array(element) => element.has_length(),
            other => matches!(other, Self::Varchar(Some(_)) | Self::Char(Some(_))),
        }
    }

    pub fn arrow(&self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::SmallInt => DataType::Int16,
            Self::Integer => DataType::Int32,
            Self::BigInt => DataType::Int64,
            Self::Real => DataType::Float32,
            Self::Double => DataType::Float64,
            Self::Numeric { precision, scale } => DataType::Decimal128(*precision, *scale as i8),
            Self::Text | Self::Varchar(_) | Self::Char(_) => DataType::Utf8View,
            Self::Bytea => DataType::BinaryView,
            Self::Date => DataType::Date32,
            Self::Time => DataType::Time64(TimeUnit::Microsecond),
            Self::Timestamp => DataType::Timestamp(TimeUnit::Microsecond, None),
            Self::TimestampTz => DataType::Timestamp(TimeUnit::Microsecond, Some(UTC.into())),
            Self::Interval => DataType::Interval(IntervalUnit::MonthDayNano),
            Self::Uuid => DataType::FixedSizeBinary(16),
            Self::Json => DataType::LargeBinary,
            Self::Jsonb => DataType::LargeUtf8,
            Self::Array(element) => DataType::new_list(element.arrow(), true),
            Self::Catalog(_) => self.plain().arrow(),
        }
    }

    /// The SQL type for values of `data_type`. Where one of DataFusion's functions returns a layout
    /// that we do not keep, [`Self::arrow`] of the result is the one to convert it to.
    pub fn from_arrow(data_type: &DataType) -> Result<Self> {
        Ok(match data_type {
            DataType::Boolean => Self::Boolean,
            DataType::Int8 | DataType::UInt8 | DataType::Int16 => Self::SmallInt,
            DataType::UInt16 | DataType::Int32 => Self::Integer,
            DataType::UInt32 | DataType::UInt64 | DataType::Int64 => Self::BigInt,
            DataType::Float32 => Self::Real,
            DataType::Float64 => Self::Double,
            DataType::Decimal128(precision, scale) => {
                Self::Numeric { precision: *precision, scale: (*scale).max(0) as u8 }
            }
            DataType::Null | DataType::Utf8 | DataType::Utf8View => Self::Text,
            DataType::Binary | DataType::BinaryView => Self::Bytea,
            DataType::Date32 | DataType::Date64 => Self::Date,
            DataType::Time32(_) | DataType::Time64(_) => Self::Time,
            DataType::Timestamp(_, None) => Self::Timestamp,
            DataType::Timestamp(_, Some(_)) => Self::TimestampTz,
            DataType::Interval(_) | DataType::Duration(_) => Self::Interval,
            DataType::FixedSizeBinary(16) => Self::Uuid,
            DataType::LargeBinary => Self::Json,
            DataType::LargeUtf8 => Self::Jsonb,
            DataType::Dictionary(_, values) => Self::from_arrow(values)?,
            DataType::List(element) if !element.data_type().is_nested() => {
                Self::Array(Box::new(Self::from_arrow(element.data_type())?))
            }
            DataType::List(_) => {
                return Err(Error::unsupported("a multidimensional array", "Arrays have one dimension."));
            }
            other => {
                return Err(Error::unsupported(
                    format!("a value of type {other}"),
                    "Select its parts as separate columns.",
                ));
            }
        })
    }
}

/// The name that PostgreSQL's `format_type` gives.
impl fmt::Display for SqlType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Boolean => "boolean",
            Self::SmallInt => "smallint",
            Self::Integer => "integer",
            Self::BigInt => "bigint",
            Self::Real => "real",
            Self::Double => "double precision",
            &Self::BARE_NUMERIC => "numeric",
            Self::Numeric { precision, scale } => return write!(f, "numeric({precision},{scale})"),
            Self::Text => "text",
            Self::Varchar(None) => "character varying",
            Self::Varchar(Some(length)) => return write!(f, "character varying({length})"),
            Self::Char(None) => "bpchar",
            Self::Char(Some(length)) => return write!(f, "character({length})"),
            Self::Bytea => "bytea",
            Self::Date => "date",
            Self::Time => "time without time zone",
            Self::Timestamp => "timestamp without time zone",
            Self::TimestampTz => "timestamp with time zone",
            Self::Interval => "interval",
            Self::Uuid => "uuid",
            Self::Json => "json",
            Self::Jsonb => "jsonb",
            Self::Array(element) => return write!(f, "{element}[]"),
            Self::Catalog(CatalogType::Letter) => "\"char\"",
            Self::Catalog(kind) => kind.name(),
        })
    }
}

/// A column of a relation or of a result. A result's names may repeat.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub sql_type: SqlType,
}

impl Column {
    pub fn new(name: impl Into<String>, sql_type: SqlType) -> Self {
        Self { name: name.into(), sql_type }
    }
}

/// Every field is nullable: NOT NULL is checked on the way in, not carried through plans.
pub fn schema_of<'a>(columns: impl IntoIterator<Item = &'a Column>) -> SchemaRef {
    let field = |column: &Column| Field::new(&column.name, column.sql_type.arrow(), true);
    Arc::new(Schema::new(columns.into_iter().map(field).collect::<Vec<_>>()))
}
