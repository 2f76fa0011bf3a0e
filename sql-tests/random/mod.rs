//! Random views under random commits. After each commit, a view equals the same SELECT, and so does its
//! replayed subscription, and PostgreSQL's answer if it is asked. A round is one commit. For a long run:
//!
//! ```text
//! WEIR_TEST_ROUNDS=2000 cargo test --release --features peers --test sql random
//! ```
//!
//! [`Generator::view`] gives a random query, and [`Data::commit`] a random commit.

pub mod data;
pub mod dialect;
mod erasure;
mod expression;
mod families;
pub mod query;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;

use self::data::{Data, Scale, Script};
use self::dialect::Dialect;
use self::query::{Generator, View};
use crate::harness::{Client, Server, weir};
use crate::workload::{for_each_seed, random_resources};

/// Rows, each with its number of copies.
type Bag = BTreeMap<String, i64>;

#[test]
fn a_view_of_few_rows_equals_its_query_and_its_replayed_subscription() {
    for_each_seed(16, |random, rounds| check(Scale::Dense, random, rounds, None));
}

#[test]
fn a_view_of_many_rows_equals_its_query_and_its_replayed_subscription() {
    for_each_seed(8, |random, rounds| check(Scale::Bulk, random, rounds, None));
}

/// `postgres` is an empty database, which gets the same commits and is asked too.
pub fn check(scale: Scale, random: &mut StdRng, rounds: usize, mut postgres: Option<Client>) {
    let directory = tempfile::tempdir().unwrap();
    let mut server = serve(directory.path(), random);
    let mut client = server.connect();
    let run = |script: Script, client: &mut Client, postgres: &mut Option<Client>| {
        script.print();
        script.run(client, Dialect::View);
        postgres.iter_mut().for_each(|postgres| script.run(postgres, Dialect::Postgres));
    };
    run(Data::schema(), &mut client, &mut postgres);

    let (mut data, mut generator) = (Data::new(scale), Generator::new(random.random(), scale));
    let views = Vec::from_iter((0..if scale == Scale::Dense { 24 } else { 10 }).map(|_| generator.view()));
    let mut watched: Vec<Watched> = data::TABLES.iter().map(|table| Watched::table(table)).collect();
    for view in &views {
        view.prelude.iter().for_each(|statement| println!("{statement};"));
        view.prelude.iter().for_each(|statement| drop(client.run(statement)));
        watched.push(Watched::create(view, &view.name, &mut client));
    }

    for round in 0..rounds {
        run(data.commit(random), &mut client, &mut postgres);
        if random.random_bool(0.15) {
            client.run("CHECKPOINT");
        }
        if random.random_bool(0.15) {
            if random.random() {
                server.kill()
            } else {
                server.terminate()
            }
            server = serve(directory.path(), random);
            client = server.connect();
        }
        // Each view gets a twin, which is made from the history.
        for view in &views[round * views.len() / rounds..(round + 1) * views.len() / rounds] {
            let twin = Watched::create(view, &format!("{}_twin", view.name), &mut client);
            watched.insert(watched.iter().position(|it| it.name == view.name).unwrap() + 1, twin);
        }
        verify(&mut watched, &data, &mut client, round);
        let counts = client.rows("SELECT DISTINCT replace(name, '_twin', ''), rows_late, rows_failed FROM weir.views");
        assert_eq!(
            counts.len(),
            views.len(),
            "after commit {round}, twins count late or failed rows apart: {counts:?}"
        );
        postgres.iter_mut().for_each(|postgres| compare(&watched, &data, postgres, round));
    }
}

pub fn serve(directory: &Path, random: &mut StdRng) -> Server {
    let (workers, memory_bytes) = random_resources(random);
    let resources = ["--workers", &workers.to_string(), "--memory-limit", &memory_bytes.to_string()];
    Server::launch(weir("serve").arg("--data").arg(directory).args(resources))
}

