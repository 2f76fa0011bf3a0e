//! Rows that are brought in one request, as by HTTP. They take a source's way, and are one commit.
//!
//! An idempotency key is in the log record of its rows, so it is known exactly when they are there.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use serde_json::value::RawValue;
use xxhash_rust::xxh3::xxh3_64;

use super::draft::Draft;
use super::panicked;
use super::prepare::Preparer;
use super::tap::context_of;
use crate::catalog::{Catalog, DEFAULT_SCHEMA, Definition, Need, Privileges, RoleId};
use crate::connectors::decoding::{decoded, decoder, lines_work};
use crate::connectors::{Failure, Piece, Settings, Work};
use crate::coordinator::Session;
use crate::coordinator::access::without_row;
use crate::coordinator::engine::{Engine, shutting_down};
use crate::data::BATCH_ROWS;
use crate::error::{Error, Result, SqlState};
use crate::format::Decoder;
use crate::relations::Delivery;
use crate::sql::target::Target;

const KEY_BYTES_MAX: usize = 255;
/// A body of this size goes straight to a segment.
const BULK_BYTES: usize = 4 << 20;

pub struct Ingest {
    /// `name` or `schema.name`, with no quotes.
    pub relation: String,
    /// Those of its format, and `on_error`.
    pub options: BTreeMap<String, String>,
    pub body: Bytes,
    pub idempotency_key: Option<String>,
}

impl Session {
    /// Commits the records of a body, apart from any transaction. Returns how many there were, and whether its idempotency
    /// key had done so already. Dropping the future does not stop it.
    pub async fn ingest(&mut self, request: Ingest) -> Result<(Delivery, bool)> {
        let (engine, catalog) = (self.engine.clone(), self.engine.catalog());
        let role = self.role(&catalog);
        let (definition, user) =
            (find(&catalog, role, &request.relation)?, self.settings.identity().user(&catalog, role));
        let is_blind = !catalog.may_read(role, definition.id);
        let delivered = self.engine.background.spawn(deliver(engine, definition, user, request));
        delivered.await.map_err(|_| shutting_down())?.map_err(|error| if is_blind { without_row(error) } else { error })
    }
}

async fn deliver(
    engine: Arc<Engine>,
    definition: Arc<Definition>,
    user: String,
    request: Ingest,
) -> Result<(Delivery, bool)> {
    let Ingest { options, body, idempotency_key: key, .. } = request;
    let (settings, context) = (Settings::new("http", options), context_of(&definition));
    let (decoder, skips) = settings.read_by(|| {
        let decoder = decoder(&settings, &context, Some("json"))?;
        decoder.require_lines()?;
        Ok((decoder, settings.choice("on_error", &[("fail", false), ("skip", true)])?.unwrap_or(false)))
    })?;

    let (checksum, turns) = (xxh3_64(&body), &engine.sources.deliveries);
    let _turn = match &key {
        Some(key) if key.is_empty() || key.len() > KEY_BYTES_MAX => {
            let message = format!("an idempotency key has from 1 to {KEY_BYTES_MAX} bytes");
            return Err(Error::new(SqlState::INVALID_PARAMETER_VALUE, message));
        }
        Some(key) => Some(turns[xxh3_64(key.as_bytes()) as usize % turns.len()].lock().await),
        None => None,
    };
    let relation = engine.registry.entry_of(&definition)?.relation;
    match key.as_deref().and_then(|key| relation.status.lock().intake.deliveries.get(key).copied()) {
        Some(earlier) if earlier.checksum == checksum => return Ok((earlier, true)),
        Some(_) => {
            return Err(Error::new(SqlState::DUPLICATE_OBJECT, "the idempotency key has been used for other rows")
                .with_hint("Give each request a key of its own, and repeat it only to retry that request."));
        }
        None => {}
    }

    let is_json = settings.text("format").is_none_or(|format| format.eq_ignore_ascii_case("json"));
    let is_bulk = body.len() >= BULK_BYTES;
    let works = tokio::task::spawn_blocking(move || cut(&decoder, body, is_json)).await.map_err(Error::internal)??;
    let mut preparer = Preparer::new(&definition, &vec![true; definition.columns.len()], context.zone)?;
    preparer.user = user;
    let preparer = Arc::new(preparer);
    let (mut draft, mut records) = (Draft::new(&engine, std::slice::from_ref(&preparer)), 0);
    let jobs = works.into_iter().map(|work| {
        let preparer = preparer.clone();
        async move { tokio::task::spawn_blocking(move || preparer.prepare(work, "", is_bulk)).await.map_err(panicked)? }
    });
    let mut jobs = futures::stream::iter(Vec::from_iter(jobs)).buffered(engine.lanes.threads());
    while let Some(prepared) = jobs.next().await.transpose().map_err(Failure::into_error)? {
        records += prepared.records as u64;
        let added = draft.add(Piece::new(""), prepared, !skips).await;
        added.map_err(Failure::into_error).inspect_err(|_| engine.count_rejected(&definition))?;
    }
    let advance = draft.advance(0);
    let delivery = Delivery { checksum, rows: records - advance.rows_rejected, rows_rejected: advance.rows_rejected };
    advance.delivery = key.map(|key| (key.into(), delivery));
    draft.commit().await.map(|()| (delivery, false))
}

