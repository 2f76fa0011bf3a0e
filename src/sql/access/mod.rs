//! The statements about rights: what they say, and the [`Change`]s that they come to.
//!
//! Each is checked here against the role that runs it, by PostgreSQL 15's rules. What a query or a write needs is in `needs`.

mod grants;
mod needs;
mod roles;
pub mod script;
mod secrets;
mod statement;

pub use self::needs::Needs;
pub use self::secrets::Revealed;
pub use self::statement::{Access, Granting, Objects, RoleName, RoleOptions};
use super::Namespace;
use super::statement::Word;
use crate::catalog::{Actor, Change, Definition, Edit, Object, PUBLIC, RoleId, WEIR, no_such_role, no_such_schema};
use crate::error::{Error, Result, SqlState};

/// Works out the changes of one statement.
pub struct Author<'a> {
    namespace: &'a Namespace,
    actor: Actor<'a>,
    session: Speaker<'a>,
    pub changes: Vec<Change>,
    /// Those whose SQLSTATE is of class 01 are warnings.
    pub remarks: Vec<Error>,
}

/// What a statement has to know of its session, beside the current role.
#[derive(Clone, Copy)]
pub struct Speaker<'a> {
    /// The role that logged in, and the session user.
    pub roles: [RoleId; 2],
    /// Another name for `weir`, which a server without a password has let in.
    pub alias: Option<&'a str>,
    /// Whether the server asks for passwords.
    pub has_password: bool,
}

impl<'a> Author<'a> {
    pub fn new(namespace: &'a Namespace, session: Speaker<'a>) -> Self {
        Self { namespace, actor: namespace.actor(), session, changes: Vec::new(), remarks: Vec::new() }
    }

    pub fn role(&self, name: &RoleName) -> Result<RoleId> {
        match name {
            RoleName::Current => Ok(self.actor.role),
            RoleName::Session => Ok(self.session.roles[1]),
            RoleName::Named(Word { text, span }) => {
                let alias = || (self.session.alias == Some(text)).then_some(WEIR);
                self.actor.catalog.rights.role_named(text).or_else(alias).ok_or_else(|| no_such_role(text).at(*span))
            }
        }
    }

    fn roles(&self, names: &[RoleName]) -> Result<Vec<RoleId>> {
        names.iter().map(|name| self.role(name)).collect()
    }

    fn grantees(&self, names: &[RoleName]) -> Result<Vec<RoleId>> {
        let grantee = |name: &RoleName| match name {
            RoleName::Named(word) if word.text == "public" => Ok(PUBLIC),
            name => self.role(name),
        };
        names.iter().map(grantee).collect()
    }

    fn schema(&self, Word { text, span }: &Word) -> Result<String> {
        if self.actor.catalog.has_schema(text) { Ok(text.clone()) } else { Err(no_such_schema(text).at(*span)) }
    }

    fn name_of(&self, role: RoleId) -> &'a str {
        self.actor.catalog.rights.name_of(role)
    }

    fn note(&mut self, message: String) {
        self.remarks.push(Error::new(SqlState::SUCCESSFUL_COMPLETION, message));
    }
}

impl Namespace {
    pub fn actor(&self) -> Actor<'_> {
        self.catalog.actor(self.role)
    }

    pub fn is_superuser(&self) -> bool {
        self.catalog.rights.is_superuser(self.role)
    }

    /// `to_do` is as in "take a backup".
    pub fn check_superuser(&self, to_do: &str) -> Result<()> {
        self.actor().check_superuser(to_do)
    }

    pub fn check_owner(&self, definition: &Definition) -> Result<()> {
        self.actor().check_owner(&definition.object())
    }

    /// `create`, which makes `object`, and what gives that its owner and its default privileges.
    pub fn making(&self, create: Edit, object: Object, owner: RoleId) -> Vec<Edit> {
        let is_implied = owner == WEIR && self.catalog.rights.defaults.is_empty();
        [create].into_iter().chain((!is_implied).then(|| Edit::Rights(Change::Made(object, owner)))).collect()
    }
}
