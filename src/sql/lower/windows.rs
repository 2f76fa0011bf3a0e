//! Windows that their rows make, SESSION and COUNT_WINDOW; and the pace of EMIT CHANGES EVERY.

use std::collections::BTreeSet;

use super::{Lowering, Source, Tree};
use crate::catalog::{TimeTrait, Traits};
use crate::data::Column;
use crate::error::{Error, Result, SqlState};
use crate::plan::{Call, Operation, Plan, Scalar, Sessions, Watermark};
use crate::sql::query::{Cutting, Windowing, no_arrival_order};

/// Its columns are those of `input`, and then the window's start and end.
pub struct Keyed {
    pub input: Tree,
    pub keys: Vec<usize>,
    pub time: usize,
    /// Not a fixed one.
    pub cutting: Cutting,
}

/// The traits of a session's start and end, over a time with this `watermark`. It may have started at any time.
pub(super) fn session_edges(watermark: Option<&Watermark>, allowed_lateness_us: i64) -> [TimeTrait; 2] {
    let first_unreleased =
        |of: &Watermark| Watermark::Shifted { of: Box::new(of.clone()), by_us: 1 - allowed_lateness_us };
    [TimeTrait::default(), TimeTrait { watermark: watermark.map(first_unreleased), window_edge: true }]
}

impl Tree {
    /// Whether each of its rows comes out in the step in which a stream gets it.
    fn keeps_arrival(&self) -> bool {
        let below =
            std::iter::successors(Some(self), |it| if let Source::Tree(it) = &it.source { Some(it) } else { None });
        below.last().is_some_and(|tree| matches!(tree.source, Source::Scan { .. }))
    }

    /// An error, if the view is on close and nothing would ever close windows on `time`.
    pub(super) fn check_closes(&self, time: usize, on_close: bool) -> Result<()> {
        if !on_close || self.traits().times[time].watermark.is_some() {
            return Ok(());
        }
        let message = format!("EMIT ON WINDOW CLOSE needs a watermark on \"{}\"", self.columns[time].name);
        Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, message).with_hint(self.why_no_watermark(time)))
    }

    /// For sessions that are grouped by the first `key_count` columns, of which `edge_of` tells the edges: their gap,
    /// if each group is one whole session of rows that only come.
    pub(super) fn whole_sessions(&self, edge_of: &[Option<usize>]) -> Option<i64> {
        let Source::Keyed(keyed) = &self.source else { return None };
        let Cutting::Sessions { gap_us } = keyed.cutting else { return None };
        let keys = self.mapping.outputs.iter().zip(edge_of).filter(|(_, edge)| edge.is_none());
        let keys: BTreeSet<usize> = keys.map(|(key, _)| Scalar::as_column(key)).collect::<Option<_>>()?;
        let is_whole = self.mapping.conditions.is_empty() && keys == keyed.keys.iter().copied().collect();
        (is_whole && keyed.input.traits().append_only).then_some(gap_us)
    }

    /// The column of the source that has the end of its sessions, if they close, and the first `key_count` columns
    /// leave that out though they tell each session from the others.
    fn implied_session_end(&self, key_count: usize) -> Option<usize> {
        let Source::Keyed(keyed) = &self.source else { return None };
        let (start, keys) = (keyed.input.columns.len(), &self.mapping.outputs[..key_count]);
        let has = |column: &usize| keys.contains(&Scalar::Column(*column));
        let closes = self.source_traits.times[start + 1].watermark.is_some();
        (closes && keyed.keys.iter().chain([&start]).all(has) && !has(&(start + 1))).then_some(start + 1)
    }

    /// For an aggregate straight over the rows of sessions, which closes with them and not `allowed_lateness` later.
    pub(super) fn closing_with_sessions(mut self) -> Self {
        if let Source::Keyed(keyed) = &self.source
            && let Cutting::Sessions { .. } = keyed.cutting
        {
            let edges = session_edges(keyed.input.traits().times[keyed.time].watermark.as_ref(), 0);
            self.source_traits.times.splice(keyed.input.columns.len().., edges);
        }
        self
    }
}

