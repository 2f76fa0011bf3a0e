//! Random views under random commits. After each commit, a view equals the same SELECT, and so does its
//! replayed subscription. A round is one commit. For a long run:
//!
//! ```text
//! WEIR_TEST_ROUNDS=2000 cargo test --release --test sql random::
//! ```

mod data;
mod expression;
mod joins;
mod query;
pub mod subqueries;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use rand::Rng;
use rand::rngs::StdRng;

use self::data::Data;
use self::query::{Generator, View};
use crate::harness::{Client, Server, weir};
use crate::workload::{for_each_seed, random_resources};

const VIEWS: usize = 10;

/// Rows, each with its number of copies.
type Bag = BTreeMap<String, i64>;

#[test]
fn a_view_equals_its_query_and_its_replayed_subscription() {
    for_each_seed(8, |random, rounds| {
        let directory = tempfile::tempdir().unwrap();
        let mut server = serve(directory.path(), random);
        let mut client = server.connect();
        let mut data = Data::create(&mut client);
        let mut watched: Vec<Watched> = data::TABLES.iter().map(|table| Watched::table(table)).collect();
        let mut generator = Generator::new(random.random());
        let views: Vec<View> = (0..VIEWS).map(|_| generator.view()).collect();
        for view in &views {
            println!("{:?}\n{} {}", view.prelude, view.name, view.body);
            view.prelude.iter().for_each(|statement| drop(client.run(statement)));
            watched.push(Watched::create(view, &view.name, &mut client));
        }

        for round in 0..rounds {
            data.commit(&mut client, random);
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
            for view in
                views.iter().skip(round * VIEWS / rounds).take((round + 1) * VIEWS / rounds - round * VIEWS / rounds)
            {
                let twin = Watched::create(view, &format!("{}_twin", view.name), &mut client);
                watched.insert(watched.iter().position(|it| it.name == view.name).unwrap() + 1, twin);
            }
            verify(&mut watched, &data, &mut client, round);
        }
    });
}

fn serve(directory: &Path, random: &mut StdRng) -> Server {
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
        let answer = answers.entry(relation.reference.clone());
        let answer = answer.or_insert_with(|| bag(client.rows(&data.with_watermarks(&relation.reference))));
        assert_same(&contents, answer, &format!("{what}\ndiffers from its query"));
        relation.follow(client, position);
        assert_same(&relation.replayed, answer, &format!("{what}\nhas a subscription that differs from its query"));
    }
    let counts = client.rows("SELECT replace(name, '_twin', ''), rows_late, rows_failed FROM weir.views");
    let different: BTreeSet<&String> = counts.iter().collect();
    assert_eq!(
        different.len(),
        VIEWS,
        "after commit {round}, twins count late or failed rows differently: {different:?}"
    );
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
    reference: String,
    replayed: Bag,
    position: Option<u64>,
}

impl Watched {
    fn table(name: &str) -> Self {
        let (definition, reference) = (name.to_owned(), format!("SELECT * FROM {name}"));
        Self { name: name.to_owned(), definition, reference, replayed: Bag::new(), position: None }
    }

    fn create(view: &View, name: &str, client: &mut Client) -> Self {
        let definition = format!("CREATE MATERIALIZED VIEW {name} {}", view.body);
        client.run(&definition);
        Self { definition, reference: view.reference.clone(), ..Self::table(name) }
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
