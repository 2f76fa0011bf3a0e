//! Backups: taking one from a running server, verifying it, and making a data directory of it again.
//!
//! ```text
//! PLACE/NAME.backup         the files of a data directory at one checkpoint, and their sizes
//! PLACE/pieces/KEY.piece    up to 8 MB of one of those files
//! ```
//!
//! A segment's bytes never change, so its pieces are named by its id and their offsets, and backups share them. Every
//! object is whole or absent, and a backup's listing is written after its pieces. So a backup that is interrupted leaves
//! only pieces, which the next one uses or removes.
//!
//! * `place`: objects in a directory or a store. `listing`: one backup, which also reads as a data directory.
//! * `server`: the connection. `take`, `restore` and `check`: the commands.

mod check;
mod listing;
mod place;
mod restore;
mod server;
mod take;

use parking_lot::Mutex;

pub use self::check::{Checked, check_backups, check_data};
pub use self::listing::Listing;
pub use self::place::Place;
pub use self::restore::restore;
pub use self::server::{Login, Server};
pub use self::take::{Plan, Taken, take};
use crate::error::Result;

/// Enough to hide the latency of a store or of a sync.
const THREADS: usize = 4;

/// After an error, no more items are started.
fn in_parallel<T>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) -> Result<()> + Sync) -> Result<()> {
    let items = Mutex::new(Ok(items));
    let next = || items.lock().as_mut().ok()?.next();
    let worker = || {
        let Err(error) = std::iter::from_fn(next).try_for_each(&work) else { return };
        let mut items = items.lock();
        if items.is_ok() {
            *items = Err(error);
        }
    };
    std::thread::scope(|scope| (0..THREADS).for_each(|_| _ = scope.spawn(worker)));
    items.into_inner().map(drop)
}
