//! Which consumers of an input to serve together.
//!
//! Every way of doing it takes the same rows a second, so they are compared by nanoseconds for one row of the input. A
//! batch's fixed cost is spread over its rows.
//!
//! A family costs each row once, whoever wants it, and then each of its groups once for every pair of keys and window
//! that a member has. So a fine key or slide taxes every coarse member, and a member joins only if it adds less than it
//! would cost outside.

use std::collections::BTreeSet;

use hashbrown::{HashMap, HashSet};
use indexmap::IndexMap;

use super::survey::{Aggregate, Call, Consumer, Survey, Term};
use crate::plan::{Ranges, VertexId, Window};

/// For an operator to take a batch.
const BATCH_NS: f64 = 1500.0;
/// These are for a row: a condition that is cheap, one that is not, and a column that is copied.
const TEST_NS: f64 = 0.5;
const COSTLY_TEST_NS: f64 = 20.0;
const COPY_NS: f64 = 2.0;
/// To find its bucket, and to sort it among those of a batch.
const BUCKET_NS: f64 = 8.0;
const SORT_NS: f64 = 15.0;
/// To find its group, for each column of the key, and for each call.
const GROUP_NS: f64 = 12.0;
const KEY_NS: f64 = 5.0;
const CALL_NS: f64 = 3.0;
/// To bring one of a family's groups to a member's keys and slices.
const DEAL_NS: f64 = 70.0;

/// Shares of the input's rows.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub passed: f64,
    pub partials: f64,
    /// What a predicate index gave it, if it has been behind one.
    pub routed: Option<f64>,
}

impl Estimate {
    /// By consumer. A subject that is tested for many different values is taken to have at least so many.
    pub fn guesses(survey: &Survey) -> Vec<Self> {
        let variety = variety(survey.consumers.iter());
        let guess = |consumer: &Consumer| {
            let point = |subject| (1.0 / variety[subject].len() as f64).min(0.05);
            let passed =
                consumer.ranges.iter().map(|(it, ranges)| if ranges.are_points() { point(it) } else { 0.3 }).product();
            Self { passed, partials: passed / 100.0, routed: None }
        };
        survey.consumers.iter().map(guess).collect()
    }
}

/// By subject, the different tests of it.
fn variety<'a>(consumers: impl Iterator<Item = &'a Consumer>) -> HashMap<Term, HashSet<&'a Ranges>> {
    let mut variety = HashMap::<_, HashSet<_>>::new();
    for (subject, ranges) in consumers.flat_map(|consumer| &consumer.ranges) {
        variety.entry(*subject).or_default().insert(ranges);
    }
    variety
}

/// The consumers behind one fan.
#[derive(Clone, PartialEq)]
pub struct Group {
    pub is_family: bool,
    pub subject: Option<Term>,
    /// A family's first has the finest keys.
    pub members: Vec<usize>,
}

pub struct Model<'a> {
    pub survey: &'a Survey,
    pub estimates: &'a [Estimate],
    pub batch_rows: f64,
}

/// A family's cost, as members are added.
#[derive(Default)]
struct Bill<'a> {
    members: Vec<usize>,
    fixed_ns: f64,
    keys: &'a [Term],
    calls: HashSet<&'a Call>,
    passed: f64,
    /// The partials of the members with each pair of keys and window, and the most of those.
    shapes: HashMap<(&'a [Term], Option<Window>), f64>,
    groups: f64,
}

impl<'a> Bill<'a> {
    fn total_ns(&self, calls: usize, passed: f64, shapes: usize, groups: f64) -> f64 {
        let row_ns = GROUP_NS + KEY_NS * (1 + self.keys.len()) as f64 + CALL_NS * calls as f64;
        self.fixed_ns + passed.min(1.0) * row_ns + groups.min(passed).min(1.0) * DEAL_NS * shapes as f64
    }

    fn cost_ns(&self) -> f64 {
        self.total_ns(self.calls.len(), self.passed, self.shapes.len(), self.groups)
    }

    fn cost_with_ns(&self, aggregate: &Aggregate, estimate: Estimate) -> f64 {
        let calls = self.calls.len() + aggregate.calls.iter().filter(|call| !self.calls.contains(call)).count();
        let shape = self.shapes.get(&(&aggregate.keys[..], aggregate.window));
        let groups = self.groups.max(shape.unwrap_or(&0.0) + estimate.partials);
        self.total_ns(calls, self.passed + estimate.passed, self.shapes.len() + usize::from(shape.is_none()), groups)
    }

