//! The `file` source. All its I/O blocks, on a thread of its own.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::blob::changed;
use super::reader::{Check, Reader};
use super::store::Store;
use super::watch::{OPEN_FILES_MAX, Watch};
use crate::connectors::paths::Roots;
use crate::connectors::{Abilities, Failure, Feed, Positions, Settings, Source, SourceContext, Work, decoding};
use crate::error::{Error, Result, SqlState};
use crate::format::{Decoder, Mark};

pub struct FileSource(Arc<Setup>);

pub(super) struct Setup {
    pub store: Store,
    pub decoder: Decoder,
    pub follow: bool,
    pub logs_ranges: bool,
    /// By partition. Recovery asks for a file's ranges in order, so a compressed file is unpacked once.
    rereading: Mutex<HashMap<String, (Reader, Option<Seen>)>>,
}

/// The size and the fingerprint that a file had.
type Seen = (u64, u64);

/// What is logged in place of rows. Without a length there were none.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Range {
    pub path: String,
    #[serde(flatten)]
    pub start: Mark,
    pub length: Option<u64>,
    pub identity: String,
    #[serde(default)]
    pub check: Check,
    /// For another node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Seen>,
}

impl Setup {
    pub fn check(&self) -> Check {
        if self.logs_ranges { Check::WhatIsRead } else { Check::Nothing }
    }
}

impl FileSource {
    pub fn new(settings: &Settings, context: &SourceContext, roots: &Roots) -> Result<Self> {
        let store = Store::new(settings, roots)?;
        let decoder = decoding::decoder(settings, context, format_of(settings.required("path")?))?;
        decoder.require_files()?;
        let SourceContext { follow, logs_ranges, .. } = *context;
        Ok(Self(Arc::new(Setup { store, decoder, follow, logs_ranges, rereading: Mutex::default() })))
    }

    async fn blocking<T: Send + 'static>(&self, job: impl FnOnce(&Setup) -> Result<T> + Send + 'static) -> Result<T> {
        let setup = self.0.clone();
        tokio::task::spawn_blocking(move || job(&setup)).await.map_err(Error::internal)?
    }
}

fn format_of(path: &str) -> Option<&'static str> {
    let path = path.to_ascii_lowercase();
    match path.trim_end_matches(".gz").trim_end_matches(".zst").rsplit_once('.')?.1 {
        "csv" => Some("csv"),
        "json" | "jsonl" | "ndjson" => Some("json"),
        "parquet" => Some("parquet"),
        "arrow" | "arrows" | "feather" => Some("arrow"),
        "avro" => Some("avro"),
        _ => None,
    }
}

#[async_trait]
impl Source for FileSource {
    /// Looks at the start of the first file, which shows most mistakes in the options.
    async fn check(&self) -> Result<Positions> {
        self.blocking(|Setup { store, decoder, follow, .. }| {
            let Some(entry) = store.list(true)?.into_iter().find(|entry| entry.size > 0) else { return Ok(()) };
            let reader = store
                .open(&entry, None)
                .and_then(|it| Reader::open(decoder, it.into(), &Mark::default(), Check::Nothing));
            match reader.and_then(|mut reader| reader.next(1, !follow)) {
                Err(error)
                    if *follow && [SqlState::DATA_CORRUPTED, SqlState::UNDEFINED_FILE].contains(&error.state) =>
                {
                    Ok(())
                }
                outcome => {
                    outcome.map(drop).map_err(|it| it.with_context(format!("file \"{}\"", store.shown(&entry.path))))
                }
            }
        })
        .await?;
        Ok(Positions::new())
    }

    async fn run(&self, feed: Feed) -> Result<(), Failure> {
        self.0.rereading.lock().clear();
        Ok(self.blocking(move |setup| Watch::new(setup, &feed)?.run()).await?)
    }

    fn abilities(&self) -> Abilities {
        Abilities { can_reread: true, ..Abilities::default() }
    }

    async fn reread(&self, partition: &str, range: &str) -> Result<Work> {
        let Range { path, start, length, identity, check, seen } =
            serde_json::from_str(range).map_err(Error::internal)?;
        let Some(length) = length else { return Ok(Box::new(|_| Ok(Vec::new()))) };
        let partition = partition.to_owned();
        self.blocking(move |Setup { store, decoder, rereading, .. }| {
            let mut readers = rereading.lock();
            let fits = |(reader, of): &(Reader, _)| *of == seen && reader.is_before(&start, check);
            let mut reader = match readers.remove(&partition).filter(fits) {
                Some((reader, _)) => reader,
                None => {
                    let entry = store.find(Path::new(&path), &identity)?;
                    let blob = store.open(&entry, None)?;
                    // A copy may differ anywhere.
                    if seen.map_or(Ok(false), |seen| blob.continues(seen).map(|it| !it || !entry.may_be(&identity)))? {
                        return Err(Error::new(SqlState::UNDEFINED_FILE, format!("\"{path}\" is another file here")));
                    }
                    Reader::open(decoder, blob.into(), &start, check)?
                }
            };
            let (work, blob) = (reader.again(&start, length)?, reader.blob().clone());
            if readers.len() >= OPEN_FILES_MAX {
                readers.clear();
            }
            readers.insert(partition, (reader, seen));
            Ok(Box::new(move |used: &[bool]| {
                let decoded = work(used)?;
                let is_same = seen.filter(|_| blob.handle().is_some()).map(|seen| blob.continues(seen)).transpose()?;
                if is_same == Some(false) { Err(changed(&path).into()) } else { Ok(decoded) }
            }) as Work)
        })
        .await
    }
}
