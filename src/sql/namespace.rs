//! What names mean: a catalog as one session sees it.

use std::any::Any;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::logical_expr::{Expr, LogicalPlan, Projection, TableScan, TableSource};
use datafusion::sql::sqlparser::ast;
use parking_lot::Mutex;

use super::parser::parse_query;
use super::pg_catalog::{Builtin, INFORMATION_SCHEMA, PG_CATALOG};
use super::query::{self, Bound, HIDDEN, Relations};
use super::statement::Name;
use crate::catalog::{
    Binding, Catalog, Definition, Kind, Object, ObjectKind, Privileges, Query, RoleId, SYSTEM_SCHEMA, StoredColumn,
    SystemRelation, no_such_schema,
};
use crate::data::{ARRIVAL, SqlType, Zone, schema_of};
use crate::error::{Error, Result, SqlState};
use crate::plan::{self, RelationId};

/// Views may read a view twice each, so their number, and not only their depth, is limited.
const VIEW_EXPANSIONS_MAX: usize = 500;
const VIEW_DEPTH_MAX: usize = 32;
/// The hidden column of [`Scanned::with_ordinal`].
pub const ORDINAL: &str = "ordinal#";

#[derive(Clone)]
pub struct Namespace {
    pub catalog: Arc<Catalog>,
    pub search_path: Vec<String>,
    pub zone: Zone,
    /// The current one. Names lead only into schemas that it may use.
    pub role: RoleId,
    /// The relations and functions that the queries bound so far have named.
    pub(super) used: Arc<Mutex<BTreeSet<RelationId>>>,
}

/// What a table scan in a bound plan reads.
#[derive(Clone, Debug)]
pub enum Scanned {
    Stored(Arc<Definition>),
    System(SystemRelation),
    /// Of `pg_catalog` or `information_schema`.
    Builtin(&'static Builtin),
}

struct Source {
    schema: SchemaRef,
    scanned: Option<Scanned>,
    /// A plain view, which DataFusion puts in the scan's place.
    plan: Option<LogicalPlan>,
}

impl TableSource for Source {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn get_logical_plan(&self) -> Option<std::borrow::Cow<'_, LogicalPlan>> {
        self.plan.as_ref().map(std::borrow::Cow::Borrowed)
    }
}

impl Scanned {
    /// None for a scan of something else, such as a recursive query's own rows.
    pub fn of(scan: &TableScan) -> Option<&Self> {
        (&*scan.source as &dyn Any).downcast_ref::<Source>().filter(|source| source.plan.is_none())?.scanned.as_ref()
    }

    /// What each of the scan's columns is.
    pub fn fields(scan: &TableScan) -> Vec<plan::Field> {
        let field =
            |(index, field): (usize, &Arc<Field>)| match field.metadata().get(HIDDEN).map(|_| field.name().as_str()) {
                None => plan::Field::Stored(index),
                Some("_pos") => plan::Field::Position,
                Some("_time") => plan::Field::Time,
                Some(ARRIVAL) => plan::Field::Arrival,
                Some(ORDINAL) => plan::Field::Ordinal,
                Some(_) => plan::Field::Stored(index),
            };
        scan.source.schema().fields().iter().enumerate().map(field).collect()
    }

    /// If the scan is of a stream: the same with one more column, the order of arrival.
    pub fn with_arrival(scan: &TableScan) -> Option<Arc<dyn TableSource>> {
        let is_stream = |scanned: &&Self| matches!(scanned, Self::Stored(it) if it.object_kind() == ObjectKind::Stream);
        let scanned = Some(Self::of(scan).filter(is_stream)?.clone());
        let schema = with_hidden(&scan.source.schema(), [(ARRIVAL, SqlType::BigInt)]);
        Some(Arc::new(Source { schema, scanned, plan: None }))
    }

    /// A stream with one more column, each row's number within its commit.
    pub fn with_ordinal(stream: &dyn TableSource) -> Arc<dyn TableSource> {
        let scanned = (stream as &dyn Any).downcast_ref::<Source>().and_then(|it| it.scanned.clone());
        Arc::new(Source { schema: with_hidden(&stream.schema(), [(ORDINAL, SqlType::BigInt)]), scanned, plan: None })
    }
}

fn hidden(field: Field) -> Field {
    field.with_metadata([(HIDDEN.into(), String::new())].into())
}

fn with_hidden<const N: usize>(schema: &Schema, columns: [(&str, SqlType); N]) -> SchemaRef {
    let hidden = columns.map(|(name, sql_type)| Arc::new(hidden(Field::new(name, sql_type.arrow(), true))));
    Arc::new(Schema::new(schema.fields().iter().cloned().chain(hidden).collect::<Vec<_>>()))
}

