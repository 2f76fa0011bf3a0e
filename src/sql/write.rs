//! INSERT, UPDATE and DELETE, ready to run.
//!
//! Each finds its rows with an ordinary query, so a write by key gets the same direct path as a read.
//! `UPDATE t SET a = e WHERE c` is `SELECT t.*, e FROM t WHERE c`.

use std::collections::BTreeSet;
use std::ops::ControlFlow;
use std::sync::{Arc, LazyLock};

use arrow::array::ArrayRef;
use datafusion::logical_expr::TableSource;
use datafusion::sql::sqlparser::ast::{self, SelectItem, SetExpr, TableWithJoins};

use super::Namespace;
use super::define::column_indexes;
use super::namespace::{ORDINAL, Resolver, Scanned};
use super::parser::{parse_query, quote_name};
use super::query::{Bound, Relations, bind, bind_into};
use super::select::{Direct, Select};
use super::statement::{Assignment, ConflictTarget, Delete, Insert, InsertSource, Name, OnConflict, Update, Word};
use super::target::Target;
use super::values::Values;
use crate::catalog::{Definition, ObjectKind};
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result, SqlState};

pub struct Write {
    pub target: Target,
    pub action: Action,
    pub returning: Option<(Direct, Vec<Column>)>,
    pub parameters: Vec<SqlType>,
}

pub enum Action {
    Insert {
        rows: NewRows,
        conflict: Option<Conflict>,
    },
    /// `rows` has each old row, and then its new values. After a join, a row may come more than once.
    Update {
        rows: Select,
        assigned: Assigned,
        joined: bool,
    },
    Delete(Select),
    /// From a stream. Each row ends in its position and its number there, and is only that unless it is returned.
    Erase(Select),
}

#[expect(clippy::large_enum_variant, reason = "there is one for a statement, behind an Arc")]
pub enum NewRows {
    Values(Values),
    /// And the columns that its outputs are for.
    Query(Select, Vec<usize>),
}

/// The columns that a SET gives a value, in order, and those that it gives their default.
pub struct Assigned {
    pub computed: Vec<usize>,
    pub defaulted: Vec<usize>,
}

pub struct Conflict {
    /// Which of the table's keys count.
    pub keys: Vec<usize>,
    /// Over the row that is there, then the one that was proposed.
    pub update: Option<(Direct, Assigned)>,
}

impl Assigned {
    /// The columns of the new rows, for [`Target::complete`].
    pub fn applied<'a>(
        &'a self,
        old: &'a [ArrayRef],
        values: &'a [ArrayRef],
    ) -> impl Iterator<Item = (usize, ArrayRef)> {
        let kept = old.iter().cloned().enumerate().filter(|(column, _)| !self.defaulted.contains(column));
        kept.chain(self.computed.iter().copied().zip(values.iter().cloned()))
    }
}

/// The types of a statement's parameters, as its parts settle them one after another.
pub struct Parameters(Vec<Option<SqlType>>);

impl Parameters {
    pub fn settle(&mut self, index: usize, sql_type: &SqlType) -> &SqlType {
        self.0.resize(self.0.len().max(index + 1), None);
        self.0[index].get_or_insert_with(|| sql_type.clone())
    }

    /// Binds one `query` of the statement, which need not use every parameter.
    pub fn bind(
        &mut self,
        query: &ast::Query,
        relations: &dyn Relations,
        zone: Zone,
        targets: Option<&[Column]>,
    ) -> Result<Bound> {
        let mut used = BTreeSet::new();
        let _ = ast::visit_expressions(query, |expr| {
            used.extend(parameter_index(expr));
            ControlFlow::<()>::Continue(())
        });
        let count = self.0.len().max(used.last().map_or(0, |last| last + 1));
        let known =
            |index: usize| self.0.get(index).cloned().flatten().or((!used.contains(&index)).then_some(SqlType::Text));
        let types: Vec<_> = (0..count).map(known).collect();
        let bound = targets
            .map_or_else(|| bind(query, relations, &types, zone), |it| bind_into(query, relations, &types, zone, it))?;
        used.into_iter().for_each(|index| _ = self.settle(index, &bound.parameters[index]));
        Ok(bound)
    }

    fn finish(self) -> Vec<SqlType> {
        self.0.into_iter().map(|sql_type| sql_type.unwrap_or(SqlType::Text)).collect()
    }
}

