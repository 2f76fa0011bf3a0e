//! Tests of what a `jsonb` holds: `@>`, `<@`, `?`, `?|` and `?&`.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::equality::plain;
use super::{Path, pairs, string};
use crate::data::SqlType::{self, Boolean, Jsonb, Text};
use crate::data::json::{self, Kind};
use crate::error::Result;
use crate::functions::Overload;

pub(super) fn overloads() -> Vec<Overload> {
    let mut overloads = vec![
        Overload::new("@>", [Jsonb, Jsonb], Boolean, |call| call.map(|(whole, part)| contains(whole, part))),
        Overload::new("<@", [Jsonb, Jsonb], Boolean, |call| call.map(|(part, whole)| contains(whole, part))),
    ];
    // Drivers that take `?` for a parameter need the names.
    overloads.extend(["?", "jsonb_exists"].map(|name| {
        Overload::new(name, [Jsonb, Text], Boolean, |call| {
            call.map(|(json, key): (_, &str)| Ok(names(json)?.iter().any(|name| name == key)))
        })
    }));
    let quantified = [("?|", false), ("jsonb_exists_any", false), ("?&", true), ("jsonb_exists_all", true)];
    overloads.extend(quantified.map(|(name, all)| {
        Overload::new(name, [Jsonb, SqlType::Array(Box::new(Text))], Boolean, move |call| {
            call.map(|(json, keys): (_, Path)| {
                let (names, mut keys) = (names(json)?, keys.steps().flatten());
                let exists = |key| names.iter().any(|name| name == key);
                Ok(if all { keys.all(exists) } else { keys.any(exists) })
            })
        })
    }));
    overloads
}

/// An object's keys, an array's strings, or a string itself.
fn names(json: &str) -> Result<SmallVec<[Cow<'_, str>; 16]>> {
    Ok(match Kind::of(json) {
        Kind::Object => pairs(json)?.into_iter().map(|(key, _)| key).collect(),
        Kind::Array => json::elements(json)?.into_iter().filter_map(string).collect(),
        _ => string(json).into_iter().collect(),
    })
}

fn is_container(json: &str) -> bool {
    matches!(Kind::of(json), Kind::Array | Kind::Object)
}

fn contains(whole: &str, part: &str) -> Result<bool> {
    // Only at the top does an array contain a bare scalar.
    if Kind::of(whole) == Kind::Array && !is_container(part) {
        return Ok(json::elements(whole)?.iter().any(|element| plain(element) == plain(part)));
    }
    covers(whole, part)
}

fn covers(whole: &str, part: &str) -> Result<bool> {
    match (Kind::of(whole), Kind::of(part)) {
        (Kind::Object, Kind::Object) => {
            // Both have their keys in the same order.
            let mut held = pairs(whole)?.into_iter();
            for (key, wanted) in pairs(part)? {
                match held.find(|(name, _)| *name == key) {
                    Some((_, value)) if covers(value, wanted)? => {}
                    _ => return Ok(false),
                }
            }
            Ok(true)
        }
        (Kind::Array, Kind::Array) => {
            let mut held = json::elements(whole)?;
            held.sort_unstable_by_key(|element| plain(element));
            'wanted: for wanted in json::elements(part)? {
                if held.binary_search_by_key(&plain(wanted), |element| plain(element)).is_ok() {
                    continue;
                }
                for element in held.iter().filter(|_| is_container(wanted)) {
                    if covers(element, wanted)? {
                        continue 'wanted;
                    }
                }
                return Ok(false);
            }
            Ok(true)
        }
        _ => Ok(plain(whole) == plain(part)),
    }
}
