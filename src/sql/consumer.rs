//! The definition of a sink or a named subscription: its options, its mode, and whether it needs a view of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::parser::{parse_query, quote_name};
use super::statement::{AlterAction, Continuous, CreateConsumer, CreateView, Emit, Setting, Word};
use super::{Namespace, define};
use crate::catalog::{Consumer, Definition, Destination, Kind, Materialized, ObjectKind, Query, SinkMode};
use crate::connectors::{DIFF_COLUMN, Settings, named_columns};
use crate::error::{Error, Result, SqlState};
use crate::plan::RelationId;

const MAX_LAG_BYTES: u64 = 10_000_000_000;
/// Those of a materialized view that a consumer takes too.
const VIEW_OPTIONS: [&str; 4] = ["on_error", "allowed_lateness", "partial_history", "share"];
/// Those that ALTER cannot change.
const FIXED_OPTIONS: [&str; 7] =
    ["connector", "mode", "key", "snapshot", "allowed_lateness", "partial_history", "share"];
const REMAKE: &str = "Drop it and create it again.";

fn invalid(message: impl Into<String>) -> Error {
    Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
}

fn value_of(Setting { value, columns, .. }: &Setting) -> String {
    value.clone().unwrap_or_else(|| if columns.is_empty() { "true".into() } else { columns.join(", ") })
}

fn query_mut(definition: &mut Definition) -> Result<&mut Query> {
    match &mut definition.kind {
        Kind::View(query) | Kind::Materialized(Materialized { query, .. }) => Ok(query),
        _ => Err(Error::internal("a consumer has no query")),
    }
}

/// Its `options.written` lack the connector's own, as only the connector knows which of those are secret.
pub fn define(statement: &CreateConsumer, namespace: &Namespace, id: RelationId) -> Result<Definition> {
    let CreateConsumer { kind, relation, view } = statement;
    let (for_view, others): (Vec<Setting>, Vec<Setting>) =
        view.options.iter().cloned().partition(|option| VIEW_OPTIONS.contains(&option.name.text.as_str()));
    let mut options = BTreeMap::from_iter(others.iter().map(|option| (option.name.text.clone(), value_of(option))));
    let is_own = |name: &String, _: &mut String| name == "max_lag" || FIXED_OPTIONS.contains(&name.as_str());
    let written = BTreeMap::from_iter(options.extract_if(.., is_own));
    let own = Settings::new("", written.clone());

    let relation = relation.as_ref().map(|name| namespace.get(name)).transpose()?;
    let direct = relation.filter(|it| {
        it.has_history() && !it.has_dropped_columns() && view.body.emit == Emit::Changes && for_view.is_empty()
    });
    let view = CreateView { materialized: direct.is_none(), options: for_view, ..view.clone() };
    let mut definition = define::view(&view, namespace, id)?;
    namespace.catalog.check_query(namespace.role, &definition)?;
    let snapshot = own.flag("snapshot")?.unwrap_or(true);

    let mut destination = None;
    if *kind == ObjectKind::Sink {
        let (followed, key) =
            (direct.map_or(&definition, |it| it), named_columns(&own, "key", &definition.plain_columns())?);
        let mode = mode_of(&own, followed, !key.is_empty())?;
        let picks_rows = mode == SinkMode::Upsert && !followed.traits().append_only && !followed.is_unique_on(&key);
        if picks_rows {
            definition = one_row_a_key(&view, &definition, &key, namespace)?;
        }
        let hint = "Give one, as in WITH (connector = 'file', …).";
        let connector = own.text("connector").ok_or_else(|| invalid("a sink needs a connector").with_hint(hint))?;
        destination =
            Some(Destination { id: rand::random(), connector: connector.into(), mode, key, picks_rows, options });
    } else if let Some(Setting { name, .. }) =
        others.iter().find(|it| !["snapshot", "max_lag"].contains(&&*it.name.text))
    {
        return Err(not_for_subscriptions(name));
    }
    let consumer =
        Consumer { destination, names_relation: relation.is_some(), snapshot, max_lag_bytes: max_lag_bytes(&own)? };
    query_mut(&mut definition)?.consumer = Some(Arc::new(consumer));
    definition.options.written.extend(written);
    check(&definition).map(|()| definition.reshaped())
}

fn not_for_subscriptions(name: &Word) -> Error {
    invalid(format!("unrecognized subscription option \"{}\"", name.text))
        .with_hint("Its options are: snapshot, max_lag, on_error.")
        .at(name.span)
}

fn max_lag_bytes(own: &Settings) -> Result<u64> {
    Ok(own.bytes("max_lag")?.unwrap_or(MAX_LAG_BYTES))
}

fn check(sink: &Definition) -> Result<()> {
    match sink.sink_mode() {
        Some(_) if sink.columns.is_empty() => Err(Error::unsupported("a sink with no columns", "Select a column.")),
        Some(SinkMode::Diff | SinkMode::Upsert)
            if sink.columns.iter().any(|stored| stored.column.name == DIFF_COLUMN) =>
        {
            let message = format!("column name \"{DIFF_COLUMN}\" conflicts with the one that mode 'update' adds");
            Err(Error::new(SqlState::DUPLICATE_COLUMN, message))
        }
        _ => Ok(()),
    }
}

