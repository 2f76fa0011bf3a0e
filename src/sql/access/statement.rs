//! The statements about roles, owners, grants and secrets, as they are parsed.

use crate::catalog::{Attribute, Class, ObjectKind, Privileges};
use crate::sql::statement::{FunctionName, Name, Word};

#[derive(Clone, Debug)]
#[rustfmt::skip]
pub enum Access {
    CreateRole { name: Word, options: RoleOptions },
    AlterRole { role: RoleName, options: RoleOptions },
    DropRole { names: Vec<Word>, if_exists: bool },
    /// `admin` is WITH ADMIN OPTION, or ADMIN OPTION FOR.
    Membership { roles: Vec<RoleName>, members: Vec<RoleName>, revokes: bool, admin: bool, tag: &'static str },

    Grant { on: Objects, granting: Granting },
    /// No `makers` means the current role, and no `schemas` means everywhere.
    DefaultPrivileges { makers: Vec<RoleName>, schemas: Vec<Word>, class: Class, granting: Granting },
    AlterOwner { object: Objects, if_exists: bool, to: RoleName },
    ReassignOwned { from: Vec<RoleName>, to: RoleName },
    DropOwned { roles: Vec<RoleName>, cascade: bool },

    CreateSecret { name: Name, if_not_exists: bool, value: String },
    AlterSecret { name: Name, value: String },
    DropSecret { names: Vec<Name>, if_exists: bool, cascade: bool },
}

#[derive(Clone, Debug)]
pub enum RoleName {
    /// Which may be `public`.
    Named(Word),
    Current,
    Session,
}

#[derive(Clone, Debug, Default)]
pub struct RoleOptions {
    pub attributes: Vec<Attribute>,
    /// If it is given: a text, or NULL.
    pub password: Option<Option<String>>,
    pub valid_until: Option<String>,
    /// IN ROLE, ROLE and ADMIN.
    pub member_of: Vec<RoleName>,
    pub members: Vec<RoleName>,
    pub admins: Vec<RoleName>,
}

#[derive(Clone, Debug)]
pub enum Objects {
    /// As in PostgreSQL, a table stands for a relation of any kind.
    Relations(ObjectKind, Vec<Name>),
    Functions(Vec<FunctionName>),
    Schemas(Vec<Word>),
    Secrets(Vec<Name>),
    Connectors(Vec<Word>),
    Database,
    /// ALL TABLES or ALL FUNCTIONS IN SCHEMA.
    AllIn(Class, Vec<Word>),
}

/// What GRANT and REVOKE say, but for the objects.
#[derive(Clone, Debug)]
pub struct Granting {
    pub revokes: bool,
    /// None means ALL.
    pub privileges: Option<Privileges>,
    pub grantees: Vec<RoleName>,
    /// WITH GRANT OPTION, or GRANT OPTION FOR.
    pub option: bool,
    /// GRANTED BY.
    pub grantor: Option<RoleName>,
    pub cascade: bool,
}

impl Access {
    pub fn tag(&self) -> String {
        let fixed = match self {
            Self::CreateRole { .. } => "CREATE ROLE",
            Self::AlterRole { .. } => "ALTER ROLE",
            Self::DropRole { .. } => "DROP ROLE",
            Self::Membership { tag, .. } => tag,
            Self::Grant { granting: Granting { revokes: false, .. }, .. } => "GRANT",
            Self::Grant { .. } => "REVOKE",
            Self::DefaultPrivileges { .. } => "ALTER DEFAULT PRIVILEGES",
            Self::AlterOwner { object: Objects::Relations(kind, _), .. } => {
                return format!("ALTER {kind}").to_uppercase();
            }
            Self::AlterOwner { object: Objects::Functions(_), .. } => "ALTER FUNCTION",
            Self::AlterOwner { object: Objects::Schemas(_), .. } => "ALTER SCHEMA",
            Self::AlterOwner { .. } | Self::AlterSecret { .. } => "ALTER SECRET",
            Self::ReassignOwned { .. } => "REASSIGN OWNED",
            Self::DropOwned { .. } => "DROP OWNED",
            Self::CreateSecret { .. } => "CREATE SECRET",
            Self::DropSecret { .. } => "DROP SECRET",
        };
        fixed.into()
    }
}
