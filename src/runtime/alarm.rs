//! Which operators wait for an instant, and how a lane tells whoever moves time on.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::HashMap;
use parking_lot::{Condvar, Mutex};

use crate::plan::VertexId;

/// Shared by a lane's workers and the one thread that waits on it.
#[derive(Default)]
pub struct Bell {
    pub state: Mutex<Ringing>,
    pub changed: Condvar,
}

#[derive(Default)]
pub struct Ringing {
    /// The earliest alarm set since this was last taken. It may have been cancelled meanwhile.
    pub earliest_us: Option<i64>,
    pub closed: bool,
}

impl Bell {
    pub fn ring_by(&self, time_us: i64) {
        let mut state = self.state.lock();
        if state.earliest_us.is_none_or(|earliest_us| time_us < earliest_us) {
            state.earliest_us = Some(time_us);
            self.changed.notify_one();
        }
    }
}

/// One worker's alarms: at most one for each node.
#[derive(Default)]
pub(super) struct Alarms {
    bell: Arc<Bell>,
    by_stage: BTreeSet<(usize, i64, VertexId)>,
    by_node: HashMap<VertexId, i64>,
}

impl Alarms {
    pub fn new(bell: Arc<Bell>) -> Self {
        Self { bell, ..Self::default() }
    }

    pub fn set(&mut self, stage: usize, node: VertexId, due_us: Option<i64>) {
        let old_us = match due_us {
            Some(due_us) => self.by_node.insert(node, due_us),
            None if self.by_node.is_empty() => return,
            None => self.by_node.remove(&node),
        };
        if old_us != due_us {
            old_us.inspect(|old_us| _ = self.by_stage.remove(&(stage, *old_us, node)));
            self.by_stage.extend(due_us.map(|due_us| (stage, due_us, node)));
            due_us.inspect(|due_us| self.bell.ring_by(*due_us));
        }
    }

    /// The nodes of `stage` whose instants have come.
    pub fn due(&self, stage: usize, time_us: i64) -> impl Iterator<Item = VertexId> {
        self.by_stage.range((stage, i64::MIN, 0)..=(stage, time_us, VertexId::MAX)).map(|(.., id)| *id)
    }

    pub fn earliest_us(&self) -> Option<i64> {
        let first_from = |stage: usize| self.by_stage.range((stage, i64::MIN, 0)..).next();
        std::iter::successors(first_from(0), |(stage, ..)| first_from(stage + 1)).map(|(_, due_us, _)| *due_us).min()
    }
}
