//! A socket as timely uses it. timely would panic at a broken one and wait for good at a silent one, so it is shown neither.

use std::any::Any;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use timely::communication::allocator::ProcessBuilder;
use timely::communication::allocator::zero_copy::initialize::initialize_networking_from_sockets;
use timely::communication::allocator::zero_copy::stream::Stream;
use timely::communication::{AllocatorBuilder, Config, Hooks};

use super::mesh::Sockets;
use super::{MESH, give_up};
use crate::error::{Error, Result};

/// Keeps a firewall from forgetting a lane that is idle.
const KEEPALIVE: Duration = Duration::from_secs(10);
/// timely ends what it sends with a header of six words, all zero.
const FAREWELL_BYTES: usize = 48;

static SENT: AtomicU64 = AtomicU64::new(0);
static RECEIVED: AtomicU64 = AtomicU64::new(0);

/// Set once this node's workers are told to stop. No other node's can end before that.
pub type Closing = Arc<AtomicBool>;

/// What timely starts workers from, and what has to outlive them.
pub type Allocators = (Vec<AllocatorBuilder>, Box<dyn Any + Send>);

/// The bytes that this node has sent to the others, and received from them.
pub fn traffic() -> [u64; 2] {
    [SENT.load(Relaxed), RECEIVED.load(Relaxed)]
}

/// For so many workers on each node. All the nodes have to ask for the same `set`, which is random.
pub fn allocators(set: u64, threads: usize, closing: &Closing) -> Result<Allocators> {
    match MESH.get() {
        Some(mesh) => over(mesh.connect(set), threads, closing, None),
        None => Config::Process(threads).try_build().map_err(Error::internal),
    }
}

/// A node that says nothing for longer than `silence` is lost.
pub(super) fn over(
    sockets: Sockets,
    threads: usize,
    closing: &Closing,
    silence: Option<Duration>,
) -> Result<Allocators> {
    let line = |node: usize, socket: TcpStream| {
        socket.set_read_timeout(silence)?;
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE))?;
        io::Result::Ok(Line { socket, node, closing: closing.clone(), last_zeros: 0 })
    };
    let lines = sockets.into_iter().enumerate().map(|(node, socket)| socket.map(|it| line(node, it)).transpose());
    let hooks = Hooks::default();
    let within = ProcessBuilder::new_typed_vector(threads, hooks.refill.clone(), None);
    let networked = lines.collect::<io::Result<_>>();
    let networked =
        networked.and_then(|it| initialize_networking_from_sockets(within, it, super::node(), threads, hooks));
    let (builders, guard) = networked.unwrap_or_else(|error| give_up(format!("a socket could not be set up: {error}")));
    Ok((builders.into_iter().map(AllocatorBuilder::Tcp).collect(), Box::new(guard)))
}

struct Line {
    socket: TcpStream,
    node: usize,
    closing: Closing,
    /// How many of the last bytes that were read are zero.
    last_zeros: usize,
}

impl Line {
    fn or_give_up<T>(&self, mut attempt: impl FnMut(&TcpStream) -> io::Result<T>) -> T {
        loop {
            match attempt(&self.socket) {
                Ok(done) => return done,
                Err(error) => match error.kind() {
                    ErrorKind::Interrupted => {}
                    ErrorKind::WouldBlock => give_up(format!("node {} has fallen silent", self.node)),
                    _ => give_up(format!("node {} has gone: {error}", self.node)),
                },
            }
        }
    }
}

impl Read for Line {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.or_give_up(|mut socket| socket.read(into));
        if count == 0 && !(self.closing.load(Relaxed) && self.last_zeros >= FAREWELL_BYTES) {
            give_up(format!("node {} has gone", self.node));
        }
        let zeros = into[..count].iter().rev().take(FAREWELL_BYTES).take_while(|byte| **byte == 0).count();
        self.last_zeros = zeros + if zeros == count { self.last_zeros } else { 0 };
        RECEIVED.fetch_add(count as u64, Relaxed);
        Ok(count)
    }
}

impl Write for Line {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = self.or_give_up(|mut socket| socket.write(bytes));
        SENT.fetch_add(count as u64, Relaxed);
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Stream for Line {
    fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { socket: self.socket.try_clone()?, closing: self.closing.clone(), ..*self })
    }

    fn set_nonblocking(&self, nonblocking: bool) -> io::Result<()> {
        self.socket.set_nonblocking(nonblocking)
    }

    fn shutdown(&self, how: Shutdown) -> io::Result<()> {
        self.or_give_up(|socket| socket.shutdown(how));
        Ok(())
    }
}
