//! MATCH_RECOGNIZE in a view, where only a watermark can put rows in order.

use super::{Lowering, Source, Tree, columns_of};
use crate::catalog::{TimeTrait, Traits};
use crate::data::Column;
use crate::error::{Error, Result};
use crate::plan::{Attribute, Cell, Pattern, Scalar, Term, Watermark};
use crate::sql::query::Recognizing;

pub struct Matching {
    pub input: Tree,
    pub pattern: Pattern,
    pub watermark: Watermark,
}

impl Lowering<'_> {
    pub fn pattern(&mut self, node: &Recognizing) -> Result<Tree> {
        let (mut input, pattern) = (self.tree(&node.input)?, node.pattern()?);
        input.columns.iter_mut().zip(&node.names).for_each(|(column, name)| column.name.clone_from(name));
        let (traits, time) = (input.traits(), pattern.order[0].column);
        let refuse =
            |over: &str, hint: &str| Err(Error::unsupported(format!("a continuous MATCH_RECOGNIZE {over}"), hint));
        if !traits.append_only {
            return refuse("over rows that can change", "Match a stream, or use an ordinary SELECT.");
        }
        let Some(watermark) = traits.times[time].watermark.clone().filter(|_| pattern.is_in_time) else {
            let hint =
                "Start its ORDER BY with the column that the stream's WATERMARK is for, or with _time, ascending.";
            return refuse("that is not in event time", hint);
        };

        // A match is final by the time that the watermark is WITHIN past its first row.
        let time_of = |output: &Scalar| match (output.as_column().map(|term| &pattern.terms[term]), pattern.within_us) {
            (Some(Term::Cell(Cell { back: 0, attribute, .. })), Some(within_us))
                if *attribute == Attribute::Column(time) =>
            {
                let watermark = Watermark::Shifted { of: Box::new(watermark.clone()), by_us: -within_us };
                TimeTrait { watermark: Some(watermark), window_edge: false }
            }
            _ => TimeTrait::default(),
        };
        let traits =
            Traits { append_only: true, keys: Vec::new(), times: pattern.outputs.iter().map(time_of).collect() };
        let named = |it: Column| Column { name: it.name.rsplit_once('#').map_or("", |(name, _)| name).into(), ..it };
        let columns = columns_of(&node.schema)?.into_iter().map(named).collect();
        Ok(Tree::new(Source::Match(Box::new(Matching { input, pattern, watermark })), columns, traits))
    }
}
