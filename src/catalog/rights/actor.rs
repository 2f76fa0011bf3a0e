//! What one role may do with one object. Every check of a privilege or of ownership ends here.

use super::acl::options_of;
use super::role::{READER, WRITER};
use super::{Class, Object, PUBLIC, Privileges, RoleId};
use crate::catalog::{Catalog, Definition};
use crate::error::{Error, Result, SqlState};

pub struct Actor<'a> {
    pub catalog: &'a Catalog,
    pub role: RoleId,
    pub is_superuser: bool,
    /// Those whose rights it has. A superuser needs none.
    roles: Vec<RoleId>,
}

pub fn denied(message: impl Into<String>) -> Error {
    Error::new(SqlState::INSUFFICIENT_PRIVILEGE, message)
}

impl Catalog {
    pub fn actor(&self, role: RoleId) -> Actor<'_> {
        let is_superuser = self.rights.is_superuser(role);
        let roles = if is_superuser { Vec::new() } else { self.rights.inherited(role) };
        Actor { catalog: self, role, is_superuser, roles }
    }
}

impl Actor<'_> {
    pub fn has_rights_of(&self, role: RoleId) -> bool {
        self.is_superuser || self.roles.contains(&role)
    }

    pub fn owns(&self, object: &Object) -> bool {
        self.has_rights_of(self.catalog.rights.owner(object))
    }

    pub fn privileges(&self, object: &Object) -> Privileges {
        use Privileges as P;
        if self.is_superuser {
            return P::all();
        } else if self.roles.is_empty() {
            return P::empty();
        }
        let (reads_all, writes_all) = (self.roles.contains(&READER), self.roles.contains(&WRITER));
        let when = |is_so: bool, privileges| if is_so { privileges } else { P::empty() };
        let blanket = match (object, self.catalog.class_of(object)) {
            // Those that the catalog does not have are the server's own.
            (Object::Schema(_), class) => when(class.is_none() || reads_all || writes_all, P::USAGE),
            (_, Some(Class::Relation)) => {
                when(reads_all, P::SELECT) | when(writes_all, P::INSERT | P::UPDATE | P::DELETE)
            }
            _ => P::empty(),
        };
        let grants = self.catalog.grants(object);
        let own = grants.iter().filter(|grant| grant.grantee == PUBLIC || self.roles.contains(&grant.grantee));
        own.map(|grant| grant.privileges).chain([blanket]).collect()
    }

    /// The privileges that it may pass on.
    pub fn options(&self, object: &Object) -> Privileges {
        match self.is_superuser {
            true => Privileges::all(),
            false => options_of(&self.catalog.grants(object), self.catalog.rights.owner(object), &self.roles),
        }
    }

    /// The role in whose name it can grant most of `wanted`, and what that is.
    pub fn grantor(&self, object: &Object, wanted: Privileges) -> (RoleId, Privileges) {
        let (grants, owner) = (self.catalog.grants(object), self.catalog.rights.owner(object));
        let offer = |role: &RoleId| (*role, options_of(&grants, owner, &[*role]) & wanted);
        let best = self.roles.iter().rev().map(offer).max_by_key(|(_, options)| options.bits().count_ones());
        if self.is_superuser { (owner, wanted) } else { best.unwrap_or((self.role, Privileges::empty())) }
    }

    pub fn uses_schema(&self, schema: &str) -> bool {
        self.is_superuser || self.privileges(&Object::Schema(schema.into())).contains(Privileges::USAGE)
    }

    /// Whether it may know more of an object than its name and columns: its definition, and how it is doing.
    pub fn sees(&self, object: &Object) -> bool {
        let is_reached = || self.catalog.place_of(object).0.is_none_or(|schema| self.uses_schema(schema));
        self.owns(object) || (!self.privileges(object).is_empty() && is_reached())
    }

    pub fn refusal(&self, object: &Object) -> Error {
        denied(format!("permission denied for {}", self.catalog.described(object)))
    }

    pub fn check(&self, object: &Object, wanted: Privileges) -> Result<()> {
        if self.privileges(object).contains(wanted) { Ok(()) } else { Err(self.refusal(object)) }
    }

    pub fn check_schema(&self, schema: &str) -> Result<()> {
        if self.uses_schema(schema) { Ok(()) } else { Err(self.refusal(&Object::Schema(schema.into()))) }
    }

    pub fn check_sees(&self, definition: &Definition) -> Result<()> {
        if self.sees(&definition.object()) { Ok(()) } else { Err(self.refusal(&definition.object())) }
    }

    pub fn check_owner(&self, object: &Object) -> Result<()> {
        if self.owns(object) {
            Ok(())
        } else {
            Err(denied(format!("must be owner of {}", self.catalog.described(object))))
        }
    }

    /// The owner of a schema may drop what is in it.
    pub fn check_drop(&self, object: &Object) -> Result<()> {
        let owns_schema = self.catalog.place_of(object).0.is_some_and(|it| self.owns(&Object::Schema(it.into())));
        if owns_schema { Ok(()) } else { self.check_owner(object) }
    }

    /// `to_do` is as in "take a backup".
    pub fn check_superuser(&self, to_do: &str) -> Result<()> {
        if self.is_superuser { Ok(()) } else { Err(denied(format!("must be superuser to {to_do}"))) }
    }

    /// For what a role may do only in the name of one that it could SET ROLE to.
    pub fn check_member(&self, role: RoleId) -> Result<()> {
        let rights = &self.catalog.rights;
        match rights.is_member(self.role, role) {
            true => Ok(()),
            false => Err(denied(format!("must be member of role \"{}\"", rights.name_of(role)))),
        }
    }
}
