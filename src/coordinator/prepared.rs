//! A statement that has been checked against the catalog, and can be run many times.
//!
//! It is planned again if the catalog, the role, the search path or the time zone has changed since.

use std::sync::Arc;

use parking_lot::Mutex;

use super::Session;
use super::access::Identity;
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::sql::Namespace;
use crate::sql::access::Needs;
use crate::sql::query::Bound;
use crate::sql::select::Select;
use crate::sql::statement::{ExplainTarget, Statement, SubscribeTarget};
use crate::sql::write::{Action, Write};

pub struct Prepared {
    pub(super) statement: Statement,
    parameters: Vec<SqlType>,
    columns: Option<Vec<Column>>,
    is_subscription: bool,
    planned: Mutex<Arc<Planned>>,
}

pub(super) struct Planned {
    pub namespace: Namespace,
    pub work: Work,
    pub identity: Arc<Identity>,
    /// The name of the current role.
    pub user: String,
    /// As in PostgreSQL, a statement that the role may not run can still be prepared.
    pub needs: Needs,
}

/// What planning found. For COPY and DECLARE, it is that of the statement inside.
#[expect(clippy::large_enum_variant, reason = "there is one for a statement, behind an Arc")]
pub(super) enum Work {
    Select(Select),
    /// The query of a subscription or of an EXPLAIN.
    Query(Bound),
    Write(Write),
    Unplanned,
}

pub fn stale_plan() -> Error {
    Error::new(SqlState::FEATURE_NOT_SUPPORTED, "cached plan must not change result type")
        .with_hint("Prepare the statement again.")
}

fn text_columns(names: &[&str]) -> Option<Vec<Column>> {
    Some(names.iter().map(|name| Column::new(*name, SqlType::Text)).collect())
}

pub(super) fn subscription_columns(columns: impl IntoIterator<Item = Column>) -> Vec<Column> {
    ["_pos", "_diff"].map(|name| Column::new(name, SqlType::BigInt)).into_iter().chain(columns).collect()
}

impl Work {
    fn new(statement: &Statement, namespace: &Namespace, types: &[Option<SqlType>]) -> Result<Self> {
        Ok(match statement {
            Statement::Select(query) => Self::Select(Select::new(namespace.bind_select(query, types)?)),
            Statement::Subscribe(subscribe) => match &subscribe.target {
                SubscribeTarget::Query(continuous) => Self::Query(namespace.bind(&continuous.query, types)?),
                SubscribeTarget::Relation(name) => namespace.expanded(name)?.map_or(Self::Unplanned, Self::Query),
            },
            Statement::Explain { target: ExplainTarget::Select(query), .. } => {
                Self::Query(namespace.bind(query, types)?)
            }
            Statement::Explain { target: ExplainTarget::Continuous(it), .. } => {
                Self::Query(namespace.bind(&it.query, types)?)
            }
            Statement::Explain { target: ExplainTarget::View(name), .. } => {
                namespace.expanded(name)?.map_or(Self::Unplanned, Self::Query)
            }
            Statement::Explain { target: ExplainTarget::Write(write), .. } => match Self::new(write, namespace, types)?
            {
                Self::Write(Write {
                    action: Action::Update { rows, .. } | Action::Delete(rows) | Action::Erase(rows),
                    ..
                }) => Self::Query(rows.bound),
                _ => return Err(Error::internal("a statement finds no rows")),
            },
            Statement::CopyTo { rows, .. } | Statement::Declare { rows, .. } => Self::new(rows, namespace, types)?,
            Statement::Insert(insert) => Self::Write(Write::insert(insert, namespace, types)?),
            Statement::Update(update) => Self::Write(Write::update(update, namespace, types)?),
            Statement::Delete(delete) => Self::Write(Write::delete(delete, namespace, types)?),
            _ => Self::Unplanned,
        })
    }

    fn parameters(&self) -> Option<&[SqlType]> {
        match self {
            Self::Select(Select { bound, .. }) | Self::Query(bound) => Some(&bound.parameters),
            Self::Write(write) => Some(&write.parameters),
            Self::Unplanned => None,
        }
    }
}

impl Prepared {
    pub fn parameters(&self) -> &[SqlType] {
        &self.parameters
    }

