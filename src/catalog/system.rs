//! The relations in the schema `weir`, which describe the running server.

use crate::data::{Column, SqlType};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SystemRelation {
    Streams,
    Sources,
    Views,
    Operators,
    PlanChanges,
    Gaps,
    Errors,
    LateRows,
    Subscriptions,
    Checkpoints,
    Workers,
}

impl SystemRelation {
    pub const ALL: [(&str, Self); 11] = [
        ("streams", Self::Streams),
        ("sources", Self::Sources),
        ("views", Self::Views),
        ("operators", Self::Operators),
        ("plan_changes", Self::PlanChanges),
        ("gaps", Self::Gaps),
        ("errors", Self::Errors),
        ("late_rows", Self::LateRows),
        ("subscriptions", Self::Subscriptions),
        ("checkpoints", Self::Checkpoints),
        ("workers", Self::Workers),
    ];

    pub fn columns(self) -> Vec<Column> {
        use SqlType::{BigInt, Boolean, Double, Text, TimestampTz};
        let columns: &[(&str, SqlType)] = match self {
            Self::Streams => &[
                ("name", Text),
                ("rows_in", BigInt),
                ("rows_late", BigInt),
                ("rows_rejected", BigInt),
                ("rate", Double),
                ("watermark", TimestampTz),
                ("skew_ms", Double),
                ("retained_bytes", BigInt),
                ("lag_ms", Double),
            ],
            Self::Sources => &[
                ("name", Text),
                ("connector", Text),
                ("status", Text),
                ("position", BigInt),
                ("offsets", Text),
                ("backlog", BigInt),
                ("lag_ms", Double),
                ("rows_in", BigInt),
                ("rows_rejected", BigInt),
                ("rows_late", BigInt),
                ("watermark", TimestampTz),
                ("error", Text),
                ("note", Text),
            ],
            Self::Views => &[
                ("name", Text),
                ("status", Text),
                ("position", BigInt),
                ("lag_ms", Double),
                ("latency_p50_ms", Double),
                ("latency_p99_ms", Double),
                ("latency_target_ms", Double),
                ("rows_late", BigInt),
                ("rows_shed", BigInt),
                ("rows_failed", BigInt),
                ("state_bytes", BigInt),
                ("contents_bytes", BigInt),
                ("history_bytes", BigInt),
                ("share_kept", Double),
            ],
            Self::Operators => &[
                ("id", BigInt),
                ("kind", Text),
                ("views", SqlType::Array(Box::new(Text))),
                ("rate_in", Double),
                ("rate_out", Double),
                ("selectivity", Double),
                ("cpu_ms", Double),
                ("state_bytes", BigInt),
                ("rows_in", BigInt),
                ("rows_out", BigInt),
                ("detail", Text),
            ],
            Self::PlanChanges => &[
                ("at", TimestampTz),
                ("view", Text),
                ("reason", Text),
                ("cost_before", Double),
                ("cost_after", Double),
            ],
            Self::Gaps => &[
                ("view", Text),
                ("window_start", TimestampTz),
                ("window_end", TimestampTz),
                ("from_pos", BigInt),
                ("to_pos", BigInt),
                ("rows_shed", BigInt),
                ("repaired", Boolean),
                ("given_up", Text),
            ],
            Self::Errors | Self::LateRows => &[("relation", Text), ("pos", BigInt), ("reason", Text), ("data", Text)],
            Self::Subscriptions => &[
                ("id", BigInt),
                ("relation", Text),
                ("status", Text),
                ("position", BigInt),
                ("lag_ms", Double),
                ("rows_sent", BigInt),
                ("started", TimestampTz),
            ],
            Self::Checkpoints => &[
                ("id", BigInt),
                ("status", Text),
                ("position", BigInt),
                ("started", TimestampTz),
                ("duration_ms", Double),
                ("written_bytes", BigInt),
                ("error", Text),
            ],
            Self::Workers => &[
                ("id", BigInt),
                ("status", Text),
                ("position", BigInt),
                ("lag_ms", Double),
                ("rows_in", BigInt),
                ("cpu_ms", Double),
                ("state_bytes", BigInt),
            ],
        };
        columns.iter().map(|(name, sql_type)| Column::new(*name, sql_type.clone())).collect()
    }
}
