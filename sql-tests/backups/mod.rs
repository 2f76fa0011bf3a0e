//! `weir backup`, `restore`, `check` and `dump`, as an operator runs them.

mod consumers;
mod damage;
mod dump;
mod outage;
#[cfg(feature = "peers")]
mod peers;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use tempfile::TempDir;

use crate::formats::{read_files, script, write_files};
use crate::harness::{Client, Server, eventually, weir};

/// A place for backups, and directories to restore them to.
struct Site {
    place: String,
    variables: Vec<(&'static str, String)>,
    top: TempDir,
}

#[track_caller]
fn succeeds(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// All that it printed.
#[track_caller]
fn fails(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn of_server(subcommand: &str, server: &Server) -> Command {
    let mut command = weir(subcommand);
    command.args(["--server", &format!("127.0.0.1:{}", server.port())]);
    command
}

fn serve(data: &Path) -> Server {
    Server::launch(weir("serve").args(["--workers", "3", "--data"]).arg(data))
}

impl Site {
    fn new() -> Self {
        let top = tempfile::tempdir().unwrap();
        Self { place: top.path().join("backups").display().to_string(), variables: Vec::new(), top }
    }

    fn with_place(&self, mut command: Command, flags: &[&str]) -> Command {
        command.arg(&self.place).args(flags).envs(self.variables.clone());
        command
    }

    fn command(&self, subcommand: &str, flags: &[&str]) -> Command {
        self.with_place(weir(subcommand), flags)
    }

    fn backup_of(&self, server: &Server, flags: &[&str]) -> Command {
        self.with_place(of_server("backup", server), flags)
    }

    /// Gives its name, and the bytes that it sent.
    #[track_caller]
    fn back_up(&self, server: &Server, flags: &[&str]) -> (String, u64) {
        let said = succeeds(&mut self.backup_of(server, flags));
        let sent: bytesize::ByteSize = said.split_once("sent ").unwrap().1.split_once(',').unwrap().0.parse().unwrap();
        (said.split(' ').next().unwrap().into(), sent.as_u64())
    }

    fn names(&self) -> Vec<String> {
        let listed = succeeds(&mut self.command("backup", &["--list"]));
        listed.lines().map(|line| line.split(' ').next().unwrap().into()).collect()
    }

    /// Gives the data directory.
    #[track_caller]
    fn restore(&self, flags: &[&str]) -> PathBuf {
        let data = self.top.path().join(format!("data-{}", rand::random::<u64>()));
        succeeds(self.command("restore", flags).arg("--data").arg(&data));
        succeeds(weir("check").arg("--data").arg(&data));
        data
    }

    fn stored_bytes(&self) -> usize {
        read_files(self.place.as_ref()).values().map(Vec::len).sum()
    }
}

/// Of about a megabyte each.
fn add_rows(server: &Server, stream: &str, count: usize) {
    let insert = format!("INSERT INTO {stream} SELECT n || repeat('-', 1000000) FROM generate_series(1, {count}) n");
    server.connect().run(&format!("CREATE STREAM IF NOT EXISTS {stream} (filler text); {insert}"));
}

fn count_rows(data: &Path, stream: &str) -> String {
    serve(data).connect().row(&format!("SELECT count(*) FROM {stream} WHERE length(filler) > 1000000"))
}

#[test]
fn every_kind_of_state_comes_back_and_only_its_owner_can_read_it() {
    let (mut fixture, site) = (script::make(&mut weir("serve")), Site::new());
    let original = fixture.unpack();
    succeeds(weir("check").arg("--data").arg(original.path()));
    site.back_up(&serve(original.path()), &[]);
    assert!(succeeds(&mut site.command("check", &[])).contains(": sound up to position"));
    let data = site.restore(&[]);

    for top in [Path::new(&site.place), &data] {
        let files = read_files(top).into_iter().filter(|(path, bytes)| !bytes.is_empty() && !path.starts_with("index"));
        for path in files.map(|(path, _)| top.join(path)).chain([top.into()]) {
            assert_eq!(path.metadata().unwrap().permissions().mode() & 0o077, 0, "{path:?}");
        }
    }
    fixture.files.retain(|path, _| path.starts_with("files"));
    write_files(&data, &fixture.files);
    fixture.assert_answers(&data);
}

#[test]
fn a_backup_amid_writes_is_of_one_position_and_has_all_that_was_acknowledged() {
    let (server, site) = (Server::start(), Site::new());
    server.connect().run(
        "CREATE TABLE accounts (id int PRIMARY KEY, balance int); CREATE STREAM moves (n int);
         INSERT INTO accounts SELECT n, 0 FROM generate_series(0, 9) n;
         CREATE MATERIALIZED VIEW totals AS SELECT count(*) AS moves, coalesce(sum(n), 0) AS moved FROM moves;
         CREATE MATERIALIZED VIEW held AS SELECT sum(balance) FROM accounts;
         CREATE SUBSCRIPTION moving ON moves",
    );
    let (acknowledged, is_done) = (AtomicU64::new(0), AtomicBool::new(false));
    let backups: Vec<_> = std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = server.connect();
            for n in (1..50_000_u64).take_while(|_| !is_done.load(SeqCst)) {
                let update = format!("UPDATE accounts SET balance = balance + {n} WHERE id = {}", n % 10);
                client.run(&format!("{update}; INSERT INTO moves VALUES ({n})"));
                acknowledged.store(n, SeqCst);
                client.run("SUBSCRIBE moving LIMIT 1; ACK moving");
                if n.is_multiple_of(7) {
                    client.run("CHECKPOINT");
                }
            }
        });
        let one = |round: u64| {
            eventually("there are more writes", || acknowledged.load(SeqCst) > 10 * round);
            (acknowledged.load(SeqCst), site.backup_of(&server, &[]).output().unwrap())
        };
        let backups = (0..3).map(one).collect();
        is_done.store(true, SeqCst);
        backups
    });
    assert!(backups.iter().all(|(_, output)| output.status.success()), "{backups:?}");
    for ((least, _), name) in backups.into_iter().zip(site.names()) {
        let restored = serve(&site.restore(&["--backup", &name]));
        let mut client = restored.connect();
        let count: u64 = client.row("SELECT count(*) FROM moves").parse().unwrap();
        assert!(count >= least);
        let all = "SELECT moves, moved, sum, (SELECT sum(balance) FROM accounts) FROM totals, held";
        assert_eq!(client.row(all), format!("{count}|{0}|{0}|{0}", count * (count + 1) / 2));
        // It may have been acknowledged past the backup's position, and has to get what comes now all the same.
        client.run("INSERT INTO moves VALUES (-1)");
        eventually("the new row comes", || client.rows("SUBSCRIBE moving LIMIT 1; ACK moving")[0].ends_with("|1|-1"));
    }
}

