//! An overload as DataFusion calls it: the one scalar function that it sees.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{new_empty_array, new_null_array};
use arrow::datatypes::DataType;
use datafusion::common::ScalarValue;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::{Argument, Call, Environment, Overload, allowance};
use crate::data::{SqlType, Zone};
use crate::error::Result;

/// An overload with its result type and zone fixed.
#[derive(Clone, Debug)]
pub struct Function {
    pub overload: &'static Overload,
    pub result: SqlType,
    /// UTC if the result does not depend on it, so that such functions are equal in every session.
    pub zone: Zone,
    /// DataFusion's optimizer tries functions on NULLs of no type, which these give one to.
    argument_types: Vec<SqlType>,
    environment: Option<Arc<Environment>>,
    signature: Signature,
}

impl Function {
    pub fn new(overload: &'static Overload, result: SqlType, zone: Zone) -> Self {
        let zone = if overload.zoned { zone } else { Zone::UTC };
        let signature = if overload.parameters.is_empty() { Signature::nullary } else { Signature::variadic_any };
        Self {
            overload,
            result,
            zone,
            argument_types: Vec::new(),
            environment: None,
            signature: signature(overload.volatility),
        }
    }

    /// The function that `expr` calls, and its arguments.
    pub fn of(expr: &Expr) -> Option<(&Self, &[Expr])> {
        let Expr::ScalarFunction(call) = expr else { return None };
        Some((call.func.inner().downcast_ref()?, &call.args))
    }

    /// For a call that DataFusion's optimizer may see.
    pub fn taking(self, argument_types: Vec<SqlType>) -> Self {
        Self { argument_types, ..self }
    }

    /// Empty, unless the binder made the call.
    pub fn argument_types(&self) -> &[SqlType] {
        &self.argument_types
    }

    pub fn in_environment(self, environment: Option<Arc<Environment>>) -> Self {
        Self { environment, ..self }
    }

    /// Whether constant arguments give a constant result.
    pub fn can_fold(&self) -> bool {
        match self.overload.volatility {
            // A long series is never built: it is counted out as it is read.
            _ if self.overload.name == super::series::SERIES => false,
            Volatility::Immutable => true,
            Volatility::Stable => self.environment.is_some(),
            Volatility::Volatile => false,
        }
    }

    pub fn call(self, arguments: Vec<Expr>) -> Expr {
        Expr::ScalarFunction(datafusion::logical_expr::expr::ScalarFunction::new_udf(self.into_udf(), arguments))
    }

    pub fn into_udf(self) -> Arc<ScalarUDF> {
        Arc::new(ScalarUDF::new_from_impl(self))
    }

    pub fn evaluate(&self, values: Vec<ColumnarValue>, rows: usize) -> Result<ColumnarValue> {
        // A constant that fails, fails only for a row.
        if rows == 0 {
            return Ok(ColumnarValue::Array(new_empty_array(&self.result.arrow())));
        }
        let mut arguments = values.into_iter().map(Argument::try_from).collect::<Result<Vec<_>>>()?;
        for (argument, sql_type) in arguments.iter_mut().zip(&self.argument_types) {
            if argument.array.data_type().is_null() {
                argument.array = new_null_array(&sql_type.arrow(), argument.array.len());
            }
        }
        let constant =
            self.overload.volatility != Volatility::Volatile && arguments.iter().all(|argument| argument.constant);
        let array = (self.overload.kernel)(&Call {
            arguments: &arguments,
            rows: if constant { 1 } else { rows },
            result: &self.result,
            zone: self.zone,
            environment: self.environment.as_deref(),
        })?;
        debug_assert_eq!(array.data_type(), &self.result.arrow(), "{:?}", self.overload);
        Ok(if constant { ScalarValue::try_from_array(&array, 0)?.into() } else { allowance::count(array)?.into() })
    }

    fn identity(&self) -> (*const Overload, &SqlType, Zone) {
        (self.overload, &self.result, self.zone)
    }
}

impl TryFrom<ColumnarValue> for Argument {
    type Error = crate::error::Error;

    fn try_from(value: ColumnarValue) -> Result<Self> {
        Ok(match value {
            ColumnarValue::Array(array) => Self { array, constant: false },
            ColumnarValue::Scalar(value) => Self { array: value.to_array()?, constant: true },
        })
    }
}

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Function {}

impl Hash for Function {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.overload.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType, DataFusionError> {
        Ok(self.result.arrow())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue, DataFusionError> {
        Ok(self.evaluate(call.args, call.number_rows)?)
    }
}
