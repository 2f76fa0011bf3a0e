//! A database in this process, on a [`Disk`], and connections to it.

use std::path::Path;
use std::sync::{Arc, LazyLock};

use futures::TryStreamExt;
use rand::Rng;
use rand::rngs::StdRng;
use tokio::runtime::Runtime;
use weir::coordinator::{Config, Database, Response, Session, Settings};
use weir::data::{Zone, display_value};
use weir::error::{Error, Result};

use super::consumers::connectors;
use super::disk::{Disk, Image};
use crate::harness::{PATIENCE, Report};
use crate::workload::{Connection, Outcome, Row, random_resources};

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[track_caller]
fn wait<T>(what: &str, work: impl Future<Output = T>) -> T {
    RUNTIME
        .block_on(async { tokio::time::timeout(PATIENCE, work).await })
        .unwrap_or_else(|_| panic!("{what:.200} hangs"))
}

fn report(error: Error) -> Box<Report> {
    let (code, message) = (error.state.code().to_owned(), error.message.clone());
    let (detail, context) = (error.detail.clone().unwrap_or_default(), error.context.clone().unwrap_or_default());
    Box::new(Report { code, message, detail, context, ..Report::default() })
}

pub struct Engine {
    database: Database,
    pub disk: Disk,
}

impl Engine {
    /// Only the index is really kept in `directory`.
    pub fn open(disk: &Disk, directory: &Path, random: &mut StdRng) -> Outcome<Self> {
        let (workers, memory_limit_bytes) = random_resources(random);
        let config = Config { data: directory.to_owned(), workers, memory_limit_bytes, connectors: connectors() };
        let files = Arc::new(disk.clone());
        let opened = wait("opening", RUNTIME.spawn_blocking(|| Database::open_on(files, config))).unwrap();
        Ok(Self { database: opened.map_err(report)?, disk: disk.clone() })
    }

    pub fn connect(&self) -> Local {
        let _inside = RUNTIME.enter();
        let (session, mut notices) = self.database.session(Settings::new("weir", "weir"));
        RUNTIME.spawn(async move { while notices.recv().await.is_some() {} });
        Local(Some(session))
    }

    pub fn close(self) -> Outcome {
        wait("closing", RUNTIME.spawn_blocking(move || self.database.close())).unwrap().map_err(report)
    }

    /// What the disk holds if the process dies now, and perhaps the power goes too.
    pub fn crash(self, random: &mut StdRng) -> Image {
        let mut image = self.kill();
        if random.random_bool(0.65) {
            image.lose_power(random);
        }
        image
    }

    pub fn kill(self) -> Image {
        let image = self.disk.freeze();
        // Its last checkpoint cannot be written.
        _ = self.close();
        image
    }
}

pub struct Local(Option<Session>);

impl Connection for Local {
    fn execute(&mut self, sql: &str, input: &[u8], each_row: &mut dyn FnMut(Row)) -> Outcome {
        let session = self.0.as_mut().unwrap();
        let outcome = wait(sql, execute(session, sql, input, each_row));
        if outcome.is_err() {
            wait("failing", session.fail());
        }
        outcome.and(wait(sql, session.sync())).map_err(report)
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        if let Some(session) = self.0.take().filter(|_| !std::thread::panicking()) {
            wait("disconnecting", session.close());
        }
    }
}

async fn execute(session: &mut Session, sql: &str, input: &[u8], each_row: &mut dyn FnMut(Row)) -> Result<()> {
    let prepared = session.prepare(weir::sql::parse(sql)?.remove(0), &[])?;
    match session.execute(&prepared, Vec::new()).await? {
        Response::CopyIn(mut copy) => {
            for chunk in input.chunks(64 << 10) {
                copy.push(chunk).await?;
            }
            session.finish_copy(copy).await?;
        }
        Response::Rows(mut rows) => {
            while let Some(batch) = rows.batches.try_next().await? {
                batch.note_sent(batch.rows.num_rows());
                for row in 0..batch.rows.num_rows() {
                    let values = batch.rows.columns().iter().map(|column| display_value(column, row, Zone::UTC));
                    each_row(values.map(|value| value.unwrap_or_else(|| "NULL".into())).collect());
                }
            }
        }
        _ => {}
    }
    Ok(())
}
