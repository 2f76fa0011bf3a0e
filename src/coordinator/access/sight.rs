//! What one role is told of the things that run, by the system relations and by EXPLAIN.
//!
//! | Of a relation, a role gets | If it |
//! |---|---|
//! | the name, status and counters | *lists* it: sees it, or is a member of `pg_monitor` |
//! | the operators' expressions and the reasons for plans | *sees* it: owns it, or has a privilege on it |
//! | values from its rows, and its connector's errors | *reads* it: may SELECT from it |

use crate::catalog::{Actor, Catalog, MONITOR, RoleId};
use crate::coordinator::engine::Engine;
use crate::error::Error;
use crate::plan::RelationId;

/// Stands for a text that the role may not read.
pub const HIDDEN: &str = "<insufficient privilege>";

/// The error of a write, for a role that may not read the row that breaks a constraint.
pub fn without_row(error: Error) -> Error {
    if error.state.code().starts_with("23") { error.without_detail() } else { error }
}

pub struct Sight<'a> {
    engine: &'a Engine,
    pub actor: Actor<'a>,
}

impl<'a> Sight<'a> {
    pub fn new(engine: &'a Engine, catalog: &'a Catalog, role: RoleId) -> Self {
        Self { engine, actor: catalog.actor(role) }
    }

    /// Whether it is told of the server as a whole.
    pub fn monitors(&self) -> bool {
        self.actor.has_rights_of(MONITOR)
    }

    pub fn lists(&self, id: RelationId) -> bool {
        self.monitors() || self.sees(id)
    }

    /// A continuous query, or a view that is being built, belongs to the role that started it.
    pub fn sees(&self, id: RelationId) -> bool {
        let maker = || self.engine.registry.get(id)?.activity.maker.get().copied();
        self.actor.is_superuser
            || match self.actor.catalog.get(id) {
                Some(definition) => self.actor.sees(&definition.object()),
                None => maker().is_some_and(|maker| self.actor.has_rights_of(maker)),
            }
    }

    pub fn reads(&self, id: RelationId) -> bool {
        self.actor.catalog.may_read(self.actor.role, id)
    }

    /// `text`, if there is one, for a role that `may` read it.
    pub fn shown(text: Option<String>, may: bool) -> Option<String> {
        text.map(|text| if may { text } else { HIDDEN.into() })
    }
}
