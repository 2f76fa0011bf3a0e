//! From a bound query to the operators that maintain it.
//!
//! First the query becomes a [`Tree`], in which every level is a [`Mapping`] over a source and knows
//! its [`Traits`]: from those, each aggregate picks its cheapest form. Then the tree is written out
//! from the top down, so that each level asks the one below for only the columns that it uses.

mod aggregate;
mod emit;
mod join;
mod now;
mod over;
mod pattern;
mod ranking;
mod recursion;
#[cfg(test)]
mod tests;
mod unnest;
mod watermarks;
mod windows;

use datafusion::common::DFSchema;
use datafusion::logical_expr::{Distinct, LogicalPlan, TableScan};
use recursive::recursive;

use self::aggregate::Aggregation;
pub(super) use self::aggregate::aggregate_call;
pub use self::windows::pace;
use super::Scanned;
use super::mapping::Mapping;
use super::query::{Counting, Windowing, arrange, fold_constants};
use crate::catalog::{TimeTrait, Traits};
use crate::data::{Column, SqlType};
use crate::error::{Error, Result, SqlState};
use crate::plan::{CLOCK, Edge, Field, Plan, RelationId, Scalar, Watermark, Window};

pub struct Request<'a> {
    /// The view's columns.
    pub columns: &'a [Column],
    pub on_close: bool,
    pub allowed_lateness_us: i64,
}

/// `plan` has no parameters left.
pub fn lower(plan: LogicalPlan, request: &Request) -> Result<(Plan, Traits)> {
    let looked_up = join::in_time::looked_up(&plan)?;
    let mut lowering =
        Lowering { request, looked_up, closes_windows: false, eliminated: Vec::new(), recursions: Vec::new() };
    let unique_keys = |scan: &TableScan| match Scanned::of(scan) {
        Some(Scanned::Stored(definition)) => definition.traits().keys,
        _ => Vec::new(),
    };
    let mut tree = lowering.tree(&arrange(fold_constants(plan)?, Some(&unique_keys))?)?;
    if !lowering.closes_windows && (request.on_close || request.allowed_lateness_us > 0) {
        let clause = if request.on_close { "EMIT ON WINDOW CLOSE" } else { "allowed_lateness" };
        return Err(Error::new(SqlState::FEATURE_NOT_SUPPORTED, format!("{clause} needs windows that close"))
            .with_hint(
                "GROUP BY window_end over a window such as TUMBLE, on the column that the stream's WATERMARK is for.",
            ));
    }
    tree.columns = request.columns.to_vec();
    Ok((emit::plan(&tree, request, lowering.eliminated)?, tree.traits()))
}

struct Tree {
    source: Source,
    /// Of the source.
    source_columns: Vec<Column>,
    source_traits: Traits,
    mapping: Mapping,
    columns: Vec<Column>,
}

enum Source {
    Scan { relation: RelationId, fields: Vec<Field> },
    OneRow,
    Values(Vec<Vec<Scalar>>),
    Unnest { input: Box<Tree>, arrays: usize, padded: bool },
    Tree(Box<Tree>),
    Union(Vec<Tree>),
    Assign { input: Box<Tree>, time: usize, window: Window },
    Temporal { input: Box<Tree>, conditions: Vec<Scalar> },
    Aggregate(Box<Aggregation>),
    Join(Box<join::Joining>),
    Ranking(Box<ranking::Ranking>),
    Keyed(Box<windows::Keyed>),
    Match(Box<pattern::Matching>),
    Recursion(Box<recursion::Recursing>),
    Feedback(String),
}

fn columns_of(schema: &DFSchema) -> Result<Vec<Column>> {
    schema.fields().iter().map(|field| Ok(Column::new(field.name(), SqlType::from_arrow(field.data_type())?))).collect()
}

/// The traits of a window's start and end, over a time with this `watermark`.
fn edges(watermark: Option<&Watermark>, window: Window, allowed_lateness_us: i64) -> [TimeTrait; 2] {
    [Edge::Start, Edge::End].map(|edge| TimeTrait {
        watermark: watermark.map(|of| Watermark::Edge { of: Box::new(of.clone()), window, edge, allowed_lateness_us }),
        // The windows of CUMULATE share their start.
        window_edge: edge == Edge::End || window.period.is_none(),
    })
}

