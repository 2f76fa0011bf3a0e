//! `count`.

use std::marker::PhantomData;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array};

use super::fold::Fold;
use super::values::Value;
use crate::error::Result;

pub struct Count<V>(PhantomData<V>);

impl<V> Count<V> {
    pub fn new() -> Self {
        Self(PhantomData)
    }
}

impl<V: Value> Fold for Count<V> {
    type Value = V;
    type State = i64;

    fn update(count: &mut i64, _: V, weight: i64) {
        *count += weight;
    }

    fn merge(count: &mut i64, other: &i64) {
        *count += other;
    }

    fn finish<'a>(&self, counts: impl Iterator<Item = &'a i64>) -> Result<ArrayRef> {
        Ok(Arc::new(Int64Array::from_iter_values(counts.copied())))
    }
}