#[test]
fn only_what_is_new_is_sent_and_only_what_is_kept_stays() {
    let (server, site) = (Server::start(), Site::new());
    add_rows(&server, "old", 20);
    let (first, sent) = site.back_up(&server, &[]);
    assert!(sent >= 20_000_000);
    add_rows(&server, "new", 1);
    assert!((1_000_000..1_100_000).contains(&site.back_up(&server, &[]).1));
    server.connect().run("DROP STREAM old");
    assert!(site.back_up(&server, &[]).1 < 100_000);
    assert_eq!(count_rows(&site.restore(&["--backup", &first]), "old"), "20");

    let before = site.names();
    let (last, _) = site.back_up(&server, &["--keep", "2"]);
    assert_eq!(site.names(), [before[2].clone(), last]);
    assert!(site.stored_bytes() < 1_100_000);
    succeeds(&mut site.command("check", &[]));
    assert!(fails(&mut site.command("check", &["--backup", &first])).contains("has no backup named"));

    // A restored server goes on with the same pieces.
    let data = site.restore(&[]);
    assert!(site.back_up(&serve(&data), &["--keep", "1"]).1 < 100_000);
    assert_eq!(count_rows(&site.restore(&[]), "new"), "1");
}

#[test]
fn an_interrupted_backup_is_none_and_its_pieces_are_used() {
    let (server, site) = (Server::start(), Site::new());
    add_rows(&server, "s", 10);
    let (name, _) = site.back_up(&server, &[]);
    // As a kill leaves it: one piece is whole, one is half written, and there is no listing.
    std::fs::remove_file(format!("{}/{name}.backup", site.place)).unwrap();
    let pieces = read_files(site.place.as_ref());
    let (last, _) = pieces.iter().find(|(_, bytes)| (1_000_000..8_000_000).contains(&bytes.len())).unwrap();
    std::fs::rename(Path::new(&site.place).join(last), format!("{}/pieces/.tmp.weir-draft", site.place)).unwrap();

    // And a real kill, of one that is too slow ever to end. Meanwhile no other gets into the directory.
    let checkpoints = || server.connect().row("SELECT max(id) FROM weir.checkpoints");
    let before = checkpoints();
    let mut slow = site.backup_of(&server, &["--max-rate", "1"]).stdout(Stdio::null()).spawn().unwrap();
    eventually("it has started", || checkpoints() != before);
    let second = fails(&mut site.backup_of(&server, &[]));
    slow.kill().unwrap();
    slow.wait().unwrap();
    assert!(second.contains("another backup is being written"), "{second}");

    assert_eq!(site.names(), [""; 0]);
    assert!(fails(site.command("restore", &["--data"]).arg(site.top.path().join("data"))).contains("has no backup"));
    assert!((1_000_000..2_000_000).contains(&site.back_up(&server, &[]).1));
    assert!(site.stored_bytes() < 10_100_000);
    assert_eq!(count_rows(&site.restore(&[]), "s"), "10");
}

