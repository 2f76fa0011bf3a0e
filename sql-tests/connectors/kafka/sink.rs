use std::collections::BTreeMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use parking_lot::Mutex;
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedMessage};
use rdkafka::types::{RDKafkaApiKey as Api, RDKafkaRespErr as Code};
use serde_json::{Value, json};

use super::super::peer::{assert_has, await_rows, await_status};
use super::front::Front;
use super::{Setup, shown};

impl Setup {
    fn delivered(&mut self) -> Vec<String> {
        self.client.run("WAIT FOR out");
        self.consume().iter().map(shown).collect()
    }

    /// What a consumer of only committed messages would get.
    pub(super) fn committed(&self, front: &Front) -> Vec<String> {
        self.consume().iter().filter(|message| front.is_committed(message.offset())).map(shown).collect()
    }
}

#[test]
fn rows_are_appended_with_or_without_their_weights() {
    let mut it = Setup::new(1, 1);
    it.client.run("CREATE STREAM s (k text, v int); INSERT INTO s VALUES ('a', 1)");
    it.create("SINK out FROM s", ", key = 'k', key_format = 'raw'");
    it.client.run("INSERT INTO s VALUES ('a', NULL)");
    assert_eq!(it.delivered(), [r#"a={"k":"a","v":1}"#, r#"a={"k":"a","v":null}"#]);
    it.client.run("DROP SINK out");
    it.create("SINK out AS SELECT count(*) FROM s", ", format = 'csv', compression = 'zstd'");
    it.client.run("INSERT INTO s VALUES ('b', 2)");
    assert_eq!(it.delivered()[2..], ["NULL=1,2", "NULL=-1,2", "NULL=1,3"]);
}

#[test]
fn whole_results_are_marked_by_their_headers() {
    let mut it = Setup::new(1, 1);
    it.client.run("CREATE TABLE t (n int); INSERT INTO t VALUES (7), (7)");
    it.create("SINK out FROM t", ", mode = 'complete', format = 'raw'");
    let first = it.client.row("WAIT FOR out; SELECT weir.position()");
    it.client.run("DELETE FROM t");
    assert_eq!(it.delivered(), ["NULL=7", "NULL=7", "NULL=NULL"]);
    let second = it.client.row("SELECT weir.position()");
    let headers = |message: &OwnedMessage| {
        let shown = |it: Header<&[u8]>| format!("{}={} ", it.key, String::from_utf8_lossy(it.value.unwrap()));
        String::from_iter(message.headers().unwrap().iter().map(shown))
    };
    let expected = [(&first, ""), (&first, "weir-messages=2 "), (&second, "weir-messages=1 ")];
    let expected = expected.map(|(position, count)| format!("weir-position={position} {count}"));
    assert_eq!(Vec::from_iter(it.consume().iter().map(headers)), expected);
}

#[test]
fn a_whole_result_deletes_the_keys_that_are_gone_also_after_a_crash() {
    let mut it = Setup::new(1, 1);
    it.client.run("CREATE TABLE t (k int); INSERT INTO t VALUES (1)");
    it.create("SINK out FROM t", ", mode = 'complete', format = 'raw', key = 'k'");
    it.client.run("WAIT FOR out");
    it.client.run("UPDATE t SET k = 2");
    assert_eq!(it.delivered(), ["1=1", "2=2", "1=NULL"]);
    it.restart();
    it.client.run("UPDATE t SET k = 3");
    let messages = it.delivered();
    let compacted = BTreeMap::from_iter(messages.iter().filter_map(|message| message.split_once('=')));
    assert_eq!(Vec::from_iter(compacted), [("1", "NULL"), ("2", "NULL"), ("3", "3")]);
}

#[test]
fn keys_are_set_and_deleted_also_when_they_swap() {
    let mut it = Setup::new(1, 1);
    it.client.run("CREATE TABLE t (rank int, name text); INSERT INTO t VALUES (1, 'a'), (2, 'b')");
    it.create("SINK out FROM t", ", key = 'rank', format = 'csv'");
    it.client.run("UPDATE t SET rank = 3 - rank");
    let mut messages = it.delivered();
    messages[2..].sort();
    assert_eq!(messages[2..], ["1=1,b", "2=2,a"]);
    it.client.run("DELETE FROM t WHERE rank = 2");
    assert_eq!(it.delivered()[4..], ["2=NULL"]);
}

#[test]
fn a_table_goes_round_in_avro() {
    type Schemas = State<Arc<Mutex<Vec<(String, Value)>>>>;
    let register = async |schemas: Schemas, Path(subject): Path<String>, Json(schema): Json<Value>| {
        schemas.lock().push((subject, schema));
        Json(json!({ "id": schemas.lock().len() }))
    };
    let schema =
        async |schemas: Schemas, Path(id): Path<usize>| Json(schemas.lock().get(id - 1).map(|it| it.1.clone()));
    let (schemas, runtime) = (Arc::default(), tokio::runtime::Runtime::new().unwrap());
    let routes =
        Router::new().route("/subjects/{name}/versions", post(register)).route("/schemas/ids/{id}", get(schema));
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let options = format!(", format = 'avro', schema_registry = 'http://{}'", listener.local_addr().unwrap());
    runtime.spawn(axum::serve(listener, routes.with_state(Arc::clone(&schemas))).into_future());

    let (mut it, columns) = (Setup::new(1, 3), "(id int PRIMARY KEY, price numeric(8,2), at timestamptz)");
    it.client.run(&format!(
        "CREATE TABLE t {columns}; INSERT INTO t SELECT n, n / 4.0, now() FROM generate_series(1, 99) n"
    ));
    it.create("SINK out FROM t", &format!("{options}, key = 'id'"));
    it.create(&format!("TABLE back {columns}"), &options);
    it.client.run("DELETE FROM t WHERE id % 3 = 0; UPDATE t SET at = NULL WHERE id < 10");
    let expected = it.client.rows("SELECT * FROM t");
    await_rows(&mut it.client, "SELECT * FROM back", &expected);
    assert_eq!(Vec::from_iter(schemas.lock().iter().map(|it| it.0.clone())), ["events-key", "events-value"]);
}

#[test]
fn each_change_commits_once_whatever_fails() {
    let mut it = Setup::new(1, 1);
    let front = Front::before(&mut it);
    it.client.run("CREATE STREAM s (n int)");
    it.create("SINK out FROM s", ", format = 'raw'");
    let mut expected = Vec::new();
    let mut insert = |it: &mut Setup| {
        it.client.run(&format!("INSERT INTO s VALUES ({})", expected.len()));
        expected.push(format!("NULL={}", expected.len()));
    };
    for (api, fault) in [
        (Api::Produce, Code::RD_KAFKA_RESP_ERR_NOT_ENOUGH_REPLICAS),
        (Api::Produce, Code::RD_KAFKA_RESP_ERR_MSG_SIZE_TOO_LARGE),
        (Api::TxnOffsetCommit, Code::RD_KAFKA_RESP_ERR_GROUP_AUTHORIZATION_FAILED),
        (Api::EndTxn, Code::RD_KAFKA_RESP_ERR_INVALID_PRODUCER_EPOCH),
    ] {
        it.cluster.request_errors(api, &[fault]);
        insert(&mut it);
        it.client.run("WAIT FOR out");
    }
    front.script().denies_commit = true;
    insert(&mut it);
    it.client.run("WAIT FOR out");
    it.cluster.broker_down(1).unwrap();
    insert(&mut it);
    assert_has(await_status(&mut it.client, "out", "retrying"), "Kafka topic \"events\"");
    it.cluster.broker_up(1).unwrap();
    it.client.run("WAIT FOR out");
    assert_eq!(it.committed(&front), expected);
    assert!(it.consume().len() > expected.len());
}
