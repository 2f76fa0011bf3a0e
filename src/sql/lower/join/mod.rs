//! Picks the form of a join.
//!
//! Its conjuncts become keys, a [`Band`] and filters where they can; the rest are tested on each pair.
//! A right join is a left join with its sides exchanged.

mod band;
pub(super) mod in_time;
mod traits;

use datafusion::common::{JoinType, NullEquality};
use datafusion::logical_expr::{self, Expr};

use super::{Lowering, Source, Tree, columns_of, not_maintained};
use crate::data::{Column, SqlType};
use crate::error::Result;
use crate::plan::{Band, Comparison, Join, JoinKey, JoinKind, LEFT, Matching, RIGHT, Release, Scalar, ScalarOperation};
use crate::sql::mapping::Mapping;

/// Its columns are the left side's, the right's and the mark. It has yet to be told its outputs.
pub struct Joining {
    pub sides: [Tree; 2],
    pub join: Join,
}

/// A join's inputs, and the columns that are to be computed for it. Expressions are over the columns
/// of both, the left's first.
struct Sides {
    columns: Vec<Column>,
    left_width: usize,
    computed: [Vec<Scalar>; 2],
    /// See [`band::window_ends`].
    window_ends: Vec<(Scalar, Scalar, i64)>,
}

impl Sides {
    fn range(&self, side: usize) -> std::ops::Range<usize> {
        if side == LEFT { 0..self.left_width } else { self.left_width..self.columns.len() }
    }

    /// The one side that `scalar` reads.
    fn side_of(&self, scalar: &Scalar) -> Option<usize> {
        let mut reads = [false; 2];
        scalar.for_each_column(&mut |column| reads[usize::from(column >= self.left_width)] = true);
        (reads[LEFT] != reads[RIGHT]).then_some(usize::from(reads[RIGHT]))
    }

    /// Two operands as the left side's and the right's, and whether that exchanged them.
    fn opposed<'a>(&self, a: &'a Scalar, b: &'a Scalar) -> Option<([&'a Scalar; 2], bool)> {
        match (self.side_of(a)?, self.side_of(b)?) {
            (LEFT, RIGHT) => Some(([a, b], false)),
            (RIGHT, LEFT) => Some(([b, a], true)),
            _ => None,
        }
        .filter(|_| self.type_of(a).arrow() == self.type_of(b).arrow())
    }

    fn type_of(&self, scalar: &Scalar) -> SqlType {
        scalar.sql_type(&self.columns)
    }

    /// A column of `side` that has this value. A float gets one of its own: see [`JoinKey::columns`].
    fn column(&mut self, side: usize, scalar: &Scalar) -> usize {
        match scalar {
            Scalar::Column(column) if !self.type_of(scalar).arrow().is_floating() => column - self.range(side).start,
            _ => {
                self.computed[side].push(scalar.clone());
                self.range(side).len() + self.computed[side].len() - 1
            }
        }
    }

    fn key(&mut self, operands: [&Scalar; 2], nulls_match: bool) -> JoinKey {
        JoinKey { columns: [LEFT, RIGHT].map(|side| self.column(side, operands[side])), nulls_match }
    }

    fn as_key(&mut self, conjunct: &Scalar) -> Option<JoinKey> {
        let Scalar::Apply(ScalarOperation::Compare(test @ (Comparison::Equal | Comparison::NotDistinct)), both) =
            conjunct
        else {
            return None;
        };
        let (operands, _) = self.opposed(&both[0], &both[1])?;
        // These have equal values whose bytes differ.
        let is_inexact = matches!(self.type_of(operands[LEFT]), SqlType::Array(of) if of.arrow().is_floating());
        (!is_inexact).then(|| self.key(operands, *test == Comparison::NotDistinct))
    }

    /// A condition on one side as a key that is NULL where it does not hold, so that such rows are not stored.
    fn gate(&mut self, side: usize, condition: Scalar) -> JoinKey {
        let [yes, null] = [Some("t".into()), None].map(|value| Scalar::Literal(SqlType::Boolean, value));
        let gate = Scalar::Apply(ScalarOperation::Case, vec![condition, yes.clone(), null]);
        self.key(if side == LEFT { [&gate, &yes] } else { [&yes, &gate] }, false)
    }

    /// Takes out the comparisons with `now()` that can filter an input instead, and applies them. That comes before
    /// all else, as it costs the input its watermarks.
    fn filter_by_time(
        &self,
        kind: JoinKind,
        [left, right]: [Tree; 2],
        conjuncts: &mut Vec<Scalar>,
    ) -> Result<[Tree; 2]> {
        // Arithmetic on times fails only at the ends of the calendar.
        let is_time = |it: &Scalar| matches!(it, Scalar::Literal(..)) || self.type_of(it).arrow().is_temporal();
        let is_safe = |node: &Scalar| match node {
            Scalar::Apply(ScalarOperation::Function { .. }, operands) => operands.iter().all(is_time),
            _ => true,
        };
        let mut filter = |side: usize, input: Tree| {
            let fits = |it: &mut Scalar| it.reads_now() && self.side_of(it) == Some(side) && it.nodes().all(is_safe);
            let own: Vec<_> = conjuncts.extract_if(.., |it| !kind.shows_alone(side, false) && fits(it)).collect();
            if own.is_empty() { Ok(input) } else { self.prepare(side, input, own) }
        };
        Ok([filter(LEFT, left)?, filter(RIGHT, right)?])
    }

    /// `input` with its computed columns, and without the rows that `conditions` reject.
    fn prepare(&self, side: usize, input: Tree, conditions: Vec<Scalar>) -> Result<Tree> {
        let outputs: Vec<Scalar> = self.range(side).map(Scalar::Column).chain(self.computed[side].clone()).collect();
        let columns = outputs.iter().map(|output| Column::new("", self.type_of(output))).collect();
        input.then(Mapping { conditions, outputs }.renumbered(&Vec::from_iter(self.range(side))), columns)
    }
}

