//! A store against a `BTreeMap`, through spills, snapshots, checkpoints, expiry and changes of owner.

use std::collections::BTreeMap;
use std::sync::Arc;

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::store::Cut;
use super::*;
use crate::data::{key_groups_of, owner};
use crate::storage::{LocalDisk, Storage};

type Model = BTreeMap<(i64, Vec<u8>), Vec<u8>>;

fn contents(scans: impl Iterator<Item = Scan>) -> Model {
    let mut found = Model::new();
    for scan in scans {
        scan.for_each(|key, value| {
            assert_eq!(found.insert((key.place.time, key.bytes.to_vec()), value.to_vec()), None);
            Ok(())
        })
        .unwrap();
    }
    found
}

fn everything(stores: &[Store]) -> Vec<Scan> {
    stores.iter().map(|store| store.read().scan(i64::MIN..i64::MAX)).collect()
}

#[test]
fn a_store_is_a_map_whatever_is_in_memory() {
    for (seed, budget_bytes) in [(1, 60_000), (2, 300_000), (3, usize::MAX)] {
        let directory = tempfile::tempdir().unwrap();
        let storage = Storage::open(Arc::new(LocalDisk), directory.path()).unwrap();
        let pool = Pool::new(storage.segments.clone(), budget_bytes);
        let mut random = StdRng::seed_from_u64(seed);
        let mut stores = vec![Store::new(&pool)];
        let (mut model, mut floor) = (Model::new(), 0);
        let mut cut: Option<(Vec<Cut>, Model, i64)> = None;
        for _ in 0..40 {
            let (before, scans) = (model.clone(), everything(&stores));
            for _ in 0..1500 {
                let (time, bytes) = (floor + random.random_range(0..4), random.random_range(0..3000u32).to_string());
                let key = Key::new(time, bytes.as_bytes());
                let store = &stores[owner(key.place.hash, stores.len())];
                let mut found = None;
                store
                    .read()
                    .get([key].into_iter(), |_, value| {
                        found = Some(value.to_vec());
                        Ok(())
                    })
                    .unwrap();
                assert_eq!(found, model.remove(&(time, bytes.clone().into())));
                let lengths = if random.random_bool(0.2) { 190..195 } else { 0..20 };
                let value = random.random_bool(0.8).then(|| vec![random.random(); random.random_range(lengths)]);
                store.write(|layers| layers.put(key, value.as_deref()));
                model.extend(value.map(|value| ((time, bytes.into()), value)));
            }
            assert_eq!(contents(scans.into_iter()), before);
            match (random.random_range(0..8), cut.take()) {
                (0, _) => floor += 1,
                (_, None) => cut = Some((stores.iter().map(Store::cut).collect(), model.clone(), floor)),
                (choice, Some((cuts, model_then, floor_then))) => {
                    let mut segment = storage.segments.create().unwrap();
                    let saved = Vec::from_iter(cuts.into_iter().map(|cut| cut.write(&mut segment).unwrap().install()));
                    if choice < 3 {
                        let workers = random.random_range(1..4);
                        let open = |worker| {
                            Store::open(&pool, SavedStore::within(&saved, key_groups_of(worker, workers))).unwrap()
                        };
                        stores = (0..workers).map(open).collect();
                        (model, floor) = (model_then, floor_then);
                    }
                }
            }
            stores.iter().for_each(|store| store.write(|layers| layers.expire(floor)));
            model.retain(|(time, _), _| *time >= floor);
            assert_eq!(contents(everything(&stores).into_iter()), model);
            storage.segments.sweep();
        }
        pool.close();
        drop((stores, cut));
        assert_eq!(pool.used_bytes(), 0);
    }
}

#[test]
fn filters_hide_no_key() {
    let directory = tempfile::tempdir().unwrap();
    let storage = Storage::open(Arc::new(LocalDisk), directory.path()).unwrap();
    let store = Store::new(&Pool::new(storage.segments.clone(), 0));
    let names: Vec<[u8; 4]> = (0..20_000u32).map(u32::to_le_bytes).collect();
    store.write(|layers| names.iter().step_by(2).for_each(|name| layers.put(Key::new(0, name), Some(name))));
    assert!(store.pool().used_bytes() < 20_000, "the entries were spilled");
    let mut found = Vec::new();
    let keys = names.iter().map(|name| Key::new(0, name));
    store
        .read()
        .get(keys, |index, value| {
            found.push((index, value.to_vec()));
            Ok(())
        })
        .unwrap();
    found.sort();
    assert_eq!(found, (0..20_000).step_by(2).map(|index| (index, names[index].to_vec())).collect::<Vec<_>>());
}

#[test]
fn a_flush_of_every_entry_replaces_the_runs() {
    let directory = tempfile::tempdir().unwrap();
    let storage = Storage::open(Arc::new(LocalDisk), directory.path()).unwrap();
    let pool = Pool::new(storage.segments.clone(), usize::MAX);
    let store = Store::new(&pool);
    let flush = |puts: &[(&str, Option<&str>)]| {
        for (key, value) in puts {
            store.write(|layers| layers.put(Key::new(0, key.as_bytes()), value.map(str::as_bytes)));
        }
        let mut segment = pool.segments.create().unwrap();
        let written = store.cut().write(&mut segment).unwrap();
        segment.sync().unwrap();
        let opened = Store::open(&pool, written.install()).unwrap();
        let runs = opened.read().runs.clone();
        let entries = contents(everything(&[opened]).into_iter()).into_iter();
        (runs.len(), String::from_utf8(entries.flat_map(|((_, key), value)| [key, value].concat()).collect()).unwrap())
    };
    assert_eq!(flush(&[("a", Some("1")), ("b", Some("1")), ("c", Some("1"))]), (1, "a1b1c1".into()));
    assert_eq!(flush(&[("a", Some("2")), ("c", None)]), (2, "a2b1".into()));
    assert_eq!(flush(&[("a", Some("3")), ("b", Some("3"))]), (1, "a3b3".into()));
}
