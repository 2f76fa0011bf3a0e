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

use crate::connectors::sinks::crashes::Sinks;
use crate::harness::{Client, Report, Server, weir};
use crate::workload::{Connection, Excuse, Outcome, Row, Workload, excused, for_each_seed, random_resources};

const CONNECTION_FAILURE: &str = "08006";
const SERVER_DIED: Excuse = &|error| error.code == CONNECTION_FAILURE;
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
            kill_amid_traffic(&mut server, &mut workload, &mut sinks, life);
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

fn serve(data: &Path, random: &mut StdRng) -> Command {
    let (workers, memory_bytes) = random_resources(random);
    let mut command = weir("serve");
    command.arg("--data").arg(data);
    command.args(["--workers", &workers.to_string(), "--memory-limit", &memory_bytes.to_string()]);
    command
}

fn kill_amid_traffic(server: &mut Server, workload: &mut Workload, sinks: &mut Sinks, life: Duration) {
    std::thread::scope(|scope| {
        for writer in &mut workload.writers {
            let mut client = server.connect();
            scope.spawn(move || while writer.step(&mut client, SERVER_DIED) {});
        }
        for follower in &mut workload.followers {
            let mut client = server.connect();
            scope.spawn(move || excused(follower.relation, follower.follow(&mut client, None), SERVER_DIED));
        }
        let mut client = server.connect();
        scope.spawn(move || sinks.consume(&mut client, false));
        sleep(life);
        assert_eq!(server.process().try_wait().unwrap(), None, "the server ended by itself");
        server.kill();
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
