//! Shares changes out among the workers, so that each key's go to the worker that has its state.

use super::partials;
use crate::data::{Changes, Keys, canonical, hash_key, owner};
use crate::error::Result;

/// The encoded key of each row: what decides its worker, and what an operator files it under.
pub fn keys_of(changes: &Changes, columns: &[usize]) -> Keys {
    Keys::new(&Vec::from_iter(changes.columns(columns).iter().map(canonical)), changes.len())
}

/// Each worker's share, for those that have one. Without `key` columns, the changes are partials.
pub fn partition(changes: Changes, key: Option<&[usize]>, workers: usize) -> Result<Vec<(usize, Changes)>> {
    let owners: Vec<usize> = match key {
        Some(columns) => keys_of(&changes, columns).iter().map(|key| owner(hash_key(key), workers)).collect(),
        None => partials::hashes(&changes).iter().map(|hash| owner(*hash, workers)).collect(),
    };
    if owners.iter().all(|worker| *worker == owners[0]) {
        return Ok(owners.first().map(|worker| (*worker, changes)).into_iter().collect());
    }
    let mut shares = vec![Vec::new(); workers];
    owners.iter().zip(0..).for_each(|(worker, row)| shares[*worker].push(row));
    let shares = shares.into_iter().enumerate().filter(|(_, rows)| !rows.is_empty());
    shares.map(|(worker, rows)| Ok((worker, changes.take(rows)?))).collect()
}
