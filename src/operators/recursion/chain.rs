//! The operators of a recursion's step, each feeding the next. Every round is a step of theirs.

use crate::data::Changes;
use crate::error::{Error, Result};
use crate::operators::{Operator, Output, Port, Start, Watermarks, build};
use crate::plan::{Operation, Recursion, Vertex};
use crate::state::Store;

/// Takes what comes out of the last.
pub type Sink<'a> = &'a mut dyn FnMut(Changes) -> Result<()>;

struct Link {
    operator: Box<dyn Operator>,
    /// Where the link before it comes in.
    port: Port,
    has_input: bool,
}

pub struct Chain {
    links: Vec<Link>,
    /// Which links they are.
    joins: Vec<usize>,
}

impl Chain {
    /// The stores from number 1 on are its operators'.
    pub fn new(plan: &Recursion, vertex: &Vertex, start: &Start) -> Result<Self> {
        let mut chain = Self { links: Vec::new(), joins: Vec::new() };
        let mut before = Recursion::with_round(&vertex.columns);
        for link in &plan.step {
            let mut input_columns = vec![std::mem::replace(&mut before, link.columns.clone())];
            if let Operation::Join(_) = link.operation {
                chain.joins.push(chain.links.len());
                input_columns.insert(1 - link.port, vertex.input_columns[chain.joins.len()].clone());
            }
            let (operation, columns) = (link.operation.clone(), link.columns.clone());
            let own = Vertex {
                operation,
                inputs: Vec::new(),
                input_columns,
                columns,
                naming: None,
                place: vertex.place,
                origins: Default::default(),
            };
            let first_store = 1 + chain.stores().count();
            let operator = build(&own, &Start { store: &|number| (start.store)(first_store + number), ..*start })?;
            let operator =
                operator.ok_or_else(|| Error::internal("a recursion's step has a link that does nothing"))?;
            chain.links.push(Link { operator, port: link.port, has_input: false });
        }
        Ok(chain)
    }

    pub fn stores(&self) -> impl Iterator<Item = &Store> {
        self.links.iter().flat_map(|link| link.operator.stores())
    }

    /// Gives changes to the other side of a `join`, or else to the first link. `out` gets only the rows that fail.
    pub fn push(&mut self, join: Option<usize>, changes: Changes, out: &mut Output, sink: Sink) -> Result<()> {
        match join.map(|join| self.joins[join]) {
            Some(at) => self.push_to(at, 1 - self.links[at].port, changes, out, sink),
            None => self.pass_on(0, changes, out, sink),
        }
    }

    pub fn end(&mut self, out: &mut Output, sink: Sink) -> Result<()> {
        for at in 0..self.links.len() {
            while self.links[at].has_input {
                self.links[at].has_input = self.call(at, out, sink, |it, own| it.end_step(&Watermarks::new(), own))?;
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, to: usize, changes: Changes, out: &mut Output, sink: Sink) -> Result<()> {
        match self.links.get(to) {
            _ if changes.is_empty() => Ok(()),
            Some(link) => self.push_to(to, link.port, changes, out, sink),
            None => sink(changes),
        }
    }

    fn push_to(&mut self, at: usize, port: Port, changes: Changes, out: &mut Output, sink: Sink) -> Result<()> {
        self.links[at].has_input = self.links[at].operator.waits_for_end();
        let mut unfinished = self.call(at, out, sink, |it, own| it.push(port, changes, own))?;
        while unfinished {
            unfinished = self.call(at, out, sink, |it, own| it.resume(own))?;
        }
        Ok(())
    }

    /// Says whether the link has more to do.
    fn call(
        &mut self,
        at: usize,
        out: &mut Output,
        sink: Sink,
        work: impl FnOnce(&mut dyn Operator, &mut Output) -> Result<()>,
    ) -> Result<bool> {
        let mut own = Output::default();
        work(&mut *self.links[at].operator, &mut own)?;
        out.failures.append(&mut own.failures);
        own.changes.into_iter().try_for_each(|changes| self.pass_on(at + 1, changes, out, sink))?;
        Ok(own.unfinished)
    }
}
