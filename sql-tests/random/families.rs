//! Families of similar views, which come, go, and get other queries and plans while commits and restarts go on.
//!
//! All have the columns `w, k, b, s, x, y`, so that any can take the query of any other.

use std::collections::BTreeSet;

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::data::{Data, STREAMS, Scale, TABLES};
use super::dialect::Dialect;
use super::query::View;
use super::{Watched, serve, verify};
use crate::harness::Client;
use crate::workload::for_each_seed;

const KEYS: [(&str, &str); 3] = [("k", "int"), ("b", "boolean"), ("s", "text")];

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Filter,
    Aggregate,
    Windowed,
    Join,
    Chain,
}

/// What the members have in common.
struct Family {
    kind: Kind,
    relation: &'static str,
    subject: &'static str,
    condition: &'static str,
    on_close: bool,
}

/// A view's options and query; the SELECT that it should equal; and one that counts its failed rows.
struct Member {
    options: String,
    body: String,
    reference: String,
    failed: Option<String>,
}

fn any<T: Copy>(choices: &[T], random: &mut StdRng) -> T {
    *choices.choose(random).unwrap()
}

impl Family {
    fn new(kind: Kind, random: &mut StdRng) -> Self {
        let relations = Vec::from_iter(STREAMS.iter().map(|stream| stream.name).chain(TABLES));
        let relation = any(&relations, random);
        Self {
            subject: any(&["k", "n", "s", "d", "f", "n % 3", "12 / k"], random),
            condition: any(&["true", "true", "b", "n <> 1 AND s IS NOT NULL"], random),
            on_close: !TABLES.contains(&relation) && random.random(),
            kind,
            relation,
        }
    }

    /// Of `t`'s columns.
    fn test(&self, random: &mut StdRng) -> String {
        let subject = self.subject;
        let values = [(); 3].map(|()| match subject {
            "s" => any(&["''", "'a'", "'b'", "'c'", "'m'"], random).to_owned(),
            "12 / k" => any(&["-12", "4", "6", "12"], random).to_owned(),
            _ => random.random_range(-2..4).to_string(),
        });
        let ([a, b, c], symbol) = (&values, any(&["<", "<=", ">", ">=", "<>"], random));
        match random.random_range(0..8) {
            0..3 => format!("{subject} = {a}"),
            3 => format!("{subject} IN ({a}, {b}, {c})"),
            4 => format!("{subject} BETWEEN {a} AND {b}"),
            5 => format!("{a} = {subject} AND r {symbol} {}", random.random_range(-1..2)),
            _ => format!("{subject} {symbol} {a}"),
        }
    }

    fn member(&self, random: &mut StdRng) -> Member {
        let is_tested = self.kind == Kind::Filter || random.random_bool(0.7);
        let test = if is_tested { self.test(random) } else { "true".into() };
        let (relation, condition) = (self.relation, self.condition);
        let divides = self.kind != Kind::Chain && self.kind != Kind::Join && random.random_bool(0.2);
        let value = if divides { "12 / k" } else { any(&["n", "k + 1", "length(s)"], random) };
        let mut options = vec!["on_error = 'skip'".to_owned()];
        // What a view has to leave out, its reference does without.
        let can_fail = divides || (is_tested && self.subject == "12 / k");
        let mut guards = vec![if can_fail { "k IS DISTINCT FROM 0".to_owned() } else { "true".into() }];
        let failed = (self.subject != "12 / k" && divides)
            .then(|| format!("SELECT count(*) FROM {relation} WHERE {condition} AND {test} AND k = 0"));

        let (select, rest) = match self.kind {
            Kind::Filter => {
                (format!("ts AS w, k, b, s, ({value})::bigint AS x, id::bigint AS y FROM {relation}"), String::new())
            }
            Kind::Aggregate | Kind::Windowed => self.aggregate(value, (&mut options, &mut guards), random),
            Kind::Join | Kind::Chain => {
                let rows =
                    |guard: &str| format!("(SELECT * FROM {relation} WHERE {condition} AND {test} AND {guard}) t");
                let [body, reference] =
                    [rows("true"), rows(&guards[0])].map(|rows| self.join(&rows, &mut random.clone()));
                random.random::<u64>();
                return Member { options: options.join(", "), body, reference, failed: None };
            }
        };
        let emit = if self.kind == Kind::Windowed && self.on_close { "EMIT ON WINDOW CLOSE" } else { "" };
        Member {
            options: options.join(", "),
            body: format!("SELECT {select} WHERE {test} AND {condition} {rest} {emit}"),
            reference: format!("SELECT {select} WHERE {test} AND {condition} AND {} {rest}", guards.join(" AND ")),
            failed,
        }
    }

