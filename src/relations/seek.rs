//! Finds rows through a [`Tree`].
//!
//! A tree only names candidates. The contents say which of those exist, and the query still tests each, so a
//! transaction's own writes need no more than a second tree, of the rows that it may have added.

use std::sync::Arc;

use arrow::array::ArrayRef;

use super::contents::Found;
use super::tree::{Spans, Tree, share_of, take_pointers};
use super::{Contents, Shape};
use crate::data::{Changes, Keys};
use crate::error::Result;
use crate::plan::Field;
use crate::state::{Elsewhere, Layers};

/// This many rows are fetched at once, while the relation is at rest. More need snapshots.
const ROWS_AT_ONCE: usize = 2048;
/// A scan is quicker for a greater share of the rows.
const SHARE_MAX: f64 = 0.25;

pub enum Sought {
    Few(Changes),
    /// Whole rows.
    Many(Seek),
    /// A scan does better.
    Most,
}

#[derive(Clone)]
pub struct Seek {
    fetch: Fetch,
    spans: Spans,
    /// Of the tree, and of the contents.
    snapshots: Arc<(Layers, Option<Snapshot>)>,
}

type Snapshot = (Layers, Elsewhere);

/// From pointers to rows.
#[derive(Clone)]
struct Fetch {
    shape: Arc<Shape>,
    pointers: Contents,
    /// A relation that only grows has none, and its pointers are its rows.
    contents: Option<Contents>,
}

impl Fetch {
    fn keys(pointers: &Contents, contents: &Contents, found: &Found) -> Result<Vec<ArrayRef>> {
        let fields = Vec::from_iter(contents.key_columns().into_iter().map(Field::Stored));
        Ok(pointers.decode(found, &fields)?.rows.columns().to_vec())
    }

    fn rows(&self, found: &Found, snapshot: Option<&Snapshot>, fields: &[Field]) -> Result<Changes> {
        let Some(contents) = &self.contents else { return self.pointers.decode(found, fields) };
        let keys = Self::keys(&self.pointers, contents, found)?;
        match snapshot {
            Some((here, elsewhere)) => contents.lookup_in(([here].into_iter(), elsewhere), &keys, found.len(), fields),
            None => contents.lookup(&keys, found.len(), fields),
        }
        .map(|(rows, _)| rows)
    }
}

impl Tree {
    /// The rows in `spans`, and perhaps others. `own` has those that are in `contents` and not yet committed.
    pub fn seek(
        &self,
        (shape, contents): (&Arc<Shape>, Option<&Contents>),
        own: Option<&Self>,
        spans: Spans,
        fields: &[Field],
    ) -> Result<Sought> {
        let fetch = Fetch { shape: shape.clone(), pointers: self.pointers(shape), contents: contents.cloned() };
        let few_of = |tree: &Self| {
            let mut rest = spans.clone();
            take_pointers(&tree.store.read(), &mut rest, ROWS_AT_ONCE).map(|found| rest.is_empty().then_some(found))
        };
        Ok(match (few_of(self)?, own.zip(contents)) {
            (Some(found), None) => Sought::Few(fetch.rows(&found, None, fields)?),
            (Some(found), Some((own, contents))) => {
                let Some(added) = few_of(own)? else { return Ok(Sought::Most) };
                let committed = Fetch::keys(&fetch.pointers, contents, &found)?;
                let both = committed.iter().zip(Fetch::keys(&own.pointers(shape), contents, &added)?);
                let keys = both.map(|(a, b)| Ok(arrow::compute::concat(&[a, &b])?)).collect::<Result<Vec<_>>>()?;
                Sought::Few(contents.lookup_each(keys, fields)?)
            }
            (None, None) if share_of(&self.store.read(), &spans)? <= SHARE_MAX => {
                let tree = self.store.read().clone();
                let snapshot = |it: &Contents| (it.store().read().clone(), it.store().elsewhere().snapshot());
                let snapshots = Arc::new((tree, contents.map(snapshot)));
                Sought::Many(Seek { fetch, spans, snapshots })
            }
            (None, _) => Sought::Most,
        })
    }
}

impl Contents {
    /// The rows that have any of these values in the key columns, each once.
    pub fn lookup_each(&self, mut key: Vec<ArrayRef>, fields: &[Field]) -> Result<Changes> {
        // The key of a view that has one row has no columns.
        let count = |key: &[ArrayRef]| key.first().map_or(1, |values| values.len());
        if count(&key) > 1 {
            let (encoded, mut seen) = (Keys::new(&key, count(&key)), hashbrown::HashSet::new());
            let is_first = encoded.iter().map(|bytes| Some(seen.insert(bytes))).collect();
            key = key.iter().map(|array| arrow::compute::filter(array, &is_first)).collect::<Result<_, _>>()?;
        }
        Ok(self.lookup(&key, count(&key), fields)?.0)
    }
}

impl Iterator for Seek {
    type Item = Result<Changes>;

    fn next(&mut self) -> Option<Self::Item> {
        let Self { fetch, spans, snapshots } = self;
        let (tree, contents) = &**snapshots;
        (!spans.is_empty()).then(|| {
            fetch.rows(&take_pointers(tree, spans, ROWS_AT_ONCE)?, contents.as_ref(), &fetch.shape.stored_fields())
        })
    }
}
