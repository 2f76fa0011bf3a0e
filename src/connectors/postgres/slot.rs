//! The slot and the publication of one database's tables. They have one name, which a crash cannot lose, as it follows
//! from the address and the data directory.

use std::time::Duration;

use pgwire_replication::{Lsn, ReplicationClient};
use tokio_postgres::Client;
use tokio_postgres::types::Type;
use xxhash_rust::xxh3::xxh3_64;

use super::address::{Address, promptly};
use super::mirror::Mirror;
use super::pgoutput::malformed;
use crate::error::{Error, Result, SqlState};

const VERSION_MIN: i32 = 130_000;
/// Minor releases before these may never send the changes of a table that was being written as it was published.
const CAREFUL_VERSIONS: [i32; 5] = [130_021, 140_018, 150_013, 160_009, 170_005];
const VISIBILITY_POLL: Duration = Duration::from_millis(10);

#[derive(Clone)]
pub struct Slot {
    pub address: Address,
    /// Needs no quotes.
    pub name: String,
}

/// A snapshot that other connections can adopt while this is kept.
pub struct Exported {
    /// It has exactly the transactions that commit before this.
    pub lsn: Lsn,
    pub name: String,
    _session: ReplicationClient,
}

impl Slot {
    pub fn new(address: Address, database: u64) -> Self {
        let name = format!("weir_{database:016x}_{:016x}", xxh3_64(address.identity().as_bytes()));
        Self { address, name }
    }

