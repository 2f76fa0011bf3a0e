//! The nodes that keep each partition of their input in order: rankings, and calls with OVER.
//!
//! ```text
//! [Prune ─] Shuffle ─ Top
//!           Shuffle ─ Over
//! ```

use arrow::compute::SortOptions;
use serde::{Deserialize, Serialize};

use super::{Call, Scalar, Windowed};

/// How rows are filed. Its columns are those of the node's input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sorting {
    pub partition: Vec<usize>,
    /// Where results can tell rows apart that these call equal, the binder has added keys until they cannot.
    pub order: Vec<SortKey>,
    /// What is stored of each row, which is also the first columns of the output.
    pub kept: Vec<usize>,
    pub closing: Option<Closing>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    pub column: usize,
    pub descending: bool,
    pub nulls_first: bool,
}

/// A column of the partition is a window's edge, and has a watermark.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Closing {
    pub time: usize,
    pub windowed: Windowed,
    pub on_close: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Numbering {
    RowNumber,
    Rank,
    DenseRank,
}

/// The rows whose number is above `skip` and at most `last`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Top {
    pub numbering: Numbering,
    pub skip: i64,
    pub last: i64,
    pub retractions: bool,
}

/// A call with OVER. In a plan, its columns are numbered among those that are kept.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum OverCall {
    Number(Numbering),
    PercentRank,
    CumeDist,
    Ntile(i64),
    /// `lead`, or with a negative offset `lag`. The default is a constant.
    Shift {
        column: usize,
        offset: i64,
        default: Scalar,
    },
    Aggregate {
        call: Call,
        start: FrameEdge,
        end: FrameEdge,
    },
}

/// Where a frame starts or ends. What precedes the row is negative.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FrameEdge {
    Unbounded,
    Rows(i64),
    /// Of rows that the order calls equal. 0 is also the CURRENT ROW of a RANGE.
    Groups(i64),
    /// Along the only sort key, in the units that it is stored in.
    Distance(i64),
    /// The bits of a double, as JSON may not give a double back exactly.
    FloatDistance(u64),
}

impl SortKey {
    pub fn options(&self) -> SortOptions {
        SortOptions { descending: self.descending, nulls_first: self.nulls_first }
    }
}

impl Numbering {
    pub fn name(self) -> &'static str {
        match self {
            Self::RowNumber => "row_number",
            Self::Rank => "rank",
            Self::DenseRank => "dense_rank",
        }
    }
}

impl OverCall {
    pub fn column_mut(&mut self) -> Option<&mut usize> {
        match self {
            Self::Shift { column, .. } => Some(column),
            Self::Aggregate { call, .. } => call.argument.as_mut().map(|(column, _)| column),
            _ => None,
        }
    }

    /// `names` are those of the columns that it can refer to.
    pub fn describe(&self, names: &[String]) -> String {
        match self {
            Self::Number(numbering) => format!("{}()", numbering.name()),
            Self::PercentRank => "percent_rank()".into(),
            Self::CumeDist => "cume_dist()".into(),
            Self::Ntile(tiles) => format!("ntile({tiles})"),
            Self::Shift { column, offset: offset @ ..0, .. } => format!("lag({}, {})", names[*column], -offset),
            Self::Shift { column, offset, .. } => format!("lead({}, {offset})", names[*column]),
            Self::Aggregate { call, .. } => {
                format!("{}({})", call.function, call.argument.as_ref().map_or("*", |(column, _)| &names[*column]))
            }
        }
    }
}

impl Sorting {
    fn describe(&self, input: &[String]) -> String {
        let key = |key: &SortKey| format!("{}{}", input[key.column], if key.descending { " DESC" } else { "" });
        let partition: Vec<&str> = self.partition.iter().map(|column| input[*column].as_str()).collect();
        let order: Vec<String> = self.order.iter().map(key).collect();
        let on_close = if self.closing.as_ref().is_some_and(|closing| closing.on_close) { " on close" } else { "" };
        format!("key=[{}] order=[{}]{on_close}", partition.join(", "), order.join(", "))
    }

    fn describe_state(&self, keeps_all: bool) -> &'static str {
        match self.closing {
            Some(_) => "bounded by the watermark",
            None if keeps_all => "grows with the rows",
            None if self.partition.is_empty() => "bounded",
            None => "grows with the keys",
        }
    }

    pub(super) fn describe_top(&self, top: &Top, input: &[String]) -> String {
        let last = if top.last == i64::MAX { "the end".into() } else { top.last.to_string() };
        let state = match self.describe_state(top.retractions || top.last == i64::MAX) {
            "bounded" if top.numbering != Numbering::RowNumber => "grows with the ties",
            state => state,
        };
        let first = top.skip.saturating_add(1);
        format!("Top {}() from {first} to {last} {} (state: {state})", top.numbering.name(), self.describe(input))
    }

    pub(super) fn describe_over(&self, calls: &[OverCall], input: &[String]) -> String {
        let kept: Vec<String> = self.kept.iter().map(|column| input[*column].clone()).collect();
        let calls: Vec<String> = calls.iter().map(|call| call.describe(&kept)).collect();
        format!("Over {} {} (state: {})", calls.join(", "), self.describe(input), self.describe_state(true))
    }
}
