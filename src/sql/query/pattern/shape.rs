//! PATTERN: its variables, and its automaton.

use datafusion::sql::sqlparser::ast::{
    Ident, MatchRecognizePattern as Shape, MatchRecognizeSymbol, RepetitionQuantifier,
};
use indexmap::IndexMap;
use recursive::recursive;

use crate::error::{Error, Result, SqlState};
use crate::plan::{Automaton, Fragment, Variable};
use crate::sql::query::binder::{syntax, too_complex};
use crate::sql::types::fold;

const VARIABLES_MAX: usize = 128;

/// Each by its folded name, with its name as the pattern first writes it.
#[derive(Default)]
pub struct Variables(IndexMap<String, String>);

impl Variables {
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }

    pub fn written(&self) -> Vec<String> {
        self.0.values().cloned().collect()
    }

    pub fn find(&self, written: &Ident) -> Result<Variable> {
        let name = fold(written);
        self.0.get_index_of(&name).map(|index| index as Variable).ok_or_else(|| {
            Error::new(SqlState::UNDEFINED_OBJECT, format!("variable \"{name}\" is not in the PATTERN"))
                .suggesting(&name, self.names())
                .at(written.span)
        })
    }

    /// The pattern's automaton, and its text.
    pub fn compile(&mut self, shape: &Shape) -> Result<(Automaton, String)> {
        Ok((self.fragment(shape)?.finish(), shape.to_string()))
    }

    #[recursive]
    fn fragment(&mut self, shape: &Shape) -> Result<Fragment> {
        match shape {
            Shape::Symbol(MatchRecognizeSymbol::Named(name)) => {
                self.0.entry(fold(name)).or_insert_with(|| name.value.clone());
                if self.len() > VARIABLES_MAX {
                    return Err(too_complex(format!("A pattern can have {VARIABLES_MAX} variables.")));
                }
                Ok(Fragment::variable(self.find(name)?))
            }
            Shape::Group(inner) => self.fragment(inner),
            Shape::Concat(parts) => parts.iter().try_fold(Fragment::empty(), |all, it| all.then(&self.fragment(it)?)),
            Shape::Alternation(parts) => {
                parts[1..].iter().try_fold(self.fragment(&parts[0])?, |all, it| all.or(&self.fragment(it)?))
            }
            Shape::Repetition(inner, quantifier) => match (&**inner, quantifier) {
                (Shape::Repetition(inner, quantifier), RepetitionQuantifier::AtMostOne) => {
                    self.repetition(inner, quantifier, false)
                }
                _ => self.repetition(inner, quantifier, true),
            },
            Shape::Symbol(anchor) => Err(Error::unsupported(
                format!("the anchor {anchor} in a PATTERN"),
                "A stream has no end. For a partition's first row, test that PREV of its time IS NULL.",
            )),
            Shape::Exclude(_) => Err(Error::internal("the parser has let an exclusion through")),
            Shape::Permute(_) => Err(Error::unsupported("PERMUTE", "Write each order, with | between them.")),
        }
    }

    fn repetition(&mut self, inner: &Shape, quantifier: &RepetitionQuantifier, greedy: bool) -> Result<Fragment> {
        use RepetitionQuantifier::*;
        let (least, most) = match *quantifier {
            ZeroOrMore => (0, None),
            OneOrMore => (1, None),
            AtMostOne => (0, Some(1)),
            Exactly(times) => (times, Some(times)),
            AtLeast(least) => (least, None),
            AtMost(most) => (0, Some(most)),
            Range(least, most) => (least, Some(most)),
        };
        if matches!(inner, Shape::Repetition(..)) {
            return Err(syntax(format!("the quantifier {quantifier} follows another")).with_hint("Use parentheses."));
        }
        if most.is_some_and(|most| most < least.max(1)) {
            return Err(syntax(format!("the quantifier {quantifier} allows no row")));
        }
        self.fragment(inner)?.repeated(least, most, greedy)
    }
}
