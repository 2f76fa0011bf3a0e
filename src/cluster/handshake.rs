//! What two nodes say on a new socket, before any data.
//!
//! ```text
//! both:      hello, with a random number
//! caller:    HMAC of both hellos
//! listener:  its own HMAC of them, or that the first was wrong, or that it is busy
//! ```
//!
//! The secret never travels, no proof fits another socket, and a stranger who calls gets nothing to guess at.

use std::time::Duration;

use ring::hmac;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::Membership;
use crate::error::{Error, Result, SqlState};

const PATIENCE: Duration = Duration::from_secs(5);
const MESSAGE_BYTES_MAX: usize = 1024;

/// In JSON, so that any two versions can tell each other apart.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    version: String,
    pub node: usize,
    nodes: usize,
    /// Which of the sets of sockets this one is for.
    pub set: u64,
    nonce: [u8; 32],
}

#[derive(Serialize, Deserialize)]
enum Verdict {
    Proof(Vec<u8>),
    WrongSecret,
    Busy,
}

/// Whether trying again would not help.
pub fn is_refusal(error: &Error) -> bool {
    error.state == SqlState::INVALID_AUTHORIZATION_SPECIFICATION
}

fn refused(message: String, hint: &str) -> Error {
    Error::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message).with_hint(hint)
}

fn wrong_secret(node: usize) -> Error {
    refused(format!("node {node} has another secret"), "Set WEIR_CLUSTER_SECRET to the same value on every node.")
}

pub fn unreachable(why: impl std::fmt::Display) -> Error {
    Error::new(SqlState::UNABLE_TO_CONNECT, why.to_string())
}

impl Hello {
    fn new(own: &Membership, set: u64) -> Self {
        let (version, nodes) = (own.version.clone(), own.addresses.len());
        Self { version, node: own.node, nodes, set, nonce: rand::random() }
    }

    fn check(&self, other: &Self) -> Result<()> {
        let Self { version, node, nodes, .. } = other;
        if *version != self.version {
            let message = format!("node {node} runs Weir {}, and this one {}", version.escape_debug(), self.version);
            return Err(refused(message, "Run the same version on every node."));
        }
        if *nodes != self.nodes || node >= nodes || *node == self.node {
            let message = format!("node {node} of {nodes} does not fit node {} of {}", self.node, self.nodes);
            return Err(refused(message, "Give every node the same --cluster, and a --node of its own."));
        }
        Ok(())
    }
}

/// What one side signs.
fn transcript(side: &str, caller: &Hello, listener: &Hello) -> Vec<u8> {
    super::encode(&(side, caller, listener))
}

fn key(own: &Membership) -> hmac::Key {
    hmac::Key::new(hmac::HMAC_SHA256, &own.secret)
}

async fn send(socket: &mut TcpStream, message: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(message).map_err(Error::internal)?;
    socket.write_all(&[&(json.len() as u16).to_be_bytes(), &json[..]].concat()).await.map_err(unreachable)
}

async fn receive<T: DeserializeOwned>(socket: &mut TcpStream) -> Result<T> {
    let stranger = || unreachable("it does not speak as a node of Weir does");
    let len = usize::from(socket.read_u16().await.map_err(unreachable)?);
    let mut json = vec![0; Some(len).filter(|len| *len <= MESSAGE_BYTES_MAX).ok_or_else(stranger)?];
    socket.read_exact(&mut json).await.map_err(unreachable)?;
    serde_json::from_slice(&json).map_err(|_| stranger())
}

async fn in_time<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| Err(unreachable("it does not answer")))
}

pub async fn call(own: &Membership, node: usize, set: u64) -> Result<TcpStream> {
    in_time(async {
        let mut socket = TcpStream::connect(&own.addresses[node]).await.map_err(unreachable)?;
        socket.set_nodelay(true).map_err(unreachable)?;
        let ours = Hello::new(own, set);
        send(&mut socket, &ours).await?;
        let theirs: Hello = receive(&mut socket).await?;
        ours.check(&theirs)?;
        if theirs.node != node {
            let message = format!("node {} is at the address of node {node}", theirs.node);
            return Err(refused(message, "Give every node the same --cluster, in the same order."));
        }
        send(&mut socket, &hmac::sign(&key(own), &transcript("caller", &ours, &theirs)).as_ref()).await?;
        match receive(&mut socket).await? {
            Verdict::Proof(proof) => hmac::verify(&key(own), &transcript("listener", &ours, &theirs), &proof)
                .map_or_else(|_| Err(wrong_secret(node)), |()| Ok(socket)),
            Verdict::WrongSecret => Err(wrong_secret(node)),
            Verdict::Busy => Err(unreachable(format!("it has another node {} so far", own.node))),
        }
    })
    .await
}

/// Gives the caller's hello, unless there is no room for it.
pub async fn answer(
    own: &Membership,
    socket: &mut TcpStream,
    has_room: impl FnOnce(&Hello) -> bool,
) -> Result<Option<Hello>> {
    in_time(async {
        socket.set_nodelay(true).map_err(unreachable)?;
        let theirs: Hello = receive(socket).await?;
        let ours = Hello::new(own, theirs.set);
        send(socket, &ours).await?;
        ours.check(&theirs)?;
        let proof: Vec<u8> = receive(socket).await?;
        if hmac::verify(&key(own), &transcript("caller", &theirs, &ours), &proof).is_err() {
            return send(socket, &Verdict::WrongSecret).await.and(Err(wrong_secret(theirs.node)));
        }
        if !has_room(&theirs) {
            return send(socket, &Verdict::Busy).await.map(|()| None);
        }
        let proof = hmac::sign(&key(own), &transcript("listener", &theirs, &ours));
        send(socket, &Verdict::Proof(proof.as_ref().into())).await.map(|()| Some(theirs))
    })
    .await
}