impl Namespace {
    pub fn new(catalog: Arc<Catalog>, search_path: Vec<String>, zone: Zone, role: RoleId) -> Self {
        Self { catalog, search_path, zone, role, used: Arc::default() }
    }

    /// Where a name is looked for, in order, given the `schema` that it was written with.
    pub(super) fn searched<'a>(&'a self, schema: Option<&'a str>) -> impl Iterator<Item = &'a str> {
        let (path, actor) = (if schema.is_some() { &[][..] } else { &self.search_path[..] }, self.actor());
        schema.into_iter().chain(path.iter().map(String::as_str)).filter(move |schema| actor.uses_schema(schema))
    }

    pub fn find(&self, schema: Option<&str>, name: &str) -> Option<&Arc<Definition>> {
        self.searched(schema).find_map(|schema| self.catalog.find(schema, name).filter(|it| it.signature().is_none()))
    }

    fn missing(&self, schema: Option<&str>, name: &str) -> Error {
        let actor = self.actor();
        if let Some(Err(refusal)) = schema.filter(|it| self.catalog.has_schema(it)).map(|it| actor.check_schema(it)) {
            return refusal;
        }
        let written = schema.map_or_else(|| name.to_owned(), |schema| format!("{schema}.{name}"));
        let error = Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{written}\" does not exist"));
        let system = SystemRelation::ALL.iter().map(|(name, _)| format!("{SYSTEM_SCHEMA}.{name}"));
        let relations = self.catalog.definitions().filter(|it| it.signature().is_none() && actor.sees(&it.object()));
        let known: Vec<String> = relations.map(|it| it.full_name()).chain(system).collect();
        match known.iter().find(|known| known.ends_with(&format!(".{name}"))) {
            Some(elsewhere) => error.with_hint(format!("Did you mean \"{elsewhere}\"?")),
            None => error.suggesting(&written, known.iter().map(String::as_str)),
        }
    }

    /// A relation that has a definition, which a system relation does not.
    pub fn get(&self, name: &Name) -> Result<&Arc<Definition>> {
        let schema = name.schema.as_deref();
        self.find(schema, &name.name).ok_or_else(|| {
            let is_system = schema == Some(SYSTEM_SCHEMA) && system_relation(&name.name).is_some();
            let builtin = Builtin::find(schema.unwrap_or(PG_CATALOG), &name.name);
            match builtin.map(|it| it.schema).or(is_system.then_some(SYSTEM_SCHEMA)) {
                Some(schema) => {
                    let what = format!("this use of the system relation {schema}.{}", name.name);
                    Error::unsupported(what, "Read it with an ordinary SELECT.")
                }
                None => self.missing(schema, &name.name),
            }
            .at(name.span)
        })
    }

    pub fn get_kind(&self, kind: ObjectKind, name: &Name) -> Result<&Arc<Definition>> {
        let definition = self.get(name)?;
        match definition.object_kind() {
            found if found == kind => Ok(definition),
            found => Err(Error::new(SqlState::WRONG_OBJECT_TYPE, format!("\"{}\" is not a {kind}", name.name))
                .with_hint(format!("It is a {found}."))
                .at(name.span)),
        }
    }

    /// The same, of one that the role owns.
    pub fn get_owned(&self, kind: ObjectKind, name: &Name) -> Result<&Arc<Definition>> {
        self.get_kind(kind, name).and_then(|definition| self.check_owner(definition).map(|()| definition))
    }

    /// The schema and name under which a new relation goes, if the role may put one there.
    pub fn place(&self, name: &Name) -> Result<(String, String)> {
        let first_usable = || self.searched(None).find(|schema| self.catalog.has_schema(schema));
        match name.schema.as_deref().or_else(first_usable) {
            Some(schema) if self.catalog.has_schema(schema) => {
                let allowed = self.actor().check(&Object::Schema(schema.into()), Privileges::CREATE);
                allowed.map(|()| (schema.into(), name.name.clone()))
            }
            Some(schema) if [SYSTEM_SCHEMA, PG_CATALOG, INFORMATION_SCHEMA].contains(&schema) => Err(Error::new(
                SqlState::INSUFFICIENT_PRIVILEGE,
                format!("the schema \"{schema}\" is the server's own"),
            )),
            Some(schema) => Err(no_such_schema(schema)),
            None => Err(Error::new(SqlState::INVALID_SCHEMA_NAME, "no schema has been selected to create in")),
        }
        .map_err(|error| error.at(name.span))
    }

    pub fn resolver(&self) -> Resolver<'_> {
        Resolver { namespace: self, fixed: None, used: Mutex::default(), expansions: Arc::default(), depth: 0 }
    }

    /// A plain view's query, or None for a relation that is stored.
    pub fn expanded(&self, name: &Name) -> Result<Option<Bound>> {
        let definition = self.get(name)?;
        if definition.consumer().is_some() {
            return Ok(None);
        }
        let columns = definition.plain_columns();
        let source =
            self.resolver().source_of(definition, &columns.iter().map(|it| it.name.clone()).collect::<Vec<_>>())?;
        Ok(source.get_logical_plan().map(|plan| Bound { plan: plan.into_owned(), columns, parameters: Vec::new() }))
    }

    /// A view's query, with its names meaning what they did when it was made.
    pub fn bind_stored(&self, view: &Query) -> Result<Bound> {
        query::bind(
            &*parse_query(&view.text)?,
            &Resolver { fixed: Some(&view.bindings), ..self.resolver() },
            &[],
            view.zone,
        )
    }

    pub fn bind(&self, query: &ast::Query, parameters: &[Option<SqlType>]) -> Result<Bound> {
        query::bind(query, &self.resolver(), parameters, self.zone)
    }

    /// For rows that go straight to a client.
    pub fn bind_select(&self, query: &ast::Query, parameters: &[Option<SqlType>]) -> Result<Bound> {
        query::bind_select(query, &self.resolver(), parameters, self.zone)
    }
}

