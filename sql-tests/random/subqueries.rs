//! Subqueries, set operations and joins, nested three deep, over small tables that are full of NULLs and duplicates.
//!
//! Every query has the columns `a` and `b`, and may use those of any query around it. None can fail, and none depends
//! on how ties are broken, so PostgreSQL must give the same rows.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use super::{assert_same, bag, serve};
use crate::harness::Client;
use crate::workload::for_each_seed;

const TABLES: [&str; 3] = ["t", "u", "w"];
const SCHEMA: &str = "CREATE TABLE t (a int, b int); CREATE TABLE u (a int, b int); CREATE TABLE w (a bigint, b int)";
const VIEWS: usize = 12;

struct Generator {
    random: StdRng,
    names: usize,
    /// The relations whose columns are in scope, innermost last.
    scope: Vec<String>,
}

impl Generator {
    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices.choose(&mut self.random).unwrap()
    }

    fn name(&mut self) -> String {
        self.names += 1;
        format!("r{}", self.names)
    }

    /// Of the innermost relation.
    fn own(&mut self) -> String {
        let column = self.pick(&["a", "b"]);
        format!("{}.{column}", self.scope.last().unwrap())
    }

    /// Of a relation further out if there is one, or now and then a constant.
    fn outer(&mut self) -> String {
        let column = self.pick(&["a", "b"]);
        match self.scope[..self.scope.len() - 1].choose(&mut self.random) {
            Some(relation) if self.random.random_bool(0.9) => format!("{relation}.{column}"),
            _ => self.pick(&["0", "1", "2"]).into(),
        }
    }

    fn within<T>(&mut self, relation: &str, make: impl FnOnce(&mut Self) -> T) -> T {
        self.scope.push(relation.to_owned());
        let made = make(self);
        self.scope.pop();
        made
    }

    fn comparison(&mut self) -> String {
        let operator = self.pick(&["=", "=", "=", "=", "<", ">=", "<>", "IS NOT DISTINCT FROM"]);
        format!("{} {operator} {}{}", self.own(), self.outer(), self.pick(&["", "", "", "", " + 1"]))
    }

    fn condition(&mut self, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            let connective = self.pick(&["AND", "OR"]);
            return match self.random.random_range(0..4) {
                0 => format!("({} {connective} {})", self.comparison(), self.comparison()),
                _ => self.comparison(),
            };
        };
        let not = self.pick(&["", "NOT "]);
        let test = match self.random.random_range(0..7) {
            0 | 1 => format!("{not}EXISTS ({})", self.query(depth)),
            2 | 3 => format!("{} {not}IN (SELECT a FROM ({}) s)", self.own(), self.query(depth)),
            4 => format!("({}, {}) {not}IN ({})", self.own(), self.own(), self.query(depth)),
            5 => {
                let (operator, quantifier) = (self.pick(&["=", "<>", "<", ">="]), self.pick(&["ANY", "ALL"]));
                format!("{} {operator} {quantifier} (SELECT b FROM ({}) s)", self.own(), self.query(depth))
            }
            _ => format!("{} {} {}", self.own(), self.pick(&["=", "<="]), self.scalar(depth)),
        };
        match self.random.random_range(0..6) {
            0 => format!("({test} OR {})", self.comparison()),
            1 | 2 => format!("({test} AND {})", self.comparison()),
            _ => format!("({test})"),
        }
    }

    fn scalar(&mut self, depth: usize) -> String {
        let shape = self.pick(&[
            "count(*) FROM ? s",
            "count(a) + 1 FROM ? s",
            "max(b) FROM ? s",
            "sum(b) FROM ? s HAVING count(*) < 3",
            "a FROM ? s ORDER BY b DESC, a LIMIT 1",
            "DISTINCT a FROM ? s WHERE a = 1",
        ]);
        format!("(SELECT {})", shape.replace('?', &format!("({})", self.query(depth))))
    }

    fn value(&mut self, depth: usize) -> String {
        match (depth.checked_sub(1), self.random.random_range(0..4)) {
            (None, 0) => format!("coalesce({}, {})", self.outer(), self.own()),
            (None, _) => self.own(),
            (Some(_), 0) => format!("{}::int", self.condition(depth)),
            (Some(below), 1) => format!("CASE WHEN {} THEN {} ELSE 0 END", self.comparison(), self.scalar(below)),
            (Some(below), _) => self.scalar(below),
        }
    }

    /// A relation, with the alias `name`.
    fn relation(&mut self, depth: usize, name: &str) -> String {
        match depth.checked_sub(1) {
            Some(depth) => format!("({}) {name}", self.query(depth)),
            None if self.random.random_bool(0.05) => format!("(VALUES (1, 2), (NULL, 0), (1, 2)) {name}(a, b)"),
            None => format!("{} {name}", self.pick(&TABLES)),
        }
    }

    fn query(&mut self, depth: usize) -> String {
        let (x, y) = (self.name(), self.name());
        let Some(below) = depth.checked_sub(1) else {
            let (from, filtered) = (self.relation(0, &x), self.random.random_bool(0.7));
            let condition = if filtered { self.within(&x, |it| it.condition(0)) } else { "true".into() };
            return format!("SELECT {x}.a, {} AS b FROM {from} WHERE {condition}", self.within(&x, |it| it.value(0)));
        };
        let shallow = self.random.random_range(0..=below / 2);
        match self.random.random_range(0..14) {
            0..3 => {
                let from = self.relation(shallow, &x);
                format!("SELECT {x}.a, {x}.b FROM {from} WHERE {}", self.within(&x, |it| it.condition(depth)))
            }
            3 | 4 => {
                let from = self.relation(shallow, &x);
                format!("SELECT {x}.a, {} AS b FROM {from}", self.within(&x, |it| it.value(depth)))
            }
            5 | 6 => {
                let (operator, all) = (self.pick(&["UNION", "INTERSECT", "EXCEPT"]), self.pick(&["", "ALL"]));
                format!("({}) {operator} {all} ({})", self.query(below), self.query(shallow))
            }
            7 | 8 => {
                let kind = self.pick(&["", "LEFT", "RIGHT", "FULL"]);
                let (deep, has_subquery) = (self.random.random_bool(0.7), kind != "FULL");
                let (left, right) = (self.relation(if deep { depth } else { 0 }, &x), self.relation(shallow, &y));
                let nested = if has_subquery && !deep { depth } else { 0 };
                let condition = self.within(&x, |it| it.within(&y, |it| it.condition(nested)));
                format!("SELECT {x}.b AS a, {y}.b FROM {left} {kind} JOIN {right} ON {x}.a = {y}.a AND {condition}")
            }
            9 => {
                let (left, kind) = (self.relation(shallow, &x), self.pick(&["", "LEFT"]));
                let right = self.within(&x, |it| it.query(below));
                let condition = if self.random.random_bool(0.7) { "true".into() } else { format!("{x}.b <> {y}.a") };
                format!("SELECT {x}.a, {y}.b FROM {left} {kind} JOIN LATERAL ({right}) {y} ON {condition}")
            }
            10 => {
                let (from, counted) = (self.relation(shallow, &x), self.query(below));
                let not = self.pick(&["", "NOT"]);
                format!(
                    "SELECT a, count(b) AS b FROM {from} GROUP BY a HAVING count(*) {not} IN (SELECT b FROM ({counted}) s)"
                )
            }
            _ => {
                let shape = self.pick(&[
                    "SELECT a, count(b) AS b FROM ? GROUP BY a",
                    "SELECT min(a) AS a, count(*) AS b FROM ?",
                    "SELECT a, count(*) AS b FROM ? GROUP BY ROLLUP (a)",
                    "SELECT DISTINCT a, b FROM ?",
                    "SELECT a, b FROM ? ORDER BY b, a LIMIT 2",
                    "SELECT a, b FROM ? ORDER BY a DESC, b LIMIT 2 OFFSET 1",
                    "SELECT a, rank() OVER (PARTITION BY a ORDER BY b) AS b FROM ?",
                    "SELECT a, unnest(ARRAY[a, b]) AS b FROM ?",
                    "SELECT a, n AS b FROM ?, generate_series(a, least(b, 3)) n",
                    "WITH c AS (SELECT * FROM ?) SELECT p.a, q.b FROM c p JOIN c q ON p.b = q.a",
                ]);
                shape.replace('?', &self.relation(depth, &x))
            }
        }
    }

    fn change(&mut self, round: usize) -> String {
        let table = self.pick(&TABLES);
        let mut value = || self.pick(&["0", "1", "1", "2", "3", "NULL"]);
        let rows: Vec<String> = (0..3).map(|_| format!("({}, {})", value(), value())).collect();
        let (old, new) = (value(), value());
        match self.random.random_range(0..10) {
            _ if round < 2 => format!("INSERT INTO {table} VALUES {}", rows.join(", ")),
            0 => format!("DELETE FROM {table}"),
            1..4 => format!("DELETE FROM {table} WHERE a IS NOT DISTINCT FROM {old} OR b = {new}"),
            4..6 => format!("UPDATE {table} SET b = {new} WHERE a IS NOT DISTINCT FROM {old}"),
            _ => format!("INSERT INTO {table} VALUES {}", rows.join(", ")),
        }
    }
}

