//! Roles, owners and grants, as the built-in tables and `has_table_privilege` tell them.
//!
//! As in PostgreSQL, every role sees those, and the names and columns of all relations. Unlike there, a query, a default,
//! a check or an option shows only to a role that [sees](Actor::sees) its object.

use super::Snapshot;
use super::directory::{Class, Origin};
use super::scan::Columns;
use crate::catalog::{self, Actor, Definition, Grant, Object, PUBLIC, Privileges, RoleId, WEIR};
use crate::data::CatalogType::{self, RegClass, RegNamespace, RegProcedure, RegRole};
use crate::data::{SqlType, Zone, display_time};
use crate::functions::privileges::Asked;

impl Snapshot {
    pub(super) fn actor(&self) -> Actor<'_> {
        self.catalog.actor(self.server.role())
    }

    pub(super) fn sees(&self, definition: &Definition) -> bool {
        self.actor().sees(&definition.object())
    }

    fn alias(&self) -> Option<&str> {
        self.server.alias(&self.catalog.rights)
    }

    /// Empty if there is no such role.
    pub(super) fn role_name(&self, role: RoleId) -> &str {
        (role == WEIR).then(|| self.alias()).flatten().unwrap_or_else(|| self.catalog.rights.name_of(role))
    }

    pub(super) fn role_named(&self, name: &str) -> Option<RoleId> {
        self.catalog.rights.role_named(name).or_else(|| (self.alias() == Some(name)).then_some(WEIR))
    }

    pub(super) fn owner(&self, object: Option<Object>) -> RoleId {
        object.map_or(WEIR, |object| self.catalog.rights.owner(&object))
    }

    fn texts(&self, grants: &[Grant]) -> Vec<String> {
        grants.iter().map(|grant| grant.text(|role| self.role_name(role))).collect()
    }

    /// NULL stands for the usual grants.
    pub(super) fn acl(&self, object: Option<Object>) -> Option<Vec<String>> {
        self.catalog.rights.written_grants(&object?).map(|grants| self.texts(grants))
    }

    /// See [`crate::functions::catalog::Objects::holds`].
    pub(super) fn has_any(&self, role: RoleId, kind: Option<CatalogType>, oid: i32, asked: &[Asked]) -> Option<bool> {
        let (rights, actor, directory) = (&self.catalog.rights, self.catalog.actor(role), self.directory());
        // What every role may do with one of the server's own.
        let (object, free) = match kind {
            None => (Some(Object::Database), Privileges::empty()),
            Some(RegRole) => {
                return Some(asked.iter().any(|it| match it.name {
                    _ if it.with_option => rights.is_admin(role, oid),
                    "member" => rights.is_member(role, oid),
                    _ => actor.has_rights_of(oid),
                }));
            }
            Some(RegClass) => (directory.classes.get(&oid)?.object(), Privileges::SELECT),
            Some(RegProcedure) => (self.procedure(oid)?.definition.as_ref().map(|it| it.object()), Privileges::EXECUTE),
            Some(RegNamespace) => {
                (Some(Object::Schema(directory.schemas.iter().find(|it| *it.1 == oid)?.0.clone())), Privileges::empty())
            }
            Some(_) => (super::types::get(oid).map(|_| None)?, Privileges::USAGE),
        };
        let (mut held, options) = match &object {
            _ if actor.is_superuser => (Privileges::all(), Privileges::all()),
            Some(object) => (actor.privileges(object), actor.options(object)),
            None => (free, Privileges::empty()),
        };
        if kind == Some(RegClass) && held.contains(Privileges::INSERT) {
            // That of a sequence, which whoever inserts draws from.
            held |= Privileges::USAGE;
        }
        let has = |it: &Asked| {
            Privileges::named(it.name).is_some_and(|one| if it.with_option { options } else { held }.contains(one))
        };
        Some(asked.iter().any(has))
    }
}

pub fn pg_roles(snapshot: &Snapshot, out: &mut Columns) {
    let time = |time_us| display_time(time_us, &SqlType::TimestampTz.arrow(), Zone::UTC);
    out.of(&Vec::from_iter(&snapshot.catalog.rights.roles))
        .with("oid", |it| it.0)
        .with("rolname", |it| snapshot.role_name(*it.0))
        .with("rolsuper", |it| it.1.is_superuser)
        .with("rolinherit", |it| it.1.inherits)
        .with("rolcreaterole", |it| it.1.can_create_roles)
        .with("rolcanlogin", |it| it.1.can_log_in)
        .with("rolvaliduntil", |it| it.1.valid_until_us.map(time));
}

pub fn pg_auth_members(snapshot: &Snapshot, out: &mut Columns) {
    let roles = snapshot.catalog.rights.roles.iter();
    let rows = roles.flat_map(|(member, role)| role.member_of.iter().map(move |(role, it)| (role, member, it)));
    out.of(&Vec::from_iter(rows))
        .with("roleid", |it| it.0)
        .with("member", |it| it.1)
        .with("grantor", |it| it.2.grantor)
        .with("admin_option", |it| it.2.is_admin);
}

pub fn pg_default_acl(snapshot: &Snapshot, out: &mut Columns) {
    let schemas = &snapshot.directory().schemas;
    out.of(&Vec::from_iter((catalog::FIRST_USER_OID..).zip(&snapshot.catalog.rights.defaults)))
        .with("oid", |it| it.0)
        .with("defaclrole", |it| it.1.0.maker)
        .with("defaclnamespace", |it| it.1.0.schema.as_ref().map_or(0, |schema| schemas[schema]))
        .with("defaclobjtype", |it| match it.1.0.class {
            catalog::Class::Function => 'f',
            catalog::Class::Schema => 'n',
            _ => 'r',
        })
        .with("defaclacl", |it| snapshot.texts(it.1.1));
}

/// A row for each privilege that has been granted to or by one of the current role's roles, or to PUBLIC.
pub fn table_grants(snapshot: &Snapshot, classes: &[&Class], out: &mut Columns) {
    let (actor, mut rows) = (snapshot.actor(), Vec::new());
    for class in classes {
        let grants = match &class.origin {
            Origin::Defined(definition) => snapshot.catalog.grants(&definition.object()).into_owned(),
            Origin::System(_) | Origin::Builtin(_) => vec![Grant::plain(PUBLIC, WEIR, Privileges::SELECT)],
            Origin::Index(_) | Origin::Sequence => continue,
        };
        let is_shown =
            |it: &Grant| it.grantee == PUBLIC || [it.grantee, it.grantor].iter().any(|it| actor.has_rights_of(*it));
        for grant in grants.into_iter().filter(is_shown) {
            let is_owner = grant.grantee == snapshot.owner(class.object());
            let each = grant.privileges.iter_names();
            rows.extend(each.map(|(name, one)| (class, grant, name, is_owner || grant.options.contains(one))));
        }
    }
    out.of(&rows)
        .with("grantor", |it| snapshot.role_name(it.1.grantor))
        .with("grantee", |it| if it.1.grantee == PUBLIC { "PUBLIC" } else { snapshot.role_name(it.1.grantee) })
        .with("table_catalog", |_| snapshot.server.database())
        .with("table_schema", |it| &it.0.schema)
        .with("table_name", |it| &it.0.name)
        .with("privilege_type", |it| it.2)
        .with("is_grantable", |it| if it.3 { "YES" } else { "NO" })
        .with("with_hierarchy", |it| if it.2 == "SELECT" { "YES" } else { "NO" });
}
