//! The server's side of a backup: an *image* of the data directory at a checkpoint, for one session to read.
//!
//! An image has no log after its checkpoint, so a restore replays nothing and needs no source. It costs no copy: it holds
//! the checkpoint's segments, and keeps open the files of sinks. A server has one at a time, which lasts as long as its
//! session does. So two backups never tidy up the same place at once.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::{ArrayRef, BinaryViewArray, Int64Array, StringViewArray};
use futures::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::{OwnedMutexGuard, oneshot};
use tokio::time::Instant;

use super::checkpoint::Manifest;
use super::consumers::{self, RollCall};
use super::engine::{Engine, shutting_down};
use super::offline::furthest;
use super::transaction::blocking;
use super::{Rows, RowsTag, Session};
use crate::data::{Column, SqlType, batch_of, schema_of};
use crate::error::{Error, Result, SqlState};
use crate::sql::Namespace;
use crate::sql::statement::BackupStep;
use crate::storage::{BOOKMARKS, Directory, File, IoContext, MANIFEST, Segment, Storage, segment_name};

/// Small enough that no commit waits long behind one.
const SLICE_BYTES: u64 = 128 << 10;

pub struct Backups {
    /// Positions that this database may have reached before a restore, and which now stand for nothing.
    pub lost: Vec<Range<u64>>,
    turn: Arc<tokio::sync::Mutex<()>>,
    /// The first checkpoint from this position on gives an image.
    wanted: Mutex<Option<(u64, oneshot::Sender<Result<Image>>)>>,
}

pub struct Taking {
    image: Arc<Image>,
    _turn: OwnedMutexGuard<()>,
}

struct Image {
    position: u64,
    directory: Directory,
    /// Each with its size.
    files: BTreeMap<String, (Contents, u64)>,
}

enum Contents {
    Made(Vec<u8>),
    /// It is opened when it is read, as there may be more than can be open at once.
    Held(Arc<Segment>),
    OfSink(Box<dyn File>),
}

impl Backups {
    pub fn new(lost: Vec<Range<u64>>) -> Self {
        Self { lost, turn: Arc::default(), wanted: Mutex::default() }
    }

    pub fn is_lost(&self, position: u64) -> bool {
        self.lost.iter().any(|lost| lost.contains(&position))
    }

    pub fn check_resumable(&self, after: u64) -> Result<()> {
        if !self.is_lost(after) {
            return Ok(());
        }
        Err(Error::new(SqlState::SNAPSHOT_TOO_OLD, format!("position {after} is after the backup that was restored"))
            .with_hint("Subscribe again for a new snapshot."))
    }

    /// For a checkpoint that has just been written.
    pub fn offer(&self, engine: &Engine, manifest: &Manifest, consumers: &RollCall) {
        let wanted = self.wanted.lock().take_if(|(position, _)| *position <= manifest.position);
        wanted.into_iter().for_each(|(_, reply)| _ = reply.send(Image::new(&engine.storage, manifest, consumers)));
    }
}

impl Image {
    fn new(storage: &Storage, manifest: &Manifest, consumers: &RollCall) -> Result<Self> {
        let (position, directory, mut files) = (manifest.position, storage.directory(), BTreeMap::new());
        let bookmarks = Storage::encode_bookmarks(&consumers.places_up_to(position))?;
        let documents = [(MANIFEST.into(), Storage::encode_manifest(manifest)?), (BOOKMARKS.into(), bookmarks)];
        for (name, bytes) in documents.into_iter().chain([Storage::empty_log(position)]) {
            let size = bytes.len() as u64;
            files.insert(name, (Contents::Made(bytes), size));
        }
        for (id, end) in furthest(manifest.extents()) {
            let segment = Contents::Held(storage.segments.get(id, end)?);
            files.insert(format!("segments/{}", segment_name(id)), (segment, end));
        }
        // After the bookmarks: a file that one of those names, and that is gone by now, has been delivered.
        for name in directory.files_of_sinks()? {
            let Some(file) = directory.open(&name)? else { continue };
            let size = file.size().at(Path::new(&name), "read")?;
            files.insert(name, (Contents::OfSink(file), size));
        }
        Ok(Self { position, directory, files })
    }

