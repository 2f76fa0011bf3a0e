//! A vertex as a line of EXPLAIN.

use super::{Call, Grouping, Operation, RelationId, Scalar, ScalarOperation, Vertex, Windowed};
use crate::data::{Column, display_span};
use crate::functions::aggregates::Function;

impl Operation {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Scan { .. } => "scan",
            Self::Empty => "empty",
            Self::OneRow | Self::Values { .. } => "values",
            Self::Unnest { .. } => "unnest",
            Self::Map { .. } => "map",
            Self::Temporal { .. } => "temporal",
            Self::Shed(_) => "shed",
            Self::Union => "union",
            Self::Assign { .. } => "assign",
            Self::Combine { .. } => "combine",
            Self::Exchange | Self::Shuffle { .. } => "exchange",
            Self::Join(_) => "join",
            Self::Slide { .. } => "slide",
            Self::Aggregate { .. } => "aggregate",
            Self::Prune { .. } => "prune",
            Self::Top { .. } => "top",
            Self::Over { .. } => "over",
            Self::Sessions(_) => "sessions",
            Self::CountWindows { .. } => "count windows",
            Self::Pace { .. } => "pace",
            Self::Arrears { .. } => "arrears",
            Self::Match { .. } => "match",
            Self::Recursion(_) => "recursion",
            Self::Index { .. } => "index",
            Self::Route(_) => "predicate index",
            Self::Family(_) => "shared combine",
            Self::Sample(_) => "shared sample",
        }
    }
}

impl Vertex {
    /// Those of its first input.
    pub fn input_names(&self) -> Vec<String> {
        self.input_columns.first().map(|columns| names(columns)).unwrap_or_default()
    }

