//! The real server, killed at random moments under the [`Workload`]. For a long run:
//!
//! ```text
//! WEIR_TEST_ROUNDS=500 cargo test --release --test sql crash::
//! ```

use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;

use crate::cluster::Cluster;
use crate::connectors::sinks::crashes::Sinks;
use crate::harness::{Client, Report, Server, weir};
use crate::workload::{Connection, Excuse, Outcome, Row, Workload, excused, for_each_seed, random_resources};

const CONNECTION_FAILURE: &str = "08006";
const NODE_LOST: &str = "57P02";
const SERVER_DIED: Excuse = &|error| [CONNECTION_FAILURE, NODE_LOST].contains(&&*error.code);
const LIFE_MS_MAX: u64 = 1200;

#[test]
fn a_killed_server_loses_nothing_that_it_acknowledged() {
    for_each_seed(3, |random, rounds| {
        let data = tempfile::tempdir().unwrap();
        let mut server = Server::launch(&mut serve(data.path(), random));
        let mut workload = Workload::create(&mut server.connect(), random);
        let mut sinks = Sinks::create(&mut server.connect(), data.path());
        for _ in 0..rounds {
            let life = Duration::from_millis(random.random_range(0..LIFE_MS_MAX));
            amid_traffic(server.connect(), &mut workload, &mut sinks, life, || {
                assert_eq!(server.process().try_wait().unwrap(), None, "the server ended by itself");
                server.kill();
            });
            while random.random_bool(0.25) {
                let mut recovering = serve(data.path(), random).stderr(Stdio::null()).spawn().unwrap();
                sleep(Duration::from_millis(random.random_range(0..150)));
                recovering.kill().unwrap();
                recovering.wait().unwrap();
            }
            server = Server::launch(&mut serve(data.path(), random));
            workload.verify_recovery(&mut server.connect());
            sinks.verify(&mut server.connect());
        }
    });
}

#[test]
fn a_cluster_whose_nodes_are_killed_loses_nothing_that_it_acknowledged() {
    lose_nodes(3, 3, &|cluster, flags| cluster.launch(|_, command| flags(command)), &|cluster, node| {
        cluster.nodes[node].restart();
    });
}

/// What starts the nodes of a cluster, each with the same flags.
type Start<'a> = &'a dyn Fn(&mut Cluster, &dyn Fn(&mut Command));

/// `lose` takes a node away and brings it back. The others have to go on by themselves.
pub fn lose_nodes(nodes: usize, rounds: usize, start: Start, lose: &dyn Fn(&mut Cluster, usize)) {
    for_each_seed(rounds, |random, rounds| {
        let (mut cluster, (workers, memory_bytes)) = (Cluster::of(nodes), random_resources(random));
        start(&mut cluster, &|it| {
            _ = it.args(["--workers", &workers.min(2).to_string(), "--memory-limit", &memory_bytes.to_string()])
        });
        let mut workload = Workload::create(&mut cluster.connect(), random);
        let mut sinks = Sinks::create(&mut cluster.connect(), &cluster.data());
        for node in (0..nodes).cycle().skip(random.random_range(0..nodes)).take(rounds) {
            let life = Duration::from_millis(random.random_range(0..LIFE_MS_MAX));
            amid_traffic(cluster.connect(), &mut workload, &mut sinks, life, || lose(&mut cluster, node));
            workload.verify_recovery(&mut cluster.connect());
            sinks.verify(&mut cluster.connect());
            assert!(cluster.nodes.iter_mut().all(|node| node.is_running()), "a node ended by itself");
        }
    });
}

fn serve(data: &Path, random: &mut StdRng) -> Command {
    let (workers, memory_bytes) = random_resources(random);
    let mut command = weir("serve");
    command.arg("--data").arg(data);
    command.args(["--workers", &workers.to_string(), "--memory-limit", &memory_bytes.to_string()]);
    command
}

/// Calls `kill` after `life`, and returns when all the clients have been cut off.
fn amid_traffic(first: Client, workload: &mut Workload, sinks: &mut Sinks, life: Duration, kill: impl FnOnce()) {
    std::thread::scope(|scope| {
        for writer in &mut workload.writers {
            let mut client = first.another();
            scope.spawn(move || while writer.step(&mut client, SERVER_DIED) {});
        }
        for follower in &mut workload.followers {
            let mut client = first.another();
            scope.spawn(move || excused(follower.relation, follower.follow(&mut client, None), SERVER_DIED));
        }
        let mut client = first.another();
        scope.spawn(move || sinks.consume(&mut client, false));
        sleep(life);
        kill();
    });
}

impl Connection for Client {
    fn execute(&mut self, sql: &str, input: &[u8], each_row: &mut dyn FnMut(Row)) -> Outcome {
        let mut reply = if input.is_empty() {
            self.send_query(sql);
            self.reply_until("D")
        } else {
            self.copy_in(sql, input)
        };
        while let Some(row) = reply.rows.pop() {
            each_row(row.into_iter().map(|value| value.unwrap_or_else(|| "NULL".into())).collect());
            reply = self.reply_until("D");
        }
        match reply.error {
            Some(error) => Err(error.into()),
            None if reply.messages.ends_with('Z') => Ok(()),
            None => Err(Report { code: CONNECTION_FAILURE.into(), ..Report::default() }.into()),
        }
    }
}