    /// Tries all that a run will need, and leaves nothing.
    pub async fn check(&self, client: &Client, mirror: &Mirror) -> Result<()> {
        let state = "SELECT current_setting('server_version_num')::int, current_setting('wal_level'),
            current_setting('max_replication_slots')::int - count(*) + count(*) FILTER (WHERE slot_name = $1 OR temporary
            AND starts_with(slot_name, $1)) FROM pg_replication_slots";
        let row = client.query_one(state, &[&self.name]).await?;
        let unready = |message, hint| Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message).with_hint(hint);
        if row.try_get::<_, i32>(0)? < VERSION_MIN {
            return Err(Error::unsupported("following a PostgreSQL before version 13", "Set follow = false."));
        }
        if row.try_get::<_, &str>(1)? != "logical" {
            let hint = "Run ALTER SYSTEM SET wal_level = logical there, and restart it.";
            return Err(unready("PostgreSQL's wal_level is not logical", hint));
        }
        if row.try_get::<_, i64>(2)? < 2 {
            let hint = "One slot follows the database, and a second is needed briefly. Raise max_replication_slots.";
            return Err(unready("PostgreSQL has too few free replication slots", hint));
        }
        let rehearsal = format!("CREATE PUBLICATION {}_{} FOR TABLE {}", self.name, mirror.context.id, mirror.target());
        client.batch_execute(&format!("BEGIN; {rehearsal}; ROLLBACK")).await?;
        self.session().await.map(drop)
    }

    /// Makes the publication name these tables and no others.
    pub async fn publish(&self, client: &Client, mirrors: &[&Mirror]) -> Result<()> {
        let count = "SELECT (SELECT count(*) FROM pg_publication_rel WHERE prpubid = p.oid)
            FROM pg_publication p WHERE pubname = $1";
        let count = client.query_opt(count, &[&self.name]).await?.map(|row| row.try_get::<_, i64>(0)).transpose()?;
        let tables = Vec::from_iter(std::collections::BTreeSet::from_iter(mirrors.iter().map(|it| it.target())));
        let are_all_in = mirrors.iter().all(|mirror| mirror.table.published_as.is_some());
        let statement = match count {
            Some(count) if are_all_in && count == tables.len() as i64 => return Ok(()),
            Some(_) => format!("ALTER PUBLICATION {} SET TABLE {}", self.name, tables.join(", ")),
            None => format!("CREATE PUBLICATION {} FOR TABLE {}", self.name, tables.join(", ")),
        };
        let version: i32 =
            client.query_one("SELECT current_setting('server_version_num')::int", &[]).await?.try_get(0)?;
        let is_careless = CAREFUL_VERSIONS.iter().any(|first| (first - first % 10_000..*first).contains(&version));
        let added = mirrors.iter().filter(|mirror| is_careless && mirror.table.published_as.is_none());
        let locks = added.map(|it| format!("SET LOCAL lock_timeout = '1s'; LOCK {} IN SHARE MODE;", it.target()));
        Ok(client.batch_execute(&(String::from_iter(locks) + &statement)).await?)
    }

    /// Where its changes begin. `None` if it is gone, or PostgreSQL has removed log that it needs.
    pub async fn start(&self, client: &Client) -> Result<Option<Lsn>> {
        let query = "SELECT confirmed_flush_lsn::text FROM pg_replication_slots
            WHERE slot_name = $1 AND wal_status <> 'lost' AND confirmed_flush_lsn IS NOT NULL";
        let row = client.query_opt(query, &[&self.name]).await?;
        row.map(|row| parse_lsn(row.try_get(0)?)).transpose()
    }

    /// The publication must exist by now: changes are decoded with the catalog of their own time.
    pub async fn create(&self, client: &Client) -> Result<()> {
        self.drop_slot(client).await?;
        client.execute("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", &[&self.name]).await?;
        Ok(())
    }

    /// It waits for the transactions that are writing to end.
    pub async fn export_snapshot(&self) -> Result<Exported> {
        let mut session = self.session().await?;
        let name = format!("{}_{:08x}", self.name, rand::random::<u32>());
        let command = format!("CREATE_REPLICATION_SLOT {name} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT");
        let rows = session.simple_query(&command).await?;
        let Some([_, Some(lsn), Some(name), ..]) = rows.first().map(Vec::as_slice) else { return Err(malformed()) };
        let (lsn, name) = (parse_lsn(&String::from_utf8_lossy(lsn))?, String::from_utf8_lossy(name).into());
        Ok(Exported { lsn, name, _session: session })
    }

    /// A transaction is sent once its commit is in the log, which is before other sessions see it, and long before if it
    /// waits for a standby. Waits until they do, unless that standby is this slot.
    pub async fn await_visible(&self, client: &Client, transaction: u32) -> Result<()> {
        let query = "SELECT FROM pg_locks WHERE transactionid = $1::xid AND mode = 'ExclusiveLock' AND NOT EXISTS (
            SELECT FROM pg_replication_slots JOIN pg_stat_replication ON pid = active_pid
            WHERE slot_name = $2 AND sync_state <> 'async')";
        let transaction = transaction.to_string();
        let is_hidden = || async {
            Ok(!client.query_typed(query, &[(&transaction, Type::TEXT), (&self.name, Type::TEXT)]).await?.is_empty())
        };
        while promptly(is_hidden()).await? {
            tokio::time::sleep(VISIBILITY_POLL).await;
        }
        Ok(())
    }

    pub async fn remove(&self) -> Result<()> {
        let client = self.address.connect().await?;
        promptly(self.drop_slot(&client)).await?;
        promptly(async { Ok(client.batch_execute(&format!("DROP PUBLICATION IF EXISTS {}", self.name)).await?) }).await
    }

    async fn drop_slot(&self, client: &Client) -> Result<()> {
        // The process that served an earlier run may not have noticed yet that it is over.
        let release = "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots WHERE slot_name = $1";
        if client.execute(release, &[&self.name]).await? == 0 {
            return Ok(());
        }
        let dropped = self.session().await?.simple_query(&format!("DROP_REPLICATION_SLOT {} WAIT", self.name)).await;
        // One that was still being made goes with its process.
        match dropped {
            Err(error) if client.execute(release, &[&self.name]).await? > 0 => Err(error.into()),
            _ => Ok(()),
        }
    }

    async fn session(&self) -> Result<ReplicationClient> {
        let mut session = ReplicationClient::connect_gated(self.address.replication(&self.name)?).await?;
        promptly(async { Ok(session.identify_system().await?) }).await?;
        Ok(session)
    }
}

pub fn parse_lsn(text: &str) -> Result<Lsn> {
    Lsn::parse(text).map_err(|_| malformed())
}
