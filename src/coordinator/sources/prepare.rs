//! All that can be done for a piece on any thread: to decode it, and for a stream to make whole, valid rows of it.
//!
//! A record that breaks a constraint is rejected alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::kernels::zip::zip;
use arrow::datatypes::TimestampMicrosecondType;
use serde::{Deserialize, Serialize};

use super::tap::given_columns;
use crate::catalog::{Definition, ObjectKind};
use crate::connectors::{Action, Decoded, Failure, Rejected, Work};
use crate::coordinator::engine::now_us;
use crate::coordinator::stamp::credible_us;
use crate::data::{Changes, Zone, display_row};
use crate::error::{Error, Result};
use crate::functions::Environment;
use crate::relations::{Chunk, Commit, Encoded, REJECTIONS_KEPT, Rejection};
use crate::sql::target::Target;

const DATA_BYTES_MAX: usize = 1000;

pub struct Preparer {
    /// What `current_user` is in a default.
    pub user: String,
    pub target: Target,
    pub zone: Zone,
    /// By column, whether it is decoded.
    pub used: Vec<bool>,
    /// The columns that a record may give.
    pub given: Vec<usize>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Prepared {
    pub was_work: bool,
    #[serde(skip)]
    pub batches: Vec<Batch>,
    /// The last of the records that are left out, and how many came before those.
    pub rejections: Vec<Rejection>,
    pub unlisted: usize,
    /// Those that could be decoded, and all.
    pub rows: usize,
    pub records: usize,
    pub bytes: usize,
    /// The greatest credible event time.
    pub latest_us: Option<i64>,
    pub checksum: u64,
    pub took: Duration,
}

pub enum Batch {
    /// In bulk, also ready for a segment.
    Rows(Chunk, Option<Encoded>),
    /// For a table, which has to be locked first.
    Edits(Decoded),
}

/// Some columns of a relation, each with its values.
pub type Given = Vec<(usize, ArrayRef)>;

pub fn rejection(partition: &str, Rejected { place, bytes, error }: Rejected) -> Rejection {
    let whereabouts = [partition, &place, error.context.as_deref().unwrap_or_default()];
    let whereabouts = Vec::from_iter(whereabouts.into_iter().filter(|part| !part.is_empty())).join(", ");
    let hint = error.hint.as_ref().map(|hint| format!(". {hint}")).unwrap_or_default();
    let data = String::from_utf8_lossy(&bytes[..bytes.len().min(DATA_BYTES_MAX)]);
    // Text cannot hold a zero byte.
    let text = |text: &str| text.replace('\0', "\u{fffd}");
    Rejection { reason: text(&format!("{whereabouts}: {error}{hint}")), data: text(&data) }
}

/// A connector has broken its side of the trait.
pub fn misbehaved(what: &str) -> Failure {
    Failure::Stop(Error::internal(format!("the connector gave {what}")))
}

impl Preparer {
    pub fn new(definition: &Arc<Definition>, used: &[bool], zone: Zone) -> Result<Self> {
        Ok(Self {
            target: Target::of(definition, used)?,
            zone,
            used: used.to_vec(),
            given: given_columns(definition),
            user: "weir".into(),
        })
    }

    pub fn definition(&self) -> &Arc<Definition> {
        &self.target.definition
    }

    pub fn environment(&self) -> Arc<Environment> {
        let (user, database) = (self.user.clone(), "weir".into());
        Arc::new(Environment {
            zone: self.zone,
            now_us: now_us(),
            position: 0,
            user,
            database,
            settings: Arc::new(|_| None),
            objects: None,
            configure: None,
        })
    }

