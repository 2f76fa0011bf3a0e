//! A subscription: a snapshot, then a cursor on a relation's history.
//!
//! Nothing is pushed to it or queued for it. It reads a little of the history when its client has room,
//! so one that stops reading costs nothing, until the history has moved on and it fails.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arrow::array::{ArrayRef, Int64Array, new_null_array};
use arrow::datatypes::SchemaRef;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::engine::{Engine, Uncommitted, now_us};
use super::prepared::{Planned, Work, subscription_columns};
use super::read::{Access, Reader, Source, Watch};
use super::registry::{Entry, Life};
use super::transaction::blocking;
use super::{Batch, Notice, Rows, RowsTag, Session, expiry};
use crate::catalog::{Definition, ObjectKind, RoleId};
use crate::data::{batch_of, schema_of};
use crate::error::{Error, Result, SqlState};
use crate::plan::Field;
use crate::relations::{Chunk, Delta};
use crate::sql::statement::{Emit, Subscribe, SubscribeTarget};
use crate::sql::{cannot_read, define};

const QUIET_PROGRESS: Duration = Duration::from_secs(1);
/// How much of the history a subscriber holds at a time.
const ROUND_PIECES: usize = 16;
/// A chunk with no more commits and rows than these is sent commit by commit, in batches that are shared.
const SHARED_COMMITS_MAX: usize = 16;
const SHARED_ROWS_MAX: usize = 8192;
const SHARED_KEPT: usize = 32;

/// The batches of a relation's last few positions, so that all its subscribers encode each only once.
#[derive(Default)]
pub struct Recent(Mutex<VecDeque<(BatchKey, Batch)>>);

/// A position, how many columns the relation had for the subscriber, and how many it is sent.
type BatchKey = (u64, usize, usize);

/// What `weir.subscriptions` shows.
pub struct Subscriber {
    pub entry: Entry,
    pub role: RoleId,
    pub started_us: i64,
    /// Everything up to here has been sent.
    pub position: AtomicU64,
    pub rows_sent: AtomicU64,
}

#[derive(Default)]
pub struct Subscribers {
    pub by_id: Mutex<BTreeMap<u64, Arc<Subscriber>>>,
    next_id: AtomicU64,
}

pub type Chunks = Box<dyn Iterator<Item = Result<Chunk>> + Send>;

struct Subscription {
    engine: Arc<Engine>,
    id: u64,
    shown: Arc<Subscriber>,
    definition: Arc<Definition>,
    schema: SchemaRef,
    temporary: Option<Uncommitted>,
    watch: Watch,

    /// It knows the relation without the rows that had been erased by this position.
    began: u64,
    /// Changes up to here have been taken from the history.
    after: u64,
    /// Up to here they are the snapshot, and are all shown at this position.
    snapshot_at: Option<u64>,
    up_to: u64,
    rows_left: u64,
    progress: Option<Instant>,
    /// The chunks being sent, and whether there were any.
    round: Option<(Chunks, bool)>,
    ready: VecDeque<Batch>,
    caught_up: bool,
}

