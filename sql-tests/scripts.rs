//! Runs every `.slt` file under this directory four ways: with one worker, with three, on three processes, and with a
//! restart after each `statement` record. `WEIR_SLT=word` runs only the files with `word` in their path.
//!
//! Beyond what sqllogictest defines:
//! - NULL is written `NULL`, and an empty string `(empty)`.
//! - An error reads `CODE: message DETAIL: … HINT: … CONTEXT: …`, on one line.
//! - The lines after one that has `FROM STDIN` are the COPY's data, and `COPY … TO STDOUT` gives its lines as rows.
//! - The query `\notices` gives the notices of the connection's previous statement, each after its severity.
//! - No restart happens while a transaction is open, nor between the comments `# restarts off` and
//!   `# restarts on`. After one, a connection's SET statements are sent again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use sqllogictest::{DB, DBOutput, DefaultColumnType, Record, Runner};

use crate::harness::{Client, Reply, Report, Server, weir};

#[test]
fn with_one_worker() {
    run_all(|| Server::with_workers(1), false);
}

#[test]
fn with_three_workers() {
    run_all(|| Server::with_workers(3), false);
}

#[test]
fn on_three_processes() {
    run_all(|| Server::launch_on(3, weir("serve").args(["--workers", "1"])), false);
}

#[test]
fn with_restarts() {
    run_all(Server::start, true);
}

fn run_all(start: fn() -> Server, with_restarts: bool) {
    let wanted = std::env::var("WEIR_SLT").unwrap_or_default();
    let mut files = scripts_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("sql-tests"));
    files.retain(|file| file.to_string_lossy().contains(&wanted));
    files.sort();
    assert!(!files.is_empty(), "no script has \"{wanted}\" in its path");
    let failures: Vec<_> = files.iter().filter_map(|file| run_script(file, start, with_restarts).err()).collect();
    assert!(failures.is_empty(), "{} of {} scripts failed:\n\n{}", failures.len(), files.len(), failures.join("\n\n"));
}

fn scripts_in(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().path());
    let files = paths.flat_map(|path| if path.is_dir() { scripts_in(&path) } else { vec![path] });
    files.filter(|file| file.extension().is_some_and(|extension| extension == "slt")).collect()
}

fn run_script(file: &Path, start: fn() -> Server, with_restarts: bool) -> Result<(), String> {
    let records = sqllogictest::parse_file(file).map_err(|error| error.to_string())?;
    let shared = Arc::new(Mutex::new(Shared { server: start(), clients: HashMap::new() }));
    let mut ids = 0..;
    let mut runner = Runner::new(|| {
        let id = ids.next().unwrap();
        std::future::ready(Ok(Connection { id, shared: shared.clone(), settings: Vec::new(), notices: Vec::new() }))
    });
    let (mut may_restart, mut restarts) = (true, 0);
    for record in records {
        match &record {
            Record::Halt { .. } => break,
            Record::Comment(lines) if lines.iter().any(|line| line.trim() == "restarts off") => may_restart = false,
            Record::Comment(lines) if lines.iter().any(|line| line.trim() == "restarts on") => may_restart = true,
            _ => {}
        }
        let is_statement = matches!(record, Record::Statement { .. });
        let outcome = runner.run(record);
        let Shared { server, clients } = &mut *shared.lock();
        outcome.map_err(|error| {
            format!("{}\nAfter {restarts} restarts; the log:\n{}", error.display(false), server.log())
        })?;
        if with_restarts && may_restart && is_statement && clients.values().all(|client| client.status == 'I') {
            restarts += 1;
            if restarts % 2 == 0 {
                server.terminate()
            } else {
                server.kill()
            }
            clients.clear();
            server
                .try_restart(1 + restarts % 3)
                .map_err(|log| format!("{}: restart {restarts}: {log}", file.display()))?;
        }
    }
    Ok(())
}

struct Shared {
    server: Server,
    /// By connection; a restart empties it.
    clients: HashMap<usize, Client>,
}

struct Connection {
    id: usize,
    shared: Arc<Mutex<Shared>>,
    /// The statements that gave the session its settings.
    settings: Vec<String>,
    notices: Vec<Report>,
}

impl Connection {
    fn send(&mut self, sql: &str) -> Reply {
        let Shared { server, clients } = &mut *self.shared.lock();
        let client = clients.entry(self.id).or_insert_with(|| {
            let mut client = server.connect();
            self.settings.iter().for_each(|setting| drop(client.run(setting)));
            client
        });
        let reply = match sql.find("FROM STDIN").map(|start| start + sql[start..].find('\n').unwrap_or(sql.len())) {
            Some(end) if end < sql.len() => client.copy_in(&sql[..end], format!("{}\n", &sql[end + 1..]).as_bytes()),
            Some(_) => client.copy_in(sql, &[]),
            None => client.query(sql),
        };
        let is_setting = |tag: &String| matches!(tag.as_str(), "SET" | "RESET" | "DISCARD ALL");
        if client.status == 'I' && reply.error.is_none() && reply.tags.iter().all(is_setting) {
            self.settings.push(sql.to_owned());
        }
        reply
    }
}

impl DB for Connection {
    type Error = Report;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Report> {
        if sql == "\\notices" {
            // Whether a backfill reports progress depends on the machine.
            let certain = self.notices.iter().filter(|notice| !notice.message.starts_with("backfill in progress"));
            return Ok(one_column(certain.map(|notice| format!("{} {notice}", notice.severity))));
        }
        let Reply { messages, columns, rows, copy_data, tags, notices, error } = self.send(sql);
        self.notices = notices;
        if let Some(error) = error {
            return Err(error);
        }
        assert!(messages.ends_with('Z'), "the connection ended during: {sql}");
        let shown = |value: Option<String>| match value {
            Some(text) if text.is_empty() => "(empty)".to_owned(),
            value => value.unwrap_or_else(|| "NULL".to_owned()),
        };
        Ok(if messages.contains('H') {
            one_column(String::from_utf8_lossy(&copy_data).lines().map(str::to_owned))
        } else if messages.contains('T') {
            let rows = rows.into_iter().map(|row| row.into_iter().map(shown).collect()).collect();
            DBOutput::Rows { types: vec![DefaultColumnType::Any; columns.len()], rows }
        } else {
            DBOutput::StatementComplete(tags.last().and_then(|tag| tag.rsplit(' ').next()?.parse().ok()).unwrap_or(0))
        })
    }

    fn error_sql_state(error: &Report) -> Option<String> {
        Some(error.code.clone())
    }
}

fn one_column(lines: impl Iterator<Item = String>) -> DBOutput<DefaultColumnType> {
    DBOutput::Rows { types: vec![DefaultColumnType::Text], rows: lines.map(|line| vec![line]).collect() }
}
