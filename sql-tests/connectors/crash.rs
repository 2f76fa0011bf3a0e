//! Connectors on a server that is killed at random moments. For a long run:
//!
//! ```text
//! WEIR_TEST_ROUNDS=200 cargo test --release --test sql connectors::
//! ```

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use rand::Rng;
use rand::rngs::StdRng;

use super::{http, socket};
use crate::harness::{Client, Server};
use crate::workload::for_each_seed;

const LIFE_MS_MAX: u64 = 600;

/// For each of some `rounds`, calls `traffic` over and over until it returns false, which it has to once the server is dead;
/// kills the server meanwhile, sometimes amid checkpoints; starts it again with other workers; and calls `verify`.
pub fn kill_repeatedly(
    server: &mut Server,
    (random, rounds): (&mut StdRng, usize),
    traffic: impl Fn(&Server) -> bool + Sync,
    mut verify: impl FnMut(&mut Client),
) {
    for _ in 0..rounds {
        let life = Duration::from_millis(random.random_range(0..LIFE_MS_MAX));
        let (mut client, is_checkpointed, shared) = (server.connect(), random.random_bool(0.5), &*server);
        let is_dead = &std::sync::atomic::AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| while !is_dead.load(SeqCst) && traffic(shared) {});
            scope.spawn(move || {
                while is_checkpointed && client.query("CHECKPOINT").messages.ends_with('Z') {
                    std::thread::sleep(life / 3);
                }
            });
            std::thread::sleep(life);
            // Nothing new is sent to a port that is about to be free.
            is_dead.store(true, SeqCst);
            let pid = rustix::process::Pid::from_raw(shared.pid() as i32).unwrap();
            rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
        });
        server.restart(random.random_range(1..=3));
        verify(&mut server.connect());
    }
}

/// Whether a view of a count and a sum of `id` has had each of the first so many once.
fn has_each_once(client: &mut Client, view: &str) -> u64 {
    let row = client.row(&format!("SELECT count, coalesce(sum, 0) = count * (count + 1) / 2 FROM {view}"));
    row.strip_suffix("|t").unwrap_or_else(|| panic!("{view} has {row}")).parse().unwrap()
}

#[test]
fn a_generator_gives_each_row_once() {
    for_each_seed(4, |random, rounds| {
        let mut server = Server::start();
        let sources = [("kept", "STREAM", ""), ("passing", "STREAM", ", retention = '0'"), ("keyed", "TABLE", "")];
        for (name, kind, retention) in sources {
            let key = if kind == "TABLE" { "PRIMARY KEY" } else { "" };
            server.connect().run(&format!(
                "CREATE {kind} {name} (id bigint {key}, k text) WITH (connector = 'generator', rate = 20000, paused = true{retention});
                 CREATE MATERIALIZED VIEW of_{name} AS SELECT count(*), sum(id) FROM {name};
                 ALTER {kind} {name} SET (paused = false)"
            ));
        }
        let mut seen = [0; 3];
        let verify = |client: &mut Client| {
            for ((name, ..), seen) in sources.iter().zip(&mut seen) {
                assert!(has_each_once(client, &format!("of_{name}")) >= *seen);
                crate::harness::eventually("more is read", || has_each_once(client, &format!("of_{name}")) > *seen);
                *seen = has_each_once(client, &format!("of_{name}"));
            }
        };
        kill_repeatedly(&mut server, (random, rounds), |_| false, verify);
    });
}

#[test]
fn a_request_that_is_retried_with_its_key_counts_once() {
    for_each_seed(4, |random, rounds| {
        let (mut server, answered) = (Server::start(), AtomicU64::new(0));
        server
            .connect()
            .run("CREATE STREAM s (id bigint); CREATE MATERIALIZED VIEW v AS SELECT count(*), sum(id) FROM s");
        let traffic = |server: &Server| {
            let next = answered.load(SeqCst) + 1;
            let answer =
                http::try_post(server, "s", &[("Idempotency-Key", &next.to_string())], format!("{{\"id\":{next}}}"));
            answer
                .inspect(|(status, body)| assert_eq!(*status, 200, "{body}"))
                .inspect(|_| answered.store(next, SeqCst))
                .is_some()
        };
        let verify = |client: &mut Client| assert!(has_each_once(client, "v") - answered.load(SeqCst) <= 1);
        kill_repeatedly(&mut server, (random, rounds), traffic, verify);
        assert!(traffic(&server));
        assert_eq!(has_each_once(&mut server.connect(), "v"), answered.load(SeqCst));
    });
}

#[test]
fn a_connection_that_was_closed_in_order_has_its_lines() {
    for_each_seed(4, |random, rounds| {
        let (mut server, sent) = (Server::start(), AtomicU64::new(0));
        server.connect().run("CREATE STREAM s (id bigint) WITH (connector = 'socket', port = 0, format = 'csv')");
        let (port, confirmed) =
            (AtomicU64::new(socket::port_of(&mut server.connect()).into()), parking_lot::Mutex::new(vec![0]));
        let traffic = |_: &Server| {
            let id = sent.fetch_add(1, SeqCst) + 1;
            socket::send(port.load(SeqCst) as u16, format!("{id}\n")).inspect(|()| confirmed.lock().push(id)).is_ok()
        };
        let verify = |client: &mut Client| {
            let ids =
                Vec::from_iter(client.rows("SELECT id FROM s ORDER BY 1").iter().map(|id| id.parse::<u64>().unwrap()));
            assert!(
                ids.is_sorted_by(|a, b| a < b) && confirmed.lock()[1..].iter().all(|id| ids.binary_search(id).is_ok())
            );
            port.store(socket::port_of(client).into(), SeqCst);
        };
        kill_repeatedly(&mut server, (random, rounds), traffic, verify);
    });
}
