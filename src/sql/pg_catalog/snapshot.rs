//! The catalog as one statement of one session sees it: which objects names mean, and how objects are written.

use std::sync::{Arc, OnceLock};

use super::directory::{Class, Directories, Directory, Index, Origin, Rule};
use super::procedures::{self, Procedure};
use super::{PG_CATALOG, types};
use crate::catalog::{Catalog, Rights, RoleId};
use crate::data::CatalogType::{self, RegClass, RegNamespace, RegProc, RegProcedure, RegRole};
use crate::error::{Error, Result, SqlState};
use crate::functions::catalog::{Aspect, Objects};
use crate::functions::identifier::{quoted, split_name};
use crate::functions::privileges::Asked;
use crate::plan::RelationId;
use crate::sql::show;

/// What the catalog does not hold: the session, and the sizes of relations.
pub trait Server: Send + Sync {
    fn directories(&self) -> &Directories;
    fn role(&self) -> RoleId;
    /// The name that the session knows `weir` by, if that is another.
    fn alias(&self, rights: &Rights) -> Option<&str>;
    fn database(&self) -> &str;
    fn search_path(&self) -> Vec<String>;
    fn settings(&self) -> Vec<Setting>;
    /// The name of each, and whether it outlives its transaction.
    fn cursors(&self) -> &[(String, bool)];
    fn stored_bytes(&self, id: RelationId) -> u64;
}

pub struct Setting {
    pub name: &'static str,
    pub value: String,
    pub description: &'static str,
    pub default: String,
    pub at_start: String,
    pub can_change: bool,
}

pub struct Snapshot {
    pub(super) catalog: Arc<Catalog>,
    pub(super) server: Box<dyn Server>,
    /// Most statements never ask for these.
    directory: OnceLock<Arc<Directory>>,
    search_path: OnceLock<Vec<String>>,
}

fn qualified(schema: &str, name: &str) -> String {
    format!("{}.{}", quoted(schema), quoted(name))
}

impl Snapshot {
    pub fn new(catalog: Arc<Catalog>, server: Box<dyn Server>) -> Self {
        Self { catalog, server, directory: OnceLock::new(), search_path: OnceLock::new() }
    }

    pub(super) fn directory(&self) -> &Directory {
        self.directory.get_or_init(|| self.server.directories().of(&self.catalog))
    }

    fn search_path(&self) -> &[String] {
        self.search_path.get_or_init(|| {
            let actor = self.actor();
            self.server.search_path().into_iter().filter(|schema| actor.uses_schema(schema)).collect()
        })
    }

    /// Where a name is looked for, in order. As for the binder, the server's own objects come last.
    fn searched(&self) -> impl Iterator<Item = &str> {
        let (path, is_defined) = (self.search_path().iter(), |schema: &&String| self.catalog.has_schema(schema));
        let own = path.clone().filter(move |schema| !is_defined(schema));
        path.filter(is_defined).chain(own).map(String::as_str).chain([PG_CATALOG])
    }

    /// The last part of a dotted name, and the schemas that it may be in.
    fn places(&self, name: &str) -> Result<(String, Vec<String>)> {
        let mut parts = split_name(name)?;
        let name = parts.pop().unwrap_or_default();
        Ok((name, parts.pop().map_or_else(|| self.searched().map(str::to_owned).collect(), |schema| vec![schema])))
    }

    fn is_found(&self, class: &Class) -> bool {
        let first = self.searched().find_map(|schema| self.directory().class_in(schema, &class.name));
        first.is_some_and(|first| first.schema == class.schema)
    }

    pub(super) fn procedure(&self, oid: i32) -> Option<&Procedure> {
        procedures::builtin(oid).or_else(|| self.directory().procedures.get(&oid))
    }

    /// The function of a name, which may be followed by the types of its parameters.
    fn procedure_named(&self, text: &str) -> Result<Option<i32>> {
        let (name, list) = text.strip_suffix(')').and_then(|it| it.split_once('(')).unzip();
        let (name, schemas) = self.places(name.unwrap_or(text))?;
        let wanted = list.map(|list| list.split_terminator(',').map(types::written).collect::<Option<Vec<_>>>());
        let all = procedures::builtins_named(&name).iter().chain(self.directory().procedures.values());
        let mut found = all.filter(|it| {
            let fits = wanted.as_ref().is_none_or(|types| types.as_ref() == Some(&it.parameters));
            it.name == name && fits && schemas.iter().any(|schema| schema == it.schema())
        });
        match (found.next(), found.next()) {
            (Some(_), Some(_)) => {
                Err(Error::new(SqlState::AMBIGUOUS_FUNCTION, format!("more than one function named \"{name}\"")))
            }
            (only, _) => Ok(only.map(|it| it.oid)),
        }
    }

    fn index_columns(index: &Index) -> Vec<String> {
        index.columns.iter().map(|column| quoted(&index.relation.1.columns[*column].column.name).into()).collect()
    }

    fn describe_index(&self, oid: i32, column: i32) -> Option<String> {
        let (index, name) = (self.directory().index(oid)?, &self.directory().classes.get(&oid)?.name);
        let (columns, relation) = (Self::index_columns(index), &index.relation.1);
        if column != 0 {
            return Some((1..).zip(columns).find(|(number, _)| *number == column).map(|it| it.1).unwrap_or_default());
        }
        let ordered = Vec::from_iter(columns.into_iter().zip(&index.orders).map(|(column, order)| column + order));
        let (unique, on) = (if index.is_unique { "UNIQUE " } else { "" }, qualified(&relation.schema, &relation.name));
        Some(format!("CREATE {unique}INDEX {} ON {on} USING btree ({})", quoted(name), ordered.join(", ")))
    }

