//! Snapshots of several relations at one position.
//!
//! Streams and tables are at the newest position, and views may be behind it. A read of views waits for
//! the newest, and takes its streams as of whichever position it then gets. With tables too, it has to
//! be exactly the position at which the tables were seen: the gates guarantee that. In the same way the
//! exact lane's views are read at the position at which the priority lane's were.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::engine::{Engine, shutting_down};
use super::registry::Entry;
use crate::catalog::{Catalog, Definition, Object, ObjectKind, RoleId, in_order};
use crate::data::Changes;
use crate::error::{Error, Result, SqlState};
use crate::plan::{Field, RelationId};
use crate::relations::{Chunk, Contents, ContentsScan, FailedRow, History, HistoryScan, Relation, Shape, Sought, Tree};
use crate::sql::lookup::Search;

pub enum Access {
    Scan,
    /// It may give more rows than are sought. If it gives [`Source::Rows`], those have only these fields.
    Search(Search, Vec<Field>),
    /// Only the position matters, and whether the relation can be read.
    Nothing,
}

pub struct Wanted {
    definition: Arc<Definition>,
    entry: Entry,
    access: Access,
    /// A table's rows as a transaction that has written to it sees them, and a stream's uncommitted rows.
    pub own_indexes: Option<Vec<Contents>>,
    pub own_chunks: Vec<Chunk>,
    /// What the index that is searched lacks of `own_indexes`.
    pub own_tree: Option<Arc<Tree>>,
    pub health: Health,
}

/// A relation's rows at a position.
#[derive(Clone)]
pub enum Source {
    Rows(Changes),
    History {
        history: History,
        scan: HistoryScan,
        own: Vec<Chunk>,
        shape: Arc<Shape>,
    },
    Contents(ContentsScan),
    /// Whole rows, made as they are read.
    Generated(Arc<dyn Fn() -> ChangesIter + Send + Sync>),
    Nothing,
}

pub type ChangesIter = Box<dyn Iterator<Item = Result<Changes>> + Send>;

impl Source {
    /// The committed rows, if the relation is at `position`.
    pub fn of(relation: &Relation, shape: &Arc<Shape>, position: u64) -> Result<Self> {
        Ok(Self::with_own(relation, shape, position, (relation.indexes(shape)?, Vec::new())))
    }

    fn with_own(
        relation: &Relation,
        shape: &Arc<Shape>,
        position: u64,
        (indexes, own): (Vec<Contents>, Vec<Chunk>),
    ) -> Self {
        match indexes.first() {
            Some(contents) => Self::Contents(contents.scan(Vec::new())),
            None => {
                let (history, scan) = relation.history.rows_at(position, shape);
                Self::History { history, scan, own, shape: shape.clone() }
            }
        }
    }

    /// The same rows as chunks, which are not decoded yet.
    pub fn chunks(self) -> Box<dyn Iterator<Item = Result<Chunk>> + Send> {
        match self {
            Self::Contents(mut scan) => Box::new(std::iter::from_fn(move || scan.next_chunk().transpose())),
            Self::History { scan, own, .. } => Box::new(scan.chain(own.into_iter().map(Ok))),
            _ => Box::new([Err(Error::internal("these rows are not stored"))].into_iter()),
        }
    }

    pub fn scan(&self, fields: Vec<Field>) -> ChangesIter {
        match self.clone() {
            Self::Nothing => Box::new(std::iter::empty()),
            Self::Contents(scan) => Box::new(scan.with_fields(fields)),
            Self::History { scan, own, shape, .. } => {
                let (chunks, mut next, mut end) = (scan.chain(own.into_iter().map(Ok)), 0, (0, 0));
                Box::new(chunks.map(move |chunk| {
                    let mut chunk = chunk?.numbered(&mut next);
                    chunk.number_after(&mut end);
                    chunk.load(&shape, &fields)
                }))
            }
            Self::Rows(changes) => projected(Box::new([Ok(changes)].into_iter()), &fields),
            Self::Generated(generate) => projected(generate(), &fields),
        }
    }
}

fn projected(rows: ChangesIter, fields: &[Field]) -> ChangesIter {
    let columns: Vec<usize> = fields.iter().filter_map(|field| field.stored()).collect();
    Box::new(rows.map(move |changes| changes.and_then(|it| Ok(it.with_rows(it.rows.project(&columns)?)))))
}

/// A view and those that it reads, any of which can make it unreadable.
#[derive(Clone, Default)]
pub struct Health {
    /// Each with whether its failed rows count, which they do not once some view on the way skips them.
    pub views: Vec<(Arc<Definition>, Arc<Relation>, bool)>,
    /// Who is told of a failure. It gets values from a row only if it may read the view's inputs.
    told: Option<(Arc<Catalog>, RoleId)>,
    /// Why a sink is suspended.
    pub suspension: Option<Error>,
}

/// What may be said of a failed row to a role that may not read it. Most reasons quote a value.
pub fn discreet_reason(row: &FailedRow) -> &str {
    if row.state == SqlState::DIVISION_BY_ZERO { &row.reason } else { "an expression has failed" }
}

