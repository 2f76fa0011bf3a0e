//! Clusters of real processes. `WEIR_TEST_NODES=3` runs the other tests on one too.

mod failure;
mod joining;
#[cfg(target_os = "linux")]
mod namespaces;
mod relay;
mod rescaling;
mod scaling;
mod spread;

use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::nodes::{Node, as_node, lasting_address};
use crate::harness::{Client, eventually, weir};

/// What a client is told when a node is lost, and while it is missing.
const LOST: &str = "57P02";
const WAITING: &str = "57P03";

/// Its nodes have one data directory, as on shared storage, unless `flags` give each its own.
pub struct Cluster {
    pub nodes: Vec<Node>,
    addresses: Vec<String>,
    listen: String,
    directory: TempDir,
}

impl Cluster {
    /// None of its nodes has been started.
    pub fn of(nodes: usize) -> Self {
        let (addresses, listen) = ((0..nodes).map(|_| lasting_address()).collect(), lasting_address());
        Self { nodes: Vec::new(), addresses, listen, directory: TempDir::with_prefix("weir-test-").unwrap() }
    }

    pub fn start(nodes: usize, workers: usize) -> Self {
        let mut cluster = Self::of(nodes);
        cluster.launch(|_, command| _ = command.args(["--workers", &workers.to_string()]));
        cluster
    }

    pub fn launch(&mut self, flags: impl Fn(usize, &mut Command)) {
        self.nodes.clear();
        for node in 0..self.addresses.len() {
            let mut command = self.command(node);
            flags(node, &mut command);
            self.nodes.push(Node::start(command));
        }
    }

    fn command(&self, node: usize) -> Command {
        as_node(weir("serve").current_dir(&self.directory).env("WEIR_LISTEN", &self.listen), &self.addresses, node)
    }

    pub fn data(&self) -> PathBuf {
        self.directory.path().join("weir-data")
    }

    /// Gives the SQLSTATE of a refusal, and its message.
    fn try_connect(&self) -> Result<Client, (String, String)> {
        let port = self.listen.rsplit(':').next().unwrap().parse().unwrap();
        Client::try_connect(port).map_err(|report| (report.code, report.message))
    }

    /// Once it is whole.
    pub fn connect(&self) -> Client {
        let mut client = None;
        eventually("the cluster answers", || {
            client = self.try_connect().ok();
            client.as_mut().is_some_and(|it| it.query("SELECT * FROM weir.nodes").rows.len() == self.addresses.len())
        });
        client.unwrap()
    }

    #[track_caller]
    fn await_refusal(&self, message: &str) {
        eventually(message, || self.try_connect().err() == Some((WAITING.into(), message.into())));
    }
}

/// A stream, and views with several kinds of state.
const SCHEMA: &str = "
    CREATE STREAM clicks (page int, visitor int, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '1 minute');
    CREATE TABLE pages (page int PRIMARY KEY, title text);
    INSERT INTO pages SELECT n, 'page ' || n FROM generate_series(0, 499) n";
const VIEWS: [(&str, &str); 4] = [
    ("totals", "SELECT page, count(*) AS clicks, count(DISTINCT visitor) AS visitors FROM clicks GROUP BY page"),
    ("titled", "SELECT title, visitor FROM clicks JOIN pages USING (page) WHERE visitor < 20"),
    ("best", "SELECT page, clicks FROM totals ORDER BY clicks DESC, page LIMIT 5"),
    ("hourly", "SELECT window_start, page, count(*) FROM TUMBLE(clicks, ts, INTERVAL '1 hour') GROUP BY 1, 2"),
];

fn create_views(client: &mut Client) {
    client.run(SCHEMA);
    VIEWS.iter().for_each(|(name, query)| _ = client.run(&format!("CREATE MATERIALIZED VIEW {name} AS {query}")));
}

/// The `batch`th 2,000 clicks.
fn clicks(batch: usize) -> String {
    let (first, last) = (batch * 2000, batch * 2000 + 1999);
    format!(
        "INSERT INTO clicks SELECT n * 7 % 601, n % 97, TIMESTAMP '2026-01-01' + n * INTERVAL '1 second'
         FROM generate_series({first}, {last}) n"
    )
}

#[track_caller]
fn assert_views(client: &mut Client, batches: usize) {
    assert_eq!(client.row("SELECT sum(clicks) FROM totals"), (batches * 2000).to_string());
    for (name, query) in VIEWS {
        assert_eq!(client.sorted(&format!("SELECT * FROM {name}")), client.sorted(query), "{name}");
    }
}
