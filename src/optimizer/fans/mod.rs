//! Puts [fans](crate::plan::Fan) between an input and the filters and aggregates that read it.
//!
//! A fan has no state, and the vertices that it stands in for stay where they are. So it serves views of any age, and
//! is made or taken away in a moment. It goes whenever one of its members' views changes, and the input's fans are
//! worked out anew before long: a thousand new views are then arranged once, and not a thousand times.
//!
//! * `survey`: the consumers of one input. * `choice`: which of them it pays to serve together. * `build`: the fans.
//! * `samples`: those for views that shed.

mod build;
mod choice;
mod samples;
mod survey;

use std::time::Instant;

use hashbrown::HashMap;
use indexmap::IndexSet;

use self::choice::{Estimate, Group, Model};
use self::survey::Survey;
use super::rates::Rates;
use super::{COST_MS_MIN, Improvement, MARGIN, Network};
use crate::data::BATCH_ROWS;
use crate::plan::{GraphEdit, Operation, RelationId, VertexId};

/// Until it is measured. Most commits are small, and then what counts is how many operators a batch visits.
const BATCH_ROWS_GUESS: f64 = 4.0;
/// The factor by which a guess is wrong.
const MISJUDGED: f64 = 16.0;
/// About how many commits a second the log takes before it starts to group them.
const COMMITS_PER_S: f64 = 1000.0;

/// An input. All the scans of a relation are one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Site {
    Relation(RelationId),
    Vertex(VertexId),
}

#[derive(Default)]
pub(super) struct Fans {
    sites: HashMap<Site, Arrangement>,
    /// The vertices of an input's shared samples, and those whose work they do.
    samples: HashMap<Site, [Vec<VertexId>; 2]>,
    unsettled: IndexSet<Site>,
    arrangements: u64,
}

/// Other fans for one input.
pub struct Rearrangement {
    site: Site,
    /// Of the arrangement that it is to replace.
    number: u64,
    groups: Vec<Group>,
    why: Improvement,
}

struct Arrangement {
    number: u64,
    survey: Survey,
    /// By consumer.
    estimates: Vec<Estimate>,
    batch_rows: f64,
    /// It was made before any rows had come.
    is_guess: bool,
    groups: Vec<Group>,
    /// The fans, each after its scan if it has one.
    vertices: Vec<VertexId>,
    /// Its consumers have changed, and only the estimates still mean anything.
    is_stale: bool,
}

impl Fans {
    pub fn vertices(&self) -> impl Iterator<Item = VertexId> {
        self.sites.values().flat_map(|arrangement| arrangement.vertices.iter().copied())
    }
}

impl Network {
    pub(super) fn site_of(&self, id: VertexId) -> Site {
        match self.entries[&id].vertex.operation {
            Operation::Scan { relation, .. } => Site::Relation(relation),
            _ => Site::Vertex(id),
        }
    }

    /// Takes away the fans that a change to the views of a vertex would outdate.
    pub(super) fn unsettle(&mut self, id: VertexId, edits: &mut Vec<GraphEdit>) {
        let vertex = &self.entries[&id].vertex;
        if matches!(vertex.operation, Operation::Map { .. } | Operation::Combine { .. } | Operation::Shed(_)) {
            let site = self.site_of(vertex.inputs[0]);
            self.fans.unsettled.insert(site);
            self.dissolve(site, edits);
            if let Some([fans, members]) = self.fans.samples.remove(&site) {
                self.remove_fans(fans, members, edits);
            }
        }
    }

    fn dissolve(&mut self, site: Site, edits: &mut Vec<GraphEdit>) {
        let Some(arrangement) = self.fans.sites.get_mut(&site).filter(|it| !it.is_stale) else { return };
        arrangement.is_stale = true;
        let (fans, members) = (std::mem::take(&mut arrangement.vertices), arrangement.survey.vertices().collect());
        self.remove_fans(fans, members, edits);
    }

    fn remove_fans(&mut self, fans: Vec<VertexId>, members: Vec<VertexId>, edits: &mut Vec<GraphEdit>) {
        fans.into_iter().rev().for_each(|id| self.remove(id, edits));
        members.into_iter().for_each(|id| self.entry_mut(id).fan = None);
    }

