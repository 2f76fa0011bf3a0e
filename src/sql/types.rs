//! Type names, as they are written in casts and column definitions.

use datafusion::sql::sqlparser::ast::{
    ArrayElemTypeDef, CharacterLength, DataType, ExactNumberInfo, Ident, ObjectName, Spanned, TimezoneInfo,
};

use crate::data::{CatalogType, SqlType};
use crate::error::{Error, Result, SqlState};

const LENGTH_MAX: u64 = 10_485_760;

/// Types that PostgreSQL has and Weir lacks, which are refused rather than called unknown.
const MISSING: &[&str] = &[
    "box",
    "char",
    "cidr",
    "circle",
    "daterange",
    "inet",
    "int4range",
    "int8range",
    "jsonpath",
    "line",
    "macaddr",
    "money",
    "numrange",
    "oid",
    "point",
    "polygon",
    "record",
    "regclass",
    "regproc",
    "regtype",
    "timetz",
    "tsrange",
    "tstzrange",
    "xml",
];

/// As [`sql_type`], which also takes `time(p)` and `timestamp(p)`, and gives the decimals that they round seconds to.
pub fn type_and_precision(data_type: &DataType) -> Result<(SqlType, Option<u8>)> {
    let (plain, decimals) = match *data_type {
        DataType::Time(Some(decimals), zone) => (DataType::Time(None, zone), decimals),
        DataType::Timestamp(Some(decimals), zone) => (DataType::Timestamp(None, zone), decimals),
        _ => return Ok((sql_type(data_type)?, None)),
    };
    Ok((sql_type(&plain)?, (decimals < 6).then_some(decimals as u8)))
}

/// As [`type_and_precision`], for a cast, which may also be to one of the catalog's types.
pub fn cast_type(data_type: &DataType) -> Result<(SqlType, Option<u8>)> {
    let of_element = |data_type: &DataType| match data_type {
        DataType::Regclass => Some(CatalogType::RegClass),
        DataType::Custom(name, modifiers) if modifiers.is_empty() => {
            CatalogType::named(&builtin_name(name)).filter(|kind| *kind != CatalogType::Record)
        }
        _ => None,
    };
    let own = match data_type {
        DataType::Array(ArrayElemTypeDef::SquareBracket(element, _)) => {
            let kind = of_element(element).filter(|kind| !kind.is_vector());
            kind.map(|kind| SqlType::Array(Box::new(SqlType::Catalog(kind))))
        }
        other => of_element(other).map(SqlType::Catalog),
    };
    own.map_or_else(|| type_and_precision(data_type), |sql_type| Ok((sql_type, None)))
}

