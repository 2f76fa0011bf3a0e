//! Errors as PostgreSQL reports them: a SQLSTATE, a brief lowercase fact, and a hint in full sentences.
//!
//! An [`Error`] survives a trip through DataFusion and Arrow, so a function that fails deep inside
//! a query reaches the client with the code that it was given.

use std::fmt;

use arrow::error::ArrowError;
use datafusion::error::DataFusionError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A five-character PostgreSQL error code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SqlState([u8; 5]);

impl SqlState {
    pub const SUCCESSFUL_COMPLETION: Self = Self(*b"00000");
    pub const WARNING: Self = Self(*b"01000");
    pub const PRIVILEGE_NOT_REVOKED: Self = Self(*b"01006");
    pub const PRIVILEGE_NOT_GRANTED: Self = Self(*b"01007");
    pub const UNABLE_TO_CONNECT: Self = Self(*b"08001");
    pub const CONNECTION_FAILURE: Self = Self(*b"08006");
    pub const PROTOCOL_VIOLATION: Self = Self(*b"08P01");
    pub const FEATURE_NOT_SUPPORTED: Self = Self(*b"0A000");
    pub const INVALID_GRANT_OPERATION: Self = Self(*b"0LP01");
    pub const CARDINALITY_VIOLATION: Self = Self(*b"21000");
    pub const DATA_EXCEPTION: Self = Self(*b"22000");
    pub const STRING_DATA_RIGHT_TRUNCATION: Self = Self(*b"22001");
    pub const NUMERIC_VALUE_OUT_OF_RANGE: Self = Self(*b"22003");
    pub const NULL_VALUE_NOT_ALLOWED: Self = Self(*b"22004");
    pub const INVALID_DATETIME_FORMAT: Self = Self(*b"22007");
    pub const DATETIME_FIELD_OVERFLOW: Self = Self(*b"22008");
    pub const INVALID_TIME_ZONE_DISPLACEMENT: Self = Self(*b"22009");
    pub const SUBSTRING_ERROR: Self = Self(*b"22011");
    pub const DIVISION_BY_ZERO: Self = Self(*b"22012");
    pub const INVALID_FRAME_SIZE: Self = Self(*b"22013");
    pub const INVALID_ARGUMENT_FOR_NTILE: Self = Self(*b"22014");
    pub const INTERVAL_FIELD_OVERFLOW: Self = Self(*b"22015");
    pub const INVALID_ARGUMENT_FOR_NTH_VALUE: Self = Self(*b"22016");
    pub const SEQUENCE_LIMIT_EXCEEDED: Self = Self(*b"2200H");
    pub const INVALID_REGULAR_EXPRESSION: Self = Self(*b"2201B");
    pub const INVALID_ARGUMENT_FOR_LOG: Self = Self(*b"2201E");
    pub const INVALID_ARGUMENT_FOR_POWER: Self = Self(*b"2201F");
    pub const INVALID_ARGUMENT_FOR_WIDTH_BUCKET: Self = Self(*b"2201G");
    pub const INVALID_ROW_COUNT_IN_LIMIT: Self = Self(*b"2201W");
    pub const INVALID_ROW_COUNT_IN_OFFSET: Self = Self(*b"2201X");
    pub const CHARACTER_NOT_IN_REPERTOIRE: Self = Self(*b"22021");
    pub const INVALID_PARAMETER_VALUE: Self = Self(*b"22023");
    pub const INVALID_ESCAPE_SEQUENCE: Self = Self(*b"22025");
    pub const INVALID_TEXT_REPRESENTATION: Self = Self(*b"22P02");
    pub const INVALID_BINARY_REPRESENTATION: Self = Self(*b"22P03");
    pub const BAD_COPY_FILE_FORMAT: Self = Self(*b"22P04");
    pub const UNTRANSLATABLE_CHARACTER: Self = Self(*b"22P05");
    pub const NOT_NULL_VIOLATION: Self = Self(*b"23502");
    pub const UNIQUE_VIOLATION: Self = Self(*b"23505");
    pub const CHECK_VIOLATION: Self = Self(*b"23514");
    pub const ACTIVE_SQL_TRANSACTION: Self = Self(*b"25001");
    pub const READ_ONLY_SQL_TRANSACTION: Self = Self(*b"25006");
    pub const NO_ACTIVE_SQL_TRANSACTION: Self = Self(*b"25P01");
    pub const IN_FAILED_SQL_TRANSACTION: Self = Self(*b"25P02");
    pub const IDLE_IN_TRANSACTION_SESSION_TIMEOUT: Self = Self(*b"25P03");
    pub const INVALID_SQL_STATEMENT_NAME: Self = Self(*b"26000");
    pub const INVALID_AUTHORIZATION_SPECIFICATION: Self = Self(*b"28000");
    pub const INVALID_PASSWORD: Self = Self(*b"28P01");
    pub const DEPENDENT_OBJECTS_STILL_EXIST: Self = Self(*b"2BP01");
    pub const INVALID_CURSOR_NAME: Self = Self(*b"34000");
    pub const EXTERNAL_ROUTINE_EXCEPTION: Self = Self(*b"38000");
    pub const INVALID_SAVEPOINT: Self = Self(*b"3B001");
    pub const INVALID_SCHEMA_NAME: Self = Self(*b"3F000");
    pub const SERIALIZATION_FAILURE: Self = Self(*b"40001");
    pub const DEADLOCK_DETECTED: Self = Self(*b"40P01");
    pub const INSUFFICIENT_PRIVILEGE: Self = Self(*b"42501");
    pub const SYNTAX_ERROR: Self = Self(*b"42601");
    pub const NAME_TOO_LONG: Self = Self(*b"42622");
    pub const DUPLICATE_COLUMN: Self = Self(*b"42701");
    pub const AMBIGUOUS_COLUMN: Self = Self(*b"42702");
    pub const UNDEFINED_COLUMN: Self = Self(*b"42703");
    pub const UNDEFINED_OBJECT: Self = Self(*b"42704");
    pub const DUPLICATE_OBJECT: Self = Self(*b"42710");
    pub const DUPLICATE_ALIAS: Self = Self(*b"42712");
    pub const DUPLICATE_FUNCTION: Self = Self(*b"42723");
    pub const AMBIGUOUS_FUNCTION: Self = Self(*b"42725");
    pub const GROUPING_ERROR: Self = Self(*b"42803");
    pub const DATATYPE_MISMATCH: Self = Self(*b"42804");
    pub const WRONG_OBJECT_TYPE: Self = Self(*b"42809");
    pub const CANNOT_COERCE: Self = Self(*b"42846");
    pub const UNDEFINED_FUNCTION: Self = Self(*b"42883");
    pub const GENERATED_ALWAYS: Self = Self(*b"428C9");
    pub const RESERVED_NAME: Self = Self(*b"42939");
    pub const UNDEFINED_TABLE: Self = Self(*b"42P01");
    pub const UNDEFINED_PARAMETER: Self = Self(*b"42P02");
    pub const DUPLICATE_CURSOR: Self = Self(*b"42P03");
    pub const DUPLICATE_PREPARED_STATEMENT: Self = Self(*b"42P05");
    pub const DUPLICATE_SCHEMA: Self = Self(*b"42P06");
    pub const DUPLICATE_TABLE: Self = Self(*b"42P07");
    pub const INVALID_COLUMN_REFERENCE: Self = Self(*b"42P10");
    pub const INVALID_FUNCTION_DEFINITION: Self = Self(*b"42P13");
    pub const INVALID_TABLE_DEFINITION: Self = Self(*b"42P16");
    pub const INVALID_OBJECT_DEFINITION: Self = Self(*b"42P17");
    pub const INDETERMINATE_DATATYPE: Self = Self(*b"42P18");
    pub const INVALID_RECURSION: Self = Self(*b"42P19");
    pub const WINDOWING_ERROR: Self = Self(*b"42P20");
    pub const DISK_FULL: Self = Self(*b"53100");
    pub const OUT_OF_MEMORY: Self = Self(*b"53200");
    pub const TOO_MANY_CONNECTIONS: Self = Self(*b"53300");
    pub const PROGRAM_LIMIT_EXCEEDED: Self = Self(*b"54000");
    pub const STATEMENT_TOO_COMPLEX: Self = Self(*b"54001");
    pub const TOO_MANY_COLUMNS: Self = Self(*b"54011");
    pub const TOO_MANY_ARGUMENTS: Self = Self(*b"54023");
    pub const OBJECT_NOT_IN_PREREQUISITE_STATE: Self = Self(*b"55000");
    pub const OBJECT_IN_USE: Self = Self(*b"55006");
    pub const CANT_CHANGE_RUNTIME_PARAM: Self = Self(*b"55P02");
    pub const LOCK_NOT_AVAILABLE: Self = Self(*b"55P03");
    pub const QUERY_CANCELED: Self = Self(*b"57014");
    pub const ADMIN_SHUTDOWN: Self = Self(*b"57P01");
    pub const CRASH_SHUTDOWN: Self = Self(*b"57P02");
    pub const CANNOT_CONNECT_NOW: Self = Self(*b"57P03");
    pub const IDLE_SESSION_TIMEOUT: Self = Self(*b"57P05");
    pub const IO_ERROR: Self = Self(*b"58030");
    pub const UNDEFINED_FILE: Self = Self(*b"58P01");
    pub const SNAPSHOT_TOO_OLD: Self = Self(*b"72000");
    pub const INTERNAL_ERROR: Self = Self(*b"XX000");
    pub const DATA_CORRUPTED: Self = Self(*b"XX001");

