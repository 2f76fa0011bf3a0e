//! A run of a file source: lists the files now and then, and reads those that have a backlog.
//!
//! Each file is a partition. All that have a backlog are announced before any is read, so that they hold the watermark.
//! Then a little of each is read, and after that whichever is furthest behind in event time.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;

use super::source::Setup;
use super::store::Entry;
use super::tracked::{Progress, Tracked};
use crate::connectors::{Feed, Piece, Position};
use crate::error::{Error, Result};

const LOCAL_PAUSE: Duration = Duration::from_millis(25);
const REMOTE_PAUSE: Duration = Duration::from_secs(1);
/// The pause is at least so many times as long as a listing takes.
const PAUSE_PER_LISTING: u32 = 20;
/// A file that the path no longer names is followed until it has not changed for so long, and is then forgotten.
const FAREWELL: Duration = Duration::from_secs(60);
/// Enough to learn a file's event time.
const SAMPLE_RECORDS: usize = 1024;
pub(super) const OPEN_FILES_MAX: usize = 128;

pub(super) struct Watch<'a> {
    setup: &'a Setup,
    feed: &'a Feed,
    files: BTreeMap<Arc<str>, Tracked>,
    /// Those with a backlog, and of those the ones that have given no piece yet.
    behind: BTreeSet<Arc<str>>,
    unsampled: BTreeSet<Arc<str>>,
    /// Those that have a reader or a handle, with the last one read at the back.
    open: VecDeque<Arc<str>>,
    note: Option<String>,
}

impl<'a> Watch<'a> {
    pub fn new(setup: &'a Setup, feed: &'a Feed) -> Result<Self> {
        let tracked = |(name, position): (&String, &String)| {
            let name = Arc::<str>::from(name.as_str());
            Ok((name.clone(), Tracked::new(name, serde_json::from_str(position).map_err(Error::internal)?)))
        };
        let files = feed.positions().iter().map(tracked).collect::<Result<_>>()?;
        Ok(Self {
            setup,
            feed,
            files,
            behind: BTreeSet::new(),
            unsampled: BTreeSet::new(),
            open: VecDeque::new(),
            note: None,
        })
    }

    /// Returns once all is read, unless the source follows.
    pub fn run(mut self) -> Result<()> {
        let mut due = self.look(!self.setup.follow && self.files.is_empty())?;
        block_on(self.feed.connected())?;
        block_on(self.feed.note(None))?;
        while !self.feed.is_over() {
            if self.setup.follow && due <= Instant::now() {
                due = self.look(false)?;
            }
            if !self.read()? {
                self.show_notes()?;
                if !self.setup.follow {
                    break;
                }
                std::thread::sleep(due.saturating_duration_since(Instant::now()).min(LOCAL_PAUSE));
            }
        }
        Ok(())
    }

    /// Lists the files, announces those that have a new backlog, and says when to look next.
    fn look(&mut self, must_exist: bool) -> Result<Instant> {
        let (began, store) = (Instant::now(), &self.setup.store);
        let listed = store.list(must_exist)?;
        let mut unclaimed: HashMap<&str, &Entry> = listed.iter().rev().map(|it| (it.identity.as_str(), it)).collect();
        let mut seen = Vec::from_iter(self.files.values().map(|file| unclaimed.remove(identity(file)).cloned()));
        let mut newcomers: BTreeMap<&Path, &Entry> =
            unclaimed.into_values().map(|it| (it.path.as_path(), it)).collect();

        let (mut directories, mut pieces) = (HashMap::new(), Vec::new());
        for (file, entry) in self.files.values_mut().zip(&mut seen) {
            let mut is_gone = false;
            if entry.is_none() {
                (*entry, is_gone) = trace(self.setup, file, &mut directories, &mut newcomers)?;
            }
            let is_given_up = is_gone && file.is_gone && file.changed_at.elapsed() > FAREWELL;
            let has_backlog = file.see(entry.take(), is_gone, is_given_up);
            if has_backlog && self.behind.insert(file.name.clone()) {
                pieces.push(Piece::new(file.name.clone()).with_backlog(file.backlog()));
            } else if !self.behind.contains(&file.name) && is_given_up {
                pieces.push(Piece { position: Position::Forgotten, ..Piece::new(file.name.clone()) });
            }
        }
        for entry in newcomers.into_values() {
            let shown = store.shown(&entry.path);
            let mut names = std::iter::once(shown.clone()).chain((2u64..).map(|count| format!("{shown} ({count})")));
            let name: Arc<str> = names.find(|name| !self.files.contains_key(name.as_str())).unwrap_or_default().into();
            let mut file = Tracked::new(name.clone(), Progress::default());
            file.see(Some(entry.clone()), false, false);
            pieces.push(Piece::new(name.clone()).with_backlog(file.backlog()));
            self.behind.insert(name.clone());
            self.files.insert(name, file);
        }
        let pause = if store.is_remote() { REMOTE_PAUSE } else { LOCAL_PAUSE }.max(began.elapsed() * PAUSE_PER_LISTING);
        for piece in pieces {
            match piece.position {
                Position::Forgotten => drop(self.files.remove(&piece.partition)),
                _ => drop(self.unsampled.insert(piece.partition.clone())),
            }
            self.feed.blocking_send(piece)?;
        }
        Ok(Instant::now() + pause)
    }

