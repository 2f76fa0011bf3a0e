//! A disk in memory that keeps no promise beyond those of [`FileSystem`].
//!
//! A file is what reads see, what is durable, and the changes in between; so is the set of names. A sync
//! makes the changes durable. A power loss keeps any of them, down to the sector.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::seq::IteratorRandom;
use rand::{Rng, SeedableRng};
use rustix::io::Errno;
use weir::storage::{File, FileSystem};

const SECTOR_BYTES: usize = 512;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Call {
    Read,
    Write,
    Sync,
    Create,
    /// A rename or a removal.
    Rename,
    SyncDirectory,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub calls: &'static [Call],
    pub error: Errno,
    /// Of such calls, this many succeed, and then `failures` fail.
    pub successes: usize,
    pub failures: usize,
    /// Whether the bytes of a failed sync vanish from reads at once, rather than at a power loss.
    pub evicts: bool,
}

#[derive(Clone)]
pub struct Disk {
    root: PathBuf,
    state: Arc<Mutex<State>>,
}

struct State {
    image: Image,
    random: StdRng,
    fault: Option<Fault>,
    /// It freezes at a call of one of these kinds, once so many of them have passed.
    fuse: (&'static [Call], usize),
    is_frozen: bool,
}

/// What a disk holds. Names are relative to the data directory, and files are numbered.
#[derive(Clone, Default)]
pub struct Image {
    files: BTreeMap<u64, Contents>,
    names: BTreeMap<PathBuf, u64>,
    durable_names: BTreeMap<PathBuf, u64>,
    unsynced_names: Vec<Renaming>,
}

/// A creation has no `from`, and a removal no `to`.
#[derive(Clone)]
struct Renaming {
    file: u64,
    from: Option<PathBuf>,
    to: Option<PathBuf>,
}

#[derive(Clone, Default)]
struct Contents {
    visible: Vec<u8>,
    durable: Vec<u8>,
    unsynced: Vec<Change>,
}

#[derive(Clone)]
enum Change {
    Write { offset: usize, bytes: Vec<u8> },
    Resize(usize),
}

impl Renaming {
    fn apply(&self, names: &mut BTreeMap<PathBuf, u64>) {
        self.from.as_ref().map(|from| names.remove(from));
        names.extend(self.to.clone().map(|to| (to, self.file)));
    }

    fn is_in(&self, directory: &Path) -> bool {
        self.to.iter().chain(&self.from).any(|name| name.parent() == Some(directory))
    }
}

impl Change {
    fn apply(&self, file: &mut Vec<u8>) {
        match self {
            Self::Write { offset, bytes } => put(file, *offset, bytes),
            Self::Resize(size) => file.resize(*size, 0),
        }
    }

    /// None of it, all of it, its beginning, or some of its sectors.
    fn apply_in_part(&self, file: &mut Vec<u8>, random: &mut StdRng) {
        match (self, random.random_range(0..4)) {
            (_, 0) => {}
            (Self::Write { offset, bytes }, 1) => put(file, *offset, &bytes[..random.random_range(0..=bytes.len())]),
            (Self::Write { offset, bytes }, 2) => {
                let (first, rest) = bytes.split_at(bytes.len().min(SECTOR_BYTES - offset % SECTOR_BYTES));
                let mut offset = *offset;
                for sector in std::iter::once(first).chain(rest.chunks(SECTOR_BYTES)) {
                    if random.random_bool(0.8) {
                        put(file, offset, sector);
                    }
                    offset += sector.len();
                }
            }
            _ => self.apply(file),
        }
    }
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    let missing = (offset + bytes.len()).saturating_sub(file.len());
    file.extend_from_slice(&vec![0; missing]);
    file[offset..][..bytes.len()].copy_from_slice(bytes);
}

impl Contents {
    fn change(&mut self, change: Change) {
        change.apply(&mut self.visible);
        self.unsynced.push(change);
    }
}

impl Image {
    /// Whether a file that has a name has these bytes.
    pub fn contains(&self, bytes: &[u8]) -> bool {
        self.names.values().any(|file| memchr::memmem::find(&self.files[file].visible, bytes).is_some())
    }

