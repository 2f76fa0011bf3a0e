//! Logical replication, as commits.
//!
//! Whole transactions are gathered for as long as more have arrived, and sent as one commit. One that outgrows a piece is
//! sent as it comes, in pieces that continue. Only the tables that changed get a new position; all get one at each
//! heartbeat, and when that is durable the slot follows.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use pgwire_replication::{Lsn, ReplicationClient, ReplicationEvent};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_postgres::Client;

use super::address::{lost, promptly};
use super::edits::{Edits, Layout};
use super::mirror::{LSN, Mirror, stop_one};
use super::pgoutput::{self, Message};
use super::slot::Slot;
use super::snapshot::Snapshot;
use crate::connectors::{Body, Failure, Feed, Piece};
use crate::error::{Error, Result};

const PIECE_BYTES: usize = 512 << 10;
const HEARTBEAT: Duration = Duration::from_secs(1);
/// A table can be dropped or altered with no word in the stream, and a server can fall silent.
const INSPECTION: Duration = Duration::from_secs(3);
/// The client reads ahead by messages, whatever their size.
const MESSAGES_AHEAD: usize = 1024;

struct Follower {
    mirror: Arc<Mirror>,
    /// It has the transactions before this from a snapshot or an earlier run.
    since: Lsn,
    layout: Option<Layout>,
    /// Of whole transactions, and of the open one.
    whole: Edits,
    open: Edits,
    /// It has rows in pieces that continue.
    is_in_commit: bool,
}

pub struct Stream<'a> {
    slot: &'a Slot,
    client: Client,
    replication: ReplicationClient,
    feed: Feed,
    followers: Vec<Follower>,
    by_table: HashMap<u32, Vec<usize>>,
    joining: Option<Snapshot>,
    /// All transactions that commit before it have been received.
    reached: Lsn,
    /// Where the open transaction commits.
    transaction: Option<Lsn>,
    transaction_id: u32,
    /// More had arrived than the last commit could take.
    is_behind: bool,
    whole_bytes: usize,
    open_bytes: usize,
}

impl<'a> Stream<'a> {
    pub async fn open(
        slot: &'a Slot,
        client: Client,
        feed: Feed,
        followers: Vec<(Arc<Mirror>, Lsn)>,
        joining: Option<Snapshot>,
    ) -> Result<Self> {
        let joiners = joining.iter().flat_map(|it| it.mirrors.iter().map(|mirror| (mirror.clone(), it.lsn)));
        let followers = Vec::from_iter(followers.into_iter().chain(joiners).map(|(mirror, since)| {
            let (whole, open) = Default::default();
            Follower { mirror, since, layout: None, whole, open, is_in_commit: false }
        }));
        let mut by_table = HashMap::<_, Vec<_>>::new();
        followers.iter().enumerate().for_each(|(at, it)| by_table.entry(it.mirror.table.oid).or_default().push(at));
        let reached = followers.iter().map(|follower| follower.since).min().unwrap_or(Lsn::ZERO);
        let config = slot.address.replication(&slot.name)?.with_start_lsn(reached).with_ack_lsn(Lsn::ZERO);
        let config = config.with_status_interval(HEARTBEAT / 4).with_buffer_size(MESSAGES_AHEAD);
        let mut replication = ReplicationClient::connect(config).await?;
        promptly(async { Ok(replication.wait_started().await?) }).await?;
        Ok(Self {
            slot,
            client,
            replication,
            feed,
            followers,
            by_table,
            joining,
            reached,
            transaction: None,
            transaction_id: 0,
            is_behind: false,
            whole_bytes: 0,
            open_bytes: 0,
        })
    }

