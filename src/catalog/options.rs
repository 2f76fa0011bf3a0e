//! The options in a relation's `WITH (…)`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{ObjectKind, Reading, SecretId};
use crate::error::{Error, Result, SqlState};
use crate::functions::interval::duration_us;
use crate::plan::ShedMode;

const HISTORY_US: i64 = 3_600_000_000;
const HISTORY_BYTES: u64 = 1 << 30;
const TARGET_US_MIN: i64 = 1000;
const COUNT_MAX: i32 = 1_000_000;
const DRILL_MAX: i32 = 1000;
const RATE_MIN: f64 = 0.001;
const RATE_MAX: f64 = 1e12;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// As they were given but for secrets, for SHOW CREATE.
    pub written: BTreeMap<String, String>,
    pub skip_errors: bool,
    #[serde(default)]
    pub partial_history: bool,
    /// `share = false` and `replan = false`.
    #[serde(default)]
    pub is_private: bool,
    #[serde(default)]
    pub keeps_plan: bool,
    /// Rows a second.
    #[serde(default)]
    pub expected_rate: Option<f64>,
    #[serde(default)]
    pub quality: Quality,
    pub allowed_lateness_us: i64,
    pub max_future_us: i64,
    #[serde(default)]
    pub idle_timeout_us: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub erase_within_us: Option<i64>,
    pub retention_us: Option<i64>,
    pub history_us: Option<i64>,
    pub history_bytes: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Reading>,
    /// The options of its connector that were given as `SECRET name`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, SecretId>,
}

/// How fresh a view has to be, and what it may give up for that.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Quality {
    pub target_us: Option<i64>,
    pub mode: ShedMode,
    pub priority: i32,
    pub keep: Option<String>,
    pub max_gap: Option<u32>,
    /// `repair = false`.
    pub stays_inexact: bool,
    /// It sheds as if the load were this many times its capacity.
    pub drill: Option<u32>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            written: BTreeMap::new(),
            skip_errors: false,
            partial_history: false,
            is_private: false,
            keeps_plan: false,
            expected_rate: None,
            quality: Quality::default(),
            allowed_lateness_us: 0,
            max_future_us: 0,
            idle_timeout_us: None,
            erase_within_us: None,
            retention_us: None,
            history_us: Some(HISTORY_US),
            history_bytes: HISTORY_BYTES,
            source: None,
            secrets: BTreeMap::new(),
        }
    }
}

