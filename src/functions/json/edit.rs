//! Changed copies of a `jsonb`: `||`, `-`, `#-`, `jsonb_set` and `jsonb_insert`.
//!
//! Only the containers on the way to the change are taken apart. What is written may have its keys out of order or
//! twice, which the normal form then settles.

use smallvec::smallvec;

use super::{Path, invalid, pairs, rewrite, write_list};
use crate::data::SqlType::{self, Boolean, Integer, Jsonb, Text};
use crate::data::json::{self, Kind};
use crate::error::{Error, Result, SqlState};
use crate::functions::Overload;
use crate::functions::text::append;

pub(super) fn overloads() -> Vec<Overload> {
    let path = || SqlType::Array(Box::new(Text));
    vec![
        Overload::new("||", [Jsonb, Jsonb], Jsonb, |call| rewrite(call, |(a, b), out| concatenate(a, b, out))),
        Overload::new("-", [Jsonb, Text], Jsonb, |call| {
            rewrite(call, |(json, key): (_, &str), out| remove_keys(json, |name| name == key, out))
        }),
        Overload::new("-", [Jsonb, path()], Jsonb, |call| {
            rewrite(call, |(json, keys): (_, Path), out| {
                remove_keys(json, |name| keys.steps().any(|key| key == Some(name)), out)
            })
        }),
        Overload::new("-", [Jsonb, Integer], Jsonb, |call| {
            rewrite(call, |(json, index), out| remove_index(json, index, out))
        }),
        Overload::new("#-", [Jsonb, path()], Jsonb, |call| {
            rewrite(call, |(json, path), out| edit(json, &path, Edit::Delete, out))
        }),
        Overload::new("jsonb_set", [Jsonb, path(), Jsonb], Jsonb, |call| {
            rewrite(call, |(json, path, value), out| edit(json, &path, Edit::Set { value, create: true }, out))
        }),
        Overload::new("jsonb_set", [Jsonb, path(), Jsonb, Boolean], Jsonb, |call| {
            rewrite(call, |(json, path, value, create), out| edit(json, &path, Edit::Set { value, create }, out))
        }),
        Overload::new("jsonb_insert", [Jsonb, path(), Jsonb], Jsonb, |call| {
            rewrite(call, |(json, path, value), out| edit(json, &path, Edit::Insert { value, after: false }, out))
        }),
        Overload::new("jsonb_insert", [Jsonb, path(), Jsonb, Boolean], Jsonb, |call| {
            rewrite(call, |(json, path, value, after), out| edit(json, &path, Edit::Insert { value, after }, out))
        }),
    ]
}

fn write_array<'a>(elements: impl IntoIterator<Item = &'a str>, out: &mut Vec<u8>) -> Result<bool> {
    write_list(["[", ",", "]"], elements, out, |element, out| append(out, &[element]).map(drop))
}

fn write_object<'a>(members: impl Iterator<Item = (impl AsRef<str>, &'a str)>, out: &mut Vec<u8>) -> Result<bool> {
    write_list(["{", ",", "}"], members, out, |(key, value), out| {
        json::write_string(key.as_ref(), out);
        append(out, &[":", value]).map(drop)
    })
}

/// Merges two objects. Otherwise it joins arrays, and takes anything else for an array of one.
fn concatenate(left: &str, right: &str, out: &mut Vec<u8>) -> Result<bool> {
    if Kind::of(left) == Kind::Object && Kind::of(right) == Kind::Object {
        return write_object(pairs(left)?.into_iter().chain(pairs(right)?), out);
    }
    let elements = |json| if Kind::of(json) == Kind::Array { json::elements(json) } else { Ok(smallvec![json]) };
    write_array(elements(left)?.into_iter().chain(elements(right)?), out)
}

/// Removes an object's keys, or an array's strings.
fn remove_keys(json: &str, is_unwanted: impl Fn(&str) -> bool, out: &mut Vec<u8>) -> Result<bool> {
    match Kind::of(json) {
        Kind::Object => write_object(pairs(json)?.into_iter().filter(|(key, _)| !is_unwanted(key)), out),
        Kind::Array => {
            let stays = |element: &&str| !super::string(element).is_some_and(|text| is_unwanted(&text));
            write_array(json::elements(json)?.into_iter().filter(stays), out)
        }
        _ => Err(invalid("cannot delete from scalar")),
    }
}

