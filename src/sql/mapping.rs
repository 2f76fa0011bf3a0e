//! Projections and filters, one on top of another, folded into one filter and one projection.

use arrow::datatypes::DataType;
use datafusion::common::DFSchema;
use datafusion::logical_expr::{Expr, ExprSchemable};

use crate::error::Result;
use crate::plan::Scalar;

/// Folding can double an expression at each level, so past this size the levels stay apart.
const FOLDED_NODES_MAX: usize = 2_000;

/// Over the columns of some source.
#[derive(Clone)]
pub struct Mapping {
    pub conditions: Vec<Scalar>,
    pub outputs: Vec<Scalar>,
}

impl Mapping {
    pub fn identity(columns: std::ops::Range<usize>) -> Self {
        Self { conditions: Vec::new(), outputs: columns.map(Scalar::Column).collect() }
    }

    pub fn projection<'a>(exprs: impl IntoIterator<Item = &'a Expr>, input: &DFSchema) -> Result<Self> {
        let outputs = exprs.into_iter().map(|expr| scalar(expr, input)).collect::<Result<_>>()?;
        Ok(Self { conditions: Vec::new(), outputs })
    }

    pub fn filter(predicate: &Expr, input: &DFSchema) -> Result<Self> {
        Ok(Self { conditions: scalar(predicate, input)?.conjuncts(), ..Self::identity(0..input.fields().len()) })
    }

    pub fn scalars(&self) -> impl Iterator<Item = &Scalar> {
        self.conditions.iter().chain(&self.outputs)
    }

    /// The columns that it reads, in order.
    pub fn columns(&self) -> Vec<usize> {
        Scalar::columns_in(self.scalars())
    }

    /// The same with column `i` replaced by `columns[i]`.
    pub fn substitute(&self, columns: &[Scalar]) -> Self {
        let substitute = |scalars: &[Scalar]| scalars.iter().map(|scalar| scalar.substitute(columns)).collect();
        Self { conditions: substitute(&self.conditions), outputs: substitute(&self.outputs) }
    }

    /// The same over a source that has only the columns `kept`.
    pub fn renumbered(&self, kept: &[usize]) -> Self {
        let mut columns = vec![Scalar::Column(0); kept.iter().max().map_or(0, |last| last + 1)];
        kept.iter().enumerate().for_each(|(new, old)| columns[*old] = Scalar::Column(new));
        self.substitute(&columns)
    }

    /// `next` applied to this one's outputs, and to `parameters` after them, unless that would repeat too much.
    pub fn then(&self, next: &Self, parameters: &[Scalar]) -> Option<Self> {
        let columns = [&self.outputs, parameters].concat();
        let mut uses = vec![0usize; columns.len()];
        next.scalars().for_each(|scalar| scalar.for_each_column(&mut |column| uses[column] += 1));
        let mut repeated = columns.iter().zip(&uses).filter(|(_, uses)| **uses > 1);
        let added_nodes =
            repeated.try_fold(0, |nodes, (it, uses)| it.is_immutable().then(|| nodes + (it.size() - 1) * (uses - 1)));
        added_nodes.filter(|nodes| *nodes <= FOLDED_NODES_MAX)?;
        let Self { conditions, outputs } = next.substitute(&columns);
        Some(Self { conditions: [self.conditions.clone(), conditions].concat(), outputs })
    }
}

/// Parameters are columns after those of `input`.
pub fn scalar(expr: &Expr, input: &DFSchema) -> Result<Scalar> {
    Scalar::from_expr_with(expr, &mut |leaf| {
        let parameter = if let Expr::Placeholder(it) = leaf { it.id[1..].parse::<usize>().ok() } else { None };
        match (parameter, leaf) {
            (Some(number), _) => Ok(input.fields().len() + number - 1),
            (_, Expr::Column(column)) => Ok(input.index_of_column(column)?),
            // DataFusion numbers rows without a sign. Our operators make them bigints in the first place.
            (_, Expr::Cast(cast))
                if cast.expr.get_type(input)? == DataType::UInt64 && cast.expr.try_as_col().is_some() =>
            {
                Ok(input.index_of_column(cast.expr.try_as_col().expect("just checked"))?)
            }
            // This words the refusal.
            _ => Scalar::from_expr(leaf, input).map(|_| 0),
        }
    })
}
