//! MATCH_RECOGNIZE.
//!
//! ```text
//! Shuffle ─ Match
//! ```
//!
//! Conditions and outputs are expressions over [`Term`]s, which are all that they can ask of a match.

use serde::{Deserialize, Serialize};

use super::{Automaton, Call, Scalar, SortKey, Variable};
use crate::data::display_span;

/// Its columns are those of the node's input.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Pattern {
    pub partition: Vec<usize>,
    /// The written keys, and then the other columns, which break ties.
    pub order: Vec<SortKey>,
    /// The first key is a timestamp that ascends and is never NULL.
    pub is_in_time: bool,
    pub automaton: Automaton,
    /// As it is shown.
    pub text: String,
    /// A match's last row is less than this after its first.
    pub within_us: Option<i64>,
    pub skip: Skip,
    pub shown: Shown,
    /// By variable.
    pub names: Vec<String>,
    pub conditions: Vec<Scalar>,
    pub outputs: Vec<Scalar>,
    pub terms: Vec<Term>,
}

/// Where the search goes on after a match.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Skip {
    PastLastRow,
    ToNextRow,
    ToFirst(Variable),
    ToLast(Variable),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Shown {
    OneRow,
    AllRows { empty_matches: bool },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Term {
    Cell(Cell),
    Total(Total),
    MatchNumber,
}

/// One value of one row, or NULL if there is no such row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub among: Among,
    pub pick: Pick,
    /// PREV: so many rows earlier in the partition.
    pub back: u32,
    pub attribute: Attribute,
}

/// Some of a match's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Among {
    /// Without one, all of them.
    pub variable: Option<Variable>,
    /// Otherwise only those up to the row that is being tested or shown.
    pub is_final: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Pick {
    /// With so many before it, or after it.
    First(u32),
    Last(u32),
    /// The row that is shown, which for an empty match is the one where it was found.
    Own,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Attribute {
    Column(usize),
    /// The name of the row's variable.
    Classifier,
    /// A bigint that ascends with the rows of a match.
    Sequence,
}

/// An aggregate.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Total {
    pub among: Among,
    pub call: Call,
    /// Over the `attributes` of a row. `count(*)` has none.
    pub argument: Option<Scalar>,
    pub attributes: Vec<Attribute>,
}

impl Cell {
    /// Whether in DEFINE it depends only on which row is being tested.
    pub fn is_local(&self) -> bool {
        self.among.variable.is_none() && self.pick == Pick::Last(0)
    }
}

impl Pattern {
    /// How many rows before a match's first PREV can reach.
    pub fn lookback(&self) -> usize {
        let conditions = self.conditions.iter().zip(0..).map(|(condition, tested)| (condition, Some(tested)));
        let reach = |(scalar, tested): (&Scalar, Option<Variable>)| {
            let reach = |term: usize| {
                let Term::Cell(cell @ Cell { back: 1.., .. }) = self.terms[term] else { return 0 };
                let variable = cell.among.variable.or(tested.filter(|_| cell.pick == Pick::Last(0)));
                (cell.back as usize).saturating_sub(variable.map_or(0, |it| self.automaton.rows_before(it)))
            };
            Scalar::columns_in([scalar]).into_iter().map(reach).max()
        };
        conditions.chain(self.outputs.iter().map(|output| (output, None))).filter_map(reach).max().unwrap_or(0)
    }

    pub fn numbers_matches(&self) -> bool {
        self.terms.contains(&Term::MatchNumber)
    }

    pub(super) fn describe(&self, input: &[String]) -> String {
        let key = Vec::from_iter(self.partition.iter().map(|column| input[*column].as_str())).join(", ");
        let within = self.within_us.map(|it| format!(" within {}", display_span(it))).unwrap_or_default();
        let is_bounded = self.within_us.is_some() && self.lookback() == 0 && !self.numbers_matches();
        let state = if is_bounded { "bounded by the watermark" } else { "grows with the keys" };
        format!("Match ({}){within} key=[{key}] by {} (state: {state})", self.text, input[self.order[0].column])
    }
}
