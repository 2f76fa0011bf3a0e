//! `GET /metrics`: the system relations in Prometheus's text format, in its base units.
//!
//! A metric is an expression over one of them. One whose name ends in `_total` is a counter, and NULL is no sample.

use std::fmt::Write;

use arrow::array::AsArray;
use arrow::datatypes::Float64Type;
use axum::Extension;
use axum::http::header;
use axum::response::IntoResponse;
use futures::TryStreamExt;

use super::Caller;
use super::response::Refusal;
use crate::coordinator::Batch;

struct Group {
    /// Its metrics are named `weir_SUBJECT_…`.
    subject: &'static str,
    /// What the label `SUBJECT` is, if there are several rows.
    label: Option<&'static str>,
    from: &'static str,
    /// A name, an expression and a help text.
    metrics: &'static [(&'static str, &'static str, &'static str)],
}

#[rustfmt::skip]
const GROUPS: &[Group] = &[
    Group { subject: "log", label: None, from: "weir.checkpoints WHERE status = 'completed'", metrics: &[
        ("position", "weir.position()", "The position of the newest commit."),
        ("checkpoint_position", "max(position)", "The position of the last checkpoint since the start."),
        ("checkpoint_timestamp_seconds", "extract(epoch FROM max(started))", "When that checkpoint began."),
    ] },
    Group { subject: "stream", label: Some("name"), from: "weir.streams", metrics: &[
        ("rows_total", "rows_in", "Rows committed."),
        ("late_rows_total", "rows_late", "Rows that arrived behind the watermark."),
        ("rejected_rows_total", "rows_rejected", "Records and rows that were refused."),
        ("watermark_timestamp_seconds", "extract(epoch FROM watermark)", "The watermark."),
        ("retained_bytes", "retained_bytes", "The size of the rows that are kept."),
    ] },
    Group { subject: "view", label: Some("name"), from: "weir.views", metrics: &[
        ("failed", "(status IN ('failed', 'suspended'))::int", "1 if reading it raises an error."),
        ("missing_target", "(status LIKE 'missing%')::int", "1 if it is missing its latency target."),
        ("lag_seconds", "lag_ms / 1000", "How long the oldest commit that it lacks has waited."),
        ("latency_p50_seconds", "latency_p50_ms / 1000", "From arrival to readable: the median of its last 512 changes."),
        ("latency_p99_seconds", "latency_p99_ms / 1000", "From arrival to readable: the 99th percentile of those."),
        ("latency_target_seconds", "latency_target_ms / 1000", "Its latency target."),
        ("kept_ratio", "share_kept", "The share of the last second's rows that it did not shed."),
        ("late_rows_total", "rows_late", "Rows that it left out as late."),
        ("shed_rows_total", "rows_shed", "Rows that it has shed."),
        ("failed_rows", "rows_failed", "Rows on which an expression fails."),
        ("state_bytes", "state_bytes", "The size of its operators' state, with what it shares."),
        ("contents_bytes", "contents_bytes", "The size of its rows."),
        ("history_bytes", "history_bytes", "The size of its history."),
    ] },
    Group { subject: "view", label: Some("view"), from: "weir.gaps GROUP BY view", metrics: &[
        ("open_gaps", "count(*) FILTER (WHERE NOT repaired AND given_up IS NULL)", "Gaps that wait for repair."),
        ("abandoned_gaps", "count(given_up)", "Listed gaps that cannot be repaired."),
    ] },
    Group { subject: "source", label: Some("name"), from: "weir.sources", metrics: &[
        ("failing", "(status ~ '^(retrying|failed)')::int", "1 if it is retrying or has failed."),
        ("rows_total", "rows_in", "Rows committed."),
        ("rejected_rows_total", "rows_rejected", "Records that were left out."),
        ("backlog", "backlog", "What it has yet to read, in its connector's unit."),
        ("lag_seconds", "lag_ms / 1000", "How long it has had a backlog."),
    ] },
    Group { subject: "sink", label: Some("name"), from: "weir.sinks", metrics: &[
        ("failing", "(error IS NOT NULL)::int", "1 if an error holds it up."),
        ("rows_total", "rows_out", "Rows delivered since the start."),
        ("retries_total", "retries", "Deliveries that were tried again."),
        ("lag_seconds", "lag_ms / 1000", "How long its oldest undelivered change has waited."),
        ("lag_bytes", "lag_bytes", "The size of the history that it holds back."),
    ] },
    Group { subject: "subscription", label: Some("name"), from: "weir.subscriptions WHERE name IS NOT NULL", metrics: &[
        ("failing", "(error IS NOT NULL)::int", "1 if an error holds it up."),
        ("lag_seconds", "lag_ms / 1000", "How long its oldest unacknowledged change has waited."),
        ("lag_bytes", "lag_bytes", "The size of the history that it holds back."),
    ] },
    Group { subject: "worker", label: Some("id"), from: "weir.workers", metrics: &[
        ("rows_total", "rows_in", "Rows taken in since the start."),
        ("busy_seconds_total", "cpu_ms / 1000", "Time spent in operators since the start."),
        ("state_bytes", "state_bytes", "The size of its operators' state."),
    ] },
    Group { subject: "node", label: Some("id"), from: "weir.nodes", metrics: &[
        ("cpu_seconds_total", "cpu_ms / 1000", "The processor time that it has used."),
        ("sent_bytes_total", "sent_bytes", "Bytes sent to other nodes since the start."),
        ("received_bytes_total", "received_bytes", "Bytes received from them."),
    ] },
    Group { subject: "scaling", label: None, from: "weir.scaling", metrics: &[
        ("workers", "workers", "The workers that there are, on all nodes."),
        ("workers_needed", "workers_needed", "The workers that the offered load needs, with headroom."),
        ("need_cores", "need", "The cores that the offered load keeps busy."),
        ("backlog_need_cores", "backlog_need", "The further cores that would clear the sources' backlogs in five minutes."),
        ("bottleneck_need_cores", "bottleneck_need", "The costliest operator's part of the need."),
        ("skew_need_cores", "coalesce(skew_need, 0)", "The part of the need that falls to one worker, however many there are."),
    ] },
];