fn verify(watched: &mut [Watched], data: &Data, client: &mut Client, round: usize) {
    let position = client.row("SELECT weir.position()").parse().unwrap();
    let mut answers = BTreeMap::new();
    for relation in watched {
        let what = format!("after commit {round}, {}", relation.definition);
        let contents = bag(client.rows(&format!("SELECT * FROM {}", relation.name)));
        let reference = data.with_watermarks(&Dialect::Select.spell(&relation.query));
        let what = format!("{what}\nwith the query {reference}");
        let answer = answers.entry(reference).or_insert_with_key(|reference| bag(client.rows(reference)));
        assert_same(&contents, answer, &format!("{what}\ndiffers from it"));
        relation.follow(client, position);
        assert_same(&relation.replayed, answer, &format!("{what}\nhas a subscription that differs from it"));
    }
}

/// PostgreSQL stores each answer under the view's name, for the queries that read it.
fn compare(watched: &[Watched], data: &Data, postgres: &mut Client, round: usize) {
    for Watched { name, query, replayed, .. } in watched.iter().filter(|it| !it.name.ends_with("_twin")) {
        let query = data.with_watermarks(&Dialect::Postgres.spell(query));
        if !data::TABLES.contains(&name.as_str()) {
            postgres.run(&format!("DROP TABLE IF EXISTS {name}; CREATE UNLOGGED TABLE {name} AS {query}"));
        }
        let what = format!("after commit {round}, {name} differs from PostgreSQL's answer to {query}");
        assert_same(replayed, &bag(postgres.rows(&format!("TABLE {name}"))), &what);
    }
}

fn bag(rows: Vec<String>) -> Bag {
    let mut bag = Bag::new();
    rows.into_iter().for_each(|row| *bag.entry(row).or_default() += 1);
    bag
}

fn assert_same(found: &Bag, expected: &Bag, what: &str) {
    let only_in = |one: &Bag, other: &Bag| {
        let rows = one.iter().filter(|(row, copies)| other.get(*row) != Some(copies));
        rows.take(5).map(|(row, copies)| format!("\n  {copies} × {row}")).collect::<String>()
    };
    assert!(found == expected, "{what}\nfound:{}\nexpected:{}", only_in(found, expected), only_in(expected, found));
}

/// A relation, what it should hold, and what its subscription has said so far.
struct Watched {
    name: String,
    definition: String,
    /// In all dialects.
    query: String,
    replayed: Bag,
    position: Option<u64>,
}

impl Watched {
    fn table(name: &str) -> Self {
        let (definition, query) = (name.to_owned(), format!("SELECT * FROM {name}"));
        Self { name: name.to_owned(), definition, query, replayed: Bag::new(), position: None }
    }

    fn create(view: &View, name: &str, client: &mut Client) -> Self {
        let definition = format!("CREATE MATERIALIZED VIEW {name} {}", view.body);
        println!("{definition};");
        client.run(&definition);
        Self { definition, query: view.query.clone(), ..Self::table(name) }
    }

    fn follow(&mut self, client: &mut Client, up_to: u64) {
        let after = self.position.map(|position| format!("AFTER {position}")).unwrap_or_default();
        let (mut last, mut removed) = ((self.position.map_or(0, |position| position + 1), false), BTreeSet::new());
        for line in client.rows(&format!("SUBSCRIBE {} {after} UP TO {up_to}", self.name)) {
            let [position, diff, row] = line.splitn(3, '|').collect::<Vec<_>>()[..] else { panic!("{line}") };
            let (position, diff): (u64, i64) = (position.parse().unwrap(), diff.parse().unwrap());
            let what = || format!("{}\nsent {line}", self.definition);
            assert!(diff != 0 && last <= (position, diff > 0) && position <= up_to, "{} out of order", what());
            last = (position, diff > 0);
            if diff < 0 {
                removed.insert((position, row.to_owned()));
            }
            assert!(diff < 0 || !removed.contains(&(position, row.to_owned())), "{}, which cancels out", what());
            let copies = self.replayed.entry(row.to_owned()).or_default();
            *copies += diff;
            assert!(*copies >= 0, "{}, which it had not added", what());
        }
        self.replayed.retain(|_, copies| *copies != 0);
        self.position = Some(up_to);
    }
}