pub fn parameter_index(expr: &ast::Expr) -> Option<usize> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Placeholder(name), .. }) = expr else { return None };
    Some(name.strip_prefix('$')?.parse::<u16>().ok()?.checked_sub(1)?.into())
}

pub fn select(
    projection: Vec<SelectItem>,
    from: Vec<TableWithJoins>,
    condition: Option<ast::Expr>,
) -> Result<Box<ast::Query>> {
    static TEMPLATE: LazyLock<Result<Box<ast::Query>>> = LazyLock::new(|| parse_query("SELECT 1"));
    let mut query = TEMPLATE.clone()?;
    if let SetExpr::Select(select) = &mut *query.body {
        (select.projection, select.from, select.selection) = (projection, from, condition);
    }
    Ok(query)
}

/// The relation that a statement writes to, as the queries that are made from it name it.
struct Subject<'a> {
    namespace: &'a Namespace,
    target: &'a Target,
    /// `t.*`, with the dropped columns too, and `t`.
    all_columns: Vec<SelectItem>,
    from: TableWithJoins,
    parameters: Parameters,
}

/// `SELECT name.* FROM relation AS name`, taken apart.
fn named(definition: &Definition, relation: &str, name: &str) -> Result<(Vec<SelectItem>, TableWithJoins)> {
    let name = quote_name(name);
    let columns = definition.columns.iter().map(|stored| format!("{name}.{}", quote_name(&stored.column.name)));
    let all = if definition.has_dropped_columns() { Vec::from_iter(columns).join(", ") } else { format!("{name}.*") };
    match *parse_query(&format!("SELECT {all} FROM {relation} AS {name}"))?.body {
        SetExpr::Select(mut select) => Ok((select.projection, select.from.remove(0))),
        _ => Err(Error::internal(format!("could not name {}", definition.name))),
    }
}

/// Lets `excluded` name a second copy of a table, and numbers the rows of a stream.
struct WithExcluded<'a>(Resolver<'a>, &'a Definition);

impl Relations for WithExcluded<'_> {
    fn functions(&self, schema: Option<&str>, name: &str) -> Vec<Arc<Definition>> {
        self.0.functions(schema, name)
    }

    fn inside<'f>(&'f self, schema: Option<&str>, function: &'f Definition) -> Result<Box<dyn Relations + 'f>> {
        self.0.inside(schema, function)
    }

    fn declared_type(&self, source: &dyn TableSource, column: usize) -> Option<SqlType> {
        self.0.declared_type(source, column)
    }

    fn source(&self, schema: Option<&str>, name: &str) -> Result<Arc<dyn TableSource>> {
        let (own, is_stream) = ((Some(&*self.1.schema), &*self.1.name), self.1.object_kind() == ObjectKind::Stream);
        match (schema, name) {
            (None, "excluded") if !is_stream => self.0.source(own.0, own.1),
            named if is_stream && named == own => Ok(Scanned::with_ordinal(&*self.0.source(schema, name)?)),
            _ => self.0.source(schema, name),
        }
    }
}

impl<'a> Subject<'a> {
    fn new(namespace: &'a Namespace, target: &'a Target, alias: Option<&Word>, parameters: Parameters) -> Result<Self> {
        let Definition { schema, name, .. } = &*target.definition;
        let relation = format!("{}.{}", quote_name(schema), quote_name(name));
        let (all_columns, from) = named(&target.definition, &relation, alias.map_or(name, |alias| &alias.text))?;
        Ok(Self { namespace, target, all_columns, from, parameters })
    }

    fn assignments(&self, assignments: &[Assignment]) -> Result<(Assigned, Vec<SelectItem>)> {
        let Definition { columns, name, .. } = &*self.target.definition;
        let names: Vec<Word> = assignments.iter().map(|assignment| assignment.column.clone()).collect();
        let (mut assigned, mut values) = (Assigned { computed: Vec::new(), defaulted: Vec::new() }, Vec::new());
        for (column, Assignment { value, .. }) in column_indexes(columns, name, &names)?.into_iter().zip(assignments) {
            if value.is_some() { &mut assigned.computed } else { &mut assigned.defaulted }.push(column);
            values.extend(value.clone().map(SelectItem::UnnamedExpr));
        }
        self.target.check_writable(&assigned.computed).map(|()| (assigned, values))
    }

