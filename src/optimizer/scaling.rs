//! How many workers a load needs, by DS2.
//!
//! An operator's *true rate* is its rows for each second that it is busy, however long it waits. Going down the graph from the
//! rates that are offered, each operator needs the cores that it used, times how much more it would be given.

use std::collections::HashMap;

use crate::plan::{RelationId, VertexId};

/// The share of its time that a worker should be busy.
const UTILIZATION: f64 = 0.8;
/// What a worker with a hot key is taken to have left for others, at least.
const ROOM_MIN: f64 = 0.2;

/// What an operator has done lately, each second.
#[derive(Clone, Default)]
pub struct Observed {
    pub id: VertexId,
    pub scans: Option<RelationId>,
    /// Each with the rows that it gave this one.
    pub inputs: Vec<(VertexId, f64)>,
    pub rows_in: f64,
    pub rows_out: f64,
    /// The views whose changes it gives.
    pub outputs: Vec<RelationId>,
    /// By worker.
    pub cores: Vec<f64>,
    /// Its rows go to the worker that has their key.
    pub is_keyed: bool,
    /// Of the rows that it would have been given if nothing were shed.
    pub share_kept: f64,
}

/// The cores that each of `operators`, which come after their inputs, needs for the rows a second that are `offered`.
pub fn needs(operators: &[Observed], mut offered: HashMap<RelationId, f64>) -> Vec<f64> {
    let mut factors = HashMap::<VertexId, f64>::new();
    let need = |operator: &Observed| {
        let (wanted, got) = match operator.scans {
            Some(relation) => (offered.get(&relation).copied().unwrap_or(0.0), operator.rows_in),
            None => operator.inputs.iter().fold((0.0, 0.0), |(wanted, got), (input, rows)| {
                (wanted + rows * factors.get(input).unwrap_or(&0.0), got + rows)
            }),
        };
        let factor = if got > 0.0 { wanted / got } else { 0.0 };
        factors.insert(operator.id, factor);
        offered.extend(operator.outputs.iter().map(|view| (*view, operator.rows_out * factor)));
        operator.cores.iter().sum::<f64>() * factor / operator.share_kept
    };
    operators.iter().map(need).collect()
}

/// The most cores that one worker would have to supply however many there were, and the operator that has most of that.
///
/// If a share `h` of an operator's work is for one key, the busiest of `w` workers does `h + (1 - h) / w` of it.
pub fn skew(operators: &[Observed], needs: &[f64]) -> Option<(f64, VertexId)> {
    let mut by_worker = HashMap::<usize, Vec<(f64, VertexId)>>::new();
    for (operator, need) in operators.iter().zip(needs).filter(|(it, need)| it.is_keyed && **need > 0.0) {
        let (workers, all) = (operator.cores.len() as f64, operator.cores.iter().sum::<f64>());
        let (worker, most) = operator.cores.iter().enumerate().max_by(|a, b| a.1.total_cmp(b.1))?;
        let hot = (workers > 1.0).then(|| (most / all * workers - 1.0) / (workers - 1.0))?;
        by_worker.entry(worker).or_default().push((hot * need, operator.id));
    }
    let greatest = |all: Vec<(f64, VertexId)>| all.into_iter().max_by(|a, b| a.0.total_cmp(&b.0));
    let in_all = |own: Vec<(f64, VertexId)>| Some((own.iter().map(|(cores, _)| cores).sum(), greatest(own)?.1));
    greatest(by_worker.into_values().filter_map(in_all).collect())
}

/// For a `need` in cores, of which `skew` falls to one worker.
pub fn workers_for(need: f64, skew: f64) -> u64 {
    (((need - skew) / (UTILIZATION - skew).max(ROOM_MIN)).ceil() as u64).max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A scan of relation 1, a filter that keeps a tenth, an aggregate that is view 2, and a scan of that.
    fn graph(aggregate_cores: Vec<f64>) -> Vec<Observed> {
        let plain = Observed { cores: vec![0.05, 0.05], share_kept: 1.0, ..Observed::default() };
        let aggregate = Observed { cores: aggregate_cores, is_keyed: true, outputs: vec![2], ..plain.clone() };
        vec![
            Observed { id: 1, scans: Some(1), rows_in: 1000.0, rows_out: 1000.0, ..plain.clone() },
            Observed { id: 2, inputs: vec![(1, 1000.0)], rows_in: 1000.0, rows_out: 100.0, ..plain.clone() },
            Observed { id: 3, inputs: vec![(2, 100.0)], rows_in: 100.0, rows_out: 20.0, ..aggregate },
            Observed { id: 4, scans: Some(2), rows_in: 10.0, ..plain },
        ]
    }

    fn in_hundredths(cores: impl IntoIterator<Item = f64>) -> Vec<i64> {
        cores.into_iter().map(|cores| (cores * 100.0).round() as i64).collect()
    }

    #[test]
    fn a_need_follows_what_is_offered_and_not_what_got_through() {
        let mut operators = graph(vec![0.5, 0.5]);
        assert_eq!(in_hundredths(needs(&operators, [(1, 3000.0)].into())), [30, 30, 300, 60]);
        operators[2].share_kept = 0.25;
        assert_eq!(in_hundredths(needs(&operators, [(1, 1000.0)].into())), [10, 10, 400, 20]);
        assert_eq!(in_hundredths(needs(&operators, HashMap::new())), [0; 4]);
    }

    #[test]
    fn a_hot_key_is_the_part_that_more_workers_do_not_share() {
        let skew_of = |cores: &[f64]| {
            let operators = graph(cores.to_vec());
            skew(&operators, &needs(&operators, [(1, 2000.0)].into()))
                .map(|(cores, id)| (in_hundredths([cores])[0], id))
        };
        assert_eq!(skew_of(&[0.25; 4]), Some((0, 3)));
        assert_eq!(skew_of(&[0.2, 0.4, 0.2, 0.2]), Some((40, 3)));
        assert_eq!(skew_of(&[1.0]), None);
        assert_eq!(
            [workers_for(0.0, 0.0), workers_for(2.0, 0.0), workers_for(2.1, 0.4), workers_for(3.0, 3.0)],
            [1, 3, 5, 1]
        );
    }
}
