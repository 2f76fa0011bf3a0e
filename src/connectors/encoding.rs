//! Rows as bytes for a sink: as a file, or as one message a row.
//!
//! CSV and JSON are those of COPY. Parquet, Arrow and Avro get the Arrow types that every reader knows, so what only
//! Weir could make sense of is written as text.

use std::io::Write;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, RecordBatch, StringArray};
use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use arrow_avro::compression::CompressionCodec;
use arrow_avro::schema::{AvroSchema, FingerprintStrategy};
use arrow_avro::writer::format::{AvroOcfFormat, AvroSoeFormat};
use arrow_avro::writer::{AvroWriter, WriterBuilder};
use parquet::arrow::ArrowWriter;
use parquet::file::properties::WriterProperties;

use super::Settings;
use crate::data::{Column, ColumnWriter, SqlType, Strings, Zone, batch_of, compacted};
use crate::error::{Error, Result, SqlState};
use crate::format::{CopyEncoder, CopyOption, CopyOptions, Direction};

/// A Parquet file keeps this much in memory at most, before it writes a row group.
const ROW_GROUP_BYTES: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    /// The bytes of the only column.
    Raw,
    Parquet,
    Arrow,
    Avro,
}

#[derive(Clone)]
pub struct Encoding {
    pub format: Format,
    /// For Avro messages: what a registry calls [`Self::avro_schema`].
    pub schema_id: u32,
    /// For CSV and JSON.
    lines: Option<Arc<CopyEncoder>>,
    portable: SchemaRef,
    zone: Zone,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::new(SqlState::IO_ERROR, format!("could not write rows: {error}"))
}

impl Format {
    const NAMES: [(&str, Self); 6] = [
        ("csv", Self::Csv),
        ("json", Self::Json),
        ("raw", Self::Raw),
        ("parquet", Self::Parquet),
        ("arrow", Self::Arrow),
        ("avro", Self::Avro),
    ];

    /// The option `format`, which is one of `allowed`.
    pub fn chosen(settings: &Settings, allowed: &[Self]) -> Result<Option<Self>> {
        settings.choice("format", &Vec::from_iter(Self::NAMES.into_iter().filter(|(_, it)| allowed.contains(it))))
    }

    pub fn extension(self) -> &'static str {
        Self::NAMES.iter().find(|(_, format)| *format == self && self != Self::Raw).map_or("txt", |(name, _)| name)
    }
}

impl Encoding {
    /// For [`Self::messages`]. It reads the options of the format.
    pub fn of_messages(format: Format, settings: &Settings, columns: &[Column], zone: Zone) -> Result<Self> {
        Self::new(format, settings, columns, zone, false)
    }

    /// For [`Self::file`].
    pub fn of_files(format: Format, settings: &Settings, columns: &[Column], zone: Zone) -> Result<Self> {
        let has_header = format == Format::Csv && settings.flag("header")? != Some(false);
        let encoding = Self::new(format, settings, columns, zone, has_header)?;
        encoding.file(Vec::new()).map(|_| encoding)
    }

    fn new(format: Format, settings: &Settings, columns: &[Column], zone: Zone, has_header: bool) -> Result<Self> {
        if format == Format::Raw && columns.len() != 1 {
            let message = format!("the format raw takes one column, and there are {}", columns.len());
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        let is_avro_name = |name: &str| {
            !name.starts_with(|it: char| it.is_ascii_digit())
                && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
        };
        if let Some(Column { name, .. }) = columns.iter().find(|it| format == Format::Avro && !is_avro_name(&it.name)) {
            return Err(Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("Avro cannot have a field named \"{name}\""),
            )
            .with_hint("Give the column a name of ASCII letters, digits and underscores, with AS."));
        }
        let mut options = vec![("format", format.extension())];
        if format == Format::Csv {
            options.extend(["delimiter", "quote", "null"].iter().filter_map(|it| Some((*it, settings.text(it)?))));
            options.extend(has_header.then_some(("header", "true")));
        }
        let option = |(name, value): (&str, &str)| CopyOption {
            name: name.into(),
            value: Some(value.into()),
            columns: Vec::new(),
        };
        let options = Vec::from_iter(options.into_iter().map(option));
        let lines = matches!(format, Format::Csv | Format::Json)
            .then(|| CopyOptions::new(Direction::To, columns, zone, &options))
            .transpose()?;
        let fields = columns.iter().map(|column| Field::new(&column.name, portable_type(&column.sql_type), true));
        let portable = Arc::new(Schema::new(Vec::from_iter(fields)));
        Ok(Self { format, schema_id: 0, lines: lines.map(|it| Arc::new(CopyEncoder::new(it))), portable, zone })
    }

    pub fn avro_schema(&self) -> Result<String> {
        Ok(AvroSchema::try_from(&*self.portable)?.json_string)
    }

    /// One for each row, with no line break at its end. Those in Avro have Confluent's framing. A NULL is empty in raw.
    pub fn messages(&self, rows: &RecordBatch) -> Result<Strings> {
        let mut messages = Strings::default();
        if self.format == Format::Avro {
            let builder = WriterBuilder::new((*self.portable).clone());
            let builder = builder.with_fingerprint_strategy(FingerprintStrategy::Id(self.schema_id));
            let mut encoder = builder.build_encoder::<AvroSoeFormat>().map_err(failed)?;
            encoder.encode(&self.portable_rows(rows)?).map_err(failed)?;
            encoder.flush().iter().for_each(|message| messages.push(&message));
        } else {
            self.each_line(rows, |line| messages.push(&line[..line.len() - 1]))?;
        }
        Ok(messages)
    }

