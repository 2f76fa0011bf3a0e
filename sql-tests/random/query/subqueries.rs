//! Subqueries in expressions. Any query within one may use the columns of any query around it.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::{Generator, Query, blank, replacing, select_list};
use crate::random::data::Scale;
use crate::random::expression::COLUMNS;

impl Generator {
    pub(super) fn within<T>(&mut self, relation: &str, make: impl FnOnce(&mut Self) -> T) -> T {
        self.scope.push(relation.to_owned());
        let made = make(self);
        self.scope.pop();
        made
    }

    /// The names of two columns that can be compared: most often integers.
    fn comparable(&mut self) -> [&'static str; 2] {
        match self.random.random_bool(0.7) {
            true => [(); 2].map(|()| self.one_of(&["k", "n"])),
            false => [COLUMNS.choose(&mut self.random).unwrap().name; 2],
        }
    }

    /// A column of the innermost relation.
    fn own(&self, column: &str) -> String {
        format!("{}.{column}", self.scope.last().unwrap())
    }

    /// A column of any relation in scope.
    pub(super) fn outer(&mut self, column: &str) -> String {
        format!("{}.{column}", self.scope.choose(&mut self.random).unwrap())
    }

    /// Of a column of `relation` with one in scope.
    fn comparison(&mut self, relation: &str) -> String {
        let operators = ["=", "=", "=", "=", "<", ">=", "<>", "IS NOT DISTINCT FROM"];
        let ([own, other], operator) = (self.comparable(), self.one_of(&operators));
        let shift = if other == "k" { self.one_of(&["", "", " + 1"]) } else { "" };
        format!("{relation}.{own} {operator} {}{shift}", self.outer(other))
    }

    /// `input`, made to depend on the queries around it.
    pub(super) fn correlate(&mut self, input: Query) -> Query {
        let name = self.name("c");
        let (mut list, mut test) = ("*".to_owned(), self.comparison(&name));
        match self.random.random_range(0..8) {
            0 => test = format!("{test} AND {}", self.comparison(&name)),
            1 => test = format!("{test} OR {}", self.comparison(&name)),
            2 => list = replacing("n", &format!("coalesce({}, n)", self.outer("k"))),
            _ => {}
        }
        Query::untimed(format!("SELECT {list} FROM ({}) {name} WHERE {test}", input.timeless().sql))
    }

    /// The FROM of a subquery. Among many rows, only a key at its top keeps it from pairing them all.
    fn source(&mut self, depth: usize) -> String {
        if self.scale == Scale::Dense {
            return format!("({}) s", self.query(depth).timeless().sql);
        }
        let (rows, [key, _]) = (self.uncorrelated(|it| it.query(depth)).timeless().sql, self.comparable());
        format!("(SELECT * FROM ({rows}) s WHERE s.{key} = {}) s", self.own(key))
    }

    /// A condition on the innermost relation.
    pub(super) fn test(&mut self, depth: usize) -> String {
        let (not, [own, column]) = (self.one_of(&["", "NOT "]), self.comparable());
        let (own, is_dense) = (self.own(own), self.scale == Scale::Dense);
        let test = match self.random.random_range(0..7) {
            0 | 1 => format!("{not}EXISTS (SELECT FROM {})", self.source(depth)),
            2 | 3 => format!("{own} {not}IN (SELECT {column} FROM {})", self.source(depth)),
            4 if is_dense => {
                format!("({own}, {}) {not}IN (SELECT {column}, n FROM {})", self.own("k"), self.source(depth))
            }
            5 => {
                // Booleans have no least or greatest value to compare with, so they would be paired.
                let is_free = is_dense || column != "b";
                let operator = if is_free { self.one_of(&["=", "<>", "<", ">="]) } else { "=" };
                let quantifier = if is_free { self.one_of(&["ANY", "ALL"]) } else { "ANY" };
                format!("{own} {operator} {quantifier} (SELECT {column} FROM {})", self.source(depth))
            }
            _ => format!("{} {} {}", self.own("k"), self.one_of(&["=", "<="]), self.scalar(depth)),
        };
        let relation = self.scope.last().unwrap().clone();
        match self.random.random_range(0..6) {
            0 => format!("({test} OR {})", self.comparison(&relation)),
            1 => format!("({test} AND {})", self.comparison(&relation)),
            _ => format!("({test})"),
        }
    }

    /// An integer.
    fn scalar(&mut self, depth: usize) -> String {
        let shape = self.one_of(&[
            "count(*) FROM ?",
            "count(k) + 1 FROM ?",
            "max(n) FROM ?",
            "sum(k) FROM ? HAVING count(*) < 3",
            "k FROM ? ORDER BY n DESC, k LIMIT 1",
            "DISTINCT k FROM ? WHERE k = 1",
        ]);
        format!("(SELECT {})", shape.replace('?', &self.source(depth)))
    }

    /// The rows that a subquery is evaluated for, their alias, and the depth left for it.
    fn host(&mut self, depth: usize) -> (String, String, usize) {
        let (name, is_deep) = (self.name("h"), self.random.random_bool(0.3));
        let rows = self.query(if is_deep { depth } else { 0 }).timeless().sql;
        (format!("({rows}) {name}"), name, if is_deep { 0 } else { depth })
    }

    pub(super) fn test_subquery(&mut self, depth: usize) -> Query {
        let (from, name, depth) = self.host(depth);
        if self.random.random_bool(0.9) {
            return Query::untimed(format!("SELECT * FROM {from} WHERE {}", self.within(&name, |it| it.test(depth))));
        }
        let list = select_list(|name| match name {
            "k" => name.into(),
            "n" => "count(n)".into(),
            _ => blank(name),
        });
        let (not, counts) = (self.one_of(&["", "NOT"]), self.query(depth).sql);
        Query::untimed(format!(
            "SELECT {list} FROM {from} GROUP BY k HAVING count(*) {not} IN (SELECT k FROM ({counts}) s)"
        ))
    }

    pub(super) fn value_subquery(&mut self, depth: usize) -> Query {
        let (from, name, depth) = self.host(depth);
        let list = self.within(&name, |it| match it.random.random_range(0..6) {
            0 => replacing("b", &it.test(depth)),
            1 => replacing(
                "n",
                &format!("CASE WHEN {} THEN {} ELSE 0::bigint END", it.comparison(&name), it.scalar(depth)),
            ),
            2 => replacing("s", &format!("md5(ARRAY(SELECT k FROM {} ORDER BY n DESC, k)::text)", it.source(depth))),
            3 => {
                let set = it.one_of(&["unnest(ARRAY[n, 2, k])", "generate_series(k, -1, -1)"]);
                let shape = it.one_of(&["ARRAY(SELECT ?)::text", "(SELECT string_agg(e::text, '') FROM ? e)"]);
                replacing("s", &shape.replace('?', set))
            }
            _ => replacing("n", &format!("{}::bigint", it.scalar(depth))),
        });
        Query::untimed(format!("SELECT {list} FROM {from}"))
    }
}
