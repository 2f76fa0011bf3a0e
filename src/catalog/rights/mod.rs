//! Who may do what: roles, the owner of each object and what has been granted on it, and secrets.
//!
//! Rights are part of the [`Catalog`], so they are logged, saved and rolled back as definitions are. An object that has no
//! [`Acl`] belongs to `weir`, and so do all those of a directory that is older than roles.
//!
//! | File | Job |
//! |---|---|
//! | `role`, `verifier` | roles, their members and their passwords |
//! | `privilege`, `acl` | what can be granted on what, and PostgreSQL's rules for granting and revoking it |
//! | `secret` | values that connectors use and nobody reads |
//! | `change` | the edits of all those |
//! | `actor`, `needs` | what a role may do with one object, and with all that a query reaches |

mod acl;
mod actor;
mod change;
mod needs;
mod privilege;
mod role;
mod secret;
mod verifier;

use std::borrow::Cow;
use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::acl::{Acl, Grant};
pub use self::actor::{Actor, denied};
pub use self::change::Change;
pub use self::needs::Need;
pub(super) use self::needs::check_unchanged;
pub use self::privilege::{Class, Object, Privileges};
pub use self::role::{Attribute, CHECKPOINTER, MONITOR, Membership, NOBODY, PUBLIC, Role, RoleId, WEIR, no_such_role};
pub use self::secret::{Secret, SecretId};
pub use self::verifier::Verifier;
use super::{Catalog, DEFAULT_SCHEMA, ObjectKind};

/// Tools take what is numbered lower for the server's own.
pub const FIRST_USER_OID: i32 = 16_384;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rights {
    pub roles: BTreeMap<RoleId, Role>,
    #[serde(with = "indexmap::map::serde_seq")]
    acls: IndexMap<Object, Acl>,
    /// Those of a schema add to those of no schema, which take the place of the usual ones.
    #[serde(with = "indexmap::map::serde_seq")]
    pub defaults: IndexMap<Scope, Vec<Grant>>,
    pub secrets: BTreeMap<SecretId, Secret>,
    /// The highest that a role or a secret has had. None is used again.
    pub last_id: i32,
}

/// The objects, yet to be made, that some default privileges are for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scope {
    pub maker: RoleId,
    pub schema: Option<String>,
    pub class: Class,
}

impl Default for Rights {
    fn default() -> Self {
        let mut grants = Class::Schema.usual_grants(WEIR);
        grants.push(Grant::plain(PUBLIC, WEIR, Privileges::USAGE));
        let public = (Object::Schema(DEFAULT_SCHEMA.into()), Acl { owner: WEIR, grants: Some(grants) });
        Self {
            roles: role::predefined(),
            acls: IndexMap::from([public]),
            defaults: IndexMap::new(),
            secrets: BTreeMap::new(),
            last_id: FIRST_USER_OID - 1,
        }
    }
}

impl Rights {
    pub fn owner(&self, object: &Object) -> RoleId {
        self.acls.get(object).map_or(WEIR, |acl| acl.owner)
    }

    /// None while they are the usual ones.
    pub fn written_grants(&self, object: &Object) -> Option<&[Grant]> {
        self.acls.get(object)?.grants.as_deref()
    }

    /// The objects that do not simply belong to `weir`.
    pub fn acls(&self) -> impl Iterator<Item = (&Object, &Acl)> {
        self.acls.iter()
    }

    /// Those that a scope has, or would have.
    pub fn default_grants(&self, scope: &Scope) -> Vec<Grant> {
        self.defaults.get(scope).cloned().unwrap_or_else(|| scope.usual_grants())
    }
}

impl Scope {
    pub fn usual_grants(&self) -> Vec<Grant> {
        if self.schema.is_some() { Vec::new() } else { self.class.usual_grants(self.maker) }
    }
}

impl Catalog {
    /// None if there is no such object.
    pub fn class_of(&self, object: &Object) -> Option<Class> {
        match object {
            Object::Database => Some(Class::Database),
            Object::Connector(_) => Some(Class::Connector),
            Object::Schema(schema) => self.has_schema(schema).then_some(Class::Schema),
            Object::Secret(id) => self.rights.secrets.contains_key(id).then_some(Class::Secret),
            Object::Defined(id) => Some(match self.get(*id)?.object_kind() {
                ObjectKind::Function => Class::Function,
                ObjectKind::Sink | ObjectKind::Subscription => Class::Consumer,
                _ => Class::Relation,
            }),
        }
    }

    pub fn grants(&self, object: &Object) -> Cow<'_, [Grant]> {
        let usual = || self.class_of(object).map(|it| it.usual_grants(self.rights.owner(object))).unwrap_or_default();
        self.rights.written_grants(object).map_or_else(|| usual().into(), Cow::Borrowed)
    }

    /// The schema that an object is in, if it is in one, and its own name.
    pub fn place_of<'a>(&'a self, object: &'a Object) -> (Option<&'a str>, &'a str) {
        let placed = match object {
            Object::Database => return (None, "weir"),
            Object::Schema(name) | Object::Connector(name) => return (None, name),
            Object::Secret(id) => self.rights.secrets.get(id).map(|it| (&it.schema, &it.name)),
            Object::Defined(id) => self.get(*id).map(|it| (&it.schema, &it.name)),
        };
        placed.map_or((None, ""), |(schema, name)| (Some(schema), name))
    }

    /// As in `materialized view`.
    pub fn kind_of(&self, object: &Object) -> String {
        match object {
            Object::Database => "database".into(),
            Object::Schema(_) => "schema".into(),
            Object::Secret(_) => "secret".into(),
            Object::Connector(_) => "connector".into(),
            Object::Defined(id) => self.get(*id).map_or("relation".into(), |it| it.object_kind().to_string()),
        }
    }

    /// Its kind and its name, for a message.
    pub fn described(&self, object: &Object) -> String {
        format!("{} {}", self.kind_of(object), self.place_of(object).1)
    }

    /// Every object, each after the one that it is in, and of connectors those that have grants.
    pub fn objects(&self) -> impl Iterator<Item = Object> {
        let connectors = self.rights.acls.keys().filter(|it| matches!(it, Object::Connector(_))).cloned();
        let schemas = self.schemas().map(|schema| Object::Schema(schema.into()));
        let secrets = self.rights.secrets.keys().copied().map(Object::Secret);
        let defined = self.definitions().map(|it| it.object());
        [Object::Database].into_iter().chain(connectors).chain(schemas).chain(secrets).chain(defined)
    }
}