pub async fn get(Extension(caller): Extension<Caller>) -> Result<impl IntoResponse, Refusal> {
    let ((mut session, _notices), mut text) = (caller.session(), String::new());
    for group in GROUPS {
        let values = String::from_iter(group.metrics.iter().map(|(_, value, _)| format!(", ({value})::float8")));
        let query = format!("SELECT {}::text{values} FROM {}", group.label.unwrap_or("NULL"), group.from);
        let batches: Vec<Batch> = session.run(&query).await?.batches.try_collect().await?;
        group.write(&batches, &mut text).map_err(crate::error::Error::internal)?;
    }
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

impl Group {
    /// The first column is the label, and the others are the metrics.
    fn write(&self, batches: &[Batch], text: &mut String) -> std::fmt::Result {
        let labelled = |label: &str| {
            let escaped = label.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
            format!("{{{}=\"{escaped}\"}}", self.subject)
        };
        let labels = batches.iter().flat_map(|batch| batch.rows.column(0).as_string_view());
        let labels = Vec::from_iter(labels.map(|label| label.map(labelled).unwrap_or_default()));
        for (column, (name, _, help)) in (1..).zip(self.metrics) {
            let name = format!("weir_{}_{name}", self.subject);
            let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
            writeln!(text, "# HELP {name} {help}\n# TYPE {name} {kind}")?;
            let values = batches.iter().flat_map(|batch| batch.rows.column(column).as_primitive::<Float64Type>());
            for (label, value) in labels.iter().zip(values).filter_map(|(label, value)| Some((label, value?))) {
                writeln!(text, "{name}{label} {value}")?;
            }
        }
        Ok(())
    }
}
