//! A proxy before the mock's one broker, which adds what that lacks: SASL PLAIN, TLS, partitions that appear, offsets by
//! time, and a record of what transactions committed.
//!
//! It holds the mock to old versions of the protocol, whose fields are at fixed places.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rdkafka::types::RDKafkaApiKey as Api;

use super::{Setup, TOPIC};

/// In a Metadata answer, with one replica.
const PARTITION_BYTES: usize = 26;
/// Where the first partition's fields begin in an answer that opens with its topics.
const FIRST_PARTITION: usize = 4 + 4 + 2 + TOPIC.len() + 4 + 4;
const SASL_AUTHENTICATION_FAILED: u8 = 58;

#[derive(Default)]
pub struct Script {
    pub password: Option<&'static str>,
    pub tls: Option<Arc<rustls::ServerConfig>>,
    pub hidden_partitions: usize,
    /// For a topic of one partition, as all below are.
    pub offsets_by_time_ms: BTreeMap<i64, i64>,
    /// By the first offset of each batch: whether its transaction committed, once that has ended.
    pub batches: BTreeMap<i64, Option<bool>>,
    /// The next commit takes effect, but its producer is told that it has been fenced.
    pub denies_commit: bool,
    pending_offset: Option<i64>,
    committed_offset: Option<i64>,
    is_closed: bool,
}

pub struct Front {
    port: u16,
    script: Arc<Mutex<Script>>,
}

impl Front {
    pub fn before(setup: &mut Setup) -> Self {
        let versions = [(Api::Metadata, 1), (Api::ListOffsets, 1), (Api::OffsetFetch, 1), (Api::TxnOffsetCommit, 0)];
        for (api, version) in
            versions.into_iter().chain([(Api::Fetch, 11), (Api::Produce, 7), (Api::FindCoordinator, 2)])
        {
            setup.cluster.apiversion(api, Some(0), Some(version)).unwrap();
        }
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let front = Self { port: listener.local_addr().unwrap().port(), script: Arc::default() };
        let ports = [setup.address.rsplit(':').next().unwrap().parse().unwrap(), front.port];
        setup.address = format!("127.0.0.1:{}", front.port);
        let script = front.script.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten().take_while(|_| !script.lock().is_closed) {
                let (tls, script) = (script.lock().tls.clone(), script.clone());
                client.set_nodelay(true).unwrap();
                std::thread::spawn(move || match tls.map(|tls| rustls::ServerConnection::new(tls).unwrap()) {
                    Some(tls) => serve(rustls::StreamOwned::new(tls, client), ports, &script),
                    None => serve(client, ports, &script),
                });
            }
        });
        front
    }

    pub fn script(&self) -> MutexGuard<'_, Script> {
        self.script.lock()
    }

    pub fn is_committed(&self, offset: i64) -> bool {
        self.script().batches.range(..=offset).next_back().is_some_and(|(_, outcome)| *outcome == Some(true))
    }
}

impl Drop for Front {
    fn drop(&mut self) {
        self.script().is_closed = true;
        _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}

fn receive(from: &mut impl Read) -> Option<Vec<u8>> {
    let mut length = [0; 4];
    from.read_exact(&mut length).ok()?;
    let mut frame = vec![0; Some(u32::from_be_bytes(length)).filter(|length| *length < 1 << 24)? as usize];
    from.read_exact(&mut frame).ok().map(|()| frame)
}

fn send(to: &mut impl Write, frame: &[u8]) -> Option<()> {
    to.write_all(&[&(frame.len() as u32).to_be_bytes(), frame].concat()).ok()
}

fn number(bytes: &[u8]) -> i64 {
    i64::from_be_bytes(*bytes.first_chunk().unwrap())
}

fn serve(mut client: impl Read + Write, ports: [u16; 2], script: &Mutex<Script>) -> Option<()> {
    let mut broker = TcpStream::connect((Ipv4Addr::LOCALHOST, ports[0])).ok()?;
    let password = script.lock().password;
    let mut is_admitted = password.is_none();
    loop {
        let request = receive(&mut client)?;
        let (is, id) = (|api: Api| request[..2] == (api as i16).to_be_bytes(), &request[4..8]);
        let answer = if is(Api::SaslHandshake) {
            [id, b"\0\0\0\0\0\x01\0\x05PLAIN"].concat()
        } else if is(Api::SaslAuthenticate) {
            is_admitted = request.ends_with(format!("\0ann\0{}", password?).as_bytes());
            [id, &[0, if is_admitted { 0 } else { SASL_AUTHENTICATION_FAILED }], b"\0\x05wrong\0\0\0\0"].concat()
        } else if is_admitted || is(Api::ApiVersion) {
            send(&mut broker, &request)?;
            let mut answer = receive(&mut broker)?;
            amend(&request, &mut answer, ports, &mut script.lock());
            answer
        } else {
            return None;
        };
        send(&mut client, &answer)?;
    }
}

fn amend(request: &[u8], answer: &mut Vec<u8>, ports: [u16; 2], script: &mut Script) {
    let (is, end) = (|api: Api| request[..2] == (api as i16).to_be_bytes(), answer.len());
    if is(Api::Metadata) || is(Api::FindCoordinator) {
        let [theirs, ours] = ports.map(|port| [b"127.0.0.1\0\0", &port.to_be_bytes()[..]].concat());
        memchr::memmem::find(answer, &theirs)
            .into_iter()
            .for_each(|at| answer[at..][..ours.len()].copy_from_slice(&ours));
    }
    if let Some(name) = memchr::memmem::find(answer, TOPIC.as_bytes()).filter(|_| is(Api::Metadata)) {
        answer[name + TOPIC.len() + 4] -= script.hidden_partitions as u8;
        answer.truncate(end - script.hidden_partitions * PARTITION_BYTES);
    } else if is(Api::ApiVersion) && answer[4..6] == [0, 0] {
        answer[9] += 2;
        answer.splice(10..10, [0, Api::SaslHandshake as u8, 0, 0, 0, 1, 0, Api::SaslAuthenticate as u8, 0, 0, 0, 0]);
    } else if is(Api::ListOffsets) {
        let offset = script.offsets_by_time_ms.get(&number(&request[request.len() - 8..]));
        offset.iter().for_each(|offset| answer[end - 8..].copy_from_slice(&offset.to_be_bytes()));
    } else if is(Api::Produce) {
        script.batches.insert(number(&answer[FIRST_PARTITION + 2..]), None);
    } else if is(Api::TxnOffsetCommit) {
        script.pending_offset = Some(number(&request[request.len() - 10..]));
    } else if is(Api::EndTxn) || is(Api::InitProducerId) {
        let commits = is(Api::EndTxn) && request.ends_with(&[1]) && answer.ends_with(&[0, 0]);
        script.batches.values_mut().for_each(|outcome| _ = outcome.get_or_insert(commits));
        script.committed_offset = script.pending_offset.take().filter(|_| commits).or(script.committed_offset);
        if commits && std::mem::take(&mut script.denies_commit) {
            answer[end - 1] = rdkafka::types::RDKafkaRespErr::RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH as u8;
        }
    } else if let Some(offset) = script.committed_offset.filter(|_| is(Api::OffsetFetch)) {
        answer[FIRST_PARTITION..][..8].copy_from_slice(&offset.to_be_bytes());
    }
}
