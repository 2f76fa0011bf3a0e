//! A source's format, with its options.

use std::sync::Arc;

use super::avro::{self, Schemas};
use super::charset::Charset;
use super::container::{Container, Input};
use super::csv::Dialect;
use super::intake::{Intake, Mark};
use super::textual::Text;
use super::{Records, ipc, parquet};
use crate::data::{Column, DateOrder, Spelling, Unit, Zone, parse_boolean};
use crate::error::{Error, Result, SqlState};

const FORMATS: &str = "The formats are csv, json, raw, parquet, arrow and avro.";

/// Cheap to clone. Wherever it takes `used`, that has a flag for each column: the others are not looked at, and are NULL.
#[derive(Clone)]
pub struct Decoder(pub(super) Arc<Reading>);

#[derive(Clone)]
pub(super) struct Reading {
    pub columns: Vec<Column>,
    /// For each column, whether records may lack it altogether.
    pub has_default: Vec<bool>,
    pub zone: Zone,
    pub spelling: Spelling,
    pub charset: Charset,
    pub is_utf16: bool,
    pub name: String,
    pub format: Format,
}

#[derive(Clone)]
pub(super) enum Format {
    Csv(Dialect),
    Json,
    Raw,
    Parquet,
    Arrow,
    Avro(Arc<Schemas>),
}

/// Gives an option's value, if it has one.
pub(super) struct Given<'a>(&'a mut dyn FnMut(&str) -> Result<Option<String>>);