    /// Sends a piece, if any file has a backlog.
    fn read(&mut self) -> Result<bool> {
        let sample = self.unsampled.pop_first();
        let records_max = if sample.is_some() && self.behind.len() > 1 { SAMPLE_RECORDS } else { usize::MAX };
        let furthest = || self.feed.furthest_behind().filter(|name| self.behind.contains(name));
        let name = sample.or_else(furthest).or_else(|| self.behind.first().cloned());
        let Some(file) = name.and_then(|name| self.files.get_mut(&name)) else { return Ok(false) };
        let is_given_up = file.is_gone && file.changed_at.elapsed() > FAREWELL;
        let is_finished = !self.setup.follow || self.setup.store.is_remote() || is_given_up;
        let piece = file.next(self.setup, records_max.min(self.feed.records_max()), is_finished)?;
        if piece.backlog == 0 {
            self.behind.remove(&file.name);
        }
        self.open.retain(|name| *name != file.name);
        self.open.extend((file.reader.is_some() || file.handle.is_some()).then(|| file.name.clone()));
        if self.open.len() > OPEN_FILES_MAX
            && let Some(oldest) = self.open.pop_front().and_then(|name| self.files.get_mut(&name))
        {
            (oldest.reader, oldest.handle) = (None, None);
        }
        self.feed.blocking_send(piece).map(|()| true)
    }

    fn show_notes(&mut self) -> Result<()> {
        let mut notes = self.files.values().filter_map(|file| file.note.as_ref());
        let note = notes.next().map(|first| match notes.count() {
            0 => first.clone(),
            others => format!("{first} Other files that are not read to their end: {others}."),
        });
        if note != self.note {
            block_on(self.feed.note(note.clone()))?;
            self.note = note;
        }
        Ok(())
    }
}

fn identity(file: &Tracked) -> &str {
    file.entry.as_ref().map_or(&file.progress.identity, |entry| &entry.identity)
}

/// Finds what has become of a file that was not listed, and says whether the path has ceased to name it. It may have been
/// renamed; or replaced by a copy that has all its bytes, as editors and rsync do; or deleted while it is open.
fn trace(
    setup: &Setup,
    file: &mut Tracked,
    directories: &mut HashMap<PathBuf, HashMap<String, Entry>>,
    newcomers: &mut BTreeMap<&Path, &Entry>,
) -> Result<(Option<Entry>, bool)> {
    let path = file.entry.as_ref().map_or_else(|| file.progress.path.clone().into(), |entry| entry.path.clone());
    let neighbours = directories.entry(path.parent().unwrap_or(&path).to_owned()).or_insert_with_key(|directory| {
        setup.store.neighbours(directory).into_iter().map(|entry| (entry.identity.clone(), entry)).collect()
    });
    if let Some(renamed) = neighbours.get(identity(file)) {
        return Ok((Some(renamed.clone()), true));
    }
    let metadata = file.handle.as_ref().and_then(|handle| handle.metadata().ok());
    let is_replaced = !file.is_gone && metadata.as_ref().is_none_or(|metadata| metadata.nlink() == 0);
    if let Some(&copy) = newcomers.get(path.as_path()).filter(|_| is_replaced) {
        match setup.store.open(copy, None).and_then(|blob| file.is_continued_by(&blob)) {
            Ok(true) => {
                newcomers.remove(path.as_path());
                (file.reader, file.handle) = (None, None);
                return Ok((Some(copy.clone()), false));
            }
            Err(error) if super::store::is_outage(&error) => return Err(error),
            _ => {}
        }
    }
    Ok((metadata.map(|metadata| Entry::of_file(path, &metadata)), true))
}
