//! A session's settings, as SET, SHOW and the start-up packet see them.
//!
//! A setting takes only values that are honoured. Many of PostgreSQL's are here with a single value,
//! because drivers set them to it, or ask.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::AsArray;
use arrow::datatypes::IntervalMonthDayNanoType;

use super::access::Identity;
use crate::data::{SqlType, Zone, parse_value};
use crate::error::{Error, Result, SqlState};
use crate::functions::identifier::split_names;
use crate::functions::interval;
use crate::functions::system::PROCESS_ID;

const APPLICATION_NAME_BYTES_MAX: usize = 63;

#[derive(Clone, Copy)]
enum Kind {
    ReadOnly,
    /// It keeps its default, which may also be spelled in these ways.
    Fixed(&'static [&'static str]),
    OneOf(&'static [&'static str]),
    /// Either value holds, as it permits what we never do or governs what we do not have.
    Switch,
    User,
    Role,
    Superuser,
    ApplicationName,
    Encoding,
    DateStyle,
    FloatDigits,
    SearchPath,
    TimeZone,
    MaxStaleness,
    StatementTimeout,
    LockTimeout,
    /// Inside a transaction, or outside any.
    IdleTimeout {
        in_transaction: bool,
    },
    DefaultReadOnly,
    TransactionReadOnly,
}

struct Definition {
    name: &'static str,
    default: &'static str,
    kind: Kind,
    description: &'static str,
}

const fn define(name: &'static str, default: &'static str, kind: Kind, description: &'static str) -> Definition {
    Definition { name, default, kind, description }
}

const ON: Kind = Kind::Fixed(&["true", "yes", "1"]);
const ISOLATION: Kind = Kind::OneOf(&["read committed", "read uncommitted"]);
const MESSAGE_LEVELS: &[&str] =
    &["debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error"];

#[rustfmt::skip]
static DEFINITIONS: &[Definition] = &[
    define("application_name", "", Kind::ApplicationName, "The name that the client gives itself."),
    define("bytea_output", "hex", Kind::Fixed(&[]), "How bytea values are written."),
    define("check_function_bodies", "on", Kind::Switch, "There are no stored functions to check."),
    define("client_encoding", "UTF8", Kind::Encoding, "The client's character set."),
    define("client_min_messages", "notice", Kind::OneOf(MESSAGE_LEVELS), "The least severe message that is sent."),
    define("DateStyle", "ISO, MDY", Kind::DateStyle, "How dates are written and read."),
    define("default_table_access_method", "heap", Kind::Fixed(&[]), "What the catalog calls the storage of a table."),
    define("default_transaction_isolation", "read committed", ISOLATION, "The isolation level of new transactions."),
    define("default_transaction_read_only", "off", Kind::DefaultReadOnly, "Whether new transactions refuse writes."),
    define("extra_float_digits", "1", Kind::FloatDigits, "Floats are written in the shortest form that is exact."),
    define("idle_in_transaction_session_timeout", "1h", Kind::IdleTimeout { in_transaction: true }, "How long a session may idle in a transaction; 0 is for ever."),
    define("idle_session_timeout", "0", Kind::IdleTimeout { in_transaction: false }, "How long a session may idle outside a transaction; 0 is for ever."),
    define("in_hot_standby", "off", Kind::ReadOnly, "Whether this server is a standby."),
    define("integer_datetimes", "on", Kind::ReadOnly, "Binary times are integers."),
    define("IntervalStyle", "postgres", Kind::Fixed(&[]), "How intervals are written."),
    define("is_superuser", "on", Kind::Superuser, "Whether the user may do everything."),
    define("jit", "off", Kind::Switch, "Expressions are never compiled to machine code."),
    define("lc_collate", "C", Kind::ReadOnly, "Text is ordered by its bytes."),
    define("lc_ctype", "C.UTF-8", Kind::ReadOnly, "Letters and their cases are Unicode's."),
    define("lock_timeout", "0", Kind::LockTimeout, "How long a statement may wait for a lock; 0 is for ever."),
    define("max_identifier_length", "63", Kind::ReadOnly, "The length that tools should keep names within."),
    define("max_index_keys", "32", Kind::ReadOnly, "The most columns that CREATE INDEX takes."),
    define("password_encryption", "scram-sha-256", Kind::Fixed(&[]), "How passwords are kept."),
    define("role", "none", Kind::Role, "The role whose rights count, if it is not the session user."),
    define("row_security", "on", Kind::Switch, "There are no row policies to apply."),
    define("search_path", "\"$user\", public", Kind::SearchPath, "Where names without a schema are looked up."),
    define("server_encoding", "UTF8", Kind::ReadOnly, "The server's character set."),
    define("server_version", concat!("15.0 (Weir ", env!("CARGO_PKG_VERSION"), ")"), Kind::ReadOnly, "The PostgreSQL release that is followed."),
    define("server_version_num", "150000", Kind::ReadOnly, "The PostgreSQL release that is followed, as a number."),
    define("session_authorization", "", Kind::User, "The session user."),
    define("standard_conforming_strings", "on", ON, "A backslash in '…' is an ordinary character."),
    define("statement_timeout", "0", Kind::StatementTimeout, "How long a statement may run; 0 is for ever."),
    define("synchronous_commit", "on", Kind::Switch, "A commit is synced before its reply, even if it need not be."),
    define("TimeZone", "UTC", Kind::TimeZone, "The zone in which times are written and read."),
    define("transaction_isolation", "read committed", ISOLATION, "The isolation level of this transaction."),
    define("transaction_read_only", "off", Kind::TransactionReadOnly, "Whether this transaction refuses writes."),
    define("weir.max_staleness", "0", Kind::MaxStaleness, "How old a position a read may take rather than wait."),
    define(PROCESS_ID, "0", Kind::ReadOnly, "The number by which a client knows its session."),
];

