//! One step through one stage of a worker's graph.
//!
//! A batch is pushed depth first, so it stays in cache; what crosses to a later stage waits there. Only vertices that
//! get rows, or whose watermark passes an edge, are visited, so a view on a quiet stream costs nothing.
//!
//! A vertex's failed rows, late rows and faults count for every view that it works for.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::bounds::{Halts, Load, Side, is_drawn_on};
use super::graph::{Graph, Inlet, Node, Role};
use super::{Feed, Step};
use crate::data::size::batch_bytes;
use crate::data::{Changes, batch_of, schema_of};
use crate::error::{Error, Result, SqlState};
use crate::functions::allowance::Allowance;
use crate::operators::{Operator, Output, Tally, partition};
use crate::plan::{Field, Meter, Operation, RelationId, VertexId};
use crate::relations::{Chunk, FailedRow, Shape};

/// What a failed row counts for against the bounds.
const FAILURE_BYTES: usize = 128;

/// Changes for a vertex of a later stage, perhaps on another worker.
#[derive(Clone, Serialize, Deserialize)]
pub struct Envelope {
    pub worker: usize,
    pub stage: usize,
    /// Within the round.
    pub step: usize,
    inlet: Inlet,
    changes: Changes,
}

/// What one step did to one view, on one worker.
#[derive(Default, Serialize, Deserialize)]
pub struct Produced {
    pub changes: Vec<Changes>,
    pub failures: Vec<(FailedRow, i64)>,
    pub late_rows: i64,
    /// By gap.
    pub shed_rows: Vec<(i64, u64)>,
    /// For a view that sheds: the rows that it kept, and the time that all but the choosing took.
    pub kept_rows: u64,
    pub busy_ns: u64,
    /// Not a row's fault: the disk's, or ours. The view's state can no longer be trusted.
    pub broken: Option<Error>,
}

pub(super) struct Pass<'a> {
    pub stage: usize,
    pub step: usize,
    pub outbox: &'a mut Vec<Envelope>,
    pub produced: &'a mut BTreeMap<(usize, RelationId), Produced>,
    pub load: &'a mut Load,
    pub halts: &'a Halts,
    pub cancelled: Option<&'a AtomicBool>,
    /// The chunk whose rows are on their way.
    pub reading: Option<(&'a Chunk, &'a Shape)>,
}

/// The last goes first.
type Stack = Vec<Task>;

enum Task {
    Push(Inlet, Changes),
    Resume(VertexId),
}

impl Pass<'_> {
    fn of(&mut self, view: RelationId) -> &mut Produced {
        self.produced.entry((self.step, view)).or_default()
    }

    fn fault(&mut self, node: &Node, error: &Error) {
        node.views.iter().for_each(|view| self.fail(*view, error));
    }

    fn fail(&mut self, view: RelationId, error: &Error) {
        self.halts.halt(view, error);
        self.of(view).broken.get_or_insert_with(|| error.clone());
    }

    /// Whether no more is to be done for any of `views`. They are then told that this step lacks something.
    fn skips<'v>(&mut self, views: impl IntoIterator<Item = &'v RelationId> + Copy) -> Option<Error> {
        let why = match self.cancelled.is_some_and(|cancelled| cancelled.load(Relaxed)) {
            true => Error::new(SqlState::QUERY_CANCELED, "canceling statement due to user request"),
            false => self.halts.of_all(views)?,
        };
        for view in views {
            self.of(*view).broken = self.halts.of_all([view]).or(Some(why.clone()));
        }
        Some(why)
    }

    /// Reads the rest of the rows that a Map knows only by their numbers.
    fn name_failures(&self, node: &Node, out: &mut Output) -> Result<()> {
        let Some((failures, weights)) = out.unnamed.take() else { return Ok(()) };
        let ((chunk, shape), naming) =
            self.reading.zip(node.vertex.naming.as_ref()).ok_or_else(|| Error::internal("a failed row is gone"))?;
        let rows = chunk.load(shape, &Vec::from_iter(naming.iter().map(|(field, _)| *field)))?;
        let schema = schema_of(naming.iter().map(|(_, column)| column));
        out.fail(failures, &batch_of(&schema, rows.rows.columns().to_vec(), rows.len())?, |row| weights[&row]);
        Ok(())
    }
}

impl Node {
    fn fields(&self) -> &[Field] {
        if let Operation::Scan { fields, .. } = &self.vertex.operation { fields } else { &[] }
    }

