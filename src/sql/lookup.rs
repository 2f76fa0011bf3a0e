//! Chooses the key or the index that finds a query's rows, and works out what to look for in it.
//!
//! A key needs a value for each of its columns. An index takes values for its first few, and then bounds for the next. One
//! column may have a list of values. What is found may be too much but never too little, so most conditions stay.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array, new_null_array};
use arrow::compute::{concat, filter, is_not_null, take};
use arrow::datatypes::{Field, Schema, SchemaRef};

use super::formula::Formula;
use super::parser::quote_name;
use crate::catalog::Definition;
use crate::data::{SqlType, Zone, batch_of};
use crate::error::Result;
use crate::functions::cast::{Context, cast};
use crate::functions::{Environment, comparison, rows, system};
use crate::plan::{Comparison, Scalar, ScalarOperation};
use crate::relations::{Spans, after, prefixes};

pub struct Lookup {
    pub relation: Arc<Definition>,
    path: Path,
    /// For the first columns of the key or the index. The formulas are over the parameters.
    equal: Vec<Values>,
    /// The lower and the upper one for the next column, each with whether it is inclusive.
    bounds: [Option<(Formula, bool)>; 2],
    input: SchemaRef,
}

#[derive(Clone, Copy)]
enum Path {
    /// Among the shape's indexes.
    Key(usize),
    /// Among the definition's.
    Index(usize),
}

enum Values {
    List(Vec<Formula>),
    Array(Formula),
}

/// What one run looks for.
pub enum Search {
    /// In one of the shape's indexes, the values of each of its columns.
    Keys(usize, Vec<ArrayRef>),
    /// In one of the definition's.
    Spans(usize, Spans),
}

pub fn parameter_schema(parameters: &[SqlType]) -> Vec<Arc<Field>> {
    parameters.iter().map(|sql_type| Arc::new(Field::new("", sql_type.arrow(), true))).collect()
}

fn is_integer(sql_type: &SqlType) -> bool {
    matches!(sql_type, SqlType::SmallInt | SqlType::Integer | SqlType::BigInt)
}

impl Values {
    fn is_one(&self) -> bool {
        matches!(self, Self::List(list) if list.len() == 1)
    }
}

/// A query's conditions, over its parameters and then the relation's columns.
struct Conditions<'a> {
    all: &'a [Scalar],
    relation: &'a Definition,
    input: &'a Schema,
}

impl Conditions<'_> {
    fn type_of(&self, column: usize) -> &SqlType {
        &self.relation.columns[column].column.sql_type
    }

    /// Whether `scalar` is the column, in a form that keeps its values apart and in order.
    fn is_column(&self, scalar: &Scalar, column: usize) -> bool {
        let (plain, own) = (Scalar::Column(self.input.fields().len() + column), self.type_of(column));
        let Scalar::Apply(ScalarOperation::Function { name, result, .. }, operands) = scalar else {
            return *scalar == plain;
        };
        let widens = match (own, result) {
            (SqlType::Numeric { scale, .. }, SqlType::Numeric { scale: wider, .. }) => wider >= scale,
            (_, SqlType::Numeric { .. }) => is_integer(own),
            _ => is_integer(own) && is_integer(result),
        };
        let keeps_values = match name.as_str() {
            system::CAST | system::ASSIGNMENT_CAST => widens,
            comparison::KEY => matches!(own, SqlType::Char(Some(_)) | SqlType::Real | SqlType::Double),
            _ => false,
        };
        keeps_values && operands[..] == [plain]
    }

    fn constant(&self, scalar: &Scalar) -> Option<Formula> {
        let is_of_row = |node: &Scalar| matches!(node, Scalar::Column(it) if *it >= self.input.fields().len());
        (!scalar.is_volatile() && !scalar.nodes().any(is_of_row)).then(|| Formula::new(scalar, self.input).ok())?
    }

    /// The condition as `column test constant`.
    fn comparison(&self, condition: &Scalar, column: usize) -> Option<(Comparison, Formula)> {
        let Scalar::Apply(ScalarOperation::Compare(test), sides) = condition else { return None };
        match &sides[..] {
            [left, right] if self.is_column(left, column) => Some((*test, self.constant(right)?)),
            [left, right] if self.is_column(right, column) => Some((test.mirrored()?, self.constant(left)?)),
            _ => None,
        }
    }

    /// The number of a condition that gives `column` one value, or else several, and those.
    fn values(&self, column: usize, may_be_several: bool) -> Option<(usize, Values)> {
        let one = |condition| match self.comparison(condition, column)? {
            (Comparison::Equal, value) => Some(Values::List(vec![value])),
            _ => None,
        };
        let several = |condition: &Scalar| match condition {
            Scalar::Apply(_, operands) if !may_be_several || !self.is_column(operands.first()?, column) => None,
            Scalar::Apply(ScalarOperation::In, operands) if operands.len() > 1 => {
                operands[1..].iter().map(|it| self.constant(it)).collect::<Option<_>>().map(Values::List)
            }
            Scalar::Apply(ScalarOperation::Function { name, .. }, operands) if name == "= ANY" => {
                self.constant(&operands[1]).map(Values::Array)
            }
            _ => None,
        };
        let numbered = || self.all.iter().enumerate();
        numbered()
            .find_map(|(at, it)| Some((at, one(it)?)))
            .or_else(|| numbered().find_map(|(at, it)| Some((at, several(it)?))))
    }

    /// For as many of the first `columns` as have any.
    fn prefix(&self, columns: &[usize]) -> (Vec<usize>, Vec<Values>) {
        let mut may_be_several = true;
        let values =
            |column: &usize| self.values(*column, may_be_several).inspect(|(_, it)| may_be_several &= it.is_one());
        columns.iter().map_while(values).unzip()
    }

    fn bounds(&self, column: Option<&usize>) -> [Option<(Formula, bool)>; 2] {
        // Padded text is not quite in the order of the text that is compared.
        let column = column.filter(|column| !matches!(self.type_of(**column), SqlType::Char(_)));
        [(Comparison::Greater, Comparison::GreaterOrEqual), (Comparison::Less, Comparison::LessOrEqual)].map(
            |(exclusive, inclusive)| {
                let mut tests = self.all.iter().filter_map(|condition| self.comparison(condition, *column?));
                tests.find(|(test, _)| [exclusive, inclusive].contains(test)).map(|(test, it)| (it, test == inclusive))
            },
        )
    }
}