impl Tree {
    fn new(source: Source, columns: Vec<Column>, source_traits: Traits) -> Self {
        Self {
            source,
            source_columns: columns.clone(),
            source_traits,
            mapping: Mapping::identity(0..columns.len()),
            columns,
        }
    }

    fn traits(&self) -> Traits {
        let Traits { append_only, keys, times } = &self.source_traits;
        let outputs = &self.mapping.outputs;
        let output_of = |column: &usize| outputs.iter().position(|output| *output == Scalar::Column(*column));
        let time_of = |output: &Scalar| {
            if let Scalar::Column(column) = output { times[*column].clone() } else { TimeTrait::default() }
        };
        Traits {
            append_only: *append_only,
            keys: keys.iter().filter_map(|key| key.iter().map(output_of).collect()).collect(),
            times: outputs.iter().map(time_of).collect(),
        }
    }

    /// Whether no two rows have equal values in `columns`.
    fn is_unique_by(&self, columns: &[usize]) -> bool {
        self.traits().keys.iter().any(|key| key.iter().all(|column| columns.contains(column)))
    }

    /// Puts `mapping`, which gives columns of these types, on top.
    fn then(self, mapping: Mapping, columns: Vec<Column>) -> Result<Self> {
        let timeless = mapping.conditions.iter().map(|condition| condition.with_now_in(0));
        if let Some(function) = timeless.chain(mapping.outputs.iter().cloned()).find_map(|it| it.volatile_name()) {
            let hint = "A view depends on its input alone, though WHERE and HAVING may compare with now(). \
                        For when a row arrived, use the stream's _time column.";
            return Err(Error::unsupported(format!("{function}() in a continuous query"), hint));
        }
        if mapping.columns().last().is_some_and(|last| *last >= self.columns.len()) {
            return Err(Error::unsupported("a parameter in a view", "Write the value itself."));
        }
        if mapping.conditions.iter().any(Scalar::reads_now) {
            return self.then_in_time(mapping, columns);
        }
        // The binder's names are its own, so a column goes by its expression.
        let names: Vec<String> = self.columns.iter().map(|column| column.name.clone()).collect();
        let named = |(column, output): (Column, &Scalar)| Column {
            name: crate::data::clip(&output.display(&names)).into(),
            ..column
        };
        let columns = columns.into_iter().zip(&mapping.outputs).map(named).collect();
        Ok(match self.mapping.then(&mapping, &[]) {
            Some(mapping) => Self { mapping, columns, ..self }.with_bounds_absorbed(),
            None => {
                let (source_columns, source_traits) = (self.columns.clone(), self.traits());
                Self { source: Source::Tree(Box::new(self)), source_columns, source_traits, mapping, columns }
            }
        })
    }
}

struct Lowering<'a> {
    request: &'a Request<'a>,
    /// The tables whose older versions are read too.
    looked_up: Vec<RelationId>,
    /// Some aggregate has windows and a watermark.
    closes_windows: bool,
    eliminated: Vec<String>,
    /// The names of those whose steps are being lowered.
    recursions: Vec<String>,
}

