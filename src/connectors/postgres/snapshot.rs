//! Tables as they were at one moment, copied in one commit. A crash before its end leaves nothing.

use std::pin::pin;
use std::sync::Arc;

use futures::TryStreamExt;
use pgwire_replication::Lsn;
use postgres_protocol::escape::escape_literal;
use tokio_postgres::Client;

use super::address::Address;
use super::mirror::{DEFINITION, LSN, Mirror, classified, stop_one};
use super::slot::Exported;
use crate::connectors::{Failure, Feed, Piece};
use crate::data::Zone;
use crate::error::{Error, Result, SqlState};
use crate::format::{Block, CopyOptions, Direction, Splitter};

const BLOCK_BYTES: usize = 1 << 20;

pub struct Snapshot {
    client: Client,
    pub lsn: Lsn,
    pub mirrors: Vec<Arc<Mirror>>,
}

impl Snapshot {
    /// It is the `exported` one, or else of the present.
    pub async fn open(address: &Address, exported: Option<Exported>, mirrors: Vec<Arc<Mirror>>) -> Result<Self> {
        let client = address.connect().await?;
        let tables = Vec::from_iter(mirrors.iter().map(|mirror| mirror.target())).join(", ");
        let adopt = exported.as_ref().map(|it| format!("SET TRANSACTION SNAPSHOT {};", escape_literal(&it.name)));
        let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY";
        client.batch_execute(&format!("{begin}; {} SELECT", adopt.unwrap_or_default())).await?;
        // A table that is truncated or rewritten looks empty to an older snapshot. The locks rule that out from now on.
        let locks = mirrors.iter().map(|mirror| format!("{} LIMIT 0;", mirror.query()));
        client.batch_execute(&String::from_iter(locks)).await?;
        let rewritten =
            "SELECT FROM pg_class WHERE oid = ANY ($1) AND relfilenode <> coalesce(pg_relation_filenode(oid), 0)";
        if client.execute(rewritten, &[&Vec::from_iter(mirrors.iter().map(|mirror| mirror.table.oid))]).await? > 0 {
            let message = format!("one of {tables} was rewritten as its snapshot began");
            return Err(Error::new(SqlState::SERIALIZATION_FAILURE, message));
        }
        Ok(Self { client, lsn: exported.map_or(Lsn::ZERO, |it| it.lsn), mirrors })
    }

    /// Its last piece continues, so the caller ends the commit.
    pub async fn send(&self, feed: &Feed) -> Result<(), Failure> {
        for mirror in &self.mirrors {
            match self.copy(mirror, feed).await.map_err(classified) {
                Err(Failure::Stop(error)) => return Err(stop_one(feed, mirror.member, error).await),
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn copy(&self, mirror: &Mirror, feed: &Feed) -> Result<()> {
        let piece = |partition| Piece { member: mirror.member, continues: true, ..Piece::new(partition) };
        let rows = |block: Block| {
            piece(LSN)
                .with_backlog(1)
                .with_work(BLOCK_BYTES, move |_| Ok(vec![block.decode().map_err(Failure::Stop)?.into()]))
        };
        let mut splitter = Splitter::new(CopyOptions::new(Direction::From, &mirror.context.columns, Zone::UTC, &[])?);
        let mut chunks = pin!(self.client.copy_out(&format!("COPY ({}) TO STDOUT", mirror.query())).await?);
        while let Some(chunk) = chunks.try_next().await? {
            if let Some(block) = splitter.push(&chunk)? {
                feed.send(rows(block)).await?;
            }
        }
        if let Some(block) = splitter.finish()? {
            feed.send(rows(block)).await?;
        }
        feed.send(piece(DEFINITION).at(mirror.definition())).await?;
        feed.send(piece(LSN).at(self.lsn)).await
    }
}