    /// What comes before WHERE, and what after it.
    fn aggregate(
        &self,
        value: &str,
        (options, guards): (&mut Vec<String>, &mut Vec<String>),
        random: &mut StdRng,
    ) -> (String, String) {
        let (relation, count) = (self.relation, random.random_range(0..=KEYS.len()));
        let mut groups: Vec<&str> = KEYS[..count].iter().map(|(key, _)| *key).collect();
        let key = |(key, sql_type): (&str, &str)| {
            if groups.contains(&key) { key.into() } else { format!("NULL::{sql_type} AS {key}") }
        };
        let keys = KEYS.map(key).join(", ");
        let (x, y) =
            (any(&["sum(?)", "max(?)", "count(DISTINCT ?)"], random), any(&["count(*)", "min(n)", "sum(k)"], random));
        let (mut start, mut from) = ("NULL::timestamptz", relation.to_owned());
        if self.kind == Kind::Windowed {
            let (slide_s, lateness_s) = (any(&[10, 15, 20, 60], random), any(&[0, 0, 25], random));
            let size_s = slide_s + any(&[0, 0, 5, 40], random);
            (start, from) =
                ("window_start", format!("HOP({relation}, ts, INTERVAL '{slide_s} s', INTERVAL '{size_s} s')"));
            groups.push("window_start");
            if !TABLES.contains(&relation) {
                options.push(format!("allowed_lateness = '{lateness_s} s'"));
                guards.push(format!("extract(epoch FROM window_end) + {lateness_s} > stamp"));
                guards.extend(self.on_close.then(|| format!("extract(epoch FROM window_end) <= ${relation}")));
            }
        }
        groups.shuffle(random);
        let rest = if groups.is_empty() { String::new() } else { format!("GROUP BY {}", groups.join(", ")) };
        (format!("{start} AS w, {keys}, {}::bigint AS x, {y}::bigint AS y FROM {from}", x.replace('?', value)), rest)
    }

    /// Every key is unique on one side, so that no join has more rows than `rows`.
    fn join(&self, rows: &str, random: &mut StdRng) -> String {
        let (s, x) = (any(&["t.s", "u.s"], random), any(&["u.n", "u.k", "u.stamp", "t.n"], random));
        let select = format!("SELECT t.ts AS w, t.k, t.b, {s} AS s, {x}::bigint AS x");
        if self.kind == Kind::Chain {
            let mut inputs = [
                rows,
                "keyed u",
                "(SELECT k, count(*) AS n FROM heap GROUP BY k) v",
                "(SELECT DISTINCT k FROM brisk) z",
            ];
            inputs.shuffle(random);
            let links = any(
                &["v.k = u.k AND z.k = v.k", "v.k = t.k AND z.k = u.k", "v.k = u.k AND z.k = t.k AND v.k = z.k"],
                random,
            );
            let residual = any(&["true", "t.n <= v.n", "u.b OR z.k > t.k"], random);
            return format!(
                "{select}, v.n AS y FROM {} WHERE u.id = t.n + 9 AND {links} AND ({residual})",
                inputs.join(", ")
            );
        }
        let on = any(&["u.id = t.k + 2", "u.id = t.k + 2 AND u.n <= t.n"], random);
        match any(&["JOIN", "LEFT JOIN", "EXISTS", "NOT EXISTS", "backwards"], random) {
            "backwards" => format!("{select}, u.id::bigint AS y FROM keyed u JOIN {rows} ON {on}"),
            join if join.ends_with("JOIN") => format!("{select}, t.id::bigint AS y FROM {rows} {join} keyed u ON {on}"),
            test => format!(
                "SELECT ts AS w, k, b, s, n AS x, id::bigint AS y FROM {rows} WHERE {test} (SELECT FROM keyed u WHERE {on})"
            ),
        }
    }
}

/// A query over another view.
fn reader_of(view: &str, random: &mut StdRng) -> Member {
    let queries = [
        "SELECT w, k, b, s, x, y FROM ? WHERE k = 1",
        "SELECT w, k, b, s, x, y FROM ? WHERE k = 2",
        "SELECT max(w) AS w, k, bool_or(b) AS b, min(s) AS s, max(x) AS x, count(*) AS y FROM ? GROUP BY k",
        "SELECT w, t.k, t.b, u.s, x, y FROM ? t JOIN keyed u ON u.id = t.k",
    ];
    let body = any(&queries, random).replace('?', view);
    Member { options: "on_error = 'skip'".into(), reference: body.clone(), body, failed: None }
}

