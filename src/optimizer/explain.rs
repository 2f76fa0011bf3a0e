//! A view's part of the graph as the lines that EXPLAIN shows: each operator above its inputs.

use std::collections::HashSet;
use std::time::Instant;

use super::{Network, Running};
use crate::plan::{Operation, RelationId, Vertex, VertexId};

const NAMES_SHOWN: usize = 3;

pub struct Explanation<'a> {
    /// A query that is not running has an id that no view has.
    pub view: RelationId,
    pub name_of: &'a dyn Fn(RelationId) -> String,
    /// Whether the reader may be told of another view. Of one that it may not, nothing shows, not even that it shares.
    pub is_shown: &'a dyn Fn(RelationId) -> bool,
    /// For ANALYZE: the size of a vertex's state.
    pub state_bytes: Option<&'a dyn Fn(VertexId) -> u64>,
}

impl Explanation<'_> {
    fn shows(&self, view: RelationId) -> bool {
        view == self.view || (self.is_shown)(view)
    }
}

impl Network {
    /// How `running` is run, or would be if it were added now.
    pub fn explain(&self, running: &Running, how: &Explanation) -> Vec<String> {
        let layout = self.lay_out(how.view, running);
        let own = self.views.get(&how.view).map(|view| view.vertices.iter().copied().map(Some).collect());
        let mut twins: Vec<Option<VertexId>> = own.unwrap_or_else(|| self.twins(&layout));
        twins
            .iter_mut()
            .for_each(|twin| *twin = twin.filter(|id| self.entries[id].views.iter().any(|view| how.shows(*view))));
        let (mut lines, mut pending, mut shown) = (Vec::new(), vec![(layout.pieces.len() - 1, 0)], HashSet::new());
        while let Some((piece, mut depth)) = pending.pop() {
            let (vertex, twin) = (&layout.pieces[piece].vertex, twins[piece]);
            let mut line =
                |depth: usize, vertex: &Vertex, id| lines.push("  ".repeat(depth) + &self.line(vertex, id, how));
            // It only marks the place of an exchange that is not needed.
            if vertex.operation != Operation::Union || vertex.inputs.len() > 1 {
                line(depth, vertex, twin);
                depth += 1;
            }
            let mut inputs = vertex.inputs.iter().rev().map(|input| *input as usize).collect::<Vec<_>>();
            let fan_of = |id: Option<VertexId>| self.shown_fan(id?, how);
            if let Some(fan) = fan_of(twin).filter(|fan| fan_of(twins[inputs[0]]) != Some(*fan)) {
                let Vertex { inputs: source, .. } = &*self.entries[&fan].vertex;
                line(depth, &self.entries[&fan].vertex, Some(fan));
                depth += 1;
                if twins[inputs[0]] != Some(source[0]) {
                    line(depth, &self.entries[&source[0]].vertex, Some(source[0]));
                    inputs.clear();
                }
            }
            if !shown.insert(piece) && inputs.iter().any(|input| !layout.pieces[*input].vertex.inputs.is_empty()) {
                lines.push("  ".repeat(depth) + "(as above)");
                inputs.clear();
            }
            pending.extend(inputs.into_iter().map(|input| (input, depth)));
        }
        let eliminated: indexmap::IndexSet<_> = running.plan.eliminated.iter().chain(&layout.eliminated).collect();
        lines.extend(eliminated.into_iter().map(|what| format!("Eliminated: {what}")));
        lines
    }

    /// A fan has the expressions of all its views, so it shows only to whoever may be told of them all.
    fn shown_fan(&self, id: VertexId, how: &Explanation) -> Option<VertexId> {
        self.entries[&id].fan.filter(|fan| self.entries[fan].views.iter().all(|view| how.shows(*view)))
    }

    fn line(&self, vertex: &Vertex, id: Option<VertexId>, how: &Explanation) -> String {
        let Some((id, entry)) = id.map(|id| (id, &self.entries[&id])) else { return vertex.describe(how.name_of, &[]) };
        let mut line = vertex.describe(how.name_of, &entry.order);
        if self.is_bypassed(id) && !vertex.inputs.is_empty() && self.shown_fan(id, how).is_some() {
            line += " (done below)";
        }
        let others = || entry.views.iter().filter(|view| **view != how.view && (how.is_shown)(**view));
        if others().next().is_some() {
            let names = Vec::from_iter(others().take(NAMES_SHOWN).map(|view| (how.name_of)(*view))).join(", ");
            let more = others().skip(NAMES_SHOWN).count();
            line += &format!(
                " (shared with {names}{})",
                if more > 0 { format!(" and {more} more") } else { String::new() }
            );
        }
        if let Some(state_bytes) = how.state_bytes.filter(|_| !self.is_bypassed(id)) {
            let (rate, total) = (entry.rates.rate(Instant::now()), entry.rates.total);
            line += &format!(" (in={:.0}/s out={:.0}/s", rate.all_rows_in(), rate.rows_out);
            line.extend(entry.rates.selectivity().map(|selectivity| format!(" selectivity={selectivity:.3}")));
            line += &format!(" cpu={:.1} ms/s rows={}", rate.cpu_ms, total.rows_out);
            line.extend(
                Some(state_bytes(id)).filter(|bytes| *bytes > 0).map(|it| format!(" state={}", bytesize::ByteSize(it))),
            );
            line += ")";
        }
        line
    }
}
