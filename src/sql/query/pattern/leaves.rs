//! What DEFINE and MEASURES ask of a match: FIRST, LAST, PREV, aggregates, CLASSIFIER and MATCH_NUMBER.
//!
//! They are bound as any expression is, over columns that each stand for a [`Leaf`]. A name means its value in the
//! last row of its variable. FIRST, LAST and PREV bind their argument, and then point its leaves at another row.

use arrow::datatypes::DataType;
use datafusion::common::{self, DFSchema, ScalarValue};
use datafusion::logical_expr::{Expr, ExprSchemable, when};
use datafusion::sql::sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArguments};
use indexmap::IndexMap;

use super::shape::Variables;
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::plan::{Among, Attribute, Cell, Pick, Variable};
use crate::sql::query::aggregate::{self, ARGUMENTS};
use crate::sql::query::binder::{Binder, Clause, named, null, refuse, syntax};
use crate::sql::query::call::Written;
use crate::sql::query::conjuncts::replace_leaves;
use crate::sql::query::scope::{Field, missing_table};
use crate::sql::query::ties::in_sequence;
use crate::sql::query::typed::{Typed, no_match};
use crate::sql::types::{builtin_name, fold_name};

const FIRST_OR_LAST: &str = "FIRST or LAST";
const PREV: &str = "PREV";
const OFFSET_MAX: i32 = 1_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Leaf {
    Cell(Cell),
    /// One of the block's aggregates.
    Total {
        index: usize,
        is_final: bool,
    },
    MatchNumber,
}

/// Each leaf, with its type. The column that stands for it is named by its number.
#[derive(Clone, Debug, Default)]
pub struct Leaves {
    known: IndexMap<Leaf, DataType>,
    variables: Vec<String>,
    pub(super) in_define: bool,
}

/// What a bare name means.
pub fn current(variable: Option<Variable>, attribute: Attribute) -> Cell {
    Cell { among: Among { variable, is_final: false }, pick: Pick::Last(0), back: 0, attribute }
}

/// The number of the leaf that `expr` stands for.
pub fn number_of(expr: &Expr) -> Option<usize> {
    expr.try_as_col()?.name.strip_prefix("leaf ")?.parse().ok()
}

fn column_of(number: usize) -> common::Column {
    common::Column::new_unqualified(format!("leaf {number}"))
}

/// The columns of the leaves that have these numbers and types.
pub fn schema_of(leaves: impl Iterator<Item = (usize, DataType)>) -> Result<DFSchema> {
    let field = |(number, data_type)| arrow::datatypes::Field::new(column_of(number).name, data_type, true);
    Ok(DFSchema::from_unqualified_fields(leaves.map(field).collect(), Default::default())?)
}

/// The numbers of the leaves in `exprs`, in order.
pub fn numbers_in<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> std::collections::BTreeSet<usize> {
    let columns = exprs.into_iter().flat_map(Expr::column_refs);
    columns.filter_map(|column| number_of(&Expr::Column(column.clone()))).collect()
}

/// The one variable that some leaves are of. CLASSIFIER() and the order of an aggregate's rows go with any.
pub fn variable_of(leaves: impl Iterator<Item = Leaf>, place: &str) -> Result<Option<Variable>> {
    let mut variables = leaves.filter_map(|leaf| match leaf {
        Leaf::Cell(Cell {
            among: Among { variable: None, .. },
            attribute: Attribute::Classifier | Attribute::Sequence,
            ..
        }) => None,
        Leaf::Cell(cell) => Some(cell.among.variable),
        _ => None,
    });
    let first = variables.next();
    match variables.all(|other| Some(other) == first) {
        true => Ok(first.flatten()),
        false => Err(syntax(format!("the columns in {place} must all be of one pattern variable"))),
    }
}