impl Given<'_> {
    pub fn read<T>(&mut self, name: &str, hint: &str, read: impl FnOnce(&str) -> Option<T>) -> Result<Option<T>> {
        let invalid = |text| invalid(format!("invalid value for option \"{name}\": \"{text}\"")).with_hint(hint);
        self.0(name)?.map(|text| read(&text).ok_or_else(|| invalid(text))).transpose()
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        self.read(name, "It is true or false.", |text| parse_boolean(text).ok())
    }

    fn spelling(&mut self) -> Result<Spelling> {
        let mut unit = |name| self.read(name, "It is one of 's', 'ms', 'us', 'ns', 'days'.", Unit::named);
        let (timestamp_unit, date_unit) = (unit("timestamp_unit")?, unit("date_unit")?);
        let date_order = self.read("date_order", "It is one of 'dmy', 'mdy', 'ymd'.", |text| {
            match text.to_ascii_lowercase().as_str() {
                "dmy" => Some(DateOrder::DayFirst),
                "mdy" => Some(DateOrder::MonthFirst),
                "ymd" => Some(DateOrder::YearFirst),
                _ => None,
            }
        })?;
        Ok(Spelling { timestamp_unit, date_unit, date_order })
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

impl Decoder {
    /// `option` is asked only for the options that the format takes.
    pub fn new(
        columns: &[Column],
        zone: Zone,
        default_format: Option<&str>,
        option: &mut dyn FnMut(&str) -> Result<Option<String>>,
    ) -> Result<Self> {
        let mut given = Given(option);
        let name = given.0("format")?.as_deref().or(default_format).map(str::to_ascii_lowercase);
        let name = name.ok_or_else(|| invalid("the source needs the option \"format\"").with_hint(FORMATS))?;
        let format = match name.as_str() {
            "csv" => Format::Csv(Dialect::new(&mut given)?),
            "json" => Format::Json,
            "raw" => Format::Raw,
            "parquet" => Format::Parquet,
            "arrow" => Format::Arrow,
            "avro" => Format::Avro(Arc::default()),
            _ => return Err(Error::unsupported(format!("format \"{name}\""), FORMATS)),
        };
        let is_text = matches!(format, Format::Csv(_) | Format::Json | Format::Raw);
        let encoding = if is_text { given.0("encoding")? } else { None };
        let is_utf16 = encoding.as_ref().is_some_and(|it| it.replace(['-', '_'], "").eq_ignore_ascii_case("utf16"));
        let charset = encoding.filter(|_| !is_utf16).map_or(Ok(Charset::UTF8), |name| Charset::named(&name))?;
        let (columns, has_default, spelling) = (columns.to_vec(), vec![false; columns.len()], given.spelling()?);
        Ok(Self(Arc::new(Reading { columns, has_default, zone, spelling, charset, is_utf16, name, format })))
    }

    /// Lets records lack the columns that have a default. [`Records::absent`] then says which did.
    pub fn with_defaults(mut self, has_default: &[bool]) -> Self {
        Arc::make_mut(&mut self.0).has_default = has_default.to_vec();
        self
    }

    pub fn is_lines(&self) -> bool {
        matches!(self.0.format, Format::Csv(_) | Format::Json | Format::Raw)
    }

    /// Then the bytes have to become UTF-8 before an [`Intake`] gets them.
    pub fn is_utf16(&self) -> bool {
        self.0.is_utf16
    }

    /// Refuses what cannot be read from a file.
    pub fn require_files(&self) -> Result<()> {
        let (columns, mut has_default) = (&self.0.columns, self.0.has_default.iter().skip(1));
        if columns.is_empty() {
            return Err(Error::unsupported("a source with no column to read", "Add one that is not generated."));
        }
        if matches!(self.0.format, Format::Raw) && has_default.any(|it| !it) {
            let message = format!("format \"raw\" fills one column, and there are {}", columns.len());
            return Err(invalid(message).with_hint("Take the line apart in columns that are GENERATED ALWAYS AS (…)."));
        }
        Ok(())
    }

    /// Refuses what cannot be read from a connection.
    pub fn require_lines(&self) -> Result<()> {
        self.require(self.is_lines(), "Use csv, json or raw.")
    }

    /// Refuses what cannot be read from separate messages.
    pub fn require_messages(&self) -> Result<()> {
        if matches!(&self.0.format, Format::Csv(dialect) if dialect.header == Some(true)) {
            return Err(Error::unsupported("a header in messages", "Their fields are in the order of the columns."));
        }
        self.require(!matches!(self.0.format, Format::Parquet | Format::Arrow), "Use csv, json, raw or avro.")
    }

    fn require(&self, fits: bool, hint: &str) -> Result<()> {
        match (fits, self.0.is_utf16) {
            (false, _) => Err(Error::unsupported(format!("format \"{}\" for this source", self.0.name), hint)),
            (true, true) => Err(Error::unsupported("UTF-16 for this source", "Send UTF-8.")),
            (true, false) => self.require_files(),
        }
    }

    /// For one file, connection or request.
    pub fn intake(&self) -> Intake {
        Intake::new(self.clone(), Mark::default())
    }

    /// The records are numbered from 0. A blank message gives no row, unless the format is raw.
    pub fn decode_messages(&self, messages: &[&[u8]], used: &[bool]) -> Result<Records> {
        match &self.0.format {
            Format::Avro(schemas) => avro::decode_messages(&self.0, schemas, messages, used),
            _ => Text::of_messages(&self.0, messages)?.decode(None, used),
        }
    }

    /// Opens a file in a format that is not [lines](Self::is_lines).
    pub fn container(&self, input: Input) -> Result<Box<dyn Container>> {
        Ok(match self.0.format {
            Format::Parquet => Box::new(parquet::File::open(self.clone(), input.whole)?),
            Format::Arrow => Box::new(ipc::File::open(self.clone(), input)?),
            _ => Box::new(avro::File::open(self.clone(), input.stream)?),
        })
    }

    pub fn is_avro(&self) -> bool {
        matches!(self.0.format, Format::Avro(_))
    }

    /// The ids of the Avro schemas that these messages name, and that have not been [added](Self::add_schema).
    pub fn unknown_schemas(&self, messages: &[&[u8]]) -> Vec<u32> {
        match &self.0.format {
            Format::Avro(schemas) => schemas.unknown(messages),
            _ => Vec::new(),
        }
    }

    /// `schema` is its JSON, or else the reason to reject its messages.
    pub fn add_schema(&self, id: u32, schema: Result<String>) {
        if let Format::Avro(schemas) = &self.0.format {
            schemas.add(&self.0, id, schema);
        }
    }
}
