//! What a client can ask for: parsed, but not yet checked against the catalog.
//!
//! Names are folded as PostgreSQL folds them. A clause that has no field here was refused by the parser.

use arrow::array::AsArray;
use datafusion::sql::sqlparser::ast::{Expr, Query, SelectItem, TableWithJoins};
use datafusion::sql::sqlparser::tokenizer::Span;

use super::access::{Access, RoleName};
use crate::catalog::Identity;
pub use crate::catalog::ObjectKind;
use crate::data::{SqlType, Zone, parse_value};
use crate::error::Result;

#[derive(Clone, Debug)]
#[rustfmt::skip]
pub enum Statement {
    /// An ordinary query. One with EMIT is a [`Statement::Subscribe`].
    Select(Box<Query>),
    Subscribe(Subscribe),
    Explain {
        target: ExplainTarget,
        analyze: bool,
    },
    Replan(Name),
    Repair(Name),
    Insert(Box<Insert>),
    Update(Box<Update>),
    Delete(Box<Delete>),
    Truncate { names: Vec<Name>, restarts: bool },
    CopyFrom { relation: Name, columns: Vec<Word>, options: Vec<Setting> },
    /// `rows` is a `Select` or a `Subscribe`; `COPY name (a, b) TO` is parsed as a `Select`.
    CopyTo { rows: Box<Statement>, options: Vec<Setting> },

    CreateSchema { name: Word, if_not_exists: bool, owner: Option<RoleName> },
    DropSchema { names: Vec<Word>, if_exists: bool, cascade: bool },
    CreateRelation(CreateRelation),
    CreateView(CreateView),
    CreateConsumer(CreateConsumer),
    Drop { kind: ObjectKind, names: Vec<Name>, if_exists: bool, cascade: bool },
    /// Only SET and RESET take several names.
    Alter { kind: ObjectKind, names: Vec<Name>, if_exists: bool, actions: Vec<AlterAction> },
    CreateIndex(CreateIndex),
    DropIndex { names: Vec<Name>, if_exists: bool },
    AdvanceWatermark { stream: Name, to: Box<Expr> },
    ShowObjects(Listing),
    ShowCreate { kind: ObjectKind, name: Name },
    CreateFunction(CreateFunction),
    DropFunction { names: Vec<FunctionName>, if_exists: bool, cascade: bool },
    ShowCreateFunction(FunctionName),
    Access(Box<Access>),
    ShowPrivileges,
    ShowCreateAll,

    /// No `read_only` means the session's default.
    Begin { read_only: Option<bool> },
    Commit,
    Rollback,
    Savepoint(Word),
    Release(Word),
    RollbackTo(Word),
    /// `rows` is a `Select` or a `Subscribe`.
    Declare { cursor: Word, rows: Box<Statement>, hold: bool },
    /// No `count` means ALL. One that `skips` its rows is a MOVE.
    Fetch { cursor: Word, count: Option<u64>, options: Vec<Setting>, skips: bool },
    /// No `cursor` means ALL.
    Close { cursor: Option<Word> },
    Acknowledge { subscription: Name, up_to: Option<u64> },

