//! A prepared statement's parameters: their types as the client names them, and their values.

use arrow::array::ArrayRef;
use bytes::Bytes;

use super::results::Formats;
use crate::data::{ColumnBuilder, SqlType, Zone, numeric, text};
use crate::error::{Error, Result, SqlState};

/// Types that we do not have, and that drivers send all the same.
const UNSPECIFIED: u32 = 0;
const CHAR: u32 = 18;
const OID: u32 = 26;
const UNKNOWN: u32 = 705;

/// `None` if the type is left for the statement to decide.
pub fn declared_type(oid: u32) -> Result<Option<SqlType>> {
    match oid {
        UNSPECIFIED | UNKNOWN => Ok(None),
        CHAR => Ok(Some(SqlType::Text)),
        OID => Ok(Some(SqlType::BigInt)),
        _ => SqlType::from_oid(oid).map(Some).ok_or_else(|| {
            Error::unsupported(format!("a parameter of the type with OID {oid}"), "Send it as text, or with no type.")
        }),
    }
}

pub struct Parameters {
    /// One for each value that a Bind must bring: the client may declare more than the statement uses.
    oids: Vec<u32>,
    types: Vec<SqlType>,
}

impl Parameters {
    pub fn new(declared: &[u32], used: &[SqlType]) -> Result<Self> {
        if used.len() > usize::from(u16::MAX) {
            let message = format!("a statement can have at most {} parameters", u16::MAX);
            return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message));
        }
        let oid = |index: usize| match declared.get(index) {
            None | Some(&(UNSPECIFIED | UNKNOWN)) => used.get(index).unwrap_or(&SqlType::Text).oid(),
            Some(&oid) => oid,
        };
        Ok(Self { oids: (0..declared.len().max(used.len())).map(oid).collect(), types: used.to_vec() })
    }

    pub fn oids(&self) -> &[u32] {
        &self.oids
    }

    /// The types that `values` need, if that is not the ones that the statement has: a `numeric` of the client's can have
    /// more digits, on either side of the point, than our bare one.
    pub fn refitted(&self, values: &[Option<Bytes>], formats: &Formats) -> Option<Vec<SqlType>> {
        let fit = |(index, (sql_type, value)): (usize, (&SqlType, &Option<Bytes>))| {
            let element = if let SqlType::Array(element) = sql_type { element } else { sql_type };
            let value = value.as_ref().filter(|_| *element == SqlType::BARE_NUMERIC);
            let is_unfit = |value: &&Bytes| self.decode_one(index, Some(value), formats, Zone::UTC).is_err();
            let fitted =
                value.filter(is_unfit).and_then(|it| numeric::type_holding(it, formats.is_binary(index), sql_type));
            fitted.unwrap_or_else(|| sql_type.clone())
        };
        Some(Vec::from_iter(self.types.iter().zip(values).enumerate().map(fit))).filter(|types| *types != self.types)
    }

    /// One-row arrays, for the parameters that the statement uses.
    pub fn decode(&self, values: &[Option<Bytes>], formats: &Formats, zone: Zone) -> Result<Vec<ArrayRef>> {
        let used = values.iter().take(self.types.len()).enumerate();
        used.map(|(index, value)| self.decode_one(index, value.as_ref(), formats, zone)).collect()
    }

    fn decode_one(&self, index: usize, value: Option<&Bytes>, formats: &Formats, zone: Zone) -> Result<ArrayRef> {
        let sql_type = &self.types[index];
        let mut builder = ColumnBuilder::new(sql_type, zone, 1);
        let pushed = match value {
            None => {
                builder.push_null();
                Ok(())
            }
            Some(bytes) if !formats.is_binary(index) => {
                text::from_bytes(bytes).and_then(|text| builder.push_text(text))
            }
            Some(bytes) if self.oids[index] == OID && *sql_type == SqlType::BigInt => {
                builder.push_binary(&[&[0; 4], &bytes[..]].concat())
            }
            Some(bytes) => builder.push_binary(bytes),
        };
        pushed.map(|()| builder.finish()).map_err(|error| error.with_context(format!("parameter ${}", index + 1)))
    }
}
