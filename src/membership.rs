//! This process as a node: its flags, its claim on the data directory, and starting over when the cluster loses one.
//!
//! To start over is to execute the same command again, in the same process. That ends every thread and frees all state at once,
//! and leaves one way to recover, which is the one that a crash takes.

use std::cell::RefCell;
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use clap::Args;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;
use weir::cluster::{self, Membership};
use weir::error::{Error, Result, SqlState};
use weir::storage::{FORMAT_VERSION, Fence, directory_of};

/// Tells a process that it is starting over.
const RUN: &str = "WEIR_STARTED_OVER";
/// For the clients to be told why.
const FAREWELL: Duration = Duration::from_millis(100);

#[derive(Args)]
pub struct ClusterFlags {
    /// Where the nodes of a cluster reach one another: the same list on each
    #[arg(long, env = "WEIR_CLUSTER", value_name = "HOST:PORT,…", value_delimiter = ',', requires = "node", value_parser = host_and_port)]
    cluster: Vec<String>,
    /// This node's place in that list, from 0. Node 0 takes the clients
    #[arg(long, env = "WEIR_NODE", value_name = "N", requires = "cluster")]
    node: Option<usize>,
}

/// What stays the same when a process starts over.
#[derive(Clone, Serialize, Deserialize)]
pub struct Run {
    number: u64,
    pub listen: SocketAddr,
    pub http: Option<SocketAddr>,
}

pub struct Node {
    membership: Membership,
    pub run: Run,
    has_run: bool,
}

fn host_and_port(text: &str) -> Result<String, String> {
    let is_whole = |(host, port): (&str, &str)| !host.is_empty() && port.parse::<u16>().is_ok_and(|port| port > 0);
    let text = Some(text.trim()).filter(|text| text.rsplit_once(':').is_some_and(is_whole));
    text.map(String::from).ok_or_else(|| "write HOST:PORT for each node, as in weir-0:5490,weir-1:5490".into())
}

fn refused(message: String, hint: &str) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(hint)
}

impl Node {
    /// None without `--cluster`.
    pub fn new(flags: &ClusterFlags, listen: SocketAddr, http: Option<SocketAddr>) -> Result<Option<Self>> {
        let (addresses, Some(node)) = (flags.cluster.clone(), flags.node) else { return Ok(None) };
        if node >= addresses.len() {
            return Err(refused(format!("there is no node {node} among {}", addresses.len()), "Nodes count from 0."));
        }
        if let Some((twice, _)) = addresses.iter().zip(1..).find(|(it, next)| addresses[*next..].contains(it)) {
            return Err(refused(format!("{twice} is in the cluster twice"), "Give each node an address of its own."));
        }
        let secret = std::env::var_os("WEIR_CLUSTER_SECRET").unwrap_or_default().into_encoded_bytes();
        let is_loopback = |address: &String| {
            address.to_socket_addrs().is_ok_and(|mut all| all.all(|it| it.ip().to_canonical().is_loopback()))
        };
        if let Some(address) = addresses.iter().find(|address| secret.is_empty() && !is_loopback(address)) {
            let hint = "Set WEIR_CLUSTER_SECRET to the same long, random text on every node.";
            return Err(refused(format!("refusing to form a cluster with {address} without a secret"), hint));
        }
        let earlier = std::env::var(RUN).ok().and_then(|run| serde_json::from_str(&run).ok());
        let version = format!("{} (format {FORMAT_VERSION})", env!("CARGO_PKG_VERSION"));
        Ok(Some(Self {
            membership: Membership { addresses, node, secret, version },
            has_run: earlier.is_some(),
            run: earlier.unwrap_or(Run { number: rand::random(), listen, http }),
        }))
    }

    pub fn number(&self) -> usize {
        self.membership.node
    }

    /// Has a loss end the connections and start the process over, unless it is `stopping` anyway.
    pub fn start_over_at_a_loss(&self, stopping: CancellationToken) -> Result<()> {
        let mut again = Command::new(std::env::current_exe().map_err(Error::internal)?);
        again.args(std::env::args_os().skip(1)).env(RUN, serde_json::to_string(&self.run).map_err(Error::internal)?);
        let watch = move || {
            let loss = futures::executor::block_on(cluster::loss());
            if stopping.is_cancelled() {
                tracing::warn!("stopping without a checkpoint, as a node is gone; the next start will replay the log");
                std::process::exit(0);
            }
            tracing::warn!("{loss}");
            stopping.cancel();
            std::thread::sleep(FAREWELL);
            eprintln!("error: could not start over: {}", again.exec());
            std::process::exit(1);
        };
        std::thread::Builder::new().name("watch".into()).spawn(watch).map(drop).map_err(Error::internal)
    }

    /// Shuts out whatever was this node before. One that has itself been shut out does not come back.
    pub fn claim(&self, data: &Path) -> Result<Fence> {
        let (directory, when_replaced) = (directory_of(data, self.number()), |why: &Error| cluster::give_up(why));
        match self.has_run {
            true => Fence::keep(&directory, self.run.number, when_replaced),
            false => Fence::claim(&directory, self.run.number, when_replaced),
        }
    }

    /// Blocks until the cluster is whole, and tells `waiting` each new reason why it is not.
    pub fn join(self, stopping: &CancellationToken, waiting: &dyn Fn(Error)) -> Result<()> {
        let last = RefCell::new(None);
        cluster::join(self.membership, self.has_run, &|why| {
            if stopping.is_cancelled() && cluster::loss_so_far().is_none() {
                std::process::exit(0);
            }
            if last.replace(Some(why.clone())).as_ref() != Some(&why) {
                tracing::info!("{why}: {}", why.detail.as_deref().unwrap_or_default());
                // It is told to clients that have not logged in.
                waiting(
                    Error::new(why.state, &why.message).with_hint("It goes on by itself once every node is running."),
                );
            }
        })
    }
}

/// Holds the thread if the process is about to start over.
pub fn stay_if_lost() {
    while cluster::loss_so_far().is_some() {
        std::thread::park();
    }
}
