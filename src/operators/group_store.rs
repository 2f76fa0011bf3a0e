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
//!
//! A total that is not cached costs its whole size again. So when memory is short, or a group has very many DISTINCT values, those
//! move to [`DistinctValues`] for good, which leaves most totals light.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::Output;
use super::distinct_values::DistinctValues;
use super::partials::{Builder, GroupIndex, Partial};
use super::states::States;
use crate::data::{Changes, Strings};
use crate::error::{Error, Result};
use crate::functions::aggregates::{Function, Slot};
use crate::plan::Grouping;
use crate::state::{CacheShare, Key, Place, Store};

const HEAVY_BYTES_MIN: usize = 256;
/// What an entry costs beside its value.
const PIECE_OVERHEAD_BYTES: usize = 64;
/// A total holds one DISTINCT value for so many bytes of the pool's budget, which bounds the pause in which they move.
const BUDGET_BYTES_A_VALUE: usize = 4096;
const DROPPED_AT_ONCE: usize = 64;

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
    values: Option<DistinctValues>,
    cached: HashMap<(Place, Vec<u8>), Slot>,
    share: CacheShare,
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

fn piece_bytes(states: &[u8]) -> usize {
    states.len() + PIECE_OVERHEAD_BYTES
}

fn with_piece_key<T>(group: Key, piece: u32, then: impl FnOnce(Key) -> T) -> T {
    then(group.beside(&[group.bytes, &piece.to_le_bytes()].concat()))
}

impl GroupStore {
    /// Totals that have given up their `values` are of no use to [`Self::scan`].
    pub fn new(grouping: &Grouping, store: Store, values: Option<DistinctValues>) -> Result<Self> {
        let has_synopses = grouping.calls.iter().any(|call| matches!(call.function, Function::Synopsis(_)))
            && !grouping.calls.iter().any(|call| call.distinct || call.function.keeps_values(grouping.retractions));
        let (states, share) = (States::new(grouping)?, CacheShare::new(store.pool()));
        Ok(Self { store, states, values, cached: HashMap::new(), share, floor: i64::MIN, has_synopses })
    }

    pub fn stores(&self) -> Vec<&Store> {
        [&self.store].into_iter().chain(self.values.as_ref().map(|values| &values.store)).collect()
    }

    /// Reads the totals, as they are before `partials`, of the groups that those touch.
    pub fn load(&mut self, partials: &[Partial]) -> Result<Touched> {
        let mut touched = self.load_light(partials)?;
        self.load_heavy(&mut touched, |_, _| true).map(|()| touched)
    }

    fn load_light(&mut self, partials: &[Partial]) -> Result<Touched> {
        let mut groups = GroupIndex::with_capacity(partials.len());
        let group_of = partials.iter().map(|partial| groups.number(partial.key)).collect();
        let slots: Vec<Slot> = (0..groups.len()).map(|_| self.states.take()).collect();
        let (mut existed, mut heads) = (vec![false; groups.len()], vec![None; groups.len()]);
        let (mut targets, mut totals) = (Vec::new(), Strings::default());
        self.store.read().get(groups.keys(), |group, value| {
            existed[group] = true;
            if value[0] == HEAD {
                heads[group] = Some(postcard::from_bytes::<Head>(&value[1..]).map_err(Error::internal)?);
            } else {
                targets.push(slots[group]);
                totals.push(&value[1..]);
            }
            Ok(())
        })?;
        self.states.merge(&targets, totals.iter().collect())?;
        Ok(Touched { groups, slots, existed, heads, group_of })
    }

    fn load_heavy(&mut self, touched: &mut Touched, wanted: impl Fn(usize, Head) -> bool) -> Result<()> {
        let (Touched { groups, slots, heads, .. }, mut spare) = (touched, Vec::new());
        let heavy = heads.iter().enumerate().filter_map(|(group, head)| Some((group, (*head)?)));
        for (group, head) in heavy.filter(|(group, head)| wanted(*group, *head)) {
            let key = groups.key(group);
            if let Some(cached) = self.cached.remove(&(key.place, key.bytes.to_vec())) {
                spare.push(std::mem::replace(&mut slots[group], cached));
                continue;
            }
            let names: Vec<Vec<u8>> =
                (0..head.pieces).map(|n| with_piece_key(key, n, |it| it.bytes.to_vec())).collect();
            let mut pieces = vec![Vec::new(); names.len()];
            self.store.read().get(names.iter().map(|name| key.beside(name)), |number, piece| {
                pieces[number].extend_from_slice(&piece[1..]);
                Ok(())
            })?;
            self.states.merge(&vec![slots[group]; pieces.len()], pieces.iter().map(Vec::as_slice).collect())?;
        }
        self.states.release_all(spare.into_iter())
    }

    pub fn add(&mut self, touched: &mut Touched, partials: &[Partial]) -> Result<()> {
        let mut additions = Vec::from_iter(touched.group_of.iter().zip(partials).map(|(at, it)| (*at, it.states)));
        let (groups, sifted) = self.sift(touched, &mut additions)?;
        additions.extend(groups.into_iter().zip(sifted.iter()));
        if touched.heads.iter().any(Option::is_some) {
            self.store.write(|layers| {
                for (group, states) in &additions {
                    let Some(head) = &mut touched.heads[*group as usize] else { continue };
                    head.room_bytes = head.room_bytes.saturating_sub(piece_bytes(states));
                    // Without room, the total is about to replace them all.
                    if head.room_bytes > 0 {
                        let (key, piece) = (touched.groups.key(*group as usize), [&[PIECE], *states].concat());
                        with_piece_key(key, head.pieces, |key| layers.put(key, Some(&piece)));
                        head.pieces += 1;
                    }
                }
            });
        }
        let (slots, states): (Vec<Slot>, _) =
            additions.into_iter().map(|(group, states)| (touched.slots[group as usize], states)).unzip();
        self.states.merge(&slots, states)
    }

