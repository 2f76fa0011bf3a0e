//! The vertices of one fan.

use std::collections::BTreeSet;
use std::sync::Arc;

use indexmap::IndexSet;

use super::Site;
use super::choice::Group;
use super::survey::{Aggregate, Consumer, Survey};
use crate::data::Column;
use crate::optimizer::Network;
use crate::plan::{
    Call, Family, Fan, GraphEdit, Grouping, Member, Operation, Origins, Place, Scalar, Share, Vertex, VertexId,
};

fn vertex(operation: Operation, input: Option<(VertexId, Vec<Column>)>, columns: Vec<Column>, place: Place) -> Vertex {
    let (inputs, input_columns) = input.into_iter().unzip();
    Vertex { operation, inputs, input_columns, columns, place, naming: None, origins: Origins::new() }
}

impl Network {
    /// Adds a fan, and before it a scan if its input is a relation. It is given the `kept` columns of the survey, and
    /// does work for the `served` vertices, the first of which is a head.
    pub(super) fn add_fan(
        &mut self,
        site: Site,
        (survey, kept): (&Survey, &[usize]),
        served: &[VertexId],
        operation: impl FnOnce(&[Column]) -> Operation,
        edits: &mut Vec<GraphEdit>,
    ) -> Vec<VertexId> {
        let (fields, columns): (Vec<_>, Vec<_>) =
            kept.iter().filter_map(|it| survey.columns.get_index(*it)).map(|(field, it)| (*field, it.clone())).unzip();
        let (head, mut added) = (self.entries[&served[0]].vertex.clone(), Vec::new());
        if let Site::Relation(relation) = site {
            let place = self.entries[&head.inputs[0]].vertex.place;
            let scan = vertex(Operation::Scan { relation, fields }, None, columns.clone(), place);
            added.push(self.add(scan, None, [0; 3], edits));
        }
        let input = added.first().copied().unwrap_or(head.inputs[0]);
        let fan = vertex(operation(&columns), Some((input, columns)), Vec::new(), head.place);
        let id = self.add(fan, None, [0; 3], edits);
        added.push(id);

        let views: BTreeSet<_> = served.iter().flat_map(|id| &self.entries[id].views).copied().collect();
        added.iter().for_each(|id| self.entry_mut(*id).views.clone_from(&views));
        edits.push(GraphEdit::Serve { vertices: added.clone(), views: views.into_iter().collect(), serves: true });
        served.iter().for_each(|served| self.entry_mut(*served).fan = Some(id));
        added
    }

    pub(super) fn build_fan(
        &mut self,
        site: Site,
        survey: &Survey,
        group: &Group,
        edits: &mut Vec<GraphEdit>,
    ) -> Vec<VertexId> {
        let consumers: Vec<&Consumer> = group.members.iter().map(|member| &survey.consumers[*member]).collect();
        let kept = Vec::from_iter(BTreeSet::from_iter(consumers.iter().flat_map(|it| &it.columns).copied()));
        let scalar = |term: usize| survey.terms[term].narrowed(&kept);
        let member = |consumer: &&Consumer| Member {
            head: consumer.head,
            columns: consumer.columns.iter().map(|column| kept.partition_point(|kept| kept < column)).collect(),
            ranges: group.subject.map(|subject| consumer.ranges[&subject].clone()),
        };
        let fan = Fan { subject: group.subject.map(scalar), members: consumers.iter().map(member).collect() };
        let aggregates: Vec<&Aggregate> =
            consumers.iter().filter(|_| group.is_family).flat_map(|it| &it.aggregate).collect();
        let operation = |columns: &[Column]| match group.is_family {
            true => {
                let conditions = consumers[0].rest(group.subject).into_iter().map(scalar).collect();
                Operation::Family(Arc::new(family(fan, conditions, &aggregates, &scalar, columns)))
            }
            false => Operation::Route(Arc::new(fan)),
        };
        let served = Vec::from_iter(consumers.iter().map(|it| it.head).chain(aggregates.iter().map(|it| it.combine)));
        self.add_fan(site, (survey, &kept), &served, operation, edits)
    }
}

fn family(
    fan: Fan,
    conditions: Vec<Scalar>,
    aggregates: &[&Aggregate],
    scalar: &dyn Fn(usize) -> Scalar,
    input: &[Column],
) -> Family {
    let (Aggregate { keys: finest, class, .. }, mut values, mut calls) =
        (aggregates[0], IndexSet::new(), IndexSet::new());
    let mut value = |term: usize| values.insert_full(term).0;
    let (keys, time) = (finest.iter().map(|key| value(*key)).collect(), class.time.map(&mut value));
    let share = |aggregate: &&Aggregate| Share {
        combine: aggregate.combine,
        exchange: aggregate.exchange,
        keys: aggregate.keys.iter().filter_map(|key| finest.iter().position(|it| it == key)).collect(),
        calls: aggregate.calls.iter().map(|call| calls.insert_full(call.clone()).0).collect(),
        window: aggregate.window,
    };
    let shares = aggregates.iter().map(share).collect();
    let call = |(function, argument, distinct): super::survey::Call| Call {
        function,
        argument: argument.map(|(term, sql_type)| (value(term), sql_type)),
        distinct,
    };
    let grouping = Grouping { calls: calls.into_iter().map(call).collect(), retractions: class.retractions };
    let typed = |value: Scalar| (value.clone(), Column::new("", value.sql_type(input)));
    let values = values.into_iter().map(scalar).map(typed).collect();
    Family { fan, conditions, values, keys, time, grouping, holds_until: class.holds_until.clone(), shares }
}