    fn bind_into(&mut self, query: &ast::Query, targets: &[Column]) -> Result<Bound> {
        let relations = WithExcluded(self.namespace.resolver(), &self.target.definition);
        self.parameters.bind(query, &relations, self.namespace.zone, Some(targets))
    }

    fn conflict(&mut self, OnConflict { target, update, span }: &OnConflict) -> Result<Conflict> {
        self.target.require_table("ON CONFLICT", *span)?;
        let definition = self.target.definition.clone();
        let mut wanted = match target {
            ConflictTarget::Columns(names) => column_indexes(&definition.columns, &definition.name, names)?,
            _ => Vec::new(),
        };
        wanted.sort_unstable();
        let matches = |key: &usize| match (target, &definition.keys()[*key]) {
            (ConflictTarget::Any, _) => true,
            (ConflictTarget::Constraint(name), key) => key.name == name.text,
            (ConflictTarget::Columns(_), key) => {
                key.columns.len() == wanted.len() && key.columns.iter().all(|it| wanted.contains(it))
            }
        };
        let keys: Vec<usize> = (0..definition.keys().len()).filter(matches).collect();
        if keys.is_empty() && !matches!(target, ConflictTarget::Any) {
            let message = "there is no unique or exclusion constraint matching the ON CONFLICT specification";
            return Err(Error::new(SqlState::INVALID_COLUMN_REFERENCE, message).at(*span));
        }
        let Some(update) = update else { return Ok(Conflict { keys, update: None }) };
        if matches!(target, ConflictTarget::Any) {
            let message = "ON CONFLICT DO UPDATE requires inference specification or constraint name";
            return Err(Error::new(SqlState::SYNTAX_ERROR, message).at(*span));
        }
        let (assigned, values) = self.assignments(&update.assignments)?;
        let from = vec![self.from.clone(), named(&definition, "excluded", "excluded")?.1];
        let bound = self
            .bind_into(&*select(values, from, update.condition.clone())?, &self.target.columns(&assigned.computed))?;
        Ok(Conflict { keys, update: Some((Direct::over_rows(&bound, "ON CONFLICT")?, assigned)) })
    }

    fn returning(&mut self, items: &[SelectItem]) -> Result<Option<(Direct, Vec<Column>)>> {
        if items.is_empty() {
            return Ok(None);
        }
        let query = select(items.to_vec(), vec![self.from.clone()], None)?;
        let bound = self.parameters.bind(&query, &self.namespace.resolver(), self.namespace.zone, None)?;
        Ok(Some((Direct::over_rows(&bound, "RETURNING")?, bound.columns)))
    }
}

impl Write {
    pub fn insert(insert: &Insert, namespace: &Namespace, types: &[Option<SqlType>]) -> Result<Self> {
        let mut target = Target::new(&insert.relation, namespace)?;
        target.overrides_identity = insert.overrides_identity;
        let mut parameters = Parameters(types.to_vec());
        let mut columns = target.listed(&insert.columns)?;
        let (rows, width) = match &insert.source {
            InsertSource::Values(rows, more) => {
                // Generated columns are passed over, unless a row is long enough to say DEFAULT for them.
                let width = rows[0].len();
                if insert.columns.is_empty() && width > columns.len() {
                    columns = target.definition.visible();
                }
                let given = columns
                    .get(..width)
                    .ok_or_else(|| mismatch("expressions than target columns", &insert.relation))?;
                (NewRows::Values(Values::new((rows, more), given, &target, namespace, &mut parameters)?), width)
            }
            InsertSource::Select(query) => {
                let targets = target.columns(&columns);
                let bound = parameters.bind(query, &namespace.resolver(), namespace.zone, Some(&targets))?;
                let width = bound.columns.len();
                target.check_writable(&columns[..width])?;
                (NewRows::Query(Select::new(bound), columns[..width].to_vec()), width)
            }
        };
        if width < insert.columns.len() {
            return Err(mismatch("target columns than expressions", &insert.relation));
        }
        target.overrides_identity = false;
        let (mut conflict, mut returning) = (None, None);
        if insert.on_conflict.is_some() || !insert.returning.is_empty() {
            let mut subject = Subject::new(namespace, &target, insert.alias.as_ref(), parameters)?;
            conflict = insert.on_conflict.as_ref().map(|clause| subject.conflict(clause)).transpose()?;
            returning = subject.returning(&insert.returning)?;
            parameters = subject.parameters;
        }
        Ok(Self { target, action: Action::Insert { rows, conflict }, returning, parameters: parameters.finish() })
    }

