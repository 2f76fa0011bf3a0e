//! One table's changes, from the rows of the protocol to a batch of actions.

use arrow::buffer::BooleanBuffer;

use super::mirror::Mirror;
use super::pgoutput::{Field, Value, malformed};
use crate::connectors::{Action, Decoded};
use crate::data::{ColumnBuilder, Zone, batch_of, schema_of, text};
use crate::error::Result;

/// Where a mirror's columns are in the rows that the stream sends.
pub struct Layout {
    /// For each column, its place, and whether an old row has it.
    places: Vec<(usize, bool)>,
    width: usize,
}

/// What a commit has so far for one table.
#[derive(Default)]
pub struct Edits {
    /// The table is emptied first.
    pub truncates: bool,
    /// About how many its rows take; none only if there are no rows.
    pub bytes: usize,
    actions: Vec<Action>,
    /// Row by row.
    values: Vec<Value>,
}

impl Layout {
    /// `None` if the table, as it was at that point of the log, does not match the mirror.
    pub fn new(mirror: &Mirror, fields: &[Field]) -> Option<Self> {
        let places = mirror.attributes.iter().enumerate().map(|(column, attribute)| {
            let place = fields.iter().position(|it| it.name == attribute.name && it.declared == attribute.declared)?;
            let must_identify = mirror.context.key.as_ref().is_none_or(|key| key.contains(&column));
            (fields[place].is_identity || !must_identify).then_some((place, fields[place].is_identity))
        });
        Some(Self { places: places.collect::<Option<_>>()?, width: fields.len() })
    }
}

impl Edits {
    pub fn truncation() -> Self {
        Self { truncates: true, ..Self::default() }
    }

    pub fn push(&mut self, layout: &Layout, old: Option<&[Value]>, new: Option<&[Value]>) -> Result<()> {
        if old.iter().chain(&new).any(|row| row.len() != layout.width) {
            return Err(malformed());
        }
        let size = |value: &Value| size_of::<Value>() + if let Value::Text(text) = value { text.len() } else { 0 };
        self.bytes += old.into_iter().chain(new).flatten().map(size).sum::<usize>();
        if let Some(old) = old {
            self.actions.push(Action::Delete);
            self.values.extend(layout.places.iter().map(|&(place, _)| old[place].clone()));
        }
        if let Some(new) = new {
            let start = self.values.len();
            self.values.extend(layout.places.iter().map(|&(place, is_identity)| match (&new[place], old) {
                (Value::Unchanged, Some(old)) if is_identity => old[place].clone(),
                (value, _) => value.clone(),
            }));
            let is_partial = self.values[start..].contains(&Value::Unchanged);
            self.actions.push(if is_partial { Action::Amend } else { Action::Put });
        }
        Ok(())
    }

    pub fn append(&mut self, later: &mut Self) {
        if later.truncates {
            *self = std::mem::take(later);
        } else {
            self.bytes += std::mem::take(&mut later.bytes);
            self.actions.append(&mut later.actions);
            self.values.append(&mut later.values);
        }
    }

    pub fn decode(self, mirror: &Mirror) -> Result<Decoded> {
        let (columns, rows) = (&mirror.context.columns, self.actions.len());
        let (mut arrays, mut absent) = (Vec::new(), Vec::new());
        for (index, column) in columns.iter().enumerate() {
            let values = self.values[index..].iter().step_by(columns.len());
            let texts = values.clone().map(|value| match value {
                Value::Text(bytes) => text::from_bytes(bytes).map(Some),
                _ => Ok(None),
            });
            let mut builder = ColumnBuilder::new(&column.sql_type, Zone::UTC, rows);
            builder
                .extend_text(texts.collect::<Result<Vec<_>>>()?.into_iter())
                .map_err(|(_, error)| error.with_context(format!("{}, column {}", mirror.table.name, column.name)))?;
            arrays.push(builder.finish());
            if values.clone().any(|value| *value == Value::Unchanged) {
                absent.push((index, BooleanBuffer::from_iter(values.map(|value| *value == Value::Unchanged))));
            }
        }
        Ok(Decoded { actions: self.actions, absent, ..batch_of(&schema_of(columns), arrays, rows)?.into() })
    }
}
