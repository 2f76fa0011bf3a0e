//! The functions that tell about the objects in the catalog.
//!
//! An argument that stands for an object may be its OID or its name. A name that means nothing is an error, and an OID
//! that means nothing gives NULL. No object has a comment.

use std::any::Any;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, Int32Array, ListArray, new_null_array};
use arrow::datatypes::{Field, Int32Type};

use super::array::arrays_of_bytes;
use super::cast::{Context, cast};
use super::identifier::split_name;
use super::privileges::Asked;
use super::{Argument, Call, Overload, Parameter};
use crate::data::CatalogType::{self, Name, Oid, RegClass, RegNamespace, RegProc, RegProcedure, RegRole, RegType};
use crate::data::SqlType::{self, BigInt, Boolean, Catalog, Integer, Text};
use crate::data::{Zone, clip};
use crate::error::{Error, Result, SqlState};

/// Gives an OID, or an array of them, as text. Its second argument names a type such as `regclass`.
pub const NAME_OF: &str = "catalog name";
/// The reverse. With a third argument that is true, a name that means nothing gives NULL.
pub const OID_OF: &str = "catalog look-up";
/// The rows of `pg_partition_ancestors`.
pub const ANCESTORS: &str = "partition ancestors";
/// How PostgreSQL numbers UTF-8 among the encodings.
pub const UTF8: i32 = 6;

/// What can be told of an object, as SQL.
#[derive(Clone, Copy)]
pub enum Aspect<'a> {
    ViewQuery,
    /// The whole statement for 0, or else the column of this number.
    Index(i32),
    Constraint,
    FunctionStatement,
    FunctionParameters,
    FunctionResult,
    FunctionBody,
    /// With this modifier, if one is known.
    Type(Option<i32>),
    /// That of a relation's column.
    Sequence(&'a str),
}

/// The catalog as one statement sees it. A `kind` is a [reference](CatalogType::is_reference).
pub trait Objects: Any + Send + Sync {
    fn oid_of(&self, kind: CatalogType, name: &str) -> Result<Option<i32>>;

    /// With its schema, unless the search path finds it.
    fn name_of(&self, kind: CatalogType, oid: i32) -> Option<String>;

    /// Whether the search path finds it.
    fn is_visible(&self, kind: CatalogType, oid: i32) -> Option<bool>;

    fn describe(&self, oid: i32, aspect: Aspect<'_>) -> Result<Option<String>>;

    /// Whether a role, or else the current one, has any of the `asked` privileges on an object. No `kind` is the database.
    fn holds(&self, role: Option<i32>, kind: Option<CatalogType>, oid: i32, asked: &[Asked]) -> Option<bool>;

    /// Those of one relation, or of them all.
    fn stored_bytes(&self, relation: Option<i32>) -> Option<i64>;

    /// Those on the search path that exist.
    fn schemas(&self) -> Vec<&str>;
}

pub(super) fn objects<'a>(call: &Call<'a>) -> Result<&'a dyn Objects> {
    let objects = call.environment()?.objects.as_deref();
    objects.ok_or_else(|| Error::unsupported("reading the catalog in this place", "Read it with an ordinary SELECT."))
}

pub(super) fn missing(kind: CatalogType, name: &str) -> Error {
    let (state, noun) = match kind {
        RegClass => (SqlState::UNDEFINED_TABLE, "relation"),
        RegProc | RegProcedure => (SqlState::UNDEFINED_FUNCTION, "function"),
        RegNamespace => (SqlState::INVALID_SCHEMA_NAME, "schema"),
        RegRole => (SqlState::UNDEFINED_OBJECT, "role"),
        _ => (SqlState::UNDEFINED_OBJECT, "type"),
    };
    Error::new(state, format!("{noun} \"{}\" does not exist", clip(name)))
}

