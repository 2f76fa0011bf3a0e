//! What a statement that reads or writes rows needs. A statement that defines something checks its own.
//!
//! The binder notes each relation and function that a name has meant, so whatever it can reach is here, in a subquery or
//! a RETURNING too, and whichever way the plan is then run.

use datafusion::sql::sqlparser::ast::{Expr, SelectItem, TableWithJoins};

use crate::catalog::{Need, ObjectKind, Privileges};
use crate::data::SqlType;
use crate::error::{Error, Result};
use crate::sql::statement::{ConflictTarget, ExplainTarget, Name, Statement, Subscribe, SubscribeTarget};
use crate::sql::{Namespace, write};

pub struct Needs {
    pub all: Vec<Need>,
    /// It writes to a relation that it may not read, so its errors must not show that relation's rows.
    pub is_blind: bool,
    pub verdict: Result<()>,
}

/// The parts of an UPDATE or a DELETE that may read its table.
struct Clauses<'a> {
    values: Vec<&'a Expr>,
    from: &'a [TableWithJoins],
    condition: &'a Option<Expr>,
}

/// The relations that a statement names outside its queries, and what it does to each.
fn named(statement: &Statement) -> Vec<(&Name, Privileges)> {
    use Privileges as P;
    match statement {
        Statement::CopyTo { rows, .. } | Statement::Declare { rows, .. } => named(rows),
        Statement::Explain { target: ExplainTarget::Write(write), .. } => named(write),
        Statement::Subscribe(Subscribe { target: SubscribeTarget::Relation(name), .. })
        | Statement::Explain { target: ExplainTarget::View(name), .. }
        | Statement::Acknowledge { subscription: name, .. } => vec![(name, P::SELECT)],
        Statement::WaitFor(names) => names.iter().map(|name| (name, P::SELECT)).collect(),
        Statement::Insert(insert) => {
            let more = insert.on_conflict.as_ref().map(|it| match (&it.target, &it.update) {
                (_, Some(_)) => P::SELECT | P::UPDATE,
                (ConflictTarget::Any, None) => P::empty(),
                (_, None) => P::SELECT,
            });
            vec![(&insert.relation, P::INSERT | more.unwrap_or_default())]
        }
        Statement::CopyFrom { relation, .. } => vec![(relation, P::INSERT)],
        Statement::Update(update) => vec![(&update.relation, P::UPDATE)],
        Statement::Delete(delete) => vec![(&delete.relation, P::DELETE)],
        Statement::Truncate { names, .. } => names.iter().map(|name| (name, P::TRUNCATE)).collect(),
        _ => Vec::new(),
    }
}

/// None for one with RETURNING, which reads the table in any case.
fn clauses(statement: &Statement) -> Option<Clauses<'_>> {
    match statement {
        Statement::Explain { target: ExplainTarget::Write(write), .. } => clauses(write),
        Statement::Update(it) if it.returning.is_empty() => {
            let values = it.assignments.iter().filter_map(|it| it.value.as_ref()).collect();
            Some(Clauses { values, from: &it.from, condition: &it.condition })
        }
        Statement::Delete(it) if it.returning.is_empty() => {
            Some(Clauses { values: Vec::new(), from: &it.using, condition: &it.condition })
        }
        _ => None,
    }
}

impl Clauses<'_> {
    /// If they bind without the table in sight, they read none of its columns. Gives what they name then.
    fn without_table(&self, namespace: &Namespace, parameters: &[SqlType]) -> Option<Vec<Need>> {
        let apart =
            Namespace::new(namespace.catalog.clone(), namespace.search_path.clone(), namespace.zone, namespace.role);
        let outputs = self.values.iter().map(|value| SelectItem::UnnamedExpr((*value).clone())).collect();
        let query = write::select(outputs, self.from.to_vec(), self.condition.clone()).ok()?;
        let types = Vec::from_iter(parameters.iter().cloned().map(Some));
        apart.bind(&query, &types).ok().map(|_| apart.uses())
    }
}

impl Namespace {
    fn uses(&self) -> Vec<Need> {
        self.used.lock().iter().filter_map(|id| self.catalog.get(*id)).map(Need::to_use).collect()
    }

    /// A name that means nothing is the statement's own error.
    fn needs_by_name(&self, statement: &Statement) -> Vec<Need> {
        named(statement).into_iter().filter_map(|(name, to)| Some(Need::to(to, self.get(name).ok()?))).collect()
    }

    /// For a statement that has been bound in this namespace, and no other has.
    pub fn needs(&self, statement: &Statement, parameters: &[SqlType]) -> Needs {
        let (mut all, actor) = (self.needs_by_name(statement), self.actor());
        let target = all.first().map(|need| need.object.clone());
        let is_blind = target.iter().any(|it| actor.check(&it.object(), Privileges::SELECT).is_err());
        let apart = clauses(statement).filter(|_| is_blind).and_then(|it| it.without_table(self, parameters));
        all.extend(apart.unwrap_or_else(|| self.uses()));
        let all = self.catalog.expanded(all);
        let verdict = match (statement, &target) {
            // It rewrites history, which is more than DELETE allows.
            (Statement::Delete(_), Some(stream)) if stream.object_kind() == ObjectKind::Stream => {
                self.check_owner(stream)
            }
            (Statement::Truncate { restarts: true, .. }, _) => {
                let mut counted = all.iter().filter(|need| need.object.sequences().next().is_some());
                counted.try_for_each(|need| self.check_owner(&need.object))
            }
            _ => Ok(()),
        };
        Needs { verdict: verdict.and_then(|()| self.catalog.check_needs(self.role, &all)), all, is_blind }
    }

    /// In place of the `error` of a statement that did not bind, which may quote from what the role cannot see.
    pub fn discreet(&self, statement: &Statement, error: Error) -> Error {
        let (actor, needs) = (self.actor(), [self.needs_by_name(statement), self.uses()].concat());
        needs.iter().find_map(|need| actor.check_sees(&need.object).err()).unwrap_or(error)
    }
}