    /// How many views share the work on the rows that one keeps.
    pub fn sharing_samples_with(&self, view: RelationId) -> usize {
        let fans = self.vertices(view).into_iter().map(|id| &self.entries[&id]);
        let samples = fans.filter(|entry| matches!(entry.vertex.operation, Operation::Sample(_)));
        samples.map(|entry| entry.views.len()).max().unwrap_or(1)
    }

    pub fn is_settled(&self) -> bool {
        self.fans.unsettled.is_empty()
    }

    /// Whether a relation's fans were made for batches that are far smaller than those of a commit of so many rows.
    pub fn has_misjudged(&self, relation: RelationId, rows: usize) -> bool {
        let arrangement = self.fans.sites.get(&Site::Relation(relation));
        arrangement.is_some_and(|it| it.is_guess && rows as f64 > MISJUDGED * it.batch_rows)
    }

    /// If so, has them made anew, without waiting for rates.
    pub fn expect_commits_of(&mut self, relation: RelationId, rows: usize) -> Vec<GraphEdit> {
        let (site, mut edits) = (Site::Relation(relation), Vec::new());
        if self.has_misjudged(relation, rows) && !self.fans.unsettled.contains(&site) {
            self.dissolve(site, &mut edits);
            let old = self.fans.sites.remove(&site).expect("it has been misjudged");
            let batch_rows = rows.min(BATCH_ROWS) as f64;
            let groups = Model { survey: &old.survey, estimates: &old.estimates, batch_rows }.choose();
            self.arrange(site, Arrangement { groups, batch_rows, is_guess: false, ..old }, &mut edits);
        }
        edits
    }

    /// Arranges the inputs whose consumers have changed: all of them, or `only` these relations.
    pub fn settle(
        &mut self,
        only: Option<&[RelationId]>,
        expected_rate: &dyn Fn(RelationId) -> Option<f64>,
    ) -> Vec<GraphEdit> {
        let sites: Vec<Site> = match only {
            Some(relations) => relations
                .iter()
                .map(|it| Site::Relation(*it))
                .filter(|it| self.fans.unsettled.swap_remove(it))
                .collect(),
            None => self.fans.unsettled.drain(..).collect(),
        };
        let mut edits = Vec::new();
        for site in sites {
            if let Site::Relation(stream) = site {
                let samples = self.share_samples(stream, &mut edits);
                self.fans.samples.extend((!samples[0].is_empty()).then_some((site, samples)));
            }
            let (old, survey) = (self.fans.sites.remove(&site), Survey::of(self, site));
            if survey.consumers.len() < 2 {
                continue;
            }
            let known: HashMap<VertexId, Estimate> = old
                .iter()
                .flat_map(|old| old.survey.consumers.iter().map(|it| it.head).zip(old.estimates.clone()))
                .collect();
            let guesses = survey.consumers.iter().zip(Estimate::guesses(&survey));
            let estimates = guesses.map(|(consumer, guess)| known.get(&consumer.head).copied().unwrap_or(guess));
            let expected = if let Site::Relation(relation) = site { expected_rate(relation) } else { None };
            let guess = expected.map_or(BATCH_ROWS_GUESS, |rate| (rate / COMMITS_PER_S).max(1.0));
            let (estimates, (batch_rows, is_guess)) =
                (Vec::from_iter(estimates), old.map_or((guess, true), |old| (old.batch_rows, old.is_guess)));
            let groups = Model { survey: &survey, estimates: &estimates, batch_rows }.choose();
            let arrangement = Arrangement {
                number: 0,
                survey,
                estimates,
                batch_rows,
                is_guess,
                groups,
                vertices: Vec::new(),
                is_stale: false,
            };
            self.arrange(site, arrangement, &mut edits);
        }
        edits
    }

    fn arrange(&mut self, site: Site, mut arrangement: Arrangement, edits: &mut Vec<GraphEdit>) {
        let Arrangement { survey, groups, vertices, .. } = &mut arrangement;
        *vertices = groups.iter().flat_map(|group| self.build_fan(site, survey, group, edits)).collect();
        // Shares of the input are ratios of rates, so those must cover the same time.
        let now = Instant::now();
        for id in survey.vertices() {
            let rates = &mut self.entry_mut(id).rates;
            *rates = Rates::new(rates.total, now);
        }
        self.fans.arrangements += 1;
        self.fans.sites.insert(site, Arrangement { number: self.fans.arrangements, is_stale: false, ..arrangement });
    }