#[derive(Default)]
struct Views {
    watched: Vec<Watched>,
    /// By view.
    failed: Vec<Option<String>>,
    made: usize,
}

impl Views {
    fn create(&mut self, Member { options, body, reference, failed }: Member, client: &mut Client) {
        self.made += 1;
        let (name, body) = (format!("v{}", self.made), format!("WITH ({options}) AS {body}"));
        self.watched.push(Watched::create(
            &View { name: name.clone(), prelude: Vec::new(), body, query: reference },
            &name,
            client,
        ));
        self.failed.push(failed);
    }

    fn change(&mut self, families: &[Family], client: &mut Client, random: &mut StdRng) {
        let (member, at) =
            (families.choose(random).unwrap().member(random), random.random_range(0..self.watched.len()));
        let name = self.watched[at].name.clone();
        match random.random_range(0..10) {
            0..3 => self.create(member, client),
            3..5 => self.create(reader_of(&name, random), client),
            5..8 if self.watched.len() > 10 => {
                println!("DROP MATERIALIZED VIEW {name} CASCADE;");
                client.run(&format!("DROP MATERIALIZED VIEW {name} CASCADE"));
                let left = client.rows("SHOW MATERIALIZED VIEWS");
                let mut stays = self.watched.iter().map(|view| left.contains(&view.name));
                self.failed.retain(|_| stays.next() == Some(true));
                self.watched.retain(|view| left.contains(&view.name));
            }
            _ => {
                let view = &mut self.watched[at];
                view.definition =
                    format!("CREATE OR REPLACE MATERIALIZED VIEW {name} WITH ({}) AS {}", member.options, member.body);
                println!("{};", view.definition);
                client.run(&view.definition);
                (view.query, self.failed[at]) = (member.reference, member.failed);
            }
        }
    }
}

#[test]
fn each_of_a_family_of_views_equals_its_query_whatever_they_share() {
    let seen = std::cell::RefCell::new(BTreeSet::new());
    for_each_seed(16, |random, rounds| {
        let directory = tempfile::tempdir().unwrap();
        let mut server = serve(directory.path(), random);
        let (mut client, mut data, mut views) =
            (server.connect(), Data::new(any(&[Scale::Dense, Scale::Bulk], random)), Views::default());
        Data::schema().run(&mut client, Dialect::View);
        let kinds = [Kind::Filter, Kind::Aggregate, Kind::Windowed, Kind::Windowed, Kind::Join, Kind::Chain];
        let families = kinds.map(|kind| Family::new(kind, random));
        families
            .iter()
            .cycle()
            .take(5 * families.len())
            .for_each(|family| views.create(family.member(random), &mut client));

        for round in 0..rounds {
            for _ in 0..3 {
                let script = data.commit(random);
                script.print();
                script.run(&mut client, Dialect::View);
                (0..random.random_range(0..3)).for_each(|_| views.change(&families, &mut client, random));
            }
            for view in views.watched.iter().filter(|_| random.random_bool(0.4)) {
                if let Some(refusal) = client.query(&format!("ALTER MATERIALIZED VIEW {} REPLAN", view.name)).error {
                    assert_eq!(refusal.message, "it has failed rows");
                    assert_ne!(
                        client.row(&format!("SELECT rows_failed FROM weir.views WHERE name = '{}'", view.name)),
                        "0"
                    );
                }
            }
            let kinds = "SELECT kind FROM weir.operators UNION SELECT 'another plan' FROM weir.plan_changes";
            seen.borrow_mut().extend(client.rows(kinds));
            if random.random_bool(0.3) {
                client.run("CHECKPOINT");
            }
            if random.random_bool(0.3) {
                if random.random() {
                    server.kill()
                } else {
                    server.terminate()
                }
                server = serve(directory.path(), random);
                client = server.connect();
            }
            verify(&mut views.watched, &data, &mut client, round);
            for (view, count) in
                views.watched.iter().zip(&views.failed).filter_map(|(view, it)| Some((view, it.as_ref()?)))
            {
                let failed = client.row(&format!("SELECT rows_failed FROM weir.views WHERE name = '{}'", view.name));
                assert_eq!(failed, client.row(count), "the failed rows of {}", view.definition);
            }
        }
        client.run("DROP TABLE keyed, heap CASCADE; DROP STREAM brisk, patient, unruly CASCADE");
        assert_eq!(client.rows("SELECT kind, views FROM weir.operators"), [""; 0]);
    });
    for kind in ["shared combine", "predicate index", "index", "another plan"] {
        assert!(seen.borrow().contains(kind), "no run had {kind}");
    }
}