/// Those that a client is told of at start-up and whenever they change.
const REPORTED: [&str; 13] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

/// Copied on write, so a transaction can keep a clone to roll back to.
#[derive(Clone)]
pub struct Settings {
    current: Arc<Values>,
    at_start: Arc<Values>,
}

#[derive(Clone)]
struct Values {
    /// In the order of [`DEFINITIONS`]; `None` for the default.
    texts: Vec<Option<String>>,
    identity: Arc<Identity>,
    database: String,
    zone: Zone,
    max_staleness: Duration,
    statement_timeout: Duration,
    lock_timeout: Duration,
    /// Outside a transaction, and inside one.
    idle_timeouts: [Duration; 2],
    search_path: Vec<String>,
    read_only_by_default: bool,
    transaction_read_only: Option<bool>,
}

impl Settings {
    pub fn new(user: &str, database: &str) -> Self {
        let values = Arc::new(Values {
            texts: vec![None; DEFINITIONS.len()],
            identity: Arc::new(Identity::named(user)),
            database: database.to_owned(),
            zone: Zone::UTC,
            max_staleness: Duration::ZERO,
            statement_timeout: Duration::ZERO,
            lock_timeout: Duration::ZERO,
            idle_timeouts: [Duration::ZERO, Duration::from_secs(3600)],
            search_path: vec![user.to_owned(), "public".to_owned()],
            read_only_by_default: false,
            transaction_read_only: None,
        });
        Self { current: values.clone(), at_start: values }
    }

    /// No `value` means the one that the session started with.
    pub fn set(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        let index = index_of(name)?;
        let definition = &DEFINITIONS[index];
        let mut values = Values::clone(&self.current);
        values.texts[index] = Some(values.apply(definition, value.unwrap_or(self.at_start.text(index)))?);
        if let (Kind::TransactionReadOnly, None) = (definition.kind, value) {
            values.transaction_read_only = None;
        }
        self.current = Arc::new(values);
        Ok(())
    }

    pub fn set_process_id(&mut self, id: i32) -> Result<()> {
        index_of(PROCESS_ID).map(|index| Arc::make_mut(&mut self.current).texts[index] = Some(id.to_string()))
    }

    /// Makes the present values the ones that RESET returns to.
    pub fn keep_as_defaults(&mut self) {
        self.at_start = self.current.clone();
    }

    /// As in PostgreSQL, the session keeps its roles.
    pub fn reset_all(&mut self) {
        let identity = std::mem::replace(&mut self.current, self.at_start.clone()).identity.clone();
        self.assume(identity);
    }

    pub(super) fn identity(&self) -> &Arc<Identity> {
        &self.current.identity
    }

    pub(super) fn assume(&mut self, identity: Arc<Identity>) {
        Arc::make_mut(&mut self.current).assume(identity);
    }

