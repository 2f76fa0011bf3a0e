//! Where a sink's drafts lie, and how they become its files: by a rename, or by an upload to an object store.
//!
//! Either way a draft is gone once its file is there, so publishing can be repeated.

use std::collections::BTreeMap;
use std::io::ErrorKind;

use futures::TryStreamExt;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::connectors::location::{Location, Remote};
use crate::connectors::paths::{Confined, Roots};
use crate::connectors::{Settings, SinkContext};
use crate::error::{Error, Result, SqlState};

const READ_BYTES: usize = 1 << 20;

pub struct Shelf {
    /// The directory of the drafts: that of the files, or for a store the sink's own.
    pub drafts: Confined,
    remote: Option<Remote>,
    roots: Roots,
    path: String,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Receipt {
    /// The option `path`, which may have been altered by the time that this is read. None for a store.
    directory: Option<String>,
    /// Each draft, and the name of its file.
    names: Vec<(String, String)>,
}

fn sync(directory: &Confined) -> Result<()> {
    directory.open().and_then(|it| it.sync_all()).map_err(|error| directory.failed("sync", error))
}

fn key_of(remote: &Remote, name: &str) -> object_store::Result<Path> {
    Ok(Path::parse(format!("{}/{name}", remote.key.trim_end_matches('/')))?)
}

impl Shelf {
    pub fn new(settings: &Settings, context: &SinkContext, roots: &Roots) -> Result<Self> {
        let (drafts, remote) = match Location::new(settings, roots)? {
            Location::Local(directory) => (directory, None),
            Location::Remote(remote) => (Roots::new(vec![context.scratch.clone()]).resolve(""), Some(remote)),
        };
        let path = settings.required("path")?.trim_start_matches("file://").into();
        Ok(Self { drafts, remote, roots: roots.clone(), path })
    }

    /// Lists a store, or writes a `probe` in the nearest directory that exists and removes it.
    pub async fn check(&self, probe: &str) -> Result<()> {
        if let Some(remote) = &self.remote {
            let listed = async { remote.store.list(Some(&key_of(remote, "")?)).try_next().await };
            return listed.await.map(drop).map_err(|error| remote.failed("list", &remote.key, error));
        }
        let mut nearest = self.drafts.clone();
        while nearest.open().is_err_and(|error| error.kind() == ErrorKind::NotFound) {
            nearest = nearest.parent();
        }
        let probe = nearest.join(probe);
        probe.create().and_then(|_| probe.remove_file()).map_err(|error| self.drafts.failed("write in", error))
    }

    pub fn make(&self, context: &SinkContext) -> Result<()> {
        let made = if self.remote.is_some() { context.make_scratch() } else { self.drafts.make_directories() };
        made.map_err(|error| self.drafts.failed("make the directory", error))
    }

    /// Makes the names of finished drafts durable.
    pub fn prepare(&self, names: Vec<(String, String)>) -> Result<Receipt> {
        sync(&self.drafts)?;
        Ok(Receipt { directory: self.remote.is_none().then(|| self.path.clone()), names })
    }

    pub async fn publish(&self, Receipt { directory, names }: &Receipt) -> Result<()> {
        match (directory, &self.remote) {
            (Some(directory), _) => rename(&self.roots.resolve(directory), names),
            (None, Some(remote)) => {
                for (draft, name) in names {
                    upload(&self.drafts.join(draft), remote, name).await?;
                }
                sync(&self.drafts)
            }
            (None, None) => Err(Error::new(
                SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE,
                "some files have yet to be uploaded, so the path must be a URL again",
            )),
        }
    }
}

fn rename(top: &Confined, names: &[(String, String)]) -> Result<()> {
    let mut directories = BTreeMap::new();
    for (draft, name) in names {
        let (draft, file) = (top.join(draft), top.join(name));
        let directory = file.parent();
        if directories.insert(directory.path().to_owned(), directory.clone()).is_none() {
            directory.make_directories().map_err(|error| directory.failed("make the directory", error))?;
        }
        match draft.rename_to(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound && draft.open().is_err() => {}
            other => other.map_err(|error| file.failed("write", error))?,
        }
    }
    directories.values().try_for_each(sync)
}

async fn upload(draft: &Confined, remote: &Remote, name: &str) -> Result<()> {
    let file = match draft.open() {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        other => other.map_err(|error| draft.failed("open", error))?,
    };
    let key = key_of(remote, name).map_err(|error| remote.failed("write", name, error))?;
    let failed =
        |error| Error::new(SqlState::IO_ERROR, format!("could not write \"{}/{key}\": {error}", remote.bucket));
    let mut reader = tokio::io::BufReader::with_capacity(READ_BYTES, tokio::fs::File::from_std(file));
    let mut writer = BufWriter::new(remote.store.clone(), key.clone());
    tokio::io::copy_buf(&mut reader, &mut writer).await.map_err(failed)?;
    writer.shutdown().await.map_err(failed)?;
    draft.remove_file().map_err(|error| draft.failed("remove", error))
}