impl Session {
    pub(super) async fn subscribe(
        &mut self,
        statement: &Subscribe,
        planned: &Planned,
        parameters: &[ArrayRef],
    ) -> Result<Rows> {
        let (mut snapshot, mut progress) = (None, false);
        for option in &statement.options {
            match option.name.text.as_str() {
                "snapshot" => snapshot = Some(option.flag()?),
                "progress" => progress = option.flag()?,
                other => {
                    let message = format!("unrecognized SUBSCRIBE option \"{other}\"");
                    return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
                        .with_hint("Its options are SNAPSHOT and PROGRESS.")
                        .at(option.name.span));
                }
            }
        }
        if statement.after.is_some() && snapshot == Some(true) {
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, "AFTER resumes without a snapshot")
                .with_hint("Leave SNAPSHOT out."));
        }
        if !self.transaction.explicit {
            self.commit().await?;
        }

        if let SubscribeTarget::Relation(name) = &statement.target {
            match planned.namespace.get(name)? {
                it if it.object_kind() == ObjectKind::Subscription => {
                    return self.subscribe_by_name(statement, it).await;
                }
                it if it.object_kind() == ObjectKind::Sink => return Err(cannot_read(it).at(name.span)),
                _ => {}
            }
        }
        let (definition, temporary) = match (&planned.work, &statement.target) {
            (Work::Query(_), _) if statement.after.is_some() => {
                return Err(Error::unsupported(
                    "AFTER on a query",
                    "Only a relation has a history. Make the query a materialized view.",
                ));
            }
            (Work::Query(bound), target) => {
                let emit =
                    if let SubscribeTarget::Query(continuous) = target { continuous.emit } else { Emit::Changes };
                let plan = bound.with_parameters(parameters)?;
                let namespace = &planned.namespace;
                let definition =
                    Arc::new(define::temporary(plan, &bound.columns, emit, namespace, self.engine.new_id())?);
                (definition.clone(), Some(self.build(definition, Life::Temporary, &namespace.catalog).await?))
            }
            (_, SubscribeTarget::Relation(name)) => (planned.namespace.get(name)?.clone(), None),
            _ => return Err(Error::internal("a query was not planned")),
        };
        let wants_snapshot = statement.after.is_none() && snapshot != Some(false) && statement.limit != Some(0);
        let has_contents = !definition.shape().indexes.is_empty();
        // A query that has been ended already knows why.
        let entry =
            temporary.as_ref().map_or_else(|| self.engine.registry.entry_of(&definition), |it| Ok(it.entry.clone()))?;
        let access = if wants_snapshot && has_contents { Access::Scan } else { Access::Nothing };
        let (position, mut sources) =
            self.pin_committed(&entry, &definition, access, statement.after.is_some()).await?;

        let up_to = statement.up_to.unwrap_or(u64::MAX);
        let (mut after, mut round) = (statement.after.unwrap_or(position), None);
        let began = self.beginning(&entry, statement.after.unwrap_or(position.min(up_to)), statement.after);
        if let Some(resumed) = statement.after {
            if resumed > position.max(self.engine.head.position()) {
                let message = format!("position {resumed} is in the future: the newest is {position}");
                return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
            }
            self.engine.backups.check_resumable(resumed)?;
            expiry::check_resumable(&entry, began, resumed)?;
        } else if wants_snapshot && has_contents {
            after = position.min(up_to);
            let (engine, entry, definition, source) =
                (self.engine.clone(), entry.clone(), definition.clone(), sources.remove(0));
            round = Some((
                blocking(move || contents_at(&engine, &entry, &definition, source, after..position)).await?,
                true,
            ));
        } else if wants_snapshot {
            after = entry.relation.history.seen_at(began).expired_through();
        }
        if temporary.is_some() {
            // Nobody will read its contents again.
            entry.relation.stores().iter().for_each(|store| store.expire(i64::MAX));
        }

        let columns = subscription_columns(definition.visible_columns());
        let Subscribers { by_id, next_id } = &self.engine.subscribers;
        let (id, shown) = (
            next_id.fetch_add(1, Relaxed) + 1,
            Subscriber {
                entry,
                role: planned.namespace.role,
                started_us: now_us(),
                position: after.into(),
                rows_sent: 0.into(),
            },
        );
        let subscription = Subscription {
            shown: by_id.lock().entry(id).or_insert(Arc::new(shown)).clone(),
            engine: self.engine.clone(),
            schema: schema_of(&columns),
            watch: Watch::new(Reader::Role(planned.namespace.role)),
            snapshot_at: wants_snapshot.then_some(position.min(up_to)),
            rows_left: statement.limit.unwrap_or(u64::MAX),
            progress: progress.then(|| Instant::now() - if wants_snapshot { Duration::ZERO } else { QUIET_PROGRESS }),
            ready: VecDeque::new(),
            caught_up: false,
            id,
            definition,
            temporary,
            began,
            after,
            up_to,
            round,
        };
        let batches =
            futures::stream::try_unfold(
                subscription,
                |mut it| async move { Ok(it.next().await?.map(|batch| (batch, it))) },
            );
        Ok(Rows { columns, batches: batches.boxed(), tag: RowsTag::Counted("SELECT") })
    }

    /// A stream can be read from any `position`, but once an erasure has been purged, only as it is without those rows.
    fn beginning(&self, Entry { definition, relation, .. }: &Entry, position: u64, resumed: Option<u64>) -> u64 {
        let purged = relation.history.purged_through();
        if definition.object_kind() != ObjectKind::Stream || purged <= position {
            return position;
        }
        if resumed.is_some_and(|after| after > 0) {
            let message = format!("rows were deleted from \"{}\" up to position {purged}", definition.name);
            let detail = "Any of them that were sent before will not be taken back.";
            self.notify(Notice::Warning(Error::new(SqlState::WARNING, message).with_detail(detail)));
        }
        purged
    }
}

