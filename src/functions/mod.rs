//! PostgreSQL's functions and operators, as one table of [`Overload`]s.
//!
//! The binder [resolves](resolve) a name to an overload, and DataFusion calls it as a [`Function`]. A view
//! and an ordinary SELECT therefore run the same kernels.

pub mod aggregates;
pub mod allowance;
pub mod array;
pub mod call;
pub mod cast;
pub mod catalog;
pub mod comparison;
pub mod datetime;
mod float;
mod function;
pub mod identifier;
mod integer;
pub mod interval;
pub mod json;
pub mod lazy;
pub mod numeric;
pub mod order;
pub mod overload;
pub mod packed;
pub mod pattern;
mod picture;
pub mod privileges;
pub mod registered;
pub mod resolve;
pub mod rows;
pub mod series;
pub mod system;
mod text;

use std::collections::HashMap;
use std::sync::LazyLock;

pub use function::Function;
pub use overload::{Argument, Call, Environment, Overload, Parameter, Returns};

static OVERLOADS: LazyLock<HashMap<&'static str, Vec<Overload>>> = LazyLock::new(|| {
    let all = [
        aggregates::overloads(),
        array::overloads(),
        catalog::overloads(),
        comparison::overloads(),
        datetime::overloads(),
        float::overloads(),
        identifier::overloads(),
        integer::overloads(),
        interval::overloads(),
        json::overloads(),
        numeric::overloads(),
        packed::overloads(),
        pattern::overloads(),
        picture::overloads(),
        privileges::overloads().collect(),
        series::overloads(),
        system::overloads(),
        text::overloads(),
    ];
    let mut by_name = HashMap::<_, Vec<_>>::new();
    for overload in all.into_iter().flatten() {
        by_name.entry(overload.name).or_default().push(overload);
    }
    by_name
});

/// Every form of a function or operator; none, if there is no such name.
pub fn overloads(name: &str) -> &'static [Overload] {
    OVERLOADS.get(name).map_or_else(|| registered::overloads(name), Vec::as_slice)
}

pub fn is_builtin(name: &str) -> bool {
    OVERLOADS.contains_key(name)
}

pub fn names() -> impl Iterator<Item = &'static str> {
    OVERLOADS.keys().copied()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_name_and_parameters_identify_an_overload() {
        for overloads in super::names().map(super::overloads) {
            for (index, overload) in overloads.iter().enumerate() {
                assert!(overloads[..index].iter().all(|other| other.parameters != overload.parameters), "{overload:?}");
            }
        }
    }
}