pub fn cannot_read(consumer: &Definition) -> Error {
    let (kind, name) = (consumer.object_kind(), &consumer.name);
    Error::new(SqlState::WRONG_OBJECT_TYPE, format!("cannot read {kind} \"{name}\""))
        .with_hint(format!("It keeps no rows. weir.{kind}s shows how far it is."))
}

fn system_relation(name: &str) -> Option<SystemRelation> {
    SystemRelation::ALL.iter().find(|(known, _)| *known == name).map(|(_, relation)| *relation)
}

/// A relation whose rows are those of `plan`, under these `names`.
fn view_source<'n>(
    plan: LogicalPlan,
    names: impl Iterator<Item = &'n String>,
    scanned: Option<Scanned>,
) -> Result<Arc<dyn TableSource>> {
    let outputs = plan.schema().columns().into_iter().zip(names).map(|(column, name)| Expr::Column(column).alias(name));
    let plan = LogicalPlan::Projection(Projection::try_new(outputs.collect(), Arc::new(plan))?);
    Ok(Arc::new(Source { schema: plan.schema().inner().clone(), scanned, plan: Some(plan) }))
}

fn builtin_source(builtin: &'static Builtin) -> Result<Arc<dyn TableSource>> {
    let scanned = Some(Scanned::Builtin(builtin));
    match builtin.view() {
        Some(view) => view_source(view.plan.clone(), view.columns.iter().map(|column| &column.name), scanned),
        None => Ok(Arc::new(Source { schema: schema_of(builtin.columns()), scanned, plan: None })),
    }
}

/// Resolves the names of one query, and notes what they meant.
pub struct Resolver<'a> {
    namespace: &'a Namespace,
    /// For the query of a plain view: what its names meant when it was made.
    fixed: Option<&'a [Binding]>,
    used: Mutex<Vec<Binding>>,
    expansions: Arc<AtomicUsize>,
    depth: usize,
}

impl Resolver<'_> {
    pub fn into_bindings(self) -> Vec<Binding> {
        self.used.into_inner()
    }

    fn note(&self, binding: Binding) {
        self.namespace.used.lock().extend(self.fixed.is_none().then_some(binding.relation));
        let mut used = self.used.lock();
        if !used.contains(&binding) {
            used.push(binding);
        }
    }

    /// `names` are those of its first columns; the rest are out of sight.
    fn source_of(&self, definition: &Arc<Definition>, names: &[String]) -> Result<Arc<dyn TableSource>> {
        // A view that is older than the drop of a column has it under its old name, and makes no use of it.
        let field = |(StoredColumn { column, dropped, .. }, name): (&StoredColumn, &String)| {
            let field = Field::new(name, column.sql_type.arrow(), true);
            if *dropped && *name == column.name { hidden(field) } else { field }
        };
        let mut schema = Arc::new(Schema::new(Vec::from_iter(definition.columns.iter().zip(names).map(field))));
        let view = match &definition.kind {
            Kind::View(view) => view,
            kind => {
                if matches!(kind, Kind::Stream { .. }) {
                    schema = with_hidden(&schema, [("_pos", SqlType::BigInt), ("_time", SqlType::TimestampTz)]);
                }
                return Ok(Arc::new(Source { schema, scanned: Some(Scanned::Stored(definition.clone())), plan: None }));
            }
        };

        if self.expansions.fetch_add(1, Relaxed) >= VIEW_EXPANSIONS_MAX || self.depth >= VIEW_DEPTH_MAX {
            let limits = format!("A query may expand {VIEW_EXPANSIONS_MAX} views, nested {VIEW_DEPTH_MAX} deep.");
            return Err(
                Error::new(SqlState::STATEMENT_TOO_COMPLEX, "the query reads too many views").with_detail(limits)
            );
        }
        let (fixed, expansions) = (Some(&view.bindings[..]), self.expansions.clone());
        let inner = Resolver { fixed, used: Mutex::default(), expansions, depth: self.depth + 1, ..*self };
        let plan = query::bind(&*parse_query(&view.text)?, &inner, &[], view.zone)?.plan;
        view_source(plan, names.iter(), Some(Scanned::Stored(definition.clone())))
    }
}

