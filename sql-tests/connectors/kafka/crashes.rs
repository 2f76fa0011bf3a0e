use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use rdkafka::producer::BaseRecord;

use super::super::crash::kill_repeatedly;
use super::super::peer::{await_rows, kill_amid_inserts};
use super::front::Front;
use super::{Setup, TOPIC, flush};
use crate::harness::Client;
use crate::workload::for_each_seed;

#[test]
fn a_source_has_each_message_once() {
    for_each_seed(4, |random, rounds| {
        let mut it = Setup::new(2, 3);
        it.create("STREAM kept (n bigint)", "");
        it.create("STREAM passing (n bigint)", ", retention = '0'");
        it.create("TABLE keyed (k int PRIMARY KEY, n bigint)", ", key_column = 'k'");
        it.client.run("CREATE MATERIALIZED VIEW passed AS SELECT count(*), sum(n) FROM passing");
        let sent = AtomicU64::new(0);
        let send = || {
            let n = sent.fetch_add(1, SeqCst) + 1;
            let (key, value) = ((n % 10).to_string(), format!("{{\"n\":{n}}}"));
            it.producer.send(BaseRecord::to(TOPIC).key(&key).payload(&value)).unwrap();
            flush(&it.producer);
            n
        };
        let verify = |client: &mut Client| {
            let n = send();
            for query in ["SELECT count(*), sum(n) FROM kept", "SELECT * FROM passed"] {
                await_rows(client, query, &[format!("{n}|{}", n * (n + 1) / 2)]);
            }
            await_rows(client, "SELECT n FROM keyed", &Vec::from_iter((1..=n).rev().take(10).map(|n| n.to_string())));
        };
        kill_repeatedly(&mut it.server, (random, rounds), |_| send() > 0, verify);
    });
}

#[test]
fn a_sink_commits_each_row_once() {
    for_each_seed(4, |random, rounds| {
        let mut it = Setup::new(1, 1);
        let front = Front::before(&mut it);
        it.client.run("CREATE STREAM s (n int)");
        it.create("SINK out FROM s", ", format = 'raw'");
        kill_amid_inserts(&mut it.server, (random, rounds), |client| _ = client.run("WAIT FOR out"));
        assert_eq!(it.committed(&front), it.server.connect().rows("SELECT 'NULL=' || n FROM s ORDER BY n"));
    });
}