impl Lookup {
    /// Takes from `conditions` those that a key stands for exactly.
    pub fn new(relation: &Arc<Definition>, conditions: &mut Vec<Scalar>, parameters: &[SqlType]) -> Option<Self> {
        let input = Arc::new(Schema::new(parameter_schema(parameters)));
        let given = Conditions { all: conditions, relation, input: &input };
        let lookup =
            |path, equal, bounds| Self { relation: relation.clone(), path, equal, bounds, input: input.clone() };
        let keys = relation.shape().indexes.iter().enumerate().filter_map(|(index, layout)| {
            let columns =
                layout.key.as_ref().filter(|key| !key.iter().any(|it| given.type_of(*it).arrow().is_floating()))?;
            let (used, equal) = given.prefix(columns);
            (equal.len() == columns.len()).then(|| (used, lookup(Path::Key(index), equal, [None, None])))
        });
        let indexes = relation.indexes.iter().enumerate().filter_map(|(number, index)| {
            let (_, equal) = given.prefix(&index.columns);
            let bounds = given.bounds(index.columns.get(equal.len()));
            let is_of_use = !equal.is_empty() || bounds.iter().any(Option::is_some);
            is_of_use.then(|| (Vec::new(), lookup(Path::Index(number), equal, bounds)))
        });
        let (used, best) = keys.chain(indexes).min_by_key(|(_, lookup)| std::cmp::Reverse(lookup.merit()))?;

        // Where the column is converted, a value may have been rounded or padded to fit it.
        let is_exact = |column: &usize| !matches!(given.type_of(*column), SqlType::Numeric { .. } | SqlType::Char(_));
        let rounds = |it: &Scalar| {
            matches!(it, Scalar::Apply(ScalarOperation::Function { result: SqlType::Numeric { .. }, .. }, _))
        };
        if matches!(best.path, Path::Key(_))
            && best.columns().iter().all(is_exact)
            && !used.iter().flat_map(|number| conditions[*number].nodes()).any(rounds)
        {
            let mut numbers = 0..;
            conditions.retain(|_| numbers.next().is_some_and(|number| !used.contains(&number)));
        }
        Some(best)
    }

    fn merit(&self) -> (bool, bool, usize, usize) {
        let is_key = matches!(self.path, Path::Key(_));
        (self.finds_one_row(), is_key, self.equal.len(), self.bounds.iter().flatten().count())
    }

    pub fn finds_one_row(&self) -> bool {
        matches!(self.path, Path::Key(_)) && self.equal.iter().all(Values::is_one)
    }

    fn columns(&self) -> &[usize] {
        match self.path {
            Path::Key(index) => self.relation.shape().indexes[index].key.as_deref().unwrap_or_default(),
            Path::Index(index) => &self.relation.indexes[index].columns,
        }
    }

