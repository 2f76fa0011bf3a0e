//! Groups' totals in a [`Store`], to which partials are added.
//!
//! Most totals are a few bytes, and are read, added to and written back. One that holds many values,
//! as for `count(DISTINCT …)`, would make that cost its whole size each time. So a *heavy* group is
//! stored as pieces that add up to it: each new partial is one more piece, until the pieces outweigh
//! the total and are replaced by it. Its total is cached beside the store, and the cache can be
//! dropped at any time: the pieces, added in their order, give the same total again.
//!
//! A synopsis promises a small size and stops growing, so its pieces are replaced sooner. Its total is cached only
//! between replacements, which cost as much as reading it.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Output;
use super::partials::{Builder, GroupIndex, Partial};
use super::states::States;
use crate::data::{Changes, Strings};
use crate::error::{Error, Result};
use crate::functions::aggregates::{Function, Slot};
use crate::plan::Grouping;
use crate::state::{Key, Place, Store};

const HEAVY_BYTES_MIN: usize = 256;
/// What an entry costs beside its value.
const PIECE_OVERHEAD_BYTES: usize = 64;

/// The first byte of a value: it is a whole total, a [`Head`], or a piece of a heavy group. A piece's
/// key is its group's, then its number.
const WHOLE: u8 = 0;
const HEAD: u8 = 1;
const PIECE: u8 = 2;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Head {
    pieces: u32,
    /// How much more may be added before the pieces are replaced.
    room_bytes: usize,
}

pub struct GroupStore {
    pub store: Store,
    pub states: States,
    cached: HashMap<(Place, Vec<u8>), Slot>,
    floor: i64,
    has_synopses: bool,
}

/// The groups that some partials touch, with their totals in slots.
pub struct Touched {
    pub groups: GroupIndex,
    /// These three are by group.
    pub slots: Vec<Slot>,
    pub existed: Vec<bool>,
    heads: Vec<Option<Head>>,
    /// By partial.
    group_of: Vec<Slot>,
}

fn with_piece_key<T>(group: Key, piece: u32, then: impl FnOnce(Key) -> T) -> T {
    then(group.beside(&[group.bytes, &piece.to_le_bytes()].concat()))
}

impl GroupStore {
    pub fn new(grouping: &Grouping, store: Store) -> Result<Self> {
        let has_synopses = grouping.calls.iter().any(|call| matches!(call.function, Function::Synopsis(_)))
            && !grouping.calls.iter().any(|call| call.distinct || call.function.keeps_values(grouping.retractions));
        Ok(Self { store, states: States::new(grouping)?, cached: HashMap::new(), floor: i64::MIN, has_synopses })
    }

    /// Reads the totals, as they are before `partials`, of the groups that those touch.
    pub fn load(&mut self, partials: &[Partial]) -> Result<Touched> {
        let mut groups = GroupIndex::with_capacity(partials.len());
        let group_of = partials.iter().map(|partial| groups.number(partial.key)).collect();
        let mut slots: Vec<Slot> = (0..groups.len()).map(|_| self.states.take()).collect();
        let (mut existed, mut heads) = (vec![false; groups.len()], vec![None; groups.len()]);
        let (mut targets, mut totals) = (Vec::new(), Strings::default());
        let layers = self.store.read();
        layers.get(groups.keys(), |group, value| {
            existed[group] = true;
            if value[0] == HEAD {
                heads[group] = Some(postcard::from_bytes::<Head>(&value[1..]).map_err(Error::internal)?);
            } else {
                targets.push(slots[group]);
                totals.push(&value[1..]);
            }
            Ok(())
        })?;

        let mut spare = Vec::new();
        for (group, head) in heads.iter().enumerate().filter_map(|(group, head)| Some((group, (*head)?))) {
            let key = groups.key(group);
            if let Some(cached) = self.cached.remove(&(key.place, key.bytes.to_vec())) {
                spare.push(std::mem::replace(&mut slots[group], cached));
                continue;
            }
            let names: Vec<Vec<u8>> =
                (0..head.pieces).map(|n| with_piece_key(key, n, |it| it.bytes.to_vec())).collect();
            let mut pieces = vec![Vec::new(); names.len()];
            layers.get(names.iter().map(|name| key.beside(name)), |number, piece| {
                pieces[number].extend_from_slice(&piece[1..]);
                Ok(())
            })?;
            targets.resize(targets.len() + pieces.len(), slots[group]);
            pieces.iter().for_each(|piece| totals.push(piece));
        }
        drop(layers);
        self.states.merge(&targets, totals.iter().collect())?;
        self.states.release_all(spare.into_iter())?;
        Ok(Touched { groups, slots, existed, heads, group_of })
    }

