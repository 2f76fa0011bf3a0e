//! The corrections that a repair has found. A few are given to the view at once. Many become the state of an
//! [`Arrears`] node, which is at the end of the view's plan until they have all been paid.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;

use super::engine::Engine;
use super::flow::{Editor, Package};
use crate::catalog::changed_concurrently;
use crate::cluster::{Call, Handle};
use crate::data::Changes;
use crate::error::Result;
use crate::operators::{Arrears, partition};
use crate::plan::{Loss, Operation, RelationId};
use crate::relations::{Rows, Shape};
use crate::runtime::store_id;
use crate::state::{SavedStore, Store, open_all};

/// One worker's [`Arrears`].
type Share = (Handle<Store>, Vec<usize>, SchemaRef);

const ADD: Call<(), (Share, Changes), Result<()>> =
    Call::new("owe", |(), (share, changes)| arrears(share).add(&changes));
const PAY: Call<(), (Share, Loss), Result<Changes>> = Call::new("pay", |(), (share, until)| arrears(share).pay(until));

fn arrears((store, key, schema): Share) -> Arrears {
    Arrears { key, schema, store: Store::clone(store.here()) }
}

pub fn serve() {
    ADD.serve(());
    PAY.serve(());
}

pub struct Owed {
    /// By worker.
    shares: Vec<Share>,
    /// How many there were at first.
    pub count: usize,
}

impl Owed {
    pub fn new(rows: &Rows, shape: &Shape, engine: &Engine) -> Result<Self> {
        let empty = |worker| (worker / engine.lanes.threads(), SavedStore::joined([]));
        let stores =
            open_all(&engine.pool, (0..engine.lanes.workers()).map(empty))?.into_iter().map(|(store, _)| store);
        let owed = Self { count: rows.count(), ..Self::in_stores(stores, shape) };
        rows.chunks().iter().try_for_each(|chunk| owed.add(chunk.load_all(shape)?)).map(|()| owed)
    }

    fn in_stores(stores: impl Iterator<Item = Handle<Store>>, shape: &Shape) -> Self {
        let key = shape.indexes.first().and_then(|it| it.key.clone()).unwrap_or_else(|| (0..shape.width()).collect());
        let shares = stores.map(|store| (store, key.clone(), shape.schema.clone()));
        Self { shares: shares.collect(), count: 0 }
    }

    /// What a running view is still owed.
    pub fn to(view: RelationId, shape: &Shape, editor: &mut Editor) -> Result<Self> {
        let Package { running, stores, .. } = editor.package(view).ok_or_else(changed_concurrently)?;
        let last = Some(running.plan.output()).filter(|node| matches!(node.operation, Operation::Arrears { .. }));
        Ok(Self::in_stores(stores.into_iter().filter_map(|mut own| own.remove(&store_id(last?.id, 0))), shape))
    }

    pub fn add(&self, changes: Changes) -> Result<()> {
        let shares = partition(changes, Some(&self.shares[0].1), self.shares.len())?;
        let call =
            |(worker, changes): (usize, _)| (self.shares[worker].0.node(), (self.shares[worker].clone(), changes));
        ADD.on_each(&(), shares.into_iter().map(call)).into_iter().collect()
    }

    /// See [`Arrears::pay`].
    pub fn pay(&self, until: Loss) -> Result<Vec<Changes>> {
        PAY.on_each(&(), self.shares.iter().map(|share| (share.0.node(), (share.clone(), until)))).into_iter().collect()
    }

    /// Leaves them with the running view.
    pub fn defer(self, view: RelationId, editor: &mut Editor) -> Result<()> {
        let mut package = editor.package(view).ok_or_else(changed_concurrently)?;
        let (plan, key) = (Arc::make_mut(&mut package.running.plan), self.shares[0].1.clone());
        plan.append_by_key(key, |key| Operation::Arrears { key });
        for (stores, share) in package.stores.iter_mut().zip(self.shares) {
            stores.insert(store_id(plan.output().id, 0), share.0);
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
