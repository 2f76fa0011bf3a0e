//! What a join node does. Its inputs are the left side and the right, each shuffled by its key.

use serde::{Deserialize, Serialize};

use super::{Field, Node, Operation, Plan, RelationId, Scalar, Watermark};
use crate::data::{Column, display_span};

pub const LEFT: usize = 0;
pub const RIGHT: usize = 1;

/// Two rows match if their keys are equal, they lie within the band, and they pass the conditions.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    #[serde(default)]
    pub matching: Matching,
    pub keys: Vec<JoinKey>,
    pub band: Option<Band>,
    /// These two are over the left side's columns, then the right's, then the mark.
    pub conditions: Vec<Scalar>,
    pub outputs: Vec<usize>,
    /// By side, whether its rows may be left unfiled until the other side asks for them.
    #[serde(default, alias = "backlog", deserialize_with = "sides")]
    pub backlogs: [bool; 2],
    /// For a side that is a relation's rows as they are: the columns of it that an index keeps for several joins.
    #[serde(default)]
    pub indexed: [Option<Vec<(Field, Column)>>; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
    /// Every left row, and whether it has one.
    Mark,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Matching {
    #[default]
    All,
    /// ASOF: only the right row that is nearest to the band's one bound, and then first by all its columns.
    Nearest,
    /// The rows of `streams` meet `table` as it is at their position, and are not kept.
    Lookup { table: RelationId, streams: Vec<RelationId> },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JoinKey {
    /// By side. No float among them is an output, as the join does not keep the sign of its zero.
    pub columns: [usize; 2],
    pub nulls_match: bool,
}

/// `low <= right - left <= high`, in the smallest unit of a column on each side.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Band {
    pub columns: [usize; 2],
    pub low: Option<i64>,
    pub high: Option<i64>,
    /// Equal keys imply it.
    pub keyed: bool,
    /// Only for a band of times that has both bounds, or an ASOF join that looks back.
    pub release: Option<Release>,
}

/// A row is late if it is `allowed_lateness_us` behind its own side's watermark. So a row is let go
/// once all that could match it would be late.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Release {
    pub watermarks: [Watermark; 2],
    pub allowed_lateness_us: i64,
    /// A row is shown as having no match only once none can come.
    pub on_close: bool,
}

/// Up to format 4, at most one side was named.
fn sides<'de, D: serde::Deserializer<'de>>(input: D) -> Result<[bool; 2], D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Sides {
        Each([bool; 2]),
        One(Option<usize>),
    }
    Sides::deserialize(input).map(|sides| match sides {
        Sides::Each(each) => each,
        Sides::One(one) => [LEFT, RIGHT].map(|side| one == Some(side)),
    })
}

impl JoinKind {
    pub fn makes_pairs(self) -> bool {
        matches!(self, Self::Inner | Self::Left | Self::Full)
    }

    /// Whether a row of `side` is output without a partner.
    pub fn shows_alone(self, side: usize, matched: bool) -> bool {
        match self {
            Self::Inner => false,
            Self::Full => !matched,
            Self::Left | Self::Anti => side == LEFT && !matched,
            Self::Semi => side == LEFT && matched,
            Self::Mark => side == LEFT,
        }
    }

    /// Whether it matters if a row of `side` has a match.
    pub fn counts(self, side: usize) -> bool {
        self.shows_alone(side, false) || self.shows_alone(side, true)
    }
}

impl Band {
    /// How far after a row of `side` its first and last partners may be.
    pub fn reach(&self, side: usize) -> [Option<i64>; 2] {
        if side == LEFT { [self.low, self.high] } else { [self.high, self.low].map(|bound| bound.map(|it| -it)) }
    }
}

impl Join {
    pub fn release(&self) -> Option<&Release> {
        self.band.as_ref()?.release.as_ref()
    }

    /// Whether rows of `side` are held back until the watermark says that they are final.
    pub fn waits(&self, side: usize) -> bool {
        let can_change = self.kind.shows_alone(side, false) || (self.matching == Matching::Nearest && side == LEFT);
        can_change && self.release().is_some_and(|release| release.on_close)
    }

    pub fn key_of(&self, side: usize) -> Vec<usize> {
        self.keys.iter().map(|key| key.columns[side]).collect()
    }

    /// The key columns of `side` in which a NULL matches nothing.
    pub fn required_of(&self, side: usize) -> Vec<usize> {
        self.keys.iter().filter(|key| !key.nulls_match).map(|key| key.columns[side]).collect()
    }

    /// Whether rows are found by their keys alone.
    pub fn is_keyed(&self) -> bool {
        self.band.is_none() && self.matching != Matching::Nearest
    }

