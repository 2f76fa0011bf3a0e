//! One spelling for expressions, and the conjuncts of a filter that make no difference.

use std::hash::{Hash, Hasher};

use indexmap::{IndexMap, IndexSet};
use recursive::recursive;
use xxhash_rust::xxh3::Xxh3Default;

use crate::data::Column;
use crate::plan::{Ranges, Scalar, ScalarOperation};

/// Of more tests of one subject than this, none is checked against the others.
const TESTS_MAX: usize = 16;

pub fn digest(value: &impl Hash) -> u64 {
    let mut hasher = Xxh3Default::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Sorts by the first column that is read, which puts constants last, and then by a digest.
type Rank = (usize, u64);

/// The same expression, with the operands of what is commutative in a fixed order.
#[recursive]
pub fn normal(scalar: &Scalar) -> (Rank, Scalar) {
    let Scalar::Apply(operation, operands) = scalar else {
        return ((scalar.as_column().unwrap_or(usize::MAX), digest(scalar)), scalar.clone());
    };
    let (mut operation, mut operands) = (operation.clone(), Vec::from_iter(operands.iter().map(normal)));
    match &mut operation {
        ScalarOperation::Compare(test) => {
            if let Some(mirrored) = test.mirrored().filter(|_| operands[1].0 < operands[0].0) {
                *test = mirrored;
                operands.reverse();
            }
        }
        ScalarOperation::Function { name, parameters, .. } => {
            let is_number = |result: &crate::data::SqlType| result.arrow().is_numeric();
            let is_even = matches!(&parameters[..], [a, b] if a == b);
            let of_numbers =
                matches!(scalar, Scalar::Apply(ScalarOperation::Function { result, .. }, _) if is_number(result));
            if matches!(name.as_str(), "+" | "*") && is_even && of_numbers {
                operands.sort_by_key(|(rank, _)| *rank);
            }
        }
        ScalarOperation::In => operands[1..].sort_by_cached_key(|(rank, it)| (rank.0, it.display(&[]))),
        ScalarOperation::And | ScalarOperation::Or => operands.sort_by_cached_key(|(rank, it)| (it.is_costly(), *rank)),
        _ => {}
    }
    let (ranks, operands): (Vec<Rank>, Vec<Scalar>) = operands.into_iter().unzip();
    let first = ranks.iter().map(|rank| rank.0).min().unwrap_or(usize::MAX);
    ((first, digest(&(&operation, ranks))), Scalar::Apply(operation, operands))
}

/// Each once, the cheap ones first.
pub fn in_order(conditions: impl Iterator<Item = Scalar>) -> Vec<Scalar> {
    let mut ranked: Vec<(Rank, Scalar)> = conditions.map(|condition| normal(&condition)).collect();
    ranked.sort_by_cached_key(|(rank, condition)| (condition.is_costly(), *rank));
    ranked.dedup_by(|a, b| a.1 == b.1);
    ranked.into_iter().map(|(_, condition)| condition).collect()
}

fn tested_for_null(condition: &Scalar) -> Option<&Scalar> {
    if let Scalar::Apply(ScalarOperation::IsNull, operands) = condition { operands.first() } else { None }
}

fn tested_for_value(condition: &Scalar) -> Option<&Scalar> {
    if let Scalar::Apply(ScalarOperation::Not, operands) = condition { tested_for_null(&operands[0]) } else { None }
}

/// Takes out of `conditions`, and returns, those that every row would pass that passes the rest. None if no row passes
/// them all. No row makes any of `facts` false.
pub fn take_implied(conditions: &mut Vec<Scalar>, facts: &[Scalar], columns: &[Column]) -> Option<Vec<Scalar>> {
    let mut by_subject = IndexMap::<&Scalar, Vec<(Option<usize>, Ranges)>>::new();
    let all = facts.iter().map(|fact| (None, fact)).chain(conditions.iter().enumerate().map(|(at, it)| (Some(at), it)));
    for (at, (subject, ranges)) in all.filter_map(|(at, condition)| Some((at, condition.as_test()?))) {
        by_subject.entry(subject).or_default().push((at, ranges));
    }
    by_subject.retain(|_, tests| tests.len() <= TESTS_MAX && tests.iter().any(|(at, _)| at.is_some()));
    let never_null: IndexSet<&Scalar> = facts.iter().filter_map(tested_for_value).collect();
    let has_value = |subject: &Scalar| never_null.contains(subject) || by_subject.contains_key(subject);
    let common = |tests: &mut dyn Iterator<Item = &Ranges>| tests.cloned().reduce(|a, b| a.intersect(&b));

    let mut is_implied = vec![false; conditions.len()];
    for (at, condition) in conditions.iter().enumerate() {
        is_implied[at] = *condition == Scalar::boolean(true) || tested_for_value(condition).is_some_and(has_value);
        let is_false = matches!(condition, Scalar::Literal(..)) && !is_implied[at];
        if is_false || tested_for_null(condition).is_some_and(|it| has_value(it) && !it.can_fail_on(columns)) {
            return None;
        }
    }
    for (subject, tests) in &by_subject {
        // One that fails is an error, and no rejection.
        if common(&mut tests.iter().map(|test| &test.1)).is_some_and(|it| it.is_empty())
            && !subject.can_fail_on(columns)
        {
            return None;
        }
        for (at, ranges) in tests.iter().filter_map(|(at, ranges)| Some(((*at)?, ranges))) {
            let others = || tests.iter().filter(|(other, _)| other.is_none_or(|it| it != at && !is_implied[it]));
            let rejects_null = never_null.contains(subject) || others().any(|(other, _)| other.is_some());
            is_implied[at] =
                rejects_null && common(&mut others().map(|test| &test.1)).is_some_and(|it| it.implies(ranges));
        }
    }
    let mut is_implied = is_implied.into_iter();
    Some(conditions.extract_if(.., |_| is_implied.next() == Some(true)).collect())
}