    /// No `value` means DEFAULT, as in RESET.
    Set { name: Word, value: Option<String>, local: bool, tag: &'static str },
    ResetAll,
    /// No name means ALL.
    Show(Option<Word>),
    /// No name means ALL.
    Deallocate(Option<Word>),
    DiscardAll,

    WaitFor(Vec<Name>),
    Checkpoint,
    Backup(BackupStep),
    /// FLUSH, VACUUM or ANALYZE, which have nothing to do, with its command tag.
    NoWork(&'static str),
}

/// What `weir backup` asks of a server.
#[derive(Clone, Debug)]
pub enum BackupStep {
    Start,
    /// At a `rate` in bytes a second, unless that is 0.
    Read {
        file: String,
        bytes: std::ops::Range<u64>,
        rate: u64,
    },
}

/// An identifier, and where it stands.
#[derive(Clone, Debug)]
pub struct Word {
    pub text: String,
    pub span: Span,
}

/// A relation's name.
#[derive(Clone, Debug)]
pub struct Name {
    pub schema: Option<String>,
    pub name: String,
    pub span: Span,
}

/// One entry of an option list. A bare name has no value; a list of columns is `columns`.
#[derive(Clone, Debug)]
pub struct Setting {
    pub name: Word,
    pub value: Option<String>,
    pub columns: Vec<String>,
    /// `SECRET name`, which only a connector's options can be.
    pub secret: Option<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Streams,
    Sources,
    Tables,
    Views,
    MaterializedViews,
    Sinks,
    Subscriptions,
    Functions,
    Secrets,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emit {
    #[default]
    Changes,
    OnWindowClose,
    /// Changes, held back to a pace in microseconds.
    Every(i64),
}

/// A query to maintain.
#[derive(Clone, Debug)]
pub struct Continuous {
    pub query: Box<Query>,
    pub emit: Emit,
}

#[derive(Clone, Debug)]
pub struct Subscribe {
    pub target: SubscribeTarget,
    pub options: Vec<Setting>,
    pub after: Option<u64>,
    pub up_to: Option<u64>,
    /// Also the LIMIT that follows a continuous SELECT's EMIT clause.
    pub limit: Option<u64>,
}

#[derive(Clone, Debug)]
pub enum SubscribeTarget {
    Relation(Name),
    Query(Continuous),
}

#[derive(Clone, Debug)]
pub enum ExplainTarget {
    /// `EXPLAIN [MATERIALIZED VIEW] name`.
    View(Name),
    /// A SELECT with EMIT, or the query of a SUBSCRIBE or a CREATE MATERIALIZED VIEW.
    Continuous(Continuous),
    Select(Box<Query>),
    /// An UPDATE or a DELETE, for how it finds its rows.
    Write(Box<Statement>),
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub relation: Name,
    pub alias: Option<Word>,
    pub columns: Vec<Word>,
    /// OVERRIDING SYSTEM VALUE.
    pub overrides_identity: bool,
    pub source: InsertSource,
    pub on_conflict: Option<OnConflict>,
    pub returning: Vec<SelectItem>,
}

#[derive(Clone, Debug)]
pub enum InsertSource {
    /// A missing expression is DEFAULT, and DEFAULT VALUES is one empty row. The literals are more rows.
    Values(Vec<Vec<Option<Expr>>>, super::parser::Literals),
    Select(Box<Query>),
}

#[derive(Clone, Debug)]
pub struct OnConflict {
    pub target: ConflictTarget,
    /// None means DO NOTHING.
    pub update: Option<ConflictUpdate>,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ConflictTarget {
    /// Only with DO NOTHING.
    Any,
    Columns(Vec<Word>),
    Constraint(Word),
}

#[derive(Clone, Debug)]
pub struct ConflictUpdate {
    pub assignments: Vec<Assignment>,
    pub condition: Option<Expr>,
}

/// No two of a statement's assignments name the same column.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub column: Word,
    /// None means DEFAULT.
    pub value: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct Update {
    pub relation: Name,
    pub alias: Option<Word>,
    pub assignments: Vec<Assignment>,
    pub from: Vec<TableWithJoins>,
    pub condition: Option<Expr>,
    pub returning: Vec<SelectItem>,
}

#[derive(Clone, Debug)]
pub struct Delete {
    pub relation: Name,
    pub alias: Option<Word>,
    pub using: Vec<TableWithJoins>,
    pub condition: Option<Expr>,
    pub returning: Vec<SelectItem>,
}

#[derive(Clone, Debug)]
pub struct CreateRelation {
    /// A stream, which has no keys, or a table, which has no watermark.
    pub kind: ObjectKind,
    pub name: Name,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    /// Those written on a column too, in the order of the text.
    pub constraints: Vec<Constraint>,
    /// `WATERMARK FOR column AS expression`.
    pub watermark: Option<(Word, Box<Expr>)>,
    pub options: Vec<Setting>,
}

#[derive(Clone, Debug)]
pub struct Constraint {
    pub name: Option<Word>,
    pub span: Span,
    pub rule: Rule,
}

#[derive(Clone, Debug)]
pub enum Rule {
    PrimaryKey(Vec<Word>),
    Unique(Vec<Word>),
    /// `column` is the one that it was written on.
    Check {
        condition: Box<Expr>,
        column: Option<String>,
    },
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub name: Word,
    pub sql_type: SqlType,
    /// The `p` of `timestamp(p)`, if it is under 6.
    pub precision: Option<u8>,
    pub not_null: bool,
    pub default: Option<Expr>,
    pub generated: Option<Expr>,
    pub sequence: Option<SequenceOptions>,
}

#[derive(Clone, Debug, Default)]
pub struct SequenceOptions {
    /// None for a serial.
    pub identity: Option<Identity>,
    pub start: Option<i64>,
    pub increment: Option<i64>,
    pub min: Option<i64>,
    pub max: Option<i64>,
}

#[derive(Clone, Debug)]
pub struct CreateIndex {
    pub name: Option<Word>,
    pub if_not_exists: bool,
    pub unique: bool,
    pub concurrently: bool,
    pub relation: Name,
    pub columns: Vec<Word>,
    /// As [`crate::catalog::Index`] has them.
    pub orders: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub materialized: bool,
    pub or_replace: bool,
    pub name: Name,
    pub if_not_exists: bool,
    pub columns: Vec<Word>,
    pub options: Vec<Setting>,
    pub body: Continuous,
    /// The query as it was typed, without its EMIT clause.
    pub query_text: String,
}

#[derive(Clone, Debug)]
pub struct CreateConsumer {
    /// A sink or a subscription.
    pub kind: ObjectKind,
    /// If one is named in place of a query, which then selects all of it.
    pub relation: Option<Name>,
    pub view: CreateView,
}

#[derive(Clone, Debug)]
pub struct CreateFunction {
    pub or_replace: bool,
    pub name: Name,
    pub signature: crate::catalog::Signature,
    pub result: SqlType,
    /// One query.
    pub body: String,
}

/// The parameters' types can be left out if there is one function of the name.
#[derive(Clone, Debug)]
pub struct FunctionName {
    pub name: Name,
    pub types: Option<Vec<SqlType>>,
}

#[derive(Clone, Debug)]
pub enum AlterAction {
    Set(Vec<Setting>),
    Reset(Vec<Word>),
    Rename(Word),
    RenameColumn {
        from: Word,
        to: Word,
    },
    /// Only to a stream or a table, and never a generated one.
    AddColumn {
        column: Box<ColumnDefinition>,
        if_not_exists: bool,
        /// Those that were written on it.
        keys: Vec<Constraint>,
    },
    /// A primary key or a unique constraint.
    AddKey(Constraint),
    DropColumn(Dropping),
    DropConstraint(Dropping),
    /// Of a serial or an identity column. No value means the one that it started with.
    Restart {
        column: Word,
        value: Option<i64>,
    },
}

#[derive(Clone, Debug)]
pub struct Dropping {
    pub name: Word,
    pub if_exists: bool,
    pub cascade: bool,
}

impl Statement {
    /// Whether a transaction that has failed still takes it.
    pub fn ends_failure(&self) -> bool {
        matches!(self, Self::Commit | Self::Rollback | Self::RollbackTo(_))
    }
}

impl Setting {
    /// Its value as a boolean, which is true if it has none.
    pub fn flag(&self) -> Result<bool> {
        let parsed = parse_value(self.value.as_deref().unwrap_or("true"), &SqlType::Boolean, Zone::UTC);
        Ok(parsed.map_err(|error| error.at(self.name.span))?.as_boolean().value(0))
    }
}
