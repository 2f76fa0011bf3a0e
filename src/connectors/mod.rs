//! Sources and sinks: how rows get in from other systems, and out to them.
//!
//! A connector only moves rows and says where it is. Order, durability, retries and status are the coordinator's. Those
//! that are built in use the same traits as one that a program adds to its [`Connectors`].

mod blackhole;
pub mod decoding;
mod encoding;
mod feed;
mod file;
mod generator;
#[cfg(feature = "kafka")]
mod kafka;
pub(crate) mod listener;
pub mod location;
pub mod paths;
mod piece;
mod postgres;
mod retry;
mod settings;
mod sink;
mod socket;
mod source;
mod webhook;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

pub use self::encoding::{Encoding, FileEncoder, Format};
pub use self::feed::{Feed, Guide, Member, Message};
pub use self::piece::{Action, Body, Decoded, Piece, Position, Rejected, Work};
pub(crate) use self::postgres::Address;
pub use self::retry::{Backoff, Failure};
pub use self::settings::{MASK, Secrets, Settings, takes_secret};
pub use self::sink::{DIFF_COLUMN, Sink, SinkContext, SinkMode, last_of_each_key, named_columns};
pub use self::source::{Abilities, Positions, Source, SourceContext};
use crate::error::{Error, Result, SqlState};

type SourceFactory = dyn Fn(&Settings, &SourceContext) -> Result<Arc<dyn Source>> + Send + Sync;
type SinkFactory = dyn Fn(&Settings, &SinkContext) -> Result<Box<dyn Sink>> + Send + Sync;

/// What `connector = '…'` may name.
#[derive(Clone)]
pub struct Connectors {
    sources: BTreeMap<String, Arc<SourceFactory>>,
    sinks: BTreeMap<String, Arc<SinkFactory>>,
}

impl Connectors {
    /// Those that are built in. `files` are the directories in which SQL may name files.
    pub fn new(files: Vec<PathBuf>) -> Self {
        let mut connectors = Self { sources: BTreeMap::new(), sinks: BTreeMap::new() };
        let roots = paths::Roots::new(files);
        connectors.add_pair("postgres", &roots, postgres::PostgresSource::new, postgres::PostgresSink::new);
        #[cfg(feature = "kafka")]
        connectors.add_pair("kafka", &roots, kafka::KafkaSource::new, kafka::KafkaSink::new);
        connectors.add_pair("file", &roots, file::FileSource::new, file::FileSink::new);
        connectors.add_source("generator", generator::Generator::new);
        connectors.add_sink("blackhole", |_, _| Ok(blackhole::Blackhole));
        connectors.add_sink("webhook", webhook::Webhook::new);
        connectors.add_source("socket", socket::Socket::new);
        connectors
    }

    /// A source and a sink that may read files.
    fn add_pair<In: Source, Out: Sink>(
        &mut self,
        name: &str,
        roots: &paths::Roots,
        source: fn(&Settings, &SourceContext, &paths::Roots) -> Result<In>,
        sink: fn(&Settings, &SinkContext, &paths::Roots) -> Result<Out>,
    ) {
        let (source_roots, sink_roots) = (roots.clone(), roots.clone());
        self.add_source(name, move |settings, context| source(settings, context, &source_roots));
        self.add_sink(name, move |settings, context| sink(settings, context, &sink_roots));
    }

    /// `factory` reads its options, and does no I/O. It is called at CREATE, and again at every start.
    pub fn add_source<S: Source>(
        &mut self,
        name: &str,
        factory: impl Fn(&Settings, &SourceContext) -> Result<S> + Send + Sync + 'static,
    ) {
        self.sources.insert(name.into(), Arc::new(move |settings, context| Ok(Arc::new(factory(settings, context)?))));
    }

    pub fn source(&self, settings: &Settings, context: &SourceContext) -> Result<Arc<dyn Source>> {
        let factory = named(&self.sources, "source", settings.connector())?;
        settings.read_by(|| factory(settings, context))
    }

    /// The same for a sink.
    pub fn add_sink<S: Sink>(
        &mut self,
        name: &str,
        factory: impl Fn(&Settings, &SinkContext) -> Result<S> + Send + Sync + 'static,
    ) {
        self.sinks.insert(name.into(), Arc::new(move |settings, context| Ok(Box::new(factory(settings, context)?))));
    }

    /// Refuses a name that is neither a source's nor a sink's.
    pub fn check_name(&self, name: &str) -> Result<()> {
        let names =
            std::collections::BTreeSet::from_iter(self.sources.keys().chain(self.sinks.keys()).map(String::as_str));
        let missing = Error::new(SqlState::UNDEFINED_OBJECT, format!("connector \"{name}\" does not exist"));
        if names.contains(name) { Ok(()) } else { Err(missing.suggesting(name, names)) }
    }

    pub fn sink(&self, settings: &Settings, context: &SinkContext) -> Result<Box<dyn Sink>> {
        let factory = named(&self.sinks, "sink", settings.connector())?;
        settings.read_by(|| factory(settings, context))
    }
}

impl Default for Connectors {
    fn default() -> Self {
        Self::new(Vec::new())
    }
}

impl fmt::Debug for Connectors {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connectors").field("sources", &self.sources.keys()).field("sinks", &self.sinks.keys()).finish()
    }
}

fn named<'a, T>(factories: &'a BTreeMap<String, T>, kind: &str, name: &str) -> Result<&'a T> {
    factories.get(name).ok_or_else(|| {
        let names = Vec::from_iter(factories.keys().map(String::as_str));
        Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{kind} connector \"{name}\" is not supported"))
            .with_hint(format!("The connectors for a {kind} are: {}.", names.join(", ")))
            .suggesting(name, names)
    })
}
