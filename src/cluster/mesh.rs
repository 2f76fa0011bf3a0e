//! Opens a *set* of sockets, one between every two nodes. A node calls those before it, and waits for those after it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::{Condvar, Mutex};
use tokio::io::Interest;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::Semaphore;

use super::handshake::{self, is_refusal, unreachable};
use super::{Membership, give_up};
use crate::error::{Error, Result, SqlState};

/// The set that carries the calls. The others have random numbers, so none is taken for one of an earlier run.
const FIRST_SET: u64 = 0;
const RETRY: Duration = Duration::from_millis(25);
/// How long a later set may take.
const PATIENCE: Duration = Duration::from_secs(30);
const HANDSHAKES_MAX: usize = 256;
/// Calls carry plans, which are read recursively.
const STACK_BYTES: usize = 64 << 20;

/// By node. This one has none.
pub type Sockets = Vec<Option<std::net::TcpStream>>;

pub struct Mesh {
    pub membership: Membership,
    /// For handshakes and calls. It is never shut down.
    pub runtime: &'static Runtime,
    /// By set and node, until the set is whole.
    opened: Mutex<HashMap<(u64, usize), TcpStream>>,
    arrival: Condvar,
    is_formed: AtomicBool,
    /// Why the last caller was turned away.
    refusal: Mutex<Option<Error>>,
}

impl Mesh {
    pub fn listen(membership: Membership) -> Result<Arc<Self>> {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        runtime.enable_all().worker_threads(2).thread_name("cluster").thread_stack_size(STACK_BYTES);
        let runtime: &Runtime = Box::leak(Box::new(runtime.build().map_err(Error::internal)?));
        let address = &membership.addresses[membership.node];
        let listener = runtime.block_on(TcpListener::bind(address)).map_err(|error| {
            Error::new(SqlState::IO_ERROR, format!("could not listen on {address} for other nodes: {error}"))
                .with_hint("In --cluster, this node's entry must be an address of this machine.")
        })?;
        let (opened, arrival, is_formed, refusal) = Default::default();
        let mesh = Arc::new(Self { membership, runtime, opened, arrival, is_formed, refusal });
        runtime.spawn(mesh.clone().accept(listener));
        Ok(mesh)
    }

    async fn accept(self: Arc<Self>, listener: TcpListener) {
        let room = Arc::new(Semaphore::new(HANDSHAKES_MAX));
        while let Ok(place) = room.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, _)) => drop(tokio::spawn(self.clone().admit(socket).map(|()| drop(place)))),
                Err(_) => tokio::time::sleep(RETRY).await,
            }
        }
    }

    async fn admit(self: Arc<Self>, mut socket: TcpStream) {
        let has_room = |hello: &handshake::Hello| hello.set != FIRST_SET || !self.is_formed.load(SeqCst);
        match handshake::answer(&self.membership, &mut socket, has_room).await {
            Ok(Some(hello)) => {
                self.opened.lock().insert((hello.set, hello.node), socket);
                self.arrival.notify_all();
            }
            Err(error) if is_refusal(&error) => {
                if self.refusal.lock().replace(error.clone()).as_ref() != Some(&error) {
                    tracing::warn!("turned a node away: {error}");
                }
            }
            Ok(None) | Err(_) => {}
        }
    }

    fn others(&self) -> impl Iterator<Item = usize> {
        (0..self.membership.addresses.len()).filter(|node| *node != self.membership.node)
    }

    /// Tries once more for the sockets that are missing. Gives them all, or else what is wrong with each of those nodes.
    fn attempt(&self, set: u64) -> Result<Sockets, BTreeMap<usize, Option<Error>>> {
        let is_closed = |socket: &TcpStream| {
            socket.ready(Interest::READABLE).now_or_never().is_some_and(|it| it.map_or(true, |it| it.is_read_closed()))
        };
        self.opened.lock().retain(|_, socket| !is_closed(socket));
        let (own, mut failures) = (&self.membership, BTreeMap::new());
        let missing = Vec::from_iter((0..own.node).filter(|node| !self.opened.lock().contains_key(&(set, *node))));
        let calls = futures::future::join_all(missing.iter().map(|node| handshake::call(own, *node, set)));
        for (node, outcome) in missing.iter().zip(self.runtime.block_on(calls)) {
            match outcome {
                Ok(socket) => drop(self.opened.lock().insert((set, *node), socket)),
                Err(error) => drop(failures.insert(*node, error)),
            }
        }

        let mut opened = self.opened.lock();
        let lacks = |opened: &HashMap<_, _>, node: usize| !opened.contains_key(&(set, node));
        self.arrival.wait_while_for(&mut opened, |opened| self.others().any(|node| lacks(opened, node)), RETRY);
        let missing = self.others().filter(|node| lacks(&opened, *node));
        let missing = BTreeMap::from_iter(missing.map(|node| (node, failures.remove(&node))));
        if !missing.is_empty() {
            return Err(missing);
        }
        let take = |node| opened.remove(&(set, node)).map(TcpStream::into_std).transpose();
        let sockets = (0..own.addresses.len()).map(take).collect::<Result<_, _>>();
        sockets.map_err(|error| [(own.node, Some(unreachable(error)))].into())
    }

    /// The first set.
    pub fn form(&self, has_run: bool, waiting: &dyn Fn(Error)) -> Result<Sockets> {
        loop {
            let missing = match self.attempt(FIRST_SET) {
                Ok(sockets) => return Ok(sockets).inspect(|_| self.is_formed.store(true, SeqCst)),
                Err(missing) => missing,
            };
            if let Some(refusal) = missing.values().flatten().find(|error| is_refusal(error) && !has_run) {
                return Err(refusal.clone());
            }
            let describe = |(node, why): (usize, Option<Error>)| {
                let why = why.map_or_else(|| "it has not called".into(), |why| why.to_string());
                (format!("node {node}"), format!("{} ({why})", self.membership.addresses[node]))
            };
            let (nodes, reasons): (Vec<_>, Vec<_>) = missing.into_iter().map(describe).unzip();
            let message = format!("the cluster is waiting for {}", nodes.join(" and "));
            waiting(Error::new(SqlState::CANNOT_CONNECT_NOW, message).with_detail(reasons.join(", ")));
        }
    }

    /// Another set, which all the nodes are asking for.
    pub fn connect(&self, set: u64) -> Sockets {
        let started = Instant::now();
        super::waiting(|| {
            loop {
                match self.attempt(set).map_err(|missing| missing.into_keys().next()) {
                    Ok(sockets) => return sockets,
                    Err(Some(node)) if started.elapsed() > PATIENCE => {
                        give_up(format!("node {node} cannot be reached"))
                    }
                    Err(_) => {}
                }
            }
        })
    }
}
