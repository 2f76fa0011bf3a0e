//! `has_table_privilege` and its kin: whether a role, or else the current one, has any of some privileges on an object.

use arrow::array::{ArrayRef, AsArray, Int32Array};

use super::cast::{Context, cast};
use super::catalog::{missing, objects, oids};
use super::identifier::quoted;
use super::{Argument, Call, Overload, Parameter};
use crate::data::CatalogType::{self, RegClass, RegNamespace, RegProcedure, RegRole, RegType};
use crate::data::SqlType::{Boolean, Text};
use crate::data::{Zone, clip};
use crate::error::{Error, Result, SqlState};

/// One of the privileges in a list.
pub struct Asked {
    pub name: &'static str,
    /// WITH GRANT OPTION, or WITH ADMIN OPTION.
    pub with_option: bool,
}

const TABLE: &str = "select insert update delete truncate references trigger";
const COLUMN: &str = "select insert update references";

/// Each function, the kind of its object (none for the database), how many arguments name that, and its privileges.
const FUNCTIONS: [(&str, Option<CatalogType>, usize, &str); 9] = [
    ("has_table_privilege", Some(RegClass), 1, TABLE),
    ("has_sequence_privilege", Some(RegClass), 1, "usage select update"),
    ("has_any_column_privilege", Some(RegClass), 1, COLUMN),
    ("has_column_privilege", Some(RegClass), 2, COLUMN),
    ("has_function_privilege", Some(RegProcedure), 1, "execute"),
    ("has_type_privilege", Some(RegType), 1, "usage"),
    ("has_schema_privilege", Some(RegNamespace), 1, "usage create"),
    ("has_database_privilege", None, 1, "create connect temp temporary"),
    ("pg_has_role", Some(RegRole), 1, "member usage"),
];

fn asked(list: &str, known: &'static str) -> Result<Vec<Asked>> {
    let one = |written: &str| {
        let lower = written.trim().to_ascii_lowercase();
        let bare = [" with grant option", " with admin option"].iter().find_map(|option| lower.strip_suffix(option));
        let name = known.split(' ').find(|name| *name == bare.unwrap_or(&lower)).ok_or_else(|| {
            let message = format!("unrecognized privilege type: \"{}\"", clip(written.trim()));
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
        })?;
        Ok(Asked { name, with_option: bare.is_some() })
    };
    list.split(',').map(one).collect()
}

/// An argument as OIDs. The name of a role or a schema is taken as it is, and not read as SQL.
fn as_oids(call: &Call<'_>, argument: &Argument, kind: Option<CatalogType>) -> Result<Argument> {
    let objects = objects(call)?;
    let array: ArrayRef = match kind {
        Some(kind) if argument.array.data_type().is_integer() || !matches!(kind, RegRole | RegNamespace) => {
            oids(objects, kind, &argument.array, false)?
        }
        _ => {
            let oid = |name: &str| match kind {
                Some(kind) if (kind, name) != (RegRole, "public") => {
                    objects.oid_of(kind, &quoted(name))?.ok_or_else(|| missing(kind, name))
                }
                _ => Ok(0),
            };
            let names = cast(&argument.array, &Text, Context::Explicit, Zone::UTC)?;
            let oids = names.as_string_view().iter().map(|name| name.map(oid).transpose());
            std::sync::Arc::new(oids.collect::<Result<Int32Array>>()?)
        }
    };
    Ok(Argument { array, constant: argument.constant })
}

pub(super) fn overloads() -> impl Iterator<Item = Overload> {
    let with_and_without_role = |(name, kind, width, known): (&'static str, _, usize, &'static str)| {
        [0, 1].map(|first| {
            let kernel = move |call: &Call<'_>| {
                let (objects, list) = (objects(call)?, &call.arguments[first + width]);
                let object = as_oids(call, &call.arguments[first], kind)?;
                let role = if first == 0 { object.clone() } else { as_oids(call, &call.arguments[0], Some(RegRole))? };
                let (arguments, mut last) = ([role, object, list.clone()], (None, Vec::new()));
                Call { arguments: &arguments, ..*call }.map(|(role, oid, list): (i32, i32, &str)| {
                    if last.0.as_deref() != Some(list) {
                        last = (Some(list.to_owned()), asked(list, known)?);
                    }
                    Ok(objects.holds((first > 0).then_some(role), kind, oid, &last.1))
                })
            };
            let parameters = std::iter::repeat_n(Parameter::Any, first + width).chain([Text.into()]);
            Overload::new(name, parameters, Boolean, kernel).stable()
        })
    };
    FUNCTIONS.into_iter().flat_map(with_and_without_role)
}
