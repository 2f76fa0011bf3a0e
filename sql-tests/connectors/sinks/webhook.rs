//! The webhook sink, against a receiver on loopback.

use super::Setup;
use super::receiver::Receiver;
use crate::harness::eventually;

const TABLE: &str = "CREATE TABLE t (k int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')";

fn hook(name: &str, receiver: &Receiver, options: &str) -> String {
    format!("CREATE SINK {name} FROM t WITH (connector = 'webhook', url = '{}/{name}', {options})", receiver.url())
}

#[test]
fn rows_are_posted_in_order_as_arrays() {
    let (receiver, mut it) = (Receiver::start(), Setup::new(TABLE));
    it.run(&[
        &hook("diffs", &receiver, "snapshot = false, batch_rows = 1, authorization = 'Bearer b', header.x_team = 'c'"),
        &hook("whole", &receiver, "mode = 'complete'"),
        "WAIT FOR whole",
        "UPDATE t SET v = 'b\"'",
        "WAIT FOR diffs, whole",
        "DROP SINK diffs",
        "DELETE FROM t",
        "WAIT FOR whole",
    ]);
    assert_eq!(receiver.bodies("/diffs"), [r#"[{"_diff":-1,"k":1,"v":"a"}]"#, r#"[{"_diff":1,"k":1,"v":"b\""}]"#]);
    assert_eq!(receiver.bodies("/whole"), [r#"[{"k":1,"v":"a"}]"#, r#"[{"k":1,"v":"b\""}]"#, "[]"]);
    let request = receiver.requests().into_iter().find(|request| request.line.contains("diffs")).unwrap();
    let headers = ["content-type", "authorization", "x-team"].map(|name| request.headers[name].as_str());
    assert_eq!(headers, ["application/json", "Bearer b", "c"]);
}

#[test]
fn a_request_is_sent_again_under_its_key_until_it_is_accepted() {
    let (receiver, mut it) = (Receiver::start(), Setup::new(TABLE));
    receiver.answer_with(503);
    it.run(&[&hook("out", &receiver, "snapshot = true, key = 'k', timeout = '200 ms'")]);
    assert!(it.await_status("out", "retrying").ends_with("it answered 503 Service Unavailable"));
    it.run(&["INSERT INTO t VALUES (2, 'b')", "CHECKPOINT"]);
    for (status, error) in [(0, "timed out"), (307, "307")] {
        receiver.answer_with(status);
        it.restart();
        eventually("it has tried again", || it.await_status("out", "retrying").contains(error));
    }
    let refused = receiver.requests();
    assert!(refused.len() >= 3 && refused.iter().all(|request| *request == refused[0]), "{refused:?}");
    receiver.answer_with(204);
    it.run(&["WAIT FOR out"]);
    assert_eq!(receiver.bodies("/out"), [r#"[{"_diff":1,"k":1,"v":"a"}]"#, r#"[{"_diff":1,"k":2,"v":"b"}]"#]);
    assert_eq!(it.client.row("SELECT status, error FROM weir.sinks"), "running|NULL");

    let count = receiver.requests().len();
    it.restart();
    it.run(&["WAIT FOR out"]);
    assert_eq!(receiver.requests().len(), count);
}

#[test]
fn a_receiver_that_hangs_holds_up_neither_an_alter_a_drop_nor_a_stop() {
    let (stuck, other, mut it) = (Receiver::start(), Receiver::start(), Setup::new(TABLE));
    stuck.answer_with(0);
    for name in ["moved", "dropped", "left"] {
        it.run(&[&hook(name, &stuck, "snapshot = true, timeout = '1 day'")]);
    }
    eventually("all are waiting", || stuck.requests().len() == 3);
    it.run(&["CHECKPOINT", &format!("ALTER SINK moved SET (url = '{}/moved')", other.url())]);
    it.run(&["DROP SINK dropped", "WAIT FOR moved"]);
    assert_eq!(other.bodies("/moved"), stuck.bodies("/moved"));
    it.server.terminate();
}

#[test]
fn an_endpoint_that_refuses_a_post_of_no_rows_fails_the_create() {
    let (receiver, mut it) = (Receiver::start(), Setup::new(TABLE));
    it.run(&[&hook("rows", &receiver, "snapshot = false")]);
    it.run(&[&hook("whole", &receiver, "snapshot = false, mode = 'complete'")]);
    assert_eq!(receiver.checks(), ["[]", ""]);
    assert!(it.client.error("ALTER SINK rows SET (authorization = 'wrong')").message.contains("it answered 401"));
    for status in [401, 403, 404, 405, 308] {
        receiver.answer_checks_with(status);
        let error = it.client.error(&hook("out", &receiver, "snapshot = false"));
        assert!(error.message.contains(&format!("it answered {status}")), "{error}");
        it.run(&[&hook("out", &receiver, "snapshot = false, check = false"), "DROP SINK out"]);
    }
    for status in [0, 204, 400, 422, 500, 503] {
        receiver.answer_checks_with(status);
        it.run(&[&hook("out", &receiver, "snapshot = false"), "DROP SINK out"]);
    }
    assert_eq!(receiver.requests(), []);
}

#[test]
fn damage_to_its_files_is_named_and_never_posted() {
    let (receiver, mut it) = (Receiver::start(), Setup::new(TABLE));
    receiver.answer_with(503);
    it.run(&[&hook("out", &receiver, "snapshot = true")]);
    it.await_status("out", "retrying");
    it.server.terminate();
    let spool = super::files_under(&it.server.data().join("sinks")).remove(0);
    let mut bytes = std::fs::read(&spool).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    std::fs::write(&spool, bytes).unwrap();
    it.restart();
    assert!(it.await_status("out", "retrying").ends_with("is damaged: a checksum is wrong"));
    assert_eq!(receiver.bodies("/out"), [r#"[{"_diff":1,"k":1,"v":"a"}]"#]);

    it.server.terminate();
    std::fs::remove_dir_all(it.server.data().join("bookmarks")).unwrap();
    assert!(it.server.try_restart(1).unwrap_err().contains("bookmarks\" is damaged: it is missing"));
}

#[test]
fn mistakes_fail_the_create_and_secrets_are_never_shown() {
    let (receiver, mut it) = (Receiver::start(), Setup::new(TABLE));
    // It is bound, so that nothing else can have its port, and does not listen.
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None).unwrap();
    closed.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
    let closed_url = format!("http://ann:hunter2@{}/", closed.local_addr().unwrap().as_socket().unwrap());
    let url = receiver.url().replace("//", "//ann:hunter2@");
    let create = |options: &str| format!("CREATE SINK out FROM t WITH (connector = 'webhook', {options})");
    for (options, code) in [
        (format!("url = '{url}'"), "22023"),
        (format!("url = '{closed_url}', snapshot = true"), "08006"),
        (format!("url = '{}', snapshot = true", url.replace("http", "ftp")), "22023"),
        (format!("url = '{url}', snapshot = true, header.x = E'hunter2\\r\\nother: 1'"), "22023"),
        ("url = 'chat.example/hunter2', snapshot = true".into(), "22023"),
        (format!("url = '{url}', snapshot = true, authorization = 'hunter2'"), "22023"),
        (format!("url = '{}/hunter2', snapshot = true, authorization = 'wrong'", receiver.url()), "08006"),
        ("authorization = 'it's'hunter2's'".into(), "42601"),
        ("authorization = 'Bearer' 'hunter2'".into(), "42601"),
        ("authorization = Bearer hunter2".into(), "42601"),
        (format!("url = '{url}', snapshot = true, format = 'csv'"), "22023"),
    ] {
        let error = it.client.error(&create(&options));
        assert!(error.code == code && !error.to_string().contains("hunter2"), "{options}: {error}");
    }
    assert_eq!(receiver.requests(), []);

    receiver.answer_with(401);
    it.run(&[&create(&format!("url = '{url}/hunter6?code=hunter3', snapshot = true, header.x_sign = 'hunter4'"))]);
    it.await_status("out", "retrying");
    it.run(&["ALTER SINK out SET (header.x_key = 'hunter5')"]);
    assert!(!it.client.error("ALTER SINK out SET (authorization = Bearer hunter2)").to_string().contains("hunter"));
    let shown = ["SHOW CREATE SINK out", "SELECT * FROM weir.sinks", "EXPLAIN out"].map(|sql| it.client.rows(sql));
    assert!(!(shown.concat().concat() + &it.server.log()).contains("hunter"), "{shown:?}");
}