/// `oracle` has the same tables, and is asked too.
pub fn check(random: &mut StdRng, rounds: usize, mut oracle: Option<Client>) {
    let directory = tempfile::tempdir().unwrap();
    let mut server = serve(directory.path(), random);
    let mut client = server.connect();
    let mut generator = Generator { random: StdRng::seed_from_u64(random.random()), names: 0, scope: Vec::new() };
    [&mut client].into_iter().chain(&mut oracle).for_each(|client| drop(client.run(SCHEMA)));
    let queries: Vec<String> = (0..VIEWS).map(|number| generator.query(1 + number % 3)).collect();

    for round in 0..rounds {
        // Half of the views are made over rows that are there already.
        let made = if round < rounds / 2 { VIEWS / 2 } else { VIEWS };
        for (number, query) in queries[..made].iter().enumerate() {
            client.run(&format!("CREATE MATERIALIZED VIEW IF NOT EXISTS v{number} AS {query}"));
        }
        let commit = Vec::from_iter((0..4).map(|_| generator.change(round))).join("; ");
        println!("{commit};");
        [&mut client].into_iter().chain(&mut oracle).for_each(|client| drop(client.run(&commit)));
        if random.random_bool(0.1) {
            server.terminate();
            server = serve(directory.path(), random);
            client = server.connect();
        }
        for (number, query) in queries[..made].iter().enumerate() {
            let answer = bag(client.rows(query));
            if let Some(oracle) = &mut oracle {
                assert_same(&answer, &bag(oracle.rows(query)), &format!("{query}\ndiffers from PostgreSQL's answer"));
            }
            let contents = bag(client.rows(&format!("SELECT * FROM v{number}")));
            assert_same(&contents, &answer, &format!("the view of\n{query}\ndiffers from its query"));
        }
    }
}

#[test]
fn a_view_of_nested_queries_equals_its_query() {
    for_each_seed(6, |random, rounds| check(random, rounds, None));
}
