//! The node that windows in FROM bind to.
//!
//! A view maintains it with operators of its own. An ordinary SELECT lowers it to one row for each window that a
//! row is in: by counting, and for sessions and row numbers with DataFusion's window functions.

use std::cmp::Ordering;
use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, LazyLock};

use datafusion::common::{self, DFSchema, DFSchemaRef, ScalarValue};
use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::functions_window::lead_lag::{lag_udwf, lead_udwf};
use datafusion::logical_expr::expr::WindowFunction;
use datafusion::logical_expr::{Expr, Extension, LogicalPlan, UserDefinedLogicalNodeCore, WindowFrame, lit, when};

use super::binder::{Computed, columns_of, named, null, project};
use super::counting::Counting;
use super::over;
use super::select::filter;
use super::series::append;
use super::typed::Typed;
use crate::data::{SqlType, Zone};
use crate::error::{Error, Result};
use crate::functions::{Function, Overload, Parameter};
use crate::plan::Window;

/// Each row of `input` once for each window that holds it. A row whose time is NULL is in none.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Windowing {
    pub input: LogicalPlan,
    /// Columns of `input`, each value of which has windows of its own. Fixed windows have none.
    pub keys: Vec<usize>,
    /// A column of `input`: a timestamp or timestamptz, or for counts a bigint that rises as rows arrive.
    pub time: usize,
    pub cutting: Cutting,
    /// The input's fields, then the window's start and end, which have the time's type.
    schema: DFSchemaRef,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cutting {
    Fixed(Window),
    Sessions {
        gap_us: i64,
    },
    /// Over each key's row numbers.
    Counts(Window),
}

type Arithmetic = LazyLock<Overload>;

static FIRST: Arithmetic = LazyLock::new(|| of_window("first window", |window, time| Some(window.first_after(time))));
static LAST: Arithmetic =
    LazyLock::new(|| of_window("last window", |window, time| Some(window.starts_around(window.reading(time)).end - 1)));
static START: Arithmetic = LazyLock::new(|| of_window("window_start", |window, start| Some(window.edges(start)[0])));
static END: Arithmetic = LazyLock::new(|| {
    of_window("window_end", |window, start| (!window.is_skipped(start)).then(|| window.edges(start)[1]))
});
static PLUS: Arithmetic = LazyLock::new(|| {
    Overload::new("shifted", [const { Parameter::Any }; 2], SqlType::BigInt, |call| {
        call.map(|(value, by): (i64, i64)| Ok(value + by))
    })
});

/// A function of a time or a start, and of a window as JSON.
fn of_window(name: &'static str, function: fn(&Window, i64) -> Option<i64>) -> Overload {
    Overload::new(name, [const { Parameter::Any }; 2], SqlType::BigInt, move |call| {
        let window = serde_json::from_str(call.constant(1).unwrap_or_default()).map_err(Error::internal)?;
        call.map(|(time, _): (i64, &str)| Ok(function(&window, time)))
    })
}

fn call(overload: &'static Overload, (value, of): (&Expr, &SqlType), with: Expr, result: &SqlType) -> Expr {
    Function::new(overload, result.clone(), Zone::UTC).taking(vec![of.clone()]).call(vec![value.clone(), with])
}

impl Windowing {
    pub(super) fn new(
        input: LogicalPlan,
        keys: Vec<usize>,
        time: usize,
        cutting: Cutting,
        bounds: [common::Column; 2],
    ) -> common::Result<Self> {
        let data_type = input.schema().field(time).data_type();
        let bounds = bounds
            .map(|bound| (bound.relation, Arc::new(arrow::datatypes::Field::new(bound.name, data_type.clone(), true))));
        let fields = input.schema().iter().map(|(qualifier, field)| (qualifier.cloned(), field.clone())).chain(bounds);
        let schema = Arc::new(DFSchema::new_with_metadata(fields.collect(), input.schema().metadata().clone())?);
        Ok(Self { input, keys, time, cutting, schema })
    }

    pub(super) fn into_plan(self) -> LogicalPlan {
        LogicalPlan::Extension(Extension { node: Arc::new(self) })
    }

    fn bounds(&self) -> [common::Column; 2] {
        [2, 1].map(|back| self.schema.qualified_field(self.schema.fields().len() - back).into())
    }

    fn column(&self, index: usize) -> Result<Typed> {
        let field @ (_, of) = self.input.schema().qualified_field(index);
        Ok(Typed::new(Expr::Column(field.into()), SqlType::from_arrow(of.data_type())?))
    }

    /// For a column that is computed on the way.
    fn name_for(&self, what: &str) -> String {
        format!("{}#{what}", self.bounds()[0].flat_name())
    }

