//! Messages to rows, a column at a time.
//!
//! A row's columns come from up to three places: the message's value, its key, and what Kafka knows of it. Each is
//! decoded for all the messages, and a message that fails in one is then left out of all.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, Int32Array, Int64Array, TimestampMicrosecondArray, UInt32Array};
use arrow::compute::take;

use super::debezium;
use super::messages::{Messages, Parts};
use crate::connectors::decoding::Registry;
use crate::connectors::{Action, Decoded, Rejected, Settings, SourceContext, Work};
use crate::data::{Column, ColumnBuilder, SqlType, UTC, batch_of, schema_of, text};
use crate::error::{Error, Result, SqlState};
use crate::format::{Decoder, Records};

const SHOWN_BYTES_MAX: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
enum Envelope {
    /// Each message is a row.
    None,
    /// A message sets the row of its key, and one without a value deletes it.
    Upsert,
    Debezium,
}

#[derive(Clone, Copy, PartialEq)]
enum Fact {
    Key,
    Headers,
    Partition,
    Offset,
    Timestamp,
}

/// Each one's option, and the type of its column. A key is read as any type.
const FACTS: [(&str, Fact, Option<SqlType>); 5] = [
    ("key_column", Fact::Key, None),
    ("headers_column", Fact::Headers, Some(SqlType::Jsonb)),
    ("partition_column", Fact::Partition, Some(SqlType::Integer)),
    ("offset_column", Fact::Offset, Some(SqlType::BigInt)),
    ("timestamp_column", Fact::Timestamp, Some(SqlType::TimestampTz)),
];

pub struct Reader {
    context: SourceContext,
    envelope: Envelope,
    /// By column.
    facts: BTreeMap<usize, Fact>,
    value: Part,
    /// The primary key of an upsert, unless that is the `key_column`.
    key: Option<Part>,
}

/// The columns that are decoded from a value, or from a key.
struct Part {
    columns: Vec<usize>,
    decoder: Decoder,
    registry: Option<Registry>,
}

/// The first error of each message that has one.
type Faults = BTreeMap<usize, Error>;

impl Reader {
    pub fn new(settings: &Settings, context: &SourceContext) -> Result<Self> {
        let envelopes = [("none", Envelope::None), ("upsert", Envelope::Upsert), ("debezium", Envelope::Debezium)];
        let usual = if context.key.is_some() { Envelope::Upsert } else { Envelope::None };
        let envelope = settings.choice("envelope", &envelopes)?.unwrap_or(usual);
        let facts = facts(settings, &context.columns)?;
        let key = context.key.as_deref().filter(|_| context.is_table).unwrap_or_default();
        if envelope != Envelope::None && key.is_empty() {
            return Err(settings.invalid("envelope", "It changes rows by key, so it needs a table with a primary key."));
        }
        let is_key_column = matches!(key, [column] if facts.get(column) == Some(&Fact::Key));
        if envelope != Envelope::None && !is_key_column && key.iter().any(|column| facts.contains_key(column)) {
            let hint = "Make it the key_column, or columns of the message's key, or set envelope = 'none'.";
            return Err(Error::unsupported("this primary key for an envelope", hint));
        }
        let format = settings.text("format").unwrap_or("json");
        let columns = Vec::from_iter((0..context.columns.len()).filter(|column| !facts.contains_key(column)));
        if envelope == Envelope::Debezium {
            if !format.eq_ignore_ascii_case("json") {
                return Err(Error::unsupported(format!("Debezium in the format \"{format}\""), "Use JSON."));
            }
            let is_binary = |it: &SqlType| *it == SqlType::Bytea || *it == SqlType::Array(SqlType::Bytea.into());
            if columns.iter().any(|&column| is_binary(&context.columns[column].sql_type)) {
                return Err(Error::unsupported("a bytea column from Debezium", "Read it as text, and decode() that."));
            }
        }
        let part = |columns, format| Part::new(settings, context, envelope, columns, format);
        let has_key_part = envelope == Envelope::Upsert && !is_key_column;
        let key =
            has_key_part.then(|| part(key.to_vec(), settings.text("key_format").unwrap_or(format))).transpose()?;
        Ok(Self { context: context.clone(), envelope, facts, value: part(columns, format)?, key })
    }

    pub fn parts(&self) -> Parts {
        let has = |fact| self.facts.values().any(|it| *it == fact);
        let keys = has(Fact::Key) || self.key.is_some();
        Parts { keys, headers: has(Fact::Headers), timestamps: has(Fact::Timestamp) }
    }

    pub async fn check(&self) -> Result<()> {
        match self.key.iter().chain([&self.value]).find_map(|part| part.registry.as_ref()) {
            Some(registry) => registry.check().await,
            None => Ok(()),
        }
    }