    /// What a join's changes add to the size of one of its edges.
    fn sizes(&self, edge: usize, changes: &Changes) -> [i64; 3] {
        let mut sizes = [0; 3];
        if matches!(self.vertex.operation, Operation::Join(_)) {
            let sum = |weights: &[i64]| weights.iter().copied().fold(0, i64::saturating_add);
            sizes[edge] = changes.weights.as_deref().map_or(changes.len() as i64, sum);
        }
        sizes
    }
}

impl Graph {
    pub(super) fn run<'a>(&mut self, step: &'a Step, arrived: impl Iterator<Item = Envelope>, pass: &mut Pass<'a>) {
        if step.time_us != Step::TIMELESS {
            self.time_us = step.time_us;
        }
        self.due.extend(self.alarms.due(pass.stage, step.time_us).map(|id| self.nodes[&id].turn(id)));
        self.direct(step, pass.stage);
        while let Some(feed @ (relation, shape, chunk)) = (pass.stage == 0).then(|| step.take_chunk()).flatten() {
            pass.reading = Some((chunk, shape));
            match step.restored_view() {
                Some(view) => self.restore(view, feed, pass),
                None => self.read(*relation, (chunk, shape), pass),
            }
        }
        arrived.for_each(|envelope| self.deliver(vec![Task::Push(envelope.inlet, envelope.changes)], pass));

