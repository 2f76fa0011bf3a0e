use rdkafka::ClientConfig;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Code};

use super::super::peer::{assert_has, await_rows, await_status};
use super::front::Front;
use super::{PATIENCE, Setup, TOPIC};
use crate::harness::{Server, weir};

const NUMBERS: &str = "STREAM s (v int)";
const TIMES: &str = "STREAM s (ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '0 seconds')";

fn numbers(numbers: impl IntoIterator<Item = i32>) -> Vec<String> {
    numbers.into_iter().map(|number| format!("{{\"v\":{number}}}")).collect()
}

fn times(times: &[&str]) -> Vec<String> {
    times.iter().map(|time| format!("{{\"ts\":\"2026-01-01 {time}\"}}")).collect()
}

fn count_by(it: &mut Setup, size: &str) {
    it.create(TIMES, ", paused = true");
    it.client.run(&format!(
        "CREATE MATERIALIZED VIEW v AS SELECT window_start::time, count(*) FROM TUMBLE(s, ts, INTERVAL '1 {size}')
         GROUP BY window_start EMIT ON WINDOW CLOSE; ALTER STREAM s SET (paused = false)"
    ));
}

#[test]
fn empty_partitions_do_not_hold_windows_open() {
    let mut it = Setup::new(1, 3);
    it.produce(1, &times(&["10:00:10", "10:01:10", "10:02:10"]));
    count_by(&mut it, "minute");
    await_rows(&mut it.client, "SELECT * FROM v", &["10:00:00|1", "10:01:00|1"]);
}

#[test]
fn each_node_reads_its_own_partitions_and_one_that_stalls_holds_the_watermark() {
    let mut it = Setup::with_server(Server::launch_on(3, weir("serve").args(["--workers", "1"])), 2, 4);
    (0..4).for_each(|partition| it.cluster.partition_leader(TOPIC, partition, Some(1 + partition / 2)).unwrap());
    (0..4).for_each(|partition| it.produce(partition, &times(&["10:00", "11:00"])));
    it.cluster.broker_round_trip_time(2, std::time::Duration::from_millis(200)).unwrap();
    it.create(TIMES, ", paused = true, retention = '0'");
    it.client.run(
        "CREATE MATERIALIZED VIEW v AS SELECT window_start::time, count(*) FROM TUMBLE(s, ts, INTERVAL '1 hour')
         GROUP BY window_start EMIT ON WINDOW CLOSE; ALTER STREAM s SET (paused = false)",
    );
    await_rows(&mut it.client, "SELECT * FROM v", &["10:00:00|4"]);
    await_rows(&mut it.client, "SELECT id, rows_in FROM weir.workers ORDER BY id", &["0|4", "1|2", "2|2"]);
    it.restart();
    it.produce(1, &times(&["12:00"]));
    await_rows(&mut it.client, "SELECT * FROM v ORDER BY 1", &["10:00:00|4", "11:00:00|4"]);
}

#[test]
fn a_stalled_partition_holds_the_watermark() {
    let mut it = Setup::new(2, 2);
    (0..2).for_each(|partition| it.cluster.partition_leader(TOPIC, partition, Some(partition + 1)).unwrap());
    it.produce(0, &times(&["10:00", "11:00"]));
    it.produce(1, &times(&["10:01", "11:01"]));
    it.cluster.broker_round_trip_time(2, std::time::Duration::from_millis(200)).unwrap();
    count_by(&mut it, "hour");
    await_rows(&mut it.client, "SELECT * FROM v", &["10:00:00|2"]);
    assert_eq!(it.client.row("SELECT rows_late FROM weir.sources"), "0");
}

