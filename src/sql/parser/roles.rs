//! Roles and secrets: CREATE, ALTER and DROP of them, and what hands objects from one role to another.

use std::collections::HashSet;

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::catalog::Attribute;
use crate::error::{Error, Result, SqlState};
use crate::sql::access::{Access, Objects, RoleName, RoleOptions};

const ROLE: [&str; 3] = ["role", "user", "group"];

type Flag = fn(bool) -> Attribute;

/// Each may follow `no`.
const FLAGS: [(&str, Flag); 4] = [
    ("superuser", Attribute::Superuser),
    ("login", Attribute::Login),
    ("createrole", Attribute::CreateRole),
    ("inherit", Attribute::Inherit),
];

impl Reader<'_> {
    pub fn role_name(&mut self) -> Result<RoleName> {
        Ok(match self.take_any(&["current_user", "current_role", "session_user"]) {
            Some("session_user") => RoleName::Session,
            Some(_) => RoleName::Current,
            None => RoleName::Named(self.word()?),
        })
    }

    /// What follows CREATE, if it is a role or a secret.
    pub fn create_access(&mut self) -> Result<Option<Access>> {
        if self.take("secret") {
            let (if_not_exists, name) = (self.take("if not exists"), self.name()?);
            return Ok(Some(Access::CreateSecret { name, if_not_exists, value: self.secret_value()? }));
        }
        self.refuse("CREATE", &["user mapping for"], "Keep a connector's login in a SECRET.")?;
        let Some(word) = self.take_any(&ROLE) else { return Ok(None) };
        let span = self.span();
        let RoleName::Named(name) = self.role_name()? else { return Err(self.syntax_error(span)) };
        let mut options = self.role_options(true)?;
        if word == "user" && !options.attributes.iter().any(|it| matches!(it, Attribute::Login(_))) {
            options.attributes.push(Attribute::Login(true));
        }
        Ok(Some(Access::CreateRole { name, options }))
    }

    fn secret_value(&mut self) -> Result<String> {
        self.expect("as").and_then(|()| self.string())
    }

    fn role_options(&mut self, is_new: bool) -> Result<RoleOptions> {
        let (mut options, mut seen) = (RoleOptions::default(), HashSet::new());
        self.take("with");
        while !self.at_end_of_statement() {
            let span = self.span();
            if !seen.insert(self.role_option(&mut options, is_new)?) {
                return Err(Error::new(SqlState::SYNTAX_ERROR, "conflicting or redundant options").at(span));
            }
        }
        Ok(options)
    }

    /// Gives the option's name.
    fn role_option(&mut self, options: &mut RoleOptions, is_new: bool) -> Result<&'static str> {
        let lacking = "There is one database, and neither replication nor row security.";
        self.refuse("a role with", &["createdb", "replication", "bypassrls"], lacking)?;
        self.refuse("", &["unencrypted password"], "Leave UNENCRYPTED out. Only a verifier is stored.")?;
        for (name, attribute) in FLAGS {
            if let Some(said) = self.take_any(&[name, &format!("no{name}")]) {
                options.attributes.push(attribute(said == name));
                return Ok(name);
            }
        }
        if self.take_any(&["password", "encrypted password"]).is_some() {
            options.password = Some(if self.take("null") { None } else { Some(self.string()?) });
            return Ok("password");
        }
        if self.take("valid until") {
            options.valid_until = Some(self.string()?);
            return Ok("valid until");
        }
        let span = self.span();
        if self.take("connection limit") {
            let refused = || Error::unsupported("a CONNECTION LIMIT", "The server limits all connections together.");
            return (self.integer()? == -1).then_some("connection limit").ok_or_else(|| refused().at(span));
        }
        if let Some(said) = self.take_any(&["nocreatedb", "noreplication", "nobypassrls"]) {
            return Ok(said);
        }
        let lists: &[&str] = if is_new { &["in role", "in group", "role", "user", "admin"] } else { &[] };
        let (name, list) = match self.take_any(lists) {
            Some("in role" | "in group") => ("in role", &mut options.member_of),
            Some("role" | "user") => ("role", &mut options.members),
            Some(_) => ("admin", &mut options.admins),
            None => return Err(self.unexpected()),
        };
        *list = self.list(Self::role_name)?;
        Ok(name)
    }

    /// What follows ALTER, unless it is a relation.
    pub fn alter_access(&mut self) -> Result<Option<Access>> {
        if self.take("default privileges") {
            return self.default_privileges().map(Some);
        }
        if let Some(word) = self.take_any(&ROLE) {
            return self.alter_role(word == "group").map(Some);
        }
        let start = self.span();
        let object = match self.take_any(&["schema", "function", "secret"]) {
            Some("schema") => Objects::Schemas(vec![self.word()?]),
            Some("function") => Objects::Functions(vec![self.function_name()?]),
            Some(_) => {
                let name = self.name()?;
                if self.at("as") {
                    return Ok(Some(Access::AlterSecret { name, value: self.secret_value()? }));
                }
                self.refuse("ALTER SECRET …", &["rename", "set schema"], super::define::REMAKE)?;
                return self.owner(Objects::Secrets(vec![name]), false).map(Some);
            }
            None => return Ok(None),
        };
        if !self.at("owner") {
            // To be refused by name.
            self.go_back_to(start);
            return Ok(None);
        }
        self.owner(object, false).map(Some)
    }

    /// `OWNER TO role`.
    pub fn owner(&mut self, object: Objects, if_exists: bool) -> Result<Access> {
        self.expect("owner to")?;
        let to = self.role_name()?;
        if *self.peek() == Token::Comma {
            return Err(
                Error::unsupported("OWNER TO with other actions", "Give it a statement of its own.").at(self.span())
            );
        }
        Ok(Access::AlterOwner { object, if_exists, to })
    }

    fn alter_role(&mut self, is_group: bool) -> Result<Access> {
        let role = self.role_name()?;
        let hint = "Give settings as the client connects, or with SET.";
        self.refuse("ALTER ROLE …", &["set", "reset", "in database"], hint)?;
        if self.take("rename to") {
            let attributes = vec![Attribute::Name(self.word()?.text)];
            return Ok(Access::AlterRole { role, options: RoleOptions { attributes, ..RoleOptions::default() } });
        }
        if !is_group {
            return Ok(Access::AlterRole { role, options: self.role_options(false)? });
        }
        let revokes = self.take_any(&["add user", "drop user"]).ok_or_else(|| self.unexpected())? == "drop user";
        Ok(Access::Membership {
            roles: vec![role],
            members: self.list(Self::role_name)?,
            revokes,
            admin: false,
            tag: "ALTER ROLE",
        })
    }

    /// What follows DROP, if it is roles, secrets or OWNED.
    pub fn drop_access(&mut self) -> Result<Option<Access>> {
        Ok(Some(if self.take("owned by") {
            Access::DropOwned { roles: self.list(Self::role_name)?, cascade: self.cascade() }
        } else if self.take("secret") {
            Access::DropSecret {
                if_exists: self.take("if exists"),
                names: self.list(Self::name)?,
                cascade: self.cascade(),
            }
        } else if self.take_any(&ROLE).is_some() {
            Access::DropRole { if_exists: self.take("if exists"), names: self.list(Self::word)? }
        } else {
            return Ok(None);
        }))
    }

    pub fn reassign(&mut self) -> Result<Access> {
        self.expect("owned by")?;
        let from = self.list(Self::role_name)?;
        self.expect("to")?;
        Ok(Access::ReassignOwned { from, to: self.role_name()? })
    }
}
