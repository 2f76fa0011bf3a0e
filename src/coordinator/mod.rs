//! Runs statements: orders commits, serves reads and subscriptions, checkpoints and recovers.
//!
//! ```text
//! Session ─ Transaction ─ Sequencer ─ log ─ Engine::install ─ lane ─ Publisher
//!    │                                            │                      │
//!    └──────────── read, subscription ◄──── streams, tables ───────── views
//! ```
//!
//! * A connection's side: `session`, `script`, `prepared`, `transaction`, `savepoint`, then `write`, `table`, `keys`,
//!   `copy`, `ddl`, `alter`, `index`, `replace`, `erasure`, `function`, `query`, `explain`, `listing`, `subscription`, `cursor` and `system` for
//!   each kind of statement.
//! * Logins, and keeping a session to its rights: `access`.
//! * The path of a commit: `locks`, `sequencer`, `stamp`, `record`, `engine`, `publisher`.
//! * Reading at one position: `gate`, `read`, `provider`.
//! * The operators that run: a `flow` on each of the `lanes`, to which `backfill` adds views and which `tuner` keeps cheap.
//! * Sinks and named subscriptions: `consumers`.
//! * Latency targets: `monitor`, `shedding`, `trial`, `repair`, `difference`.
//! * Connectors: `sources`. In a cluster: `node` is all that the other nodes run, and `scaling` says how many are needed.
//! * Backups: `backup` serves them, and `offline` is for the commands that open no database.
//! * In the background: `checkpoint`, `debt`, `expiry`, `ticker`, `idle`. Start and stop: `database`.

mod access;
mod alter;
mod backfill;
mod backup;
mod checkpoint;
mod consumers;
mod copy;
mod cursor;
mod database;
mod ddl;
mod debt;
mod difference;
mod engine;
mod erasure;
mod expiry;
mod explain;
mod flow;
mod function;
mod gate;
mod idle;
mod index;
mod introspection;
mod keys;
mod lanes;
mod listing;
mod locks;
mod monitor;
mod node;
pub mod offline;
mod owed;
mod prepared;
mod provider;
mod publisher;
mod query;
mod read;
mod record;
mod registry;
mod repair;
mod replace;
mod response;
mod savepoint;
mod scaling;
mod script;
mod sequencer;
mod session;
mod settings;
mod shedding;
mod sources;
mod stamp;
mod subscription;
mod system;
mod table;
mod ticker;
mod transaction;
mod trial;
mod tuner;
mod write;

pub use self::access::{Challenge, Logins};
pub use self::copy::CopyIn;
pub use self::database::{Config, Database};
pub use self::node::{NodeConfig, serve_node};
pub use self::prepared::{Prepared, stale_plan};
pub use self::record::{Body as RecordBody, Record};
pub use self::response::{Batch, Notice, Response, Rows, RowsTag, TransactionStatus};
pub use self::script::Answer;
pub use self::session::Session;
pub use self::settings::Settings;
pub use self::sources::Ingest;