    /// The same, for RESET to return to as well.
    pub(super) fn start_as(&mut self, identity: Arc<Identity>) {
        Arc::make_mut(&mut self.at_start).assume(identity.clone());
        self.assume(identity);
    }

    pub(super) fn reset_identity(&mut self) {
        self.assume(self.at_start.identity.clone());
    }

    /// A setting's proper name, and its value.
    pub fn get(&self, name: &str) -> Result<(&'static str, String)> {
        index_of(name).map(|index| (DEFINITIONS[index].name, self.current.text(index).to_owned()))
    }

    /// Each setting's name, value and description.
    pub fn all(&self) -> Vec<(&'static str, String, &'static str)> {
        let row = |(index, setting): (usize, &Definition)| {
            (setting.name, self.current.text(index).to_owned(), setting.description)
        };
        DEFINITIONS.iter().enumerate().map(row).collect()
    }

    pub fn reported(&self) -> Vec<(&'static str, String)> {
        REPORTED.iter().filter_map(|name| self.get(name).ok()).collect()
    }

    /// Whether nothing was set since one of the two was cloned from the other.
    pub fn is_unchanged_from(&self, earlier: &Self) -> bool {
        Arc::ptr_eq(&self.current, &earlier.current)
    }

    pub fn zone(&self) -> Zone {
        self.current.zone
    }

    pub fn application_name(&self) -> &str {
        self.text_of("application_name")
    }

    pub fn client_min_messages(&self) -> &str {
        self.text_of("client_min_messages")
    }

    pub fn user(&self) -> &str {
        self.current.identity.current_name()
    }

    pub fn database(&self) -> &str {
        &self.current.database
    }

    pub fn max_staleness(&self) -> Duration {
        self.current.max_staleness
    }

    pub fn statement_timeout(&self) -> Option<Duration> {
        Some(self.current.statement_timeout).filter(|timeout| !timeout.is_zero())
    }

    pub fn lock_timeout(&self) -> Option<Duration> {
        Some(self.current.lock_timeout).filter(|timeout| !timeout.is_zero())
    }

    pub fn idle_timeout(&self, in_transaction: bool) -> Option<Duration> {
        Some(self.current.idle_timeouts[usize::from(in_transaction)]).filter(|timeout| !timeout.is_zero())
    }

    /// The schemas to look in, in order. They need not exist.
    pub fn search_path(&self) -> &[String] {
        &self.current.search_path
    }

    pub fn read_only_by_default(&self) -> bool {
        self.current.read_only_by_default
    }

    /// What SET TRANSACTION said, if it said anything.
    pub fn transaction_read_only(&self) -> Option<bool> {
        self.current.transaction_read_only
    }

    fn text_of(&self, name: &str) -> &str {
        index_of(name).map_or("", |index| self.current.text(index))
    }
}

impl Values {
    /// `$user` in the search path follows it.
    fn assume(&mut self, identity: Arc<Identity>) {
        self.identity = identity;
        let path = index_of("search_path").ok().and_then(|index| self.schemas_in(self.text(index)));
        self.search_path = path.unwrap_or_default();
    }

    fn schemas_in(&self, path: &str) -> Option<Vec<String>> {
        let schema = |name: String| if name == "$user" { self.identity.current_name().into() } else { name };
        Some(split_names(path, ',')?.into_iter().filter(|name| !name.is_empty()).map(schema).collect())
    }

    fn text(&self, index: usize) -> &str {
        match DEFINITIONS[index].kind {
            Kind::User => self.identity.session_name(),
            Kind::Role => self.identity.role_name(),
            Kind::Superuser => on_or_off(self.identity.is_superuser),
            Kind::TransactionReadOnly => on_or_off(self.transaction_read_only.unwrap_or(self.read_only_by_default)),
            _ => self.texts[index].as_deref().unwrap_or(DEFINITIONS[index].default),
        }
    }

