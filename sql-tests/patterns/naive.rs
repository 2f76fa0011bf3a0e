//! Random patterns, and what the standard says they match: backtracking from each row in turn.

use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

const NAMES: [&str; 3] = ["a", "b", "c"];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Event {
    pub second: i64,
    pub x: i64,
}

enum Shape {
    Variable(usize),
    Both(Box<Shape>, Box<Shape>),
    Either(Box<Shape>, Box<Shape>),
    Repeat { inner: Box<Shape>, least: u32, most: Option<u32>, greedy: bool },
}

/// The variable of each row so far.
type Labels = Vec<usize>;

/// A match so far, whose last row is the one being tested.
struct Attempt<'a> {
    events: &'a [Event],
    start: usize,
    labels: &'a [usize],
}

impl Attempt<'_> {
    /// `x` in the current row, or some rows before it.
    fn x(&self, back: usize) -> Option<i64> {
        (self.start + self.labels.len() - 1).checked_sub(back).map(|row| self.events[row].x)
    }

    fn all(&self, variable: Option<usize>) -> Vec<i64> {
        let rows = self.labels.iter().zip(&self.events[self.start..]);
        rows.filter(|(label, _)| variable.is_none_or(|it| it == **label)).map(|(_, event)| event.x).collect()
    }
}

fn less(a: Option<i64>, b: Option<i64>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a < b)
}

/// `v` stands for a variable.
type Condition = (&'static str, fn(&Attempt, Option<usize>) -> bool);

const CONDITIONS: [Condition; 13] = [
    ("true", |_, _| true),
    ("x < 2", |it, _| it.x(0) < Some(2)),
    ("x > 0", |it, _| it.x(0) > Some(0)),
    ("x % 2 = 0", |it, _| it.x(0).unwrap() % 2 == 0),
    ("x > PREV(x)", |it, _| less(it.x(1), it.x(0))),
    ("x <= coalesce(PREV(x, 2), 1)", |it, _| it.x(0) <= it.x(2).or(Some(1))),
    ("x <> v.x", |it, v| it.all(v).last().is_some_and(|last| Some(*last) != it.x(0))),
    ("x + 1 > FIRST(v.x) AND x < 3", |it, v| less(it.all(v).first().map(|x| x - 1), it.x(0)) && it.x(0) < Some(3)),
    ("LAST(v.x, 1) IS NULL OR LAST(v.x, 1) < x", |it, v| it.all(v).into_iter().nth_back(1) < it.x(0)),
    ("FIRST(x, 1) IS DISTINCT FROM 2", |it, _| it.all(None).get(1) != Some(&2)),
    ("coalesce(sum(v.x), 0) < 5", |it, v| it.all(v).iter().sum::<i64>() < 5),
    ("count(*) <= 4 AND x > 0", |it, _| it.labels.len() <= 4 && it.x(0) > Some(0)),
    ("x >= max(v.x)", |it, v| it.all(v).into_iter().max().is_some_and(|max| Some(max) <= it.x(0))),
];

pub struct Case {
    shape: Shape,
    /// By variable, with the one that it mentions.
    conditions: Vec<(Condition, usize)>,
    within_s: Option<i64>,
    skip: &'static str,
    all_rows: bool,
}

impl Shape {
    /// It names the variables in their order, and counts them in `used`.
    fn random(random: &mut StdRng, depth: usize, used: &mut usize) -> Self {
        let kind = if depth == 0 { 0 } else { random.random_range(0..8) };
        let mut part = |random: &mut StdRng| Box::new(Self::random(random, depth - 1, used));
        match kind {
            1..=3 => Self::Both(part(random), part(random)),
            4 => Self::Either(part(random), part(random)),
            5.. => {
                let bounds = [(0, None), (1, None), (1, None), (2, None), (0, Some(1)), (2, Some(2)), (1, Some(3))];
                let (least, most) = *bounds.choose(random).unwrap();
                Self::Repeat { inner: part(random), least, most, greedy: random.random_bool(0.6) }
            }
            _ => {
                let variable = random.random_range(0..NAMES.len() + 2).min(*used) % NAMES.len();
                *used = (*used).max(variable + 1);
                Self::Variable(variable)
            }
        }
    }

    fn text(&self) -> String {
        match self {
            Self::Variable(variable) => NAMES[*variable].into(),
            Self::Both(a, b) => format!("({} {})", a.text(), b.text()),
            Self::Either(a, b) => format!("({}|{})", a.text(), b.text()),
            Self::Repeat { inner, least, most, greedy } => {
                let quantifier = match (least, most) {
                    (0, None) => "*".into(),
                    (1, None) => "+".into(),
                    (0, Some(1)) => "?".into(),
                    _ => format!("{{{least},{}}}", most.map(|it| it.to_string()).unwrap_or_default()),
                };
                let inner =
                    if let Self::Repeat { .. } = **inner { format!("({})", inner.text()) } else { inner.text() };
                format!("{inner}{quantifier}{}", if *greedy { "" } else { "?" })
            }
        }
    }
}

struct Search<'a> {
    case: &'a Case,
    events: &'a [Event],
    start: usize,
}

