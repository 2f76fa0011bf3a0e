//! A plan as the lines that EXPLAIN shows: each operator above its inputs.

use super::{Call, Grouping, Node, Operation, Plan, RelationId, Scalar, Window, Windowed};
use crate::data::display_span;

impl Plan {
    pub fn explain(&self, relation_name: &dyn Fn(RelationId) -> String) -> Vec<String> {
        let mut lines = Vec::new();
        let mut pending = vec![(self.output(), 0)];
        while let Some((node, depth)) = pending.pop() {
            lines.push(format!("{}{}", "  ".repeat(depth), self.describe(node, relation_name)));
            pending.extend(node.inputs.iter().rev().map(|input| (self.node(*input), depth + 1)));
        }
        lines
    }

    fn describe(&self, node: &Node, relation_name: &dyn Fn(RelationId) -> String) -> String {
        let names = |node: &Node| node.columns.iter().map(|column| column.name.clone()).collect::<Vec<_>>();
        let input = node.inputs.first().map(|input| names(self.node(*input))).unwrap_or_default();
        let list = |scalars: &[Scalar], separator| {
            scalars.iter().map(|scalar| scalar.display(&input)).collect::<Vec<_>>().join(separator)
        };
        match &node.operation {
            Operation::Scan { relation, .. } => {
                format!("Scan {} [{}]", relation_name(*relation), names(node).join(", "))
            }
            Operation::OneRow => "OneRow".into(),
            Operation::Map { conditions, outputs } if conditions.is_empty() => format!("Map [{}]", list(outputs, ", ")),
            Operation::Map { conditions, outputs } => {
                format!("Map [{}] where {}", list(outputs, ", "), list(conditions, " AND "))
            }
            Operation::Temporal { conditions, .. } => {
                format!(
                    "Temporal where {} (state: bounded by the rows that time can still change)",
                    list(conditions, " AND ")
                )
            }
            Operation::Values { rows } => format!("Values [{}] rows={}", names(node).join(", "), rows.len()),
            Operation::Unnest { arrays, .. } => format!("Unnest [{}]", input[input.len() - arrays..].join(", ")),
            Operation::Union => "Union".into(),
            Operation::Assign { time, window } => format!("Assign {} by {}", describe_window(window), input[*time]),
            Operation::Combine { grouping, keys, slices } => {
                let keys: Vec<&str> = keys.iter().map(|key| input[*key].as_str()).collect();
                let slices = slices.map(|(time, _)| format!(" slices of {}", input[time])).unwrap_or_default();
                format!("Combine{slices} key=[{}] {}", keys.join(", "), describe_calls(grouping, &input))
            }
            Operation::Prune { top, .. } => format!("Prune to the first {} of each key", top.last),
            Operation::Top { sorting, top } => sorting.describe_top(top, &input),
            Operation::Over { sorting, calls } => sorting.describe_over(calls, &input),
            Operation::Exchange => "Exchange by key".into(),
            Operation::Shuffle { key } => {
                format!(
                    "Exchange by [{}]",
                    key.iter().map(|column| input[*column].as_str()).collect::<Vec<_>>().join(", ")
                )
            }
            Operation::Join(join) => join.describe([input, names(self.node(node.inputs[1]))]),
            Operation::Slide { windowed, on_close: false, .. } => {
                format!("Slide {}", describe_window(&windowed.window))
            }
            Operation::Slide { windowed, .. } => {
                format!("Slide {} on close (state: bounded by the watermark)", describe_window(&windowed.window))
            }
            Operation::Aggregate { grouping, windowed } => {
                let keyed = node.columns.len() > grouping.calls.len();
                let keeps_values = |call: &Call| call.distinct || call.function.keeps_values(grouping.retractions);
                let state = match windowed {
                    Some(Windowed { watermark: Some(_), .. }) => "bounded by the watermark",
                    Some(_) => "unbounded, as no watermark closes its windows",
                    None if grouping.calls.iter().any(keeps_values) => "grows with the distinct values",
                    None if keyed => "grows with the keys",
                    None => "bounded",
                };
                format!("Aggregate (state: {state})")
            }
        }
    }
}

fn describe_calls(grouping: &Grouping, input: &[String]) -> String {
    let describe = |call: &Call| {
        let argument = call.argument.as_ref().map_or("*", |(column, _)| &input[*column]);
        format!("{}({}{argument})", call.function, if call.distinct { "DISTINCT " } else { "" })
    };
    grouping.calls.iter().map(describe).collect::<Vec<_>>().join(", ")
}

fn describe_window(window: &Window) -> String {
    let offset =
        if window.offset_us == 0 { String::new() } else { format!(", offset {}", display_span(window.offset_us)) };
    match *window {
        Window::INSTANT => "each window".into(),
        _ if window.is_tumbling() => format!("TUMBLE({}{offset})", display_span(window.size_us)),
        _ => format!("HOP({}, {}{offset})", display_span(window.slide_us), display_span(window.size_us)),
    }
}
