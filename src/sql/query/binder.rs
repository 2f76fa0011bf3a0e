//! What the binder knows while it walks a query, and the limits that keep a plan in proportion to its text.
//!
//! Users' names are resolved in scopes, never by DataFusion, so a plan's own names need only be distinct. Each
//! relation has a qualifier of its own, and a column that is computed on the way is called `name#n`.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::common::tree_node::{TreeNode, TreeNodeRecursion};
use datafusion::common::{self, ScalarValue};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, SubqueryAlias};
use datafusion::sql::sqlparser::ast;

use super::scope::Field;
use super::set::Cte;
use super::typed::Typed;
use super::{Bound, Relations, limits};
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result, SqlState};

/// A chain of ANDs or ORs counts once.
const EXPRESSION_DEPTH_MAX: usize = 128;
/// BETWEEN and each use of a WITH query copy what they name, which nested would be exponential.
const COPIED_NODES_MAX: usize = 500_000;
/// What a SELECT counts for, in nodes of expressions.
pub const SELECT_NODES: usize = 500;
pub const COLUMNS_MAX: usize = 1664;

pub struct Binder<'a> {
    /// `None` where no subquery or parameter is allowed.
    pub relations: Option<&'a dyn Relations>,
    pub zone: Zone,
    pub parameters: Vec<Option<SqlType>>,
    /// The SELECTs that enclose what is being bound, innermost last.
    pub blocks: Vec<Block>,
    pub ctes: Vec<Cte>,
    /// Each window's start and end, of which either tells the other.
    pub window_bounds: Vec<[common::Column; 2]>,
    /// Whether a join may yet mix this query's columns with those of an outer one.
    pub in_subquery: bool,
    pub has_subqueries: bool,
    /// `$1` is then a function's parameter, and not the statement's.
    pub is_in_function: bool,
    /// The nodes made so far, copies included.
    pub nodes: usize,
    pub volatile_calls: usize,
    copied_nodes: usize,
    depth: usize,
    qualifiers: HashSet<String>,
    serial: usize,
}

/// One SELECT: the columns in scope, and the calls found in it that need a plan node of their own.
#[derive(Default)]
pub struct Block {
    pub scope: Vec<Field>,
    pub clause: Clause,
    pub named_windows: Vec<(String, ast::WindowSpec)>,
    pub aggregates: Vec<Computed>,
    pub windows: Vec<Computed>,
    /// Calls that return sets, each as an array of its rows.
    pub sets: Vec<Computed>,
    /// Calls of `grouping`: the name of each one's column, and its arguments.
    pub groupings: Vec<(String, Vec<Typed>)>,
    /// For the DEFINE and MEASURES of a MATCH_RECOGNIZE.
    pub pattern: Option<super::pattern::Leaves>,
}

/// An expression that a plan node computes, and that others refer to by name.
#[derive(Clone)]
pub struct Computed {
    pub name: String,
    pub expr: Expr,
}

impl Computed {
    pub fn column(&self) -> Expr {
        named(&self.name)
    }

    pub fn aliased(&self) -> Expr {
        self.expr.clone().alias(&self.name)
    }
}

/// Where an expression stands, and so which calls it may hold.
#[derive(Clone, Copy, Default)]
pub struct Clause {
    pub name: &'static str,
    pub aggregates: bool,
    pub windows: bool,
    pub sets: bool,
}

impl Clause {
    pub const SELECT: Self = Self { name: "SELECT", aggregates: true, windows: true, sets: true };

    pub const fn plain(name: &'static str) -> Self {
        Self { name, aggregates: false, windows: false, sets: false }
    }
}

/// A bound query.
#[derive(Clone)]
pub struct Rows {
    pub plan: LogicalPlan,
    pub columns: Vec<Column>,
    /// By position, the outputs that still wait for a type. The plan has a NULL in their place.
    pub untyped: Vec<(usize, Typed)>,
    /// Its select list has a function that returns a set.
    pub has_sets: bool,
}

impl Rows {
    pub fn new(plan: LogicalPlan, columns: Vec<Column>) -> Self {
        Self { plan, columns, untyped: Vec::new(), has_sets: false }
    }

