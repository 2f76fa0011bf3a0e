//! GRANT, REVOKE and ALTER DEFAULT PRIVILEGES.

use datafusion::sql::sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::catalog::{Class, ObjectKind, Privileges};
use crate::error::{Error, Result, SqlState};
use crate::sql::access::{Access, Granting, Objects, RoleName};
use crate::sql::statement::Word;

const NO_SEQUENCES: &str = "A sequence is part of its table, and INSERT on that is enough.";
const NO_SUCH_OBJECTS: &str = "Privileges are on relations, functions, schemas, secrets, connectors and the database.";

const KINDS: [(&str, ObjectKind); 7] = [
    ("table", ObjectKind::Table),
    ("stream", ObjectKind::Stream),
    ("source", ObjectKind::Table),
    ("view", ObjectKind::View),
    ("materialized view", ObjectKind::MaterializedView),
    ("subscription", ObjectKind::Subscription),
    ("sink", ObjectKind::Sink),
];

/// None for ALL.
fn privileges(words: &[Word]) -> Result<Option<Privileges>> {
    let named = |Word { text, span }: &Word| {
        let unknown = || Error::new(SqlState::SYNTAX_ERROR, format!("unrecognized privilege type \"{text}\""));
        Privileges::named(text).ok_or_else(|| unknown().at(*span))
    };
    (!words.is_empty()).then(|| words.iter().map(named).collect()).transpose()
}

impl Reader<'_> {
    /// What follows GRANT or REVOKE.
    pub fn grant(&mut self, revokes: bool) -> Result<Access> {
        let (option, admin) = (revokes && self.take("grant option for"), revokes && self.take("admin option for"));
        let words = self.granted()?;
        if !admin && self.take("on") {
            let on = self.objects()?;
            return Ok(Access::Grant { on, granting: self.granting(revokes, &words, option)? });
        }
        if option || words.is_empty() {
            return Err(self.unexpected());
        }
        let members = self.grantees(revokes)?;
        let admin = admin || (!revokes && self.take("with admin option"));
        self.take_any(&["granted by current_user", "granted by current_role"]);
        self.refuse("a membership", &["granted by"], "Use SET ROLE to grant it in another role's name.")?;
        // Nothing depends on a membership.
        _ = revokes && self.cascade();
        let tag = if revokes { "REVOKE ROLE" } else { "GRANT ROLE" };
        Ok(Access::Membership { roles: words.into_iter().map(RoleName::Named).collect(), members, revokes, admin, tag })
    }

    /// The names of privileges or of roles, or none for ALL.
    fn granted(&mut self) -> Result<Vec<Word>> {
        let words =
            if self.take_any(&["all privileges", "all"]).is_some() { Vec::new() } else { self.list(Self::label)? };
        if *self.peek() == Token::LParen {
            return Err(Error::unsupported("a privilege on columns", "Grant SELECT on a view of them.").at(self.span()));
        }
        Ok(words)
    }

    fn grantees(&mut self, revokes: bool) -> Result<Vec<RoleName>> {
        self.expect(if revokes { "from" } else { "to" })?;
        self.list(|reader| (reader.take("group"), reader.role_name()).1)
    }

    /// What follows the objects.
    fn granting(&mut self, revokes: bool, words: &[Word], option: bool) -> Result<Granting> {
        let (privileges, grantees) = (privileges(words)?, self.grantees(revokes)?);
        let option = option || (!revokes && self.take("with grant option"));
        let grantor = self.take("granted by").then(|| self.role_name()).transpose()?;
        Ok(Granting { revokes, privileges, grantees, option, grantor, cascade: revokes && self.cascade() })
    }

    /// Reads `words`, unless they are themselves the name of a relation.
    fn take_kind(&mut self, words: &str) -> bool {
        let next = self.peek_nth(words.split(' ').count());
        let is_name =
            matches!(next, Token::Word(_)) && !["to", "from"].iter().any(|it| self.at(&format!("{words} {it}")));
        is_name && self.take(words)
    }

    fn objects(&mut self) -> Result<Objects> {
        if self.take("all") {
            let class = self.class(&["tables", "functions", "routines"])?;
            self.expect("in schema")?;
            return Ok(Objects::AllIn(class, self.list(Self::word)?));
        }
        let start = self.span();
        let others =
            ["sequence", "procedure", "type", "domain", "language", "tablespace", "foreign", "parameter", "large"];
        if let Some(kind) = others.into_iter().find(|kind| self.take_kind(kind)) {
            let hint = if kind == "sequence" { NO_SEQUENCES } else { NO_SUCH_OBJECTS };
            return Err(Error::unsupported(format!("a privilege ON {}", kind.to_uppercase()), hint).at(start));
        }
        let kinds = ["function", "routine", "schema", "secret", "connector", "database"];
        Ok(match kinds.into_iter().find(|it| self.take_kind(it)) {
            Some("function" | "routine") => Objects::Functions(self.list(Self::function_name)?),
            Some("schema") => Objects::Schemas(self.list(Self::word)?),
            Some("secret") => Objects::Secrets(self.list(Self::name)?),
            Some("connector") => Objects::Connectors(self.list(Self::word)?),
            // Every name is that of the one database.
            Some(_) => self.list(Self::word).map(|_| Objects::Database)?,
            None => {
                let kind = KINDS.into_iter().find(|(words, _)| self.take_kind(words));
                Objects::Relations(kind.map_or(ObjectKind::Table, |(_, kind)| kind), self.list(Self::name)?)
            }
        })
    }

    /// One of `plurals`.
    fn class(&mut self, plurals: &[&str]) -> Result<Class> {
        self.refuse("a privilege on", &["sequences"], NO_SEQUENCES)?;
        self.refuse("a privilege on", &["procedures", "types"], NO_SUCH_OBJECTS)?;
        Ok(match self.take_any(plurals).ok_or_else(|| self.unexpected())? {
            "tables" => Class::Relation,
            "schemas" => Class::Schema,
            _ => Class::Function,
        })
    }

    pub fn default_privileges(&mut self) -> Result<Access> {
        let (mut makers, mut schemas) = (Vec::new(), Vec::new());
        loop {
            if makers.is_empty() && self.take_any(&["for role", "for user"]).is_some() {
                makers = self.list(Self::role_name)?;
            } else if schemas.is_empty() && self.take("in schema") {
                schemas = self.list(Self::word)?;
            } else {
                break;
            }
        }
        let revokes = self.take_any(&["grant", "revoke"]).ok_or_else(|| self.unexpected())? == "revoke";
        let (option, words) = (revokes && self.take("grant option for"), self.granted()?);
        self.expect("on")?;
        let class = self.class(&["tables", "functions", "routines", "schemas"])?;
        let granting = self.granting(revokes, &words, option)?;
        if granting.grantor.is_some() {
            return Err(Error::unsupported("GRANTED BY for default privileges", "Their grantor is the FOR ROLE."));
        }
        Ok(Access::DefaultPrivileges { makers, schemas, class, granting })
    }
}
