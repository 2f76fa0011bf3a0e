//! What a client can ask for: parsed, but not yet checked against the catalog.
//!
//! Names are folded as PostgreSQL folds them. A clause that has no field here was refused by the parser.

use datafusion::sql::sqlparser::ast::{Expr, Query};
use datafusion::sql::sqlparser::tokenizer::Span;

use crate::data::SqlType;

#[derive(Clone, Debug)]
pub enum Statement {
    /// An ordinary query. One with EMIT is a [`Statement::Subscribe`].
    Select(Box<Query>),
    Subscribe(Subscribe),
    Explain(ExplainTarget),
    Insert(Insert),
    CopyFrom { stream: Name, columns: Vec<Word>, options: Vec<Setting> },
    /// `rows` is a `Select` or a `Subscribe`; `COPY name (a, b) TO` is parsed as a `Select`.
    CopyTo { rows: Box<Statement>, options: Vec<Setting> },

    CreateStream(CreateStream),
    CreateView(CreateView),
    Drop { kind: ObjectKind, names: Vec<Name>, if_exists: bool, cascade: bool },
    /// `ALTER … SET (…)`.
    Alter { kind: ObjectKind, name: Name, options: Vec<Setting> },
    AdvanceWatermark { stream: Name, to: Box<Expr> },
    ShowObjects(Listing),
    ShowCreate { kind: ObjectKind, name: Name },

    /// No `read_only` means the session's default.
    Begin { read_only: Option<bool> },
    Commit,
    Rollback,
    /// `rows` is a `Select` or a `Subscribe`.
    Declare { cursor: Word, rows: Box<Statement>, hold: bool },
    /// No `count` means ALL.
    Fetch { cursor: Word, count: Option<u64>, options: Vec<Setting> },
    /// No `cursor` means ALL.
    Close { cursor: Option<Word> },

    /// No `value` means DEFAULT, as in RESET.
    Set { name: Word, value: Option<String>, local: bool, tag: &'static str },
    ResetAll,
    /// No name means ALL.
    Show(Option<Word>),
    /// No name means ALL.
    Deallocate(Option<Word>),
    DiscardAll,

    Checkpoint,
    /// FLUSH, VACUUM or ANALYZE, which have nothing to do, with its command tag.
    NoWork(&'static str),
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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Stream,
    MaterializedView,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    Streams,
    Tables,
    Views,
    MaterializedViews,
    Sinks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Emit {
    #[default]
    Changes,
    OnWindowClose,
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
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub stream: Name,
    pub columns: Vec<Word>,
    pub source: InsertSource,
}

#[derive(Clone, Debug)]
pub enum InsertSource {
    /// A missing expression is DEFAULT, and DEFAULT VALUES is one empty row.
    Values(Vec<Vec<Option<Expr>>>),
    Select(Box<Query>),
}

#[derive(Clone, Debug)]
pub struct CreateStream {
    pub name: Name,
    pub if_not_exists: bool,
    pub columns: Vec<ColumnDefinition>,
    /// `WATERMARK FOR column AS expression`.
    pub watermark: Option<(Word, Box<Expr>)>,
    pub options: Vec<Setting>,
    /// The statement as it was typed.
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub name: Word,
    pub sql_type: SqlType,
    pub not_null: bool,
    pub default: Option<Expr>,
    pub generated: Option<Expr>,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: Name,
    pub if_not_exists: bool,
    pub columns: Vec<Word>,
    pub options: Vec<Setting>,
    pub body: Continuous,
    /// The statement as it was typed.
    pub text: String,
}