    pub fn values(&self) -> Vec<Typed> {
        let typed = |(expr, column): (Expr, &Column)| Typed::new(expr, column.sql_type.clone());
        let mut values: Vec<_> = columns_of(&self.plan).into_iter().zip(&self.columns).map(typed).collect();
        for (index, value) in &self.untyped {
            values[*index] = value.clone();
        }
        values
    }
}

impl<'a> Binder<'a> {
    pub fn new(relations: Option<&'a dyn Relations>, parameters: &[Option<SqlType>], zone: Zone) -> Self {
        Self {
            relations,
            zone,
            parameters: parameters.to_vec(),
            blocks: Vec::new(),
            ctes: Vec::new(),
            window_bounds: Vec::new(),
            in_subquery: false,
            has_subqueries: false,
            is_in_function: false,
            nodes: 0,
            volatile_calls: 0,
            copied_nodes: 0,
            depth: 0,
            qualifiers: HashSet::new(),
            serial: 0,
        }
    }

    pub fn finish(mut self, mut rows: Rows) -> Result<Bound> {
        limits::check(&rows.plan)?;
        if self.has_subqueries {
            rows.plan = self.decorrelate(rows.plan)?;
            limits::check(&rows.plan)?;
        }
        let known = |(index, parameter): (usize, Option<SqlType>)| {
            let message = || format!("could not determine data type of parameter ${}", index + 1);
            parameter.ok_or_else(|| Error::new(SqlState::INDETERMINATE_DATATYPE, message()))
        };
        let parameters = self.parameters.into_iter().enumerate().map(known).collect::<Result<_>>()?;
        Ok(Bound { plan: rows.plan, columns: rows.columns, parameters })
    }

    /// The innermost SELECT. Expressions are bound only within one.
    pub fn block(&mut self) -> &mut Block {
        self.blocks.last_mut().expect("an expression is bound within a block")
    }

    pub fn in_block<T>(&mut self, scope: Vec<Field>, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.blocks.push(Block { scope, ..Block::default() });
        let result = bind(self);
        self.blocks.pop();
        result
    }

