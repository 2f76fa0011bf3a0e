//! Shares changes out among the workers, so that each key's go to the worker that has its state.

use super::partials;
use crate::data::{Changes, Keys, canonical, hash_rows, owner};
use crate::error::Result;

/// The encoded key of each row: what decides its worker, and what an operator files it under.
pub fn keys_of(changes: &Changes, columns: &[usize]) -> Keys {
    Keys::new(&Vec::from_iter(changes.columns(columns).iter().map(canonical)), changes.len())
}

fn hashes_of(changes: &Changes, columns: &[usize]) -> Vec<u64> {
    hash_rows(&Vec::from_iter(changes.columns(columns).iter().map(canonical)), changes.len())
}

/// Each worker's share, for those that have one. Without `key` columns, the changes are partials.
pub fn partition(changes: Changes, key: Option<&[usize]>, workers: usize) -> Result<Vec<(usize, Changes)>> {
    let owner = |hash: u64| owner(hash, workers) as u32;
    let owners: Vec<u32> = match key {
        Some(columns) => hashes_of(&changes, columns).into_iter().map(owner).collect(),
        None => partials::hashes(&changes).iter().copied().map(owner).collect(),
    };
    if owners.iter().all(|worker| *worker == owners[0]) {
        return Ok(owners.first().map(|worker| (*worker as usize, changes)).into_iter().collect());
    }
    let mut shares = Vec::from_iter((0..workers).map(|_| Vec::with_capacity(owners.len() / workers * 5 / 4)));
    owners.iter().zip(0..).for_each(|(worker, row)| shares[*worker as usize].push(row));
    let shares = shares.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
    shares.map(|(worker, rows)| Ok((worker, changes.take(rows)?))).collect()
}
