//! Directories named `column=value`, as Hive has them. Whatever a value holds, it names one directory, and no other
//! value names the same.

use indexmap::IndexMap;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};

use crate::connectors::{Settings, SinkContext, named_columns};
use crate::data::{Changes, Column, ColumnWriter, Keys};
use crate::error::Result;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');
const NULL: &str = "__HIVE_DEFAULT_PARTITION__";
const COLUMNS_MAX: usize = 8;
/// A longer name is cut, and ends in a hash of the whole.
const NAME_BYTES_MAX: usize = 200;

pub fn columns(settings: &Settings, columns: &[Column]) -> Result<Vec<usize>> {
    match named_columns(settings, "partition_by", columns)? {
        chosen if chosen.len() > COLUMNS_MAX => {
            Err(settings.invalid("partition_by", format!("Name at most {COLUMNS_MAX} columns.")))
        }
        chosen => Ok(chosen),
    }
}

/// The changes of each partition, after its directory, which is empty or ends in a slash.
pub fn split(changes: &Changes, by: &[usize], context: &SinkContext) -> Result<Vec<(String, Changes)>> {
    if by.is_empty() {
        return Ok(vec![(String::new(), changes.clone())]);
    }
    let values = Vec::from_iter(by.iter().map(|column| changes.rows.column(*column).clone()));
    let (keys, mut groups) =
        (Keys::new(&values, changes.len()), IndexMap::<_, Vec<u32>, hashbrown::DefaultHashBuilder>::default());
    keys.iter().zip(0..).for_each(|(key, row)| groups.entry(key).or_default().push(row));
    let writers = values.iter().map(|column| ColumnWriter::new(column, context.zone)).collect::<Result<Vec<_>>>()?;
    let part = |rows: Vec<u32>| {
        let names = by.iter().zip(&writers).map(|(it, writer)| name(&context.columns[*it], writer, rows[0] as usize));
        Ok((String::from_iter(names), changes.take(rows)?))
    };
    groups.into_values().map(part).collect()
}

fn name(column: &Column, writer: &ColumnWriter, row: usize) -> String {
    let mut text = Vec::new();
    let value = if writer.is_null(row) {
        NULL.into()
    } else {
        writer.write_text(row, &mut text);
        percent_encode(&text, if text == NULL.as_bytes() { NON_ALPHANUMERIC } else { ESCAPED }).to_string()
    };
    match format!("{}={value}", percent_encode(column.name.as_bytes(), ESCAPED)) {
        name if name.len() <= NAME_BYTES_MAX => name + "/",
        name => format!("{}~{:032x}/", &name[..NAME_BYTES_MAX], xxhash_rust::xxh3::xxh3_128(name.as_bytes())),
    }
}
