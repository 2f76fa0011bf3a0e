//! A reference to something on any node.
//!
//! In a message it is a number. The node that has the thing keeps it under that number until the node that got the message
//! lets go. That one may send the handle back any number of times, but not on to a third.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Call;

pub struct Handle<T>(Place<T>);

enum Place<T> {
    Here(Arc<T>),
    Afar(Arc<Lease>),
}

struct Lease {
    node: usize,
    number: u64,
}

static KEPT: Mutex<BTreeMap<u64, Arc<dyn Any + Send + Sync>>> = Mutex::new(BTreeMap::new());
static NEXT_NUMBER: AtomicU64 = AtomicU64::new(0);

const RELEASE: Call<(), u64, ()> = Call::new("release", |(), number| {
    // To drop it may take long, or release more.
    let released = KEPT.lock().remove(&number);
    drop(released);
});

pub(super) fn serve() {
    RELEASE.serve(());
}

impl<T> Handle<T> {
    pub fn new(value: T) -> Self {
        Arc::new(value).into()
    }

    pub fn node(&self) -> usize {
        if let Place::Afar(lease) = &self.0 { lease.node } else { super::node() }
    }

    /// Each node, with those of `handles` that are on it.
    pub fn by_node(handles: &[Self]) -> impl Iterator<Item = (usize, Vec<Self>)> {
        (0..super::nodes()).map(|node| (node, handles.iter().filter(|it| it.node() == node).cloned().collect()))
    }

    /// For code that runs on its [node](Self::node).
    pub fn here(&self) -> &Arc<T> {
        let Place::Here(value) = &self.0 else { panic!("a call was made on the wrong node") };
        value
    }
}

impl<T> From<Arc<T>> for Handle<T> {
    fn from(value: Arc<T>) -> Self {
        Self(Place::Here(value))
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        Self(match &self.0 {
            Place::Here(value) => Place::Here(value.clone()),
            Place::Afar(lease) => Place::Afar(lease.clone()),
        })
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        RELEASE.tell(self.node, &self.number);
    }
}

impl<T: Send + Sync + 'static> Serialize for Handle<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let number = match &self.0 {
            Place::Afar(lease) => lease.number,
            Place::Here(value) => {
                let number = NEXT_NUMBER.fetch_add(1, Relaxed);
                KEPT.lock().insert(number, value.clone());
                number
            }
        };
        (self.node(), number).serialize(serializer)
    }
}

impl<'de, T: Send + Sync + 'static> Deserialize<'de> for Handle<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (node, number) = Deserialize::deserialize(deserializer)?;
        if node != super::node() {
            return Ok(Self(Place::Afar(Arc::new(Lease { node, number }))));
        }
        let kept = KEPT.lock().get(&number).and_then(|kept| kept.clone().downcast().ok());
        kept.map(Self::from).ok_or_else(|| serde::de::Error::custom("a handle refers to nothing"))
    }
}
