//! `weir check`: verifies every checksum of what a server would read. It changes nothing, and goes on after a problem.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Listing, Place, in_parallel};
use crate::coordinator::offline::{Survey, survey};
use crate::error::{Error, Result, SqlState};
use crate::storage::{Directory, LocalDisk, MANIFEST, SegmentId};

#[derive(Default)]
pub struct Checked {
    pub position: u64,
    /// Of the segments, and of the files of sinks.
    pub bytes: u64,
    pub problems: Vec<Error>,
}

/// Backups share segments, each of which is read only once.
type Verdicts = Mutex<HashMap<(SegmentId, u64), Result<()>>>;

pub fn check_data(data: &Path) -> Result<Checked> {
    if !data.join("log").is_dir() && !data.join(MANIFEST).exists() {
        return Err(Error::new(SqlState::UNDEFINED_FILE, format!("\"{}\" is not a data directory", data.display()))
            .with_hint("Give a place of backups without --data."));
    }
    let directory = Directory { disk: Arc::new(LocalDisk), path: data.into() };
    let _lock = directory.lock().map_err(|error| error.with_hint("Stop that server, or check a backup of it."))?;
    Ok(check(&directory, &Verdicts::default()))
}

/// Checks each as it is asked for.
pub fn check_backups(place: &Place, names: &[String]) -> impl Iterator<Item = Checked> {
    let verdicts = Verdicts::default();
    names.iter().map(move |name| match Listing::read(place, name) {
        Ok(listing) => check(&listing.directory(place), &verdicts),
        Err(error) => Checked { problems: vec![error], ..Checked::default() },
    })
}

fn check(directory: &Directory, verdicts: &Verdicts) -> Checked {
    let unknown = |error| Survey { position: 0, segments: Default::default(), problems: vec![error] };
    let Survey { position, segments, mut problems } = survey(directory).unwrap_or_else(unknown);
    let unread = Vec::from_iter(segments.clone().into_iter().filter(|it| !verdicts.lock().contains_key(it)));
    _ = in_parallel(unread.into_iter(), |(id, end)| {
        let verdict = directory.check_segment(id, end);
        verdicts.lock().insert((id, end), verdict);
        Ok(())
    });
    let mut sizes = Vec::from_iter(segments.into_iter().map(|it| verdicts.lock()[&it].clone().map(|()| it.1)));
    match directory.files_of_sinks() {
        Ok(names) => sizes.extend(names.iter().map(|name| directory.check_file_of_sink(name))),
        Err(error) => problems.push(error),
    }
    let bytes = sizes.iter().flatten().sum();
    problems.extend(sizes.into_iter().filter_map(Result::err));
    Checked { position, bytes, problems }
}