    /// The same rows, from nodes that DataFusion can run.
    pub(super) fn lower(&self) -> Result<LogicalPlan> {
        let Typed { expr: time, sql_type, .. } = self.column(self.time)?;
        let timed = filter(self.input.clone(), Some(time.clone().is_not_null()));
        let (rows, edges) = match self.cutting {
            Cutting::Fixed(window) => self.repeated(timed, (&time, &sql_type), window)?,
            Cutting::Sessions { gap_us } => self.in_sessions(timed, (&time, &sql_type), gap_us)?,
            Cutting::Counts(window) => {
                let count = self.over("count", WindowFunction::new(count_udaf(), vec![time]), true)?;
                let number = call(&PLUS, (&count.column(), &sql_type), lit(-1i64), &sql_type);
                let (rows, edges) = self.repeated(over::plan(timed, &[count])?, (&number, &sql_type), window)?;
                (filter(rows, Some(edges[0].clone().gt_eq(lit(0i64)))), edges)
            }
        };
        let edges = edges.into_iter().zip(self.bounds()).map(|(edge, it)| edge.alias_qualified(it.relation, it.name));
        project(rows, columns_of(&self.input).into_iter().chain(edges).collect())
    }

    /// Each of `rows` for each window around its `time`, and the edges of that.
    fn repeated(&self, rows: LogicalPlan, time: (&Expr, &SqlType), window: Window) -> Result<(LogicalPlan, [Expr; 2])> {
        let described = lit(ScalarValue::Utf8View(Some(serde_json::to_string(&window).map_err(Error::internal)?)));
        let [first, last] = [&FIRST, &LAST].map(|it| call(it, time, described.clone(), &SqlType::BigInt));
        let (rows, start) = if window.is_tumbling() {
            (rows, first)
        } else {
            let name = self.name_for("start");
            (Counting::plan(rows, [first, last, lit(window.slide_us)], &name)?, named(&name))
        };
        let edges = [&START, &END].map(|it| call(it, (&start, &SqlType::BigInt), described.clone(), time.1));
        Ok((filter(rows, window.period.map(|_| edges[1].clone().is_not_null())), edges))
    }

    /// A row that is a gap from its neighbour marks an edge, and every row takes the nearest marks around it.
    fn in_sessions(
        &self,
        rows: LogicalPlan,
        (time, of): (&Expr, &SqlType),
        gap_us: i64,
    ) -> Result<(LogicalPlan, [Expr; 2])> {
        let before = self.over("before", WindowFunction::new(lag_udwf(), vec![time.clone()]), true)?;
        let after = self.over("after", WindowFunction::new(lead_udwf(), vec![time.clone()]), true)?;
        let end_of = |time: &Expr| call(&PLUS, (time, of), lit(gap_us), of);
        let mark = |name: &str, is_joined: Expr, edge: Expr| -> Result<_> {
            Ok(Computed { name: self.name_for(name), expr: when(is_joined, null(of)?).otherwise(edge)? })
        };
        let opens = mark("opens", end_of(&before.column()).gt(time.clone()), time.clone())?;
        let closes = mark("closes", end_of(time).gt(after.column()), end_of(time))?;
        let marked = append(over::plan(rows, &[before, after])?, [opens.aliased(), closes.aliased()])?;
        let edges = [
            self.over("start", WindowFunction::new(max_udaf(), vec![opens.column()]), true)?,
            self.over("end", WindowFunction::new(min_udaf(), vec![closes.column()]), false)?,
        ];
        Ok((over::plan(marked, &edges)?, edges.each_ref().map(Computed::column)))
    }

    /// A call over a key's rows up to those with the current one's time, or down to them.
    fn over(&self, name: &str, mut call: WindowFunction, ascending: bool) -> Result<Computed> {
        call.params.partition_by =
            self.keys.iter().map(|key| Ok(self.column(*key)?.sort_key())).collect::<Result<_>>()?;
        call.params.order_by = vec![self.column(self.time)?.expr.sort(ascending, false)];
        call.params.window_frame = WindowFrame::new(Some(false));
        Ok(Computed { name: self.name_for(name), expr: call.into() })
    }
}

impl PartialOrd for Windowing {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        let order = (&self.input, &self.keys, self.time).partial_cmp(&(&other.input, &other.keys, other.time));
        order.filter(|order| order.is_ne() || self == other)
    }
}

impl UserDefinedLogicalNodeCore for Windowing {
    fn name(&self) -> &str {
        "Windowing"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        Vec::new()
    }

    /// Where rows make the windows, only whole keys can be left out beforehand.
    fn prevent_predicate_push_down_columns(&self) -> HashSet<String> {
        let is_fixed = matches!(self.cutting, Cutting::Fixed(_));
        let stays = |(column, _): &(usize, _)| !is_fixed && !self.keys.contains(column);
        self.schema.fields().iter().enumerate().filter(stays).map(|(_, field)| field.name().clone()).collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Windowing: {} {:?}", self.input.schema().field(self.time).name(), self.cutting)
    }

    /// Columns that are added to the input are an outer query's, each value of which has rows of its own.
    fn with_exprs_and_inputs(&self, _: Vec<Expr>, mut inputs: Vec<LogicalPlan>) -> common::Result<Self> {
        let added = self.input.schema().fields().len()..inputs[0].schema().fields().len();
        let keys = self.keys.iter().copied().chain(added.filter(|_| !matches!(self.cutting, Cutting::Fixed(_))));
        Self::new(inputs.remove(0), keys.collect(), self.time, self.cutting, self.bounds())
    }
}