    /// Checks `value`, notes what it means, and gives it as SHOW will.
    fn apply(&mut self, setting: &Definition, value: &str) -> Result<String> {
        let Definition { name, default, .. } = *setting;
        let lower = value.trim().to_ascii_lowercase();
        let items = || lower.split(',').map(|item| item.trim().trim_matches('"'));
        let invalid = || {
            let message = format!("invalid value for parameter \"{name}\": \"{value}\"");
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message)
        };
        let refused = |hint: &str| Error::unsupported(format!("{name} = '{value}'"), hint);
        let switch = || parse_value(value, &SqlType::Boolean, Zone::UTC).map(|on| on.as_boolean().value(0));
        let switch = || switch().map_err(|_| invalid().with_hint("Use on or off."));
        let timeout = || {
            let text = if lower.parse::<f64>().is_ok() { format!("{lower} ms") } else { lower.clone() };
            parse_duration(&text).map_err(|_| invalid().with_hint(DURATION_HINT))
        };
        let shown: Cow<str> = match setting.kind {
            // The session checks these two against its catalog, now and at each statement.
            Kind::User => (self.assume(self.identity.with_session(value)), value.into()).1,
            Kind::Role => (self.assume(self.identity.with_role(value)), value.into()).1,
            Kind::ReadOnly | Kind::Superuser => {
                let message = format!("parameter \"{name}\" cannot be changed");
                return Err(Error::new(SqlState::CANT_CHANGE_RUNTIME_PARAM, message));
            }
            Kind::Fixed(spellings) if lower == default || spellings.contains(&&*lower) => default.into(),
            Kind::DateStyle if items().all(|item| matches!(item, "iso" | "mdy" | "us" | "default")) => default.into(),
            Kind::Fixed(_) | Kind::DateStyle => return Err(refused(&format!("It is always '{default}'."))),
            Kind::OneOf(choices) if choices.contains(&&*lower) => lower.as_str().into(),
            Kind::OneOf(choices) => return Err(refused(&format!("Use one of: {}.", choices.join(", ")))),
            Kind::Switch => on_or_off(switch()?).into(),
            Kind::ApplicationName => {
                let printable = |byte: u8| if matches!(byte, b' '..=b'~') { char::from(byte) } else { '?' };
                value.bytes().take(APPLICATION_NAME_BYTES_MAX).map(printable).collect()
            }
            Kind::Encoding => match lower.replace(|c: char| !c.is_alphanumeric(), "").as_str() {
                "utf8" | "unicode" => "UTF8".into(),
                // It asks for no conversion.
                "sqlascii" => "SQL_ASCII".into(),
                _ => return Err(refused("Use UTF8. COPY reads other character sets with its ENCODING option.")),
            },
            Kind::FloatDigits => match lower.parse::<i32>() {
                Ok(1..=3) => lower.as_str().into(),
                Ok(-15..=0) => return Err(refused("Floats are always written exactly; shorten them with round().")),
                _ => return Err(invalid()),
            },
            Kind::SearchPath => {
                self.search_path =
                    self.schemas_in(value).ok_or_else(|| invalid().with_detail("List syntax is invalid."))?;
                value.into()
            }
            Kind::TimeZone => {
                self.zone = match lower.strip_prefix("interval '").and_then(|rest| rest.strip_suffix('\'')) {
                    Some(offset) => Zone::parse(&(span_us(offset)? as f64 / 3.6e9).to_string())?,
                    None => Zone::parse(value)?,
                };
                self.zone.to_string().into()
            }
            Kind::MaxStaleness => {
                self.max_staleness = parse_duration(value).map_err(|_| invalid().with_hint(DURATION_HINT))?;
                value.into()
            }
            Kind::StatementTimeout => {
                self.statement_timeout = timeout()?;
                show_duration(self.statement_timeout).into()
            }
            Kind::LockTimeout => {
                self.lock_timeout = timeout()?;
                show_duration(self.lock_timeout).into()
            }
            Kind::IdleTimeout { in_transaction } => {
                self.idle_timeouts[usize::from(in_transaction)] = timeout()?;
                show_duration(self.idle_timeouts[usize::from(in_transaction)]).into()
            }
            Kind::DefaultReadOnly => {
                self.read_only_by_default = switch()?;
                on_or_off(self.read_only_by_default).into()
            }
            Kind::TransactionReadOnly => on_or_off(*self.transaction_read_only.insert(switch()?)).into(),
        };
        Ok(shown.into_owned())
    }
}

fn index_of(name: &str) -> Result<usize> {
    DEFINITIONS.iter().position(|setting| setting.name.eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::new(SqlState::UNDEFINED_OBJECT, format!("unrecognized configuration parameter \"{name}\""))
            .with_hint("SHOW ALL lists the settings.")
            .suggesting(name, DEFINITIONS.iter().map(|setting| setting.name))
    })
}

