//! Backups in an object store and over TLS, and restores beside a PostgreSQL that has gone on.

use futures::TryStreamExt;
use object_store::ObjectStore;

use super::{Site, add_rows, count_rows, fails, serve, succeeds};
use crate::connectors::peer::{assert_has, await_rows, await_status};
use crate::harness::s3::{BUCKET, S3, SECRET};
use crate::harness::{Postgres, Server, make_certificate, weir};

#[test]
fn a_store_takes_only_what_is_new_and_gives_it_back() {
    let (s3, server) = (S3::start(), Server::start());
    let site_with = |secret: &str| {
        let login = [("WEIR_STORE_ACCESS_KEY_ID", "weir"), ("WEIR_STORE_SECRET_ACCESS_KEY", secret)];
        let variables = login.into_iter().chain([("WEIR_STORE_ENDPOINT", &*s3.endpoint)]);
        let variables = variables.map(|(name, value)| (name, value.to_owned())).collect();
        Site { place: format!("s3://{BUCKET}/of a/server/"), variables, ..Site::new() }
    };
    let site = site_with(SECRET);
    add_rows(&server, "old", 10);
    let (first, _) = site.back_up(&server, &[]);
    add_rows(&server, "new", 1);
    server.connect().run("DROP STREAM old");
    assert!(site.back_up(&server, &[]).1 < 1_100_000);
    assert_eq!(count_rows(&site.restore(&["--backup", &first]), "old"), "10");

    s3.put("of a/server/pieces/notes.txt", vec![1]);
    let (last, _) = site.back_up(&server, &["--keep", "1"]);
    assert_eq!(site.names(), [last]);
    let objects: Vec<_> = s3.runtime.block_on(s3.store.list(None).try_collect()).unwrap();
    assert!(objects.iter().map(|it| it.size).sum::<u64>() < 1_100_000);
    assert!(objects.iter().any(|it| it.location.filename() == Some("notes.txt")));
    succeeds(&mut site.command("check", &[]));
    assert_eq!(count_rows(&site.restore(&[]), "new"), "1");

    let piece = objects.iter().max_by_key(|it| it.size).unwrap().location.to_string();
    s3.put(&piece, vec![0; 100]);
    assert_has(fails(&mut site.command("check", &[])), &format!("{piece}\" is damaged"));
    let refusal = fails(&mut site_with("a-wrong-secret").backup_of(&server, &[]));
    assert!(refusal.contains("could not list") && !refusal.contains("a-wrong-secret"), "{refusal}");
}

#[test]
fn a_server_that_requires_tls_is_backed_up_and_its_certificate_can_be_checked() {
    let site = Site::new();
    let file = |name: &str| site.top.path().join(name);
    ["server", "other"].iter().for_each(|name| make_certificate(site.top.path(), name));
    let mut command = weir("serve");
    command.arg("--require-tls").arg("--tls-cert").arg(file("server.crt")).arg("--tls-key").arg(file("server.key"));
    let server = Server::launch(&mut command);
    site.back_up(&server, &[]);
    let url = format!("postgres://weir@127.0.0.1:{}?sslmode=verify-full", server.port());
    let trusting = || site.command("backup", &["--server", &url, "--ssl-ca"]);
    succeeds(trusting().arg(file("server-ca.crt")));
    assert_has(fails(trusting().arg(file("other-ca.crt"))), "certificate");
    assert_eq!(site.names().len(), 2);
}

#[test]
fn a_sink_or_a_slot_that_is_ahead_of_the_backup_stops_visibly() {
    let (postgres, original, site) = (Postgres::logical(), Server::start(), Site::new());
    let (mut there, mut here) = (postgres.connect(), original.connect());
    there.run("CREATE TABLE busy (n int); CREATE TABLE quiet (n int); CREATE TABLE mirrored (n int PRIMARY KEY)");
    let with = |table| format!("WITH (connector = 'postgres', url = '{}', table = '{table}')", postgres.url());
    here.run(&format!("CREATE TABLE mirrored (n int PRIMARY KEY) {}", with("mirrored")));
    for name in ["busy", "quiet"] {
        here.run(&format!("CREATE STREAM {name} (n int); CREATE SINK to_{name} FROM {name} {}", with(name)));
        here.run(&format!("INSERT INTO {name} VALUES (1)"));
        here.run(&format!("WAIT FOR to_{name}"));
    }
    there.run("INSERT INTO mirrored VALUES (1)");
    await_rows(&mut here, "SELECT * FROM mirrored", &["1"]);
    site.back_up(&original, &[]);
    here.run("INSERT INTO busy VALUES (2)");
    here.run("WAIT FOR to_busy");
    there.run("INSERT INTO mirrored VALUES (2)");
    let lsn = there.row("SELECT pg_current_wal_lsn()");
    await_rows(&mut there, &format!("SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots"), &["t"]);
    drop(original);

    let restored = serve(&site.restore(&[]));
    let mut here = restored.connect();
    here.run("INSERT INTO busy VALUES (3); INSERT INTO quiet VALUES (3)");
    assert_has(await_status(&mut here, "to_busy", "failed"), "after the backup that was restored");
    assert_has(await_status(&mut here, "mirrored", "failed"), "slot");
    here.run("WAIT FOR to_quiet");
    assert_eq!([there.sorted("SELECT * FROM busy"), there.sorted("SELECT * FROM quiet")], [["1", "2"], ["1", "3"]]);
}