impl Options {
    fn names(kind: ObjectKind) -> &'static [&'static str] {
        match kind {
            ObjectKind::Stream => {
                &["retention", "max_future", "idle_timeout", "erase_within", "expected_rate", "fillfactor"]
            }
            ObjectKind::Table => &["history", "fillfactor"],
            ObjectKind::View | ObjectKind::Function | ObjectKind::Sink | ObjectKind::Subscription => &[],
            ObjectKind::MaterializedView => &[
                "on_error",
                "allowed_lateness",
                "retention",
                "history",
                "partial_history",
                "share",
                "replan",
                "latency_target",
                "shed",
                "priority",
                "keep",
                "max_gap",
                "repair",
                "drill",
                "fillfactor",
            ],
        }
    }

    /// No `value` resets the option.
    pub fn set(&mut self, kind: ObjectKind, name: &str, value: Option<&str>) -> Result<()> {
        let names = Self::names(kind);
        if let Some(source) = self.source.as_mut().filter(|_| !names.contains(&name)) {
            source.generation += 1;
            // The connector judges its own, and says how they are shown.
            if !Reading::OPTIONS.contains(&name) {
                match value {
                    Some(value) => source.given.insert(name.into(), value.into()),
                    None => source.given.remove(name),
                };
                return Ok(());
            }
        } else if !names.contains(&name) {
            let mut known = if names.is_empty() { "none".into() } else { names.join(", ") };
            if matches!(kind, ObjectKind::Stream | ObjectKind::Table) {
                known += "; and more if it is created with a connector";
            }
            return Err(Error::new(
                SqlState::INVALID_PARAMETER_VALUE,
                format!("unrecognized {kind} option \"{name}\""),
            )
            .with_hint(format!("Its options are: {known}."))
            .suggesting(name, names.iter().copied()));
        }
        let invalid = |hint: &str| {
            let message = format!("invalid value for option \"{name}\": \"{}\"", value.unwrap_or_default());
            Error::new(SqlState::INVALID_PARAMETER_VALUE, message).with_hint(hint)
        };
        let duration = || {
            let hint = "Give a length of time with its unit, such as '5 minutes'.";
            value.map(|text| duration_us(text).ok_or_else(|| invalid(hint))).transpose()
        };
        let flag =
            || value.map(|text| text.to_lowercase().parse().map_err(|_| invalid("It is true or false."))).transpose();
        let count = |range: std::ops::RangeInclusive<i32>| {
            let hint = format!("Give a whole number from {} to {}.", range.start(), range.end());
            let number = |text: &str| text.trim().parse().ok().filter(|number| range.contains(number));
            value.map(|text| number(text).ok_or_else(|| invalid(&hint))).transpose()
        };
        match name {
            "paused" if let Some(source) = &mut self.source => source.is_paused = flag()?.unwrap_or(false),
            "follow" if let Some(source) = &mut self.source => source.follow = flag()?.unwrap_or(true),
            "max_rate" if let Some(source) = &mut self.source => {
                let rate = |text: &str| text.trim().parse().ok().filter(|rate| (RATE_MIN..=RATE_MAX).contains(rate));
                let hint = "Give the number of rows a second, such as 50000.";
                source.max_rate = value.map(|text| rate(text).ok_or_else(|| invalid(hint))).transpose()?;
            }
            "latency_target" => match duration()? {
                Some(..TARGET_US_MIN) => return Err(invalid("The least is '1 ms'.")),
                target_us => self.quality.target_us = target_us,
            },
            "shed" => {
                let written = value.unwrap_or("none").to_lowercase();
                let mode = ShedMode::NAMES.iter().find(|(name, _)| *name == written);
                self.quality.mode = mode.ok_or_else(|| invalid("It is 'none', 'tuples', 'keys' or 'windows'."))?.1;
            }
            "priority" => self.quality.priority = count(-COUNT_MAX..=COUNT_MAX)?.unwrap_or(0),
            "keep" => self.quality.keep = value.map(String::from),
            "max_gap" => self.quality.max_gap = count(1..=COUNT_MAX)?.map(i32::unsigned_abs),
            "repair" => self.quality.stays_inexact = flag()? == Some(false),
            "drill" => self.quality.drill = count(2..=DRILL_MAX)?.map(i32::unsigned_abs),
            "on_error" => match value.map(str::to_lowercase).as_deref() {
                Some("skip") => self.skip_errors = true,
                Some("fail") | None => self.skip_errors = false,
                Some(_) => return Err(invalid("It is 'fail' or 'skip'.")),
            },
            "partial_history" => self.partial_history = flag()?.unwrap_or(false),
            "share" => self.is_private = flag()? == Some(false),
            "replan" => self.keeps_plan = flag()? == Some(false),
            "expected_rate" => {
                let rate = |text: &str| text.trim().parse().ok().filter(|rate| (0.0..=RATE_MAX).contains(rate));
                let hint = "Give the number of rows a second, such as 50000.";
                self.expected_rate = value.map(|text| rate(text).ok_or_else(|| invalid(hint))).transpose()?;
            }
            "allowed_lateness" => self.allowed_lateness_us = duration()?.unwrap_or(0),
            "max_future" => self.max_future_us = duration()?.unwrap_or(0),
            "idle_timeout" => self.idle_timeout_us = duration()?.filter(|timeout_us| *timeout_us > 0),
            "erase_within" => self.erase_within_us = duration()?,
            "retention" => match duration()? {
                Some(0) if self.source.is_none() => {
                    let hint = "Only a source that can be read again takes it. Keep rows for at least a second.";
                    return Err(Error::unsupported("a retention of 0", hint));
                }
                retention_us => self.retention_us = retention_us,
            },
            "history" => {
                let is_size = |text: &&str| text.to_lowercase().ends_with('b');
                (self.history_us, self.history_bytes) = match value.filter(is_size) {
                    Some(size) => {
                        (None, size.parse::<bytesize::ByteSize>().map_err(|_| invalid("Give a time or a size."))?.0)
                    }
                    None => (Some(duration()?.unwrap_or(HISTORY_US)), HISTORY_BYTES),
                };
            }
            // The connector, which is known by now, or a storage hint, which cannot change a result.
            _ => {}
        }
        match value {
            Some(value) => self.written.insert(name.into(), value.into()),
            None => self.written.remove(name),
        };
        Ok(())
    }
}
