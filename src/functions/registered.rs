//! The Rust functions of a program that embeds the crate.
//!
//! They are overloads like any other, which plans name. They are never removed, so they are leaked to live as long as the
//! built-in ones do. Their kernels are not trusted: a panic or a wrong result is an error for the rows that cause it.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use arrow::array::ArrayRef;
use parking_lot::RwLock;

use super::{Call, Overload, Parameter};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

static REGISTERED: RwLock<BTreeMap<&'static str, &'static [Overload]>> = RwLock::new(BTreeMap::new());

/// What a stored plan calls in the place of a function that this process lacks, with that function's name. The plan
/// can then be opened, and only what needs the function fails.
pub static MISSING: LazyLock<Overload> = LazyLock::new(|| {
    Overload::new("missing function", [SqlType::Text], SqlType::Text, |call| {
        let message = format!("function {} is not registered", call.constant::<&str>(0).unwrap_or_default());
        Err(Error::new(SqlState::UNDEFINED_FUNCTION, message)
            .with_hint("It comes from another program that embeds Weir, or from a later release."))
    })
});

pub(super) fn overloads(name: &str) -> &'static [Overload] {
    REGISTERED.read().get(name).copied().unwrap_or_default()
}

pub fn add(
    name: &str,
    parameters: &[SqlType],
    result: SqlType,
    kernel: impl Fn(&[ArrayRef]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> Result<()> {
    let mut registered = REGISTERED.write();
    let (known, parameters) = (registered.get(name), Vec::from_iter(parameters.iter().cloned().map(Parameter::Exact)));
    let mut overloads = known.map(|known| known.to_vec()).unwrap_or_default();
    if overloads.iter().any(|overload| overload.parameters == parameters) {
        let message = format!("function \"{name}\" already exists with same argument types");
        return Err(Error::new(SqlState::DUPLICATE_FUNCTION, message));
    }
    let name: &'static str = name.to_owned().leak();
    overloads.push(Overload::new(name, parameters, result, move |call| checked(name, call, &kernel)));
    registered.insert(name, overloads.leak());
    Ok(())
}

fn checked(name: &str, call: &Call<'_>, kernel: &dyn Fn(&[ArrayRef]) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let arguments = call.arguments.iter().map(|argument| argument.expand(call.rows)).collect::<Result<Vec<_>>>()?;
    let fault = |what: String| Error::new(SqlState::EXTERNAL_ROUTINE_EXCEPTION, format!("function {name} {what}"));
    let values = catch_unwind(AssertUnwindSafe(|| kernel(&arguments))).map_err(|_| fault("panicked".into()))??;
    match (values.len(), values.data_type(), call.result.arrow()) {
        (_, found, wanted) if *found != wanted => Err(fault(format!("returned {found} in the place of {wanted}"))),
        (found, ..) if found != call.rows => Err(fault(format!("returned {found} values for {} rows", call.rows))),
        _ => Ok(values),
    }
}
