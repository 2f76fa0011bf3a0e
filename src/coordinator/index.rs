//! Runs CREATE INDEX and DROP INDEX, and keeps a relation's trees those of its definition.
//!
//! A tree follows from its relation's rows, so the log says only that an index exists. A checkpoint saves the tree, and
//! recovery ends by building those that it did not.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Session;
use super::backfill::Progress;
use super::engine::Engine;
use super::read::{Access, Source};
use super::registry::Entry;
use crate::catalog::{Definition, Index, Object, ObjectKind, Privileges};
use crate::error::{Result, SqlState};
use crate::plan::RelationId;
use crate::relations::{Relation, Shape, Tree, TreeShape};
use crate::sql::index;
use crate::sql::statement::{CreateIndex, Name};
use crate::state::Store;

/// A tree that leaves its relation with this handle, unless it has been committed by then.
pub struct NewTree(Arc<Relation>, Arc<Tree>);

impl Drop for NewTree {
    fn drop(&mut self) {
        self.0.retain_trees(|tree| tree.is_committed() || tree.layout.id != self.1.layout.id);
    }
}

pub fn tree_shape(index: &Index, shape: &Shape) -> TreeShape {
    let pointer = shape.indexes.first().and_then(|contents| contents.key.clone());
    TreeShape { id: index.id, columns: index.columns.clone(), pointer }
}

/// Blocks until the tree is whole. Commits go on meanwhile.
fn build(
    engine: &Engine,
    relation: &Arc<Relation>,
    shape: &Arc<Shape>,
    index: &Index,
    progress: &Progress,
) -> Result<NewTree> {
    let new = NewTree(relation.clone(), Tree::new(tree_shape(index, shape), shape, Store::new(&engine.pool)));
    let rows = {
        let _changing = relation.changing();
        relation.add_tree(new.1.clone());
        match relation.contents(shape) {
            Some(contents) => Source::Contents(contents.scan(Vec::new())),
            None => Source::of(relation, shape, u64::MAX)?,
        }
    };
    progress.rows_total.store(relation.status.lock().rows_in, Relaxed);
    let rows = rows.scan(shape.stored_fields()).map(|rows| rows.and_then(|it| progress.advance(it.len()).map(|()| it)));
    new.1.apply_all(shape, rows).map(|()| new)
}

fn keep(engine: &Engine, tree: &Tree) {
    tree.commit();
    engine.debt.add_store(&tree.store);
}

/// For a relation that nobody can read yet.
pub fn build_missing(engine: &Engine, Entry { definition, relation, .. }: &Entry, progress: &Progress) -> Result<()> {
    relation.retain_trees(|tree| definition.indexes.iter().any(|index| index.id == tree.layout.id));
    let mut missing = definition.indexes.iter().filter(|index| relation.tree(index.id).is_none());
    missing.try_for_each(|index| {
        build(engine, relation, definition.shape(), index, progress).map(|new| keep(engine, &new.1))
    })
}

/// After a commit that has altered a relation.
pub fn settle(engine: &Engine, id: RelationId) {
    let catalog = engine.catalog();
    let Some((entry, definition)) = engine.registry.get(id).zip(catalog.get(id)) else { return };
    let is_listed = |tree: &Tree| definition.indexes.iter().any(|index| index.id == tree.layout.id);
    entry.relation.retain_trees(|tree| is_listed(tree) || !tree.is_committed());
    entry
        .relation
        .trees()
        .iter()
        .filter(|tree| is_listed(tree) && !tree.is_committed())
        .for_each(|tree| keep(engine, tree));
}

impl Session {
    /// Waits until the relation's rows are those of its latest revision, and gives that.
    async fn before_indexing(&mut self, relation: &Arc<Definition>, locks: bool) -> Result<Arc<Definition>> {
        match relation.object_kind() {
            ObjectKind::Table if locks => self.take_table(relation).await?,
            ObjectKind::MaterializedView => {
                let entry = self.engine.registry.entry_of(relation)?;
                self.pin_committed(&entry, relation, Access::Nothing, true).await?;
            }
            _ => {}
        }
        self.latest(relation)
    }

    pub(super) async fn create_index(&mut self, statement: &CreateIndex) -> Result<()> {
        let namespace = self.namespace_now()?;
        let relation = namespace.get(&statement.relation)?.clone();
        namespace.check_owner(&relation)?;
        namespace.actor().check(&Object::Schema(relation.schema.clone()), Privileges::CREATE)?;
        let (old, catalog) = (self.before_indexing(&relation, !statement.concurrently).await?, self.catalog()?);
        if let Some(name) = &statement.name
            && statement.if_not_exists
            && index::is_taken(&name.text, &old, &catalog)
        {
            self.note_existing(SqlState::DUPLICATE_TABLE, format!("relation \"{}\"", name.text));
            return Ok(());
        }
        let new = index::create(&old, statement, &catalog, self.engine.new_id())?;
        self.revise(&old, &Arc::new(new)).await
    }

    pub(super) async fn build_index(&mut self, definition: &Definition, index: &Index) -> Result<()> {
        let (engine, shape, index) = (self.engine.clone(), definition.shape().clone(), index.clone());
        let relation = engine.registry.entry_of(definition)?.relation;
        let tree = self.with_progress(move |progress| build(&engine, &relation, &shape, &index, &progress)).await?;
        self.transaction.trees.push(tree);
        Ok(())
    }

    pub(super) async fn drop_indexes(&mut self, names: &[Name], if_exists: bool) -> Result<()> {
        for name in names {
            let namespace = self.namespace_now()?;
            let Some(relation) = index::find(name, if_exists, &namespace)? else {
                self.note(format!("index \"{}\" does not exist, skipping", name.name));
                continue;
            };
            namespace.actor().check_drop(&relation.object())?;
            // Only a unique one is any concern of the table's writers, but another ALTER has to be waited for.
            let old = self.before_indexing(relation, true).await?;
            let new = index::drop(&old, &name.name).ok_or_else(crate::catalog::changed_concurrently)?;
            self.revise(&old, &Arc::new(new)).await?;
        }
        Ok(())
    }
}
