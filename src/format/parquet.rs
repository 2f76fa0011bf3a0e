//! Reads Parquet files. A part is a row group or a stretch of one, and only the columns in use are fetched.
//!
//! A part's checksum is that of the footer, which has the sizes and statistics of every column, as the columns in use may
//! differ when the part is read again.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use bytes::{Buf, Bytes};
use parking_lot::Mutex;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::errors::ParquetError;
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::reader::{ChunkReader, Length};
use xxhash_rust::xxh3::xxh3_64;

use super::container::{Container, FRAME_BYTES_MAX, Fault, Part, ReadAt, check_magic, cut_short, guarded};
use super::typed::{self, Paths};
use super::{Decoder, Records, bad_format};
use crate::data::BATCH_ROWS;
use crate::error::Result;

const PART_ROWS_MAX: u64 = 128 << 10;
const PART_BYTES_MAX: u64 = 32 << 20;
/// The footer's length, and the magic number.
const TAIL_BYTES: u64 = 8;

pub(super) struct File {
    shared: Arc<Shared>,
    group: usize,
    /// The rows that have been given: of this group, and of the file.
    in_group: u64,
    in_file: u64,
    chunks: Arc<Mutex<Chunks>>,
}

struct Shared {
    decoder: Decoder,
    file: Arc<dyn ReadAt>,
    metadata: ArrowReaderMetadata,
    paths: Paths,
    checksum: u64,
}

/// The column chunks of one row group that have been fetched, by offset.
#[derive(Clone, Default)]
struct Chunks(BTreeMap<u64, Bytes>);

impl File {
    pub fn open(decoder: Decoder, file: Arc<dyn ReadAt>) -> Result<Self> {
        check_magic(&file.read_at(0..file.size().min(4))?, "Parquet", &[b"PAR1"])?;
        let unfinished = || cut_short("it has no Parquet footer");
        let end = file.size().checked_sub(TAIL_BYTES).ok_or_else(unfinished)?;
        let [a, b, c, d, b'P', b'A', b'R', b'1'] = file.read_at(end..file.size())?[..] else {
            return Err(unfinished());
        };
        let footer =
            file.read_at(end.checked_sub(u32::from_le_bytes([a, b, c, d]).into()).ok_or_else(unfinished)?..end)?;
        let metadata = guarded("Parquet", || {
            let options = ArrowReaderOptions::new();
            let plain =
                ArrowReaderMetadata::try_new(Arc::new(ParquetMetaDataReader::decode_metadata(&footer)?), options)?;
            let viewed = |field: &FieldRef| match field.data_type() {
                DataType::Dictionary(_, values) if values.is_string() => {
                    Field::clone(field).with_data_type(DataType::Utf8View)
                }
                DataType::Utf8 | DataType::LargeUtf8 => Field::clone(field).with_data_type(DataType::Utf8View),
                _ => Field::clone(field),
            };
            let schema = Arc::new(Schema::new(Vec::from_iter(plain.schema().fields().iter().map(viewed))));
            ArrowReaderMetadata::try_new(plain.metadata().clone(), ArrowReaderOptions::new().with_schema(schema))
        })?;
        let paths = typed::locate_all(&decoder.0, metadata.schema().fields())?;
        let shared = Arc::new(Shared { decoder, file, metadata, paths, checksum: xxh3_64(&footer) });
        Ok(Self { shared, group: 0, in_group: 0, in_file: 0, chunks: Arc::default() })
    }
}

