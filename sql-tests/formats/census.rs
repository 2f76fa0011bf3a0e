//! Which kinds of operator, aggregate and record a fixture has. The kinds that there are come from the types themselves,
//! so one that is added is missed until the script makes it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use weir::catalog::{Change, Edit, Kind, SinkMode};
use weir::coordinator::{Record, RecordBody};
use weir::data::SqlType;
use weir::functions::aggregates::{Function, Synopsis};
use weir::plan::{JoinKind, Matching, Operation, OverCall, RepairMethod, ShedMode};
use weir::shedder::Mend;
use weir::storage::{LocalDisk, Storage};

use super::Fixture;

/// The first is in a checkpoint only by chance, and is made again from `mend: InPieces`. The others are never stored.
const EXCUSED: [&str; 6] = [
    "operation: Arrears",
    "sql_type: Catalog",
    "operation: Index",
    "operation: Route",
    "operation: Family",
    "operation: Sample",
];

/// The manifest, and the records after it.
fn read(fixture: &Fixture) -> (Value, Vec<Record>) {
    let (data, mut records) = (fixture.unpack(), Vec::new());
    let storage = Storage::open(Arc::new(LocalDisk), data.path()).unwrap();
    let manifest: Value = storage.directory().read_manifest().unwrap().unwrap();
    let collect = |position, bytes: &[u8]| Record::parse(position, bytes).map(|(record, _)| records.push(record));
    storage.open_wal(manifest["position"].as_u64().unwrap(), collect).unwrap();
    (manifest, records)
}

/// Notes `field: what` for each field that has `what` as its value, or as the name of something in it.
fn note(field: &str, value: &Value, found: &mut BTreeSet<String>) {
    match value {
        Value::Array(values) => values.iter().for_each(|value| note(field, value, found)),
        Value::Object(fields) => {
            for (name, value) in fields {
                found.insert(format!("{field}: {name}"));
                note(name, value, found);
            }
        }
        Value::String(text) => drop(found.insert(format!("{field}: {text}"))),
        other => drop(found.insert(format!("{field}: {other}"))),
    }
}

fn found_in(value: &Value) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    note("", value, &mut found);
    found
}

/// serde lists them when it meets one that it does not know.
fn variants<T: DeserializeOwned>(field: &str) -> Vec<String> {
    let message = serde_json::from_str::<T>("\"?\"").err().unwrap().to_string();
    let names = Vec::from_iter(message.split('`').skip(3).step_by(2).map(|name| format!("{field}: {name}")));
    assert!(names.len() > 1, "{message}");
    names
}

pub fn segments(fixture: &Fixture) -> BTreeSet<PathBuf> {
    let ((manifest, records), path) = (read(fixture), |id: u64| format!("segments/{id:016x}.seg").into());
    let saved = found_in(&manifest).into_iter().filter_map(|it| it.strip_prefix("segment: ")?.parse().ok());
    saved.chain(records.iter().flat_map(Record::extents).map(|(id, _)| id)).map(path).collect()
}

pub fn missing(fixture: &Fixture) -> Vec<String> {
    let (manifest, records) = read(fixture);
    let records = serde_json::to_value(records).unwrap();
    let saved = [
        variants::<Kind>("kind"),
        variants::<SqlType>("sql_type"),
        variants::<Operation>("operation"),
        variants::<JoinKind>("kind"),
        variants::<Matching>("matching"),
        variants::<OverCall>("calls"),
        variants::<Function>("function"),
        variants::<Synopsis>("Synopsis"),
        variants::<ShedMode>("mode"),
        variants::<RepairMethod>("method"),
        variants::<SinkMode>("mode"),
    ];
    let logged = [
        variants::<Edit>("edits"),
        variants::<Change>("Rights"),
        variants::<RecordBody>("writes"),
        variants::<Mend>("mend"),
    ];
    let lacking = |kinds: Vec<String>, found: BTreeSet<String>| kinds.into_iter().filter(move |it| !found.contains(it));
    let kinds = lacking(saved.concat(), found_in(&manifest)).chain(lacking(logged.concat(), found_in(&records)));
    let mut missing = Vec::from_iter(kinds.filter(|kind| !EXCUSED.contains(&&**kind)));

    // Each part of a record, and of a relation, has to say something in one of them.
    for all in [&records, &manifest["relations"]].map(|all| all.as_array().unwrap()) {
        let parts = BTreeSet::from_iter(all.iter().flat_map(|one| one.as_object().unwrap().keys()));
        let is_used = |part: &str| all.iter().any(|one| !["null", "[]", "{}"].contains(&&*one[part].to_string()));
        missing.extend(parts.into_iter().filter(|part| !is_used(part)).cloned());
    }
    for kind in ["MANI", "WLOG", "SEGM", "BOOK", "SPOO"] {
        let has_one = fixture.files.values().any(|bytes| bytes.get(4..8) == Some(kind.as_bytes()));
        missing.extend((!has_one).then(|| format!("file: {kind}")));
    }
    missing
}
