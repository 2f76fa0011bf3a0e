//! The arguments of the aggregates that are [synopses](Synopsis).

use super::binder::{Binder, refuse};
use super::call::Written;
use super::expression::multidimensional;
use super::typed::{Typed, no_match};
use crate::data::SqlType;
use crate::error::{Error, Result};
use crate::functions::aggregates::{Function, Synopsis};
use crate::functions::cast::{self, Context};

pub fn named(name: &str) -> Option<Synopsis> {
    if let Some(Function::Synopsis(synopsis)) = Function::named(name) { Some(synopsis) } else { None }
}

/// A frame has a state of its own, and a sketch for each row would be larger than the rows.
pub fn refuse_over(name: &str) -> Result<()> {
    let hint = "Group by the windows of HOP or TUMBLE, or use an exact aggregate.";
    named(name).map_or(Ok(()), |_| Err(Error::unsupported(format!("{name} as a window function"), hint)))
}

impl Binder<'_> {
    /// The value, then the key to pack it behind if there is one, and then the constant if there is one.
    pub fn synopsis_arguments(&mut self, synopsis: Synopsis, call: &Written<'_>) -> Result<Vec<Typed>> {
        let name = call.name.as_str();
        let is_ordered_set = matches!((synopsis, call.within_group), (Synopsis::Percentile(_), [_]));
        refuse(&[
            (call.distinct, &format!("DISTINCT in {name}")),
            (!call.order_by.is_empty(), &format!("ORDER BY in {name}")),
            (!call.within_group.is_empty() && !is_ordered_set, &format!("this WITHIN GROUP of {name}")),
            (call.within_group.iter().any(|key| key.options.asc == Some(false)), &format!("DESC in {name}")),
        ])?;
        let arguments =
            self.exprs(call.within_group.iter().map(|key| &key.expr).chain(call.arguments.iter().copied()))?;
        let mismatch = || no_match(name, &arguments, false, false);
        let mut convert = |value: &Typed, to: &SqlType| match value.known_type() {
            Some(from) if cast::context(from, to) != Some(Context::Implicit) => Err(mismatch()),
            _ => self.convert(value.clone(), to),
        };
        let (value, id, constant) = match (synopsis, &arguments[..]) {
            (Synopsis::CountDistinct | Synopsis::CountMin, [value]) => {
                value.check_comparable(false)?;
                refuse(&[(value.holds_jsonb() && value.sql_type != SqlType::Jsonb, &format!("{name} of jsonb[]"))])?;
                return Ok(vec![self.settle(value.clone())?]);
            }
            (Synopsis::Percentile(_), [value, fractions]) => {
                let many = matches!(fractions.sql_type, SqlType::Array(_));
                let wanted = if many { SqlType::Array(Box::new(SqlType::Double)) } else { SqlType::Double };
                return Ok(vec![convert(value, &SqlType::Double)?, fixed(name, convert(fractions, &wanted)?)?]);
            }
            (Synopsis::TopK(_) | Synopsis::Sample(_), [value, size]) => (value, None, convert(size, &SqlType::BigInt)?),
            (Synopsis::Sample(_), [value, size, id]) => (value, Some(id), convert(size, &SqlType::BigInt)?),
            _ => return Err(mismatch()),
        };
        let mut value = self.settle(value.clone())?;
        if matches!(value.sql_type, SqlType::Array(_)) {
            return Err(multidimensional());
        }
        if id.is_none() {
            value.check_comparable(false)?;
            if value.has_spellings() {
                return Err(Error::unsupported(format!("{name} of {}", value.sql_type), "Cast the values to text."));
            }
            value.expr = value.clone().sort_key();
        }
        let key = self.copy(id.unwrap_or(&value))?;
        Ok(vec![value, self.settle(key)?, fixed(name, constant)?])
    }
}

fn fixed(name: &str, constant: Typed) -> Result<Typed> {
    if constant.expr.any_column_refs() || constant.expr.contains_outer() || constant.expr.is_volatile() {
        return Err(Error::unsupported(format!("{name} with a second argument that varies"), "Use a constant."));
    }
    Ok(constant)
}