    pub fn prepare(&self, work: Work, partition: &str, is_bulk: bool) -> Result<Prepared, Failure> {
        let (started, definition) = (Instant::now(), self.definition());
        let mut prepared = Prepared { was_work: true, ..Prepared::default() };
        let mut rejected = Vec::new();
        for mut decoded in work(&Vec::from_iter(self.given.iter().map(|column| self.used[*column])))? {
            self.check(&decoded)?;
            prepared.checksum = prepared.checksum.rotate_left(1) ^ decoded.checksum;
            prepared.rows += decoded.rows.num_rows();
            prepared.records += decoded.rows.num_rows() + decoded.rejected.len();
            rejected.append(&mut decoded.rejected);
            if definition.object_kind() == ObjectKind::Table {
                prepared.bytes += decoded.rows.get_array_memory_size();
                prepared.batches.push(Batch::Edits(decoded));
            } else {
                let given = self.with_defaults(&decoded)?;
                let (rows, failed) =
                    self.target.sift(given, decoded.rows.num_rows(), &self.environment()).map_err(Failure::Stop)?;
                rejected.extend(failed.into_iter().map(|(row, error)| self.rejected(&decoded, row, error)));
                self.add_rows(&mut prepared, rows, is_bulk)?;
            }
        }
        prepared.unlisted = rejected.len().saturating_sub(REJECTIONS_KEPT);
        prepared.rejections = rejected.into_iter().skip(prepared.unlisted).map(|it| rejection(partition, it)).collect();
        Ok(Prepared { took: started.elapsed(), ..prepared })
    }

    fn add_rows(&self, prepared: &mut Prepared, rows: RecordBatch, is_bulk: bool) -> Result<()> {
        let (definition, changes) = (self.definition(), Changes::inserts(rows));
        let (shape, commit) = (definition.shape(), Commit::pending(&changes, definition.shape()));
        if let Some((column, event)) = shape.event_time.zip(commit.event) {
            let (limit_us, times) = (credible_us(definition, now_us()), changes.rows.column(column));
            let times = times.as_primitive::<TimestampMicrosecondType>().values().iter().copied();
            let latest_us = if event.latest_us <= limit_us {
                Some(event.latest_us)
            } else {
                times.filter(|it| *it <= limit_us).max()
            };
            prepared.latest_us = prepared.latest_us.max(latest_us);
        }
        prepared.bytes += changes.bytes();
        if !changes.is_empty() {
            let encoded = (is_bulk && !definition.logs_ranges()).then(|| Encoded::new(&changes, shape)).transpose()?;
            prepared.batches.push(Batch::Rows(Chunk::new(Arc::new([commit]), changes), encoded));
        }
        Ok(())
    }

    fn check(&self, Decoded { rows, absent, actions, .. }: &Decoded) -> Result<(), Failure> {
        let definition = self.definition();
        let is_right = |column: &usize| {
            let field = definition.shape().schema.field(*column);
            rows.column_by_name(field.name())
                .is_none_or(|it| !self.used[*column] || it.data_type() == field.data_type())
        };
        if let Some(column) = self.given.iter().find(|column| !is_right(column)) {
            return Err(misbehaved(&format!(
                "the wrong type for column \"{}\"",
                definition.columns[*column].column.name
            )));
        }
        if absent.iter().any(|(column, mask)| *column >= self.given.len() || mask.len() != rows.num_rows()) {
            return Err(misbehaved("absent values that do not fit its rows"));
        }
        match definition.object_kind() {
            _ if !actions.is_empty() && actions.len() != rows.num_rows() => {
                Err(misbehaved("too few or too many actions"))
            }
            ObjectKind::Stream if actions.iter().any(|it| *it != Action::Put) => {
                Err(misbehaved("a stream a change to a row"))
            }
            _ => Ok(()),
        }
    }

    /// The columns that are there and in use, with defaults for their absent values.
    pub fn with_defaults(&self, Decoded { rows, absent, .. }: &Decoded) -> Result<Given, Failure> {
        let (columns, mut given) = (&self.definition().columns, Given::new());
        for (place, column) in self.given.iter().enumerate().filter(|(_, column)| self.used[**column]) {
            let Some(mut values) = rows.column_by_name(&columns[*column].column.name).cloned() else { continue };
            let mask = absent.iter().find(|(of, mask)| *of == place && mask.count_set_bits() > 0);
            if let Some((_, mask)) = mask {
                let defaults = self.target.default(*column, rows.num_rows(), &self.environment());
                let defaults = defaults.map_err(|error| Failure::Stop(error.into()))?;
                values = zip(&BooleanArray::new(mask.clone(), None), &defaults, &values).map_err(Error::from)?;
            }
            given.push((*column, values));
        }
        Ok(given)
    }

    pub fn rejected(&self, decoded: &Decoded, row: usize, error: Error) -> Rejected {
        let place = decoded.place.as_ref().map(|place| place(row)).unwrap_or_default();
        Rejected { place, bytes: format!("({})", display_row(decoded.rows.columns(), row, self.zone)).into(), error }
    }
}