    /// The same join of sides in which each old column has the given place, and which have these `widths`.
    pub fn renumbered(&self, places: [&[usize]; 2], widths: [usize; 2]) -> Self {
        let right = places[RIGHT].iter().map(|place| widths[LEFT] + place);
        let all: Vec<usize> = places[LEFT].iter().copied().chain(right).chain([widths[LEFT] + widths[RIGHT]]).collect();
        let mut join = self.with_columns(&all);
        for pair in join.keys.iter_mut().map(|key| &mut key.columns).chain(join.band.as_mut().map(|it| &mut it.columns))
        {
            *pair = [LEFT, RIGHT].map(|side| places[side][pair[side]]);
        }
        join
    }

    /// The same inner join with its sides exchanged. `widths` are theirs before that.
    pub fn exchanged(&self, widths: [usize; 2]) -> Self {
        let total = widths[LEFT] + widths[RIGHT];
        let mut join =
            self.with_columns(&Vec::from_iter((widths[RIGHT]..total).chain(0..widths[RIGHT]).chain([total])));
        join.keys.iter_mut().for_each(|key| key.columns.reverse());
        if let Some(band) = &mut join.band {
            [band.low, band.high] = band.reach(RIGHT);
            band.columns.reverse();
            band.release.iter_mut().for_each(|release| release.watermarks.reverse());
        }
        join.backlogs.reverse();
        join.indexed.reverse();
        join
    }

    fn with_columns(&self, places: &[usize]) -> Self {
        Self {
            conditions: self.conditions.iter().map(|condition| condition.renumbered(places)).collect(),
            outputs: self.outputs.iter().map(|column| places[*column]).collect(),
            ..self.clone()
        }
    }

    pub(super) fn describe(&self, sides: [Vec<String>; 2]) -> String {
        let mut tests = Vec::new();
        for JoinKey { columns, nulls_match } in &self.keys {
            let symbol = if *nulls_match { "IS NOT DISTINCT FROM" } else { "=" };
            tests.push(format!("{} {symbol} {}", sides[LEFT][columns[LEFT]], sides[RIGHT][columns[RIGHT]]));
        }
        if let Some(Band { columns, low, high, keyed: false, .. }) = &self.band {
            let (left, right) = (&sides[LEFT][columns[LEFT]], &sides[RIGHT][columns[RIGHT]]);
            for (bound, symbol, inwards) in [(low, ">", 1), (high, "<", -1)] {
                tests.extend(bound.map(|bound| {
                    // Spans are seldom a microsecond off a round number, unless the comparison is strict.
                    let (equal, offset) =
                        if (bound - inwards) % 1000 == 0 { ("", bound - inwards) } else { ("=", bound) };
                    let sign = if offset < 0 { '-' } else { '+' };
                    let offset =
                        if offset == 0 { String::new() } else { format!(" {sign} {}", display_span(offset.abs())) };
                    format!("right.{right} {symbol}{equal} left.{left}{offset}")
                }));
            }
        }
        let names = sides.concat();
        tests.extend(self.conditions.iter().map(|condition| condition.display(&names)));
        let on = if tests.is_empty() { String::new() } else { format!(" on {}", tests.join(" AND ")) };
        let (name, state) = match (&self.matching, self.release()) {
            (Matching::All, Some(_)) => ("Join", "bounded by the watermark"),
            (Matching::Nearest, Some(_)) => ("ASOF Join", "grows with the keys"),
            (Matching::All, None) => ("Join", "grows with both inputs"),
            (Matching::Nearest, None) => ("ASOF Join", "grows with both inputs"),
            (Matching::Lookup { .. }, _) => ("Lookup Join", "grows with the table"),
        };
        format!("{:?} {name}{on} (state: {state})", self.kind)
    }
}

impl Plan {
    /// The tables that it looks up, each with the streams for whose rows it does.
    pub fn lookups(&self) -> impl Iterator<Item = (RelationId, &[RelationId])> {
        self.nodes.iter().filter_map(|node| match &node.operation {
            Operation::Join(Join { matching: Matching::Lookup { table, streams }, .. }) => Some((*table, &streams[..])),
            _ => None,
        })
    }

    /// For each join that releases nothing, the relations whose rows reach each side one by one.
    pub fn unbounded_joins(&self) -> impl Iterator<Item = [Vec<RelationId>; 2]> {
        let is_unbounded = |node: &&Node| matches!(&node.operation, Operation::Join(join) if join.matching == Matching::All && join.release().is_none());
        self.nodes.iter().filter(is_unbounded).map(|node| {
            [LEFT, RIGHT].map(|side| {
                let (mut reached, mut relations) = (std::collections::BTreeSet::from([node.inputs[side]]), Vec::new());
                while let Some(node) = reached.pop_last().map(|id| self.node(id)) {
                    match &node.operation {
                        Operation::Scan { relation, .. } => relations.push(*relation),
                        Operation::Map { .. }
                        | Operation::Shed(_)
                        | Operation::Shuffle { .. }
                        | Operation::Assign { .. }
                        | Operation::Union
                        | Operation::Join(_) => reached.extend(&node.inputs),
                        _ => {}
                    }
                }
                relations
            })
        })
    }
}