    /// None for a statement that returns no rows.
    pub fn columns(&self) -> Option<&[Column]> {
        self.columns.as_deref()
    }

    pub fn is_subscription(&self) -> bool {
        self.is_subscription
    }
}

impl Session {
    /// A parameter without a type in `types` takes the one that its place needs.
    pub fn prepare(&mut self, statement: Statement, types: &[Option<SqlType>]) -> Result<Prepared> {
        self.check_usable(&statement)?;
        let planned = self.plan(&statement, types)?;
        let declared = || types.iter().map(|sql_type| sql_type.clone().unwrap_or(SqlType::Text)).collect();
        Ok(Prepared {
            parameters: planned.work.parameters().map_or_else(declared, <[_]>::to_vec),
            columns: self.columns_of(&statement, &planned)?,
            is_subscription: matches!(statement, Statement::Subscribe(_)),
            planned: Mutex::new(Arc::new(planned)),
            statement,
        })
    }

    fn plan(&mut self, statement: &Statement, types: &[Option<SqlType>]) -> Result<Planned> {
        let (namespace, identity) = (self.namespace(statement)?, self.settings.identity().clone());
        let work = Work::new(statement, &namespace, types).map_err(|error| namespace.discreet(statement, error))?;
        let needs = namespace.needs(statement, work.parameters().unwrap_or_default());
        Ok(Planned { user: identity.user(&namespace.catalog, namespace.role), namespace, work, identity, needs })
    }

    pub(super) fn columns_of(
        &self,
        statement: &Statement,
        Planned { namespace, work, .. }: &Planned,
    ) -> Result<Option<Vec<Column>>> {
        Ok(match (statement, work) {
            (Statement::Select(_), Work::Select(select)) => Some(select.bound.columns.clone()),
            (Statement::Subscribe(_), Work::Query(bound)) => Some(subscription_columns(bound.columns.clone())),
            (Statement::Subscribe(subscribe), _) => match &subscribe.target {
                SubscribeTarget::Relation(name) => Some(subscription_columns(namespace.get(name)?.visible_columns())),
                SubscribeTarget::Query(_) => None,
            },
            (_, Work::Write(write)) => write.returning.as_ref().map(|(_, columns)| columns.clone()),
            (Statement::Fetch { cursor, skips: false, .. }, _) => Some(self.cursors.get(cursor)?.columns.clone()),
            (Statement::Explain { .. }, _) => text_columns(&["QUERY PLAN"]),
            (Statement::ShowPrivileges, _) => text_columns(&["kind", "name", "owner", "privileges"]),
            (Statement::ShowObjects(_), _) => text_columns(&["name"]),
            (Statement::ShowCreate { .. } | Statement::ShowCreateFunction(_), _) => {
                text_columns(&["name", "create_sql"])
            }
            (Statement::ShowCreateAll, _) => text_columns(&["create_sql"]),
            (Statement::Backup(step), _) => Some(super::backup::columns(step)),
            (Statement::Show(None), _) => text_columns(&["name", "setting", "description"]),
            (Statement::Show(Some(name)), _) => {
                text_columns(&[self.settings.get(&name.text).map_err(|it| it.at(name.span))?.0])
            }
            _ => None,
        })
    }

    /// The statement's plan as of now, if the role may run it.
    pub(super) fn planned(&mut self, prepared: &Prepared) -> Result<Arc<Planned>> {
        let (catalog, mut planned) = (self.catalog_for(&prepared.statement)?, prepared.planned.lock());
        let Namespace { catalog: then, search_path, zone, .. } = &planned.namespace;
        let is_current = Arc::ptr_eq(then, &catalog)
            && Arc::ptr_eq(&planned.identity, self.settings.identity())
            && *zone == self.settings.zone()
            && search_path == self.settings.search_path();
        if !is_current || matches!(prepared.statement, Statement::Fetch { .. }) {
            let types: Vec<_> = prepared.parameters.iter().cloned().map(Some).collect();
            let fresh = self.plan(&prepared.statement, &types)?;
            if self.columns_of(&prepared.statement, &fresh)? != prepared.columns {
                return Err(stale_plan());
            }
            *planned = Arc::new(fresh);
        }
        planned.needs.verdict.clone().map(|()| planned.clone())
    }
}
