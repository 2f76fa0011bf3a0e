//! Users' functions: from CREATE FUNCTION to a definition, from a name to the functions that it can mean, and back to text.

use std::collections::HashSet;
use std::sync::Arc;

use arrow::array::ArrayRef;

use super::Namespace;
use super::parser::quote_name;
use super::query::{check_body, is_builtin};
use super::statement::{CreateFunction, FunctionName};
use crate::catalog::{Definition, Kind, Options, Query, Signature, StoredColumn, function_key};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::functions::{self, registered};
use crate::plan::RelationId;

/// PostgreSQL's limit.
const PARAMETERS_MAX: usize = 100;

/// Makes a vectorized Rust function callable from SQL, in every database of this process. Call it before
/// [`Database::open`](crate::coordinator::Database::open), so that stored views find it.
///
/// `kernel` gets one array for each parameter, all of one length and with their NULLs, in the layouts of
/// [`SqlType::arrow`], and returns as many values. Each must depend on its own row alone, and always be the same: a view
/// calls the function again to take a row back. If it fails or panics, it is called on fewer rows to find those at fault.
///
/// ```
/// use std::sync::Arc;
///
/// use arrow::array::AsArray;
/// use arrow::datatypes::{Int32Type, Int64Type};
/// use weir::data::SqlType;
///
/// weir::sql::register_function("count_ones", &[SqlType::BigInt], SqlType::Integer, |arguments| {
///     let numbers = arguments[0].as_primitive::<Int64Type>();
///     Ok(Arc::new(numbers.unary::<_, Int32Type>(|number| number.count_ones() as i32)))
/// })?;
/// # Ok::<(), weir::error::Error>(())
/// ```
pub fn register_function(
    name: &str,
    parameters: &[SqlType],
    result: SqlType,
    kernel: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<()> {
    if quote_name(name) != name || parameters.is_empty() {
        let message = format!("function \"{name}\" needs a parameter, and a name that takes no quotes");
        return Err(Error::new(SqlState::INVALID_FUNCTION_DEFINITION, message));
    }
    if is_builtin(name) { Err(taken(name)) } else { registered::add(name, parameters, result, kernel) }
}

fn taken(name: &str) -> Error {
    Error::new(SqlState::DUPLICATE_FUNCTION, format!("function \"{name}\" is built in"))
        .with_hint("Choose another name.")
}

pub fn define(statement: &CreateFunction, namespace: &Namespace, id: RelationId) -> Result<Definition> {
    let CreateFunction { name, signature, result, body, .. } = statement;
    if is_builtin(&name.name) || !functions::overloads(&name.name).is_empty() {
        return Err(taken(&name.name).at(name.span));
    }
    if signature.parameters.len() > PARAMETERS_MAX {
        let message = format!("functions cannot have more than {PARAMETERS_MAX} arguments");
        return Err(Error::new(SqlState::TOO_MANY_ARGUMENTS, message));
    }
    let mut seen = HashSet::new();
    if let Some(twice) = signature.parameters.iter().filter_map(|(name, _)| name.as_ref()).find(|it| !seen.insert(*it))
    {
        let message = format!("parameter name \"{twice}\" used more than once");
        return Err(Error::new(SqlState::INVALID_FUNCTION_DEFINITION, message));
    }
    let resolver = namespace.resolver();
    check_body(signature, body, result, &resolver, namespace.zone)?;
    let (bindings, place) = (resolver.into_bindings(), (namespace.place(name)?.0, signature.key()));
    let query = Query {
        text: body.clone(),
        zone: namespace.zone,
        bindings,
        signature: Some(signature.clone()),
        consumer: None,
    };
    let columns = vec![StoredColumn::plain(Column::new(&name.name, result.clone()))];
    Ok(Definition::new(id, place, columns, Options::default(), Kind::View(query)))
}

/// `new` as the next revision of `old`. Whatever calls that must be able to go on.
pub fn replacement(mut new: Definition, old: &Definition) -> Result<Definition> {
    let parameters = |function: &Definition| function.signature().map(|it| it.parameters.clone()).unwrap_or_default();
    let renamed = parameters(old)
        .into_iter()
        .zip(parameters(&new))
        .find_map(|(was, is)| was.0.filter(|it| Some(it) != is.0.as_ref()));
    let message = match renamed {
        _ if old.plain_columns() != new.plain_columns() => "cannot change return type of existing function".to_owned(),
        Some(name) => format!("cannot change name of input parameter \"{name}\""),
        None => {
            new.revision = old.revision + 1;
            return Ok(new);
        }
    };
    Err(Error::new(SqlState::INVALID_FUNCTION_DEFINITION, message)
        .with_hint(format!("Use DROP FUNCTION {} first.", old.full_name())))
}

/// Checks that `view`, which calls a function that has been replaced in `namespace`, still has its columns' types.
pub fn check_caller(view: &Definition, namespace: &Namespace) -> Result<()> {
    let Some(query) = view.query().filter(|query| query.signature.is_none()) else { return Ok(()) };
    let (was, is) = (view.plain_columns(), namespace.bind_stored(query)?.columns);
    let Some((was, is)) = was.iter().zip(&is).find(|(was, is)| was.sql_type != is.sql_type) else { return Ok(()) };
    let (column, kind) = (&was.name, view.object_kind());
    let message = format!("column \"{column}\" of {kind} \"{}\" would change its type", view.name);
    Err(Error::new(SqlState::INVALID_FUNCTION_DEFINITION, message)
        .with_detail(format!("It is {}, and would be {}.", was.sql_type, is.sql_type))
        .with_hint("A numeric result has the scale of the function's body. Round or cast it to the one that it had."))
}

/// `name` is the function's own, with its schema if it needs one, and `body` its query.
pub fn create_statement(function: &Definition, signature: &Signature, name: &str, body: &str) -> String {
    let parameter = |(name, sql_type): &(Option<String>, SqlType)| match name {
        Some(name) => format!("{} {sql_type}", quote_name(name)),
        None => sql_type.to_string(),
    };
    let parameters = Vec::from_iter(signature.parameters.iter().map(parameter)).join(", ");
    let (result, strict) = (&function.columns[0].column.sql_type, if signature.is_strict { " STRICT" } else { "" });
    format!("CREATE FUNCTION {name}({parameters}) RETURNS {result} LANGUAGE SQL{strict}\nBEGIN ATOMIC {body}; END")
}

impl Namespace {
    /// Those that a call can mean. Of two with the same parameters, one that is earlier on the path hides the other.
    pub fn functions(&self, schema: Option<&str>, name: &str) -> Vec<Arc<Definition>> {
        let rank = |function: &Definition| self.searched(schema).position(|schema| schema == function.schema);
        let mut found = Vec::from_iter(self.catalog.functions(name).filter(|it| rank(it).is_some()).cloned());
        found.sort_by_key(|function| (function.name.clone(), rank(function)));
        found.dedup_by(|a, b| a.name == b.name);
        found
    }

    /// The one that DROP or SHOW CREATE names.
    pub fn function(&self, FunctionName { name, types }: &FunctionName) -> Result<Arc<Definition>> {
        name.schema.as_deref().map_or(Ok(()), |schema| self.actor().check_schema(schema))?;
        let key = types.as_ref().map(|types| function_key(&name.name, types.iter()));
        let mut found = self.functions(name.schema.as_deref(), &name.name);
        found.retain(|function| key.as_ref().is_none_or(|key| *key == function.name));
        let error = match found.pop() {
            Some(function) if found.is_empty() => return Ok(function),
            Some(_) => {
                Error::new(SqlState::AMBIGUOUS_FUNCTION, format!("function name \"{}\" is not unique", name.name))
                    .with_hint("Specify the argument list to select the function unambiguously.")
            }
            None => {
                let message = format!("function {} does not exist", key.as_ref().unwrap_or(&name.name));
                Error::new(SqlState::UNDEFINED_FUNCTION, message)
            }
        };
        Err(error.at(name.span))
    }
}