pub fn sql_type(data_type: &DataType) -> Result<SqlType> {
    use {DataType as T, TimezoneInfo as Z};
    Ok(match data_type {
        T::Bool | T::Boolean => SqlType::Boolean,
        T::SmallInt(None) | T::Int2(None) => SqlType::SmallInt,
        T::Int(None) | T::Integer(None) | T::Int4(None) => SqlType::Integer,
        T::BigInt(None) | T::Int8(None) => SqlType::BigInt,
        T::Real | T::Float4 | T::Float(ExactNumberInfo::Precision(1..=24)) => SqlType::Real,
        T::DoublePrecision
        | T::Float8
        | T::Double(ExactNumberInfo::None)
        | T::Float(ExactNumberInfo::None | ExactNumberInfo::Precision(25..=53)) => SqlType::Double,
        T::Float(_) => return Err(invalid("precision for type float must be between 1 and 53 bits")),
        T::Numeric(size) | T::Decimal(size) | T::Dec(size) => match *size {
            ExactNumberInfo::None => SqlType::BARE_NUMERIC,
            ExactNumberInfo::Precision(precision) => numeric(precision, 0)?,
            ExactNumberInfo::PrecisionAndScale(precision, scale) => numeric(precision, scale)?,
        },
        T::Text | T::String(None) => SqlType::Text,
        T::Varchar(length) | T::CharacterVarying(length) | T::CharVarying(length) => match length {
            None | Some(CharacterLength::Max) => SqlType::Varchar(None),
            Some(CharacterLength::IntegerLength { length, unit: None }) => {
                SqlType::Varchar(Some(checked_length("varchar", *length)?))
            }
            Some(_) => return Err(missing(data_type, "A length is in characters, and takes no unit.")),
        },
        T::Char(length) | T::Character(length) => match length {
            None => SqlType::Char(Some(1)),
            Some(CharacterLength::IntegerLength { length, unit: None }) => {
                SqlType::Char(Some(checked_length("char", *length)?))
            }
            Some(_) => return Err(missing(data_type, "A length is in characters, and takes no unit.")),
        },
        T::Bytea => SqlType::Bytea,
        T::Date => SqlType::Date,
        T::Time(_, Z::WithTimeZone | Z::Tz) => return Err(missing(data_type, "Use time or timestamptz.")),
        T::Time(None | Some(6), _) => SqlType::Time,
        T::Timestamp(None | Some(6), Z::WithTimeZone | Z::Tz) => SqlType::TimestampTz,
        T::Timestamp(None | Some(6), _) => SqlType::Timestamp,
        T::Interval { fields: None, precision: None | Some(6) } => SqlType::Interval,
        T::Time(..) | T::Timestamp(..) | T::Interval { .. } => {
            return Err(missing(data_type, "Times keep microseconds: leave out the precision, or use date_trunc."));
        }
        T::Uuid => SqlType::Uuid,
        T::JSON => SqlType::Json,
        T::JSONB => SqlType::Jsonb,
        // As in PostgreSQL, the declared bounds and dimensions are not part of the type.
        T::Array(ArrayElemTypeDef::SquareBracket(element, _) | ArrayElemTypeDef::AngleBracket(element)) => {
            let mut element = element;
            while let T::Array(ArrayElemTypeDef::SquareBracket(inner, _)) = &**element {
                element = inner;
            }
            match sql_type(element)? {
                array @ SqlType::Array(_) => array,
                element => SqlType::Array(Box::new(element)),
            }
        }
        T::Custom(name, modifiers) => named(name, modifiers).map_err(|error| error.at(name.span()))?,
        T::Regclass | T::Bit(_) | T::BitVarying(_) | T::VarBit(_) | T::TsVector | T::TsQuery | T::GeometricType(_) => {
            return Err(missing(data_type, "Use text."));
        }
        other => return Err(undefined(&other.to_string().to_lowercase())),
    })
}

/// The type that PostgreSQL's catalog calls `name`, which is also the name of a function that casts to it.
pub fn from_catalog_name(name: &str) -> Option<SqlType> {
    use SqlType::*;
    let all = [
        Boolean,
        SmallInt,
        Integer,
        BigInt,
        Real,
        Double,
        SqlType::BARE_NUMERIC,
        Text,
        Varchar(None),
        Char(None),
        Bytea,
        Date,
        Time,
        Timestamp,
        TimestampTz,
        Interval,
        Uuid,
        Json,
        Jsonb,
    ];
    all.into_iter().find(|sql_type| catalog_name(sql_type) == name)
}

/// The name of a type, or of an array's element, in PostgreSQL's catalog. A cast gives it to its column.
pub fn catalog_name(sql_type: &SqlType) -> &'static str {
    match sql_type {
        SqlType::Boolean => "bool",
        SqlType::SmallInt => "int2",
        SqlType::Integer => "int4",
        SqlType::BigInt => "int8",
        SqlType::Real => "float4",
        SqlType::Double => "float8",
        SqlType::Numeric { .. } => "numeric",
        SqlType::Text => "text",
        SqlType::Varchar(_) => "varchar",
        SqlType::Char(_) => "bpchar",
        SqlType::Bytea => "bytea",
        SqlType::Date => "date",
        SqlType::Time => "time",
        SqlType::Timestamp => "timestamp",
        SqlType::TimestampTz => "timestamptz",
        SqlType::Interval => "interval",
        SqlType::Uuid => "uuid",
        SqlType::Json => "json",
        SqlType::Jsonb => "jsonb",
        SqlType::Array(element) => catalog_name(element),
        SqlType::Catalog(kind) => kind.name(),
    }
}