impl Leaves {
    /// With the names that are in scope: each of `fields` as it is, and under each variable.
    pub fn new(fields: &[Field], variables: &Variables) -> (Self, Vec<Field>) {
        let mut leaves = Self { variables: variables.names().map(str::to_owned).collect(), ..Self::default() };
        let mut scope = Vec::new();
        for variable in [None].into_iter().chain(variables.names().zip(0..).map(Some)) {
            for (index, field) in fields.iter().enumerate().filter(|(_, field)| !field.merged) {
                let cell = current(variable.map(|(_, number)| number), Attribute::Column(index));
                let own_table = field.table.as_deref().filter(|table| variables.names().all(|name| name != *table));
                let table = variable.map(|(name, _)| name).or(own_table);
                let column = column_of(leaves.number(Leaf::Cell(cell), field.sql_type.arrow()));
                let named = Field::new(table, &Column::new(&field.name, field.sql_type.clone()), column);
                scope.push(Field { merged: variable.is_some(), hidden: field.hidden && table.is_some(), ..named });
            }
        }
        (leaves, scope)
    }

    fn number(&mut self, leaf: Leaf, data_type: DataType) -> usize {
        self.known.insert_full(leaf, data_type).0
    }

    pub fn value(&mut self, leaf: Leaf, sql_type: &SqlType) -> Typed {
        Typed::new(Expr::Column(column_of(self.number(leaf, sql_type.arrow()))), sql_type.clone())
    }

    fn get(&self, number: usize) -> (Leaf, DataType) {
        self.known.get_index(number).map(|(leaf, data_type)| (*leaf, data_type.clone())).expect("a leaf is known")
    }

    fn in_expr(&self, expr: &Expr) -> Vec<Leaf> {
        numbers_in([expr]).into_iter().map(|number| self.get(number).0).collect()
    }

    fn changed(&mut self, expr: Expr, change: impl Fn(&mut Leaf) -> Result<()>) -> Result<Expr> {
        replace_leaves(expr, |node| {
            let Some((mut leaf, data_type)) = number_of(node).map(|number| self.get(number)) else { return Ok(None) };
            change(&mut leaf)?;
            Ok(Some(Expr::Column(column_of(self.number(leaf, data_type)))))
        })
    }

    /// A condition as that of `variable`, whose last row is then the one being tested.
    pub fn tested_as(&mut self, variable: Variable, condition: Expr) -> Result<Expr> {
        self.changed(condition, |leaf| match leaf {
            Leaf::Cell(cell) if (cell.among.variable, cell.pick) == (Some(variable), Pick::Last(0)) => {
                cell.among.variable = None;
                Ok(())
            }
            _ => Ok(()),
        })
    }

    /// Those in `exprs`, by their numbers. `place` gives a field its column, and is called in the fields' order.
    pub fn used_by(&self, exprs: &[Expr], mut place: impl FnMut(usize) -> usize) -> Vec<(usize, Leaf, DataType)> {
        let mut used = Vec::from_iter(numbers_in(exprs).into_iter().map(|it| (it, self.get(it).0, self.get(it).1)));
        let mut fields = Vec::from_iter(used.iter_mut().filter_map(|(_, leaf, _)| match leaf {
            Leaf::Cell(Cell { attribute: Attribute::Column(field), .. }) => Some(field),
            _ => None,
        }));
        fields.sort();
        fields.into_iter().for_each(|field| *field = place(*field));
        used
    }
}

