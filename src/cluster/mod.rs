//! Several processes as one server.
//!
//! Node 0 takes the clients, keeps the log and decides everything. The others do what it asks, on the state that they hold.
//! A process is one node at most, so this module's state is the process's own. Without [`join`] it is a cluster of one, and
//! every call is a plain function call.
//!
//! There is one way to fail. When any node is lost, whatever waits for another node waits for good, [`loss`] resolves, and
//! the process starts over. So no code above has to make sense of half an answer.
//!
//! * `handshake`: two nodes prove the secret to each other. `mesh`: a socket between every two nodes.
//! * `line`: such sockets as timely's. Each lane has a set, and so have the calls.
//! * `calls`: functions that run on the node that has their data. `handle`: a reference to such data. `rows`: changes in a message.

mod calls;
mod handle;
mod handshake;
mod line;
mod mesh;
mod rows;

use std::sync::{Arc, LazyLock, OnceLock};

use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::runtime::RuntimeFlavor;
use tokio::sync::SetOnce;

pub use self::calls::{Call, Pending};
pub use self::handle::Handle;
pub use self::line::{Closing, allocators, traffic};
use self::mesh::Mesh;
use crate::error::{Error, Result, SqlState};

/// What a node is told when it starts.
pub struct Membership {
    /// By node, as `HOST:PORT`. A name is looked up at each attempt, so it can move to another machine.
    pub addresses: Vec<String>,
    pub node: usize,
    pub secret: Vec<u8>,
    /// It must be the same on all nodes.
    pub version: String,
}

static MESH: OnceLock<Arc<Mesh>> = OnceLock::new();
static LOSS: LazyLock<SetOnce<Error>> = LazyLock::new(SetOnce::new);

/// Blocks until all the nodes are connected, and tells `waiting` meanwhile what is missing. A node that `has_run` waits
/// even for one that refuses it, which may be about to be replaced.
pub fn join(membership: Membership, has_run: bool, waiting: &dyn Fn(Error)) -> Result<()> {
    let mesh = Mesh::listen(membership)?;
    let sockets = mesh.form(has_run, waiting)?;
    handle::serve();
    calls::start(MESH.get_or_init(|| mesh), sockets)
}

pub fn node() -> usize {
    MESH.get().map_or(0, |mesh| mesh.membership.node)
}

pub fn nodes() -> usize {
    MESH.get().map_or(1, |mesh| mesh.membership.addresses.len())
}

pub fn others() -> impl Iterator<Item = usize> {
    (0..nodes()).filter(|other| *other != node())
}

/// None outside a cluster.
pub fn address_of(node: usize) -> Option<&'static str> {
    MESH.get().map(|mesh| mesh.membership.addresses[node].as_str())
}

/// Resolves once the process has to start over, with what to tell the clients.
pub async fn loss() -> &'static Error {
    LOSS.wait().await
}

pub fn loss_so_far() -> Option<&'static Error> {
    LOSS.get()
}

/// Has the process start over, and holds this thread until it does.
pub fn give_up(why: impl std::fmt::Display) -> ! {
    let error = Error::new(SqlState::CRASH_SHUTDOWN, format!("the cluster is starting over: {why}"));
    let _ = LOSS.set(error.with_hint("Connect again. Nothing that was acknowledged is lost."));
    loop {
        std::thread::park();
    }
}

/// Waits for another node. Other tasks of the thread's runtime go on meanwhile, so that their clients can be told of a loss.
fn waiting<T>(wait: impl FnOnce() -> T) -> T {
    let is_shared =
        tokio::runtime::Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if is_shared { tokio::task::block_in_place(wait) } else { wait() }
}

/// MessagePack with names, as plans leave fields out, and rows have to pass as plain bytes.
pub fn encode(value: &impl Serialize) -> Vec<u8> {
    rmp_serde::to_vec_named(value).unwrap_or_else(|error| give_up(format!("a message could not be written: {error}")))
}

pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> T {
    let mut input = rmp_serde::Deserializer::from_read_ref(bytes);
    // The parser has bounded it.
    input.set_max_depth(u16::MAX.into());
    T::deserialize(&mut input).unwrap_or_else(|error| give_up(format!("a message could not be read: {error}")))
}