fn remove_index(json: &str, index: i32, out: &mut Vec<u8>) -> Result<bool> {
    let mut elements = match Kind::of(json) {
        Kind::Array => json::elements(json)?,
        Kind::Object => return Err(invalid("cannot delete from object using integer index")),
        _ => return Err(invalid("cannot delete from scalar")),
    };
    if let Some(index) = super::place(index, elements.len()) {
        elements.remove(index);
    }
    write_array(elements, out)
}

/// What happens at the end of a path.
#[derive(Clone, Copy)]
enum Edit<'a> {
    Delete,
    Set { value: &'a str, create: bool },
    Insert { value: &'a str, after: bool },
}

impl<'a> Edit<'a> {
    /// What is added where the last step finds nothing.
    fn created(self) -> Option<&'a str> {
        match self {
            Self::Set { value, create: true } | Self::Insert { value, .. } => Some(value),
            _ => None,
        }
    }
}

fn edit(json: &str, path: &Path<'_>, edit: Edit<'_>, out: &mut Vec<u8>) -> Result<bool> {
    if !matches!(Kind::of(json), Kind::Array | Kind::Object) {
        let verb = if matches!(edit, Edit::Delete) { "delete" } else { "set" };
        return Err(invalid(format!("cannot {verb} path in scalar")));
    }
    if path.range.is_empty() || (matches!(json, "[]" | "{}") && edit.created().is_none()) {
        return append(out, &[json]);
    }
    edit_from(json, path, 0, edit, out)
}

/// Writes `json`, which the first `depth` steps of `path` lead to.
fn edit_from(json: &str, path: &Path<'_>, depth: usize, edit: Edit<'_>, out: &mut Vec<u8>) -> Result<bool> {
    let fault = |state, what: &str| Error::new(state, format!("path element at position {} is {what}", depth + 1));
    let step = path.steps().nth(depth).flatten().ok_or_else(|| fault(SqlState::NULL_VALUE_NOT_ALLOWED, "null"))?;
    let is_last = depth + 1 == path.range.len();
    match Kind::of(json) {
        Kind::Object => {
            let mut members = pairs(json)?;
            let found = members.iter().position(|(key, _)| key == step);
            match (found, edit) {
                _ if !is_last => {
                    return write_list(["{", ",", "}"], members, out, |(key, value), out| {
                        json::write_string(&key, out);
                        out.push(b':');
                        if key == step { edit_from(value, path, depth + 1, edit, out) } else { append(out, &[value]) }
                            .map(drop)
                    });
                }
                (None, _) => members.extend(edit.created().map(|value| (step.into(), value))),
                (Some(index), Edit::Delete) => _ = members.remove(index),
                (Some(index), Edit::Set { value, .. }) => members[index].1 = value,
                (Some(_), Edit::Insert { .. }) => {
                    return Err(invalid("cannot replace existing key")
                        .with_hint("Try using the function jsonb_set to replace key value."));
                }
            }
            write_object(members.into_iter(), out)
        }
        Kind::Array => {
            let not_integer = |_| fault(SqlState::INVALID_TEXT_REPRESENTATION, &format!("not an integer: \"{step}\""));
            let (mut elements, index) = (json::elements(json)?, step.trim_ascii_start().parse().map_err(not_integer)?);
            let found = super::place(index, elements.len());
            match (found, edit) {
                _ if !is_last => {
                    return write_list(
                        ["[", ",", "]"],
                        elements.into_iter().enumerate(),
                        out,
                        |(index, value), out| {
                            if Some(index) == found {
                                edit_from(value, path, depth + 1, edit, out)
                            } else {
                                append(out, &[value])
                            }
                            .map(drop)
                        },
                    );
                }
                (None, _) => elements.insert_many(if index < 0 { 0 } else { elements.len() }, edit.created()),
                (Some(index), Edit::Delete) => _ = elements.remove(index),
                (Some(index), Edit::Set { value, .. }) => elements[index] = value,
                (Some(index), Edit::Insert { value, after }) => elements.insert(index + usize::from(after), value),
            }
            write_array(elements, out)
        }
        _ => append(out, &[json]),
    }
}