impl Binder<'_> {
    pub(super) fn leaves(&mut self) -> &mut Leaves {
        self.block().pattern.get_or_insert_default()
    }

    /// The value of a call that means something else within MATCH_RECOGNIZE, if this is one.
    pub fn pattern_call(&mut self, function: &ast::Function) -> Result<Option<Typed>> {
        if self.block().pattern.is_none() {
            return Ok(None);
        }
        if let [mark, keyword, _] = &fold_name(&function.name)[..]
            && mark.is_empty()
        {
            let plain = ast::Function { name: ast::ObjectName(function.name.0[2..].to_vec()), ..function.clone() };
            return self.with_semantics(&plain, keyword == "final").map(Some);
        }
        let name = builtin_name(&function.name);
        let in_define = self.leaves().in_define;
        let (leaf, sql_type) = match name.as_str() {
            "first" | "last" | "prev" => return self.navigation(&plain_call(name, function)?).map(Some),
            "grouping" => {
                return Err(Error::new(SqlState::GROUPING_ERROR, "GROUPING is not allowed in MATCH_RECOGNIZE"));
            }
            "next" => return Err(Error::unsupported("NEXT", "Test the next row's variable with PREV instead.")),
            "classifier" | "match_number" if in_define => {
                let what = format!("{}() in DEFINE", name.to_uppercase());
                return Err(Error::unsupported(what, "Use it in MEASURES."));
            }
            "classifier" => (Leaf::Cell(current(None, Attribute::Classifier)), SqlType::Text),
            "match_number" if self.block().clause.aggregates => (Leaf::MatchNumber, SqlType::BigInt),
            "match_number" => {
                return Err(syntax(format!("MATCH_NUMBER() is not allowed in {}", self.block().clause.name)));
            }
            "count" => return self.count_of_variable(function),
            _ => return Ok(None),
        };
        let call = plain_call(name, function)?;
        if !call.arguments.is_empty() {
            return Err(no_match(&call.name, &self.exprs(call.arguments)?, false, false));
        }
        Ok(Some(self.leaves().value(leaf, &sql_type)))
    }

    /// A call after RUNNING, which is the default, or after FINAL.
    fn with_semantics(&mut self, function: &ast::Function, is_final: bool) -> Result<Typed> {
        let name = builtin_name(&function.name);
        if !(name == "first" || name == "last" || aggregate::exists(&name)) {
            return Err(syntax("RUNNING and FINAL go before FIRST, LAST or an aggregate"));
        }
        if is_final && self.leaves().in_define {
            return Err(syntax("FINAL is not allowed in DEFINE"));
        }
        let value = self.function(function)?;
        let expr = self.with_total_leaves(value.expr)?;
        let expr = self.leaves().changed(expr, |leaf| {
            if let Leaf::Cell(Cell { among: Among { is_final: own, .. }, .. }) | Leaf::Total { is_final: own, .. } =
                leaf
            {
                *own = is_final;
            }
            Ok(())
        })?;
        Ok(Typed::new(expr, value.sql_type))
    }

    fn navigation(&mut self, call: &Written) -> Result<Typed> {
        let (name, within) = (call.name.to_uppercase(), self.block().clause.name);
        let is_prev = name == PREV;
        if [ARGUMENTS, FIRST_OR_LAST].contains(&within) || (is_prev && within == PREV) {
            return Err(syntax(format!("{name} is not allowed in {within}")));
        }
        let clause = Clause::plain(if is_prev { PREV } else { FIRST_OR_LAST });
        let mut arguments = self.in_clause(clause, |binder| binder.exprs(call.arguments.iter().copied()))?;
        let offset = match &arguments[..] {
            [_] => u32::from(is_prev),
            [_, Typed { expr: Expr::Literal(ScalarValue::Int32(Some(offset @ 0..=OFFSET_MAX)), _), .. }] => {
                *offset as u32
            }
            [_, _] => {
                let message = format!("the offset of {name} must be a constant from 0 to {OFFSET_MAX}");
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
            }
            _ => return Err(no_match(&call.name, &arguments, false, false)),
        };
        let value = self.settle(arguments.swap_remove(0))?;
        let leaves = self.leaves();
        let own = leaves.in_expr(&value.expr);
        let variable = variable_of(own.iter().copied(), &name)?;
        let Some(Leaf::Cell(any)) = own.first().copied() else {
            return Err(syntax(format!("the argument of {name} must have a column")));
        };
        let moved = |cell: Cell| {
            let among = Among { variable, ..cell.among };
            match call.name.as_str() {
                "first" => Cell { among, pick: Pick::First(offset), ..cell },
                "last" => Cell { among, pick: Pick::Last(offset), ..cell },
                _ => Cell { among, back: offset, ..cell },
            }
        };
        let mut expr = leaves.changed(value.expr, |leaf| match leaf {
            Leaf::Cell(cell) if (cell.pick, cell.among.is_final) == (any.pick, any.among.is_final) => {
                *cell = moved(*cell);
                Ok(())
            }
            _ => Err(syntax(format!("the columns in {name} must all be of one row"))),
        })?;
        // Without the row the whole argument is NULL, whatever it makes of NULL columns.
        if number_of(&expr).is_none() {
            let row = leaves.value(Leaf::Cell(Cell { attribute: Attribute::Sequence, ..moved(any) }), &SqlType::BigInt);
            expr = when(row.expr.is_not_null(), expr).otherwise(null(&value.sql_type)?)?;
        }
        Ok(Typed::new(expr, value.sql_type))
    }

    /// The value of `count(variable.*)`, if this is that.
    fn count_of_variable(&mut self, function: &ast::Function) -> Result<Option<Typed>> {
        let FunctionArguments::List(list) = &function.args else { return Ok(None) };
        let [FunctionArg::Unnamed(FunctionArgExpr::QualifiedWildcard(table))] = &list.args[..] else { return Ok(None) };
        let has_clause = function.filter.is_some() || function.over.is_some() || !function.within_group.is_empty();
        refuse(&[
            (has_clause || !list.clauses.is_empty() || list.duplicate_treatment.is_some(), "a clause on count(….*)"),
            (!self.block().clause.aggregates, "an aggregate within an aggregate, FIRST, LAST or PREV"),
        ])?;
        let table = fold_name(table).join(".");
        let variable =
            self.leaves().variables.iter().position(|it| *it == table).ok_or_else(|| missing_table(&table))?;
        let rows = Leaf::Cell(current(Some(variable as Variable), Attribute::Sequence));
        let count = aggregate::call("count", self.leaves().value(rows, &SqlType::BigInt).expr);
        Ok(Some(Typed::new(self.compute(|block| &mut block.aggregates, "count", count)?, SqlType::BigInt)))
    }

    /// The block's aggregates, which take rows in the order of the match.
    pub(super) fn pattern_totals(&mut self) -> Result<Vec<Expr>> {
        let sequence = self.leaves().value(Leaf::Cell(current(None, Attribute::Sequence)), &SqlType::BigInt);
        let mut totals = Vec::from_iter(self.block().aggregates.iter().map(|total| total.expr.clone()));
        for total in &mut totals {
            variable_of(self.leaves().in_expr(total).into_iter(), "an aggregate")?;
            in_sequence(total, &[sequence.expr.clone().sort(true, false)])?;
        }
        Ok(totals)
    }

    /// `expr` with a leaf in the place of each of the block's aggregates.
    pub(super) fn with_total_leaves(&mut self, expr: Expr) -> Result<Expr> {
        replace_leaves(expr, |node| {
            let Some(index) = self.block().aggregates.iter().position(|total| named(&total.name) == *node) else {
                return Ok(None);
            };
            let total = self.block().aggregates[index].expr.clone();
            let leaves = self.leaves();
            let data_type =
                total.get_type(&schema_of(numbers_in([&total]).into_iter().map(|it| (it, leaves.get(it).1)))?)?;
            Ok(Some(Expr::Column(column_of(self.leaves().number(Leaf::Total { index, is_final: false }, data_type)))))
        })
    }
}

/// A call that takes none of an aggregate's clauses.
fn plain_call(name: String, function: &ast::Function) -> Result<Written<'_>> {
    let call = Written::new(name, function)?;
    call.check_plain()?;
    refuse(&[(function.over.is_some(), "OVER within MATCH_RECOGNIZE")])?;
    Ok(call)
}
