//! CREATE, ALTER and DROP ROLE, and GRANT and REVOKE of membership.

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;

use super::{Author, RoleName, RoleOptions};
use crate::catalog::{Attribute, Change, FIRST_USER_OID, Membership, Role, RoleId, Verifier, WEIR, denied};
use crate::data::{SqlType, parse_value};
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::Word;

const NAME_BYTES_MAX: usize = 63;

fn check_name(name: &str) -> Result<()> {
    if name.starts_with("pg_") || ["public", "none"].contains(&name) {
        return Err(Error::new(SqlState::RESERVED_NAME, format!("role name \"{name}\" is reserved")));
    }
    let too_long = || Error::new(SqlState::NAME_TOO_LONG, format!("a role's name has at most {NAME_BYTES_MAX} bytes"));
    if name.len() > NAME_BYTES_MAX { Err(too_long()) } else { Ok(()) }
}

impl Author<'_> {
    fn can_create_roles(&self) -> bool {
        let own = self.actor.catalog.rights.roles.get(&self.actor.role);
        self.actor.is_superuser || own.is_some_and(|role| role.can_create_roles)
    }

    /// `verb` is as in "drop". Only a superuser can touch a superuser.
    fn check_manager(&self, verb: &str, concerns_superuser: bool) -> Result<()> {
        match concerns_superuser {
            true => self.actor.check_superuser(&format!("{verb} superusers")),
            false if self.can_create_roles() => Ok(()),
            false => Err(denied(format!("permission denied to {verb} role"))),
        }
    }

    fn attributes(&mut self, options: &RoleOptions) -> Result<Vec<Attribute>> {
        let mut attributes = options.attributes.clone();
        if !self.session.has_password && attributes.iter().any(|it| matches!(it, Attribute::Login(true))) {
            let message = "a role cannot be given a login while the server has no password";
            return Err(Error::new(SqlState::OBJECT_NOT_IN_PREREQUISITE_STATE, message)
                .with_detail("Anyone who can connect is let in, under any name.")
                .with_hint("Start the server with WEIR_PASSWORD set."));
        }
        if let Some(password) = &options.password {
            if password.as_deref() == Some("") {
                self.note("empty string is not a valid password, clearing password".into());
            }
            let password = password.as_deref().filter(|text| !text.is_empty());
            attributes.push(Attribute::Password(password.map(Verifier::of_given).transpose()?));
        }
        if let Some(text) = &options.valid_until {
            let is_finite = !text.trim().eq_ignore_ascii_case("infinity");
            let time = is_finite.then(|| parse_value(text, &SqlType::TimestampTz, self.namespace.zone)).transpose()?;
            let time_us = time.map(|time| time.as_primitive::<TimestampMicrosecondType>().value(0));
            attributes.push(Attribute::ValidUntil(time_us));
        }
        Ok(attributes)
    }

    pub fn create_role(&mut self, name: &Word, options: &RoleOptions, id: RoleId) -> Result<()> {
        self.check_manager("create", options.attributes.iter().any(|it| matches!(it, Attribute::Superuser(true))))?;
        check_name(&name.text).map_err(|error| error.at(name.span))?;
        let mut role = Role::new(&name.text);
        self.attributes(options)?.iter().for_each(|attribute| role.set(attribute));
        self.changes.push(Change::CreateRole(id, role));
        let grantor = self.actor.role;
        let join = |role, member, is_admin| Change::Member {
            role,
            member,
            membership: Some(Membership { grantor, is_admin }),
        };
        for role in self.roles(&options.member_of)? {
            self.check_admin(role)?;
            self.changes.push(join(role, id, false));
        }
        for (members, is_admin) in [(&options.members, false), (&options.admins, true)] {
            let members = self.roles(members)?;
            self.changes.extend(members.into_iter().map(|member| join(id, member, is_admin)));
        }
        Ok(())
    }

    pub fn alter_role(&mut self, name: &RoleName, options: &RoleOptions) -> Result<()> {
        let id = self.role(name)?;
        if id == WEIR {
            let hint = "It is always a superuser, and its password is the server's WEIR_PASSWORD.";
            return Err(Error::unsupported("altering the role weir", hint));
        } else if id < FIRST_USER_OID {
            return Err(Error::new(SqlState::RESERVED_NAME, format!("role name \"{}\" is reserved", self.name_of(id))));
        }
        let is_own_password = id == self.actor.role && options.attributes.is_empty() && options.valid_until.is_none();
        if !is_own_password {
            let is_about_superuser = options.attributes.iter().any(|it| matches!(it, Attribute::Superuser(_)));
            self.check_manager("alter", is_about_superuser || self.actor.catalog.rights.is_superuser(id))?;
        }
        if let [Attribute::Name(name)] = &options.attributes[..] {
            if self.is_in_use(id) {
                return Err(Error::unsupported("renaming the current user", "Rename it as another role."));
            }
            check_name(name)?;
        }
        let attributes = self.attributes(options)?;
        self.changes.push(Change::AlterRole(id, attributes));
        Ok(())
    }

    fn is_in_use(&self, role: RoleId) -> bool {
        role == self.actor.role || self.session.roles.contains(&role)
    }

    pub fn drop_roles(&mut self, names: &[Word], if_exists: bool) -> Result<()> {
        self.check_manager("drop", false)?;
        for name in names {
            let id = match self.role(&RoleName::Named(name.clone())) {
                Err(error) if if_exists => {
                    self.note(format!("{error}, skipping"));
                    continue;
                }
                found => found?,
            };
            if self.is_in_use(id) {
                return Err(Error::new(SqlState::OBJECT_IN_USE, "current user cannot be dropped"));
            }
            self.check_manager("drop", self.actor.catalog.rights.is_superuser(id))?;
            self.check_not_predefined(id, "drop role")?;
            if !self.changes.iter().any(|change| matches!(change, Change::DropRole(dropped) if *dropped == id)) {
                self.changes.push(Change::DropRole(id));
            }
        }
        Ok(())
    }

    pub(super) fn check_not_predefined(&self, role: RoleId, to_do: &str) -> Result<()> {
        let message = format!("cannot {to_do} {} because it is required by the database system", self.name_of(role));
        if role < FIRST_USER_OID { Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)) } else { Ok(()) }
    }

    fn check_admin(&self, role: RoleId) -> Result<()> {
        let rights = &self.actor.catalog.rights;
        if rights.is_superuser(role) {
            self.actor.check_superuser("alter superusers")
        } else if self.can_create_roles() || rights.is_admin(self.actor.role, role) {
            Ok(())
        } else {
            Err(denied(format!("must have admin option on role \"{}\"", self.name_of(role))))
        }
    }

    pub fn set_members(&mut self, roles: &[RoleName], members: &[RoleName], revokes: bool, admin: bool) -> Result<()> {
        let (members, grantor) = (self.roles(members)?, self.actor.role);
        for role in self.roles(roles)? {
            self.check_admin(role)?;
            for member in members.iter().copied() {
                let was = self.actor.catalog.rights.roles.get(&member).and_then(|it| it.member_of.get(&role)).copied();
                let (who, of) = (self.name_of(member), self.name_of(role));
                let membership = match (was, revokes) {
                    (None, true) => {
                        let message = format!("role \"{who}\" is not a member of role \"{of}\"");
                        self.remarks.push(Error::new(SqlState::WARNING, message));
                        continue;
                    }
                    (Some(was), false) if was.is_admin || !admin => {
                        self.note(format!("role \"{who}\" is already a member of role \"{of}\""));
                        continue;
                    }
                    (Some(was), true) => admin.then_some(Membership { is_admin: false, ..was }),
                    (_, false) => Some(Membership { grantor, is_admin: admin }),
                };
                self.changes.push(Change::Member { role, member, membership });
            }
        }
        Ok(())
    }
}
