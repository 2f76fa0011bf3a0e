//! Weir is a SQL streaming database: streams and tables go in, and materialized views stay exact.
//!
//! Follow one `INSERT` to a subscriber, top to bottom. A module uses only those below it.
//!
//! | Module | Job |
//! |---|---|
//! | [`backup`] | takes, checks and restores backups, as a client of a server |
//! | [`wire`] | speaks the PostgreSQL protocol |
//! | [`console`] | the HTTP port: the web console, its API, metrics and health checks |
//! | [`ports`] | what both ports share: TLS, and bounds on connections |
//! | [`coordinator`] | runs statements: orders commits, serves reads and subscriptions, drives connectors, recovers |
//! | [`sql`] | turns text into statements, queries and plans |
//! | [`connectors`] | sources and sinks |
//! | [`optimizer`] | shares, drops and orders operators, by their rates |
//! | [`shedder`] | decides what views skip under overload, and remembers it |
//! | [`runtime`] | runs operators on all cores, on timely |
//! | [`operators`] | one incremental operator a file |
//! | [`catalog`] | what exists |
//! | [`relations`] | the rows and histories of streams, tables and views |
//! | [`state`] | keyed state, in memory and on disk |
//! | [`storage`] | the log, segments, the manifest and bookmarks |
//! | [`cluster`] | joins several processes, and runs a function on the one that has its data |
//! | [`plan`] | the operator graph as data |
//! | [`format`] | the formats of COPY and of sources |
//! | [`functions`] | PostgreSQL's functions, casts and aggregates |
//! | [`data`], [`error`] | types, values and change batches; errors with SQLSTATEs |

pub mod backup;
pub mod catalog;
pub mod cluster;
pub mod connectors;
pub mod console;
pub mod coordinator;
pub mod data;
pub mod error;
pub mod format;
pub mod functions;
pub mod operators;
pub mod optimizer;
pub mod plan;
pub mod ports;
pub mod relations;
pub mod runtime;
pub mod shedder;
pub mod sql;
pub mod state;
pub mod storage;
pub mod wire;