    /// `order` is that of its conditions, if it is running.
    pub fn describe(&self, relation_name: &dyn Fn(RelationId) -> String, order: &[usize]) -> String {
        let input = self.input_names();
        let list = |scalars: &[Scalar], separator| {
            scalars.iter().map(|scalar| scalar.display(&input)).collect::<Vec<_>>().join(separator)
        };
        let tests = |conditions: &[Scalar]| {
            let ordered = (0..conditions.len()).map(|at| conditions[order.get(at).map_or(at, |it| *it)].clone());
            match conditions {
                [only] => only.display(&input),
                _ => Scalar::Apply(ScalarOperation::And, ordered.collect()).display(&input),
            }
        };
        let pick = |columns: &[usize], names: &[String]| {
            columns.iter().map(|column| names[*column].as_str()).collect::<Vec<_>>().join(", ")
        };
        match &self.operation {
            Operation::Scan { relation, .. } => {
                let named = names(&self.columns).into_iter().filter(|name| !name.is_empty());
                format!("Scan {} [{}]", relation_name(*relation), Vec::from_iter(named).join(", "))
            }
            Operation::Empty => "Empty".into(),
            Operation::Index { key, .. } => format!("Index by [{}] (state: grows with the rows)", pick(key, &input)),
            Operation::Route(fan) => format!("Predicate index on {}", list(fan.subject.as_slice(), "")),
            Operation::Family(family) => {
                let values: Vec<String> = family.values.iter().map(|(value, _)| value.display(&input)).collect();
                let mut line = String::from("Shared Combine");
                line.extend(family.time.map(|time| format!(" slices of {}", values[time])));
                line +=
                    &format!(" key=[{}] {}", pick(&family.keys, &values), describe_calls(&family.grouping, &values));
                line.extend(family.fan.subject.iter().map(|it| format!(" by ranges of {}", it.display(&input))));
                line.extend((!family.conditions.is_empty()).then(|| format!(" where {}", tests(&family.conditions))));
                line
            }
            Operation::Sample(sample) => {
                let values = Vec::from_iter(sample.values.iter().map(|(value, _)| value.clone()));
                let mut line = format!("Shared Map [{}] of the rows that any view keeps", list(&values, ", "));
                line.extend((!sample.conditions.is_empty()).then(|| format!(" where {}", tests(&sample.conditions))));
                line
            }
            Operation::OneRow => "OneRow".into(),
            Operation::Map { conditions, outputs } if conditions.is_empty() => format!("Map [{}]", list(outputs, ", ")),
            Operation::Map { conditions, outputs } => {
                format!("Map [{}] where {}", list(outputs, ", "), tests(conditions))
            }
            Operation::Temporal { conditions, .. } => {
                format!(
                    "Temporal where {} (state: bounded by the rows that time can still change)",
                    list(conditions, " AND ")
                )
            }
            Operation::Values { rows } => format!("Values [{}] rows={}", names(&self.columns).join(", "), rows.len()),
            Operation::Unnest { arrays, .. } => format!("Unnest [{}]", input[input.len() - arrays..].join(", ")),
            Operation::Shed(shed) => {
                let mut line = match shed.keys.as_deref() {
                    None => "Shed tuples".into(),
                    Some([]) => "Shed windows".into(),
                    Some(keys) => format!("Shed keys [{}]", list(keys, ", ")),
                };
                line.extend(shed.keep.iter().map(|keep| format!(" unless {}", keep.display(&input))));
                line
            }
            Operation::Union => "Union".into(),
            Operation::Assign { time, window } => format!("Assign {} by {}", window.describe(), input[*time]),
            Operation::Combine { grouping, keys, slices } => {
                let slices = slices.map(|(time, _)| format!(" slices of {}", input[time])).unwrap_or_default();
                format!("Combine{slices} key=[{}] {}", pick(keys, &input), describe_calls(grouping, &input))
            }
            Operation::Prune { top, .. } => format!("Prune to the first {} of each key", top.last),
            Operation::Top { sorting, top } => sorting.describe_top(top, &input),
            Operation::Over { sorting, calls } => sorting.describe_over(calls, &input),
            Operation::Sessions(sessions) => sessions.describe(&input),
            Operation::CountWindows { keys, window, on_close, .. } => {
                let (keys, when) = (pick(keys, &input), if *on_close { " on close" } else { "" });
                let (slide, size) = (window.slide_us, window.size_us);
                format!("COUNT_WINDOW({slide}, {size}) key=[{keys}]{when} (state: grows with the keys)")
            }
            Operation::Pace { every_us, .. } => {
                format!("Pace every {} (state: bounded by the changes in that time)", display_span(*every_us))
            }
            Operation::Arrears { .. } => "Arrears (state: the corrections that a repair has yet to give)".into(),
            Operation::Match { pattern, .. } => pattern.describe(&input),
            Operation::Recursion(recursion) => recursion.describe(),
            Operation::Exchange => "Exchange by key".into(),
            Operation::Shuffle { key } => format!("Exchange by [{}]", pick(key, &input)),
            Operation::Join(join) => join.describe([input, names(&self.input_columns[1])]),
            Operation::Slide { windowed, on_close: false, .. } => {
                format!("Slide {}", windowed.window.describe())
            }
            Operation::Slide { windowed, .. } => {
                format!("Slide {} on close (state: bounded by the watermark)", windowed.window.describe())
            }
            Operation::Aggregate { grouping, windowed } => {
                let keyed = self.columns.len() > grouping.calls.len();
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

fn names(columns: &[Column]) -> Vec<String> {
    columns.iter().map(|column| column.name.clone()).collect()
}

pub(super) fn describe_calls(grouping: &Grouping, input: &[String]) -> String {
    let describe = |call: &Call| {
        let argument = call.argument.as_ref().map_or("*", |(column, _)| &input[*column]);
        format!("{}({}{argument})", call.function, if call.distinct { "DISTINCT " } else { "" })
    };
    grouping.calls.iter().filter(|call| call.function != Function::IsExact).map(describe).collect::<Vec<_>>().join(", ")
}