impl Lowering<'_> {
    #[recursive]
    fn tree(&mut self, plan: &LogicalPlan) -> Result<Tree> {
        let columns = columns_of(plan.schema())?;
        match plan {
            LogicalPlan::TableScan(scan) if let Some(rows) = self.feedback(scan, &columns) => Ok(rows),
            LogicalPlan::TableScan(scan) => {
                let Some(Scanned::Stored(definition)) = Scanned::of(scan) else {
                    return Err(Error::unsupported(
                        format!("the system relation {} in a continuous query", scan.table_name),
                        "Read it with an ordinary SELECT.",
                    ));
                };
                let (fields, mut traits) = (Scanned::fields(scan), definition.traits());
                traits.keys.retain(|_| !(definition.is_tightened && self.looked_up.contains(&definition.id)));
                let time_of = |field: &Field| match field {
                    Field::Stored(it) => traits.times[*it].clone(),
                    Field::Time => TimeTrait { watermark: Some(Watermark::Stream(CLOCK)), window_edge: false },
                    _ => TimeTrait::default(),
                };
                traits.times = fields.iter().map(time_of).collect();
                // A repair can come at any time.
                traits.times.iter_mut().filter(|_| definition.shedding().is_some()).for_each(|it| it.watermark = None);
                Ok(Tree::new(Source::Scan { relation: definition.id, fields }, columns, traits))
            }
            LogicalPlan::EmptyRelation(empty) if empty.produce_one_row && columns.is_empty() => {
                Ok(Tree::new(Source::OneRow, columns, Traits { append_only: true, ..Traits::default() }))
            }
            LogicalPlan::SubqueryAlias(alias) => self.tree(&alias.input),
            LogicalPlan::Projection(it) => {
                self.tree(&it.input)?.then(Mapping::projection(&it.expr, it.input.schema())?, columns)
            }
            LogicalPlan::Filter(it) => {
                self.tree(&it.input)?.then(Mapping::filter(&it.predicate, it.input.schema())?, columns)
            }
            LogicalPlan::Union(union) => {
                Ok(Self::union(union.inputs.iter().map(|it| self.tree(it)).collect::<Result<_>>()?))
            }
            LogicalPlan::Aggregate(aggregate) => self.aggregate(aggregate),
            LogicalPlan::Distinct(Distinct::All(input)) => {
                let input = self.tree(input)?;
                self.group(input, columns.len(), Vec::new())
            }
            LogicalPlan::Extension(it) if let Some(node) = it.node.as_any().downcast_ref() => self.pattern(node),
            LogicalPlan::Extension(extension) if let Some(join) = extension.node.as_any().downcast_ref() => {
                self.time_join(join)
            }
            LogicalPlan::Extension(extension) => match extension.node.as_any().downcast_ref::<Windowing>() {
                Some(windowing) => self.windowing(windowing),
                None => match extension.node.as_any().downcast_ref::<Counting>() {
                    Some(counting) => self.counting(counting),
                    None => Err(not_maintained(extension.node.name())),
                },
            },
            LogicalPlan::Join(join) => self.join(join),
            LogicalPlan::Window(window) => self.window(window),
            LogicalPlan::Limit(limit) => self.limit(limit),
            LogicalPlan::Sort(sort) => self.tree(&sort.input),
            LogicalPlan::Values(values) => Self::values(values),
            LogicalPlan::Unnest(unnest) => self.unnest(unnest),
            LogicalPlan::RecursiveQuery(query) => self.recursion(query),
            _ => Err(not_maintained("this kind of query")),
        }
    }

    fn union(inputs: Vec<Tree>) -> Tree {
        let all: Vec<Traits> = inputs.iter().map(Tree::traits).collect();
        let columns = inputs[0].columns.clone();
        let time_of = |column: usize| {
            let (mut watermarks, mut complete) = (Vec::new(), true);
            for traits in &all {
                match traits.times[column].watermark.clone() {
                    Some(Watermark::Least(least)) => watermarks.extend(least),
                    Some(watermark) => watermarks.push(watermark),
                    None => complete = false,
                }
            }
            watermarks.dedup();
            let window_edge = all.iter().all(|traits| traits.times[column].window_edge);
            TimeTrait { watermark: complete.then_some(Watermark::Least(watermarks)), window_edge }
        };
        let append_only = all.iter().all(|traits| traits.append_only);
        let traits = Traits { append_only, keys: Vec::new(), times: (0..columns.len()).map(time_of).collect() };
        Tree::new(Source::Union(inputs), columns, traits)
    }

    fn assign(input: Tree, time: usize, window: Window) -> Tree {
        let mut traits = input.traits();
        traits.times.extend(edges(traits.times[time].watermark.clone().as_ref(), window, 0));
        traits.keys.retain(|_| window.is_tumbling());
        let edges = ["window_start", "window_end"].map(|name| Column::new(name, input.columns[time].sql_type.clone()));
        let columns = input.columns.iter().cloned().chain(edges).collect();
        Tree::new(Source::Assign { input: Box::new(input), time, window }, columns, traits)
    }
}

fn not_maintained(what: &str) -> Error {
    Error::unsupported(
        format!("{what} in a continuous query"),
        "Leave it out, and use it in the SELECT that reads the view.",
    )
}
