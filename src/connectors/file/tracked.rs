//! One file of a source: how far it has been read, and its next piece.
//!
//! A pass starts only if the file still has the bytes that the last one saw. If not, it was truncated or rewritten, and is
//! read from its start.

use std::fs::File;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow::array::RecordBatch;
use arrow::datatypes::Schema;
use serde::{Deserialize, Serialize};

use super::blob::{Blob, changed};
use super::reader::{Reader, Stretch};
use super::source::{Range, Setup};
use super::store::{Entry, is_outage};
use crate::connectors::{Decoded, Piece, Rejected};
use crate::error::{Error, Result, SqlState};
use crate::format::{Mark, ReadAt};

/// A file that is cut short may still be being written, so it is reported only when it has not changed for so long.
const WRITING_PAUSE: Duration = Duration::from_secs(2);

/// A file's position.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    pub path: String,
    #[serde(flatten)]
    mark: Mark,
    /// Nothing is left to do while the size and the stamp stay the same.
    is_done: bool,
    pub identity: String,
    /// These three are of the file as the last pass found it.
    size: u64,
    stamp: u64,
    fingerprint: u64,
}

pub(super) struct Tracked {
    pub name: Arc<str>,
    pub progress: Progress,
    /// As it was last seen.
    pub entry: Option<Entry>,
    pub reader: Option<Reader>,
    /// Lets it be read to its end after it is deleted.
    pub handle: Option<Arc<File>>,
    pub changed_at: Instant,
    /// The path no longer names it.
    pub is_gone: bool,
    /// The last pass ended with something left, which waits for the file to change or to stay unchanged.
    wait: Option<Wait>,
    pub note: Option<String>,
}

#[derive(PartialEq)]
enum Wait {
    ForLineEnd,
    ForWriter,
}

impl Tracked {
    pub fn new(name: Arc<str>, progress: Progress) -> Self {
        let (entry, reader, handle, changed_at) = (None, None, None, Instant::now());
        Self { name, progress, entry, reader, handle, changed_at, is_gone: false, wait: None, note: None }
    }

    /// Takes in what a listing found. Says whether there is something to read.
    pub fn see(&mut self, entry: Option<Entry>, is_gone: bool, is_given_up: bool) -> bool {
        let looks = |entry: &Option<Entry>| entry.as_ref().map(|entry| (entry.size, entry.stamp));
        if looks(&entry) != looks(&self.entry) || is_gone != self.is_gone {
            self.changed_at = Instant::now();
        }
        (self.entry, self.is_gone) = (entry, is_gone);
        let Some(entry) = &self.entry else { return false };
        let Progress { is_done, size, stamp, identity, .. } = &self.progress;
        match self.wait {
            _ if (*size, *stamp, identity) != (entry.size, entry.stamp, &entry.identity) => true,
            Some(Wait::ForLineEnd) => is_given_up,
            Some(Wait::ForWriter) => self.changed_at.elapsed() > WRITING_PAUSE,
            None => !is_done,
        }
    }

    pub fn backlog(&self) -> u64 {
        let after = |offset| self.entry.as_ref().map_or(0, |entry| entry.size).saturating_sub(offset);
        let in_this_pass_and_later = |reader: &Reader| reader.backlog() + after(reader.blob().size());
        self.reader.as_ref().map_or_else(|| after(self.progress.mark.offset), in_this_pass_and_later).max(1)
    }

    /// Whether `blob` begins with what has been seen of this file.
    pub fn is_continued_by(&self, blob: &Blob) -> Result<bool> {
        blob.continues((self.progress.size, self.progress.fingerprint))
    }

