//! Several runs read as one, in key order. Where they share a key, the newest wins.

use std::cmp::Ordering;

use super::run::{Cursor, RunRef};
use super::{Key, Place};
use crate::error::Result;

#[derive(Clone)]
pub struct Merge {
    /// Oldest first.
    cursors: Vec<Cursor>,
}

impl Merge {
    pub fn new<'a>(runs: impl Iterator<Item = &'a RunRef>, from: Place) -> Result<Self> {
        let start = |run: &RunRef| {
            let mut cursor = Cursor::new(run.clone());
            cursor.seek(from).map(|()| cursor)
        };
        Ok(Self { cursors: runs.map(start).collect::<Result<_>>()? })
    }

    /// Visits the next entry before `end`, deleted ones too, and says whether there was one.
    #[inline]
    pub fn next(&mut self, end: Place, visit: impl FnOnce(Key, Option<&[u8]>) -> Result<()>) -> Result<bool> {
        // Runs are few, so looking at each is quicker than keeping a heap.
        let mut least: Option<(Key, Option<&[u8]>)> = None;
        let mut tied = smallvec::SmallVec::<[usize; 8]>::new();
        for (index, cursor) in self.cursors.iter().enumerate() {
            let Some(entry) = cursor.entry().filter(|(key, _)| key.place < end) else { continue };
            match least.map_or(Ordering::Less, |(least, _)| entry.0.cmp(&least)) {
                Ordering::Greater => continue,
                Ordering::Less => tied.clear(),
                Ordering::Equal => {}
            }
            least = Some(entry);
            tied.push(index);
        }
        let Some((key, value)) = least else { return Ok(false) };
        visit(key, value)?;
        tied.into_iter().try_for_each(|index| self.cursors[index].advance())?;
        Ok(true)
    }
}