impl Relations for Resolver<'_> {
    fn functions(&self, schema: Option<&str>, name: &str) -> Vec<Arc<Definition>> {
        let Some(fixed) = self.fixed else {
            // One in a schema that the role may not use is refused once it is chosen.
            let written =
                |schema| self.namespace.catalog.functions(name).filter(|it| it.schema == schema).cloned().collect();
            return schema.map_or_else(|| self.namespace.functions(None, name), written);
        };
        let is_meant = |id| fixed.iter().any(|it| it.relation == id && it.schema.as_deref() == schema);
        self.namespace.catalog.functions(name).filter(|function| is_meant(function.id)).cloned().collect()
    }

    fn inside<'f>(&'f self, schema: Option<&str>, function: &'f Definition) -> Result<Box<dyn Relations + 'f>> {
        let (name, columns) = (function.name.clone(), vec![function.columns[0].column.name.clone()]);
        self.note(Binding { schema: schema.map(String::from), name, relation: function.id, columns });
        let fixed = function.query().map(|body| &body.bindings[..]);
        Ok(Box::new(Resolver { fixed, used: Mutex::default(), expansions: self.expansions.clone(), ..*self }))
    }

    fn declared_type(&self, source: &dyn TableSource, column: usize) -> Option<SqlType> {
        let Source { schema, scanned, .. } = (source as &dyn Any).downcast_ref()?;
        let definition = match scanned.as_ref()? {
            Scanned::Stored(definition) => definition,
            Scanned::Builtin(builtin) => return Some(builtin.columns()[column].sql_type.clone()),
            Scanned::System(_) => return None,
        };
        let is_stored = !schema.field(column).metadata().contains_key(HIDDEN);
        is_stored.then(|| definition.columns[column].column.sql_type.clone())
    }

    fn source(&self, schema: Option<&str>, name: &str) -> Result<Arc<dyn TableSource>> {
        let Namespace { catalog, search_path, .. } = self.namespace;
        let fixed = self.fixed.map(|fixed| fixed.iter().find(|it| it.schema.as_deref() == schema && it.name == name));
        let definition = match fixed {
            Some(binding) => binding.and_then(|binding| catalog.get(binding.relation)),
            None => self.namespace.find(schema, name),
        };
        let Some(definition) = definition else {
            let is_searched = |own: &str| match schema {
                Some(schema) => schema == own,
                None => own == PG_CATALOG || fixed.is_some() || search_path.iter().any(|schema| schema == own),
            };
            // A view's bindings would not tell weir.views from information_schema.views.
            let is_clear = schema.is_some() || system_relation(name).is_none();
            let mut builtins = [PG_CATALOG, INFORMATION_SCHEMA].into_iter().filter(|own| is_clear && is_searched(own));
            if let Some(builtin) = builtins.find_map(|own| Builtin::find(own, name)) {
                return builtin_source(builtin);
            }
            let system = system_relation(name).filter(|_| is_searched(SYSTEM_SCHEMA));
            let system = system.ok_or_else(|| self.namespace.missing(schema, name))?;
            return Ok(Arc::new(Source {
                schema: schema_of(&system.columns()),
                scanned: Some(Scanned::System(system)),
                plan: None,
            }));
        };
        if definition.consumer().is_some() {
            return Err(cannot_read(definition));
        }
        let binding = fixed.flatten().cloned().unwrap_or_else(|| Binding {
            schema: schema.map(String::from),
            name: name.to_owned(),
            relation: definition.id,
            columns: definition.columns.iter().map(|stored| stored.column.name.clone()).collect(),
        });
        let source = self.source_of(definition, &binding.columns);
        self.note(binding);
        source
    }
}