fn find(catalog: &Catalog, role: RoleId, name: &str) -> Result<Arc<Definition>> {
    let qualified = || name.split_once('.').and_then(|(schema, name)| catalog.find(schema, name));
    let found = catalog.find(DEFAULT_SCHEMA, name).or_else(qualified).ok_or_else(|| {
        let names = Vec::from_iter(
            catalog.definitions().filter(|it| catalog.actor(role).sees(&it.object())).map(|it| it.full_name()),
        );
        Error::new(SqlState::UNDEFINED_TABLE, format!("relation \"{name}\" does not exist"))
            .suggesting(name, names.iter().map(String::as_str))
    })?;
    // A record replaces the row of a table that has its key.
    let replaces = if found.keys().iter().any(|key| key.primary) { Privileges::UPDATE } else { Privileges::empty() };
    catalog.check_needs(role, &[Need::to(Privileges::INSERT | replaces, found)])?;
    Target::check_relation(found).map(|()| found.clone())
}

/// Besides lines, JSON may be one object or one array of them, laid out in any way.
fn cut(decoder: &Decoder, body: Bytes, is_json: bool) -> Result<Vec<Work>> {
    let values = match body.trim_ascii_start().first().filter(|_| is_json) {
        Some(b'[') => Some(serde_json::from_slice::<Vec<&RawValue>>(&body).map_err(|error| {
            Error::new(SqlState::INVALID_TEXT_REPRESENTATION, format!("the body is not a JSON array: {error}"))
        })?),
        Some(b'{') => serde_json::from_slice::<&RawValue>(&body).ok().map(|only| vec![only]),
        _ => None,
    };
    let Some(values) = values else {
        let mut intake = decoder.intake();
        intake.push(&body);
        return std::iter::from_fn(|| intake.cut(true).transpose()).map(|lines| lines.map(lines_work)).collect();
    };
    let work = |(index, values): (usize, &[&RawValue])| -> Work {
        let (decoder, messages) =
            (decoder.clone(), Vec::from_iter(values.iter().map(|it| body.slice_ref(it.get().as_bytes()))));
        Box::new(move |used| {
            let records = decoder.decode_messages(&Vec::from_iter(messages.iter().map(|it| &it[..])), used)?;
            Ok(vec![decoded(records, move |number| format!("record {}", (index * BATCH_ROWS) as u64 + number + 1))])
        })
    };
    Ok(values.chunks(BATCH_ROWS).enumerate().map(work).collect())
}
