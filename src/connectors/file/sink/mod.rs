//! A sink that writes files, each of which is whole or absent, and none of which repeats a change.
//!
//! Rows go to hidden *drafts*. A delivery's drafts are synced, the server saves their list, and only then are they
//! published. After a crash, those on the list are published and all others removed. No draft's name is used twice, and
//! nothing looks at a finished file again, so those can be moved away.

mod draft;
mod partition;
mod shelf;

use std::collections::HashMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use self::draft::Draft;
use self::shelf::{Receipt, Shelf};
use crate::connectors::paths::Roots;
use crate::connectors::{Encoding, Format, Settings, Sink, SinkContext, SinkMode};
use crate::data::Changes;
use crate::error::{Error, Result};

const ROLL_BYTES: u64 = 128_000_000;
const ROLL_INTERVAL: Duration = Duration::from_secs(10);
/// When the drafts of all partitions keep more than this in memory, they are finished.
const MEMORY_BYTES_MAX: usize = 128 << 20;
const FORMATS: [Format; 6] = [Format::Csv, Format::Json, Format::Raw, Format::Parquet, Format::Arrow, Format::Avro];

pub struct FileSink {
    context: SinkContext,
    encoding: Encoding,
    shelf: Shelf,
    partition_by: Vec<usize>,
    roll_bytes: u64,
    roll_interval: Duration,
    directory: Option<Arc<File>>,
    /// By the directory of their partition.
    drafts: HashMap<String, Draft>,
    memory_bytes: usize,
    /// Each with its partition.
    finished: Vec<(String, String)>,
    receipt: Receipt,
}

impl FileSink {
    pub fn new(settings: &Settings, context: &SinkContext, roots: &Roots) -> Result<Self> {
        let shelf = Shelf::new(settings, context, roots)?;
        let format = Format::chosen(settings, &FORMATS)?.unwrap_or(Format::Csv);
        context.refuse_unused_key()?;
        let (partition_by, roll_bytes, roll_interval) = match context.mode {
            SinkMode::Complete => (Vec::new(), u64::MAX, Duration::ZERO),
            _ => (
                partition::columns(settings, &context.columns)?,
                settings.bytes("roll_size")?.unwrap_or(ROLL_BYTES),
                settings.duration("roll_interval")?.unwrap_or(ROLL_INTERVAL),
            ),
        };
        let (directory, drafts, memory_bytes, finished, receipt) = Default::default();
        Ok(Self {
            encoding: Encoding::of_files(format, settings, &context.flat_columns(), context.zone)?,
            context: context.clone(),
            shelf,
            partition_by,
            roll_bytes,
            roll_interval,
            directory,
            drafts,
            memory_bytes,
            finished,
            receipt,
        })
    }

    fn draft_prefix(&self) -> String {
        format!(".{}-", self.context.id)
    }

    fn draft_name(&self) -> String {
        format!("{}{:016x}.tmp", self.draft_prefix(), rand::random::<u64>())
    }

    fn new_draft(&self) -> Result<Draft> {
        let directory = self.directory.clone().ok_or_else(|| Error::internal("no delivery has begun"))?;
        Draft::new(directory, self.draft_name(), &self.encoding)
    }

    /// A draft does not know where it is.
    fn located(&self, error: Error) -> Error {
        let message = format!("{error}, in \"{}\"", self.shelf.drafts.path().display());
        error.with_message(message)
    }

    fn add(&mut self, changes: &Changes) -> Result<()> {
        for (partition, changes) in partition::split(changes, &self.partition_by, &self.context)? {
            let mut draft = self.drafts.remove(&partition).map_or_else(|| self.new_draft(), Ok)?;
            self.memory_bytes = self.memory_bytes.saturating_sub(draft.memory_bytes());
            draft.write(&self.context.flat_rows(&changes)?)?;
            if draft.bytes() >= self.roll_bytes {
                self.finished.push((draft.finish()?, partition));
            } else {
                self.memory_bytes += draft.memory_bytes();
                self.drafts.insert(partition, draft);
            }
            if self.memory_bytes > MEMORY_BYTES_MAX && self.drafts.len() > 1 {
                self.finish_drafts()?;
            }
        }
        Ok(())
    }

    fn finish_drafts(&mut self) -> Result<()> {
        self.memory_bytes = 0;
        self.drafts
            .drain()
            .try_for_each(|(partition, draft)| draft.finish().map(|it| self.finished.push((it, partition))))
    }

    fn remove_drafts(&mut self) -> Result<()> {
        (self.drafts, self.finished, self.memory_bytes) = Default::default();
        let (place, prefix) = (&self.shelf.drafts, self.draft_prefix());
        let names = place.list().map_err(|error| place.failed("list", error))?;
        let drafts = names.iter().filter(|name| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        drafts
            .map(|name| place.join(name))
            .try_for_each(|it| it.remove_file().map_err(|error| it.failed("remove", error)))
    }
}

#[async_trait]
impl Sink for FileSink {
    async fn check(&mut self) -> Result<()> {
        self.shelf.check(&self.draft_name()).await
    }

    async fn open(&mut self, prepared: Option<&[u8]>) -> Result<Option<u64>> {
        if let Some(receipt) = prepared {
            self.shelf.publish(&postcard::from_bytes(receipt).map_err(Error::internal)?).await?;
        }
        self.shelf.make(&self.context)?;
        self.remove_drafts().map(|()| None)
    }

    async fn begin(&mut self) -> Result<()> {
        self.directory =
            Some(Arc::new(self.shelf.drafts.open().map_err(|error| self.shelf.drafts.failed("open", error))?));
        if self.context.mode == SinkMode::Complete {
            self.drafts.insert(String::new(), self.new_draft().map_err(|error| self.located(error))?);
        }
        Ok(())
    }

    async fn write(&mut self, changes: &Changes) -> Result<()> {
        self.add(changes).map_err(|error| self.located(error))
    }

    fn linger(&self) -> Duration {
        self.roll_interval
    }

    fn is_full(&self) -> bool {
        !self.finished.is_empty()
    }

    async fn prepare(&mut self, position: u64) -> Result<Option<Vec<u8>>> {
        self.finish_drafts().map_err(|error| self.located(error))?;
        let (SinkContext { id, mode, .. }, extension) = (&self.context, self.encoding.format.extension());
        let rename = |(number, (draft, partition)): (usize, (String, String))| match mode {
            SinkMode::Complete => (draft, format!("result-{id}.{extension}")),
            _ => (draft, format!("{partition}part-{position:016}-{number:06}-{id}.{extension}")),
        };
        self.receipt = self.shelf.prepare(self.finished.drain(..).enumerate().map(rename).collect())?;
        postcard::to_stdvec(&self.receipt).map(Some).map_err(Error::internal)
    }

    async fn commit(&mut self, _: u64) -> Result<()> {
        self.shelf.publish(&self.receipt).await
    }

    async fn remove(&mut self) -> Result<()> {
        self.remove_drafts()
    }
}
