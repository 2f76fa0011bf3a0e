//! Plays `everything.sql`, which has statements and these commands:
//!
//! | Command | |
//! |---|---|
//! | `\for name a b …` to `\end` | repeats the lines between, with each word for `{name}` |
//! | `\mark name` | from here on, `{name}` is the present position |
//! | `\checkpoint` | writes the last checkpoint before the crash |
//! | `\crash` | takes the data directory as it is. From here on, commands and answers are recorded |
//! | `\restart` | a build that opens the fixture is started again here |
//! | `\everything` | reads every relation that is small |
//! | `\until query` | waits until it gives true |
//! | `\append file line`, `\files directory` | adds to a file that a source reads; gives the lines that a sink has written |
//! | `\post relation key body` | ingests over HTTP |
//! | `\receive sink` | gives a webhook an address, and gives what it then posts |

use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use regex::{Captures, Regex};

use super::{Files, Fixture, census, read_files};
use crate::connectors::http::try_post;
use crate::connectors::sinks::lines_in;
use crate::connectors::sinks::receiver::Receiver;
use crate::harness::{Client, Server, eventually};

pub struct Player {
    pub server: Server,
    client: Client,
    data: PathBuf,
}

impl Player {
    pub fn new(server: Server, data: PathBuf) -> Self {
        Self { client: server.connect(), server, data }
    }

    /// The lines of the answer, sorted.
    pub fn play(&mut self, command: &str) -> Vec<String> {
        let files = self.data.join("files");
        let mut lines = match Vec::from_iter(command.splitn(4, ' '))[..] {
            ["\\restart"] => Vec::new(),
            ["\\until", ..] => {
                eventually(command, || self.client.rows(&command["\\until".len()..]) == ["t"]);
                Vec::new()
            }
            ["\\append", name, line] => {
                writeln!(std::fs::File::options().append(true).create(true).open(files.join(name)).unwrap(), "{line}")
                    .unwrap();
                Vec::new()
            }
            ["\\files", directory] => lines_in(&files.join(directory), "csv"),
            ["\\post", relation, key, body] => {
                vec![try_post(&self.server, relation, &[("Idempotency-Key", key)], body).unwrap().1.trim().into()]
            }
            ["\\receive", sink] => {
                let receiver = Receiver::start();
                self.client.run(&format!("ALTER SINK {sink} SET (url = '{}')", receiver.url()));
                self.client.run(&format!("WAIT FOR {sink}"));
                self.client.run(&format!("DROP SINK {sink}"));
                receiver.bodies("/")
            }
            _ => {
                let reply = self.client.query(command);
                let error = reply.error.iter().map(|error| format!("ERROR {}", error.code));
                reply.lines().iter().map(|row| format!("|{row}|")).chain(error).collect()
            }
        };
        lines.sort();
        lines
    }

    /// The commands that one in the script stands for.
    fn expand(&mut self, command: String) -> Vec<String> {
        if command != "\\everything" {
            return vec![command];
        }
        let kinds = ["STREAMS", "TABLES", "VIEWS", "MATERIALIZED VIEWS"];
        let names = kinds.into_iter().flat_map(|kind| self.client.rows(&format!("SHOW {kind}")));
        let small =
            names.filter(|name| !["bulk", "clicks", "flood", "flood_mended", "passing", "varied"].contains(&&**name));
        small.map(|name| format!("SELECT * FROM {name};")).collect()
    }
}

/// Each on one line.
pub fn commands() -> Vec<String> {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/sql-tests/formats/everything.sql");
    let repeat = |found: &Captures| {
        String::from_iter(found[2].split(' ').map(|word| found[3].replace(&format!("{{{}}}", &found[1]), word)))
    };
    let script = std::fs::read_to_string(path).unwrap().replace("\n  ", " ");
    let script = Regex::new(r"\\for (\w+) (.*)\n((?s).*?)\\end\n").unwrap().replace_all(&script, repeat);
    script.lines().filter(|line| !line.is_empty() && !line.starts_with("--")).map(String::from).collect()
}

/// Plays the script to a new server.
pub fn make(serve: &mut Command) -> Fixture {
    let server = Server::launch(serve.args(["--workers", "2", "--memory-limit", "64MB"]));
    let (data, mut marks) = (server.data(), Vec::new());
    let (mut player, mut fixture) = (Player::new(server, data.clone()), None::<Fixture>);
    for command in commands() {
        let command = marks.iter().fold(command, |it, (name, position): &(String, String)| it.replace(name, position));
        match (command.strip_prefix("\\mark "), &*command, &mut fixture) {
            (Some(name), ..) => marks.push((format!("{{{name}}}"), player.client.row("SELECT weir.position()"))),
            (_, "\\checkpoint", _) => {
                player.client.run("CHECKPOINT");
                // A directory in the place of the next manifest makes the server's own checkpoints fail.
                eventually("no manifest is being written", || std::fs::create_dir(data.join("draft")).is_ok());
            }
            (_, "\\crash", _) => {
                fixture = Some(crashed(read_files(&data)));
                std::fs::remove_dir(data.join("draft")).unwrap();
            }
            (.., None) if !command.starts_with('\\') => eventually(&command, || {
                // A view that was slow to build asks for a checkpoint, and is not made while those fail.
                let error = player.client.query(&command).error;
                assert!(error.as_ref().is_none_or(|it| it.code == "58030"), "{command}: {error:?}");
                error.is_none()
            }),
            (.., None) => drop(player.play(&command)),
            (.., Some(Fixture { answers, .. })) => {
                for command in player.expand(command) {
                    let lines = [format!("> {command}")].into_iter().chain(player.play(&command));
                    answers.extend(lines.map(|line| line + "\n"));
                }
            }
        }
    }
    fixture.expect("the script has a crash")
}

/// Without the index, and the segments of the checkpoints that failed.
fn crashed(mut files: Files) -> Fixture {
    files.retain(|path, _| !path.starts_with("index") && !path.ends_with("lock") && !path.ends_with("draft"));
    let mut fixture = Fixture { files, answers: String::new() };
    let used = census::segments(&fixture);
    fixture.files.retain(|path, _| !path.starts_with("segments") || used.contains(path));
    fixture
}