fn mode_of(own: &Settings, followed: &Definition, has_key: bool) -> Result<SinkMode> {
    // Such a view corrects only its estimates, and an append-only sink waits for that.
    let only_grows_once_repaired = followed
        .materialized()
        .is_some_and(|view| view.on_close && view.shedding.is_some() && followed.options.allowed_lateness_us == 0);
    let only_grows = followed.traits().append_only || only_grows_once_repaired;
    let update = if has_key { SinkMode::Upsert } else { SinkMode::Diff };
    match own.choice("mode", &[SinkMode::Append, update, SinkMode::Complete].map(|mode| (mode.name(), mode)))? {
        Some(SinkMode::Append) if !only_grows => Err(Error::unsupported(
            "mode 'append' for rows that can change",
            "Use mode = 'update', or EMIT ON WINDOW CLOSE.",
        )),
        mode => Ok(mode.unwrap_or(if only_grows { SinkMode::Append } else { update })),
    }
}

/// Where two rows could share a key, removing one must bring the other back. This keeps the least of each key's rows.
fn one_row_a_key(view: &CreateView, plain: &Definition, key: &[usize], namespace: &Namespace) -> Result<Definition> {
    let key = Vec::from_iter(key.iter().map(|column| quote_name(&plain.columns[*column].column.name))).join(", ");
    let query = parse_query(&format!("SELECT DISTINCT ON ({key}) * FROM ({}) AS keyed", view.query_text))?;
    let body = Continuous { query, emit: view.body.emit };
    define::view(&CreateView { materialized: true, body, ..view.clone() }, namespace, plain.id)
}

/// The next revision of a sink or a named subscription.
pub fn alter(old: &Definition, action: &AlterAction) -> Result<Definition> {
    let (mut new, kind) = (old.revised(), old.object_kind());
    let changes: Vec<(&Word, Option<String>)> = match action {
        AlterAction::Set(options) => options.iter().map(|option| (&option.name, Some(value_of(option)))).collect(),
        AlterAction::Reset(names) => names.iter().map(|name| (name, None)).collect(),
        AlterAction::Rename(name) => {
            new.name.clone_from(&name.text);
            return Ok(new);
        }
        _ => return Err(Error::unsupported(format!("changing the columns of a {kind}"), REMAKE)),
    };
    let mut consumer = old.consumer().cloned().ok_or_else(|| Error::internal("this is no consumer"))?;
    for (word @ Word { text: name, span }, value) in changes {
        let options = match (name.as_str(), &mut consumer.destination) {
            ("on_error", _) if old.materialized().is_some() => {
                new.options.set(ObjectKind::MaterializedView, name, value.as_deref())?;
                continue;
            }
            ("on_error", _) => {
                let hint = "Set it on the materialized view that has the failed rows.";
                return Err(Error::unsupported(format!("changing on_error of this {kind}"), hint).at(*span));
            }
            (fixed, _) if FIXED_OPTIONS.contains(&fixed) => {
                return Err(Error::unsupported(format!("changing {fixed} of a {kind}"), REMAKE).at(*span));
            }
            ("max_lag", _) => &mut new.options.written,
            (_, Some(destination)) => (new.options.written.remove(name), &mut destination.options).1,
            (_, None) => return Err(not_for_subscriptions(word)),
        };
        new.options.secrets.remove(name);
        let was_given = options.remove(name).is_some();
        if value.is_none() && !was_given {
            return Err(invalid(format!("option \"{name}\" of {kind} \"{}\" is not set", old.name)).at(*span));
        }
        options.extend(value.map(|value| (name.clone(), value)));
    }
    consumer.max_lag_bytes = max_lag_bytes(&Settings::new("", new.options.written.clone()))?;
    query_mut(&mut new)?.consumer = Some(Arc::new(consumer));
    check(&new).map(|()| new)
}

/// Refuses to replace a view if `dependent` is a consumer that could not follow. `followed` is what it follows, as that
/// is and as it would be.
pub fn check_replacement(dependent: &Definition, followed: [&Definition; 2], is_built_again: bool) -> Result<()> {
    let why = match dependent.destination() {
        Some(Destination { mode: SinkMode::Append, .. }) => "It only appends, and cannot take rows back.",
        Some(Destination { mode: SinkMode::Upsert, key, .. })
            if dependent.materialized().is_none() && !followed.iter().all(|it| it.is_unique_on(key)) =>
        {
            "Its key would not be known to be unique."
        }
        _ if is_built_again && dependent.is_transient() => {
            "Its query would have to be built again, and it keeps no rows to compare the new ones with."
        }
        _ => return Ok(()),
    };
    let message = format!("{} \"{}\" could not follow this replacement", dependent.object_kind(), dependent.name);
    Err(Error::new(SqlState::DEPENDENT_OBJECTS_STILL_EXIST, message)
        .with_detail(why)
        .with_hint("Drop it first, and create it again afterwards."))
}
