//! SESSION: each key's runs of rows that are less than a gap apart.

use serde::{Deserialize, Serialize};

use super::describe::describe_calls;
use super::{Grouping, Watermark};
use crate::data::display_span;

/// Its input was shuffled by `keys`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sessions {
    pub keys: Vec<usize>,
    pub time: usize,
    pub gap_us: i64,
    /// Without one, no session closes.
    pub watermark: Option<Watermark>,
    pub allowed_lateness_us: i64,
    pub on_close: bool,
    /// With one, the input only grows, and each session gives a row: its start and end, the keys, then the results.
    /// Without, each row of the input is given with its session's start and end.
    pub grouping: Option<Grouping>,
}

impl Sessions {
    pub(super) fn describe(&self, input: &[String]) -> String {
        let keys = Vec::from_iter(self.keys.iter().map(|key| input[*key].as_str())).join(", ");
        let calls = self.grouping.as_ref().map_or("rows".into(), |grouping| describe_calls(grouping, input));
        let when = if self.on_close { " on close" } else { "" };
        let state = match self.watermark {
            Some(_) => "bounded by the watermark",
            None => "unbounded, as no watermark closes its sessions",
        };
        format!(
            "SESSION({}) by {} key=[{keys}] {calls}{when} (state: {state})",
            display_span(self.gap_us),
            input[self.time]
        )
    }
}
