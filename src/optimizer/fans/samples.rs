//! Where a view that sheds has the same costly work as another, its shedding point moves to behind that work.
//!
//! Skipping a row saves nothing while another view still needs it evaluated, so this always pays, and needs no rates.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use super::Site;
use super::survey::Survey;
use crate::data::Column;
use crate::optimizer::Network;
use crate::plan::{Fan, GraphEdit, Member, Operation, RelationId, Sample, Scalar, Taker, VertexId};

/// A Map that reads a stream, through a Shed or not. Its expressions are over the columns of all the stream's scans.
struct Candidate {
    member: Member,
    taker: Taker,
    conditions: Vec<Scalar>,
    /// But for the weight.
    outputs: Vec<Scalar>,
}

impl Network {
    fn candidate(&self, head: VertexId, columns: &[usize]) -> Option<Candidate> {
        let (entry, mut places) = (&self.entries[&head], columns.to_vec());
        let view = *entry.views.first().filter(|view| !self.views[*view].running.is_private)?;
        let (map, shed) = match &entry.vertex.operation {
            Operation::Shed(shed) if entry.consumers.len() == 1 && self.views[&view].vertices.last() != Some(&head) => {
                (entry.consumers[0], Some((view, shed.clone(), entry.vertex.columns.clone())))
            }
            _ => (head, None),
        };
        let (vertex, weights) = (&self.entries[&map].vertex, shed.iter().filter(|it| it.1.is_weighted).count());
        let Operation::Map { conditions, outputs } = &vertex.operation else { return None };
        places.splice(..0, std::iter::repeat_n(usize::MAX, weights));
        let renumbered = |all: &[Scalar]| all.iter().map(|scalar| scalar.renumbered(&places)).collect();
        Some(Candidate {
            member: Member { head, columns: columns.to_vec(), ranges: None },
            taker: Taker { shed, map, values: Vec::new(), columns: vertex.columns.clone() },
            conditions: renumbered(conditions),
            outputs: renumbered(&outputs[weights..]),
        })
    }

    /// Adds the stream's shared samples. Returns the vertices that it adds, and those whose work they do.
    pub(super) fn share_samples(&mut self, stream: RelationId, edits: &mut Vec<GraphEdit>) -> [Vec<VertexId>; 2] {
        let (site, mut survey) = (Site::Relation(stream), Survey::default());
        let (heads, mut done) = (survey.heads(self, site), [Vec::new(), Vec::new()]);
        if !heads.iter().any(|(head, _)| matches!(self.entries[head].vertex.operation, Operation::Shed(_))) {
            return done;
        }
        let mut by_work = IndexMap::<[BTreeSet<usize>; 2], Vec<Candidate>>::new();
        for candidate in heads.iter().filter_map(|(head, columns)| self.candidate(*head, columns)) {
            let costly = Vec::from_iter(candidate.outputs.iter().filter(|it| it.is_costly()).cloned());
            if !costly.is_empty() || candidate.conditions.iter().any(Scalar::is_costly) {
                let work = [candidate.conditions.clone(), costly]
                    .map(|all| all.into_iter().map(|it| survey.term(it)).collect());
                by_work.entry(work).or_default().push(candidate);
            }
        }
        for mut group in
            by_work.into_values().filter(|all| all.len() > 1 && all.iter().any(|it| it.taker.shed.is_some()))
        {
            group.sort_by_key(|candidate| candidate.taker.shed.as_ref().map(|(view, ..)| *view));
            let served = Vec::from_iter(group.iter().flat_map(|it| [it.member.head, it.taker.map]));
            let kept = BTreeSet::from_iter(group.iter().flat_map(|it| &it.member.columns).copied());
            let kept = Vec::from_iter(kept);
            let operation = |columns: &[Column]| Operation::Sample(Arc::new(sample(group, &kept, columns)));
            done[0].extend(self.add_fan(site, (&survey, &kept), &served, operation, edits));
            done[1].extend(served);
        }
        done
    }
}

/// `kept` are the columns that its `input` has.
fn sample(group: Vec<Candidate>, kept: &[usize], input: &[Column]) -> Sample {
    let (conditions, mut values) = (group[0].conditions.iter().map(|it| it.narrowed(kept)).collect(), IndexSet::new());
    let place = |Candidate { mut member, taker, outputs, .. }| {
        member.columns.iter_mut().for_each(|column| *column = kept.partition_point(|kept| kept < column));
        let values = outputs.iter().map(|output| values.insert_full(output.narrowed(kept)).0).collect();
        (member, Taker { values, ..taker })
    };
    let (members, takers) = group.into_iter().map(place).unzip();
    let values = values.into_iter().map(|value| (value.clone(), Column::new("", value.sql_type(input)))).collect();
    Sample { fan: Fan { subject: None, members }, conditions, values, takers }
}
