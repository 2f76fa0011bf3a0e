//! A source as a program that embeds Weir would add one. The test has its feed, and says what it reads.

use std::sync::{Arc, mpsc};

use arrow::array::RecordBatch;
use async_trait::async_trait;
use futures::executor::block_on;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;
use weir::connectors::{Abilities, Connectors, Decoded, Failure, Feed, Piece, Positions, Source, SourceContext, Work};
use weir::coordinator::{Config, Database};
use weir::data::{ColumnBuilder, Zone, batch_of, schema_of};
use weir::error::{Error, Result, SqlState};

use crate::harness::{Client, PATIENCE};

struct Puppet {
    context: SourceContext,
    abilities: Abilities,
    password: Option<String>,
    strings: Arc<Strings>,
}

struct Strings {
    runs: mpsc::Sender<Run>,
    removed: Mutex<Vec<String>>,
    /// What is read in place of a range.
    rewritten: Option<(&'static str, &'static str)>,
}

pub struct Run {
    pub feed: Feed,
    end: oneshot::Sender<Result<(), Failure>>,
}

/// Rows are apart by `;`, their values by `,`, and NULL is nothing.
fn decode(context: &SourceContext, text: &str) -> Decoded {
    let rows = Vec::from_iter(text.split(';').map(|row| Vec::from_iter(row.split(','))));
    let columns = context.columns.iter().enumerate().map(|(place, column)| {
        let mut builder = ColumnBuilder::new(&column.sql_type, Zone::UTC, rows.len());
        builder.extend_text(rows.iter().map(|row| row.get(place).copied().filter(|it| !it.is_empty()))).unwrap();
        builder.finish()
    });
    let rows: RecordBatch = batch_of(&schema_of(&context.columns), columns.collect(), rows.len()).unwrap();
    Decoded { checksum: xxhash_rust::xxh3::xxh3_64(text.as_bytes()), ..rows.into() }
}

#[async_trait]
impl Source for Puppet {
    async fn check(&self) -> Result<Positions> {
        match &self.password {
            Some(wrong) if wrong != "sesame" => {
                Err(Error::new(SqlState::INVALID_PASSWORD, format!("{wrong} is wrong")))
            }
            _ => Ok(Positions::from([("start".into(), "here".into())])),
        }
    }

    async fn run(&self, feed: Feed) -> Result<(), Failure> {
        let (end, ended) = oneshot::channel();
        self.strings.runs.send(Run { feed, end }).unwrap();
        match ended.await {
            Ok(outcome) => outcome,
            Err(_) => std::future::pending().await,
        }
    }

    fn abilities(&self) -> Abilities {
        self.abilities.clone()
    }

    async fn reread(&self, _: &str, range: &str) -> Result<Work> {
        let text = self.strings.rewritten.filter(|(old, _)| *old == range).map_or(range, |(_, new)| new);
        let decoded = decode(&self.context, text);
        Ok(Box::new(|_| Ok(vec![decoded])))
    }

    async fn remove(&self, positions: &Positions, is_last: bool) -> Result<()> {
        self.strings.removed.lock().push(format!("{positions:?} {is_last}"));
        self.password.as_ref().map_or(Ok(()), |password| Err(Error::internal(format!("{password} has expired"))))
    }
}

impl Run {
    pub fn rows(&self, member: usize, text: &str) -> Decoded {
        decode(&self.feed.members()[member].context, text)
    }

    /// Its position and its range are the text itself.
    pub fn piece(&self, partition: &str, text: &str) -> Piece {
        Piece { range: Some(text.into()), ..Piece::new(partition).at(text).with_rows(self.rows(0, text)) }
    }

    pub fn send(&self, piece: Piece) {
        self.feed.blocking_send(piece).unwrap();
    }

    pub fn commit(&self, piece: Piece) {
        self.send(piece);
        self.flush();
    }

    pub fn flush(&self) {
        block_on(self.feed.flush()).unwrap();
    }

    pub fn end(self, outcome: Result<(), Failure>) {
        self.end.send(outcome).unwrap();
    }
}

/// A database in this process, with the connector `puppet`.
pub struct Theatre {
    pub client: Client,
    pub port: u16,
    runs: mpsc::Receiver<Run>,
    strings: Arc<Strings>,
    _runtime: tokio::runtime::Runtime,
    data: Arc<tempfile::TempDir>,
}

impl Theatre {
    pub fn open() -> Self {
        Self::open_in(tempfile::tempdir().unwrap().into(), None)
    }

    /// With no checkpoint, as after a crash.
    pub fn reopen(self, rewritten: Option<(&'static str, &'static str)>) -> Self {
        let data = self.data.clone();
        drop(self);
        Self::open_in(data, rewritten)
    }

    fn open_in(data: Arc<tempfile::TempDir>, rewritten: Option<(&'static str, &'static str)>) -> Self {
        let (sender, runs) = mpsc::channel();
        let strings = Arc::new(Strings { runs: sender, removed: Mutex::default(), rewritten });
        let (mut connectors, shared) = (Connectors::default(), strings.clone());
        connectors.add_source("puppet", move |settings, context| {
            let (group, is_exact) = (settings.text("database").map(String::from), settings.flag("exact")?.is_some());
            let abilities = Abilities { group, is_exact, can_reread: true, has_end: true, ..Abilities::default() };
            let password = settings.text("password").map(String::from);
            Ok(Puppet { context: context.clone(), abilities, password, strings: shared.clone() })
        });
        let config = Config { data: data.path().into(), workers: 2, memory_limit_bytes: 256 << 20, connectors };
        let (database, runtime) = (Database::open(config).unwrap(), tokio::runtime::Runtime::new().unwrap());
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let port = listener.local_addr().unwrap().port();
        runtime.spawn(weir::wire::serve(listener, Default::default(), database, None, CancellationToken::new()));
        Self { client: Client::connect(port, &[]).unwrap(), port, runs, strings, _runtime: runtime, data }
    }

    /// The next run that begins.
    pub fn next_run(&self) -> Run {
        self.runs.recv_timeout(PATIENCE).unwrap()
    }

    /// Runs statements that lead to one run.
    pub fn start(&mut self, sql: &str) -> Run {
        self.client.run(sql);
        self.next_run()
    }

    pub fn removed(&self) -> Vec<String> {
        self.strings.removed.lock().clone()
    }

    pub fn wait_for_status(&mut self, expected: &str) {
        let query = "SELECT concat_ws('|', status, error) FROM weir.sources ORDER BY name LIMIT 1";
        crate::harness::eventually(expected, || self.client.row(query).starts_with(expected));
    }
}