    pub fn add(&mut self, touched: &Touched, partials: &[Partial]) -> Result<()> {
        let slots: Vec<Slot> = touched.group_of.iter().map(|group| touched.slots[*group as usize]).collect();
        self.states.merge(&slots, partials.iter().map(|partial| partial.states).collect())
    }

    /// Writes back the groups that are `alive`, deletes the others, and gives up the slots.
    pub fn save(&mut self, mut touched: Touched, partials: &[Partial], alive: impl Fn(usize) -> bool) -> Result<()> {
        let Self { store, states, cached, floor, has_synopses } = self;
        let mut value = Vec::new();
        store.write(|layers| {
            for (partial, group) in partials.iter().zip(&touched.group_of) {
                if let Some(head) = &mut touched.heads[*group as usize] {
                    head.room_bytes = head.room_bytes.saturating_sub(partial.states.len() + PIECE_OVERHEAD_BYTES);
                    // Without room, the total is about to replace them all.
                    if head.room_bytes > 0 {
                        let piece = [&[PIECE], partial.states].concat();
                        with_piece_key(partial.key, head.pieces, |key| layers.put(key, Some(&piece)));
                        head.pieces += 1;
                    }
                }
            }
            for (group, key) in touched.groups.keys().enumerate() {
                let head = &mut touched.heads[group];
                let lives = alive(group) && key.place.time >= *floor;
                if let Some(spent) = head.take_if(|head| head.room_bytes == 0 || !lives) {
                    (0..spent.pieces).for_each(|piece| with_piece_key(key, piece, |key| layers.put(key, None)));
                }
                if !lives {
                    if touched.existed[group] {
                        layers.put(key, None);
                    }
                    continue;
                }
                value.clear();
                value.push(WHOLE);
                if head.is_none() {
                    states.write(touched.slots[group], &mut value)?;
                }
                if value.len() >= HEAVY_BYTES_MIN {
                    value[0] = PIECE;
                    with_piece_key(key, 0, |key| layers.put(key, Some(&value)));
                    let room_bytes = if *has_synopses { value.len() / 2 } else { 4 * value.len() };
                    *head = Some(Head { pieces: 1, room_bytes });
                }
                if let Some(head) = head {
                    value = postcard::to_extend(head, vec![HEAD]).map_err(Error::internal)?;
                }
                layers.put(key, Some(&value));
            }
            Ok::<_, Error>(())
        })?;

        let mut released = Vec::with_capacity(touched.slots.len());
        if states.bytes() > store.pool().budget_bytes() / 16 {
            released.extend(cached.drain().map(|(_, slot)| slot));
        }
        for ((key, slot), head) in touched.groups.keys().zip(&touched.slots).zip(&touched.heads) {
            match head.filter(|head| head.pieces > 1 || !*has_synopses) {
                Some(_) => drop(cached.insert((key.place, key.bytes.to_vec()), *slot)),
                None => released.push(*slot),
            }
        }
        states.release_all(released.into_iter())
    }

    /// From now on, groups before `floor` are not saved. Call it before [`Self::save`].
    pub fn stop_saving_before(&mut self, floor: i64) {
        self.floor = floor;
    }

    /// Forgets the groups that are no longer saved.
    pub fn expire(&mut self) -> Result<()> {
        if self.store.read().floor() >= self.floor {
            return Ok(());
        }
        self.store.write(|layers| layers.expire(self.floor));
        let expired: Vec<Slot> =
            self.cached.extract_if(|(place, _), _| place.time < self.floor).map(|it| it.1).collect();
        self.states.release_all(expired.into_iter())
    }

    /// The groups whose time is in `times`, each once, as partials without states.
    pub fn list(&self, times: std::ops::Range<i64>) -> Result<Vec<Changes>> {
        let (mut listed, mut out) = (Builder::default(), Output::default());
        let scan = self.store.read().scan(times);
        scan.for_each(|key, value| if value[0] == PIECE { Ok(()) } else { listed.push(key, &mut out, |_| Ok(())) })?;
        listed.finish(&mut out).map(|()| out.changes)
    }

    /// Partials that add up to the groups whose time is in `times`.
    pub fn scan(&self, times: std::ops::Range<i64>, mut visit: impl FnMut(Partial) -> Result<()>) -> Result<()> {
        let scan = self.store.read().scan(times);
        scan.for_each(|key, value| match value[0] {
            HEAD => Ok(()),
            PIECE => {
                let key = Key::new(key.place.time, &key.bytes[..key.bytes.len() - size_of::<u32>()]);
                visit(Partial { key, states: &value[1..] })
            }
            _ => visit(Partial { key, states: &value[1..] }),
        })
    }
}