impl Lowering<'_> {
    pub fn join(&mut self, join: &logical_expr::Join) -> Result<Tree> {
        self.join_matching(join, |_| Ok(Matching::All))
    }

    /// `matching` is given the left side.
    fn join_matching(
        &mut self,
        join: &logical_expr::Join,
        matching: impl FnOnce(&Tree) -> Result<Matching>,
    ) -> Result<Tree> {
        if join.null_aware {
            return Err(not_maintained("this form of NOT IN"));
        }
        let (kind, exchanged) = match join.join_type {
            JoinType::Inner => (JoinKind::Inner, false),
            JoinType::Full => (JoinKind::Full, false),
            it @ (JoinType::Left | JoinType::Right) => (JoinKind::Left, it == JoinType::Right),
            it @ (JoinType::LeftSemi | JoinType::RightSemi) => (JoinKind::Semi, it == JoinType::RightSemi),
            it @ (JoinType::LeftAnti | JoinType::RightAnti) => (JoinKind::Anti, it == JoinType::RightAnti),
            it @ (JoinType::LeftMark | JoinType::RightMark) => (JoinKind::Mark, it == JoinType::RightMark),
        };
        let (plans, written) = match exchanged {
            false => ([&join.left, &join.right], [LEFT, RIGHT]),
            true => ([&join.right, &join.left], [RIGHT, LEFT]),
        };
        let inputs = [self.tree(plans[LEFT])?, self.tree(plans[RIGHT])?];
        let starts = [0, inputs[LEFT].columns.len()];
        let scalar = |expr: &Expr, sides: &[usize]| {
            Scalar::from_expr_with(expr, &mut |leaf| {
                // A row's number is cast from DataFusion's type to the one that our operators give it.
                let column = if let Expr::Cast(cast) = leaf { cast.expr.try_as_col() } else { leaf.try_as_col() };
                let find = |side: &usize| Some(starts[*side] + plans[*side].schema().maybe_index_of_column(column?)?);
                // The second try words the refusal.
                sides.iter().find_map(find).map_or_else(|| Scalar::from_expr(leaf, join.schema.as_ref()).map(|_| 0), Ok)
            })
        };
        let test = match join.null_equality {
            NullEquality::NullEqualsNothing => Comparison::Equal,
            NullEquality::NullEqualsNull => Comparison::NotDistinct,
        };
        let mut conjuncts = Vec::new();
        for (a, b) in &join.on {
            let operands = vec![scalar(a, &written[..1])?, scalar(b, &written[1..])?];
            conjuncts.push(Scalar::Apply(ScalarOperation::Compare(test), operands));
        }
        if let Some(filter) = &join.filter {
            conjuncts.extend(scalar(filter, &written)?.conjuncts());
        }

        let widths = inputs.each_ref().map(|input| input.columns.len());
        let (tree, right_start) = self.join_trees((kind, matching(&inputs[LEFT])?), inputs, conjuncts)?;
        let shown = written.into_iter().filter(|side| kind.makes_pairs() || *side == LEFT);
        let outputs = shown.flat_map(|side| (0..widths[side]).map(move |column| side * right_start + column));
        let outputs = outputs.chain((kind == JoinKind::Mark).then_some(tree.columns.len() - 1)).map(Scalar::Column);
        tree.then(Mapping { conditions: Vec::new(), outputs: outputs.collect() }, columns_of(&join.schema)?)
    }

    /// The join with all its columns, and where the right side's start.
    fn join_trees(
        &mut self,
        (kind, matching): (JoinKind, Matching),
        inputs: [Tree; 2],
        mut conjuncts: Vec<Scalar>,
    ) -> Result<(Tree, usize)> {
        let columns = inputs.iter().flat_map(|input| input.columns.clone()).collect();
        let left_width = inputs[LEFT].columns.len();
        let window_ends =
            inputs.iter().zip([0, left_width]).filter_map(|(input, first)| band::window_ends(input, first));
        let mut sides = Sides { columns, left_width, computed: Default::default(), window_ends: window_ends.collect() };
        let inputs =
            if matching == Matching::All { sides.filter_by_time(kind, inputs, &mut conjuncts)? } else { inputs };
        if let Some(function) = conjuncts.iter().find_map(Scalar::volatile_name) {
            return Err(not_maintained(&format!("{function}() in a join's condition")));
        }
        let is_nearest = matching == Matching::Nearest;
        let watermarks: Vec<_> = inputs.iter().flat_map(|input| input.traits().times).map(|it| it.watermark).collect();
        let watermark =
            |operand: &Scalar| if let Scalar::Column(it) = operand { watermarks[*it].clone() } else { None };

        let bounds = match is_nearest {
            true => conjuncts.pop().and_then(in_time::nearest),
            false => band::choose(&sides, &mut conjuncts, |operand| watermark(operand).is_some()),
        };
        let band = bounds.map(|found| {
            let watermarks = watermark(&found.operands[LEFT]).zip(watermark(&found.operands[RIGHT]));
            let release =
                watermarks.filter(|_| (is_nearest || found.low.is_some()) && found.high.is_some()).map(|watermarks| {
                    Release {
                        watermarks: watermarks.into(),
                        allowed_lateness_us: self.request.allowed_lateness_us,
                        on_close: self.request.on_close,
                    }
                });
            let columns = [LEFT, RIGHT].map(|side| sides.column(side, &found.operands[side]));
            Band { columns, low: found.low, high: found.high, keyed: found.keyed, release }
        });
        let (mut keys, mut filters, mut conditions) = (Vec::new(), [Vec::new(), Vec::new()], Vec::new());
        for conjunct in conjuncts {
            match (sides.as_key(&conjunct), sides.side_of(&conjunct).filter(|_| !conjunct.can_fail())) {
                (Some(key), _) => keys.push(key),
                (_, Some(side)) if kind.shows_alone(side, false) => keys.push(sides.gate(side, conjunct)),
                (_, Some(side)) => filters[side].push(conjunct),
                _ if conjunct == Scalar::boolean(true) => {}
                _ => conditions.push(conjunct),
            }
        }

        if is_nearest && !conditions.is_empty() {
            return Err(not_maintained("an ASOF JOIN on keys of this type"));
        }

        let ([left, right], [left_filters, right_filters]) = (inputs, filters);
        let inputs = [sides.prepare(LEFT, left, left_filters)?, sides.prepare(RIGHT, right, right_filters)?];
        let right_start = inputs[LEFT].columns.len();
        let moved = sides.range(LEFT).chain(right_start..right_start + sides.range(RIGHT).len());
        let moved: Vec<Scalar> = moved.map(Scalar::Column).collect();
        let conditions: Vec<_> = conditions.iter().map(|condition| condition.substitute(&moved)).collect();
        let traits = inputs.each_ref().map(Tree::traits);
        // It takes a stream, and no match counts that a stream's row would have to carry or add to.
        let backlogs = [LEFT, RIGHT].map(|side| {
            let has_counts = kind.counts(1 - side) || (kind.counts(side) && (!conditions.is_empty() || band.is_some()));
            matching == Matching::All && !keys.is_empty() && traits[side].append_only && !has_counts
        });
        let join =
            Join { kind, matching, keys, band, conditions, outputs: Vec::new(), backlogs, indexed: [None, None] };
        self.closes_windows |= join.release().is_some();

        let traits = traits::of(&join, traits, inputs.each_ref().map(Tree::is_constant));
        let mark = Column::new("matched", SqlType::Boolean);
        let columns = inputs.iter().flat_map(|input| input.columns.clone()).chain([mark]).collect();
        Ok((Tree::new(Source::Join(Box::new(Joining { sides: inputs, join })), columns, traits), right_start))
    }
}

