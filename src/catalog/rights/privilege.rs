//! The privileges, and the objects that they can be granted on.

use serde::{Deserialize, Serialize};

use super::{Grant, PUBLIC, RoleId, SecretId};
use crate::catalog::Definition;
use crate::plan::RelationId;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Privileges(u16);

bitflags::bitflags! {
    impl Privileges: u16 {
        const INSERT = 1;
        const SELECT = 1 << 1;
        const UPDATE = 1 << 2;
        const DELETE = 1 << 3;
        const TRUNCATE = 1 << 4;
        const REFERENCES = 1 << 5;
        const TRIGGER = 1 << 6;
        const EXECUTE = 1 << 7;
        const USAGE = 1 << 8;
        const CREATE = 1 << 9;
        const TEMPORARY = 1 << 10;
        const CONNECT = 1 << 11;
    }
}

/// How PostgreSQL abbreviates each.
const LETTERS: &str = "arwdDxtXUCTc";

impl Privileges {
    /// In any case.
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        Self::from_name(if name == "TEMP" { "TEMPORARY" } else { &name })
    }

    pub fn names(self) -> Vec<&'static str> {
        self.iter_names().map(|(name, _)| name).collect()
    }

    /// A letter for each, with a `*` after those among `options`.
    pub fn letters(self, options: Self) -> String {
        let held = Self::all().iter().zip(LETTERS.chars()).filter(|(privilege, _)| self.contains(*privilege));
        held.flat_map(|(it, letter)| [Some(letter), options.contains(it).then_some('*')]).flatten().collect()
    }
}

/// What has an owner.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Object {
    Database,
    Schema(String),
    /// A relation, a function, a sink or a named subscription.
    Defined(RelationId),
    Secret(SecretId),
    /// By the name that `connector = '…'` gives.
    Connector(String),
}

impl Definition {
    pub fn object(&self) -> Object {
        Object::Defined(self.id)
    }
}

/// The objects that take the same privileges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Class {
    Database,
    Schema,
    Relation,
    Function,
    /// A sink or a named subscription.
    Consumer,
    Secret,
    Connector,
}

impl Class {
    pub fn privileges(self) -> Privileges {
        use Privileges as P;
        match self {
            Self::Database => P::CREATE | P::TEMPORARY | P::CONNECT,
            Self::Schema => P::USAGE | P::CREATE,
            Self::Relation => P::INSERT | P::SELECT | P::UPDATE | P::DELETE | P::TRUNCATE | P::REFERENCES | P::TRIGGER,
            Self::Function => P::EXECUTE,
            Self::Consumer => P::SELECT,
            Self::Secret | Self::Connector => P::USAGE,
        }
    }

    /// What an object starts with.
    pub fn usual_grants(self, owner: RoleId) -> Vec<Grant> {
        let public = match self {
            Self::Database => Some(Privileges::TEMPORARY | Privileges::CONNECT),
            Self::Function => Some(Privileges::EXECUTE),
            _ => None,
        };
        let public = public.map(|privileges| Grant::plain(PUBLIC, owner, privileges));
        public.into_iter().chain([Grant::plain(owner, owner, self.privileges())]).collect()
    }
}
