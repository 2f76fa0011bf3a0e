//! Casts as functions, and the functions that tell about the server, the session and the statement.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewArray};
use arrow::datatypes::Int64Type;

use super::cast::{Context, cast};
use super::{Call, Environment, Overload, Parameter, Returns, rows};
use crate::data::SqlType;
use crate::error::{Error, Result, SqlState};

/// The names of the functions that cast their argument to whatever result type they are given.
pub const CAST: &str = "CAST";
pub const ASSIGNMENT_CAST: &str = "ASSIGNMENT CAST";
pub const TRY_CAST: &str = "TRY_CAST";
/// A statement waits for this function before it starts, so that the wait can be cancelled.
pub const SLEEP: &str = "pg_sleep";
/// The setting that `pg_backend_pid` reads.
pub const PROCESS_ID: &str = "weir.process_id";
pub const SET_CONFIG: &str = "set_config";
/// The names of the function that gives the time.
pub const NOW: [&str; 3] = ["now", "transaction_timestamp", "statement_timestamp"];
/// Gives a subquery's value, from that and the number of its rows.
pub const ONLY_ROW: &str = "only row";
/// Gives the count of a LIMIT or an OFFSET back, from that and the clause's name, unless it is negative.
pub const ROW_COUNT: &str = "row count";

pub fn row_count(rows: i64, clause: &str) -> Result<i64> {
    let state =
        if clause == "LIMIT" { SqlState::INVALID_ROW_COUNT_IN_LIMIT } else { SqlState::INVALID_ROW_COUNT_IN_OFFSET };
    if rows < 0 { Err(Error::new(state, format!("{clause} must not be negative"))) } else { Ok(rows) }
}

fn only_row(call: &Call<'_>) -> Result<ArrayRef> {
    if call.arguments[1].array.as_primitive::<Int64Type>().iter().flatten().any(|rows| rows > 1) {
        let message = "more than one row returned by a subquery used as an expression";
        return Err(Error::new(SqlState::CARDINALITY_VIOLATION, message));
    }
    call.arguments[0].expand(call.rows)
}

fn try_cast(call: &Call<'_>) -> Result<ArrayRef> {
    let values = &call.arguments[0].array;
    let attempt = |start, length| cast(&values.slice(start, length), call.result, Context::Explicit, call.zone);
    Ok(attempt(0, call.rows).unwrap_or_else(|error| rows::isolate(call.rows, &call.result.arrow(), error, &attempt).0))
}

fn setting(call: &Call<'_>, name: &str, missing_ok: bool) -> Result<Option<String>> {
    match (call.environment()?.settings)(&name.to_ascii_lowercase()) {
        None if !missing_ok => {
            Err(Error::new(SqlState::UNDEFINED_OBJECT, format!("unrecognized configuration parameter \"{name}\"")))
        }
        value => Ok(value),
    }
}

/// It is given one row.
fn set_config(call: &Call<'_>) -> Result<ArrayRef> {
    let Some(configure) = call.environment.and_then(|it| it.configure.as_ref()) else {
        return Err(Error::unsupported("set_config in this place", "Call it in a SELECT without FROM, or use SET."));
    };
    let [name, value] = [0, 1].map(|index| call.arguments[index].array.as_string_view().iter().next().flatten());
    let name = name.ok_or_else(|| Error::new(SqlState::NULL_VALUE_NOT_ALLOWED, "SET requires parameter name"))?;
    let is_local = call.arguments[2].array.as_boolean().true_count() > 0;
    Ok(Arc::new(StringViewArray::from(vec![configure(name, value, is_local)?])))
}

fn text(name: &'static str, value: fn(&Environment) -> &str) -> Overload {
    Overload::nullary(name, SqlType::Text, move |call| call.map(|()| call.environment().map(value))).stable()
}

pub(super) fn overloads() -> Vec<Overload> {
    use SqlType::{BigInt, Boolean, Double, Text, TimestampTz, Uuid};
    let convert = |context| move |call: &Call<'_>| cast(&call.arguments[0].array, call.result, context, call.zone);
    let mut overloads = vec![
        Overload::new(CAST, [Parameter::Any], Text, convert(Context::Explicit)).zoned(),
        Overload::new(ASSIGNMENT_CAST, [Parameter::Any], Text, convert(Context::Assignment)).zoned(),
        Overload::new(TRY_CAST, [Parameter::Any], Text, try_cast).zoned(),
        Overload::new(ONLY_ROW, [Parameter::Any, BigInt.into()], Returns::Derived(|types| types[0].clone()), only_row),
        Overload::new(ROW_COUNT, [BigInt, Text], BigInt, |call| call.map(|(rows, clause)| row_count(rows, clause))),
        text("version", |_| concat!("PostgreSQL 15.0 (Weir ", env!("CARGO_PKG_VERSION"), ")")),
        Overload::new(SET_CONFIG, [Text, Text, Boolean], Text, set_config).volatile(),
        Overload::new("current_setting", [Text], Text, |call| call.map(|name| setting(call, name, false))).stable(),
        Overload::new("current_setting", [Text, Boolean], Text, |call| call.map(|(name, ok)| setting(call, name, ok)))
            .stable(),
        Overload::nullary("weir.position", BigInt, |call| call.map(|()| Ok(call.environment()?.position as i64)))
            .stable(),
        Overload::nullary("pg_backend_pid", SqlType::Integer, |call| {
            call.map(|()| Ok(setting(call, PROCESS_ID, false)?.and_then(|id| id.parse::<i32>().ok())))
        })
        .stable(),
        Overload::nullary("session_user", Text, |call| {
            let user = setting(call, "session_authorization", true)?.unwrap_or(call.environment()?.user.clone());
            call.map(|()| Ok(user.clone()))
        })
        .stable(),
        // Pools call it to reset a connection. No function takes such a lock, so there is never one to release.
        Overload::nullary("pg_advisory_unlock_all", Text, |call| call.map(|()| Ok(""))).volatile(),
        Overload::nullary("clock_timestamp", TimestampTz, |call| {
            call.map(|()| Ok(chrono::Utc::now().timestamp_micros()))
        })
        .volatile(),
        Overload::nullary("gen_random_uuid", Uuid, |call| {
            call.write(|(), out| {
                out.extend(uuid::Builder::from_random_bytes(rand::random()).as_uuid().as_bytes());
                Ok(true)
            })
        })
        .volatile(),
        Overload::new(SLEEP, [Double], Text, |_| {
            Err(Error::unsupported("pg_sleep for each row", "Call it with a constant, in a SELECT without FROM."))
        })
        .volatile(),
    ];
    overloads.extend(["current_user", "current_role", "user"].map(|name| text(name, |e| &e.user)));
    overloads.extend(["current_database", "current_catalog"].map(|name| text(name, |e| &e.database)));
    overloads.extend(NOW.map(|name| {
        Overload::nullary(name, TimestampTz, |call| call.map(|()| Ok(call.environment()?.now_us))).stable()
    }));
    overloads
}