    /// The bytes are within one of its files.
    fn read(&self, name: &str, bytes: Range<u64>) -> Result<Vec<u8>> {
        let path = self.directory.path.join(name);
        let read = |file: &dyn File| {
            let mut slice = vec![0; (bytes.end - bytes.start) as usize];
            file.read_at(bytes.start, &mut slice).at(&path, "read").map(|()| slice)
        };
        match &self.files[name].0 {
            Contents::Made(all) => Ok(all[bytes.start as usize..bytes.end as usize].to_vec()),
            Contents::Held(segment) => read(&*segment.file()?),
            // A spool's head is rewritten in place, and a read could catch half of that.
            Contents::OfSink(file) => loop {
                let slice = read(&**file)?;
                if slice == read(&**file)? {
                    return Ok(slice);
                }
            },
        }
    }
}

pub fn columns(step: &BackupStep) -> Vec<Column> {
    let columns = match step {
        BackupStep::Start => &[("position", SqlType::BigInt), ("file", SqlType::Text), ("size", SqlType::BigInt)][..],
        BackupStep::Read { .. } => &[("bytes", SqlType::Bytea)],
    };
    columns.iter().map(|(name, sql_type)| Column::new(*name, sql_type.clone())).collect()
}

impl Session {
    pub(super) async fn back_up(&mut self, step: &BackupStep, namespace: &Namespace) -> Result<Rows> {
        namespace.check_superuser("take a backup")?;
        let (columns, tag) = (columns(step), RowsTag::Plain("BACKUP"));
        let schema = schema_of(&columns);
        let BackupStep::Read { file, bytes, rate } = step.clone() else {
            let Image { position, files, .. } = &*self.start_backup().await?;
            let arrays: [ArrayRef; 3] = [
                Arc::new(Int64Array::from_value(*position as i64, files.len())),
                Arc::new(StringViewArray::from_iter_values(files.keys())),
                Arc::new(Int64Array::from_iter_values(files.values().map(|(_, size)| *size as i64))),
            ];
            return Ok(Rows::of(columns, vec![batch_of(&schema, arrays.into(), files.len())?], tag));
        };
        let unstarted = || Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, "no backup has been started");
        let image = self.backup.as_ref().ok_or_else(unstarted)?.image.clone();
        if image.files.get(&file).is_none_or(|(_, size)| bytes.end > *size || bytes.start > bytes.end) {
            let message = format!("the backup has no bytes {} to {} of \"{file}\"", bytes.start, bytes.end);
            return Err(Error::new(SqlState::UNDEFINED_FILE, message));
        }
        let (started, Range { start: first, end }) = (Instant::now(), bytes);
        let slice = move |start: u64| {
            let (image, file, schema) = (image.clone(), file.clone(), schema.clone());
            let bytes = start..end.min(start + SLICE_BYTES);
            let due = Duration::try_from_secs_f64((bytes.end - first) as f64 / rate as f64).unwrap_or_default();
            async move {
                if !due.is_zero() {
                    tokio::time::sleep_until(started + due).await;
                }
                let slice = blocking(move || image.read(&file, bytes)).await?;
                Ok(batch_of(&schema, vec![Arc::new(BinaryViewArray::from_iter_values([slice]))], 1)?.into())
            }
        };
        Ok(Rows { columns, batches: stream::iter((first..end).step_by(SLICE_BYTES as usize)).then(slice).boxed(), tag })
    }

    async fn start_backup(&mut self) -> Result<Arc<Image>> {
        self.backup = None;
        let (engine, in_block) = (self.engine.clone(), "a backup cannot start inside a transaction block");
        self.commit_early(|| Error::new(SqlState::ACTIVE_SQL_TRANSACTION, in_block)).await?;
        let _turn = engine.backups.turn.clone().lock_owned().await;
        // The less that sinks have under way, the less a restore gives them again.
        consumers::roll(&engine).await?;
        let (reply, image) = oneshot::channel();
        *engine.backups.wanted.lock() = Some((engine.head.position(), reply));
        engine.checkpointer.checkpoint().await?;
        let image = Arc::new(image.await.map_err(|_| shutting_down())??);
        self.backup = Some(Taking { image: image.clone(), _turn });
        Ok(image)
    }
}