    /// One that another server gave.
    pub fn of(code: &str) -> Self {
        code.as_bytes().try_into().map_or(Self::PROTOCOL_VIOLATION, Self)
    }

    pub fn code(&self) -> &str {
        std::str::from_utf8(&self.0).unwrap_or("XX000")
    }
}

impl fmt::Debug for SqlState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}

impl serde::Serialize for SqlState {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

impl<'de> serde::Deserialize<'de> for SqlState {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let code = String::deserialize(deserializer)?;
        code.as_bytes().try_into().map(Self).map_err(serde::de::Error::custom)
    }
}

/// Boxed, so that a `Result` stays small in hot loops.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Error(Box<Report>);

/// What a client is told, in an error or a notice.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Report {
    pub state: SqlState,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
    /// Where it happened, such as a line of COPY data.
    pub context: Option<String>,
    /// Line and column in the text that the client sent, both from 1 and in characters.
    pub location: Option<(u64, u64)>,
}

impl Error {
    #[cold]
    pub fn new(state: SqlState, message: impl Into<String>) -> Self {
        let message = message.into();
        Self(Box::new(Report { state, message, detail: None, hint: None, context: None, location: None }))
    }

    /// Refuses a feature by name: "`what` is not supported".
    pub fn unsupported(what: impl fmt::Display, hint: impl Into<String>) -> Self {
        Self::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{what} is not supported")).with_hint(hint)
    }