        let draining: Vec<_> = self.draining.extract_if(.., |id| self.nodes[&*id].stage == pass.stage).collect();
        draining.into_iter().for_each(|id| _ = self.call(id, pass, |operator, out| operator.drain(out)));
        self.followers.wake(&step.watermarks, pass.stage, |id| _ = self.due.insert(self.nodes[&id].turn(id)));
        while let Some(&turn @ (_, _, id)) = self.due.range((pass.stage, 0, 0)..(pass.stage + 1, 0, 0)).next() {
            self.due.remove(&turn);
            if self.call(id, pass, |operator, out| operator.end_step(&step.watermarks, out)) {
                self.due.insert(turn);
            }
        }
    }

    fn direct(&mut self, step: &Step, stage: usize) {
        for id in &self.directed {
            let Some(node) = self.nodes.get_mut(id).filter(|node| node.stage == stage) else { continue };
            for view in &node.views {
                let directive = step.directives.get(view);
                self.due.extend(directive.filter(|it| !it.changed.is_empty()).map(|_| node.turn(*id)));
                if let Role::Operator(operator) = &mut node.role {
                    operator.direct(*view, directive);
                }
            }
        }
    }

    /// The scans of `relation` that anything listens to.
    fn scans_of(&self, relation: RelationId) -> impl Iterator<Item = (VertexId, &Node)> {
        let scans = self.scans.get(&relation).into_iter().flatten().map(|id| (*id, &self.nodes[id]));
        scans.filter(|(_, node)| !node.consumers.is_empty() || !node.outputs.is_empty())
    }

    /// Gives a chunk to the Shed nodes of one view alone.
    fn restore(&mut self, view: RelationId, (relation, shape, chunk): &Feed, pass: &mut Pass) {
        let mut stack = Stack::new();
        for (id, node) in self.directed.iter().map(|id| (*id, &self.nodes[id])) {
            if let (Operation::Shed(_), true) = (&node.vertex.operation, node.views.contains(&view))
                && let Operation::Scan { relation: scanned, fields } =
                    &self.nodes[&node.vertex.inputs[0]].vertex.operation
                && scanned == relation
            {
                match chunk.load(shape, fields) {
                    Ok(changes) => stack.push(Task::Push((id, 0), changes)),
                    Err(error) => pass.fault(node, &error),
                }
            }
        }
        self.deliver(stack, pass);
    }

    /// Decodes the columns that are in use, once for all the scans.
    fn read(&mut self, relation: RelationId, (chunk, shape): (&Chunk, &Shape), pass: &mut Pass) {
        if chunk.rows() == 0 || !self.scans.contains_key(&relation) {
            return;
        }
        let mut fields: Vec<Field> = self.scans_of(relation).flat_map(|(_, node)| node.fields()).copied().collect();
        fields.sort_unstable();
        fields.dedup();
        self.rows_in += chunk.rows() as u64;
        let (started, mut stack) = (Instant::now(), Stack::new());
        match chunk.load(shape, &fields) {
            Ok(changes) => {
                self.to_scans(relation, &changes, |it| fields.partition_point(|own| own < it), &mut stack, pass)
            }
            Err(error) => self.scans_of(relation).for_each(|(_, node)| pass.fault(node, &error)),
        }
        let busy_ns = started.elapsed().as_nanos() as u64 / stack.len().max(1) as u64;
        for task in &stack {
            if let Task::Push((scan, _), _) = task {
                self.count(*scan, Meter { busy_ns, ..Meter::default() });
            }
        }
        self.deliver(stack, pass);
    }

    fn to_scans(
        &self,
        relation: RelationId,
        changes: &Changes,
        column: impl Fn(&Field) -> usize,
        onward: &mut Stack,
        pass: &mut Pass,
    ) {
        for (id, node) in self.scans_of(relation) {
            match changes.rows.project(&node.fields().iter().map(&column).collect::<Vec<_>>()) {
                Ok(rows) => onward.push(Task::Push((id, 0), changes.with_rows(rows))),
                Err(error) => pass.fault(node, &error.into()),
            }
        }
    }

    fn count(&mut self, id: VertexId, meter: Meter) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.busy_ns += meter.busy_ns;
        self.metered.extend(node.meter.is_none().then_some(id));
        *node.meter.get_or_insert_default() += meter;
    }

    /// Gives each batch to its vertex, and what comes of it to the next.
    fn deliver(&mut self, mut stack: Stack, pass: &mut Pass) {
        while let Some(task) = stack.pop() {
            match task {
                Task::Push(inlet, changes) => self.push(inlet, changes, &mut stack, pass),
                Task::Resume(id) => self.operate_resumably(id, &mut stack, pass, |operator, out| operator.resume(out)),
            }
        }
    }

    fn push(&mut self, (id, port): Inlet, changes: Changes, onward: &mut Stack, pass: &mut Pass) {
        let node = &self.nodes[&id];
        if let Some(why) = pass.skips(&node.views) {
            return self.give_up(id, why);
        }
        let operation = &node.vertex.operation;
        if node.stage > pass.stage || operation.has_state() {
            if let Err(error) = pass.load.hold(self, (id, Side::Before), batch_bytes(&changes.rows)) {
                return pass.fault(node, &error);
            }
        } else if matches!(operation, Operation::Scan { .. }) || matches!(node.role, Role::Exchange) {
            pass.load.draw(self, id, changes.rows.get_array_memory_size());
        }
        let envelope =
            |(worker, changes)| Envelope { worker, stage: node.stage, step: pass.step, inlet: (id, port), changes };
        match (&node.role, operation) {
            (Role::Exchange, operation) if node.stage > pass.stage => {
                let key = if let Operation::Shuffle { key } = operation { Some(&key[..]) } else { None };
                let started = Instant::now();
                match partition(changes, key, self.workers) {
                    Ok(shares) => pass.outbox.extend(shares.into_iter().map(envelope)),
                    Err(error) => pass.fault(node, &error),
                }
                return self.count(id, Meter { busy_ns: started.elapsed().as_nanos() as u64, ..Meter::default() });
            }
            _ if node.stage > pass.stage => return pass.outbox.push(envelope((self.worker, changes))),
            (Role::Broken(error), _) => return pass.fault(node, error),
            _ => {}
        }
        let mut meter = Meter { batches: 1, sizes: node.sizes(port.min(1), &changes), ..Meter::default() };
        meter.rows_in[port.min(1)] = changes.len() as u64;
        if let Role::Operator(operator) = &node.role {
            self.due.extend(operator.waits_for_end().then(|| node.turn(id)));
            self.operate_resumably(id, onward, pass, |operator, out| operator.push(port, changes, out));
        } else {
            meter.rows_out = changes.len() as u64;
            self.pass_on(id, changes, onward, pass);
        }
        self.count(id, meter);
    }

    /// Frees what the operator of halted views holds.
    fn give_up(&mut self, id: VertexId, why: Error) {
        let node = self.node_mut(id);
        if let Role::Operator(_) = node.role {
            node.role = Role::Broken(why);
            let stage = node.stage;
            self.alarms.set(stage, id, None);
        }
    }

    fn operate_resumably(&mut self, id: VertexId, onward: &mut Stack, pass: &mut Pass, work: impl Work) {
        let beneath = onward.len();
        if self.operate(id, onward, pass, work) {
            onward.insert(beneath, Task::Resume(id));
        }
    }

    /// As [`Self::operate`], and delivers what comes of it.
    fn call(&mut self, id: VertexId, pass: &mut Pass, work: impl Work) -> bool {
        let mut onward = Stack::new();
        let unfinished = self.operate(id, &mut onward, pass, work);
        self.deliver(onward, pass);
        unfinished
    }

    /// Says whether the operator has more to do.
    fn operate(&mut self, id: VertexId, onward: &mut Stack, pass: &mut Pass, work: impl Work) -> bool {
        let Some(node) = self.nodes.get_mut(&id) else { return false };
        if let Some(why) = pass.skips(&node.views) {
            self.give_up(id, why);
            return false;
        }
        let Node { role: Role::Operator(operator), stage, .. } = node else { return false };
        let (mut out, started) = (Output::default(), Instant::now());
        operator.set_time(self.time_us);
        let allowance = Allowance::Fixed(self.bounds.bytes_max);
        let outcome = catch_unwind(AssertUnwindSafe(|| allowance.spend_on(|| work(&mut **operator, &mut out))?));
        let mut meter = Meter { busy_ns: started.elapsed().as_nanos() as u64, ..Meter::default() };
        // One that failed to deal with what was due must not keep the clock ticking.
        self.alarms.set(*stage, id, operator.due_us().filter(|due_us| *due_us > self.time_us));
        let node = &self.nodes[&id];
        let outcome = outcome.unwrap_or_else(|_| Err(Error::internal("an operator panicked")));
        let outcome = outcome.and_then(|()| pass.name_failures(node, &mut out)).and_then(|()| out.check_functions());
        if let Err(error) = outcome.and_then(|()| self.weigh(id, &out, pass)) {
            pass.fault(node, &error);
            self.give_up(id, error);
            return false;
        }
        for view in node.views.iter().take_while(|_| out.late_rows != 0 || !out.failures.is_empty()) {
            let produced = pass.of(*view);
            produced.late_rows += out.late_rows;
            produced.failures.extend_from_slice(&out.failures);
        }
        if let Some(view) = node.views.first().filter(|_| !self.directed.is_empty() && node.views.len() == 1) {
            pass.of(*view).busy_ns += if out.tallies.is_empty() { meter.busy_ns } else { 0 };
        }
        for Tally { view, kept_rows, mut shed_rows, busy_share } in out.tallies {
            let produced = pass.of(view);
            produced.kept_rows += kept_rows;
            produced.shed_rows.append(&mut shed_rows);
            produced.busy_ns += (busy_share * meter.busy_ns as f64) as u64;
        }
        for (from, changes) in out.relayed {
            meter.rows_out += changes.len() as u64;
            self.pass_on(from, changes, onward, pass);
        }
        for changes in out.changes.into_iter().rev() {
            meter += Meter { rows_out: changes.len() as u64, sizes: node.sizes(2, &changes), ..Meter::default() };
            self.pass_on(id, changes, onward, pass);
        }
        for (to, changes) in out.sent {
            meter.rows_out += changes.len() as u64;
            onward.push(Task::Push((to, 0), changes));
        }
        out.credits.into_iter().chain([(id, meter)]).for_each(|(id, meter)| self.count(id, meter));
        out.unfinished
    }

    /// Counts what one call of an operator has done against the bounds.
    fn weigh(&self, id: VertexId, out: &Output, pass: &mut Pass) -> Result<()> {
        if is_drawn_on(&self.nodes[&id].vertex.operation) {
            pass.load.draw(self, id, out.changes.iter().map(|changes| batch_bytes(&changes.rows)).sum());
        }
        if out.unfinished {
            let rows = out.tried_rows.max(out.changes.iter().map(Changes::len).sum());
            pass.load.work(self, (id, pass.step), rows)?;
        }
        pass.load.hold(self, (id, Side::After), out.failures.len() * FAILURE_BYTES)
    }

    fn pass_on(&self, id: VertexId, changes: Changes, onward: &mut Stack, pass: &mut Pass) {
        let from = &self.nodes[&id];
        if !from.outputs.is_empty()
            && pass.skips(&from.outputs).is_none()
            && let Err(error) = pass.load.hold(self, (id, Side::After), batch_bytes(&changes.rows))
        {
            from.outputs.iter().for_each(|view| pass.fail(*view, &error));
        }
        for view in &from.outputs {
            if pass.skips([view]).is_some() {
                continue;
            }
            self.to_scans(*view, &changes, |field| field.stored().unwrap_or(usize::MAX), onward, pass);
            pass.of(*view).changes.push(changes.clone());
        }
        let copies = std::iter::repeat_n(changes, from.consumers.len());
        onward.extend(from.consumers.iter().zip(copies).map(|(inlet, changes)| Task::Push(*inlet, changes)));
    }
}

trait Work: FnOnce(&mut dyn Operator, &mut Output) -> Result<()> {}

impl<T: FnOnce(&mut dyn Operator, &mut Output) -> Result<()>> Work for T {}