    pub fn update(update: &Update, namespace: &Namespace, types: &[Option<SqlType>]) -> Result<Self> {
        let target = Target::new(&update.relation, namespace)?;
        target.require_table("UPDATE", update.relation.span)?;
        let joined = !update.from.is_empty();
        if joined && !target.definition.keys().iter().any(|key| key.primary) {
            let hint = "Give the table a primary key, or use a subquery.";
            return Err(
                Error::unsupported("UPDATE … FROM on a table without a primary key", hint).at(update.relation.span)
            );
        }
        let mut subject = Subject::new(namespace, &target, update.alias.as_ref(), Parameters(types.to_vec()))?;
        let (assigned, values) = subject.assignments(&update.assignments)?;
        let outputs = [subject.all_columns.clone(), values].concat();
        let query =
            select(outputs, [std::slice::from_ref(&subject.from), &update.from].concat(), update.condition.clone())?;
        let targets = [target.definition.plain_columns(), target.columns(&assigned.computed)].concat();
        let rows = Select::new(subject.bind_into(&query, &targets)?);
        let (returning, parameters) = (subject.returning(&update.returning)?, subject.parameters.finish());
        Ok(Self { target, action: Action::Update { rows, assigned, joined }, returning, parameters })
    }

    pub fn delete(delete: &Delete, namespace: &Namespace, types: &[Option<SqlType>]) -> Result<Self> {
        let target = Target::new(&delete.relation, namespace)?;
        let mut subject = Subject::new(namespace, &target, delete.alias.as_ref(), Parameters(types.to_vec()))?;
        let mut condition = delete.condition.clone();
        if !delete.using.is_empty() {
            let one = SelectItem::UnnamedExpr(ast::Expr::value(ast::Value::Boolean(true)));
            condition = Some(ast::Expr::Exists {
                subquery: select(vec![one], delete.using.clone(), condition)?,
                negated: false,
            });
        }
        let action = if target.definition.object_kind() == ObjectKind::Stream {
            let name = delete.alias.as_ref().map_or(&target.definition.name, |alias| &alias.text);
            let (mut outputs, from) = (subject.all_columns.clone(), subject.from.clone());
            outputs.retain(|_| !delete.returning.is_empty());
            let column = |column| {
                ast::Expr::CompoundIdentifier([name.as_str(), column].map(|it| ast::Ident::with_quote('"', it)).into())
            };
            outputs.extend(["_pos", ORDINAL].map(|it| SelectItem::UnnamedExpr(column(it))));
            let (query, relations) =
                (select(outputs, vec![from], condition)?, WithExcluded(namespace.resolver(), &target.definition));
            Action::Erase(Select::new(subject.parameters.bind(&query, &relations, namespace.zone, None)?))
        } else {
            let query = select(subject.all_columns.clone(), vec![subject.from.clone()], condition)?;
            Action::Delete(Select::new(subject.parameters.bind(&query, &namespace.resolver(), namespace.zone, None)?))
        };
        let (returning, parameters) = (subject.returning(&delete.returning)?, subject.parameters.finish());
        Ok(Self { target, action, returning, parameters })
    }

    /// Gives a column its default in every row.
    pub fn fill(relation: &Name, column: &Word, namespace: &Namespace) -> Result<Self> {
        let (alias, from, condition, returning) = Default::default();
        let assignments = vec![Assignment { column: column.clone(), value: None }];
        Self::update(
            &Update { relation: relation.clone(), alias, assignments, from, condition, returning },
            namespace,
            &[],
        )
    }

    pub fn truncate(relation: &Name, namespace: &Namespace) -> Result<Self> {
        Target::new(relation, namespace)?.require_table("TRUNCATE", relation.span)?;
        let (alias, using, condition, returning) = Default::default();
        Self::delete(&Delete { relation: relation.clone(), alias, using, condition, returning }, namespace, &[])
    }
}

fn mismatch(more: &str, relation: &Name) -> Error {
    Error::new(SqlState::SYNTAX_ERROR, format!("INSERT has more {more}")).at(relation.span)
}
