//! A connection to a running server, over the PostgreSQL protocol.

use std::collections::BTreeMap;
use std::path::PathBuf;

use futures::TryStreamExt;
use tokio::runtime::Handle;
use tokio_postgres::Client;

use super::listing::Piece;
use crate::connectors::paths::Roots;
use crate::connectors::{Address, Settings};
use crate::error::{Error, Result, SqlState};
use crate::storage::IoContext;

pub struct Login {
    /// A `postgres://` URL, or `HOST:PORT` for the user `weir`.
    pub server: String,
    pub password: Option<String>,
    pub ssl_ca: Option<PathBuf>,
}

pub struct Server {
    client: Client,
    runtime: Handle,
}

/// The client is that of the connectors, which takes any server for PostgreSQL.
fn of_weir(error: impl Into<Error>) -> Error {
    error.into().rewritten(|text| text.replacen("PostgreSQL", "Weir", 1))
}

impl Server {
    pub fn connect(Login { server, password, ssl_ca }: Login, runtime: &Handle) -> Result<Self> {
        let url = if server.contains("://") { server } else { format!("postgres://weir@{server}") };
        let ssl_ca = ssl_ca.map(|path| std::path::absolute(&path).at(&path, "find")).transpose()?;
        let given = [("url", Some(url)), ("password", password), ("ssl_ca", ssl_ca.map(|it| it.display().to_string()))];
        let settings = Settings::new("", given.into_iter().filter_map(|it| Some((it.0.into(), it.1?))).collect());
        let address = Address::new(&settings, &Roots::new(vec!["/".into()]));
        let address = address.map_err(|error| error.with_message("--server is neither HOST:PORT nor a URL"))?;
        if settings.read_by(|| Ok(settings.text("password"))).is_err() {
            let message = "--ssl-ca needs a URL that ends in ?sslmode=verify-full";
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        Ok(Self { client: runtime.block_on(address.connect()).map_err(of_weir)?, runtime: runtime.clone() })
    }

    /// The statements that would make its definitions again.
    pub fn dump(&self) -> Result<Vec<String>> {
        let rows = self.runtime.block_on(self.client.query_typed("SHOW CREATE ALL", &[])).map_err(of_weir)?;
        rows.iter().map(|row| row.try_get(0).map_err(of_weir)).collect()
    }

    /// Has it keep a checkpoint for this connection. Gives the position, and each file with its size.
    pub(super) fn start_backup(&self) -> Result<(u64, BTreeMap<String, u64>)> {
        let (mut position, mut files) = (0, BTreeMap::new());
        let started = self.runtime.block_on(async {
            // It is idle while a piece is stored.
            self.client.batch_execute("SET idle_session_timeout = 0").await?;
            for row in self.client.query_typed("BACKUP START", &[]).await? {
                position = row.try_get::<_, i64>(0)? as u64;
                files.insert(row.try_get(1)?, row.try_get::<_, i64>(2)? as u64);
            }
            Ok::<_, tokio_postgres::Error>(())
        });
        started.map(|()| (position, files)).map_err(of_weir)
    }

    /// Adds a piece's bytes to `out`, at `rate` bytes a second unless that is 0.
    pub(super) fn read(&self, piece: &Piece, rate: u64, out: &mut Vec<u8>) -> Result<()> {
        let (file, bytes, rate) = (piece.file.replace('\'', "''"), &piece.bytes, rate.min(i64::MAX as u64));
        let statement = format!("BACKUP READ '{file}' FROM {} TO {} RATE {rate}", bytes.start, bytes.end);
        out.reserve_exact(piece.stored_size() as usize);
        let read = self.runtime.block_on(async {
            let mut rows = std::pin::pin!(self.client.query_typed_raw(&statement, [] as [(bool, _); 0]).await?);
            while let Some(row) = rows.try_next().await? {
                out.extend_from_slice(row.try_get(0)?);
            }
            Ok::<_, tokio_postgres::Error>(())
        });
        read.map_err(of_weir)
    }
}
