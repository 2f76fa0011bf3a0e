//! The start of a run: which tables can go on from their positions, and which need a snapshot.

use std::sync::Arc;

use async_trait::async_trait;
use pgwire_replication::Lsn;
use tokio_postgres::Client;

use super::address::{Address, promptly};
use super::mirror::{DEFINITION, LSN, Mirror, START_OVER};
use super::slot::{Slot, parse_lsn};
use super::snapshot::Snapshot;
use super::stream::Stream;
use crate::connectors::paths::Roots;
use crate::connectors::{Abilities, Failure, Feed, Piece, Positions, Settings, Source, SourceContext};
use crate::error::{Error, Result, SqlState};

pub struct PostgresSource {
    slot: Slot,
    table: String,
    context: SourceContext,
}

impl PostgresSource {
    pub fn new(settings: &Settings, context: &SourceContext, roots: &Roots) -> Result<Self> {
        if context.follow && !context.is_table {
            let hint = "Its rows can change, so use CREATE TABLE. With follow = false, a stream can take a snapshot.";
            return Err(Error::unsupported("a stream that follows a PostgreSQL table", hint));
        }
        let slot = Slot::new(Address::new(settings, roots)?, context.database);
        Ok(Self { slot, table: settings.required("table")?.into(), context: context.clone() })
    }

    /// The feed's members, but for those that no longer match their tables, which it stops.
    async fn mirrors(&self, client: &Client, feed: &Feed, members: Vec<usize>) -> Result<Vec<Arc<Mirror>>> {
        let mut mirrors = Vec::new();
        for index in members {
            let member = &feed.members()[index];
            let source = member.source::<Self>().ok_or_else(|| Error::internal("a group has two connectors"))?;
            match Mirror::new(client, index, &member.context, &source.table, &self.slot.name).await {
                Ok(mirror) if member.positions.get(DEFINITION).is_none_or(|was| *was == mirror.definition()) => {
                    mirrors.push(Arc::new(mirror));
                }
                Ok(mirror) => feed.stop(index, mirror.changed()).await?,
                Err(Failure::Stop(error)) => feed.stop(index, error).await?,
                Err(Failure::Retry(error)) => return Err(error),
            }
        }
        Ok(mirrors)
    }

    async fn follow(&self, client: Client, feed: Feed) -> Result<(), Failure> {
        let (slot, members) = (&self.slot, feed.members());
        let position = |member: usize| members[member].positions.get(LSN).map(|text| parse_lsn(text)).transpose();
        feed.note(None).await?;
        let start = slot.start(&client).await?;
        let (mut followers, mut newcomers) = (Vec::new(), Vec::new());
        for mirror in self.mirrors(&client, &feed, Vec::from_iter(0..members.len())).await? {
            match position(mirror.member)? {
                Some(lsn) if start.is_some_and(|start| start <= lsn) => followers.push((mirror, lsn)),
                Some(lsn) => feed.stop(mirror.member, self.gap(start, lsn)).await?,
                None => newcomers.push(mirror),
            }
        }
        let all = Vec::from_iter(followers.iter().map(|(mirror, _)| mirror).chain(&newcomers).map(|it| &**it));
        if all.is_empty() {
            return Err(Failure::start_over());
        }
        slot.publish(&client, &all).await?;
        let mut snapshot = None;
        if !newcomers.is_empty() {
            let names = Vec::from_iter(newcomers.iter().map(|mirror| &*mirror.table.name)).join(", ");
            feed.note(Some(format!("taking a snapshot of {names}, once PostgreSQL's open transactions end"))).await?;
            if start.is_none() {
                slot.create(&client).await?;
            }
            // Their definitions now include their entries in the publication.
            let newcomers = self.mirrors(&client, &feed, newcomers.iter().map(|it| it.member).collect()).await?;
            snapshot = Some(Snapshot::open(&slot.address, Some(slot.export_snapshot().await?), newcomers).await?);
        }
        Stream::open(slot, client, feed, followers, snapshot).await?.run().await
    }

    async fn copy_once(&self, client: Client, feed: Feed) -> Result<(), Failure> {
        let members = feed.members();
        let waiting = (0..members.len()).filter(|&member| members[member].positions.is_empty());
        let mirrors = self.mirrors(&client, &feed, waiting.collect()).await?;
        if let Some(member) = mirrors.first().map(|mirror| mirror.member) {
            Snapshot::open(&self.slot.address, None, mirrors).await?.send(&feed).await?;
            feed.send(Piece { member, ..Piece::new(LSN) }).await?;
        }
        Ok(())
    }

    fn gap(&self, start: Option<Lsn>, position: Lsn) -> Error {
        let fate = start.map_or("is gone or invalid".into(), |start| format!("has moved on to {start}"));
        let message = format!("the changes from {position} are lost: replication slot {} {fate}", self.slot.name);
        Error::new(SqlState::SNAPSHOT_TOO_OLD, message).with_hint(START_OVER)
    }
}

#[async_trait]
impl Source for PostgresSource {
    async fn check(&self) -> Result<Positions> {
        let client = self.slot.address.connect().await?;
        promptly(async {
            let mirror = Mirror::new(&client, 0, &self.context, &self.table, &self.slot.name).await;
            let mirror = mirror.map_err(Failure::into_error)?;
            client.batch_execute(&format!("{} LIMIT 0", mirror.query())).await?;
            if self.context.follow {
                self.slot.check(&client, &mirror).await?;
            }
            Ok(Positions::new())
        })
        .await
    }

    async fn run(&self, feed: Feed) -> Result<(), Failure> {
        // If the password has changed, it is enough that one table has been given the new one.
        let mut sources = Vec::from_iter(feed.members().iter().rev().filter_map(|member| member.source::<Self>()));
        sources.dedup_by(|a, b| a.slot.address.password == b.slot.address.password);
        let mut refusal = Error::internal("a group is empty");
        for source in sources {
            match source.slot.address.connect().await {
                Ok(client) if self.context.follow => return source.follow(client, feed.clone()).await,
                Ok(client) => return source.copy_once(client, feed.clone()).await,
                Err(error) => refusal = error,
            }
        }
        Err(refusal.into())
    }

    fn abilities(&self) -> Abilities {
        Abilities { group: Some(self.slot.name.clone()), is_exact: true, ..Abilities::default() }
    }

    /// If others remain, their next run takes the table out of the publication.
    async fn remove(&self, _positions: &Positions, is_last: bool) -> Result<()> {
        if !(is_last && self.context.follow) {
            return Ok(());
        }
        let name = &self.slot.name;
        let hint = format!("Run SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION {name}; in PostgreSQL.");
        self.slot.remove().await.map_err(|error| error.with_hint(hint))
    }
}