impl Joining {
    /// Whether it would give each left row once, and nothing of the right side is `wanted`.
    pub fn is_unused(&self, wanted: &[usize]) -> bool {
        let Join { kind, band, conditions, .. } = &self.join;
        let (joined, columns) = (self.join.key_of(RIGHT), self.sides.each_ref().map(|side| &side.columns[..]).concat());
        (*kind == JoinKind::Left && band.is_none() && !conditions.iter().any(|it| it.can_fail_on(&columns)))
            && wanted.iter().all(|column| *column < self.sides[LEFT].columns.len())
            && self.sides[RIGHT].is_unique_by(&joined)
    }

    /// The columns that each side has to give for the `wanted` ones, and the join over just those.
    pub fn narrowed(&self, wanted: &[usize]) -> ([Vec<usize>; 2], Join) {
        let (mut join, starts) = (self.join.clone(), [0, self.sides[LEFT].columns.len()]);
        let mark = starts[RIGHT] + self.sides[RIGHT].columns.len();
        let conditions = Mapping { conditions: join.conditions, outputs: Vec::new() };
        let mut kept: Vec<usize> = wanted.iter().copied().chain(conditions.columns()).chain([mark]).collect();
        let mut pairs: Vec<&mut [usize; 2]> = join.keys.iter_mut().map(|key| &mut key.columns).collect();
        pairs.extend(join.band.as_mut().map(|band| &mut band.columns));
        kept.extend(pairs.iter().flat_map(|pair| [pair[LEFT], starts[RIGHT] + pair[RIGHT]]));
        kept.extend((starts[RIGHT]..mark).filter(|_| join.matching == Matching::Nearest));
        kept.sort_unstable();
        kept.dedup();

        let place = |column: usize| kept.partition_point(|kept| *kept < column);
        for pair in pairs {
            *pair = [place(pair[LEFT]), place(starts[RIGHT] + pair[RIGHT]) - place(starts[RIGHT])];
        }
        join.conditions = conditions.renumbered(&kept).conditions;
        join.outputs = wanted.iter().map(|column| place(*column)).collect();
        let (left, right) = kept[..kept.len() - 1].split_at(place(starts[RIGHT]));
        ([left.to_vec(), right.iter().map(|column| column - starts[RIGHT]).collect()], join)
    }
}
