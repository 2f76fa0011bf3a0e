//! `pg_catalog` and `information_schema`: the catalog, in the form that PostgreSQL's clients ask for it.
//!
//! ```text
//! Catalog ─► Directory ─► Snapshot ─┬─ rows ─► the tables of tables.txt ─► the views of views.sql
//!            (OIDs)       (session) └─ Objects ─► format_type, pg_get_viewdef, casts to regclass …
//! ```
//!
//! These are ordinary relations to the binder and the executor. Nothing is stored: a scan builds the columns that it
//! uses, for the relations that its conditions allow. All that a statement reads comes from one [`Snapshot`].

mod attributes;
mod builtin;
mod directory;
mod procedures;
mod rights;
mod rows;
mod scan;
mod snapshot;
mod types;

pub use self::builtin::Builtin;
pub use self::directory::Directories;
pub use self::scan::provider;
pub use self::snapshot::{Server, Setting, Snapshot};

pub const PG_CATALOG: &str = "pg_catalog";
pub const INFORMATION_SCHEMA: &str = "information_schema";