impl Health {
    pub fn of(engine: &Engine, catalog: &Arc<Catalog>, view: &Arc<Definition>, role: RoleId) -> Self {
        if view.materialized().is_none() {
            return Self::default();
        }
        let upstream = in_order(catalog.upstream(view).into_values().filter(|it| it.materialized().is_some()));
        let mut reached = vec![view.id];
        // So that a view comes after all that read it.
        let views = [view.clone()].into_iter().chain(upstream.into_iter().rev()).filter_map(|definition| {
            let counts = reached.contains(&definition.id) && !definition.options.skip_errors;
            reached.extend(if counts { definition.scanned() } else { Vec::new() });
            Some((definition.clone(), engine.registry.get(definition.id)?.relation, counts))
        });
        Self { views: views.collect(), told: Some((catalog.clone(), role)), suspension: None }
    }

    /// Why the view cannot be read, and since which position.
    pub fn failure(&self) -> Option<(Error, u64)> {
        if let Some(error) = &self.suspension {
            return Some((error.clone(), 0));
        }
        self.views.iter().find_map(|(definition, relation, counts)| {
            let (kind, name, status) = (definition.object_kind(), definition.full_name(), relation.status.lock());
            if let Some((state, reason)) = &status.broken {
                let message = format!("{kind} \"{name}\" is no longer maintained: {reason}");
                let hint = if definition.consumer().is_some() {
                    "Drop it and create it again."
                } else {
                    "Make it again with CREATE OR REPLACE."
                };
                return Some((Error::new(*state, message).with_hint(hint), 0));
            }
            let (row, position) = counts.then(|| status.failures.first())??;
            let (place, hint) = match definition.schema.is_empty() {
                true => ("a continuous query".into(), "Guard the expression with WHERE, CASE or TRY_CAST.".into()),
                false => (
                    format!("{kind} \"{name}\""),
                    format!(
                        "weir.errors lists such rows. Delete them, or ALTER {} {name} SET (on_error = 'skip').",
                        kind.to_string().to_uppercase()
                    ),
                ),
            };
            let message = match &self.told {
                Some((catalog, role)) if catalog.may_read_failures(*role, definition) => {
                    format!("{} in {place}, on the row {}", row.reason, row.data)
                }
                _ => format!("{} in {place}, on a row that you may not read", discreet_reason(&row)),
            };
            Some((Error::new(row.state, message).with_hint(hint), position))
        })
    }
}

/// Whose rights a history is followed with.
#[derive(Clone, Copy)]
pub enum Reader {
    /// A session's, whose permit ends what it may no longer read.
    Role(RoleId),
    /// Those of the sink's owner.
    Sink(RelationId),
}

/// What wakes a reader of a history: the relation, and the views that could fail it.
pub struct Watch {
    reader: Reader,
    /// For a sink, which a grant can set going again.
    bell: Option<watch::Receiver<()>>,
    /// The rest is as of this.
    catalog: Arc<Catalog>,
    pub health: Health,
    signals: Vec<watch::Receiver<Option<Error>>>,
}

impl Watch {
    pub fn new(reader: Reader) -> Self {
        Self { reader, bell: None, catalog: Arc::default(), health: Health::default(), signals: Vec::new() }
    }

    /// From here on, any change wakes [`Self::changed`].
    pub fn refresh(&mut self, engine: &Engine, entry: &Entry) {
        if let Reader::Sink(_) = self.reader {
            self.bell.get_or_insert_with(|| engine.warden.bell.subscribe()).mark_unchanged();
        }
        self.catch_up(engine, entry);
        self.signals.iter_mut().for_each(watch::Receiver::mark_unchanged);
    }

    /// Makes [`Self::health`] that of the newest catalog.
    pub fn catch_up(&mut self, engine: &Engine, Entry { definition, relation, .. }: &Entry) {
        let catalog = engine.catalog();
        if !Arc::ptr_eq(&catalog, &self.catalog) {
            let (role, sink) = match self.reader {
                Reader::Role(role) => (role, None),
                Reader::Sink(id) => (catalog.rights.owner(&Object::Defined(id)), catalog.get(id)),
            };
            let mut health = Health::of(engine, &catalog, catalog.get(relation.id).unwrap_or(definition), role);
            health.suspension = sink.and_then(|sink| catalog.suspension(sink));
            let upstream = health.views.iter().skip(1).map(|(_, upstream, _)| upstream.watch());
            self.signals = [relation.watch()].into_iter().chain(upstream).collect();
            (self.catalog, self.health) = (catalog, health);
            self.signals[0].mark_changed();
        }
    }

    pub async fn changed(&mut self) -> Result<()> {
        let changes = self.signals.iter_mut().map(|signal| Box::pin(signal.changed()));
        let changed = futures::future::select_all(changes);
        match &mut self.bell {
            Some(bell) => tokio::select! { changed = changed => changed.0, rung = bell.changed() => rung },
            None => changed.await.0,
        }
        .map_err(|_| shutting_down())
    }
}

