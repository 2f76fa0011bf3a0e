//! A node other than node 0. It has no log and no catalog: only segments, the state in them, and what node 0 asks of it.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::ArrayRef;
use cpu_time::ProcessTime;
use serde::{Deserialize, Serialize};

use super::database::passing_bytes;
use super::engine::Engine;
use super::system::{counts, ms, numbers, texts};
use super::{owed, sources};
use crate::cluster::{self, Call};
use crate::connectors::Connectors;
use crate::data::KEY_GROUP_BITS;
use crate::error::{Error, Result, SqlState};
use crate::functions::allowance;
use crate::state::Pool;
use crate::storage::{Share, Storage};
use crate::{relations, runtime, state, storage};

/// See [`Config`](super::Config). Without `workers`, it has as many as node 0.
pub struct NodeConfig {
    pub share: Share,
    pub workers: Option<usize>,
    pub memory_limit_bytes: u64,
    pub connectors: Connectors,
}

/// The database's identity, and node 0's workers.
type Terms = (u64, usize);

const ENLIST: Call<(Share, Option<usize>), Terms, Result<()>> =
    Call::new("enlist", |(share, own), (identity, workers)| {
        if let Some(own) = own.filter(|own| *own != workers) {
            let message = format!("node {} has {own} workers, and node 0 has {workers}", cluster::node());
            return Err(
                Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint("Give --workers to node 0 alone.")
            );
        }
        share.belong_to(identity)?;
        tracing::info!(workers, "working as node {}", cluster::node());
        Ok(())
    });

const TEND: Call<Arc<Pool>, (), ()> = Call::new("spill and sweep", |pool, ()| {
    pool.relieve(true);
    pool.segments.sweep();
});

/// What a node has used since it started.
#[derive(Serialize, Deserialize)]
pub(super) struct Usage {
    pub cpu: Duration,
    /// Sent to the other nodes, and received from them.
    pub bytes: [u64; 2],
}

const USAGE: Call<(), (), Usage> =
    Call::new("tell its usage", |(), ()| Usage { cpu: ProcessTime::now().as_duration(), bytes: cluster::traffic() });

/// Makes this process ready for node 0's calls.
pub fn serve_node(NodeConfig { share, workers, memory_limit_bytes, connectors }: NodeConfig) {
    // No ordinary query runs here, so state has more than on node 0.
    let pool = Pool::new(share.segments.clone(), memory_limit_bytes as usize / 2);
    allowance::set_default(passing_bytes(memory_limit_bytes as usize));
    storage::serve(&share.segments);
    state::serve(&pool);
    relations::serve();
    runtime::serve(&pool);
    owed::serve();
    sources::serve(&connectors);
    ENLIST.serve((share, workers));
    TEND.serve(pool);
    USAGE.serve(());
}

/// For node 0, before it asks anything else.
pub(super) fn enlist(storage: &Storage, workers: usize) -> Result<()> {
    if cluster::nodes() == 1 {
        return Ok(());
    }
    if workers * cluster::nodes() > 1 << KEY_GROUP_BITS {
        let message = format!("a cluster can have {} workers at most, in all", 1 << KEY_GROUP_BITS);
        return Err(Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message).with_hint("Give node 0 fewer --workers."));
    }
    storage::serve(&storage.segments);
    let identity = storage.identity()?;
    cluster::others().try_for_each(|node| ENLIST.send(node, &(identity, workers)).wait())
}

/// Has the other nodes delete the segments that nothing holds. No checkpoint is being written meanwhile.
pub(super) fn tend_others(pool: &Arc<Pool>) {
    TEND.on_each(pool, cluster::others().map(|node| (node, ())));
}

/// By node.
pub(super) fn usage() -> Vec<Usage> {
    USAGE.on_each(&(), (0..cluster::nodes()).map(|node| (node, ())))
}

/// `weir.nodes`.
pub(super) fn report(engine: &Engine) -> Vec<ArrayRef> {
    let nodes = Vec::from_iter(usage().into_iter().zip(0..));
    vec![
        counts(&nodes, |(_, node)| *node as u64),
        texts(&nodes, |(_, node)| cluster::address_of(*node).map(String::from)),
        counts(&nodes, |_| engine.lanes.threads() as u64),
        numbers(&nodes, |(usage, _)| ms(usage.cpu)),
        counts(&nodes, |(usage, _)| usage.bytes[0]),
        counts(&nodes, |(usage, _)| usage.bytes[1]),
    ]
}