/// The contents at `positions.start`, from a snapshot at `positions.end`. A large one goes to disk, as a
/// snapshot that is held keeps in memory all that changes meanwhile.
pub fn contents_at(
    engine: &Engine,
    entry: &Entry,
    definition: &Definition,
    source: Source,
    positions: std::ops::Range<u64>,
) -> Result<Chunks> {
    let shape = definition.shape();
    let mut contents = Delta::new(shape, positions.is_empty(), &engine.pool);
    source.scan(shape.stored_fields()).try_for_each(|changes| contents.push(changes?, shape))?;
    for chunk in entry.relation.history.follow(positions.start, positions.start, positions.end, shape)? {
        contents.push(chunk?.load_all(shape)?.negated(), shape)?;
    }
    Ok(Box::new(contents.finish()?.chunks().to_vec().into_iter().map(Ok)))
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.engine.subscribers.by_id.lock().remove(&self.id);
    }
}

impl Subscription {
    async fn next(&mut self) -> Result<Option<Batch>> {
        loop {
            if let Some(batch) = self.ready.pop_front() {
                return Ok(Some(batch));
            }
            if let Some((chunks, had_rows)) = &mut self.round {
                match chunks.next().transpose()? {
                    Some(chunk) => (*had_rows |= chunk.rows() > 0, self.send(chunk)?).0,
                    None => self.end_round()?,
                }
                continue;
            }
            if self.snapshot_at.is_none() && (self.after >= self.up_to || self.rows_left == 0) {
                return Ok(None);
            }
            // This is where a FETCH that has rows returns, and other connections get their turn.
            if std::mem::take(&mut self.caught_up) {
                tokio::task::yield_now().await;
            }
            if !self.start_round()? {
                self.wait().await?;
            }
        }
    }

    /// Takes the next stretch of the history, unless there is none yet.
    fn start_round(&mut self) -> Result<bool> {
        let relation = &self.shown.entry.relation;
        self.watch.refresh(&self.engine, &self.shown.entry);
        relation.check_open()?;
        let newest = self.engine.position_of(&self.shown.entry);
        self.check_columns()?;
        let mut end = self.snapshot_at.unwrap_or(newest.min(self.up_to));
        if let Some((error, since)) =
            self.watch.health.failure().filter(|(_, since)| self.snapshot_at.is_none() && *since <= self.up_to)
        {
            // What came before the failure is still sent.
            end = Some(end.min(since.saturating_sub(1))).filter(|end| *end > self.after).ok_or(error)?;
        }
        if end <= self.after && self.snapshot_at.is_none() {
            return Ok(false);
        }
        let (scan, until) =
            relation.history.follow(self.began, self.after, end, self.definition.shape())?.at_most(ROUND_PIECES);
        (self.round, self.after, self.caught_up) =
            (Some((Box::new(scan) as Chunks, false)), until, until == end && self.snapshot_at.is_none());
        Ok(true)
    }

    /// Rows that come after DROP COLUMN lack a value that it would have to send.
    fn check_columns(&self) -> Result<()> {
        let catalog = self.engine.catalog();
        let now = catalog.get(self.definition.id).into_iter().flat_map(|it| &it.columns);
        let Some((was, _)) = self.definition.columns.iter().zip(now).find(|(was, is)| is.dropped && !was.dropped)
        else {
            return Ok(());
        };
        let message = format!("column \"{}\" of \"{}\" was dropped", was.column.name, self.definition.name);
        Err(Error::new(SqlState::UNDEFINED_COLUMN, message)
            .with_hint("Subscribe again, with AFTER to go on from here."))
    }

    fn end_round(&mut self) -> Result<()> {
        let had_rows = self.round.take().is_some_and(|(_, had_rows)| had_rows);
        if self.snapshot_at.is_some_and(|position| self.after < position) {
            return Ok(());
        }
        let was_snapshot = self.snapshot_at.take().is_some();
        if was_snapshot && self.rows_left == 0 {
            self.up_to = self.after;
        }
        self.after = self.after.min(self.up_to.max(self.shown.position.load(Relaxed)));
        self.shown.position.store(self.after, Relaxed);
        if let Some(view) = &mut self.temporary {
            view.hold = None;
            view.entry.relation.history.expire_through(self.after);
        }
        let is_due =
            |last: Instant| had_rows || was_snapshot || self.after >= self.up_to || last.elapsed() >= QUIET_PROGRESS;
        if self.progress.is_some_and(is_due) { self.send_progress() } else { Ok(()) }
    }

