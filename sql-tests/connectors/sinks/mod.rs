//! Sinks, as their destinations see them.

mod any;
pub mod crashes;
mod file;
mod own;
pub mod receiver;
mod subscriptions;
#[cfg(feature = "peers")]
mod uploads;
mod webhook;

use std::path::{Path, PathBuf};

use crate::harness::{Client, Server, eventually};

/// The files under a directory, in order of their paths.
fn files_under(directory: &Path) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    let mut files =
        Vec::from_iter(entries.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }));
    files.sort();
    files
}

fn finished(directory: &Path, extension: &str) -> Vec<PathBuf> {
    Vec::from_iter(files_under(directory).into_iter().filter(|file| file.extension().is_some_and(|it| it == extension)))
}

pub fn lines_in(directory: &Path, extension: &str) -> Vec<String> {
    let text = String::from_iter(finished(directory, extension).iter().map(|it| std::fs::read_to_string(it).unwrap()));
    text.lines().map(String::from).collect()
}

/// A server whose sinks write CSV without a header, each to a directory of its name.
struct Setup {
    server: Server,
    client: Client,
}

impl Setup {
    fn new(schema: &str) -> Self {
        let server = Server::start();
        let mut client = server.connect();
        client.run(schema);
        Self { server, client }
    }

    fn statement(name: &str, what: &str, options: &str) -> String {
        format!("CREATE SINK {name} {what} WITH (connector = 'file', path = '{name}', header = false{options})")
    }

    fn sink(&mut self, name: &str, what: &str, options: &str) {
        self.client.run(&Self::statement(name, what, options));
    }

    /// Each is a commit of its own.
    fn run(&mut self, statements: &[&str]) {
        statements.iter().for_each(|statement| _ = self.client.run(statement));
    }

    fn directory(&self, sink: &str) -> PathBuf {
        self.server.data().join("files").join(sink)
    }

    /// What a sink has written so far.
    fn written(&self, sink: &str) -> Vec<String> {
        lines_in(&self.directory(sink), "csv")
    }

    /// The same, once it has caught up.
    fn lines(&mut self, sink: &str) -> Vec<String> {
        self.client.run(&format!("WAIT FOR {sink}"));
        self.written(sink)
    }

    fn sorted(&mut self, sink: &str) -> Vec<String> {
        let mut lines = self.lines(sink);
        lines.sort();
        lines
    }

    /// Returns its error.
    fn await_status(&mut self, sink: &str, status: &str) -> String {
        let query = format!("SELECT error FROM weir.sinks WHERE name = '{sink}' AND status = '{status}'");
        let mut errors = Vec::new();
        eventually(&format!("{sink} is {status}"), || (errors = self.client.rows(&query), !errors.is_empty()).1);
        errors.remove(0)
    }

    /// As after `kill -9`.
    fn restart(&mut self) {
        self.server.restart(3);
        self.client = self.server.connect();
    }
}
