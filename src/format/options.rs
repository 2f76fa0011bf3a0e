//! The options of `COPY`, checked by PostgreSQL's rules.

use std::sync::Arc;

use super::charset::Charset;
use crate::data::{Column, Zone, parse_boolean};
use crate::error::{Error, Result, SqlState};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    From,
    To,
}

/// An option as it was written. `name` is in lower case, and `*` is the value `"*"`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CopyOption {
    pub name: String,
    pub value: Option<String>,
    pub columns: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Text,
    Csv,
    Binary,
    Json,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Header {
    Absent,
    Present,
    Match,
}

/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct CopyOptions(pub(super) Arc<Layout>);

/// The delimiter, quote and escape are ASCII, and none is NUL or a line break.
#[derive(Debug)]
pub(super) struct Layout {
    pub columns: Vec<Column>,
    pub zone: Zone,
    pub format: Format,
    pub header: Header,
    pub charset: Charset,
    pub delimiter: u8,
    pub quote: u8,
    pub escape: u8,
    pub null: String,
    /// These three have a flag for each column.
    pub force_quote: Vec<bool>,
    pub force_null: Vec<bool>,
    pub force_not_null: Vec<bool>,
}

const CSV_ONLY: [&str; 5] = ["quote", "escape", "force_quote", "force_null", "force_not_null"];
const DELIMITED_ONLY: [&str; 2] = ["delimiter", "null"];
/// `freeze` is a storage hint, which cannot change a result.
const GENERAL: [&str; 4] = ["format", "header", "encoding", "freeze"];
const UNSUPPORTED: [&str; 4] = ["default", "on_error", "reject_limit", "log_verbosity"];

impl CopyOptions {
    pub fn new(direction: Direction, columns: &[Column], zone: Zone, options: &[CopyOption]) -> Result<Self> {
        let given = Given(options);
        let format = match given.text("format")?.map(str::to_ascii_lowercase).as_deref() {
            None | Some("text") => Format::Text,
            Some("csv") => Format::Csv,
            Some("binary") => Format::Binary,
            Some("json") => Format::Json,
            Some(other) => {
                let error = invalid(format!("COPY format \"{other}\" not recognized"));
                return Err(error.with_hint("The formats are text, csv, binary and json."));
            }
        };
        given.check_names(direction, format)?;
        let is_csv = format == Format::Csv;
        let quote = given.byte("quote")?.unwrap_or(b'"');
        let layout = Layout {
            columns: columns.to_vec(),
            zone,
            format,
            header: given.header()?,
            charset: given.text("encoding")?.map_or(Ok(Charset::UTF8), Charset::named)?,
            delimiter: given.byte("delimiter")?.unwrap_or(if is_csv { b',' } else { b'\t' }),
            quote,
            escape: given.byte("escape")?.unwrap_or(quote),
            null: given.text("null")?.unwrap_or(if is_csv { "" } else { "\\N" }).to_owned(),
            force_quote: given.flags("force_quote", columns)?,
            force_null: given.flags("force_null", columns)?,
            force_not_null: given.flags("force_not_null", columns)?,
        };
        layout.check(direction)?;
        Ok(Self(Arc::new(layout)))
    }

    pub fn is_binary(&self) -> bool {
        self.0.format == Format::Binary
    }

    pub fn columns(&self) -> &[Column] {
        &self.0.columns
    }
}

impl Layout {
    fn check(&self, direction: Direction) -> Result<()> {
        let is_csv = self.format == Format::Csv;
        let (delimiter, quote) = (char::from(self.delimiter), char::from(self.quote));
        if direction == Direction::From && self.columns.is_empty() {
            return Err(Error::unsupported("COPY into no columns", "Use INSERT ... DEFAULT VALUES."));
        }
        if self.header != Header::Absent && !matches!(self.format, Format::Text | Format::Csv) {
            return Err(refused(format!("cannot specify HEADER in {} mode", self.format.name())));
        }
        if self.format == Format::Binary && self.charset != Charset::UTF8 {
            return Err(Error::unsupported("ENCODING in BINARY mode", "Text in the binary format is always UTF-8."));
        }
        if self.header == Header::Match && direction == Direction::To {
            return Err(refused("cannot use \"match\" with HEADER in COPY TO"));
        }
        if self.null.contains(['\r', '\n']) {
            return Err(invalid("COPY null representation cannot use newline or carriage return"));
        }
        // After a backslash, these would mean something else.
        if !is_csv && matches!(delimiter, '\\' | '.' | 'a'..='z' | '0'..='9') {
            return Err(invalid(format!("COPY delimiter cannot be \"{delimiter}\"")));
        }
        if is_csv && delimiter == quote {
            return Err(invalid("COPY delimiter and quote must be different"));
        }
        if self.null.contains(delimiter) {
            return Err(refused("COPY delimiter must not appear in the NULL specification"));
        }
        if is_csv && self.null.contains(quote) {
            return Err(refused("CSV quote character must not appear in the NULL specification"));
        }
        if direction == Direction::To && self.header != Header::Absent {
            // Writing the header has no way to fail.
            for column in &self.columns {
                self.charset.encode(&mut column.name.clone().into_bytes())?;
            }
        }
        Ok(())
    }
}