    pub fn out_of_memory(why: impl fmt::Display) -> Self {
        Self::new(SqlState::OUT_OF_MEMORY, format!("out of memory: {why}"))
            .with_hint("Work on fewer or smaller rows at a time, or start the server with a higher --memory-limit.")
    }

    /// A bug of ours, rather than a mistake of the user's.
    pub fn internal(what: impl fmt::Display) -> Self {
        Self::new(SqlState::INTERNAL_ERROR, format!("internal error: {what}"))
    }

    /// Whether the work was too large, rather than wrong or unlucky.
    pub fn is_past_a_limit(&self) -> bool {
        [SqlState::OUT_OF_MEMORY, SqlState::PROGRAM_LIMIT_EXCEEDED].contains(&self.state)
    }

    pub fn with_message(mut self, message: impl Into<String>) -> Self {
        self.0.message = message.into();
        self
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Self {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Self {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn without_detail(mut self) -> Self {
        self.0.detail = None;
        self
    }

    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        self.0.context = Some(context.into());
        self
    }

    /// The same with each of its texts changed.
    pub fn rewritten(mut self, change: impl Fn(&str) -> String) -> Self {
        let Report { message, detail, hint, context, .. } = &mut *self.0;
        [detail, hint, context].into_iter().flatten().chain([message]).for_each(|text| *text = change(text));
        self
    }

    /// For an error in the body of a function, whose text is not the one that the client sent.
    pub fn in_function(mut self, name: &str) -> Self {
        self.0.context.get_or_insert_with(|| format!("SQL function \"{name}\""));
        self.0.location = None;
        self
    }

    /// Points at the start of `span`, unless the error already points somewhere more exact.
    pub fn at(mut self, span: datafusion::sql::sqlparser::tokenizer::Span) -> Self {
        if self.0.location.is_none() && span.start.line > 0 {
            self.0.location = Some((span.start.line, span.start.column));
        }
        self
    }

    /// Hints at the candidate that `name` most likely misspells, if one is close.
    pub fn suggesting<'a>(self, name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Self {
        let name = name.to_lowercase();
        let distance = |candidate: &str| strsim::damerau_levenshtein(&name, &candidate.to_lowercase());
        let closest = candidates.into_iter().map(|candidate| (distance(candidate), candidate)).min();
        match closest {
            Some((distance, candidate)) if distance <= name.len().div_ceil(3) => {
                self.with_hint(format!("Did you mean \"{candidate}\"?"))
            }
            _ => self,
        }
    }
}

impl std::ops::Deref for Error {
    type Target = Report;