    pub async fn work(self: &Arc<Self>, messages: Messages) -> Result<Work> {
        for (part, bytes) in [(Some(&self.value), &messages.values), (self.key.as_ref(), &messages.keys)] {
            if let Some(Part { registry: Some(registry), decoder, .. }) = part {
                registry.load(decoder, &bytes.slices()).await?;
            }
        }
        let reader = self.clone();
        Ok(Box::new(move |used| Ok(vec![reader.decode(&messages, used)?])))
    }

    fn decode(&self, messages: &Messages, used: &[bool]) -> Result<Decoded> {
        let (count, mut faults) = (messages.offsets.len(), Faults::new());
        let (values, mut actions) = self.values(messages, used, &mut faults)?;
        let keys = self.key.as_ref().map(|key| key.decode(&messages.keys.slices(), used, &mut faults)).transpose()?;
        let facts = self.facts.iter().filter(|(column, _)| used[**column]);
        let facts =
            Vec::from_iter(facts.map(|(&column, &fact)| (column, self.fact(fact, column, messages, &mut faults))));

        let (value_rows, key_rows) =
            (rows_by_message(&values, count), keys.as_ref().map(|it| rows_by_message(it, count)));
        if self.envelope == Envelope::Upsert {
            let has_key = |at: usize| key_rows.as_ref().map_or(messages.keys.get(at).is_some(), |it| it[at].is_some());
            for message in (0..count).filter(|&message| !has_key(message)) {
                faults.entry(message).or_insert(Error::new(SqlState::NOT_NULL_VIOLATION, "the message has no key"));
            }
        }
        let gives_row = |&message: &usize| match messages.values.get(message) {
            _ if faults.contains_key(&message) => false,
            Some(_) => value_rows[message].is_some(),
            None => self.envelope == Envelope::Upsert,
        };
        let kept = Vec::from_iter((0..count).filter(gives_row));

        let mut arrays = BTreeMap::new();
        let mut place = |columns: &[usize], decoded: &[ArrayRef], row: &dyn Fn(usize) -> Option<u32>| -> Result<()> {
            let is_whole = kept.len() == count && decoded.iter().all(|array| array.len() == count);
            let rows = (!is_whole).then(|| UInt32Array::from_iter(kept.iter().map(|&message| row(message))));
            for (&column, array) in columns.iter().zip(decoded).filter(|(column, _)| used[**column]) {
                arrays.insert(column, rows.as_ref().map_or(Ok(array.clone()), |rows| take(array, rows, None))?);
            }
            Ok(())
        };
        place(&self.value.columns, values.rows.columns(), &|message| value_rows[message])?;
        if let (Some(key), Some(keys), Some(rows)) = (&self.key, &keys, &key_rows) {
            place(&key.columns, keys.rows.columns(), &|message| rows[message])?;
        }
        for (column, array) in facts {
            place(&[column], &[array], &|message| Some(message as u32))?;
        }
        let schema = schema_of(arrays.keys().map(|&column| &self.context.columns[column]));
        let rows = batch_of(&schema, arrays.into_values().collect(), kept.len())?;

        let absent = values.absent.iter().map(|(column, flags)| (self.value.columns[*column], flags));
        let absent = absent.filter(|(column, _)| self.key.as_ref().is_none_or(|key| !key.columns.contains(column)));
        let absent = absent.filter(|(column, _)| used[*column]).map(|(column, flags)| {
            (column, kept.iter().map(|&at| value_rows[at].is_some_and(|row| flags.value(row as usize))).collect())
        });
        if !actions.is_empty() {
            actions = kept.iter().map(|&message| actions[message]).collect();
        }
        let rejected = faults.into_iter().map(|(message, error)| {
            let bytes = messages.values.get(message).unwrap_or_default();
            let bytes = bytes[..bytes.len().min(SHOWN_BYTES_MAX)].to_vec();
            Rejected { place: format!("offset {}", messages.offsets[message]), bytes, error }
        });
        let offsets = Vec::from_iter(kept.iter().map(|&message| messages.offsets[message]));
        Ok(Decoded {
            absent: absent.collect(),
            actions,
            rejected: rejected.collect(),
            place: Some(Box::new(move |row| format!("offset {}", offsets[row]))),
            checksum: if self.context.logs_ranges { messages.checksum() } else { 0 },
            ..rows.into()
        })
    }