/// The OIDs of objects that are given by number or by name.
pub(super) fn oids(objects: &dyn Objects, kind: CatalogType, given: &ArrayRef, or_null: bool) -> Result<ArrayRef> {
    if given.data_type().is_integer() {
        return Ok(arrow::compute::cast(given, &Integer.arrow())?);
    }
    let oid = |name: &str| match name.parse::<u32>() {
        _ if name == "-" => Ok(Some(0)),
        Ok(oid) => Ok(i32::try_from(oid).ok()),
        Err(_) => match objects.oid_of(kind, name)? {
            None if !or_null => Err(missing(kind, name)),
            found => Ok(found),
        },
    };
    let names = cast(given, &Text, Context::Explicit, Zone::UTC)?;
    Ok(Arc::new(names.as_string_view().iter().map(|name| name.map_or(Ok(None), oid)).collect::<Result<Int32Array>>()?))
}

/// Applies `convert` to the first argument, or to its elements, with the type that the second names.
fn references(call: &Call<'_>, convert: impl Fn(CatalogType, &ArrayRef) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let kind = call.constant::<&str>(1).and_then(CatalogType::named).ok_or_else(|| Error::internal("no such type"))?;
    let given = call.arguments[0].expand(call.rows)?;
    let Some(lists) = given.as_list_opt::<i32>() else { return convert(kind, &given) };
    let elements = convert(kind, lists.values())?;
    let field = Arc::new(Field::new_list_field(elements.data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(field, lists.offsets().clone(), elements, lists.nulls().cloned())?))
}

fn name_of(call: &Call<'_>) -> Result<ArrayRef> {
    let objects = objects(call)?;
    references(call, |kind, oids| {
        let name = |oid| if oid == 0 { "-".into() } else { objects.name_of(kind, oid).unwrap_or(oid.to_string()) };
        let arguments = [Argument { array: oids.clone(), constant: false }];
        Call::new(&arguments, oids.len(), &Text, Zone::UTC).map(|oid: i32| Ok(name(oid)))
    })
}

fn oid_of(call: &Call<'_>) -> Result<ArrayRef> {
    references(call, |kind, names| oids(objects(call)?, kind, names, call.constant(2) == Some(true)))
}

/// Runs `kernel` on the arguments, of which the first has become an OID.
fn with_oid(call: &Call<'_>, kind: CatalogType, kernel: &impl Kernel) -> Result<ArrayRef> {
    let (objects, mut arguments) = (objects(call)?, call.arguments.to_vec());
    arguments[0].array = oids(objects, kind, &arguments[0].array, false)?;
    kernel(&Call { arguments: &arguments, ..*call }, objects)
}