    pub fn lose_power(&mut self, random: &mut StdRng) {
        let keeps_some = random.random_bool(0.6);
        for renaming in self.unsynced_names.drain(..) {
            if keeps_some && random.random() {
                renaming.apply(&mut self.durable_names);
            }
        }
        self.names = self.durable_names.clone();
        self.files.retain(|file, _| self.names.values().any(|named| named == file));
        for Contents { visible, durable, unsynced } in self.files.values_mut() {
            unsynced.drain(..).filter(|_| keeps_some).for_each(|change| change.apply_in_part(durable, random));
            visible.clone_from(durable);
        }
    }

    fn rename(&mut self, renaming: Renaming) {
        renaming.apply(&mut self.names);
        self.unsynced_names.push(renaming);
    }

    fn find(&self, name: &Path) -> io::Result<u64> {
        self.names.get(name).copied().ok_or_else(|| Errno::NOENT.into())
    }
}

impl Disk {
    /// Puts `image` at `root`.
    pub fn new(image: Image, root: &Path, seed: u64) -> Self {
        let state = State { image, random: StdRng::seed_from_u64(seed), fault: None, fuse: (&[], 0), is_frozen: false };
        Self { root: root.to_owned(), state: Arc::new(Mutex::new(state)) }
    }

    pub fn set_fault(&self, fault: Option<Fault>) {
        self.state.lock().fault = fault;
    }

    /// Whether the present fault has begun to strike.
    pub fn has_failed(&self) -> bool {
        self.state.lock().fault.as_ref().is_some_and(|fault| fault.successes == 0)
    }

    /// Whether the next call of this kind will fail, and every later one.
    pub fn keeps_failing(&self, call: Call) -> bool {
        let is_lasting = |fault: &Fault| fault.successes == 0 && fault.failures == usize::MAX;
        self.state.lock().fault.as_ref().is_some_and(|fault| is_lasting(fault) && fault.calls.contains(&call))
    }

    /// Lets `count` of these calls pass, and freezes at the next.
    pub fn freeze_after(&self, calls: &'static [Call], count: usize) {
        self.state.lock().fuse = (calls, count);
    }

    pub fn is_frozen(&self) -> bool {
        self.state.lock().is_frozen
    }

    /// From now on every call fails and leaves no trace, as if the process had died.
    pub fn freeze(&self) -> Image {
        let mut state = self.state.lock();
        state.is_frozen = true;
        state.image.clone()
    }

    /// Flips a bit of some file, short of any zeros at its end, and gives the file's path.
    pub fn flip_a_bit(&self) -> PathBuf {
        let State { image, random, .. } = &mut *self.state.lock();
        let written = |file: &u64| image.files[file].visible.iter().rposition(|byte| *byte != 0);
        let files = image.names.iter().filter_map(|(name, file)| Some((name, *file, written(file)?)));
        let (name, file, last) = files.choose(random).expect("a database has files");
        let (offset, bit) = (random.random_range(0..=last), 1 << random.random_range(0..8));
        let Contents { visible, durable, .. } = image.files.get_mut(&file).unwrap();
        [visible, durable].into_iter().filter_map(|bytes| bytes.get_mut(offset)).for_each(|byte| *byte ^= bit);
        self.root.join(name)
    }

    fn name<'a>(&self, path: &'a Path) -> &'a Path {
        path.strip_prefix(&self.root).expect("every file is in the data directory")
    }

    /// The disk, unless it is frozen, and whether the fault strikes this call.
    fn begin(&self, call: Call) -> io::Result<(MutexGuard<'_, State>, io::Result<()>)> {
        let mut state = self.state.lock();
        let State { fuse: (calls, count), is_frozen, .. } = &mut *state;
        if calls.contains(&call) {
            *is_frozen |= *count == 0;
            *count = count.saturating_sub(1);
        }
        if *is_frozen {
            return Err(Errno::IO.into());
        }
        let Some(fault) = state.fault.as_mut().filter(|fault| fault.calls.contains(&call) && fault.failures > 0) else {
            return Ok((state, Ok(())));
        };
        if fault.successes > 0 {
            fault.successes -= 1;
            return Ok((state, Ok(())));
        }
        fault.failures -= usize::from(fault.failures != usize::MAX);
        let error = fault.error.into();
        Ok((state, Err(error)))
    }

    /// For a call that does nothing if it fails.
    fn enter(&self, call: Call) -> io::Result<MutexGuard<'_, State>> {
        let (state, outcome) = self.begin(call)?;
        outcome.map(|()| state)
    }
}