    fn sequence_of(&self, relation: i32, column: &str) -> Option<String> {
        let classes = &self.directory().classes;
        let class = classes.get(&relation)?;
        let column = class.definition()?.columns.iter().position(|it| it.column.name == column)?;
        Some(qualified(&class.schema, &classes.get(class.sequences.get(&column)?)?.name))
    }

    fn describe_constraint(&self, oid: i32) -> Option<String> {
        let (class, constraint) = self.directory().constraint(oid)?;
        Some(match &constraint.rule {
            Rule::Check(_) if !self.sees(class.definition()?) => return None,
            Rule::Check(condition) => format!("CHECK ({condition})"),
            Rule::Key(index) => {
                let index = self.directory().index(*index)?;
                let kind = if index.is_primary { "PRIMARY KEY" } else { "UNIQUE" };
                format!("{kind} ({})", Self::index_columns(index).join(", "))
            }
        })
    }
}

impl Objects for Snapshot {
    fn oid_of(&self, kind: CatalogType, name: &str) -> Result<Option<i32>> {
        Ok(match kind {
            RegClass => {
                let (name, schemas) = self.places(name)?;
                schemas.iter().find_map(|schema| self.directory().class_in(schema, &name)).map(|class| class.oid)
            }
            RegProc | RegProcedure => self.procedure_named(name)?,
            RegNamespace => self.directory().schemas.get(&split_name(name)?.join(".")).copied(),
            RegRole => self.role_named(&split_name(name)?.join(".")),
            _ => types::written(name),
        })
    }

    fn name_of(&self, kind: CatalogType, oid: i32) -> Option<String> {
        let in_sight = |schema: &str, name: &str| match self.is_visible(kind, oid) {
            Some(true) => quoted(name).into_owned(),
            _ => qualified(schema, name),
        };
        match kind {
            RegClass => self.directory().classes.get(&oid).map(|class| in_sight(&class.schema, &class.name)),
            RegProc => self.procedure(oid).map(|it| in_sight(it.schema(), &it.name)),
            RegProcedure => self
                .procedure(oid)
                .map(|it| format!("{}({})", in_sight(it.schema(), &it.name), it.parameter_types().join(","))),
            RegNamespace => self.directory().schemas.iter().find(|it| *it.1 == oid).map(|it| quoted(it.0).into()),
            RegRole => Some(self.role_name(oid)).filter(|name| !name.is_empty()).map(|name| quoted(name).into()),
            _ => types::get(oid).map(|it| it.format(None)),
        }
    }

    fn is_visible(&self, kind: CatalogType, oid: i32) -> Option<bool> {
        match kind {
            RegClass => self.directory().classes.get(&oid).map(|class| self.is_found(class)),
            RegProc | RegProcedure => self.procedure(oid).map(|it| self.searched().any(|schema| schema == it.schema())),
            _ => self.name_of(kind, oid).map(|_| true),
        }
    }

    fn describe(&self, oid: i32, aspect: Aspect<'_>) -> Result<Option<String>> {
        let function = || self.procedure(oid).and_then(|it| it.definition.as_deref()).filter(|it| self.sees(it));
        Ok(match aspect {
            Aspect::Type(modifier) => types::get(oid).map(|it| it.format(modifier)),
            Aspect::ViewQuery => {
                let query = match self.directory().classes.get(&oid).map(|class| &class.origin) {
                    Some(Origin::Defined(view)) if self.sees(view) => show::query_text(view, &self.catalog)?,
                    Some(Origin::Builtin(view)) => view.query().map(str::to_owned),
                    _ => None,
                };
                query.map(|query| format!(" {query};"))
            }
            Aspect::Index(column) => self.describe_index(oid, column),
            Aspect::Constraint => self.describe_constraint(oid),
            Aspect::FunctionStatement => function().map(|it| show::create_statement(it, &self.catalog)).transpose()?,
            Aspect::FunctionParameters => self.procedure(oid).map(Procedure::parameter_list),
            Aspect::FunctionResult => self.procedure(oid).and_then(|it| Some(types::get(it.result)?.format(None))),
            Aspect::FunctionBody => function().map(|it| show::query_text(it, &self.catalog)).transpose()?.flatten(),
            Aspect::Sequence(column) => self.sequence_of(oid, column),
        })
    }

    fn holds(&self, role: Option<i32>, kind: Option<CatalogType>, oid: i32, asked: &[Asked]) -> Option<bool> {
        self.has_any(role.unwrap_or(self.server.role()), kind, oid, asked)
    }

    fn stored_bytes(&self, relation: Option<i32>) -> Option<i64> {
        let bytes = |class: &Class| class.definition().map_or(0, |it| self.server.stored_bytes(it.id) as i64);
        let classes = &self.directory().classes;
        relation.map_or_else(|| Some(classes.values().map(bytes).sum()), |oid| classes.get(&oid).map(bytes))
    }

    fn schemas(&self) -> Vec<&str> {
        let exists = |schema: &&str| self.directory().schemas.contains_key(*schema);
        self.search_path().iter().map(String::as_str).filter(exists).collect()
    }
}