    fn add(&mut self, member: usize, aggregate: &'a Aggregate, estimate: Estimate) {
        let shape = self.shapes.entry((&aggregate.keys, aggregate.window)).or_default();
        *shape += estimate.partials;
        (self.groups, self.passed) = (self.groups.max(*shape), self.passed + estimate.passed);
        self.calls.extend(&aggregate.calls);
        self.members.push(member);
    }
}

/// Puts each consumer under the one of its `options` that the most of them have. Among equals, the last.
fn by_popularity<K: std::hash::Hash + Eq + Clone>(options: Vec<(usize, Vec<K>)>) -> IndexMap<K, Vec<usize>> {
    let mut counts = HashMap::<&K, usize>::new();
    options.iter().flat_map(|(_, own)| own).for_each(|option| *counts.entry(option).or_default() += 1);
    let mut grouped = IndexMap::<K, Vec<usize>>::new();
    for (consumer, own) in &options {
        if let Some(option) = own.iter().max_by_key(|option| counts[option]) {
            grouped.entry(option.clone()).or_default().push(*consumer);
        }
    }
    grouped
}

impl<'a> Model<'a> {
    fn tests_ns(&self, conditions: impl Iterator<Item = Term>) -> f64 {
        conditions.map(|it| if self.survey.terms[it].is_costly() { COSTLY_TEST_NS } else { TEST_NS }).sum()
    }

    /// For a consumer that gets this share of the rows.
    fn own_ns(&self, member: usize, given: f64) -> f64 {
        let (consumer, passed) = (&self.survey.consumers[member], self.estimates[member].passed);
        let batches_ns = |rows: f64| BATCH_NS * rows.min(1.0 / self.batch_rows);
        let tests_ns = self.tests_ns(consumer.conditions.iter().map(|(condition, _)| *condition));
        let map_ns = batches_ns(given) + given * tests_ns + passed * COPY_NS * consumer.columns.len() as f64;
        let combine_ns = consumer.aggregate.as_ref().map_or(0.0, |Aggregate { keys, calls, .. }| {
            batches_ns(passed) + passed * (GROUP_NS + KEY_NS * keys.len() as f64 + CALL_NS * calls.len() as f64)
        });
        combine_ns + if consumer.is_map { map_ns } else { 0.0 }
    }

    fn routed_ns(&self, member: usize) -> f64 {
        let Estimate { passed, routed, .. } = self.estimates[member];
        let given = routed.map_or(passed, |routed| routed.max(passed));
        self.own_ns(member, given) + given * (SORT_NS + COPY_NS * self.survey.consumers[member].columns.len() as f64)
    }

    fn fan_ns(&self, subject: Option<Term>) -> f64 {
        BATCH_NS / self.batch_rows + subject.map_or(0.0, |subject| BUCKET_NS + self.tests_ns([subject].into_iter()))
    }