    fn each_line(&self, rows: &RecordBatch, mut take: impl FnMut(&[u8])) -> Result<()> {
        if let Some(encoder) = &self.lines {
            return encoder.encode(rows, take);
        }
        let (column, mut line) = (rows.column(0), Vec::new());
        let (writer, bytes) = (ColumnWriter::new(column, self.zone)?, column.as_binary_view_opt());
        for row in 0..rows.num_rows() {
            line.clear();
            match bytes {
                _ if writer.is_null(row) => {}
                Some(bytes) => line.extend_from_slice(bytes.value(row)),
                None => writer.write_text(row, &mut line),
            }
            line.push(b'\n');
            take(&line);
        }
        Ok(())
    }

    fn portable_rows(&self, rows: &RecordBatch) -> Result<RecordBatch> {
        let columns = rows.columns().iter().zip(self.portable.fields());
        let columns = columns.map(|(column, field)| portable(column, field.data_type(), self.zone));
        batch_of(&self.portable, columns.collect::<Result<_>>()?, rows.num_rows())
    }

    pub fn file<W: Write + Send>(&self, mut out: W) -> Result<FileEncoder<W>> {
        let schema = self.portable.clone();
        let body = match self.format {
            Format::Parquet => {
                let properties = WriterProperties::builder().set_compression(parquet::basic::Compression::SNAPPY);
                Body::Parquet(ArrowWriter::try_new(out, schema, Some(properties.build())).map_err(failed)?.into())
            }
            Format::Arrow => Body::Arrow(arrow::ipc::writer::FileWriter::try_new(out, &schema)?.into()),
            Format::Avro => {
                let builder = WriterBuilder::new((*schema).clone()).with_compression(Some(CompressionCodec::Snappy));
                Body::Avro(builder.build::<W, AvroOcfFormat>(out).map_err(failed)?)
            }
            Format::Csv | Format::Json | Format::Raw => {
                let mut header = Vec::new();
                self.lines.iter().for_each(|encoder| encoder.header(&mut header));
                out.write_all(&header).map_err(failed)?;
                Body::Lines(out)
            }
        };
        Ok(FileEncoder { encoding: self.clone(), body })
    }
}

pub struct FileEncoder<W: Write + Send> {
    encoding: Encoding,
    body: Body<W>,
}

enum Body<W: Write + Send> {
    Lines(W),
    Parquet(Box<ArrowWriter<W>>),
    Arrow(Box<arrow::ipc::writer::FileWriter<W>>),
    Avro(AvroWriter<W>),
}

impl<W: Write + Send> FileEncoder<W> {
    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let portable = || self.encoding.portable_rows(rows);
        match &mut self.body {
            Body::Lines(out) => {
                let mut lines = Vec::new();
                self.encoding.each_line(rows, |line| lines.extend_from_slice(line))?;
                out.write_all(&lines).map_err(failed)
            }
            Body::Parquet(writer) => {
                writer.write(&portable()?).map_err(failed)?;
                if writer.memory_size() >= ROW_GROUP_BYTES { writer.flush().map_err(failed) } else { Ok(()) }
            }
            Body::Arrow(writer) => writer.write(&portable()?).map_err(failed),
            Body::Avro(writer) => writer.write(&portable()?).map_err(failed),
        }
    }

    /// About how many bytes it has yet to write.
    pub fn held_bytes(&self) -> usize {
        if let Body::Parquet(writer) = &self.body { writer.in_progress_size() } else { 0 }
    }

    pub fn memory_bytes(&self) -> usize {
        if let Body::Parquet(writer) = &self.body { writer.memory_size() } else { 0 }
    }

    /// Writes what ends the file.
    pub fn finish(self) -> Result<W> {
        match self.body {
            Body::Lines(out) => Ok(out),
            Body::Parquet(writer) => writer.into_inner().map_err(failed),
            Body::Arrow(writer) => writer.into_inner().map_err(failed),
            Body::Avro(writer) => Ok(writer.into_inner()),
        }
    }
}

fn portable_type(sql_type: &SqlType) -> DataType {
    use SqlType::*;
    match sql_type {
        Text | Varchar(_) | Char(_) | Interval | Uuid | Json | Jsonb => DataType::Utf8,
        Bytea => DataType::Binary,
        Array(element) => DataType::new_list(portable_type(element), true),
        other => other.arrow(),
    }
}

fn portable(column: &ArrayRef, to: &DataType, zone: Zone) -> Result<ArrayRef> {
    Ok(match (column.data_type(), to) {
        (DataType::Interval(_) | DataType::FixedSizeBinary(_), _) => {
            let (writer, mut texts) = (ColumnWriter::new(column, zone)?, Strings::default());
            for row in 0..column.len() {
                if !writer.is_null(row) {
                    writer.write_text(row, &mut texts.bytes);
                }
                texts.end();
            }
            let (offsets, bytes, _) =
                arrow::compute::cast(&texts.into_array(), to)?.as_string::<i32>().clone().into_parts();
            Arc::new(StringArray::try_new(offsets, bytes, column.nulls().cloned())?)
        }
        (from, DataType::List(element)) if from != to => {
            let (_, offsets, values, nulls) = compacted(column).as_list::<i32>().clone().into_parts();
            let values = portable(&values, element.data_type(), zone)?;
            Arc::new(ListArray::try_new(element.clone(), offsets, values, nulls)?)
        }
        _ => arrow::compute::cast(column, to)?,
    })
}