/// Whether the rest of the pattern matches. If so, the labels are the match.
type Rest<'a> = &'a dyn Fn(&mut Labels) -> bool;

impl Search<'_> {
    fn matches(&self, shape: &Shape, labels: &mut Labels, rest: Rest) -> bool {
        match shape {
            Shape::Variable(variable) => {
                let Self { case, events, start } = *self;
                let is_in_time =
                    |it: &&Event| case.within_s.is_none_or(|limit| it.second - events[start].second < limit);
                if events.get(start + labels.len()).filter(is_in_time).is_none() {
                    return false;
                }
                labels.push(*variable);
                let ((_, holds), other) = case.conditions[*variable];
                let found = holds(&Attempt { events, start, labels }, Some(other)) && rest(labels);
                labels.truncate(labels.len() - usize::from(!found));
                found
            }
            Shape::Both(a, b) => self.matches(a, labels, &|labels| self.matches(b, labels, rest)),
            Shape::Either(a, b) => self.matches(a, labels, rest) || self.matches(b, labels, rest),
            Shape::Repeat { .. } => self.repeats(shape, 0, labels, rest),
        }
    }

    fn repeats(&self, shape: &Shape, done: u32, labels: &mut Labels, rest: Rest) -> bool {
        let Shape::Repeat { inner, least, most, greedy } = shape else { unreachable!() };
        let before = labels.len();
        let again = |labels: &mut Labels| {
            self.matches(inner, labels, &|labels| match most.is_none() && done >= *least && labels.len() == before {
                true => rest(labels),
                false => self.repeats(shape, done + 1, labels, rest),
            })
        };
        let (first, second): (Rest, Rest) = if *greedy { (&again, rest) } else { (rest, &again) };
        match done {
            _ if done < *least => again(labels),
            _ if Some(done) == *most => rest(labels),
            _ => first(labels) || second(labels),
        }
    }
}

impl Case {
    pub fn random(random: &mut StdRng) -> Self {
        let mut used = 0;
        let shape = Shape::random(random, 3, &mut used);
        let conditions =
            (0..used).map(|_| (*CONDITIONS.choose(random).unwrap(), random.random_range(0..used))).collect();
        let skips = ["PAST LAST ROW", "PAST LAST ROW", "TO NEXT ROW", "TO LAST a"];
        let (skip, within_s) =
            (*skips.choose(random).unwrap(), random.random_bool(0.5).then(|| random.random_range(1..9)));
        Self { shape, conditions, within_s, skip, all_rows: random.random_bool(0.4) }
    }

    pub fn query(&self, relation: &str) -> String {
        let define = |(((text, _), other), name): (&(Condition, usize), &str)| {
            format!("{name} AS {}", text.replace("v.", &format!("{}.", NAMES[*other])))
        };
        format!(
            "SELECT k, n, label, labels, began, total FROM {relation} MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts \
             MEASURES MATCH_NUMBER() AS n, CLASSIFIER() AS label, FINAL string_agg(CLASSIFIER(), '') AS labels, \
             FIRST(extract(epoch FROM ts)::int) AS began, sum(a.x) AS total \
             {} PER MATCH AFTER MATCH SKIP {} PATTERN ({}) {} DEFINE {})",
            if self.all_rows { "ALL ROWS" } else { "ONE ROW" },
            self.skip,
            self.shape.text(),
            self.within_s.map(|it| format!("WITHIN INTERVAL '{it}' SECOND")).unwrap_or_default(),
            Vec::from_iter(self.conditions.iter().zip(NAMES).map(define)).join(", "),
        )
    }

    /// The rows for one partition, which is in order, or nothing if a skip is an error.
    pub fn rows(&self, key: usize, events: &[Event]) -> Option<Vec<String>> {
        let (mut rows, mut start, mut number) = (Vec::new(), 0, 0);
        while start < events.len() {
            let mut labels = Labels::new();
            if (Search { case: self, events, start }).matches(&self.shape, &mut labels, &|_| true) {
                number += 1;
                let all = String::from_iter(labels.iter().map(|label| NAMES[*label]));
                rows.extend(labels.is_empty().then(|| format!("{key}|{number}|NULL|NULL|NULL|NULL")));
                for len in (1..=labels.len()).filter(|len| self.all_rows || *len == labels.len()) {
                    let total = Attempt { events, start, labels: &labels[..len] }.all(Some(0));
                    let total = total.into_iter().reduce(|a, b| a + b).map_or("NULL".into(), |it| it.to_string());
                    rows.push(format!("{key}|{number}|{}|{all}|{}|{total}", &all[len - 1..len], events[start].second));
                }
            }
            start += match self.skip {
                "PAST LAST ROW" => labels.len().max(1),
                "TO LAST a" if !labels.is_empty() => labels.iter().rposition(|it| *it == 0).filter(|it| *it > 0)?,
                _ => 1,
            };
        }
        Some(rows)
    }

    /// Whether a view has every match once the watermark is far enough.
    pub fn ends(&self) -> bool {
        self.within_s.is_some()
    }
}