trait Kernel: Fn(&Call<'_>, &dyn Objects) -> Result<ArrayRef> + Send + Sync + 'static {}

impl<F: Fn(&Call<'_>, &dyn Objects) -> Result<ArrayRef> + Send + Sync + 'static> Kernel for F {}

/// A function of an object, and then of `rest`.
fn about(name: &'static str, kind: CatalogType, rest: &[SqlType], returns: SqlType, kernel: impl Kernel) -> Overload {
    let parameters = [Parameter::Any].into_iter().chain(rest.iter().cloned().map(Parameter::Exact));
    Overload::new(name, parameters, returns, move |call| with_oid(call, kind, &kernel)).stable()
}

/// `rest` only says how to lay the text out, and SQL is given as it was written.
fn description(name: &'static str, kind: CatalogType, rest: &[SqlType], aspect: Aspect<'static>) -> Overload {
    about(name, kind, rest, Text, move |call: &Call<'_>, objects: &dyn Objects| {
        call.map(|oid: i32| objects.describe(oid, aspect))
    })
}

fn format_type(call: &Call<'_>, objects: &dyn Objects) -> Result<ArrayRef> {
    let (oids, modifiers) = (call.arguments[0].expand(call.rows)?, call.arguments[1].expand(call.rows)?);
    let mut pairs = oids.as_primitive::<Int32Type>().iter().zip(modifiers.as_primitive::<Int32Type>());
    call.write_rows(|_, out| {
        let Some((Some(oid), modifier)) = pairs.next() else { return Ok(false) };
        let unknown = if oid == 0 { "-" } else { "???" };
        out.extend(objects.describe(oid, Aspect::Type(modifier))?.as_deref().unwrap_or(unknown).as_bytes());
        Ok(true)
    })
}

fn size_pretty(call: &Call<'_>) -> Result<ArrayRef> {
    let arguments = [Argument {
        array: cast(&call.arguments[0].array, &BigInt, Context::Explicit, Zone::UTC)?,
        ..call.arguments[0]
    }];
    Call { arguments: &arguments, ..*call }.map(|bytes: i64| {
        let in_unit = |power: usize| (bytes.unsigned_abs() + (1 << (10 * power)) / 2) >> (10 * power);
        let power = (0..5).find(|power| in_unit(*power) < 10 * 1024).unwrap_or(5);
        let unit = ["bytes", "kB", "MB", "GB", "TB", "PB"][power];
        Ok(format!("{}{} {unit}", if bytes < 0 { "-" } else { "" }, in_unit(power)))
    })
}

/// A source, which fills in defaults, has no session and so no search path.
fn current_schema(call: &Call<'_>) -> Result<ArrayRef> {
    let objects = call.environment()?.objects.as_deref();
    let schema = objects.map_or(Some("public"), |objects| objects.schemas().first().copied());
    call.map(|()| Ok(schema))
}

fn current_schemas(call: &Call<'_>) -> Result<ArrayRef> {
    let schemas = objects(call)?.schemas();
    arrays_of_bytes(call, 1, |with_implicit: bool, _, push| {
        let implicit = (with_implicit && !schemas.contains(&"pg_catalog")).then_some("pg_catalog");
        implicit.iter().chain(&schemas).try_for_each(|schema| push(Some(schema))).map(|()| true)
    })
}

/// A function of `arity` arguments about a kind of object that does not exist, or about comments.
fn nothing(name: &'static str, arity: usize, returns: SqlType) -> Overload {
    let kernel = |call: &Call<'_>| Ok(new_null_array(&call.result.arrow(), call.rows));
    Overload::new(name, vec![Parameter::Any; arity], returns, kernel).stable()
}

fn truth(name: &'static str, arity: usize, value: bool) -> Overload {
    Overload::new(name, vec![Parameter::Any; arity], Boolean, move |call| call.map(|()| Ok(value))).stable()
}

pub(super) fn overloads() -> Vec<Overload> {
    let array = |element| SqlType::Array(Box::new(element));
    let first = |call: &Call<'_>| call.arguments[0].expand(call.rows);
    let mut overloads = vec![
        Overload::new(NAME_OF, [Integer, Text], Text, name_of).stable(),
        Overload::new(NAME_OF, [array(Integer), Text], array(Text), name_of).stable(),
        Overload::new(OID_OF, [Text, Text, Boolean], Integer, oid_of).stable(),
        Overload::new(OID_OF, [array(Text), Text, Boolean], array(Integer), oid_of).stable(),
        Overload::nullary("current_schema", Text, current_schema).stable(),
        Overload::new("current_schemas", [Boolean], array(Catalog(Name)), current_schemas).stable(),
        about("format_type", RegType, &[Integer], Text, format_type),
        description("pg_get_viewdef", RegClass, &[], Aspect::ViewQuery),
        description("pg_get_viewdef", RegClass, &[Boolean], Aspect::ViewQuery),
        description("pg_get_indexdef", RegClass, &[], Aspect::Index(0)),
        about("pg_get_indexdef", RegClass, &[Integer, Boolean], Text, |call: &Call<'_>, objects: &dyn Objects| {
            call.map(|(oid, column): (i32, i32)| objects.describe(oid, Aspect::Index(column)))
        }),
        description("pg_get_constraintdef", RegClass, &[], Aspect::Constraint),
        description("pg_get_constraintdef", RegClass, &[Boolean], Aspect::Constraint),
        description("pg_get_functiondef", RegProc, &[], Aspect::FunctionStatement),
        description("pg_get_function_arguments", RegProc, &[], Aspect::FunctionParameters),
        description("pg_get_function_identity_arguments", RegProc, &[], Aspect::FunctionParameters),
        description("pg_get_function_result", RegProc, &[], Aspect::FunctionResult),
        description("pg_get_function_sqlbody", RegProc, &[], Aspect::FunctionBody),
        about("pg_get_serial_sequence", RegClass, &[Text], Text, |call: &Call<'_>, objects: &dyn Objects| {
            call.map(|(oid, column): (i32, &str)| objects.describe(oid, Aspect::Sequence(column)))
        }),
        // The catalog holds an expression as its text.
        Overload::new("pg_get_expr", [Text, BigInt], Text, first),
        Overload::new("pg_get_expr", [Text, BigInt, Boolean], Text, first),
        about("pg_get_userbyid", RegRole, &[], Catalog(Name), |call: &Call<'_>, objects: &dyn Objects| {
            call.map(|oid: i32| match objects.name_of(RegRole, oid) {
                Some(quoted) => Ok(split_name(&quoted)?.concat()),
                None => Ok(format!("unknown (OID={oid})")),
            })
        }),
        Overload::new("pg_database_size", [Parameter::Any], BigInt, |call| {
            call.map(|()| Ok(objects(call)?.stored_bytes(None)))
        })
        .stable(),
        Overload::new("pg_size_pretty", [BigInt], Text, size_pretty),
        Overload::new("pg_size_pretty", [Parameter::Numeric], Text, size_pretty),
        Overload::new("pg_encoding_to_char", [Integer], Catalog(Name), |call| {
            call.map(|encoding: i32| Ok(if encoding == UTF8 { "UTF8" } else { "" }))
        }),
        Overload::nullary("getdatabaseencoding", Catalog(Name), |call| call.map(|()| Ok("UTF8"))),
        Overload::new("pg_tablespace_location", [BigInt], Text, |call| call.map(|()| Ok(""))),
        Overload::nullary("pg_my_temp_schema", Catalog(Oid), |call| call.map(|()| Ok(0i32))),
        truth("pg_collation_is_visible", 1, true),
        truth("pg_is_in_recovery", 0, false),
        truth("pg_is_other_temp_schema", 1, false),
        truth("pg_relation_is_publishable", 1, false),
        nothing(ANCESTORS, 1, array(Integer)),
    ];
    for (name, arity) in [
        ("obj_description", 1),
        ("obj_description", 2),
        ("col_description", 2),
        ("shobj_description", 2),
        ("pg_get_partkeydef", 1),
        ("pg_get_ruledef", 1),
        ("pg_get_ruledef", 2),
        ("pg_get_statisticsobjdef_columns", 1),
        ("pg_get_triggerdef", 1),
        ("pg_get_triggerdef", 2),
    ] {
        overloads.push(nothing(name, arity, Text));
    }
    for (name, kind) in [
        ("to_regclass", RegClass),
        ("to_regtype", RegType),
        ("to_regproc", RegProc),
        ("to_regprocedure", RegProcedure),
        ("to_regnamespace", RegNamespace),
        ("to_regrole", RegRole),
    ] {
        let kernel = move |call: &Call<'_>| call.map(|name: &str| objects(call)?.oid_of(kind, name));
        overloads.push(Overload::new(name, [Text], Catalog(kind), kernel).stable());
    }
    for (name, kind) in
        [("pg_table_is_visible", RegClass), ("pg_type_is_visible", RegType), ("pg_function_is_visible", RegProc)]
    {
        overloads.push(about(name, kind, &[], Boolean, move |call: &Call<'_>, objects: &dyn Objects| {
            call.map(|oid: i32| Ok(objects.is_visible(kind, oid)))
        }));
    }
    // Indexes are counted with their relation.
    for (name, share) in
        [("pg_table_size", 1), ("pg_relation_size", 1), ("pg_total_relation_size", 1), ("pg_indexes_size", 0)]
    {
        overloads.push(about(name, RegClass, &[], BigInt, move |call: &Call<'_>, objects: &dyn Objects| {
            call.map(|oid: i32| Ok(objects.stored_bytes(Some(oid)).map(|bytes| bytes * share)))
        }));
    }
    overloads
}