    pub async fn run(mut self) -> Result<(), Failure> {
        let (confirm, mut confirmed) = mpsc::unbounded_channel();
        let (mut heartbeat_due, mut inspection_due) = (Instant::now(), Instant::now() + INSPECTION);
        let mut logged = Lsn::ZERO;
        self.reach(self.reached).await?;
        self.feed.connected().await?;
        loop {
            let is_between = self.transaction.is_none();
            let due = if is_between { heartbeat_due.min(inspection_due) } else { inspection_due };
            tokio::select! {
                biased;
                Some(lsn) = confirmed.recv() => self.replication.update_applied_lsn(lsn),
                () = tokio::time::sleep_until(due) => {}
                event = self.replication.recv() => self.take_all(event.map_err(Error::from)?).await?,
            }
            if Instant::now() >= inspection_due {
                for follower in 0..self.followers.len() {
                    self.inspect(follower).await?;
                }
                inspection_due = Instant::now() + INSPECTION;
            }
            if Instant::now() >= heartbeat_due && self.transaction.is_none() {
                if self.joining.is_none() && (logged < self.reached || self.is_behind) {
                    self.is_behind &= logged < self.reached;
                    let (confirm, lsn) = (confirm.clone(), self.reached);
                    self.send_whole(Some(Box::new(move || _ = confirm.send(lsn)))).await?;
                    logged = lsn;
                }
                heartbeat_due = Instant::now() + HEARTBEAT;
            }
        }
    }

    /// Takes an event and those that wait behind it, up to a commit's worth.
    async fn take_all(&mut self, mut event: Option<ReplicationEvent>) -> Result<(), Failure> {
        loop {
            match event.ok_or_else(|| lost("PostgreSQL has ended the replication"))? {
                ReplicationEvent::Begin { final_lsn, xid, .. } => {
                    self.reach(final_lsn).await?;
                    (self.transaction, self.transaction_id) = (Some(final_lsn), xid);
                }
                ReplicationEvent::XLogData { data, .. } => {
                    self.open_bytes += data.len();
                    self.take(pgoutput::parse(data).map_err(Failure::Stop)?).await?;
                    if self.open_bytes >= PIECE_BYTES {
                        self.send_open().await?;
                    }
                }
                ReplicationEvent::Commit { end_lsn, .. } => {
                    self.followers.iter_mut().for_each(|follower| follower.whole.append(&mut follower.open));
                    self.whole_bytes += std::mem::take(&mut self.open_bytes);
                    self.transaction = None;
                    self.reach(end_lsn).await?;
                    if self.whole_bytes >= PIECE_BYTES || self.followers.iter().any(|it| it.is_in_commit) {
                        break;
                    }
                }
                ReplicationEvent::KeepAlive { wal_end, .. } if self.transaction.is_none() => {
                    self.reach(wal_end).await?;
                }
                _ => {}
            }
            // To wait without a budget keeps the scheduler from making a full queue look empty.
            match tokio::task::unconstrained(self.replication.recv()).now_or_never() {
                Some(next) => event = next.map_err(Error::from)?,
                None => break,
            }
        }
        self.is_behind = self.whole_bytes >= PIECE_BYTES;
        if self.whole_bytes > 0 || self.transaction.is_none() {
            self.send_whole(None).await?;
        }
        Ok(())
    }

    /// Between transactions. Commits the snapshot if its place has come.
    async fn reach(&mut self, lsn: Lsn) -> Result<(), Failure> {
        self.reached = self.reached.max(lsn);
        if let Some(snapshot) = self.joining.take_if(|snapshot| snapshot.lsn <= self.reached) {
            self.send_whole(None).await?;
            snapshot.send(&self.feed).await?;
            self.followers.iter_mut().for_each(|follower| follower.is_in_commit = true);
            self.send_whole(None).await?;
            self.feed.note(None).await?;
        }
        Ok(())
    }