    /// For EXPLAIN.
    pub fn describe(&self) -> String {
        let relation = &*self.relation;
        let name = match self.path {
            Path::Index(index) => Some(&relation.indexes[index].name),
            Path::Key(_) => relation.keys().iter().find(|key| key.columns == self.columns()).map(|key| &key.name),
        };
        let used = self.equal.len() + usize::from(self.bounds.iter().any(Option::is_some));
        let columns =
            Vec::from_iter(self.columns()[..used].iter().map(|it| quote_name(&relation.columns[*it].column.name)));
        let name = name.map_or_else(|| "its key".to_owned(), |name| quote_name(name));
        format!("Index Scan using {name} on {} ({})", relation.full_name(), columns.join(", "))
    }

    /// `values` as those of the `place`th column. One that the column cannot hold becomes NULL.
    fn fitted(&self, place: usize, values: ArrayRef) -> ArrayRef {
        let sql_type = &self.relation.columns[self.columns()[place]].column.sql_type;
        if *values.data_type() == sql_type.arrow() && !matches!(sql_type, SqlType::Char(_)) {
            return values;
        }
        let attempt = |start, length| cast(&values.slice(start, length), sql_type, Context::Assignment, Zone::UTC);
        attempt(0, values.len())
            .unwrap_or_else(|error| rows::isolate(values.len(), &sql_type.arrow(), error, &attempt).0)
    }

    /// Each combination of the values for the first columns, but for those with a NULL, which equals nothing.
    fn combinations(&self, row: &RecordBatch, environment: &Arc<Environment>) -> Result<Vec<ArrayRef>> {
        let mut columns = Vec::with_capacity(self.equal.len());
        for (place, values) in self.equal.iter().enumerate() {
            let values = match values {
                Values::List(list) => {
                    let each = list.iter().map(|it| Ok(it.evaluate(row, environment)?)).collect::<Result<Vec<_>>>()?;
                    concat(&Vec::from_iter(each.iter().map(|value| &**value)))?
                }
                Values::Array(array) => {
                    let array = array.evaluate(row, environment)?;
                    let elements = array.as_list::<i32>().value(0);
                    elements.slice(0, if array.is_valid(0) { elements.len() } else { 0 })
                }
            };
            let values = self.fitted(place, values);
            columns.push(if values.null_count() == 0 { values } else { filter(&values, &is_not_null(&values)?)? });
        }
        let count = columns.iter().map(|values| values.len()).product();
        let repeated = |values: ArrayRef| {
            Ok(if values.len() == count { values } else { take(&values, &UInt32Array::from_value(0, count), None)? })
        };
        columns.into_iter().map(repeated).collect()
    }

    pub fn search(&self, parameters: &[ArrayRef], environment: &Arc<Environment>) -> Result<Search> {
        let row = batch_of(&self.input, parameters[..self.input.fields().len()].to_vec(), 1)?;
        let equal = self.combinations(&row, environment)?;
        let index = match self.path {
            Path::Key(index) => return Ok(Search::Keys(index, equal)),
            Path::Index(index) => index,
        };
        // Each bound's bytes, and whether it is inclusive. NULL, which comes last, passes no bound.
        let mut bounds: [Option<(Vec<u8>, bool)>; 2] = [None, None];
        for (side, (formula, is_inclusive)) in
            self.bounds.iter().enumerate().filter_map(|(side, it)| Some((side, it.as_ref()?)))
        {
            let value = formula.evaluate(&row, environment)?;
            let fitted = self.fitted(self.equal.len(), value.clone());
            let bytes = |value: ArrayRef| prefixes(&[value], 1).bytes;
            bounds[1].get_or_insert_with(|| (bytes(new_null_array(fitted.data_type(), 1)), false));
            if fitted.is_valid(0) {
                let may_be_rounded = value.data_type() != fitted.data_type();
                bounds[side] = Some((bytes(fitted), *is_inclusive || may_be_rounded));
            }
        }
        let starts = prefixes(&equal, equal.first().map_or(1, |values| values.len()));
        let mut starts = Vec::from_iter(starts.iter());
        starts.sort_unstable();
        starts.dedup();
        let span = |prefix: &[u8]| {
            let [(lower, takes_lower), (upper, takes_upper)] = bounds.each_ref().map(|bound| match bound {
                Some((bytes, is_inclusive)) => ([prefix, bytes].concat(), *is_inclusive),
                None => (prefix.to_vec(), true),
            });
            (if takes_lower { lower } else { after(&lower) })..(if takes_upper { after(&upper) } else { upper })
        };
        Ok(Search::Spans(index, starts.into_iter().map(span).filter(|span| span.start < span.end).collect()))
    }
}
