//! A view's options for latency and shedding: whether they go together, and what they make of its plan.

use std::sync::Arc;

use super::parser::parse_expression;
use super::query::bind_scalar;
use crate::catalog::{Catalog, Definition, Kind, ObjectKind, Quality, StoredColumn};
use crate::data::{Column, SqlType, Zone};
use crate::error::{Error, Result, SqlState};
use crate::optimizer::{EXACT_COLUMN, Stream, always_exact, shed};
use crate::plan::{Scalar, ShedMode};

pub fn check(quality: &Quality) -> Result<()> {
    let (mode, any) = (quality.mode, "a shed mode");
    let needs = [
        ("shed", mode != ShedMode::None && quality.target_us.is_none(), "a latency_target"),
        ("keep", quality.keep.is_some() && mode != ShedMode::Tuples, "shed = 'tuples'"),
        ("max_gap", quality.max_gap.is_some() && mode != ShedMode::Windows, "shed = 'windows'"),
        ("drill", quality.drill.is_some() && mode == ShedMode::None, any),
    ];
    let Some((option, _, needed)) = needs.into_iter().find(|(_, is_lacking, _)| *is_lacking) else { return Ok(()) };
    Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("option \"{option}\" needs {needed}")))
}

/// Whether a view that has been altered from `old` to `new` needs another plan. Not shedding needs none.
pub fn needs_new_plan(old: &Definition, new: &Definition) -> bool {
    let (was, is) = (&old.options.quality, &new.options.quality);
    let has_plan = old.shedding().is_some_and(|it| it.mode == is.mode) && was.mode == is.mode && was.keep == is.keep;
    is.mode != ShedMode::None && !has_plan
}

/// Whether a view's last column is the one that shedding added.
pub fn has_exact_column(view: &Definition) -> bool {
    let is_ours = |stored: &StoredColumn| stored.added && view.materialized().is_some();
    view.columns.last().is_some_and(is_ours)
}

/// Fits a view that has just been planned for its mode.
pub fn fit(mut view: Definition, catalog: &Catalog) -> Result<Definition> {
    let (quality, shape) = (view.options.quality.clone(), view.shape().clone());
    check(&quality)?;
    view = view.reshaped();
    let Kind::Materialized(own) = &mut view.kind else { return Ok(view) };
    let mut has_exact = false;
    if quality.mode != ShedMode::None {
        let read = own.plan.relations().into_iter().filter_map(|id| catalog.get(id));
        let streams = read.filter(|it| it.object_kind() == ObjectKind::Stream).map(|stream| {
            let (columns, event_time) = (stream.plain_columns(), stream.event_time().map(|it| it.column));
            let keep = quality.keep.as_deref().map(|text| bind_keep(text, &columns, own.query.zone)).transpose()?;
            Ok((stream.id, Stream { columns, event_time, keep }))
        });
        let filed_by = shape.indexes.first().and_then(|index| own.traits.times[index.time?].watermark.as_ref());
        let (plan, shedding) = shed(&own.plan, quality.mode, &streams.collect::<Result<_>>()?, filed_by)?;
        has_exact = shedding.is_weighted();
        // An estimate is corrected, even in a window that has closed.
        own.traits.append_only &= !has_exact;
        (own.plan, own.shedding) = (Arc::new(plan), Some(Arc::new(shedding)));
    }
    if has_exact { with_exact_column(view) } else { Ok(view) }
}

/// Adds the column, which is always true unless the plan has it. A view never loses it, as others may read it.
pub fn with_exact_column(view: Definition) -> Result<Definition> {
    let mut view = view.reshaped();
    let Kind::Materialized(own) = &mut view.kind else { return Ok(view) };
    if own.plan.output().columns.len() == view.columns.len() {
        own.plan = Arc::new(always_exact(&own.plan));
    }
    own.traits.times.push(Default::default());
    let column = StoredColumn::plain(Column::new(EXACT_COLUMN, SqlType::Boolean));
    view.columns.push(StoredColumn { added: true, older_value: Some("true".into()), ..column });
    super::define::check_columns(&view.columns, ObjectKind::MaterializedView).map(|()| view)
}

fn bind_keep(text: &str, columns: &[Column], zone: Zone) -> Result<Scalar> {
    let bound =
        parse_expression(text).and_then(|it| bind_scalar(&it, columns, &Column::new("keep", SqlType::Boolean), zone));
    let keep = bound.map_err(|error| {
        Error::new(error.state, format!("invalid value for option \"keep\": {}", error.message))
            .with_hint("It is a condition on the columns of each stream that the view reads.")
    })?;
    match keep.volatile_name() {
        Some(function) => Err(Error::unsupported(format!("{function}() in keep"), "Use only the row's own values.")),
        None => Ok(keep),
    }
}