/// An identifier as PostgreSQL reads it: lowercase, unless it is quoted.
pub fn fold(identifier: &Ident) -> String {
    match identifier.quote_style {
        Some(_) => identifier.value.clone(),
        None => identifier.value.to_ascii_lowercase(),
    }
}

/// The folded parts of a dotted name.
pub fn fold_name(name: &ObjectName) -> Vec<String> {
    name.0.iter().map(|part| part.as_ident().map_or_else(|| part.to_string(), fold)).collect()
}

/// The name of a built-in function or type, which may be qualified by `pg_catalog`.
pub fn builtin_name(name: &ObjectName) -> String {
    match &fold_name(name)[..] {
        // Such are the binder's own functions, which trust their arguments. A user's quotes stay, so none is found.
        [.., last] if last.contains(' ') => name.to_string(),
        [schema, name] if schema == "pg_catalog" => name.clone(),
        parts => parts.join("."),
    }
}

fn named(name: &ObjectName, modifiers: &[String]) -> Result<SqlType> {
    let name = builtin_name(name);
    let modifiers: Vec<u32> = modifiers
        .iter()
        .map(|text| text.parse())
        .collect::<Result<_, _>>()
        .map_err(|_| invalid("invalid type modifier"))?;
    match (from_catalog_name(&name), &modifiers[..]) {
        (Some(sql_type), []) => Ok(sql_type),
        (Some(SqlType::Varchar(_)), &[length]) => Ok(SqlType::Varchar(Some(checked_length("varchar", length.into())?))),
        (Some(SqlType::Char(_)), &[length]) => Ok(SqlType::Char(Some(checked_length("char", length.into())?))),
        (Some(SqlType::Numeric { .. }), &[precision]) => numeric(precision.into(), 0),
        (Some(SqlType::Numeric { .. }), &[precision, scale]) => numeric(precision.into(), scale.into()),
        (Some(_), _) => {
            Err(Error::new(SqlState::SYNTAX_ERROR, format!("type modifier is not allowed for type \"{name}\"")))
        }
        (None, []) if name == "name" => Ok(SqlType::Text),
        (None, _) if MISSING.contains(&name.as_str()) => Err(missing(name, "Use an integer type or text.")),
        (None, _) => Err(undefined(&name)),
    }
}

fn numeric(precision: u64, scale: i64) -> Result<SqlType> {
    if !(1..=1000).contains(&precision) {
        return Err(invalid(format!("NUMERIC precision {precision} must be between 1 and 1000")));
    }
    if precision > 38 || !(0..=precision as i64).contains(&scale) {
        let hint = "A numeric has at most 38 digits, and its scale is from 0 to its precision.";
        return Err(missing(format!("numeric({precision},{scale})"), hint));
    }
    Ok(SqlType::Numeric { precision: precision as u8, scale: scale as u8 })
}

fn checked_length(type_name: &str, length: u64) -> Result<u32> {
    match length {
        0 => Err(invalid(format!("length for type {type_name} must be at least 1"))),
        1..=LENGTH_MAX => Ok(length as u32),
        _ => Err(invalid(format!("length for type {type_name} cannot exceed {LENGTH_MAX}"))),
    }
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

fn missing(name: impl ToString, hint: &str) -> Error {
    Error::unsupported(format!("type {}", name.to_string().to_lowercase()), hint)
}

fn undefined(name: &str) -> Error {
    let common = ["bigint", "boolean", "integer", "interval", "jsonb", "numeric", "text", "timestamp", "timestamptz"];
    Error::new(SqlState::UNDEFINED_OBJECT, format!("type \"{name}\" does not exist")).suggesting(name, common)
}
