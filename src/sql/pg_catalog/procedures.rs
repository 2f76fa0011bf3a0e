//! Functions as `pg_proc` lists them. The built-in ones keep their OIDs within a release.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use datafusion::logical_expr::Volatility;

use super::PG_CATALOG;
use super::types::{self, ANY, ANY_ARRAY, ANY_ELEMENT, oid_of};
use crate::catalog::{Definition, Signature};
use crate::data::SqlType;
use crate::functions::identifier::quoted;
use crate::functions::{self, Overload, Parameter, Returns, packed};

const FIRST_OID: i32 = 5000;

pub struct Procedure {
    pub oid: i32,
    pub name: String,
    /// The OID of each one's type.
    pub parameters: Vec<i32>,
    pub result: i32,
    pub volatility: char,
    /// If it is from CREATE FUNCTION.
    pub definition: Option<Arc<Definition>>,
}

/// The scalar functions, and the types' converters, in order of name and of OID.
pub static BUILTIN: LazyLock<Vec<Procedure>> = LazyLock::new(|| {
    let is_callable = |name: &&str| {
        name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_')) && !packed::NAMES.contains(name)
    };
    let overloads = functions::names().filter(is_callable).flat_map(functions::overloads);
    let converters = types::all().flat_map(|it| ["in", "out", "recv", "send"].map(|direction| it.converter(direction)));
    let by_key =
        BTreeMap::from_iter(overloads.map(of_overload).chain(converters.map(|name| ((name, vec![ANY]), (ANY, 'i')))));
    let procedure = |(oid, ((name, parameters), (result, volatility)))| Procedure {
        oid,
        name,
        parameters,
        result,
        volatility,
        definition: None,
    };
    (FIRST_OID..).zip(by_key).map(procedure).collect()
});

fn of_overload(overload: &Overload) -> ((String, Vec<i32>), (i32, char)) {
    let parameters = overload.parameters.iter().map(|parameter| match parameter {
        Parameter::Exact(sql_type) => oid_of(sql_type),
        Parameter::Numeric => oid_of(&SqlType::BARE_NUMERIC),
        Parameter::Any => ANY,
        Parameter::Element => ANY_ELEMENT,
        Parameter::Array => ANY_ARRAY,
    });
    let result = if let Returns::Exact(sql_type) = &overload.returns { oid_of(sql_type) } else { ANY };
    let volatility = match overload.volatility {
        Volatility::Immutable => 'i',
        Volatility::Stable => 's',
        Volatility::Volatile => 'v',
    };
    ((overload.name.to_owned(), parameters.collect()), (result, volatility))
}

pub fn builtin(oid: i32) -> Option<&'static Procedure> {
    BUILTIN.get(usize::try_from(oid.checked_sub(FIRST_OID)?).ok()?)
}

pub fn builtins_named(name: &str) -> &'static [Procedure] {
    &BUILTIN[BUILTIN.partition_point(|it| *it.name < *name)..BUILTIN.partition_point(|it| *it.name <= *name)]
}

impl Procedure {
    /// A call is replaced by the body, so no volatility is declared, and it has PostgreSQL's default.
    pub fn defined(oid: i32, definition: &Arc<Definition>, signature: &Signature) -> Self {
        Self {
            oid,
            name: signature.name.clone(),
            parameters: signature.parameters.iter().map(|(_, sql_type)| oid_of(sql_type)).collect(),
            result: oid_of(&definition.columns[0].column.sql_type),
            volatility: 'v',
            definition: Some(definition.clone()),
        }
    }

    pub fn schema(&self) -> &str {
        self.definition.as_ref().map_or(PG_CATALOG, |it| &it.schema)
    }

    pub fn signature(&self) -> Option<&Signature> {
        self.definition.as_ref()?.signature()
    }

    /// Empty for a parameter that has none, and `None` if none has one.
    pub fn parameter_names(&self) -> Option<Vec<&str>> {
        let names = Vec::from_iter(self.signature()?.parameters.iter().map(|(name, _)| name.as_deref().unwrap_or("")));
        names.iter().any(|name| !name.is_empty()).then_some(names)
    }

    pub fn parameter_types(&self) -> Vec<String> {
        self.parameters.iter().filter_map(|oid| Some(types::get(*oid)?.format(None))).collect()
    }

    /// As CREATE FUNCTION has them.
    pub fn parameter_list(&self) -> String {
        let mut parameters = self.parameter_types();
        let named = parameters.iter_mut().zip(self.parameter_names().unwrap_or_default());
        named.filter(|(_, name)| !name.is_empty()).for_each(|(text, name)| *text = format!("{} {text}", quoted(name)));
        parameters.join(", ")
    }
}