impl Container for File {
    fn next(&mut self, rows_max: u64) -> Result<Option<Part>> {
        while let Some(group) = self.shared.metadata.metadata().row_groups().get(self.group) {
            let count = u32::try_from(group.num_rows()).map_err(|_| bad_format("invalid Parquet row count"))?;
            let (left, bytes) = (u64::from(count) - self.in_group, group.total_byte_size().max(0) as u64);
            if left == 0 {
                (self.group, self.in_group, self.chunks) = (self.group + 1, 0, Arc::default());
                continue;
            }
            let row_bytes = bytes.div_ceil(count.into()).clamp(1, PART_BYTES_MAX);
            let rows = left.min(rows_max).min(PART_ROWS_MAX).min(PART_BYTES_MAX / row_bytes);
            let (shared, chunks) = (self.shared.clone(), self.chunks.clone());
            let stretch = Stretch { group: self.group, skipped: self.in_group, rows, before: self.in_file };
            (self.in_group, self.in_file) = (self.in_group + rows, self.in_file + rows);
            let decode = Box::new(move |used: &[bool]| Ok((shared.decode(&stretch, &chunks, used)?, shared.checksum)));
            return Ok(Some(Part { rows, bytes: (rows * row_bytes) as usize, decode }));
        }
        Ok(None)
    }
}

struct Stretch {
    group: usize,
    skipped: u64,
    rows: u64,
    /// The file's rows before it.
    before: u64,
}

impl Shared {
    fn decode(&self, stretch: &Stretch, chunks: &Mutex<Chunks>, used: &[bool]) -> Result<Vec<Records>> {
        let reading = &self.decoder.0;
        let (roots, paths) = typed::project(&self.paths, used);
        let mask = ProjectionMask::roots(self.metadata.parquet_schema(), roots.iter().copied());
        let chunks = self.fetch(stretch.group, &mask, &mut chunks.lock())?;

        let (mut all, mut done) = (Vec::new(), 0);
        let outcome = guarded("Parquet", || {
            let builder = ParquetRecordBatchReaderBuilder::new_with_metadata(chunks, self.metadata.clone());
            let builder =
                builder.with_row_groups(vec![stretch.group]).with_projection(mask).with_batch_size(BATCH_ROWS);
            for batch in builder.with_offset(stretch.skipped as usize).with_limit(stretch.rows as usize).build()? {
                let batch = batch?;
                all.push(typed::records(reading, &paths, &batch, used, stretch.before + done)?);
                done += batch.num_rows() as u64;
            }
            Ok::<_, Fault>(())
        });
        if done < stretch.rows {
            let error = outcome.err().unwrap_or_else(|| bad_format("invalid Parquet data: a column has too few rows"));
            all.push(typed::lost(reading, stretch.before + done, stretch.rows - done, error)?);
        }
        Ok(all)
    }

    /// A chunk that lies outside the file is left out, and is missed when it is decoded.
    fn fetch(&self, group: usize, mask: &ProjectionMask, chunks: &mut Chunks) -> Result<Chunks> {
        let columns = self.metadata.metadata().row_group(group).columns().iter().enumerate();
        for (_, column) in columns.filter(|(leaf, _)| mask.leaf_included(*leaf)) {
            let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset()) as u64;
            let length = column.compressed_size() as u64;
            if length <= FRAME_BYTES_MAX
                && start.saturating_add(length) <= self.file.size()
                && !chunks.0.contains_key(&start)
            {
                chunks.0.insert(start, self.file.read_at(start..start + length)?);
            }
        }
        Ok(chunks.clone())
    }
}

impl Chunks {
    fn from(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        let found = self.0.range(..=start).next_back().map(|(offset, bytes)| ((start - offset) as usize, bytes));
        let found = found.filter(|(skipped, bytes)| skipped.saturating_add(length) <= bytes.len());
        found
            .map(|(skipped, bytes)| bytes.slice(skipped..))
            .ok_or(ParquetError::EOF("a page is outside its column".into()))
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.0.last_key_value().map_or(0, |(offset, bytes)| offset + bytes.len() as u64)
    }
}

impl ChunkReader for Chunks {
    type T = bytes::buf::Reader<Bytes>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(self.from(start, 0)?.reader())
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        Ok(self.from(start, length)?.slice(..length))
    }
}