    /// Takes out the `additions` to groups whose DISTINCT values have moved. Returns those groups, and what to add to each instead.
    fn sift(&mut self, touched: &Touched, additions: &mut Vec<(Slot, &[u8])>) -> Result<(Vec<Slot>, Strings)> {
        let Self { states, values: Some(values), .. } = self else { return Ok(Default::default()) };
        let scratch = |total: &Slot| states.values_held(*total).is_none().then(|| states.take());
        let scratches = Vec::from_iter(touched.slots.iter().map(scratch));
        let taken = additions.extract_if(.., |(group, _)| scratches[*group as usize].is_some());
        let (slots, taken): (Vec<Slot>, _) =
            taken.filter_map(|(group, states)| Some((scratches[group as usize]?, states))).unzip();
        states.merge(&slots, taken)?;

        let moved = || (0..).zip(&scratches).filter_map(|(group, slot): (Slot, _)| Some((group, (*slot)?)));
        values.take_from(states, moved().map(|(group, slot)| (touched.groups.key(group as usize), slot)))?;
        let mut sifted = Strings::default();
        moved().try_for_each(|(_, slot)| states.write(slot, &mut sifted.bytes).map(|()| sifted.end()))?;
        states.release_all(moved().map(|(_, slot)| slot))?;
        Ok((moved().map(|(group, _)| group).collect(), sifted))
    }

    /// Adds to groups whose totals are not needed yet, so a heavy one is read only when its pieces are replaced.
    pub fn append(&mut self, partials: &[Partial]) -> Result<()> {
        let mut touched = self.load_light(partials)?;
        let mut added_bytes = vec![0; touched.slots.len()];
        partials.iter().zip(&touched.group_of).for_each(|(it, at)| added_bytes[*at as usize] += piece_bytes(it.states));
        self.load_heavy(&mut touched, |group, head| head.room_bytes <= added_bytes[group])?;
        self.add(&mut touched, partials)?;
        let counts = self.states.row_counts(&touched.slots)?;
        let is_unread = Vec::from_iter(touched.heads.iter().map(|head| head.is_some_and(|it| it.room_bytes > 0)));
        self.write(&mut touched, |group| is_unread[group] || counts[group] > 0)?;
        self.states.release_all(touched.slots.into_iter())
    }

    /// Writes back the groups that are `alive`, deletes the others, and gives up the slots.
    pub fn save(&mut self, mut touched: Touched, alive: impl Fn(usize) -> bool) -> Result<()> {
        self.move_values(&mut touched)?;
        self.write(&mut touched, alive)?;
        // Dropping the same few each time lets the rest stay, in whatever order they are used.
        while !self.cached.is_empty() && !self.share.allows(self.states.bytes()) {
            let dropped = self.cached.extract_if(|_, _| true).take(DROPPED_AT_ONCE);
            self.states.release_all(dropped.map(|(_, slot)| slot))?;
        }
        let mut released = Vec::with_capacity(touched.slots.len());
        for ((key, slot), head) in touched.groups.keys().zip(&touched.slots).zip(&touched.heads) {
            match head.filter(|head| head.pieces > 1 || !self.has_synopses) {
                Some(_) => drop(self.cached.insert((key.place, key.bytes.to_vec()), *slot)),
                None => released.push(*slot),
            }
        }
        self.release(released)
    }

    fn release(&mut self, slots: Vec<Slot>) -> Result<()> {
        self.states.release_all(slots.into_iter()).map(|()| self.share.count(self.states.bytes()))
    }

    /// Moves the DISTINCT values of the heavy groups that should hold them no longer.
    fn move_values(&mut self, Touched { groups, slots, heads, .. }: &mut Touched) -> Result<()> {
        let Self { store, states, values: Some(values), share, floor, .. } = self else { return Ok(()) };
        let held_max =
            if share.allows(states.bytes()) { store.pool().budget_bytes() / BUDGET_BYTES_A_VALUE } else { 0 };
        let mut moving = Vec::new();
        for ((key, slot), head) in groups.keys().zip(&*slots).zip(heads).filter(|it| it.0.0.place.time >= *floor) {
            if let Some(head) = head.as_mut().filter(|_| states.values_held(*slot) > Some(held_max)) {
                head.room_bytes = 0;
                moving.push((key, *slot));
            }
        }
        values.take_from(states, moving.into_iter())
    }

    fn write(&self, touched: &mut Touched, alive: impl Fn(usize) -> bool) -> Result<()> {
        let mut value = Vec::new();
        self.store.write(|layers| {
            for (group, key) in touched.groups.keys().enumerate() {
                let head = &mut touched.heads[group];
                let lives = alive(group) && key.place.time >= self.floor;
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
                    self.states.write(touched.slots[group], &mut value)?;
                }
                if value.len() >= HEAVY_BYTES_MIN {
                    value[0] = PIECE;
                    with_piece_key(key, 0, |key| layers.put(key, Some(&value)));
                    let room_bytes = if self.has_synopses { value.len() / 2 } else { 4 * value.len() };
                    *head = Some(Head { pieces: 1, room_bytes });
                }
                if let Some(head) = head {
                    value = postcard::to_extend(head, vec![HEAD]).map_err(Error::internal)?;
                }
                layers.put(key, Some(&value));
            }
            Ok(())
        })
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
        self.stores().into_iter().for_each(|store| store.write(|layers| layers.expire(self.floor)));
        let expired = self.cached.extract_if(|(place, _), _| place.time < self.floor).map(|it| it.1).collect();
        self.release(expired)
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
