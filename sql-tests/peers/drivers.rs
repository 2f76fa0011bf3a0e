//! Real drivers, unchanged: the programs in `clients`, pgbench, and the snippets of `docs/drivers.md`.

#[path = "../clients/follow.rs"]
mod snippet;

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;

use crate::harness::{PATIENCE, Server, driver_program, printed_by, tool};

fn passes(program: &str) {
    let server = Server::start();
    printed_by(&mut driver_program(program, server.port()));
}

/// The first block under a heading of the page.
fn block_under(heading: &str) -> String {
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/drivers.md")).unwrap();
    let section = page.split_once(&format!("# {heading}\n")).unwrap().1;
    let block = section.split("```").nth(1).unwrap().split_once('\n').unwrap().1;
    assert!(block.lines().count() <= 10, "{heading}");
    block.into()
}

fn server_with_totals() -> Server {
    let server = Server::start();
    server.connect().run(&block_under("Following a view"));
    server
}

/// Each change is made only once the one before has been seen, so none can have waited in a buffer.
#[track_caller]
fn assert_follows(server: &Server, lines: &mpsc::Receiver<String>) {
    let next = || lines.recv_timeout(PATIENCE).unwrap_or_else(|error| error.to_string());
    assert_eq!(next(), "1 tea 2");
    server.connect().run("INSERT INTO sales VALUES ('tea', 3)");
    assert_eq!([next(), next()], ["-1 tea 2", "1 tea 5"]);
    server.connect().run("INSERT INTO sales VALUES ('jam', 1)");
    assert_eq!(next(), "1 jam 1");
}

fn follows(heading: &str, file: &str) {
    let server = server_with_totals();
    let file = server.working_directory().join(file);
    std::fs::write(&file, block_under(heading).replace("localhost:5480", &format!("127.0.0.1:{}", server.port())))
        .unwrap();
    let mut process = driver_program(file, server.port()).stdout(Stdio::piped()).spawn().unwrap();
    let (printed, (sender, lines)) = (BufReader::new(process.stdout.take().unwrap()), mpsc::channel());
    std::thread::spawn(move || printed.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
    // If this fails, the program ends with its server.
    assert_follows(&server, &lines);
    process.kill().and_then(|()| process.wait()).unwrap();
}

#[test]
fn psycopg() {
    follows("psycopg 3", "follow.py");
    passes("with_psycopg.py");
}

#[test]
fn psycopg2() {
    follows("psycopg2", "follow.py");
    passes("with_psycopg2.py");
}

#[test]
fn asyncpg() {
    follows("asyncpg", "follow.py");
    passes("with_asyncpg.py");
}

#[test]
fn sqlalchemy() {
    follows("SQLAlchemy", "follow.py");
    passes("with_sqlalchemy.py");
}

#[test]
fn pandas() {
    follows("pandas", "follow.py");
    passes("with_pandas.py");
}

#[test]
fn node_postgres() {
    follows("node-postgres", "follow.cjs");
    passes("with_node.cjs");
}

#[test]
fn jdbc() {
    follows("JDBC", "Follow.java");
    passes("WithJdbc.java");
}

/// Its types are tested in `protocol`.
#[test]
fn tokio_postgres() {
    assert_eq!(block_under("tokio-postgres"), include_str!("../clients/follow.rs").replacen("pub ", "", 1));
    let (server, runtime) = (server_with_totals(), tokio::runtime::Runtime::new().unwrap());
    let (url, (sender, lines)) = (format!("postgres://weir@127.0.0.1:{}", server.port()), mpsc::channel());
    let each = move |diff: i64, item: String, total: i64| sender.send(format!("{diff} {item} {total}")).unwrap();
    runtime.spawn(async move { snippet::follow(&url, each).await });
    assert_follows(&server, &lines);
}

#[test]
fn pgbench_makes_its_tables_and_runs_its_scripts_in_each_mode() {
    let server = Server::start();
    let pgbench = |arguments: &[&str]| printed_by(tool("pgbench", server.port()).args(arguments));
    pgbench(&["-i", "-I", "dtGvp"]);
    pgbench(&["-i"]);
    let mut client = server.connect();
    client.run("CREATE MATERIALIZED VIEW moved AS SELECT sum(abalance) FROM pgbench_accounts");
    let run = |script, more: &[&str]| {
        for mode in ["simple", "extended", "prepared"] {
            let report = pgbench(&[&["-c", "3", "-t", "5", "-M", mode, "-b", script], more].concat());
            assert!(report.contains("actually processed: 15/15"), "{report}");
        }
    };
    // Without -n it first vacuums, and empties the history.
    run("select-only", &[]);
    run("tpcb-like", &["-n"]);
    let history = "SELECT sum(delta) FROM pgbench_history";
    for sum in ["SELECT sum(tbalance) FROM pgbench_tellers", "SELECT sum(bbalance) FROM pgbench_branches"] {
        assert_eq!(client.row(sum), client.row(history));
    }
    run("simple-update", &["-n"]);
    assert_eq!(client.row("SELECT count(*) FROM pgbench_history"), "90");
    assert_eq!(client.row("SELECT * FROM moved"), client.row(history));
}