impl Lowering<'_> {
    /// As [`Self::group`]. Sessions that are grouped by their start are grouped by their end too, which closes.
    pub fn group_sessions(&mut self, mut input: Tree, key_count: usize, mut calls: Vec<Call>) -> Result<Tree> {
        let Some(end) = input.implied_session_end(key_count) else { return self.group(input, key_count, calls) };
        input.mapping.outputs.insert(0, Scalar::Column(end));
        input.columns.insert(0, input.source_columns[end].clone());
        calls.iter_mut().flat_map(|call| &mut call.argument).for_each(|(column, _)| *column += 1);
        let mut groups = self.group(input, key_count + 1, calls)?;
        groups.mapping.outputs.remove(0);
        groups.columns.remove(0);
        let key = groups.mapping.outputs[..key_count].iter().map(Scalar::as_column).collect::<Option<_>>();
        groups.source_traits.keys.extend(key);
        Ok(groups)
    }

    pub fn windowing(&mut self, &Windowing { ref input, ref keys, time, cutting, .. }: &Windowing) -> Result<Tree> {
        let (input, on_close) = (self.tree(input)?, self.request.on_close);
        let (below, allowed_lateness_us) = (input.traits(), self.request.allowed_lateness_us);
        let (mut times, is_final) =
            (vec![TimeTrait::default(); input.columns.len()], on_close && allowed_lateness_us == 0);
        let traits = match cutting {
            Cutting::Fixed(window) => return Ok(Self::assign(input, time, window)),
            Cutting::Sessions { .. } => {
                input.check_closes(time, on_close)?;
                let watermark = below.times[time].watermark.as_ref();
                self.closes_windows |= watermark.is_some();
                times.extend(session_edges(watermark, allowed_lateness_us));
                Traits { append_only: is_final, keys: below.keys, times }
            }
            Cutting::Counts(_) if !input.keeps_arrival() => return Err(no_arrival_order()),
            Cutting::Counts(_) if allowed_lateness_us > 0 => {
                return Err(Error::unsupported(
                    "allowed_lateness with COUNT_WINDOW",
                    "No row is late for it: leave that out.",
                ));
            }
            Cutting::Counts(_) => {
                self.closes_windows |= on_close;
                times.resize(times.len() + 2, TimeTrait::default());
                Traits { append_only: true, keys: Vec::new(), times }
            }
        };
        let edges = ["window_start", "window_end"].map(|name| Column::new(name, input.columns[time].sql_type.clone()));
        let columns = input.columns.iter().cloned().chain(edges).collect();
        Ok(Tree::new(Source::Keyed(Box::new(Keyed { input, keys: keys.clone(), time, cutting })), columns, traits))
    }
}

impl Keyed {
    /// `place` tells where a column of `input` is in the operation's own input.
    pub fn operation(&self, place: impl Fn(usize) -> usize, request: &super::Request) -> Operation {
        let (keys, time) = (self.keys.iter().map(|key| place(*key)).collect(), place(self.time));
        let super::Request { on_close, allowed_lateness_us, .. } = *request;
        match self.cutting {
            Cutting::Sessions { gap_us } => {
                let watermark = self.input.traits().times.swap_remove(self.time).watermark;
                Operation::Sessions(Sessions {
                    keys,
                    time,
                    gap_us,
                    watermark,
                    allowed_lateness_us,
                    on_close,
                    grouping: None,
                })
            }
            Cutting::Counts(window) | Cutting::Fixed(window) => {
                Operation::CountWindows { keys, arrival: time, window, on_close }
            }
        }
    }
}

/// Has a plan's changes held back to a pace. They then come behind any watermark.
pub fn pace(plan: &mut Plan, traits: &mut Traits, every_us: i64) {
    let key = traits.keys.first().cloned().unwrap_or_else(|| (0..plan.output().columns.len()).collect());
    plan.append_by_key(key, |key| Operation::Pace { key, every_us });
    traits.times.iter_mut().for_each(|time| time.watermark = None);
}