    fn deref(&self) -> &Report {
        &self.0
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// Held by code that others wait on. If a bug unwinds through it the process ends, as a restart
/// recovers everything and a hang recovers nothing.
pub struct AbortOnPanic;

impl Drop for AbortOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            std::process::abort();
        }
    }
}

impl From<Error> for DataFusionError {
    fn from(error: Error) -> Self {
        DataFusionError::External(Box::new(error))
    }
}

impl From<Error> for ArrowError {
    fn from(error: Error) -> Self {
        ArrowError::ExternalError(Box::new(error))
    }
}

impl From<ArrowError> for Error {
    fn from(error: ArrowError) -> Self {
        DataFusionError::from(error).into()
    }
}

impl From<DataFusionError> for Error {
    fn from(error: DataFusionError) -> Self {
        let mut causes = std::iter::successors(Some(&error as &dyn std::error::Error), |cause| cause.source());
        match causes.find_map(|cause| cause.downcast_ref::<Error>()) {
            Some(ours) => ours.clone(),
            None => translate(error.find_root()),
        }
    }
}

/// Names and types are checked before DataFusion sees a query, so what it cannot plan is a form that it lacks.
fn translate(error: &DataFusionError) -> Error {
    let message = error.message();
    match error {
        DataFusionError::ResourcesExhausted(_) => Error::out_of_memory(message),
        DataFusionError::NotImplemented(_) | DataFusionError::Plan(_) | DataFusionError::SchemaError(..) => {
            Error::unsupported("this form of query", "Rewrite it; a correlated subquery can often be a join.")
                .with_detail(message)
        }
        DataFusionError::Execution(_) if message.contains("subquery returned more than one row") => Error::new(
            SqlState::CARDINALITY_VIOLATION,
            "more than one row returned by a subquery used as an expression",
        ),
        DataFusionError::Execution(_) => Error::new(SqlState::DATA_EXCEPTION, message),
        DataFusionError::IoError(_) => Error::new(SqlState::IO_ERROR, message),
        DataFusionError::ArrowError(error, _) => match **error {
            ArrowError::DivideByZero => Error::new(SqlState::DIVISION_BY_ZERO, "division by zero"),
            ArrowError::ArithmeticOverflow(_) => Error::new(SqlState::NUMERIC_VALUE_OUT_OF_RANGE, message),
            ArrowError::OffsetOverflowError(_) => Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, message),
            ArrowError::IoError(..) => Error::new(SqlState::IO_ERROR, message),
            _ => Error::new(SqlState::DATA_EXCEPTION, message),
        },
        _ => Error::internal(message),
    }
}
