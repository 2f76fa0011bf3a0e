//! Runs ALTER, one action at a time, and TRUNCATE, which can restart sequences.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Session, keys};
use crate::catalog::{Definition, Edit, ObjectKind, Replacement, changed_concurrently};
use crate::error::{Result, SqlState};
use crate::functions::Environment;
use crate::sql::statement::{AlterAction, Dropping, Name, Statement, Word};
use crate::sql::write::Write;
use crate::sql::{alter, consumer, define, quality, removal};

impl Session {
    pub(super) async fn alter(&mut self, statement: &Statement, environment: &Arc<Environment>) -> Result<()> {
        let Statement::Alter { kind, names, if_exists, actions } = statement else { return Ok(()) };
        for name in names {
            let namespace = self.namespace_now()?;
            let Some(relation) = self.existing(*kind, name, *if_exists, &namespace)? else { continue };
            namespace.check_owner(&relation)?;
            if *kind == ObjectKind::Table {
                self.take_table(&relation).await?;
            }
            for action in actions {
                self.alter_one(&relation, action, environment).await?;
            }
        }
        Ok(())
    }

    pub(super) async fn truncate(
        &mut self,
        names: &[Name],
        restarts: bool,
        environment: &Arc<Environment>,
    ) -> Result<()> {
        for name in names {
            let write = Write::truncate(name, &self.namespace_now()?)?;
            self.write(&write, &[], environment).await?;
            let table = &write.target.definition;
            for stored in table.columns.iter().filter(|stored| restarts && stored.sequence.is_some()) {
                let column = Word { text: stored.column.name.clone(), span: name.span };
                self.alter_one(table, &AlterAction::Restart { column, value: None }, environment).await?;
            }
        }
        Ok(())
    }

    /// The latest revision of a relation.
    pub(super) fn latest(&mut self, relation: &Definition) -> Result<Arc<Definition>> {
        self.catalog()?.get(relation.id).cloned().ok_or_else(changed_concurrently)
    }

    /// Whether IF EXISTS or IF NOT EXISTS leaves nothing to do.
    fn skips(&self, old: &Definition, action: &AlterAction) -> bool {
        let has_column = |name: &Word| old.columns.iter().any(|stored| stored.column.name == name.text);
        let described = |kind: &str, name: &Word| format!("{kind} \"{}\" of relation \"{}\"", name.text, old.name);
        match action {
            AlterAction::AddColumn { column, if_not_exists: true, .. } if has_column(&column.name) => {
                self.note_existing(SqlState::DUPLICATE_COLUMN, described("column", &column.name));
            }
            AlterAction::DropColumn(Dropping { name, if_exists: true, .. }) if !has_column(name) => {
                self.note(format!("{} does not exist, skipping", described("column", name)));
            }
            AlterAction::DropConstraint(Dropping { name, if_exists: true, .. })
                if !removal::has_constraint(old, &name.text) =>
            {
                self.note(format!("{} does not exist, skipping", described("constraint", name)));
            }
            _ => return false,
        }
        true
    }

