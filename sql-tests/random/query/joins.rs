//! Joins that keep all their rows. In a condition, `@` is the left side and `#` the right.

use rand::Rng;
use rand::seq::IndexedRandom;

use super::{Generator, Query, blank, replacing, select_list};
use crate::random::data::Scale;
use crate::random::dialect::{in_postgres, weir_or_postgres};
use crate::random::expression::column_names;

pub const KINDS: [&str; 4] = ["JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"];
/// A float times zero is 0, -0 or NaN.
const KEYS: [&str; 8] = [
    "@.k = #.k",
    "#.k = @.k",
    "@.k = #.n",
    "@.k + 1 = #.n",
    "@.f * 0 = #.f * 0",
    "@.s = #.s",
    "@.d = #.d",
    "@.span = #.span",
];
const OTHERS: [&str; 11] = [
    "@.k IS NOT DISTINCT FROM #.n",
    "@.n < #.n",
    "@.n >= #.n",
    "#.f > @.f",
    "@.r * 0 <= #.r * 0",
    "@.d <= #.k",
    "@.s < #.s",
    "(@.n = #.k OR @.f > #.f)",
    "@.n > -1",
    "#.s <> 'a1'",
    "@.day <= #.day",
];

/// The aliases of a join's sides.
pub struct Sides(pub [String; 2]);

impl Sides {
    pub fn fill(&self, template: &str) -> String {
        template.replace('@', &self.0[0]).replace('#', &self.0[1])
    }

    /// `on` is filled in already.
    pub fn join(&self, [left, right]: [&str; 2], kind: &str, on: &str) -> String {
        // PostgreSQL needs a key for this kind.
        let key = in_postgres(&self.fill(if kind == "FULL JOIN" { " AND @.stamp * 0 = #.stamp * 0" } else { "" }));
        format!("{left} {} {kind} {right} {} ON {on}{key}", self.0[0], self.0[1])
    }
}

impl Generator {
    pub(super) fn sides(&mut self) -> Sides {
        Sides([self.name("l"), self.name("r")])
    }

    /// Columns of either side, with the time of the left.
    pub(super) fn mixed_list(&mut self, sides: &Sides) -> String {
        select_list(|name| match name {
            "stamp" => blank(name),
            "ts" => sides.fill("@.ts"),
            _ => format!("{}.{name}", sides.0.choose(&mut self.random).unwrap()),
        })
    }

    /// Conjuncts that involve no time. Most often one is a key.
    pub(super) fn pairing(&mut self) -> String {
        let all = [&KEYS[..], &OTHERS].concat();
        let first = if self.random.random_bool(0.7) { self.one_of(&KEYS) } else { self.one_of(&all) };
        let count = self.one_of(&[0, 0, 1, 1, 2]);
        Vec::from_iter([first].into_iter().chain(all.choose_multiple(&mut self.random, count).copied())).join(" AND ")
    }

    pub(super) fn join(&mut self, depth: usize) -> Query {
        let (sides, kind) = (self.sides(), self.one_of(&KINDS));
        let is_dense = self.scale == Scale::Dense;
        let has_subquery = is_dense && kind != "FULL JOIN" && self.random.random_bool(0.2);
        let mut inputs = [self.query(depth), self.shallow_query(depth)].map(|it| format!("({})", it.timeless().sql));
        let (mut with, mut on) = (String::new(), sides.fill(&self.pairing()));
        if !is_dense {
            inputs[1] = format!("(SELECT DISTINCT ON (k) * FROM {} q ORDER BY k)", inputs[1]);
        } else if self.random.random_bool(0.1) && depth < 2 {
            let name = self.name("shared");
            with = format!("WITH {name} AS ({} UNION ALL {})", inputs[0], inputs[1]);
            inputs = [name.clone(), name];
        } else if self.random.random() {
            inputs.reverse();
        }
        if has_subquery {
            let test = self.within(&sides.0[0], |it| it.within(&sides.0[1], |it| it.test(depth.saturating_sub(1))));
            on += &format!(" AND {test}");
        } else if self.random.random_bool(0.1) {
            on += &sides.fill(" AND #.ts BETWEEN @.ts - INTERVAL '20 s' AND @.ts + INTERVAL '1 month'");
        }
        let from = sides.join([&inputs[0], &inputs[1]], kind, &on);
        Query::untimed(format!("{with} SELECT {} FROM {from}", self.mixed_list(&sides)))
    }

    /// Rows that never change hold no watermark back.
    pub(super) fn join_constants(&mut self, depth: usize) -> Query {
        let constants = "(VALUES (1, 2), (NULL, 0), (1, 2), (0, -1), (3, NULL)) c(key, e)";
        let outer = match self.one_of(&["JOIN", "LEFT JOIN", "IN", "NOT IN"]) {
            test @ ("IN" | "NOT IN") => {
                format!("SELECT * FROM ? q WHERE k {test} (SELECT key FROM {constants} WHERE e <> 0)")
            }
            kind => format!("SELECT {} FROM ? q {kind} {constants} ON k = key", replacing("n", "n + e")),
        };
        let input = self.query(depth);
        input.inside(&outer, input.time.clone())
    }

    pub(super) fn lateral(&mut self, depth: usize) -> Query {
        let (sides, kind) = (self.sides(), self.one_of(&KINDS[..2]));
        let left = format!("({})", self.shallow_query(depth).timeless().sql);
        let right = format!("LATERAL ({})", self.within(&sides.0[0], |it| it.query(depth)).timeless().sql);
        let from = sides.join([&left, &right], kind, &sides.fill(self.one_of(&["true", "true", "@.n <> #.k"])));
        Query::untimed(format!("SELECT {} FROM {from}", self.mixed_list(&sides)))
    }

    pub(super) fn asof(&mut self, depth: usize) -> Query {
        let inputs = [self.query(depth), self.shallow_query(depth)].map(Query::timeless);
        let (column, test) = (self.one_of(&["n", "f", "ts", "d"]), self.one_of(&["<", "<=", ">", ">="]));
        Query::untimed(self.nearest(&inputs, column, test, ""))
    }

    /// An ASOF JOIN that matches `column` by `test`, and goes on with `rest`.
    pub(super) fn nearest(&mut self, [left, right]: &[Query; 2], column: &str, test: &str, rest: &str) -> String {
        let (sides, kind) = (self.sides(), self.one_of(&KINDS[..2]));
        let keys = self.one_of(&["true", "@.k = #.k", "#.k = @.n + 1", "@.f * 0 = #.f * 0 AND @.b = #.b"]);
        let (nearest, direction) = (format!("@.{column} {test} #.{column}"), if test < "=" { "" } else { "DESC" });
        let ties = Vec::from_iter(column_names().map(|name| format!("#.{name}"))).join(", ");
        let plain = format!(
            "{kind} LATERAL (SELECT * FROM ? # WHERE {keys} AND {nearest}
             ORDER BY #.{column} {direction}, {ties} LIMIT 1) # ON true"
        );
        let join = weir_or_postgres(&format!("ASOF {kind} ? # MATCH_CONDITION ({nearest}) ON {keys}"), &plain);
        let join = sides.fill(&format!("@ {join} {rest}")).replace('?', &format!("({})", right.sql));
        format!("SELECT {} FROM ({}) {join}", self.mixed_list(&sides), left.sql)
    }
}
