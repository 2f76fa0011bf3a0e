//! Keyed state: the one structure behind operators, tables and the contents of views.
//!
//! A [`Store`] maps keys to values, both encoded rows. It is hash tables in memory over immutable runs
//! on disk, and while everything fits in memory the disk is never read. Entries are ordered by a
//! [`Place`]: a time, so that windows are scanned and expired by range, and then the key's hash, whose
//! top bits are its key group, so that a run can be shared out among any number of workers.
//!
//! * `shard`: one hash table, for a range of places; copied on write, which makes snapshots cheap.
//! * `layers`: the shards of a store, and its runs. A snapshot is a clone of this.
//! * `dirty`: what a checkpoint or a spill has to write. `run`: the file format. `merge`: reading several runs as one.
//! * `store`: the shared handle; writing dirty entries out, and merging runs.
//! * `pool`: the memory budget of all stores, and eviction. `moving`: emptying segments that stores share.
//! * `cuts`: a checkpoint's stores, on all nodes. `elsewhere`: the parts of a view's contents that other nodes have.
//! * `bags`: many sorted items under one key, on top of all that.

mod bags;
mod cuts;
mod dirty;
mod elsewhere;
mod layers;
mod merge;
mod moving;
mod pool;
mod run;
mod shard;
mod store;
#[cfg(test)]
mod tests;
mod varint;

pub use self::bags::{Bag, Item};
pub use self::cuts::{Cuts, open_all};
pub use self::elsewhere::{Elsewhere, ScanElsewhere};
pub use self::layers::{Layers, Scan};
pub use self::pool::{CacheShare, Pool};
pub use self::store::{SavedStore, Store};
pub use self::varint::{put_signed, put_varint, take_signed, take_varint};
use crate::data::{KEY_GROUP_BITS, hash_key};

/// Lets node 0 keep state in this node's `pool`.
pub fn serve(pool: &std::sync::Arc<Pool>) {
    cuts::serve(pool);
    elsewhere::serve();
    moving::serve();
}

/// Where an entry sorts. State that has no time uses 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
pub struct Place {
    pub time: i64,
    pub hash: u64,
}

impl Place {
    const FIRST: Self = Self::start_of(i64::MIN);
    /// After every entry.
    const END: Self = Self::start_of(i64::MAX);

    const fn start_of(time: i64) -> Self {
        Self { time, hash: 0 }
    }

    /// Sorts as the place does, in one comparison that needs no branch.
    #[inline]
    fn rank(self) -> i128 {
        i128::from(self.time) << 64 | i128::from(self.hash)
    }

    /// A hash of both parts whose top bits vary, which a key's own do not within a shard.
    pub fn mixed(self) -> u64 {
        let product = u128::from(self.hash ^ (self.time as u64).rotate_left(21)) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key<'a> {
    pub place: Place,
    pub bytes: &'a [u8],
}

impl<'a> Key<'a> {
    pub fn new(time: i64, bytes: &'a [u8]) -> Self {
        Self { place: Place { time, hash: hash_key(bytes) }, bytes }
    }

    /// Another key with this one's time and key group, which therefore stays with the same worker.
    pub fn beside<'b>(&self, bytes: &'b [u8]) -> Key<'b> {
        let rest = u64::MAX >> KEY_GROUP_BITS;
        Key { place: Place { hash: self.place.hash & !rest | hash_key(bytes) & rest, ..self.place }, bytes }
    }
}