    /// Binds a function's body, which has `names` of its own and sees no WITH.
    pub fn in_function<T>(&mut self, names: &dyn Relations, bind: impl FnOnce(&mut Binder<'_>) -> T) -> T {
        let (relations, ctes, is_in_function) = (self.relations, std::mem::take(&mut self.ctes), self.is_in_function);
        let outer = std::mem::replace(self, Self::new(None, &[], self.zone));
        let mut inner = Binder { relations: Some(names), is_in_function: true, ..outer };
        let result = bind(&mut inner);
        *self = Binder { relations, ctes, is_in_function, ..inner };
        result
    }

    pub fn in_clause<T>(&mut self, clause: Clause, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let outer = std::mem::replace(&mut self.block().clause, clause);
        let result = bind(self);
        self.block().clause = outer;
        result
    }

    pub fn expr_in(&mut self, clause: Clause, expr: &ast::Expr) -> Result<Typed> {
        self.in_clause(clause, |binder| binder.expr(expr))
    }

    /// Binds something one level further down.
    pub fn deeper<T>(&mut self, bind: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.check_room(1)?;
        self.depth += 1;
        self.nodes += 1;
        let result = bind(self);
        self.depth -= 1;
        result
    }

    pub fn check_room(&self, levels: usize) -> Result<()> {
        if self.depth + levels > EXPRESSION_DEPTH_MAX {
            return Err(too_complex(format!("Expressions and queries can nest {EXPRESSION_DEPTH_MAX} deep.")));
        }
        Ok(())
    }

    pub fn count_copies(&mut self, nodes: usize) -> Result<()> {
        self.nodes += nodes;
        self.copied_nodes += nodes;
        if self.copied_nodes > COPIED_NODES_MAX {
            return Err(too_complex("It repeats too much, through WITH, subqueries, grouping sets or BETWEEN."));
        }
        Ok(())
    }

    pub fn copy(&mut self, value: &Typed) -> Result<Typed> {
        let mut nodes = 0;
        value.expr.apply(|node| {
            nodes += if super::subquery::subquery_of(node).is_some() { SELECT_NODES * 10 } else { 1 };
            Ok(TreeNodeRecursion::Continue)
        })?;
        self.count_copies(nodes)?;
        Ok(value.clone())
    }

    pub fn fresh(&mut self, name: &str) -> String {
        self.serial += 1;
        format!("{name}#{}", self.serial)
    }

    /// `name`, unless a relation has it already.
    pub fn qualifier(&mut self, name: &str) -> String {
        let mut qualifier = name.to_owned();
        while !self.qualifiers.insert(qualifier.clone()) {
            qualifier = self.fresh(name);
        }
        qualifier
    }

    /// `plan` as a relation whose columns differ from those of any other.
    pub fn qualify(&mut self, plan: LogicalPlan, name: &str) -> Result<LogicalPlan> {
        let qualifier = common::TableReference::bare(self.qualifier(name));
        Ok(LogicalPlan::SubqueryAlias(SubqueryAlias::try_new(Arc::new(plan), qualifier)?))
    }

    /// The column for `expr` among those of one kind in this block, to which it is added if it is new.
    pub fn compute(&mut self, kind: fn(&mut Block) -> &mut Vec<Computed>, name: &str, expr: Expr) -> Result<Expr> {
        let known = kind(self.block());
        if let Some(known) = known.iter().find(|known| known.expr == expr && !expr.is_volatile()) {
            return Ok(known.column());
        }
        check_width(known.len() + 1)?;
        let name = self.fresh(name);
        let column = named(&name);
        kind(self.block()).push(Computed { name, expr });
        Ok(column)
    }

    /// Projects `outputs`, under their own names as far as those can be used.
    pub fn project(&mut self, input: LogicalPlan, outputs: Vec<(String, Typed)>) -> Result<Rows> {
        let (mut exprs, mut columns, mut used) = (Vec::new(), Vec::new(), HashSet::new());
        for (name, value) in outputs {
            let (is_first, sql_type) = (used.insert(name.clone()), value.declared_type());
            exprs.push(match value.expr {
                Expr::Column(column) if is_first && column.name == name => Expr::Column(column),
                expr if is_first && !self.in_subquery => expr.alias(&name),
                expr => expr.alias(self.fresh(&name)),
            });
            columns.push(Column::new(name, sql_type));
        }
        Ok(Rows::new(project(input, exprs)?, columns))
    }
}

pub fn project(input: LogicalPlan, exprs: Vec<Expr>) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Projection(Projection::try_new(exprs, Arc::new(input))?))
}

pub fn columns_of(plan: &LogicalPlan) -> Vec<Expr> {
    plan.schema().columns().into_iter().map(Expr::Column).collect()
}

/// The columns of `plan` that have these numbers.
pub fn pick(plan: &LogicalPlan, numbers: impl IntoIterator<Item = usize>) -> Vec<Expr> {
    numbers.into_iter().map(|number| Expr::Column(plan.schema().qualified_field(number).into())).collect()
}

pub fn named(name: &str) -> Expr {
    Expr::Column(common::Column::new_unqualified(name))
}

pub fn null(sql_type: &SqlType) -> Result<Expr> {
    Ok(Expr::Literal(ScalarValue::try_from(sql_type.arrow())?, None))
}

pub fn syntax(message: impl Into<String>) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, message)
}

/// Refuses the first of some clauses that is present.
pub fn refuse(clauses: &[(bool, &str)]) -> Result<()> {
    match clauses.iter().find(|(present, _)| *present) {
        Some((_, name)) => Err(Error::unsupported(name, "Write the query without it.")),
        None => Ok(()),
    }
}

pub fn too_complex(hint: impl Into<String>) -> Error {
    Error::new(SqlState::STATEMENT_TOO_COMPLEX, "statement is too complex").with_hint(hint)
}

pub fn check_width(columns: usize) -> Result<()> {
    if columns <= COLUMNS_MAX {
        return Ok(());
    }
    Err(Error::new(SqlState::TOO_MANY_COLUMNS, format!("target lists can have at most {COLUMNS_MAX} entries")))
}
