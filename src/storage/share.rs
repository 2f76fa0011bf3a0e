//! A node's share of a data directory: `nodes/N`, with the segments that it has written. Node 0 has all the rest.
//!
//! So the nodes may be given one directory on shared storage, or each one of its own.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::manifest::write_atomically;
use super::{Directory, FileSystem, IoContext, Segments, Storage, encode_document, fence};
use crate::cluster;
use crate::error::{Error, Result, SqlState};

const NODES: &str = "nodes";
const IDENTITY: &str = "identity";
const KIND: &[u8; 4] = b"IDEN";

pub struct Share {
    directory: Directory,
    pub segments: Arc<Segments>,
}

/// What a node writes in.
pub fn directory_of(data: &Path, node: usize) -> PathBuf {
    if node == 0 { data.into() } else { data.join(NODES).join(node.to_string()) }
}

impl Directory {
    fn identity(&self) -> Result<Option<u64>> {
        self.read_document(IDENTITY, KIND)
    }

    fn set_identity(&self, identity: u64) -> Result<()> {
        write_atomically(&*self.disk, &self.path, IDENTITY, &encode_document(KIND, &identity)?).map(drop)
    }

    /// The shares that are in it, by node.
    pub(super) fn shares(&self) -> Result<Vec<(usize, Self)>> {
        let share = |name: &String| {
            Some((name.rsplit('/').next()?.parse().ok()?, Self { disk: self.disk.clone(), path: self.path.join(name) }))
        };
        Ok(self.list(NODES)?.iter().filter_map(share).collect())
    }
}

fn foreign(directory: &Path) -> Error {
    let message = format!("\"{}\" has the state of another database than node 0's", directory.display());
    Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(
        "Check --data on node 0 and on that node. If the other database is no longer wanted, delete that folder.",
    )
}

impl Share {
    pub fn open(disk: Arc<dyn FileSystem>, directory: PathBuf) -> Result<Self> {
        let folder = directory.join("segments");
        disk.create_directory(&folder).at(&folder, "create")?;
        Ok(Self {
            segments: Arc::new(Segments::open(disk.clone(), folder)?),
            directory: Directory { disk, path: directory },
        })
    }

    /// Refuses to work for another database, which would hold none of its segments and so have them all deleted.
    pub fn belong_to(&self, identity: u64) -> Result<()> {
        match self.directory.identity()? {
            Some(own) if own == identity => Ok(()),
            Some(_) if !self.segments.is_empty() => Err(foreign(&self.directory.path)),
            _ => self.directory.set_identity(identity),
        }
    }
}

impl Storage {
    /// A random number, which is drawn when it is first asked for.
    pub fn identity(&self) -> Result<u64> {
        let (directory, drawn) = (self.directory(), rand::random());
        directory.identity()?.map_or_else(|| directory.set_identity(drawn).map(|()| drawn), Ok)
    }
}

/// Gives node 0 the segments of the nodes that the cluster no longer has.
pub(super) fn inherit(disk: &Arc<dyn FileSystem>, data: &Path) -> Result<()> {
    let own = Directory { disk: disk.clone(), path: data.into() };
    for (_, share) in own.shares()?.into_iter().filter(|(node, _)| *node >= cluster::nodes()) {
        let (from, to) = (share.path.join("segments"), data.join("segments"));
        fence::evict_all(&share.path)?;
        let names = if from.exists() { disk.list(&from).at(&from, "list")? } else { Vec::new() };
        if !names.is_empty() && share.identity()? != own.identity()? {
            return Err(foreign(&share.path));
        }
        // Unlike the disk's own, this rename is one step, which a crash cannot come between.
        names
            .iter()
            .try_for_each(|name| std::fs::rename(from.join(name), to.join(name)).at(&from.join(name), "move"))?;
        disk.sync_directory(&to).at(&to, "sync")?;
        std::fs::remove_dir_all(&share.path).at(&share.path, "remove")?;
    }
    Ok(())
}
