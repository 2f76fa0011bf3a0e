//! A row pattern as an automaton whose choices are in order of preference.
//!
//! There is a state for each place at which the pattern names a variable, with counted repeats written out, and one
//! to start from. So each move takes one row. Trying the moves of a state in order finds what backtracking would.

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, SqlState};

const STATES_MAX: usize = 1_000;
const MOVES_MAX: usize = 20_000;

/// A pattern variable, numbered in the order of their first use.
pub type Variable = u16;
pub type StateId = u16;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Automaton {
    /// The first is the start.
    pub states: Vec<State>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct State {
    /// What a row must be for a move to this state.
    pub variable: Variable,
    pub moves: Vec<StateId>,
    /// A match may end here, which is liked less than any of the moves.
    pub accepts: bool,
}

/// Where a fragment may go on, best first. `None` leaves it.
type Choices = Vec<Option<usize>>;

/// A part of a pattern.
#[derive(Clone)]
pub struct Fragment {
    first: Choices,
    states: Vec<(Variable, Choices)>,
}

/// Puts `onward` in the place of the choice to leave. Of two equal choices, the second could only fail again.
fn continue_with(choices: &mut Choices, onward: &Choices) {
    let Some(exit) = choices.iter().position(Option::is_none) else { return };
    choices.splice(exit..=exit, onward.iter().copied());
    let mut seen = [false; STATES_MAX + 1];
    choices.retain(|choice| !std::mem::replace(&mut seen[choice.unwrap_or(STATES_MAX)], true));
}

fn too_large() -> Error {
    Error::new(SqlState::STATEMENT_TOO_COMPLEX, "the pattern is too large").with_hint(format!(
        "With its counted repeats written out, a pattern can have {STATES_MAX} places and {MOVES_MAX} ways from one \
         to the next. Use + or *, and bound count() in DEFINE."
    ))
}

impl Fragment {
    pub fn empty() -> Self {
        Self { first: vec![None], states: Vec::new() }
    }

    pub fn variable(variable: Variable) -> Self {
        Self { first: vec![Some(0)], states: vec![(variable, vec![None])] }
    }

    /// Adds the states of `other`, and gives its first choices.
    fn absorb(&mut self, other: &Self) -> Result<Choices> {
        let shift = self.states.len();
        if shift + other.states.len() > STATES_MAX {
            return Err(too_large());
        }
        let shifted = |choices: &Choices| choices.iter().map(|choice| choice.map(|state| state + shift)).collect();
        self.states.extend(other.states.iter().map(|(variable, choices)| (*variable, shifted(choices))));
        Ok(shifted(&other.first))
    }

    fn checked(self) -> Result<Self> {
        let moves: usize = self.states.iter().map(|(_, choices)| choices.len()).sum();
        if moves > MOVES_MAX { Err(too_large()) } else { Ok(self) }
    }

    pub fn then(mut self, next: &Self) -> Result<Self> {
        let own = self.states.len();
        let onward = self.absorb(next)?;
        continue_with(&mut self.first, &onward);
        self.states[..own].iter_mut().for_each(|(_, choices)| continue_with(choices, &onward));
        self.checked()
    }

    pub fn or(mut self, other: &Self) -> Result<Self> {
        let mut first = self.absorb(other)?;
        first.retain(|choice| !self.first.contains(choice));
        self.first.extend(first);
        self.checked()
    }

    fn optional(self, greedy: bool) -> Result<Self> {
        if greedy { self.or(&Self::empty()) } else { Self::empty().or(&self) }
    }

    /// From `least` to `most` times. An unbounded repeat ends once a round has taken no row.
    pub fn repeated(&self, least: u32, most: Option<u32>, greedy: bool) -> Result<Self> {
        if most.unwrap_or(least) as usize > STATES_MAX {
            return Err(too_large());
        }
        let rest = match most {
            Some(most) => {
                (least..most).try_fold(Self::empty(), |rest, _| self.clone().then(&rest)?.optional(greedy))?
            }
            None => {
                let mut any = self.clone().optional(greedy)?;
                any.states.iter_mut().for_each(|(_, choices)| continue_with(choices, &any.first));
                any
            }
        };
        (0..least).try_fold(rest, |rest, _| self.clone().then(&rest))?.checked()
    }

    pub fn finish(self) -> Automaton {
        // What is liked less than a match that is at hand is never tried.
        let state = |(variable, choices): (Variable, Choices)| State {
            variable,
            moves: choices.iter().map_while(|choice| choice.map(|state| state as StateId + 1)).collect(),
            accepts: choices.contains(&None),
        };
        Automaton { states: [(0, self.first)].into_iter().chain(self.states).map(state).collect() }
    }
}

impl Automaton {
    /// The fewest rows that a match has before one that is a `variable`.
    pub fn rows_before(&self, variable: Variable) -> usize {
        let mut seen = vec![false; self.states.len()];
        let mut reached = vec![&self.states[0]];
        for rows in 0..self.states.len() {
            let moves = reached.iter().flat_map(|state| &state.moves).map(|to| usize::from(*to));
            reached = moves.filter(|to| !std::mem::replace(&mut seen[*to], true)).map(|to| &self.states[to]).collect();
            if reached.iter().any(|state| state.variable == variable) {
                return rows;
            }
        }
        usize::MAX
    }
}