impl Format {
    fn name(self) -> String {
        format!("{self:?}").to_ascii_uppercase()
    }
}

struct Given<'a>(&'a [CopyOption]);

impl Given<'_> {
    fn check_names(&self, direction: Direction, format: Format) -> Result<()> {
        for (index, CopyOption { name, .. }) in self.0.iter().enumerate() {
            let (name, spelled) = (name.as_str(), name.replace('_', " "));
            let known = || GENERAL.into_iter().chain(DELIMITED_ONLY).chain(CSV_ONLY);
            if UNSUPPORTED.contains(&name) {
                let hint = "A COPY stores all of its rows as they are written, or none.";
                return Err(Error::unsupported(format!("the COPY option \"{name}\""), hint));
            }
            if !known().any(|known| known == name) {
                return Err(syntax(format!("option \"{name}\" not recognized")).suggesting(name, known()));
            }
            if self.0[..index].iter().any(|earlier| earlier.name == name) {
                return Err(syntax("conflicting or redundant options"));
            }
            if DELIMITED_ONLY.contains(&name) && !matches!(format, Format::Text | Format::Csv) {
                return Err(syntax(format!("cannot specify {} in {} mode", name.to_uppercase(), format.name())));
            }
            if CSV_ONLY.contains(&name) && format != Format::Csv {
                return Err(refused(format!("COPY {spelled} available only in CSV mode")));
            }
            if name.starts_with("force") && (name == "force_quote") != (direction == Direction::To) {
                let other = if direction == Direction::To { "FROM" } else { "TO" };
                return Err(refused(format!("COPY {spelled} only available using COPY {other}")));
            }
        }
        Ok(())
    }

    fn get(&self, name: &str) -> Option<&CopyOption> {
        self.0.iter().find(|option| option.name == name)
    }

    fn text(&self, name: &str) -> Result<Option<&str>> {
        let missing = || syntax(format!("{name} requires a parameter"));
        self.get(name).map(|option| option.value.as_deref().ok_or_else(missing)).transpose()
    }

    fn byte(&self, name: &str) -> Result<Option<u8>> {
        let not_one_byte = || refused(format!("COPY {name} must be a single one-byte character"));
        match self.text(name)?.map(str::as_bytes) {
            None => Ok(None),
            Some([b'\r' | b'\n']) => Err(invalid(format!("COPY {name} cannot be newline or carriage return"))),
            Some(&[byte]) if byte != 0 => Ok(Some(byte)),
            Some(b"\\t") => Err(not_one_byte().with_hint("Write a tab as E'\\t'.")),
            Some(_) => Err(not_one_byte()),
        }
    }

    fn header(&self) -> Result<Header> {
        match self.get("header").map_or("false", |option| option.value.as_deref().unwrap_or("true")) {
            value if value.eq_ignore_ascii_case("match") => Ok(Header::Match),
            value => match parse_boolean(value) {
                Ok(is_present) => Ok(if is_present { Header::Present } else { Header::Absent }),
                Err(_) => Err(syntax("header requires a Boolean value or \"match\"")),
            },
        }
    }

    fn flags(&self, name: &str, columns: &[Column]) -> Result<Vec<bool>> {
        let Some(option) = self.get(name) else { return Ok(vec![false; columns.len()]) };
        if option.value.as_deref() == Some("*") {
            return Ok(vec![true; columns.len()]);
        }
        if option.columns.is_empty() {
            return Err(invalid(format!("argument to option \"{name}\" must be a list of column names")));
        }
        let names = || columns.iter().map(|column| column.name.as_str());
        if let Some(unknown) = option.columns.iter().find(|listed| !names().any(|name| name == *listed)) {
            let message = format!("{} column \"{unknown}\" not referenced by COPY", name.to_uppercase());
            return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message).suggesting(unknown, names()));
        }
        Ok(columns.iter().map(|column| option.columns.contains(&column.name)).collect())
    }
}

fn syntax(message: impl Into<String>) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, message)
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

fn refused(message: impl Into<String>) -> Error {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, message)
}