    /// The inputs of `active` vertices for which the measured rates call for other fans.
    pub fn review_fans(&mut self, active: &[VertexId], now: Instant) -> Vec<Rearrangement> {
        let inputs = active.iter().filter_map(|id| self.entries.get(id)?.vertex.inputs.first());
        let sites: IndexSet<Site> = inputs.map(|input| self.site_of(*input)).collect();
        sites.into_iter().filter_map(|site| self.review_site(site, now)).collect()
    }

    fn review_site(&mut self, site: Site, now: Instant) -> Option<Rearrangement> {
        let (estimates, batch_rows, cost_before_ms) = self.measure_site(site, now)?;
        let arrangement = self.fans.sites.get_mut(&site)?;
        (arrangement.estimates, arrangement.batch_rows, arrangement.is_guess) = (estimates, batch_rows, false);
        let model = Model { survey: &arrangement.survey, estimates: &arrangement.estimates, batch_rows };
        let groups = model.choose();
        let share = Some(model.cost(&groups) / model.cost(&arrangement.groups)).filter(|share| *share < MARGIN)?;
        let (reason, moved) = model.compare(&arrangement.groups, &groups);
        let views: IndexSet<_> = moved.iter().flat_map(|head| &self.entries[head].views).copied().collect();
        let why = Improvement {
            views: views.into_iter().collect(),
            reason,
            cost_before_ms,
            cost_after_ms: share * cost_before_ms,
        };
        Some(Rearrangement { site, number: arrangement.number, groups, why })
    }

    /// Does nothing if the input's consumers have changed since the review.
    pub fn rearrange(&mut self, review: Rearrangement, edits: &mut Vec<GraphEdit>) -> Option<Improvement> {
        let Rearrangement { site, number, groups, why } = review;
        self.fans.sites.get(&site).filter(|old| old.number == number && !old.is_stale)?;
        self.dissolve(site, edits);
        let old = self.fans.sites.remove(&site)?;
        self.arrange(site, Arrangement { groups, ..old }, edits);
        Some(why)
    }

    /// The consumers' estimates, the rows in a batch and the CPU a second, if there has been enough to go by.
    fn measure_site(&self, site: Site, now: Instant) -> Option<(Vec<Estimate>, f64, f64)> {
        let Arrangement { survey, estimates, vertices, .. } = self.fans.sites.get(&site).filter(|it| !it.is_stale)?;
        let (rate, first) =
            (|id: VertexId| self.entries[&id].rates.rate(now), &self.entries[&survey.consumers[0].head]);
        let input = rate(first.fan.unwrap_or(survey.consumers[0].head));
        let cost_ms: f64 = survey.vertices().chain(vertices.iter().copied()).map(|id| rate(id).cpu_ms).sum();
        if !first.rates.is_settled(now) || cost_ms < COST_MS_MIN || input.batches <= 0.0 {
            return None;
        }
        let share = |rows: f64| (rows / input.rows_in[0]).min(1.0);
        let measured = survey.consumers.iter().zip(estimates).map(|(consumer, old)| {
            let (head, combine) = (rate(consumer.head), consumer.aggregate.as_ref().map(|it| rate(it.combine)));
            let passed = share(combine.map_or(head.rows_out, |combine| combine.rows_in[0]));
            let partials = share(combine.map_or(0.0, |combine| combine.rows_out));
            match self.entries[&consumer.head].fan.map(|fan| &self.entries[&fan].vertex.operation) {
                Some(Operation::Route(_)) => Estimate { passed, partials, routed: Some(share(head.rows_in[0])) },
                // The rows that a family holds have not been counted for its members yet.
                Some(Operation::Family(family)) if family.holds_until.is_some() => {
                    Estimate { passed: passed.max(old.passed), partials, ..*old }
                }
                _ => Estimate { passed, partials, ..*old },
            }
        });
        Some((measured.collect(), input.rows_in[0] / input.batches, cost_ms))
    }
}
