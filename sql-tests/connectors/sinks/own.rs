//! A sink that a program adds, whose destination commits its position with the rows.

use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::Int32Type;
use async_trait::async_trait;
use parking_lot::Mutex;
use weir::connectors::{Connectors, Sink};
use weir::coordinator::{Config, Database};
use weir::data::Changes;
use weir::error::{Error, Result};

use crate::harness::{Server, eventually};
use crate::own_functions::run;

#[derive(Default)]
struct Ledger {
    total: i64,
    position: Option<u64>,
    commits: u32,
}

struct Adder {
    ledger: Arc<Mutex<Ledger>>,
    factor: i64,
    uncommitted: i64,
}

#[async_trait]
impl Sink for Adder {
    async fn open(&mut self, _: Option<&[u8]>) -> Result<Option<u64>> {
        self.uncommitted = 0;
        Ok(self.ledger.lock().position)
    }

    async fn write(&mut self, changes: &Changes) -> Result<()> {
        let numbers = changes.rows.column(0).as_primitive::<Int32Type>().values().iter().enumerate();
        self.uncommitted += numbers.map(|(row, number)| changes.weight(row) * i64::from(*number)).sum::<i64>();
        assert_ne!(self.factor, 0);
        Ok(())
    }

    /// Of every three commits, one fails before it takes effect and one after.
    async fn commit(&mut self, position: u64) -> Result<()> {
        let mut ledger = self.ledger.lock();
        ledger.commits += 1;
        if ledger.commits % 3 != 1 {
            ledger.total += self.factor * std::mem::take(&mut self.uncommitted);
            ledger.position = Some(position);
        }
        if ledger.commits.is_multiple_of(3) { Ok(()) } else { Err(Error::internal("the line is bad")) }
    }

    async fn remove(&mut self) -> Result<()> {
        self.ledger.lock().position = None;
        Ok(())
    }
}

#[test]
fn a_programs_own_sink_gets_each_change_once() {
    let (ledger, mut connectors) = (Arc::<Mutex<Ledger>>::default(), Connectors::default());
    let shared = ledger.clone();
    connectors.add_sink("adder", move |settings, _| {
        Ok(Adder { ledger: shared.clone(), factor: settings.number("factor", 0..=9)?.unwrap_or(1), uncommitted: 0 })
    });
    let mut server = Server::start();
    server.terminate();
    let embedded = |data, statements: &[&str]| {
        let config = Config { data, workers: 2, memory_limit_bytes: 256 << 20, connectors: connectors.clone() };
        let (database, runtime) = (Database::open(config).unwrap(), tokio::runtime::Runtime::new().unwrap());
        statements.iter().try_for_each(|sql| runtime.block_on(run(&database, sql)).map(drop))
    };
    let sink = "CREATE SINK total FROM t WITH (connector = 'adder', factor = 2)";
    let schema = "CREATE TABLE t (n int); INSERT INTO t VALUES (1), (2)";
    embedded(server.data(), &[schema, sink, "WAIT FOR total", "UPDATE t SET n = 10 * n", "WAIT FOR total"]).unwrap();
    assert_eq!(ledger.lock().total, 60);

    // A program that lacks the connector keeps the changes for one that has it.
    server.restart(2);
    let mut client = server.connect();
    client.run("INSERT INTO t VALUES (5)");
    let lacking = "retrying|sink connector \"adder\" is not supported";
    eventually("it says so", || client.row("SELECT status, error FROM weir.sinks") == lacking);
    server.terminate();
    embedded(server.data(), &["WAIT FOR total", "DROP SINK total"]).unwrap();
    assert_eq!(ledger.lock().total, 70);
    assert_eq!(ledger.lock().position, None);

    let error = embedded(server.data(), &[&sink.replace('2', "0"), "WAIT FOR total"]).unwrap_err();
    assert_eq!(error.message, "internal error: the connector panicked");
}
