//! What it takes to read and write a relation's rows.

use std::sync::Arc;

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use arrow::datatypes::{Field as ArrowField, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

use crate::data::SqlType;
use crate::error::Result;
use crate::plan::Field;

#[derive(Debug, Serialize, Deserialize)]
pub struct Shape {
    pub schema: SchemaRef,
    /// For each of the last few columns, which were added later, the one value that older rows have.
    #[serde(with = "lone_values")]
    pub added: Vec<ArrayRef>,
    /// The column that a stream's watermark follows.
    pub event_time: Option<usize>,
    /// None for a relation that only grows. The first has every row; the others lack rows whose key has a NULL.
    pub indexes: Vec<IndexShape>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct IndexShape {
    /// Columns that no two rows share. Without them, a row is its own key and has a count.
    pub key: Option<Vec<usize>>,
    /// One of those columns, by which the rows are laid out and expire.
    pub time: Option<usize>,
}

impl IndexShape {
    /// Which of `others` has the same entries as this one, which is at `place` among its own.
    pub fn among(&self, place: usize, others: &[Self]) -> Option<usize> {
        others.iter().enumerate().position(|(at, other)| other == self && (at == 0) == (place == 0))
    }
}

impl Shape {
    pub fn width(&self) -> usize {
        self.schema.fields().len()
    }

    /// The same columns, in one index.
    pub fn laid_out(&self, index: IndexShape) -> Arc<Self> {
        Arc::new(Self {
            schema: self.schema.clone(),
            added: self.added.clone(),
            event_time: None,
            indexes: vec![index],
        })
    }

    pub fn stored_fields(&self) -> Vec<Field> {
        (0..self.width()).map(Field::Stored).collect()
    }

    pub fn schema_of(&self, fields: &[Field]) -> SchemaRef {
        if fields.iter().copied().eq((0..self.width()).map(Field::Stored)) {
            return self.schema.clone();
        }
        let hidden = |name, sql_type: SqlType| Arc::new(ArrowField::new(name, sql_type.arrow(), true));
        let field = |field: &Field| match field {
            Field::Stored(column) => self.schema.fields()[*column].clone(),
            Field::Position => hidden("_pos", SqlType::BigInt),
            Field::Time => hidden("_time", SqlType::TimestampTz),
            Field::Ordinal => hidden("", SqlType::BigInt),
            Field::Row => hidden("", SqlType::Integer),
            Field::Arrival => hidden("", SqlType::BigInt),
        };
        Arc::new(Schema::new(fields.iter().map(field).collect::<Vec<_>>()))
    }

    /// `column` for `rows` rows that were written before it was added.
    pub fn filled(&self, column: usize, rows: usize) -> Result<ArrayRef> {
        match (column + self.added.len()).checked_sub(self.width()) {
            Some(added) => Ok(take(&self.added[added], &UInt32Array::from_value(0, rows), None)?),
            None => Ok(new_null_array(self.schema.field(column).data_type(), rows)),
        }
    }
}

/// As the columns of one row.
mod lone_values {
    use arrow::array::RecordBatch;

    use super::*;
    use crate::data::Changes;

    pub fn serialize<S: serde::Serializer>(values: &[ArrayRef], serializer: S) -> Result<S::Ok, S::Error> {
        let row = (!values.is_empty()).then(|| RecordBatch::try_from_iter(values.iter().map(|it| ("", it.clone()))));
        row.transpose().map_err(serde::ser::Error::custom)?.map(Changes::inserts).serialize(serializer)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<ArrayRef>, D::Error> {
        Ok(Option::<Changes>::deserialize(deserializer)?.map(|row| row.rows.columns().to_vec()).unwrap_or_default())
    }
}
