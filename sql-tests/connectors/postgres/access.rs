use std::os::unix::fs::MetadataExt;

use super::super::peer::{assert_has, assert_hidden, await_rows, await_status};
use super::Setup;
use crate::harness::free_port;

const SCHEMA: &str = "CREATE ROLE ann LOGIN REPLICATION PASSWORD 'hun@ter2'; CREATE DATABASE shop OWNER ann";

fn create(name: &str, url: &str, options: &str) -> [String; 2] {
    let with = |table| format!("WITH (connector = 'postgres', url = '{url}', table = '{table}'{options})");
    [
        format!("CREATE TABLE {name} (id int PRIMARY KEY) {}", with("t")),
        format!("CREATE SINK {name}_out FROM local {}", with("out")),
    ]
}

fn setup() -> Setup {
    let mut it = Setup::new("SELECT");
    SCHEMA.split(';').for_each(|statement| _ = it.there.run(statement));
    it.there = crate::harness::Client::connect(it.postgres.port(), &[("database", "shop")]).unwrap();
    it.there
        .run("SET ROLE ann; CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE out (n int); INSERT INTO t VALUES (1)");
    it.here.run("CREATE STREAM local (n int); INSERT INTO local VALUES (7)");
    it
}

#[test]
fn a_wrong_address_or_password_fails_the_create_and_no_password_shows() {
    let mut it = setup();
    let (port, closed) = (it.postgres.port(), free_port());
    for (url, reason) in [
        (format!("postgres://ann:hun%40ter2@127.0.0.1:{closed}/shop"), "Connection refused"),
        (format!("postgres://ann:hun%40ter3@127.0.0.1:{port}/shop"), "password authentication failed"),
        (format!("postgres://ann:hun%40ter2@127.0.0.1:{port}/nowhere"), "database \"nowhere\" does not exist"),
        (format!("postgres://ann:hun%40ter2@127.0.0.1:{port}/shop?sslmode=require"), "does not support TLS"),
        (format!("postgres://ann@127.0.0.1:{port}/shop?password=hunter2"), "invalid value for option \"url\""),
        (format!("host=127.0.0.1 port={port} password=hunter2"), "invalid value for option \"url\""),
    ] {
        for statement in create("t", &url, "") {
            let error = it.here.error(&statement).to_string();
            assert_has(&error, reason);
            assert!(!error.contains("hun"), "{error}");
        }
    }
    create("a", &format!("postgres://ann:hun%40ter2@127.0.0.1:{port}/shop"), "")
        .iter()
        .for_each(|sql| _ = it.here.run(sql));
    let [b, _] = create("b", &format!("postgres://ann@127.0.0.1:{port}/shop"), ", password = 'hun@ter2'");
    it.here.run(&b);
    await_rows(&mut it.here, "SELECT * FROM a JOIN b USING (id)", &["1"]);
    await_rows(&mut it.there, "SELECT * FROM out", &["7"]);

    it.there.run("RESET ROLE; ALTER ROLE ann PASSWORD 'hun-new'; INSERT INTO t VALUES (2)");
    it.restart();
    assert_has(await_status(&mut it.here, "a", "retrying"), "password authentication failed");
    await_status(&mut it.here, "a_out", "retrying");
    it.here.run("ALTER TABLE b SET (password = 'hun-new')");
    it.there.run("INSERT INTO t VALUES (3)");
    await_rows(&mut it.here, "SELECT * FROM a JOIN b USING (id)", &["1", "2", "3"]);
    assert_hidden(&it.server, "hun", &["TABLE a", "TABLE b", "SINK a_out"]);
}

