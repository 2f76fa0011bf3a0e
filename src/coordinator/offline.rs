//! What is done to a data directory that no server has open: finding what it refers to, and finishing a restore.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checkpoint::{Manifest, SavedRelation};
use super::consumers::Place;
use super::engine::now_us;
use super::record::Record;
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;
use crate::storage::{Directory, MANIFEST, SegmentId, Storage, damaged};

type Places = BTreeMap<RelationId, Place>;

pub struct Survey {
    /// Of the last commit that could be read.
    pub position: u64,
    /// Each segment that is in use, and up to where.
    pub segments: BTreeMap<SegmentId, u64>,
    pub problems: Vec<Error>,
}

/// The greatest end of each segment.
pub(super) fn furthest(extents: impl Iterator<Item = (SegmentId, u64)>) -> BTreeMap<SegmentId, u64> {
    let mut ends = BTreeMap::new();
    extents.for_each(|(id, end)| _ = ends.entry(id).and_modify(|it| *it = end.max(*it)).or_insert(end));
    ends
}

/// Reads and verifies the manifest, the bookmarks and the log. Without the manifest, nothing more can be told.
pub fn survey(directory: &Directory) -> Result<Survey> {
    let manifest: Manifest = directory.read_manifest()?.unwrap_or_default();
    let (mut position, mut extents) = (manifest.position, Vec::from_iter(manifest.extents()));
    let log = directory.read_log(manifest.position, |at, bytes| {
        extents.extend(Record::parse(at, bytes)?.0.extents());
        position = at;
        Ok(())
    });
    let bookmarks = directory.read_bookmarks::<Places>(manifest.has_consumers());
    let problems = log.err().into_iter().chain(bookmarks.err()).collect();
    Ok(Survey { position, segments: furthest(extents.into_iter()), problems })
}

/// The parts of a backup that a restore writes anew.
pub struct Revival {
    manifest: Manifest,
    places: Places,
}

impl Revival {
    /// Positions after the backup's have been seen elsewhere: they name files, key requests and resume subscriptions.
    /// So none is used again. The next is the time in microseconds, which no count of commits has kept up with.
    pub fn new(backup: &Directory) -> Result<Self> {
        let missing = || damaged(&backup.path.join(MANIFEST), "it is missing");
        let mut manifest: Manifest = backup.read_manifest()?.ok_or_else(missing)?;
        let first_lost = manifest.position + 1;
        manifest.position = first_lost.max(now_us().max(manifest.time_us) as u64);
        manifest.lost.push(first_lost..manifest.position);
        Ok(Self { manifest, places: backup.read_bookmarks(true)?.unwrap_or_default() })
    }

    /// Pauses the sources and stops the sinks, so that it can run beside the server that the backup is of.
    pub fn isolate(&mut self) -> Result<()> {
        self.manifest.dropped.clear();
        for SavedRelation { definition, .. } in &mut self.manifest.relations {
            if definition.options.source.is_some() {
                let mut paused = definition.revised();
                paused.options.set(definition.object_kind(), "paused", Some("true"))?;
                *definition = Arc::new(paused);
            } else if definition.destination().is_some() {
                let message = format!("sink \"{}\" has stopped: it was restored with --isolated", definition.name);
                self.places.entry(definition.id).or_default().failure =
                    Some((SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message));
            }
        }
        Ok(())
    }

    pub fn position(&self) -> u64 {
        self.manifest.position
    }

    /// `fill` brings the other files. A server refuses a log without its manifest, so those are first and last.
    pub fn write(&self, storage: &Storage, fill: impl FnOnce() -> Result<()>) -> Result<()> {
        storage.start_log(self.manifest.position)?;
        fill()?;
        storage.write_bookmarks(&self.places)?;
        storage.write_manifest(&self.manifest)
    }
}
