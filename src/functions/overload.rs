//! One typed form of a function or operator: a table entry and a kernel.
//!
//! ```text
//! Overload::new("+", [Date, Integer], Date, |call| call.map(|(date, days): (i32, i32)| add_days(date, days)))
//! ```
//!
//! The binder picks an overload and casts the arguments to its parameters, so a kernel sees only the
//! layouts [`SqlType::arrow`] of what it declared, and returns that of its result. A prefix operator is
//! an overload with one parameter; `extract(unit FROM x)` is `extract(text, x)`; `x AT TIME ZONE z` is
//! `timezone(z, x)`; `x[i]` is `[](x, i)`.

use std::fmt;
use std::sync::Arc;

use arrow::array::ArrayRef;
use datafusion::logical_expr::Volatility;
use serde::{Deserialize, Serialize};

pub use super::call::{Argument, Call, Environment};
use crate::data::SqlType;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Parameter {
    Exact(SqlType),
    /// A numeric of any precision and scale, which the kernel reads from the array's type.
    Numeric,
    /// Any value, as it is. An untyped literal is text.
    Any,
    /// The type that all of a call's `Element`s, and the elements of its `Array`s, have in common.
    Element,
    Array,
}

impl From<SqlType> for Parameter {
    fn from(sql_type: SqlType) -> Self {
        Self::Exact(sql_type)
    }
}

#[derive(Clone, Debug)]
pub enum Returns {
    Exact(SqlType),
    /// Worked out from the types of the arguments.
    Derived(fn(&[SqlType]) -> SqlType),
    /// Worked out from the first argument's type and the second argument, if that is an integer constant.
    Scaled(fn(&SqlType, Option<i32>) -> SqlType),
}

impl From<SqlType> for Returns {
    fn from(sql_type: SqlType) -> Self {
        Self::Exact(sql_type)
    }
}

type Kernel = Arc<dyn Fn(&Call<'_>) -> Result<ArrayRef> + Send + Sync>;

#[derive(Clone)]
pub struct Overload {
    /// The SQL name or the operator's symbol. Stored plans hold it and the parameters, so their meaning is fixed.
    pub name: &'static str,
    pub parameters: Vec<Parameter>,
    pub returns: Returns,
    /// The last parameter stands for one or more arguments.
    pub variadic: bool,
    pub zoned: bool,
    pub volatility: Volatility,
    pub kernel: Kernel,
}

impl Overload {
    /// The kernel returns [`Call::rows`] values, and deals with NULLs itself, as [`Call::map`] does.
    pub fn new(
        name: &'static str,
        parameters: impl IntoIterator<Item = impl Into<Parameter>>,
        returns: impl Into<Returns>,
        kernel: impl Fn(&Call<'_>) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self {
            name,
            parameters: parameters.into_iter().map(Into::into).collect(),
            returns: returns.into(),
            variadic: false,
            zoned: false,
            volatility: Volatility::Immutable,
            kernel: Arc::new(kernel),
        }
    }

    pub fn nullary(
        name: &'static str,
        returns: SqlType,
        kernel: impl Fn(&Call<'_>) -> Result<ArrayRef> + Send + Sync + 'static,
    ) -> Self {
        Self::new(name, Vec::<Parameter>::new(), returns, kernel)
    }

    /// The kernel reads [`Call::zone`], which the binder fixes in the expression.
    pub fn zoned(self) -> Self {
        Self { zoned: true, ..self }
    }

    pub fn variadic(self) -> Self {
        Self { variadic: true, ..self }
    }

    /// The kernel reads [`Call::environment`], so its result holds for one statement only.
    pub fn stable(self) -> Self {
        Self { volatility: Volatility::Stable, ..self }
    }

    /// The result may differ from row to row, whatever the arguments.
    pub fn volatile(self) -> Self {
        Self { volatility: Volatility::Volatile, ..self }
    }

    pub fn takes(&self, arguments: usize) -> bool {
        arguments == self.parameters.len() || (self.variadic && arguments > self.parameters.len())
    }

    /// The parameter for argument `index` of a call that this overload [takes](Self::takes).
    pub fn parameter(&self, index: usize) -> &Parameter {
        &self.parameters[index.min(self.parameters.len() - 1)]
    }
}

impl fmt::Debug for Overload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.name, self.parameters)
    }
}
