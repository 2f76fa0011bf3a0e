//! Where a database is, and the two kinds of connection to it. Both get their TLS from the same code.

use std::error::Error as _;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use pgwire_replication::tls::rustls::maybe_upgrade_to_tls;
use pgwire_replication::{PgWireError, ReplicationConfig, SslMode, TlsConfig};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_postgres::{Client, NoTls};
use url::{Host, Url};

use crate::connectors::Settings;
use crate::connectors::paths::{Confined, Roots};
use crate::error::{Error, Result, SqlState};

const PATIENCE: Duration = Duration::from_secs(10);
const APPLICATION: &str = "weir";
/// Fixes the text of values. A query that row security would filter fails, and nothing times out in a long snapshot.
const SESSION: &str = "-c DateStyle=ISO -c IntervalStyle=postgres -c TimeZone=UTC -c extra_float_digits=3 \
    -c bytea_output=hex -c row_security=off -c statement_timeout=0 -c idle_in_transaction_session_timeout=0";
const URL_HINT: &str = "Write postgres://user:password@host:5432/database, with %-escapes for special characters. It \
    may end in ?sslmode=disable, prefer, require or verify-full.";
/// The library's verify-ca checks the host's name too, so it is not offered.
const SSL_MODES: [(&str, SslMode); 4] = [
    ("disable", SslMode::Disable),
    ("prefer", SslMode::Prefer),
    ("require", SslMode::Require),
    ("verify-full", SslMode::VerifyFull),
];

#[derive(Clone)]
pub struct Address {
    host: String,
    port: u16,
    database: String,
    user: String,
    pub password: String,
    ssl_mode: SslMode,
    authority: Option<Confined>,
}

impl Address {
    pub fn new(settings: &Settings, roots: &Roots) -> Result<Self> {
        let mut address = settings.read("url", URL_HINT, Self::parse)?.ok_or_else(|| settings.missing("url"))?;
        if address.password.is_empty() {
            address.password = settings.text("password").unwrap_or_default().into();
        }
        if address.ssl_mode.verifies_certificate() {
            address.authority = settings.text("ssl_ca").map(|path| roots.resolve(path));
        }
        Ok(address)
    }

    fn parse(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok().filter(|url| ["postgres", "postgresql"].contains(&url.scheme()))?;
        let decoded = |text| Some(percent_decode_str(text).decode_utf8().ok().filter(|it| !it.contains('\0'))?.into());
        let mut ssl_mode = SslMode::Prefer;
        for (name, value) in url.query_pairs() {
            ssl_mode = SSL_MODES.iter().find(|(word, _)| name == "sslmode" && value == *word)?.1;
        }
        let host = match url.host()? {
            Host::Ipv6(address) => address.to_string(),
            host => host.to_string().to_lowercase(),
        };
        let user: String = decoded(url.username())?;
        let database = match url.path().trim_start_matches('/') {
            "" => user.clone(),
            name => decoded(name)?,
        };
        let (port, password) = (url.port().unwrap_or(5432), decoded(url.password().unwrap_or_default())?);
        let is_whole = !user.is_empty() && url.fragment().is_none();
        is_whole.then_some(Self { host, port, database, user, password, ssl_mode, authority: None })
    }

    /// All but the password. Sources with the same one can share a connection.
    pub fn identity(&self) -> String {
        let Self { host, port, database, user, ssl_mode, authority, .. } = self;
        let mode = SSL_MODES.iter().find(|(_, mode)| mode == ssl_mode).map_or("", |(word, _)| word);
        format!("{user}@{host}:{port}/{database}?{mode}&{}", authority.is_some())
    }

    pub async fn connect(&self) -> Result<Client> {
        let mut config = tokio_postgres::Config::new();
        config.user(&self.user).dbname(&self.database).application_name(APPLICATION).options(SESSION);
        config.password(&self.password).ssl_mode(tokio_postgres::config::SslMode::Disable);
        let tls = self.tls()?;
        let connected = promptly(async {
            let socket = TcpStream::connect((&*self.host, self.port)).await.map_err(PgWireError::from)?;
            let keepalive = TcpKeepalive::new().with_time(PATIENCE).with_interval(PATIENCE);
            socket.set_nodelay(true).and(SockRef::from(&socket).set_tcp_keepalive(&keepalive)).ok();
            Ok(config.connect_raw(maybe_upgrade_to_tls(socket, &tls, &self.host).await?, NoTls).await?)
        });
        let (client, connection) = connected.await.map_err(|error| {
            let message = format!("could not connect to PostgreSQL at {}:{}: {error}", self.host, self.port);
            Error::new(SqlState::UNABLE_TO_CONNECT, message)
        })?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// The slot and the publication are both called `name`.
    pub fn replication(&self, name: &str) -> Result<ReplicationConfig> {
        let config = ReplicationConfig::new(&self.host, &self.user, &self.password, &self.database, name, name);
        Ok(config.with_port(self.port).with_tls(self.tls()?).with_options(SESSION).with_application_name(APPLICATION))
    }

    fn tls(&self) -> Result<TlsConfig> {
        // The library takes only a path. To open it first shows that it stays within its directory.
        let checked = |file: &Confined| -> Result<PathBuf> {
            file.open().map(|_| file.path().into()).map_err(|error| file.failed("open", error))
        };
        let ca_pem_path = self.authority.as_ref().map(checked).transpose()?;
        Ok(TlsConfig { mode: self.ssl_mode, ca_pem_path, sni_hostname: Some(self.host.clone()), ..<_>::default() })
    }
}

/// For what a healthy server answers at once.
pub async fn promptly<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    let silent = |_| lost(format!("no answer in {} seconds", PATIENCE.as_secs()));
    tokio::time::timeout(PATIENCE, request).await.map_err(silent)?
}

pub fn lost(message: impl Into<String>) -> Error {
    Error::new(SqlState::CONNECTION_FAILURE, message)
}

impl From<tokio_postgres::Error> for Error {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(report) = error.as_db_error() else {
            return lost(error.source().map_or(format!("PostgreSQL: {error}"), |cause| format!("{error}: {cause}")));
        };
        let error = Self::new(SqlState::of(report.code().code()), format!("PostgreSQL says: {}", report.message()));
        let error = report.detail().into_iter().fold(error, Self::with_detail);
        report.hint().into_iter().fold(error, Self::with_hint)
    }
}

impl From<PgWireError> for Error {
    fn from(error: PgWireError) -> Self {
        lost(match error {
            PgWireError::Io(cause) => cause.to_string(),
            PgWireError::Server(message) => format!("PostgreSQL says: {message}"),
            other => other.to_string(),
        })
    }
}