impl Wanted {
    /// `definition` is the reader's own idea of the relation.
    pub fn new(entry: &Entry, definition: Arc<Definition>, access: Access) -> Self {
        let (own_indexes, own_chunks, own_tree, health) = Default::default();
        Self { definition, entry: entry.clone(), access, own_indexes, own_chunks, own_tree, health }
    }

    fn take(self, position: u64) -> Result<Source> {
        let Self { definition, entry: Entry { relation, .. }, access, own_indexes, own_chunks, own_tree, health } =
            self;
        relation.check_open()?;
        if definition.logs_ranges() {
            let what = format!("reading \"{}\", which has retention = '0',", definition.name);
            return Err(Error::unsupported(
                what,
                "It keeps no rows. Read a view of it, or add EMIT CHANGES to the query.",
            ));
        }
        health.failure().map_or(Ok(()), |(error, _)| Err(error))?;
        let shape = definition.shape();
        let trees_know_all = own_indexes.is_none() || own_tree.is_some();
        let indexes = own_indexes.map_or_else(|| relation.indexes(shape), Ok)?;
        let sought = match access {
            Access::Nothing => return Ok(Source::Nothing),
            Access::Search(Search::Keys(index, key), fields) => Sought::Few(indexes[index].lookup_each(key, &fields)?),
            // An index may have been dropped since the query was planned.
            Access::Search(Search::Spans(index, spans), fields)
                if trees_know_all && let Some(tree) = relation.tree(definition.indexes[index].id) =>
            {
                tree.seek((shape, indexes.first()), own_tree.as_deref(), spans, &fields)?
            }
            _ => Sought::Most,
        };
        Ok(match sought {
            Sought::Few(rows) => Source::Rows(rows),
            Sought::Many(seek) => Source::Generated(Arc::new(move || Box::new(seek.clone()))),
            Sought::Most => Source::with_own(&relation, shape, position, (indexes, own_chunks)),
        })
    }
}

/// What has been taken so far, and what is still wanted.
struct Reading {
    wanted: Vec<Result<Result<Source>, Box<Wanted>>>,
    reply: oneshot::Sender<(u64, Vec<Result<Source>>)>,
}

impl Reading {
    /// Says whether there were any.
    fn take(&mut self, position: u64, is_due: impl Fn(&Wanted) -> bool) -> bool {
        let mut has_taken = false;
        let mut take =
            |it: Box<Wanted>| if is_due(&it) { (has_taken = true, Ok(it.take(position))).1 } else { Err(it) };
        self.wanted = std::mem::take(&mut self.wanted).into_iter().map(|it| it.or_else(&mut take)).collect();
        has_taken
    }

    fn finish(self, position: u64) {
        let sources = self.wanted.into_iter().map(|it| it.unwrap_or_else(|it| it.take(position)));
        let _ = self.reply.send((position, sources.collect()));
    }
}

/// The position, and a source for each of `wanted`. It may miss the commits of the last `staleness`.
pub fn pin(engine: &Engine, wanted: Vec<Wanted>, staleness: Duration) -> oneshot::Receiver<(u64, Vec<Result<Source>>)> {
    let (reply, pinned) = oneshot::channel();
    let (has_tables, has_views) = (
        wanted.iter().any(|it| it.definition.object_kind() == ObjectKind::Table),
        wanted.iter().any(|it| it.definition.materialized().is_some()),
    );
    let unsound = engine.check_sound().err().filter(|_| has_tables);
    let [priority, exact] = engine.lanes.both().map(|track| track.publisher.clone());
    let head = engine.head.position();
    let [first, second] =
        [&priority, &exact].map(|it| if staleness.is_zero() { head } else { it.position_within(staleness) });

    // Tables are taken first, then each lane's views when they are ready, and streams with the last of those.
    let reading = Reading { wanted: wanted.into_iter().map(|it| Err(Box::new(it))).collect(), reply };
    let views = move |mut reading: Reading, position: Option<u64>| {
        priority.gate.at(position.unwrap_or(first), move |reached| {
            let has_urgent = reading.take(reached, |it| it.definition.materialized().is_some() && it.entry.is_urgent());
            if !reading.wanted.iter().any(|it| it.as_ref().is_err_and(|it| it.definition.materialized().is_some())) {
                return reading.finish(reached);
            }
            exact
                .gate
                .at(position.or(has_urgent.then_some(reached)).unwrap_or(second), |reached| reading.finish(reached));
        })
    };
    match (has_tables, has_views) {
        (false, false) => reading.finish(head),
        (false, true) => views(reading, None),
        (true, _) => engine.head.at(0, move |position| {
            let (mut reading, is_table) = (reading, |it: &Wanted| it.definition.object_kind() == ObjectKind::Table);
            match unsound {
                Some(error) => reading.wanted.fill_with(|| Ok(Err(error.clone()))),
                None => _ = reading.take(position, is_table),
            }
            if has_views { views(reading, Some(position)) } else { reading.finish(position) }
        }),
    }
    pinned
}
