//! Sinks and a named subscription for the server that is killed at random moments. After each restart, what they have
//! delivered must add up to their queries.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::lines_in;
use super::receiver::Receiver;
use crate::harness::Client;

/// A relation or a query, and further options.
const SINKS: [(&str, &str); 7] = [
    ("ticks", ""),
    ("items", ""),
    ("closed", ""),
    ("by_key", ", key = 'k'"),
    ("by_shelf", ", mode = 'complete'"),
    ("SELECT writer, batch, note FROM events WHERE seq % 20 = 0", ""),
    ("SELECT shelf, count(*) AS n, max(price) AS high FROM items GROUP BY shelf", ""),
];

type Object = Map<String, Value>;

pub struct Sinks {
    files: PathBuf,
    receiver: Receiver,
    /// What the subscription has been seen to send for each position, and up to which that was acknowledged.
    taken: BTreeMap<u64, Vec<String>>,
    acknowledged: u64,
}

fn query_of(what: &str) -> String {
    if what.contains(' ') { what.into() } else { format!("SELECT * FROM {what}") }
}

/// How many times each row is there once `changes` are applied, by their weights or by a `key`.
fn add_up(changes: impl Iterator<Item = Object>, key: Option<&str>) -> BTreeMap<String, i64> {
    let mut rows = BTreeMap::<String, (String, i64)>::new();
    for mut row in changes {
        let weight = row.remove("_diff").map_or(1, |weight| weight.as_i64().unwrap());
        let text = serde_json::to_string(&row).unwrap();
        let entry = rows.entry(key.map_or(text.clone(), |key| row[key].to_string())).or_default();
        *entry = (text, if key.is_some() { weight.max(0) } else { entry.1 + weight });
        assert!(entry.1 >= 0, "{} was removed before it was added", entry.0);
    }
    rows.into_values().filter(|(_, count)| *count > 0).collect()
}

impl Sinks {
    pub fn create(client: &mut Client, data: &Path) -> Self {
        let receiver = Receiver::start();
        for (number, (what, options)) in SINKS.into_iter().enumerate() {
            let rolling = if options.contains("complete") { "" } else { ", roll_interval = '30 ms'" };
            for (connector, more) in [
                ("file", format!(", path = '{number}', format = 'json'{rolling}")),
                ("webhook", format!(", url = '{}/{number}', snapshot = true", receiver.url())),
                ("blackhole", String::new()),
            ] {
                let word = if what.contains(' ') { "AS" } else { "FROM" };
                let with = format!("WITH (connector = '{connector}'{options}{more})");
                client.run(&format!("CREATE SINK {connector}_{number} {word} {what} {with}"));
            }
        }
        client.run("CREATE SUBSCRIPTION named ON by_shelf");
        Self { files: data.join("files"), receiver, taken: BTreeMap::new(), acknowledged: 0 }
    }

    /// Takes and acknowledges changes until the server dies, or until there are no more if it `ends`.
    pub fn consume(&mut self, client: &mut Client, ends: bool) {
        client.query("DECLARE c CURSOR FOR SUBSCRIBE named");
        loop {
            let reply = client.query("FETCH ALL c WITH (timeout = '20 ms')");
            if !reply.messages.ends_with('Z') {
                return;
            }
            assert_eq!(reply.error, None);
            let mut fetched = BTreeMap::<u64, Vec<String>>::new();
            for (position, change) in reply.lines().iter().map(|line| line.split_once('|').unwrap()) {
                fetched.entry(position.parse().unwrap()).or_default().push(change.into());
            }
            let last = fetched.keys().last().copied();
            for (position, mut changes) in fetched {
                changes.sort();
                assert!(position > self.acknowledged, "position {position} came again after it was acknowledged");
                self.taken.insert(position, changes.clone()).inspect(|earlier| assert_eq!(*earlier, changes));
            }
            if client.query("ACK named").messages.ends_with('Z') {
                self.acknowledged = last.unwrap_or(self.acknowledged);
            }
            if ends && client.row("SELECT status FROM weir.subscriptions WHERE name = 'named'") == "running" {
                return;
            }
        }
    }

    pub fn verify(&mut self, client: &mut Client) {
        let parse = |line: &str| serde_json::from_str::<Object>(line).unwrap();
        for (number, (what, options)) in SINKS.into_iter().enumerate() {
            client.run(&format!("WAIT FOR file_{number}, webhook_{number}, blackhole_{number}"));
            let copied = client.run(&format!("COPY ({}) TO STDOUT (FORMAT json)", query_of(what))).copy_data;
            let expected = add_up(String::from_utf8(copied).unwrap().lines().map(parse), None);
            let key = options.contains("key").then_some("k");
            let lines = lines_in(&self.files.join(number.to_string()), "json");
            assert!(add_up(lines.iter().map(|line| parse(line)), key) == expected, "the files of {what} differ");

            let mut bodies = self.receiver.bodies(&format!("/{number}"));
            bodies.drain(..if options.contains("complete") { bodies.len() - 1 } else { 0 });
            let posted = bodies.iter().flat_map(|body| serde_json::from_str::<Vec<Object>>(body).unwrap());
            assert!(add_up(posted, key) == expected, "the posts of {what} differ");
        }
        self.consume(client, true);
        let mut rows = BTreeMap::<&str, i64>::new();
        for (weight, row) in self.taken.values().flatten().map(|change| change.split_once('|').unwrap()) {
            *rows.entry(row).or_default() += weight.parse::<i64>().unwrap();
        }
        rows.retain(|_, count| *count != 0);
        assert_eq!(Vec::from_iter(rows), Vec::from_iter(client.sorted("TABLE by_shelf").iter().map(|it| (&**it, 1))));
    }
}
