//! VALUES, and functions that return sets.
//!
//! A step's output is held in memory, so a view makes a series as an array too, and has the same limit on its length.

use datafusion::logical_expr::{self, Expr};

use super::{Lowering, Source, Tree, columns_of};
use crate::catalog::{TimeTrait, Traits};
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result};
use crate::functions::{self, Function, series::SERIES};
use crate::plan::Scalar;
use crate::sql::mapping::Mapping;
use crate::sql::query::Counting;

impl Lowering<'_> {
    pub fn values(values: &logical_expr::Values) -> Result<Tree> {
        let columns = columns_of(&values.schema)?;
        let row = |cells: &Vec<Expr>| {
            let mapping = Mapping::projection(cells, &datafusion::common::DFSchema::empty())?;
            Ok(Tree::new(Source::OneRow, Vec::new(), Traits::default()).then(mapping, columns.clone())?.mapping.outputs)
        };
        let rows = values.values.iter().map(row).collect::<Result<_>>()?;
        let traits = Traits { append_only: true, keys: Vec::new(), times: vec![TimeTrait::default(); columns.len()] };
        Ok(Tree::new(Source::Values(rows), columns, traits))
    }

    /// The binder puts the arrays last, though a correlated subquery's keys may follow them.
    pub fn unnest(&mut self, unnest: &logical_expr::Unnest) -> Result<Tree> {
        let (input, columns) = (self.tree(&unnest.input)?, columns_of(&unnest.schema)?);
        let arrays: Vec<usize> = unnest.list_type_columns.iter().map(|(index, _)| *index).collect();
        let order: Vec<usize> = (0..columns.len()).filter(|it| !arrays.contains(it)).chain(arrays.clone()).collect();
        let mapping = |columns: &[usize]| Mapping {
            conditions: Vec::new(),
            outputs: columns.iter().map(|column| Scalar::Column(*column)).collect(),
        };
        let mut back = Vec::from_iter(0..order.len());
        back.sort_by_key(|place| order[*place]);
        let ordered = order.iter().map(|column| input.columns[*column].clone()).collect();
        let padded = unnest.options.null_handling != datafusion::common::NullHandling::Drop;
        expanded(input.then(mapping(&order), ordered)?, arrays.len(), padded).then(mapping(&back), columns)
    }

    pub fn counting(&mut self, counting: &Counting) -> Result<Tree> {
        let (input, schema) = (self.tree(&counting.input)?, counting.input.schema());
        let mut outputs: Vec<Expr> = schema.columns().into_iter().map(Expr::Column).collect();
        let bounds = outputs.split_off(outputs.len() - 3);
        let parameters = vec![SqlType::BigInt.into(); 3];
        let overload = functions::overloads(SERIES).iter().find(|overload| overload.parameters == parameters);
        let (overload, array) =
            (overload.ok_or_else(|| Error::internal("no series counts"))?, SqlType::Array(Box::new(SqlType::BigInt)));
        let columns = input.columns[..outputs.len()].iter().cloned().chain([Column::new("", array.clone())]).collect();
        outputs.push(Function::new(overload, array, Zone::UTC).call(bounds));
        Ok(expanded(input.then(Mapping::projection(&outputs, schema)?, columns)?, 1, false))
    }
}

/// `input` with elements in the place of its last columns, which are `arrays` in number.
fn expanded(input: Tree, arrays: usize, padded: bool) -> Tree {
    let mut columns = input.columns.clone();
    for column in columns.iter_mut().rev().take(arrays) {
        if let SqlType::Array(element) = &column.sql_type {
            *column = Column::new(format!("unnest({})", column.name), (**element).clone());
        }
    }
    let traits = Traits { keys: Vec::new(), ..input.traits() };
    Tree::new(Source::Unnest { input: Box::new(input), arrays, padded }, columns, traits)
}