    async fn alter_one(
        &mut self,
        relation: &Definition,
        action: &AlterAction,
        environment: &Arc<Environment>,
    ) -> Result<()> {
        let (old, namespace) = (self.latest(relation)?, self.namespace_now()?);
        let revealed = namespace.reveal(if let AlterAction::Set(options) = action { options } else { &[] })?;
        let set = AlterAction::Set(revealed.options.clone());
        let action = if matches!(action, AlterAction::Set(_)) { &set } else { action };
        self.edit(revealed.edits.clone())?;
        if old.consumer().is_some() {
            let mut new = consumer::alter(&old, action)?;
            revealed.mark(&mut new);
            return self.alter_consumer(&old, new, &namespace).await;
        }
        if self.skips(&old, action) {
            return Ok(());
        }
        let has_rows = match self.transaction.tables.get(&old.id) {
            Some(table) => table.indexes(&old)[0].scan(Vec::new()).next().is_some(),
            None => {
                self.transaction.has_written(old.id)
                    || self.engine.registry.entry_of(&old)?.relation.status.lock().rows_in > 0
            }
        };
        let mut new = alter::alter(&old, action, has_rows, environment)?;
        revealed.mark(&mut new);
        self.check_altered_source(&old, &new, &namespace)?;
        if quality::needs_new_plan(&old, &new) {
            let namespace = self.before_replacing(old.id).await?;
            let old = namespace.catalog.get(old.id).ok_or_else(changed_concurrently)?;
            let new = define::again(&alter::alter(old, action, has_rows, environment)?, &namespace)?;
            return self.replace(Arc::new(define::replacement(new, old)?), namespace).await;
        }
        if removal::loses_key(&old, &new) {
            // They point to rows by that key.
            new.indexes.iter_mut().for_each(|index| index.id = self.engine.new_id());
        }
        let new = Arc::new(new);
        match action {
            AlterAction::DropColumn(it) => self.drop_dependents((&old, &new), "column", it).await?,
            AlterAction::DropConstraint(it) => self.drop_dependents((&old, &new), "constraint", it).await?,
            _ => {}
        }
        self.revise(&old, &new).await?;

        let AlterAction::AddColumn { column, keys, .. } = action else { return Ok(()) };
        if has_rows && new.columns.last().is_some_and(alter::varies) {
            let table = Name { schema: Some(new.schema.clone()), name: new.name.clone(), span: column.name.span };
            let fill = Write::fill(&table, &column.name, &self.namespace_now()?)?;
            self.write(&fill, &[], environment).await?;
        }
        for key in keys {
            Box::pin(self.alter_one(&new, &AlterAction::AddKey(key.clone()), environment)).await?;
        }
        Ok(())
    }

    async fn drop_dependents(
        &mut self,
        (old, new): (&Definition, &Arc<Definition>),
        kind: &str,
        it: &Dropping,
    ) -> Result<()> {
        let namespace = self.namespace_now()?;
        let dependents = removal::dependents(old, new, &namespace)?;
        let dependents = Vec::from_iter(dependents.iter().filter_map(|id| namespace.catalog.get(*id).cloned()));
        let names = Vec::from_iter(dependents.iter().map(|it| alter::described(it)));
        if dependents.is_empty() {
            return Ok(());
        } else if !it.cascade {
            return Err(alter::depended_on(&format!("{kind} {} of {}", it.name.text, alter::described(old)), &names));
        }
        self.note(format!("drop cascades to {}", names.join(", ")));
        self.drop_all(dependents, true).await
    }

    /// Makes `new` the definition of a relation, and builds the keys and indexes that `old` did not have.
    pub(super) async fn revise(&mut self, old: &Definition, new: &Arc<Definition>) -> Result<()> {
        let mut built = BTreeMap::new();
        for index in self.transaction.tables.get(&new.id).map(|table| table.lacks(new.shape())).unwrap_or_default() {
            let (rows, table) = (self.table(new)?.scan_as(new.shape()), new.clone());
            let (engine, zone) = (self.engine.clone(), self.settings.zone());
            let total = engine.registry.entry_of(old)?.relation.status.lock().rows_in;
            let store = self.with_progress(move |progress| {
                progress.rows_total.store(total, Relaxed);
                keys::build((&table, index), rows, (&engine.pool, zone), &progress)
            });
            built.insert(index, store.await?);
        }
        self.transaction.tables.get_mut(&new.id).map_or(Ok(()), |table| table.reshape(new.shape(), built))?;
        for index in new.indexes.iter().filter(|index| old.indexes.iter().all(|had| had.id != index.id)) {
            self.build_index(new, index).await?;
        }
        if !removal::takes_away(old, new) {
            return self.edit(vec![Edit::Alter(new.clone())]);
        }
        let catalog = self.catalog()?;
        let with_revision = |id| Some((id, catalog.get(id)?.revision));
        let dependents = catalog.dependents(&BTreeSet::from([new.id])).into_iter().filter_map(with_revision).collect();
        self.edit(vec![Edit::Replace(Replacement { views: vec![(new.clone(), None)], dependents })])
    }
}