#[test]
fn it_finishes_though_the_last_offset_is_a_transaction_marker() {
    let mut it = Setup::new(1, 2);
    let mut config = ClientConfig::new();
    let producer: BaseProducer =
        config.set("bootstrap.servers", &it.address).set("transactional.id", "t").create().unwrap();
    producer.init_transactions(PATIENCE).and_then(|()| producer.begin_transaction()).unwrap();
    producer.send(BaseRecord::<str, str>::to(TOPIC).partition(0).payload("{\"v\":1}")).unwrap();
    producer.commit_transaction(PATIENCE).unwrap();
    it.create(NUMBERS, ", follow = false");
    it.client.run("WAIT FOR s");
    assert_eq!(it.client.rows("SELECT * FROM s"), ["1"]);
    it.create("STREAM following (v int)", "");
    await_rows(&mut it.client, "SELECT offsets, backlog FROM weir.sources", &[r#"{"0":"2","1":"0"}|0"#; 2]);
}

#[test]
fn bad_messages_are_listed_with_their_places() {
    let mut it = Setup::new(1, 1);
    it.produce(0, &[r#"{"v":1}"#, r#"{"v":"abc"}"#, "oops", "{\"v\":2,\n\"extra\":0}", "{}", r#"{"v":1.9}"#]);
    it.send(BaseRecord::to(TOPIC).key("only a key"));
    it.create("STREAM s (v int, o bigint)", ", offset_column = 'o', follow = false");
    it.client.run("WAIT FOR s");
    for _ in 0..2 {
        assert_eq!(it.client.sorted("SELECT * FROM s"), ["1|0", "2|3", "NULL|4"]);
        let errors = it.client.rows("SELECT reason, data FROM weir.errors");
        assert_eq!(errors.len(), 3);
        for (error, (place, data)) in
            errors.iter().zip([("offset 1", "abc"), ("offset 2", "oops"), ("offset 5", "1.9")])
        {
            assert_has(error, place);
            assert_has(error, data);
        }
        it.restart();
    }
}

#[test]
fn a_row_needs_its_event_time() {
    let mut it = Setup::new(1, 1);
    it.produce(0, &[r#"{"ts":null}"#, "{}", r#"{"ts":{}}"#, r#"{"ts":"2026-01-01 10:00:00.123456111"}"#]);
    it.create(TIMES, ", follow = false");
    it.client.run("WAIT FOR s");
    assert_eq!(it.client.rows("SELECT * FROM s"), ["2026-01-01 10:00:00.123456"]);
    assert_eq!(it.client.row("SELECT count(*) FROM weir.errors"), "3");
}

#[test]
fn restarts_neither_lose_nor_repeat() {
    let mut it = Setup::new(1, 1);
    it.produce(0, &numbers([10, 20, 30]));
    it.create(NUMBERS, "");
    await_rows(&mut it.client, "SELECT count(*) FROM s", &["3"]);
    it.server.terminate();
    it.produce(0, &numbers([40]));
    for _ in 0..2 {
        it.restart();
        await_rows(&mut it.client, "SELECT offsets FROM weir.sources", &[r#"{"0":"4"}"#]);
        assert_eq!(it.client.row("SELECT count(*), sum(v) FROM s"), "4|100");
    }
}

#[test]
fn what_kafka_knows_of_a_message_can_be_columns() {
    let mut it = Setup::new(1, 2);
    let headers = [("a", Some(&b"x\""[..])), ("b", None), ("c", Some(b"\xff"))];
    let headers = headers.into_iter().fold(OwnedHeaders::new(), |all, (key, value)| all.insert(Header { key, value }));
    it.send(BaseRecord::to(TOPIC).partition(1).key("7").payload("one,1").timestamp(1_767_261_600_001).headers(headers));
    it.send(BaseRecord::to(TOPIC).partition(1).key("seven").payload("two,2"));
    it.send(BaseRecord::to(TOPIC).partition(1).payload("three,3").timestamp(1000));
    let what = "STREAM s (k int, name text, h jsonb, p int, v int, o bigint, at timestamptz)";
    let columns = "key_column = 'k', headers_column = 'h', partition_column = 'p', timestamp_column = 'at'";
    assert_has(it.refusal(what, &format!(", {columns}, offset_column = 'v'")), "of type bigint");
    it.create(what, &format!(", {columns}, offset_column = 'o', format = 'csv', follow = false"));
    it.client.run("WAIT FOR s");
    let first = r#"7|one|{"a": "x\"", "b": null, "c": "\\xff"}|1|1|0|2026-01-01 10:00:00.001+00"#;
    assert_eq!(it.client.sorted("SELECT * FROM s"), [first, "NULL|three|{}|1|3|2|1970-01-01 00:00:01+00"]);
    assert_has(it.client.row("SELECT reason FROM weir.errors"), "\"seven\"");
}

#[test]
fn the_start_is_fixed_when_the_source_is_made() {
    let mut it = Setup::new(1, 1);
    it.produce(0, &numbers(0..3));
    let front = Front::before(&mut it);
    front.script().offsets_by_time_ms.insert(1_767_261_600_000, 2);
    let starts = [
        ("start = 'earliest'", "4"),
        ("start = 'latest'", "1"),
        ("start_offsets = '0:1'", "3"),
        ("start_time = '2026-01-01 11:00+01'", "2"),
        ("start_time = '2100-01-01'", "1"),
    ];
    for (index, (start, _)) in starts.iter().enumerate() {
        it.create(&format!("STREAM s{index} (v int)"), &format!(", {start}, paused = true, follow = false"));
    }
    it.produce(0, &numbers([3]));
    it.restart();
    for (index, (_, count)) in starts.iter().enumerate() {
        it.client.run(&format!("ALTER STREAM s{index} SET (paused = false)"));
        it.client.run(&format!("WAIT FOR s{index}"));
        assert_eq!(it.client.row(&format!("SELECT count(*), max(v) FROM s{index}")), format!("{count}|3"));
    }
    assert_has(it.refusal(NUMBERS, ", start_offsets = '0:5'"), "can start from 0 to 4, not at 5");
    assert_has(it.refusal(NUMBERS, ", start_offsets = '1:0'"), "has no partition 1");
    assert_has(it.refusal(NUMBERS, ", start = 'latest', start_offsets = '0:0'"), "only one of");
}

#[test]
fn a_new_partition_is_read_from_its_beginning() {
    let mut it = Setup::new(1, 3);
    (0..3).for_each(|partition| it.produce(partition, &numbers([partition])));
    let front = Front::before(&mut it);
    front.script().hidden_partitions = 2;
    it.create(NUMBERS, ", start = 'latest'");
    await_status(&mut it.client, "s", "running");
    front.script().hidden_partitions = 1;
    await_rows(&mut it.client, "SELECT * FROM s", &["1"]);
    it.server.kill();
    front.script().hidden_partitions = 0;
    it.restart();
    await_rows(&mut it.client, "SELECT * FROM s", &["1", "2"]);
}

/// The mock keeps 5 MiB of a partition.
fn expire(it: &Setup) {
    (0..8).for_each(|_| it.produce(0, &[format!("{{\"v\":0{}}}", " ".repeat(900_000))]));
}

#[test]
fn expired_offsets_stop_the_source() {
    let mut it = Setup::new(1, 1);
    it.produce(0, &numbers([1]));
    it.create(NUMBERS, "");
    await_rows(&mut it.client, "SELECT * FROM s", &["1"]);
    it.cluster.request_errors(Api::Fetch, &[Code::RD_KAFKA_RESP_ERR_OFFSET_OUT_OF_RANGE]);
    assert_has(await_status(&mut it.client, "s", "failed"), "have expired");
    expire(&it);
    it.restart();
    assert_has(await_status(&mut it.client, "s", "failed"), "Partition 0 was to be read from offset 1, but begins at");
    assert_eq!(it.client.rows("SELECT * FROM s"), ["1"]);
}

#[test]
fn expiry_is_noticed_in_a_partition_that_was_empty() {
    let mut it = Setup::new(1, 1);
    it.create(NUMBERS, "");
    await_rows(&mut it.client, "SELECT offsets FROM weir.sources", &[r#"{"0":"0"}"#]);
    it.server.kill();
    expire(&it);
    it.restart();
    assert_has(await_status(&mut it.client, "s", "failed"), "have expired");
}

#[test]
fn ranges_are_read_again_after_a_crash_unless_they_have_expired() {
    let mut it = Setup::new(1, 2);
    it.create(NUMBERS, ", retention = '0'");
    it.client.run("CREATE MATERIALIZED VIEW v AS SELECT count(*), sum(v) FROM s");
    for count in 1..=6 {
        it.produce(count % 2, &numbers([1]));
        await_rows(&mut it.client, "SELECT * FROM v", &[format!("{count}|{count}")]);
        if count == 4 {
            it.restart();
            assert_eq!(it.client.row("SELECT * FROM v"), "4|4");
        }
    }
    it.server.kill();
    expire(&it);
    it.restart();
    assert_has(it.client.error("SELECT * FROM v"), "Offset out of range");
}

#[test]
fn outages_show_and_faults_lose_nothing() {
    let mut it = Setup::new(2, 2);
    it.create(NUMBERS, "");
    it.produce(0, &numbers(0..10));
    await_rows(&mut it.client, "SELECT count(*) FROM s", &["10"]);
    (1..=2).for_each(|broker| it.cluster.broker_down(broker).unwrap());
    assert_has(await_status(&mut it.client, "s", "retrying"), "Kafka topic \"events\" at 127.0.0.1:");
    (1..=2).for_each(|broker| it.cluster.broker_up(broker).unwrap());
    let faults = [
        Code::RD_KAFKA_RESP_ERR__TRANSPORT,
        Code::RD_KAFKA_RESP_ERR_NOT_LEADER_FOR_PARTITION,
        Code::RD_KAFKA_RESP_ERR_TOPIC_AUTHORIZATION_FAILED,
        Code::RD_KAFKA_RESP_ERR_INVALID_MSG,
    ];
    it.cluster.request_errors(Api::Fetch, &faults);
    it.produce(1, &numbers(10..20));
    (0..2).for_each(|partition| it.cluster.partition_leader(TOPIC, partition, Some(2 - partition)).unwrap());
    it.produce(0, &numbers(20..30));
    await_rows(&mut it.client, "SELECT count(*), count(DISTINCT v) FROM s", &["30|30"]);
    assert_eq!(await_status(&mut it.client, "s", "running"), "NULL");
}