#[test]
fn a_missing_privilege_fails_the_create() {
    let mut it = setup();
    let [source, sink] = create("t", &format!("postgres://ann:hun%40ter2@127.0.0.1:{}/shop", it.postgres.port()), "");
    it.there.run("RESET ROLE; ALTER ROLE ann NOREPLICATION; ALTER TABLE out OWNER TO weir");
    assert_has(it.here.error(&source), "replication");
    assert_has(it.here.error(&sink), "permission denied for table out");
    it.there.run("ALTER ROLE ann REPLICATION; ALTER TABLE t OWNER TO weir; GRANT SELECT ON t TO ann");
    assert_has(it.here.error(&source), "must be owner of table t");
    it.there.run("ALTER TABLE t ENABLE ROW LEVEL SECURITY");
    assert_has(it.here.error(&source), "row-level security");
}

#[test]
fn tls_checks_the_certificate_when_told_to() {
    let mut it = setup();
    let (data, files) = (it.postgres.data(), it.server.data().join("files"));
    ["server", "stranger"].iter().for_each(|name| crate::harness::make_certificate(&files, name));
    for name in ["server.crt", "server.key"] {
        std::fs::copy(files.join(name), data.join(name)).unwrap();
        std::os::unix::fs::chown(data.join(name), Some(data.metadata().unwrap().uid()), None).unwrap();
    }
    it.postgres.connect().run("ALTER SYSTEM SET ssl = on");
    let rules = "host all weir 127.0.0.1/32 trust\nhostssl all ann 127.0.0.1/32 scram-sha-256\n";
    std::fs::write(data.join("pg_hba.conf"), rules).unwrap();
    it.postgres.stop();
    it.resume_postgres();
    let url = |host, mode| format!("postgres://ann:hun%40ter2@{host}:{}/shop?sslmode={mode}", it.postgres.port());
    for (url, options, reason) in [
        (url("127.0.0.1", "disable"), "", "no pg_hba.conf entry"),
        (url("127.0.0.1", "verify-full"), "", "invalid peer certificate"),
        (url("127.0.0.1", "verify-full"), ", ssl_ca = 'stranger-ca.crt'", "invalid peer certificate"),
        (url("localhost", "verify-full"), ", ssl_ca = 'server-ca.crt'", "not valid for name"),
        (url("127.0.0.1", "verify-full"), ", ssl_ca = '../manifest'", "--files"),
        (url("127.0.0.1", "require"), ", ssl_ca = 'server-ca.crt'", "unrecognized option"),
    ] {
        create("t", &url, options).iter().for_each(|statement| assert_has(it.here.error(statement), reason));
    }
    for (name, url, options) in [
        ("a", url("127.0.0.1", "prefer"), ""),
        ("b", url("localhost", "require"), ""),
        ("c", url("127.0.0.1", "verify-full"), ", ssl_ca = 'server-ca.crt'"),
    ] {
        create(name, &url, options).iter().for_each(|statement| _ = it.here.run(statement));
        await_rows(&mut it.here, &format!("SELECT * FROM {name}"), &["1"]);
        it.here.run(&format!("WAIT FOR {name}_out"));
    }
}

#[test]
fn a_new_value_of_a_secret_sets_its_source_and_its_sink_going_again() {
    let mut it = setup();
    it.here.run("CREATE SECRET login AS 'hun@ter2'");
    let url = format!("postgres://ann@127.0.0.1:{}/shop", it.postgres.port());
    create("a", &url, ", password = SECRET login").iter().for_each(|sql| _ = it.here.run(sql));
    await_rows(&mut it.here, "SELECT * FROM a", &["1"]);
    await_rows(&mut it.there, "SELECT * FROM out", &["7"]);

    it.there.run("RESET ROLE; ALTER ROLE ann PASSWORD 'hun-new'");
    it.restart();
    await_status(&mut it.here, "a", "retrying");
    await_status(&mut it.here, "a_out", "retrying");
    it.there.run("INSERT INTO t VALUES (2)");
    it.here.run("INSERT INTO local VALUES (8); ALTER SECRET login AS 'hun-new'");
    await_rows(&mut it.here, "SELECT * FROM a", &["1", "2"]);
    await_rows(&mut it.there, "SELECT * FROM out", &["7", "8"]);
    assert_has(it.here.row("SHOW CREATE TABLE a"), "password = SECRET login");
    assert!(!it.server.log().contains("hun"));
}