impl FileSystem for Disk {
    fn create_directory(&self, _: &Path) -> io::Result<()> {
        self.enter(Call::Read).map(drop)
    }

    fn sync_directory(&self, path: &Path) -> io::Result<()> {
        let Image { unsynced_names, durable_names, .. } = &mut self.enter(Call::SyncDirectory)?.image;
        let synced = unsynced_names.extract_if(.., |renaming| renaming.is_in(self.name(path)));
        synced.for_each(|renaming| renaming.apply(durable_names));
        Ok(())
    }

    fn list(&self, directory: &Path) -> io::Result<Vec<String>> {
        let state = self.enter(Call::Read)?;
        let inside = state.image.names.keys().filter(|name| name.parent() == Some(self.name(directory)));
        Ok(inside.map(|name| name.file_name().unwrap().to_string_lossy().into_owned()).collect())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let image = &mut self.enter(Call::Create)?.image;
        let file = image.find(self.name(path)).unwrap_or_else(|_| {
            let file = image.files.last_key_value().map_or(0, |(last, _)| last + 1);
            image.rename(Renaming { file, from: None, to: Some(self.name(path).into()) });
            file
        });
        image.files.entry(file).or_default().change(Change::Resize(0));
        Ok(Box::new(Handle { disk: self.clone(), file }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let file = self.enter(Call::Read)?.image.find(self.name(path))?;
        Ok(Box::new(Handle { disk: self.clone(), file }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let image = &mut self.enter(Call::Rename)?.image;
        let file = image.find(self.name(from))?;
        image.rename(Renaming { file, from: Some(self.name(from).into()), to: Some(self.name(to).into()) });
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let image = &mut self.enter(Call::Rename)?.image;
        let file = image.find(self.name(path))?;
        image.rename(Renaming { file, from: Some(self.name(path).into()), to: None });
        Ok(())
    }

    fn lock(&self, _: &Path) -> io::Result<Option<Box<dyn Send + Sync>>> {
        Ok(Some(Box::new(())))
    }
}

struct Handle {
    disk: Disk,
    file: u64,
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.enter(Call::Read)?.image.files[&self.file].visible.len() as u64)
    }

    fn read_at(&self, offset: u64, into: &mut [u8]) -> io::Result<()> {
        let state = self.disk.enter(Call::Read)?;
        let bytes = state.image.files[&self.file].visible.get(offset as usize..offset as usize + into.len());
        into.copy_from_slice(bytes.ok_or(io::ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    /// One that fails has written any beginning of the bytes.
    fn write_at(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (mut state, outcome) = self.disk.begin(Call::Write)?;
        let written = if outcome.is_ok() { bytes.len() } else { state.random.random_range(0..bytes.len().max(1)) };
        let change = Change::Write { offset: offset as usize, bytes: bytes[..written].to_vec() };
        state.image.files.entry(self.file).or_default().change(change);
        outcome
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.enter(Call::Write)?.image.files.entry(self.file).or_default().change(Change::Resize(size as usize));
        Ok(())
    }

    /// As on Linux, what one that fails did not write is never written, though a later one succeeds.
    fn sync(&self) -> io::Result<()> {
        let (mut state, outcome) = self.disk.begin(Call::Sync)?;
        let State { image, random, fault, .. } = &mut *state;
        let Contents { visible, durable, unsynced } = image.files.entry(self.file).or_default();
        if outcome.is_ok() {
            unsynced.drain(..).for_each(|change| change.apply(durable));
            durable.resize(visible.len(), 0);
            return outcome;
        }
        unsynced.drain(..).for_each(|change| change.apply_in_part(durable, random));
        if fault.as_ref().is_some_and(|fault| fault.evicts) {
            let size = visible.len();
            visible.clone_from(durable);
            visible.resize(size, 0);
        }
        outcome
    }
}