    /// With each message's action, if there is an envelope.
    fn values(&self, messages: &Messages, used: &[bool], faults: &mut Faults) -> Result<(Records, Vec<Action>)> {
        let values = messages.values.slices();
        if self.envelope == Envelope::Debezium {
            let opened = values.iter().enumerate().map(|(message, bytes)| {
                debezium::open(bytes).unwrap_or_else(|error| {
                    faults.insert(message, error);
                    (Action::Put, Vec::new().into())
                })
            });
            let (actions, rows): (_, Vec<_>) = opened.unzip();
            return Ok((self.value.decode(&Vec::from_iter(rows.iter().map(|row| &**row)), used, faults)?, actions));
        }
        let records = self.value.decode(&values, used, faults)?;
        faults.retain(|&message, _| messages.values.get(message).is_some());
        let action = |message| if messages.values.get(message).is_some() { Action::Put } else { Action::Delete };
        Ok((
            records,
            if self.envelope == Envelope::Upsert { (0..values.len()).map(action).collect() } else { Vec::new() },
        ))
    }

    fn fact(&self, fact: Fact, column: usize, messages: &Messages, faults: &mut Faults) -> ArrayRef {
        let (Column { name, sql_type }, count) = (&self.context.columns[column], messages.offsets.len());
        let texts = match fact {
            Fact::Partition => return Arc::new(Int32Array::from_value(messages.partition, count)),
            Fact::Offset => return Arc::new(Int64Array::from(messages.offsets.clone())),
            Fact::Timestamp => {
                let in_range = |ms: i64| chrono::DateTime::from_timestamp_millis(ms).map(|it| it.timestamp_micros());
                let times_us = messages.timestamps_ms.iter().map(|ms| ms.and_then(in_range));
                return Arc::new(TimestampMicrosecondArray::from_iter(times_us).with_timezone(UTC));
            }
            Fact::Key if *sql_type == SqlType::Bytea => {
                return Arc::new(BinaryViewArray::from_iter((0..count).map(|message| messages.keys.get(message))));
            }
            Fact::Key => &messages.keys,
            Fact::Headers => &messages.headers,
        };
        let mut builder = ColumnBuilder::new(sql_type, self.context.zone, count);
        for message in 0..count {
            match texts.get(message).map(|bytes| builder.push_text(text::from_bytes(bytes)?)) {
                Some(Ok(())) => continue,
                Some(Err(error)) => _ = faults.entry(message).or_insert(error.with_context(format!("column {name}"))),
                None => {}
            }
            builder.push_null();
        }
        builder.finish()
    }
}

impl Part {
    fn new(
        settings: &Settings,
        context: &SourceContext,
        envelope: Envelope,
        columns: Vec<usize>,
        format: &str,
    ) -> Result<Self> {
        let is_debezium = envelope == Envelope::Debezium;
        let mut option = |name: &str| {
            let usual = (is_debezium && name == "date_unit").then_some("days");
            Ok(if name == "format" { Some(format) } else { settings.text(name).or(usual) }.map(str::to_owned))
        };
        let declared = Vec::from_iter(columns.iter().map(|&column| context.columns[column].clone()));
        let may_lack = Vec::from_iter(columns.iter().map(|&column| is_debezium || context.has_default[column]));
        let decoder = Decoder::new(&declared, context.zone, None, &mut option)?.with_defaults(&may_lack);
        decoder.require_messages()?;
        Ok(Self { columns, registry: decoder.is_avro().then(|| Registry::new(settings)).transpose()?, decoder })
    }

    fn decode(&self, messages: &[&[u8]], used: &[bool], faults: &mut Faults) -> Result<Records> {
        let used = Vec::from_iter(self.columns.iter().map(|&column| used[column]));
        let mut records = self.decoder.decode_messages(messages, &used)?;
        for rejection in std::mem::take(&mut records.rejected) {
            faults.entry(rejection.number as usize).or_insert(rejection.error);
        }
        Ok(records)
    }
}

fn facts(settings: &Settings, columns: &[Column]) -> Result<BTreeMap<usize, Fact>> {
    let mut facts = BTreeMap::new();
    for (option, fact, sql_type) in FACTS {
        let hint = sql_type.as_ref().map_or(String::new(), |sql_type| format!(", of type {sql_type}"));
        let fits = |(index, column): &(usize, &Column)| {
            !facts.contains_key(index) && sql_type.as_ref().is_none_or(|sql_type| *sql_type == column.sql_type)
        };
        let find = |name: &str| columns.iter().enumerate().filter(fits).find(|(_, it)| it.name == name).map(|it| it.0);
        let column = settings.read(option, &format!("Name a column of its own{hint}."), find)?;
        facts.extend(column.map(|column| (column, fact)));
    }
    Ok(facts)
}

fn rows_by_message(records: &Records, messages: usize) -> Vec<Option<u32>> {
    if records.rows.num_rows() == messages {
        return (0..messages as u32).map(Some).collect();
    }
    let mut rows = vec![None; messages];
    (0..records.rows.num_rows()).for_each(|row| rows[records.number(row) as usize] = Some(row as u32));
    rows
}
