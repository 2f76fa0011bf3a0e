//! The options of a stream or table that has a connector.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::data::Zone;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub connector: String,
    /// The connector's own options, with their secrets.
    pub given: BTreeMap<String, String>,
    pub zone: Zone,
    pub is_paused: bool,
    pub follow: bool,
    /// Rows a second.
    pub max_rate: Option<f64>,
    /// The same for all sources of a database.
    pub database: u64,
    /// The positions that the source chose at CREATE.
    pub start: BTreeMap<String, String>,
    /// Goes up with each ALTER that bears on reading. What was read under an earlier one does not commit.
    pub generation: u32,
}

impl Reading {
    /// Those that the coordinator acts on, whatever the connector.
    pub const OPTIONS: [&str; 4] = ["connector", "paused", "follow", "max_rate"];

    pub fn new(connector: &str, zone: Zone) -> Self {
        let (given, is_paused, max_rate, database, start, generation) = Default::default();
        Self {
            connector: connector.to_lowercase(),
            given,
            zone,
            is_paused,
            follow: true,
            max_rate,
            database,
            start,
            generation,
        }
    }
}
