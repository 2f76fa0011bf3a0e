//! `weir backup`: sends the pieces that a place lacks, lists them, and removes what no backup needs any more.

use std::collections::HashSet;
use std::num::NonZeroUsize;

use super::listing::{Listing, PIECE_EXTENSION};
use super::place::{DRAFT, PIECES, Place};
use super::{Server, in_parallel};
use crate::error::{Error, Result, SqlState};

pub struct Plan {
    /// Pieces that are there already are written again.
    pub is_full: bool,
    /// How many backups stay, this one included. None is all.
    pub keep: Option<NonZeroUsize>,
    /// Bytes a second. 0 is no limit.
    pub rate: u64,
}

pub struct Taken {
    pub listing: Listing,
    pub sent_bytes: u64,
    pub freed_bytes: u64,
}

pub fn take(server: &Server, place: &Place, plan: &Plan) -> Result<Taken> {
    let _lock = place.prepare()?;
    // A place that cannot be reached is to cost the server nothing.
    Listing::names(place)?;
    let (position, files) = server.start_backup()?;
    let name = chrono::Utc::now().format("%Y%m%dT%H%M%S%.3fZ").to_string();
    let (listing, present) = (Listing { name, position, files }, place.list(PIECES)?);

    let mut sent_bytes = 0;
    let lacking = listing.pieces().filter(|it| plan.is_full || present.get(&it.object) != Some(&it.stored_size()));
    // One piece is fetched at a time, while others are stored.
    let fetched = lacking.map(|piece| {
        sent_bytes += piece.bytes.end - piece.bytes.start;
        piece.encode(|out| server.read(&piece, plan.rate, out)).map(|bytes| (piece.object, bytes))
    });
    in_parallel(fetched, |piece| piece.and_then(|(object, bytes)| place.put(&object, bytes, plan.rate)))?;
    place.sync(PIECES)?;

    // A store has no lock, so the backup of another server may have tidied up meanwhile.
    let present = place.list(PIECES)?;
    if let Some(piece) = listing.pieces().find(|it| present.get(&it.object) != Some(&it.stored_size())) {
        let message = format!("\"{}\" went away during the backup", place.path.join(piece.object).display());
        return Err(Error::new(SqlState::OBJECT_IN_USE, message).with_hint("Give each database a place of its own."));
    }
    listing.write(place)?;

    let whole = format!("Backup {} is complete, but what is out of date has not been removed.", listing.name);
    let needed = forget_old(place, &listing, plan.keep).map_err(|error| error.with_detail(&whole))?;
    let is_spare = |name: &String| (name.ends_with(PIECE_EXTENSION) || name.ends_with(DRAFT)) && !needed.contains(name);
    let spare = || present.iter().filter(|(name, _)| is_spare(name));
    in_parallel(spare(), |(name, _)| place.remove(name)).map_err(|error| error.with_detail(&whole))?;
    Ok(Taken { listing, sent_bytes, freed_bytes: spare().map(|(_, size)| size).sum() })
}

/// Removes the listings past those to `keep`, and gives the pieces of the rest. The `newest` stays whatever clocks say.
fn forget_old(place: &Place, newest: &Listing, keep: Option<NonZeroUsize>) -> Result<HashSet<String>> {
    let mut others = Listing::names(place)?;
    others.retain(|name| *name != newest.name);
    let (old, kept) = others.split_at(keep.map_or(0, |keep| others.len().saturating_sub(keep.get() - 1)));
    let mut needed = HashSet::from_iter(newest.pieces().map(|piece| piece.object));
    for name in kept {
        let listing = Listing::read(place, name).map_err(|error| match error.state {
            SqlState::DATA_CORRUPTED => error.with_hint("Delete that file."),
            _ => error,
        })?;
        needed.extend(listing.pieces().map(|piece| piece.object));
    }
    old.iter().try_for_each(|name| place.remove(&Listing::object(name)))?;
    place.sync("").map(|()| needed)
}