fn on_or_off(on: bool) -> &'static str {
    if on { "on" } else { "off" }
}

const DURATION_HINT: &str = "Use a length of time such as '500 ms', '5 s' or '7 days'.";

/// Reads an interval that is not negative. A bare number is seconds, and a month is 30 days.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let span_us = span_us(text).ok().and_then(|span_us| i64::try_from(span_us).ok());
    span_us.and_then(|span_us| u64::try_from(span_us).ok()).map(Duration::from_micros).ok_or_else(|| {
        Error::new(SqlState::INVALID_PARAMETER_VALUE, format!("invalid duration: \"{text}\"")).with_hint(DURATION_HINT)
    })
}

fn span_us(text: &str) -> Result<i128> {
    let value = parse_value(text, &SqlType::Interval, Zone::UTC)?;
    Ok(interval::span_us(value.as_primitive::<IntervalMonthDayNanoType>().value(0)))
}

/// In the largest unit that divides it.
fn show_duration(duration: Duration) -> String {
    let length_us = duration.as_micros();
    let units = [("d", 86_400_000_000), ("h", 3_600_000_000), ("min", 60_000_000), ("s", 1_000_000), ("ms", 1000)];
    match units.iter().find(|(_, unit_us)| length_us.is_multiple_of(*unit_us)) {
        _ if length_us == 0 => "0".to_owned(),
        Some((unit, unit_us)) => format!("{}{unit}", length_us / unit_us),
        None => format!("{length_us}us"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_shown_in_their_usual_form() {
        let mut settings = Settings::new("ann", "db");
        for (name, value, shown) in [
            ("datestyle", "iso", "ISO, MDY"),
            ("client_encoding", "'utf-8'", "UTF8"),
            ("timezone", "europe/berlin", "Europe/Berlin"),
            ("timezone", "interval '-08:00'", "<-08>+08"),
            ("statement_timeout", "60000", "1min"),
            ("statement_timeout", "1.5s", "1500ms"),
            ("lock_timeout", "250", "250ms"),
            ("default_transaction_read_only", "true", "on"),
            ("application_name", "é", "??"),
        ] {
            settings.set(name, Some(value)).unwrap();
            assert_eq!(settings.get(name).unwrap().1, shown);
        }
        assert_eq!(settings.statement_timeout(), Some(Duration::from_millis(1500)));
        assert_eq!(settings.lock_timeout(), Some(Duration::from_millis(250)));
        assert_eq!(settings.get("transaction_read_only").unwrap().1, "on");
        assert_eq!(settings.reported().len(), REPORTED.len());
    }

    #[test]
    fn what_would_not_be_honoured_is_refused() {
        let mut settings = Settings::new("ann", "db");
        let before = settings.clone();
        for (name, value, code) in [
            ("DateStyle", "German", "0A000"),
            ("client_encoding", "LATIN1", "0A000"),
            ("extra_float_digits", "0", "0A000"),
            ("search_path", "other,, public", "22023"),
            ("transaction_isolation", "serializable", "0A000"),
            ("weir.max_staleness", "-1 s", "22023"),
            ("server_version", "9", "55P02"),
            ("timezon", "UTC", "42704"),
        ] {
            assert_eq!(settings.set(name, Some(value)).unwrap_err().state.code(), code, "{name}");
        }
        assert!(settings.is_unchanged_from(&before));
    }

    #[test]
    fn the_search_path_is_a_list_of_names() {
        let mut settings = Settings::new("ann", "db");
        assert_eq!(settings.search_path(), ["ann", "public"]);
        settings.set("search_path", Some(r#"Sales,"a, ""B""" , "$user", """#)).unwrap();
        assert_eq!(settings.search_path(), ["sales", "a, \"B\"", "ann"]);
        settings.set("search_path", None).unwrap();
        assert_eq!(settings.search_path(), ["ann", "public"]);
    }

    #[test]
    fn reset_returns_to_the_start_up_value() {
        let mut settings = Settings::new("ann", "db");
        settings.set("weir.max_staleness", Some("5 s")).unwrap();
        settings.keep_as_defaults();
        settings.set("weir.max_staleness", Some("0")).unwrap();
        settings.set("weir.max_staleness", None).unwrap();
        assert_eq!(settings.max_staleness(), Duration::from_secs(5));
    }
}
