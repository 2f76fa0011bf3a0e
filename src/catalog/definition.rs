//! The definition of a relation. It is stored as JSON, so a field that is added needs a default.

use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow::array::new_null_array;
use serde::{Deserialize, Serialize};

use super::{DEFAULT_SCHEMA, Options, Sequence};
use crate::data::{Column, SqlType, Zone, display_time, parse_value, schema_of};
use crate::plan::{LATEST_US, Plan, RelationId, Scalar, ScalarOperation, Shedding, Watermark};
use crate::relations::{IndexShape, Shape};

#[derive(Debug, Serialize, Deserialize)]
pub struct Definition {
    pub id: RelationId,
    pub revision: u32,
    pub schema: String,
    pub name: String,
    pub columns: Vec<StoredColumn>,
    pub options: Options,
    pub kind: Kind,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Index>,
    /// It got a primary key or a NOT NULL that the rows in its history may break.
    #[serde(default)]
    pub is_tightened: bool,
    #[serde(skip)]
    shape: OnceLock<Arc<Shape>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredColumn {
    pub column: Column,
    /// The decimals that a time's seconds are rounded to as it is written.
    #[serde(default)]
    pub precision: Option<u8>,
    pub not_null: bool,
    pub default: Option<Expression>,
    /// Over the relation's other columns.
    pub generated: Option<Expression>,
    /// Whether it came by ADD COLUMN, and the text of the value that older rows have.
    pub added: bool,
    pub older_value: Option<String>,
    /// It takes the place of a default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<Sequence>,
    /// It keeps its place, so no row or plan has to change, but nothing shows it.
    #[serde(default)]
    pub dropped: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expression {
    pub text: String,
    pub scalar: Scalar,
    /// The one that the text was read in. Formats before 6 lack it.
    #[serde(default)]
    pub zone: Option<Zone>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Kind {
    Stream {
        event_time: Option<EventTime>,
        checks: Vec<Check>,
    },
    /// A primary key comes first.
    Table {
        keys: Vec<UniqueKey>,
        checks: Vec<Check>,
    },
    View(Query),
    Materialized(Materialized),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Stream,
    Table,
    View,
    MaterializedView,
    Function,
    Sink,
    Subscription,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct EventTime {
    pub column: usize,
    pub delay_us: i64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UniqueKey {
    pub name: String,
    pub columns: Vec<usize>,
    pub primary: bool,
    /// It is no constraint, and only enforces the unique index of its name.
    #[serde(default)]
    pub is_index: bool,
}

/// What CREATE INDEX makes, on a table or a materialized view.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    /// No relation has the same.
    pub id: u64,
    pub name: String,
    pub columns: Vec<usize>,
    /// What follows each column's name, such as ` DESC`. An index finds the same rows in either order.
    pub orders: Vec<String>,
    pub unique: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    pub condition: Expression,
}

/// A view's query, and what its names meant, so that renaming or widening an input does not change it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Query {
    pub text: String,
    pub zone: Zone,
    pub bindings: Vec<Binding>,
    /// If it is the body of a function.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub signature: Option<super::Signature>,
    /// If it is that of a sink or a named subscription.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consumer: Option<Arc<super::Consumer>>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub schema: Option<String>,
    pub name: String,
    pub relation: RelationId,
    pub columns: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Materialized {
    pub query: Query,
    pub on_close: bool,
    /// The pace of EMIT CHANGES EVERY.
    #[serde(default)]
    pub every_us: Option<i64>,
    /// What it was first run by. The optimizer may have changed that since.
    pub plan: Arc<Plan>,
    pub traits: Traits,
    /// It had another query before, so even if it only grows, its history is not its contents.
    #[serde(default)]
    pub is_replaced: bool,
    /// If its plan can skip rows. It may be told not to.
    #[serde(default)]
    pub shedding: Option<Arc<Shedding>>,
}

/// What the planner knows about a relation's changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Traits {
    pub append_only: bool,
    /// Sets of columns that no two rows share.
    pub keys: Vec<Vec<usize>>,
    /// By column.
    pub times: Vec<TimeTrait>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeTrait {
    pub watermark: Option<Watermark>,
    /// It is a window's start or end, so grouping by it is grouping by window.
    pub window_edge: bool,
}

impl StoredColumn {
    pub fn has_default(&self) -> bool {
        self.default.is_some() || self.sequence.is_some()
    }

    pub fn plain(column: Column) -> Self {
        Self {
            column,
            precision: None,
            not_null: false,
            default: None,
            generated: None,
            added: false,
            older_value: None,
            sequence: None,
            dropped: false,
        }
    }
}

impl Definition {
    pub fn new(
        id: RelationId,
        (schema, name): (String, String),
        columns: Vec<StoredColumn>,
        options: Options,
        kind: Kind,
    ) -> Self {
        Self {
            id,
            revision: 0,
            schema,
            name,
            columns,
            options,
            kind,
            indexes: Vec::new(),
            is_tightened: false,
            shape: OnceLock::new(),
        }
    }

    /// A copy to alter.
    pub fn revised(&self) -> Self {
        let name = (self.schema.clone(), self.name.clone());
        Self {
            revision: self.revision + 1,
            indexes: self.indexes.clone(),
            is_tightened: self.is_tightened,
            ..Self::new(self.id, name, self.columns.clone(), self.options.clone(), self.kind.clone())
        }
    }

    /// The same revision, before anyone has seen it, with a shape that is yet to be worked out.
    pub fn reshaped(self) -> Self {
        Self { shape: OnceLock::new(), ..self }
    }

    pub fn object_kind(&self) -> ObjectKind {
        match self.kind {
            _ if self.destination().is_some() => ObjectKind::Sink,
            _ if self.consumer().is_some() => ObjectKind::Subscription,
            Kind::Stream { .. } => ObjectKind::Stream,
            Kind::Table { .. } => ObjectKind::Table,
            Kind::View(Query { signature: Some(_), .. }) => ObjectKind::Function,
            Kind::View(_) => ObjectKind::View,
            Kind::Materialized(_) => ObjectKind::MaterializedView,
        }
    }

    /// With its schema, unless that is the default one.
    pub fn full_name(&self) -> String {
        if self.schema == DEFAULT_SCHEMA || self.schema.is_empty() {
            self.name.clone()
        } else {
            format!("{}.{}", self.schema, self.name)
        }
    }

    pub fn plain_columns(&self) -> Vec<Column> {
        self.columns.iter().map(|stored| stored.column.clone()).collect()
    }

    /// The numbers of the columns that have not been dropped.
    pub fn visible(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|column| !self.columns[*column].dropped).collect()
    }

    pub fn visible_columns(&self) -> Vec<Column> {
        self.columns.iter().filter(|stored| !stored.dropped).map(|stored| stored.column.clone()).collect()
    }

    pub fn has_dropped_columns(&self) -> bool {
        self.columns.iter().any(|stored| stored.dropped)
    }

    pub fn sequences(&self) -> impl Iterator<Item = &Sequence> {
        self.columns.iter().filter_map(|stored| stored.sequence.as_ref())
    }

    pub fn materialized(&self) -> Option<&Materialized> {
        if let Kind::Materialized(view) = &self.kind { Some(view) } else { None }
    }

    pub fn shedding(&self) -> Option<&Arc<Shedding>> {
        self.materialized()?.shedding.as_ref()
    }

    /// Whether it runs on the priority lane for its own sake.
    pub fn wants_priority(&self) -> bool {
        self.options.quality.target_us.is_some() || self.shedding().is_some()
    }

    pub fn keeps_plan(&self) -> bool {
        self.options.keeps_plan || self.shedding().is_some()
    }

    pub fn query(&self) -> Option<&Query> {
        match &self.kind {
            Kind::View(query) | Kind::Materialized(Materialized { query, .. }) => Some(query),
            _ => None,
        }
    }

    /// `retention = '0'`.
    pub fn logs_ranges(&self) -> bool {
        self.options.retention_us == Some(0)
    }

    pub fn event_time(&self) -> Option<EventTime> {
        if let Kind::Stream { event_time, .. } = self.kind { event_time } else { None }
    }

    /// A time, as the stream's event time column would show it.
    pub fn display_time(&self, time_us: i64, zone: Zone) -> String {
        if time_us == LATEST_US {
            return "the end of time".into();
        }
        let sql_type = self.event_time().map_or(&SqlType::TimestampTz, |it| &self.columns[it.column].column.sql_type);
        display_time(time_us, &sql_type.arrow(), zone)
    }

    pub fn keys(&self) -> &[UniqueKey] {
        if let Kind::Table { keys, .. } = &self.kind { keys } else { &[] }
    }

    /// The keys that are PRIMARY KEY or UNIQUE constraints.
    pub fn constraints(&self) -> impl Iterator<Item = &UniqueKey> {
        self.keys().iter().filter(|key| !key.is_index)
    }

    pub fn checks(&self) -> &[Check] {
        if let Kind::Stream { checks, .. } | Kind::Table { checks, .. } = &self.kind { checks } else { &[] }
    }

    /// The relations that its query names.
    pub fn reads(&self) -> impl Iterator<Item = RelationId> {
        self.query().into_iter().flat_map(|query| query.bindings.iter().map(|binding| binding.relation))
    }

    /// The relations that its plan scans, in which plain views have been expanded.
    pub fn scanned(&self) -> Vec<RelationId> {
        self.materialized().map(|view| view.plan.relations()).unwrap_or_default()
    }

    /// Conditions that none of its rows makes false.
    pub fn facts(&self) -> Vec<Scalar> {
        // A condition that was left out for a fact would leave its column unused, and so unchecked.
        if self.logs_ranges() {
            return Vec::new();
        }
        let is_null = |column| Scalar::Apply(ScalarOperation::IsNull, vec![Scalar::Column(column)]);
        let never_null = (0..self.columns.len()).filter(|column| self.columns[*column].not_null);
        let checks = self.checks().iter().flat_map(|check| check.condition.scalar.clone().conjuncts());
        let facts = never_null.map(|column| Scalar::Apply(ScalarOperation::Not, vec![is_null(column)])).chain(checks);
        facts.filter(Scalar::is_immutable).collect()
    }

    pub fn traits(&self) -> Traits {
        let mut times = vec![TimeTrait::default(); self.columns.len()];
        if let Some(EventTime { column, .. }) = self.event_time() {
            times[column].watermark = Some(Watermark::Stream(self.id));
        }
        let keys = self.keys().iter().filter(|key| key.primary).map(|key| key.columns.clone()).collect();
        match &self.kind {
            Kind::Materialized(view) => view.traits.clone(),
            kind => Traits { append_only: matches!(kind, Kind::Stream { .. }), keys, times },
        }
    }

    /// Which of its shape's indexes enforces `keys()[key]`.
    pub fn index_of_key(&self, key: usize) -> usize {
        key + usize::from(!self.keys()[0].primary)
    }

    pub fn shape(&self) -> &Arc<Shape> {
        self.shape.get_or_init(|| {
            let Traits { append_only, keys, times } = self.traits();
            let key = keys.into_iter().next();
            let time = key.iter().flatten().copied().find(|column| times[*column].window_edge);
            let is_replaced = self.materialized().is_some_and(|view| view.is_replaced);
            let stored = !matches!(self.kind, Kind::View(_))
                && !self.is_transient()
                && (!append_only || key.is_some() || is_replaced);
            let unique = self.keys().iter().filter(|key| !key.primary);
            let indexes = stored.then_some(IndexShape { key, time }).into_iter();
            let indexes = indexes.chain(unique.map(|key| IndexShape { key: Some(key.columns.clone()), time: None }));

            let older = |stored: &StoredColumn| match &stored.older_value {
                Some(text) => parse_value(text, &stored.column.sql_type, Zone::UTC).expect("we wrote the text"),
                None => new_null_array(&stored.column.sql_type.arrow(), 1),
            };
            Arc::new(Shape {
                schema: schema_of(self.columns.iter().map(|stored| &stored.column)),
                added: self.columns.iter().filter(|stored| stored.added).map(older).collect(),
                event_time: self.event_time().map(|event_time| event_time.column),
                indexes: indexes.collect(),
            })
        })
    }
}

impl fmt::Display for ObjectKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stream => "stream",
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Function => "function",
            Self::Sink => "sink",
            Self::Subscription => "subscription",
        })
    }
}