    async fn take(&mut self, message: Message) -> Result<(), Failure> {
        let transaction = self.transaction;
        let takes = |follower: &Follower| Some(follower.since) <= transaction;
        match message {
            Message::Change { table, old, new } => {
                for &index in self.by_table.get(&table).into_iter().flatten() {
                    let follower = &mut self.followers[index];
                    match &follower.layout {
                        _ if !takes(follower) => {}
                        Some(layout) => {
                            follower.open.push(layout, old.as_deref(), new.as_deref()).map_err(Failure::Stop)?;
                        }
                        None => return self.stop(index, self.followers[index].mirror.changed()).await,
                    }
                }
            }
            Message::Truncate(tables) => {
                for &index in tables.iter().filter_map(|table| self.by_table.get(table)).flatten() {
                    if takes(&self.followers[index]) {
                        self.followers[index].open = Edits::truncation();
                    }
                }
            }
            Message::Relation { table, fields } => {
                for index in self.by_table.get(&table).cloned().unwrap_or_default() {
                    self.followers[index].layout = Layout::new(&self.followers[index].mirror, &fields);
                    // The message does not tell a column from an earlier one of the same name.
                    self.slot.await_visible(&self.client, self.transaction_id).await?;
                    self.inspect(index).await?;
                }
            }
            Message::Other => {}
        }
        Ok(())
    }

    async fn inspect(&mut self, index: usize) -> Result<(), Failure> {
        let follower = &self.followers[index];
        match promptly(follower.mirror.check_unchanged(&self.client, &self.slot.name).map(Ok)).await? {
            Err(Failure::Stop(error)) => self.stop(index, error).await,
            other => other,
        }
    }

    /// The table keeps the transactions before the open one.
    async fn stop(&mut self, index: usize, error: Error) -> Result<(), Failure> {
        if self.whole_bytes > 0 {
            self.send_whole(None).await?;
        }
        Err(stop_one(&self.feed, self.followers[index].mirror.member, error).await)
    }

    /// Sends the whole transactions as a commit. With `on_durable`, it has the position of every table.
    async fn send_whole(&mut self, on_durable: Option<Box<dyn FnOnce() + Send>>) -> Result<()> {
        let mut pieces = Vec::new();
        for follower in &mut self.followers {
            let before = pieces.len();
            add_pieces(&follower.mirror, std::mem::take(&mut follower.whole), &mut pieces);
            if std::mem::take(&mut follower.is_in_commit) || on_durable.is_some() || pieces.len() > before {
                pieces.push(piece_of(&follower.mirror).at(self.reached.max(follower.since)));
            }
        }
        if let Some(last) = pieces.last_mut() {
            (last.continues, last.on_durable) = (false, on_durable);
        }
        self.whole_bytes = 0;
        self.send(pieces).await
    }

    /// Sends what there is of the open transaction.
    async fn send_open(&mut self) -> Result<()> {
        if self.whole_bytes > 0 {
            self.send_whole(None).await?;
        }
        let mut pieces = Vec::new();
        for follower in &mut self.followers {
            let before = pieces.len();
            add_pieces(&follower.mirror, std::mem::take(&mut follower.open), &mut pieces);
            follower.is_in_commit |= pieces.len() > before;
        }
        self.open_bytes = 0;
        self.send(pieces).await
    }

    async fn send(&mut self, pieces: Vec<Piece>) -> Result<()> {
        for piece in pieces {
            self.feed.send(piece.with_backlog(self.is_behind.into())).await?;
        }
        Ok(())
    }
}

fn piece_of(mirror: &Mirror) -> Piece {
    Piece { member: mirror.member, continues: true, ..Piece::new(LSN) }
}

fn add_pieces(mirror: &Arc<Mirror>, edits: Edits, pieces: &mut Vec<Piece>) {
    if edits.truncates {
        pieces.push(Piece { body: Body::Truncate, ..piece_of(mirror) });
    }
    if edits.bytes > 0 {
        let (piece, mirror) = (piece_of(mirror), mirror.clone());
        pieces.push(piece.with_work(edits.bytes, move |_| Ok(vec![edits.decode(&mirror).map_err(Failure::Stop)?])));
    }
}