    fn aggregate(&self, member: usize) -> &'a Aggregate {
        self.survey.consumers[member].aggregate.as_ref().expect("a family's members are aggregates")
    }

    fn bill_for(&self, first: usize, subject: Option<Term>) -> Bill<'a> {
        let fixed_ns = self.fan_ns(subject) + self.tests_ns(self.survey.consumers[first].rest(subject).into_iter());
        Bill { fixed_ns, keys: &self.aggregate(first).keys, ..Bill::default() }
    }

    fn group_ns(&self, Group { is_family, subject, members }: &Group) -> f64 {
        if !is_family {
            return self.fan_ns(*subject) + members.iter().map(|member| self.routed_ns(*member)).sum::<f64>();
        }
        let mut bill = self.bill_for(members[0], *subject);
        members.iter().for_each(|member| bill.add(*member, self.aggregate(*member), self.estimates[*member]));
        bill.cost_ns()
    }

    fn outside(&self, groups: &[Group]) -> Vec<usize> {
        let inside: HashSet<usize> = groups.iter().flat_map(|group| &group.members).copied().collect();
        (0..self.survey.consumers.len()).filter(|member| !inside.contains(member)).collect()
    }

    pub fn cost(&self, groups: &[Group]) -> f64 {
        let alone = self.outside(groups).into_iter().map(|member| self.own_ns(member, 1.0));
        groups.iter().map(|group| self.group_ns(group)).chain(alone).sum()
    }

    pub fn choose(&self) -> Vec<Group> {
        let mut groups = self.families();
        groups.extend(self.routes(&self.outside(&groups)));
        groups
    }

    fn families(&self) -> Vec<Group> {
        let options = self.survey.consumers.iter().enumerate().filter_map(|(member, consumer)| {
            let (class, subjects) = (&consumer.aggregate.as_ref()?.class, consumer.ranges.keys().copied().map(Some));
            Some((member, subjects.chain([None]).map(|subject| (class, consumer.rest(subject), subject)).collect()))
        });
        let mut families = Vec::new();
        for ((_, _, subject), mut members) in by_popularity(options.collect()) {
            let share_ns = self.fan_ns(subject) / members.len() as f64;
            let outside_ns = |member: &usize| match subject {
                Some(_) => self.own_ns(*member, 1.0).min(self.routed_ns(*member) + share_ns),
                None => self.own_ns(*member, 1.0),
            };
            members.sort_by_key(|member| std::cmp::Reverse(self.aggregate(*member).keys.len()));
            let mut bills: Vec<Bill> = Vec::new();
            for member in members {
                let (aggregate, estimate) = (self.aggregate(member), self.estimates[member]);
                let fits = |bill: &Bill| {
                    aggregate.keys.iter().all(|key| bill.keys.contains(key))
                        && bill.cost_with_ns(aggregate, estimate) - bill.cost_ns() < outside_ns(&member)
                };
                let bill = bills.iter().position(fits).unwrap_or(bills.len());
                bills.extend((bill == bills.len()).then(|| self.bill_for(member, subject)));
                bills[bill].add(member, aggregate, estimate);
            }
            bills.retain(|bill| bill.members.len() > 1 && bill.cost_ns() < bill.members.iter().map(outside_ns).sum());
            families.extend(bills.into_iter().map(|bill| Group { is_family: true, subject, members: bill.members }));
        }
        families
    }

    fn routes(&self, members: &[usize]) -> Vec<Group> {
        // A subject in whose tests they all agree tells none from another.
        let variety = variety(members.iter().map(|member| &self.survey.consumers[*member]));
        let mut by_subject = IndexMap::<Term, Vec<usize>>::new();
        for member in members.iter().filter(|member| self.routed_ns(**member) < self.own_ns(**member, 1.0)) {
            let tests = self.survey.consumers[*member].ranges.iter();
            let best =
                tests.max_by_key(|(it, ranges)| (variety[*it].len() > 1, ranges.are_points(), variety[*it].len()));
            best.into_iter().for_each(|(subject, _)| by_subject.entry(*subject).or_default().push(*member));
        }
        let routes = by_subject.into_iter().map(|(it, members)| Group { is_family: false, subject: Some(it), members });
        let alone_ns = |route: &Group| route.members.iter().map(|member| self.own_ns(*member, 1.0)).sum();
        routes.filter(|route| route.members.len() > 1 && self.group_ns(route) < alone_ns(route)).collect()
    }

    /// What changes from one arrangement to another, in words, and for which heads.
    pub fn compare(&self, old: &[Group], new: &[Group]) -> (String, Vec<VertexId>) {
        let only_in = |these: &'_ [Group], those: &[Group]| {
            Vec::from_iter(these.iter().filter(|it| !those.contains(it)).cloned())
        };
        let [gone, made] = [only_in(old, new), only_in(new, old)];
        let describe = |group: &Group| match group.is_family {
            true => format!("a shared combine for {} aggregates", group.members.len()),
            false => format!("a predicate index for {} filters", group.members.len()),
        };
        let reason = match [&gone, &made].map(|groups| Vec::from_iter(groups.iter().map(describe)).join(" and ")) {
            [gone, made] if made.is_empty() => format!("{gone} does not pay"),
            [gone, made] if gone.is_empty() => format!("{made} pays"),
            [gone, made] => format!("{made} is cheaper than {gone}"),
        };
        let moved: BTreeSet<&usize> = gone.iter().chain(&made).flat_map(|group| &group.members).collect();
        let heads = moved.into_iter().map(|member| self.survey.consumers[*member].head).collect();
        (format!("at the measured rates, {reason}"), heads)
    }
}
