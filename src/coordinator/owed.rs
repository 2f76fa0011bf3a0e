//! The corrections that a repair has found. A few are given to the view at once. Many become the state of an
//! [`Arrears`] node, which is at the end of the view's plan until they have all been paid.

use std::sync::Arc;

use super::engine::Engine;
use super::flow::{Editor, Package};
use crate::catalog::changed_concurrently;
use crate::data::Changes;
use crate::error::Result;
use crate::operators::{Arrears, partition};
use crate::plan::{Loss, Operation, RelationId};
use crate::relations::{Rows, Shape};
use crate::runtime::store_id;
use crate::state::Store;

pub struct Owed {
    /// By worker.
    shares: Vec<Arrears>,
    /// How many there were at first.
    pub count: usize,
}

impl Owed {
    pub fn new(rows: &Rows, shape: &Shape, engine: &Engine) -> Result<Self> {
        let stores = (0..engine.lanes.workers()).map(|_| Store::new(&engine.pool));
        let owed = Self { count: rows.count(), ..Self::in_stores(stores, shape) };
        rows.chunks().iter().try_for_each(|chunk| owed.add(chunk.load_all(shape)?)).map(|()| owed)
    }

    fn in_stores(stores: impl Iterator<Item = Store>, shape: &Shape) -> Self {
        let key = shape.indexes.first().and_then(|it| it.key.clone()).unwrap_or_else(|| (0..shape.width()).collect());
        let shares = stores.map(|store| Arrears { key: key.clone(), schema: shape.schema.clone(), store });
        Self { shares: shares.collect(), count: 0 }
    }

    /// What a running view is still owed.
    pub fn to(view: RelationId, shape: &Shape, editor: &mut Editor) -> Result<Self> {
        let Package { running, stores, .. } = editor.package(view).ok_or_else(changed_concurrently)?;
        let last = Some(running.plan.output()).filter(|node| matches!(node.operation, Operation::Arrears { .. }));
        Ok(Self::in_stores(stores.into_iter().filter_map(|mut own| own.remove(&store_id(last?.id, 0))), shape))
    }

    pub fn add(&self, changes: Changes) -> Result<()> {
        let shares = partition(changes, Some(&self.shares[0].key), self.shares.len())?;
        shares.iter().try_for_each(|(worker, changes)| self.shares[*worker].add(changes))
    }

    /// See [`Arrears::pay`].
    pub fn pay(&self, until: Loss) -> Result<Vec<Changes>> {
        self.shares.iter().map(|share| share.pay(until)).collect()
    }

    /// Leaves them with the running view.
    pub fn defer(self, view: RelationId, editor: &mut Editor) -> Result<()> {
        let mut package = editor.package(view).ok_or_else(changed_concurrently)?;
        let (plan, key) = (Arc::make_mut(&mut package.running.plan), self.shares[0].key.clone());
        plan.append_by_key(key, |key| Operation::Arrears { key });
        for (stores, share) in package.stores.iter_mut().zip(self.shares) {
            stores.insert(store_id(plan.output().id, 0), share.store);
        }
        editor.adopt(view, package)
    }

    /// Undoes [`Self::defer`], once all is paid.
    pub fn close(view: RelationId, editor: &mut Editor) -> Result<()> {
        let mut package = editor.package(view).ok_or_else(changed_concurrently)?;
        let nodes = &mut Arc::make_mut(&mut package.running.plan).nodes;
        if nodes.pop_if(|node| matches!(node.operation, Operation::Arrears { .. })).is_some() {
            nodes.pop();
        }
        editor.adopt(view, package)
    }
}