    async fn wait(&mut self) -> Result<()> {
        // An UP TO is reached by a commit to any relation.
        let lanes = &self.engine.lanes;
        let track =
            if self.definition.materialized().is_some() { lanes.of(&self.shown.entry) } else { &lanes.priority };
        let mut published = track.publisher.progress.subscribe();
        let (after, has_end) = (self.after, self.up_to < u64::MAX);
        let quiet_at = self.progress.map(|last| last + QUIET_PROGRESS);
        let was_quiet = tokio::select! {
            biased;
            outcome = self.watch.changed() => outcome.map(|()| false)?,
            _ = published.wait_for(|position| *position > after), if has_end => false,
            () = async { tokio::time::sleep_until(quiet_at.unwrap_or_else(Instant::now)).await }, if quiet_at.is_some() => true,
        };
        // If other relations have moved the position on, a round says so.
        if was_quiet && !self.start_round()? { self.send_progress() } else { Ok(()) }
    }

    fn send_progress(&mut self) -> Result<()> {
        let numbers = [self.after as i64, 0].map(|number| Arc::new(Int64Array::from(vec![number])) as ArrayRef);
        let nulls = self.schema.fields()[2..].iter().map(|field| new_null_array(field.data_type(), 1));
        self.ready.push_back(batch_of(&self.schema, numbers.into_iter().chain(nulls).collect(), 1)?.into());
        self.progress = Some(Instant::now());
        Ok(())
    }

    fn send(&mut self, chunk: Chunk) -> Result<()> {
        let shape = self.definition.shape().clone();
        // LIMIT finishes the position that it ends in.
        for commit in chunk.commits.iter() {
            let position = self.snapshot_at.unwrap_or(commit.position);
            if self.rows_left > 0 && commit.rows as u64 >= self.rows_left {
                self.up_to = self.up_to.min(position);
            }
            self.rows_left = self.rows_left.saturating_sub(commit.rows as u64);
        }
        let (Some(mut chunk), _) = chunk.split(self.up_to, &shape)? else { return Ok(()) };
        self.shown.rows_sent.fetch_add(chunk.rows() as u64, Relaxed);

        let is_small = chunk.in_memory().is_some()
            && chunk.is_whole()
            && chunk.commits.len() <= SHARED_COMMITS_MAX
            && chunk.rows() <= SHARED_ROWS_MAX;
        // Readers differ on what a position had before an erasure.
        let relation = &self.shown.entry.relation;
        if !is_small
            || self.snapshot_at.is_some()
            || relation.subscribers() < 2
            || chunk.first().position <= relation.history.erased_at()
        {
            return self.batch(&chunk).map(|rows| self.ready.extend((rows.num_rows() > 0).then(|| rows.into())));
        }
        loop {
            let position = chunk.first().position;
            let (Some(commit), rest) = chunk.split(position, &shape)? else { return Ok(()) };
            if commit.rows() > 0 {
                let mut recent = self.shown.entry.activity.recent.0.lock();
                let key = (position, shape.width(), self.schema.fields().len());
                let known = recent.iter().rfind(|(known, _)| *known == key).map(|(_, batch)| batch.clone());
                if known.is_none() {
                    let excess = (recent.len() + 1).saturating_sub(SHARED_KEPT);
                    recent.drain(..excess);
                    recent.push_back((key, Batch::shared(self.batch(&commit)?)));
                }
                self.ready.extend(known.or_else(|| recent.back().map(|(_, batch)| batch.clone())));
            }
            let Some(rest) = rest else { return Ok(()) };
            chunk = rest;
        }
    }

    fn batch(&self, chunk: &Chunk) -> Result<arrow::array::RecordBatch> {
        let fields = [Field::Position].into_iter().chain(self.definition.visible().into_iter().map(Field::Stored));
        let changes = chunk.load(self.definition.shape(), &Vec::from_iter(fields))?;
        let mut columns = changes.rows.columns().to_vec();
        if let Some(position) = self.snapshot_at {
            columns[0] = Arc::new(Int64Array::from_value(position as i64, changes.len()));
        }
        columns.insert(1, Arc::new(changes.weight_array()));
        batch_of(&self.schema, columns, changes.len())
    }
}
