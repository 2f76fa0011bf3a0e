use rdkafka::producer::BaseRecord;

use super::super::peer::{assert_has, await_rows, await_status};
use super::{Setup, TOPIC};

fn put(it: &Setup, key: &str, value: Option<&str>) {
    it.send(BaseRecord { payload: value, ..BaseRecord::to(TOPIC).key(key) });
}

#[test]
fn a_table_has_the_last_value_of_each_key() {
    let mut it = Setup::new(1, 3);
    for (key, value) in
        [("1", Some("1")), ("2", Some("2")), ("1", Some("3")), ("2", None), ("9", None), ("3", Some("null"))]
    {
        put(&it, &format!("{{\"id\":{key}}}"), value.map(|value| format!("{{\"v\":{value}}}")).as_deref());
    }
    it.create("TABLE t (v int, id int PRIMARY KEY)", "");
    it.create("TABLE by_text (id text PRIMARY KEY, v int DEFAULT 5)", ", key_column = 'id'");
    await_rows(&mut it.client, "SELECT * FROM t", &["3|1", "NULL|3"]);
    put(&it, r#"{"id":1}"#, None);
    put(&it, r#"{"id":2}"#, Some("{}"));
    await_rows(&mut it.client, "SELECT * FROM t", &["NULL|2", "NULL|3"]);
    await_rows(&mut it.client, "SELECT * FROM by_text", &[r#"{"id":2}|5"#, r#"{"id":3}|NULL"#]);
    it.produce(0, &["{}"]);
    ["t", "by_text"].iter().for_each(|name| assert_has(await_status(&mut it.client, name, "failed"), "has no key"));
    assert_has(it.refusal("STREAM s (id int)", ", envelope = 'upsert'"), "needs a table with a primary key");
}

#[test]
fn debezium_changes_are_applied() {
    let mut it = Setup::new(1, 1);
    it.produce(
        0,
        &[
            r#"{"op":"r","before":null,"after":{"id":1,"note":"long","day":20454,"at":1767261600000000}}"#,
            r#"{"schema":{},"payload":{"op":"c","after":{"id":2,"note":"b","day":null},"source":{"lsn":1}}}"#,
            r#"{"op":"c","after":{"id":3,"note":"c"}}"#,
            r#"{"op":"u","before":null,"after":{"id":1,"note":"__debezium_unavailable_value","day":0,"at":1}}"#,
            r#"{"op":"d","before":{"id":3,"note":null},"after":null}"#,
            r#"{"schema":null,"payload":null}"#,
        ],
    );
    put(&it, r#"{"id":3}"#, None);
    let options = ", envelope = 'debezium', timestamp_unit = 'us'";
    it.create("TABLE t (id int PRIMARY KEY, note text NOT NULL, day date, at timestamp)", options);
    await_rows(&mut it.client, "SELECT * FROM t", &["1|long|1970-01-01|1970-01-01 00:00:00.000001", "2|b|NULL|NULL"]);
    it.produce(0, &[r#"{"id":4}"#]);
    assert_has(await_status(&mut it.client, "t", "failed"), "offset 7");
    assert_has(it.refusal("TABLE u (id int PRIMARY KEY, b bytea)", options), "bytea column from Debezium");
}