#[test]
fn a_server_keeps_what_a_backup_reads_until_that_ends() {
    let server = Server::start();
    add_rows(&server, "s", 5);
    let (mut taker, mut other) = (server.connect(), server.connect());
    assert_eq!(taker.error("BACKUP READ 'manifest' FROM 0 TO 4 RATE 0").code, "55000");
    let files = taker.run("BACKUP START").rows;
    let segment = files.iter().filter_map(|row| row[1].clone()).find(|name| name.starts_with("segments")).unwrap();
    other.run("DROP STREAM s; CHECKPOINT; CHECKPOINT");
    assert_eq!(taker.row(&format!("BACKUP READ '{segment}' FROM 0 TO 4 RATE 0")), "\\x57454952");
    for wrong in [
        "'lock' FROM 0 TO 0",
        "'../weir-data/manifest' FROM 0 TO 1",
        "'manifest' FROM 0 TO 99999999",
        "'manifest' FROM 2 TO 1",
    ] {
        assert_eq!(taker.error(&format!("BACKUP READ {wrong} RATE 0")).code, "58P01");
    }
    assert_eq!(other.error("SET statement_timeout = '50ms'; BACKUP START").code, "57014");
    drop(taker);
    eventually("the segment is deleted", || !server.data().join(&segment).exists());
    server.connect().run("BACKUP START");
}

#[test]
fn a_superuser_is_needed_and_no_database_is_restored_over() {
    let (server, site) = (Server::launch(weir("serve").env("WEIR_PASSWORD", "sésame")), Site::new());
    assert!(fails(site.backup_of(&server, &[]).env("WEIR_PASSWORD", "wrong")).contains("password"));
    assert!(fails(&mut site.backup_of(&server, &["--ssl-ca", "ca.pem"])).contains("--ssl-ca needs"));
    assert!(fails(of_server("backup", &server).arg("")).contains("no place is given"));
    Client::log_in(server.port(), "weir", "sésame", &[]).unwrap().run("CREATE USER analyst PASSWORD 'own'");
    let analyst = format!("postgres://analyst@127.0.0.1:{}", server.port());
    for mut command in [site.command("backup", &[]), weir("dump")] {
        assert!(fails(command.args(["--server", &analyst]).env("WEIR_PASSWORD", "own")).contains("must be superuser"));
    }
    succeeds(site.backup_of(&server, &[]).env("WEIR_PASSWORD", "sésame"));
    assert!(fails(site.command("restore", &["--data"]).arg(server.data())).contains("already has a database"));
    assert!(fails(weir("check").arg("--data").arg(server.data())).contains("is in use by another server"));
    assert!(fails(weir("check").args(["--data", &site.place])).contains("is not a data directory"));
    assert_eq!(serve(&site.restore(&[])).connect().rows("SHOW TABLES"), [""; 0]);
}