    /// The pass is over once a piece has no backlog. `is_finished` says that no more will be written to the file.
    pub fn next(&mut self, setup: &Setup, records_max: usize, is_finished: bool) -> Result<Piece> {
        let (piece, outcome) = (Piece::new(self.name.clone()), self.read(setup, records_max, is_finished));
        if let Some(reader) = self.reader.as_ref().filter(|_| outcome.is_ok()) {
            self.progress.mark = reader.mark();
        }
        let fault = match outcome {
            Ok(Some(Stretch { start, length, bytes, work })) => {
                let Progress { path, identity, size, fingerprint, .. } = &self.progress;
                let (path, identity, check) = (path.clone(), identity.clone(), setup.check());
                let range = Range { path, identity, start, length, check, seen: None };
                let logged = setup.logs_ranges.then(|| json(&range));
                // A record that is too long has been rejected by whoever cut it.
                let portable = length.map(|_| json(&Range { seen: Some((*size, *fingerprint)), ..range }));
                let piece = Piece { range: logged, portable, ..piece };
                return Ok(piece.at(json(&self.progress)).with_backlog(self.backlog()).with_work(bytes, work));
            }
            Ok(None) => None,
            Err(error) => Some(error),
        };
        let has_rest = self.reader.take().is_some_and(|reader| reader.has_rest());
        let may_grow = !is_finished && self.changed_at.elapsed() <= WRITING_PAUSE;
        (self.wait, self.note) = (None, None);
        let piece = match fault {
            Some(error) if error.state == SqlState::UNDEFINED_FILE && setup.follow => return Ok(piece),
            Some(error) if is_outage(&error) => return Err(error),
            Some(error) if error.state == SqlState::DATA_CORRUPTED && may_grow => {
                self.wait = Some(Wait::ForWriter);
                piece
            }
            Some(error) => self.reject(setup, piece, error),
            None if has_rest => {
                let hint = "It is read once that comes. For files that are complete, set follow = false.";
                self.note = Some(format!("The last record of {} has no line break after it. {hint}", self.name));
                self.wait = Some(Wait::ForLineEnd);
                piece
            }
            None => piece,
        };
        self.progress.is_done = self.wait.is_none();
        Ok(piece.at(json(&self.progress)))
    }

    /// Lists the rest of the file as one rejected record. It is tried again if it changes.
    fn reject(&mut self, setup: &Setup, piece: Piece, error: Error) -> Piece {
        let place = match &self.progress.mark {
            Mark { offset: 0, .. } => String::new(),
            Mark { lines, .. } if setup.decoder.is_lines() => format!("from line {} on", lines + 1),
            Mark { offset, .. } => format!("from row {} on", offset + 1),
        };
        let hint = error.hint.as_deref().unwrap_or_default();
        self.note = Some(format!("{} cannot be read: {error}. {hint}", self.name).trim_end().to_owned());
        let rejected = vec![Rejected { place, bytes: error.detail.clone().unwrap_or_default().into(), error }];
        let range = setup.logs_ranges.then(|| json(&Range::default()));
        Piece { range, ..piece }
            .with_rows(Decoded { rejected, ..RecordBatch::new_empty(Schema::empty().into()).into() })
    }

    fn read(&mut self, setup: &Setup, records_max: usize, is_finished: bool) -> Result<Option<Stretch>> {
        if self.reader.is_none() {
            self.reader = self.start(setup)?;
        }
        let Some(mut reader) = self.reader.take() else { return Ok(None) };
        let stretch = reader.next(records_max, is_finished);
        // It may have been truncated, and have grown again, between two reads.
        if reader.blob().handle().is_some() && !self.is_continued_by(reader.blob())? {
            return Err(changed(&self.name));
        }
        self.reader = Some(reader);
        stretch
    }

    /// An empty file has no reader.
    fn start(&mut self, setup: &Setup) -> Result<Option<Reader>> {
        let entry = self.entry.clone().ok_or_else(|| changed(&self.name))?;
        let Entry { size, stamp, identity, .. } = entry.clone();
        let path = entry.path.display().to_string();
        let mut progress = Progress { path, identity, size, stamp, ..Progress::default() };
        let blob = match setup.store.open(&entry, self.handle.clone()) {
            Ok(blob) => Arc::new(blob),
            Err(error) if is_outage(&error) => return Err(error),
            Err(error) => {
                self.progress = progress;
                return Err(error);
            }
        };
        progress.fingerprint = blob.fingerprint(size)?;
        if self.is_continued_by(&blob)? {
            progress.mark = self.progress.mark.clone();
        }
        (self.progress, self.handle) = (progress, blob.handle().filter(|_| setup.follow).cloned());
        (size > 0).then(|| Reader::open(&setup.decoder, blob, &self.progress.mark, setup.check())).transpose()
    }
}

fn json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("it is plain data")
}
