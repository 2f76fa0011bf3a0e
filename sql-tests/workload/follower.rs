//! A subscriber that rebuilds a relation from its changes, and resumes from its last progress row.

use std::collections::BTreeMap;

use super::{Bag, Connection, Outcome, Row, assert_same, bag};

#[derive(Clone)]
pub struct Follower {
    pub relation: &'static str,
    /// Up to which `contents` has every change. None before the snapshot is complete.
    position: Option<u64>,
    contents: Bag,
    /// Changes after `position`, by position and row.
    pending: BTreeMap<(u64, Row), i64>,
    /// Those that were pending when a subscription broke off. They were published, so they must come again.
    owed: BTreeMap<(u64, Row), i64>,
}

impl Follower {
    pub fn new(relation: &'static str) -> Self {
        Self { relation, position: None, contents: Bag::new(), pending: BTreeMap::new(), owed: BTreeMap::new() }
    }

    /// Takes changes up to a position, or until the connection breaks.
    pub fn follow(&mut self, connection: &mut dyn Connection, up_to: Option<u64>) -> Outcome {
        let after = self.position.map(|position| format!(" AFTER {position}")).unwrap_or_default();
        let end = up_to.map(|position| format!(" UP TO {position}")).unwrap_or_default();
        let sql = format!("SUBSCRIBE {} WITH (PROGRESS){after}{end}", self.relation);
        let outcome = connection.execute(&sql, &[], &mut |row| self.take(row));
        if outcome.is_ok() {
            self.advance(up_to.unwrap_or_else(|| panic!("{sql} ended by itself")));
        }
        let pending = std::mem::take(&mut self.pending);
        if self.position.is_some() {
            self.owed.extend(pending);
        }
        outcome
    }

    fn take(&mut self, mut row: Row) {
        let values = row.split_off(2);
        let (position, diff): (u64, i64) = (row[0].parse().unwrap(), row[1].parse().unwrap());
        if diff == 0 {
            return self.advance(position);
        }
        let Self { relation, position: complete, .. } = *self;
        assert!(Some(position) > complete, "{relation} sent {row:?} {values:?} after progress to {complete:?}");
        let newest = self.pending.last_key_value().map(|((position, _), _)| *position);
        assert!(Some(position) >= newest, "{relation} sent position {position} after {newest:?}");
        let sum = self.pending.entry((position, values)).or_default();
        assert!(sum.signum() != -diff.signum(), "{relation} sent changes that cancel at position {position}");
        *sum += diff;
    }

    fn advance(&mut self, position: u64) {
        let relation = self.relation;
        assert!(Some(position) >= self.position, "{relation} went back from {:?} to {position}", self.position);
        for (change, diff) in self.owed.extract_if(.., |(at, _), _| *at <= position) {
            assert_eq!(self.pending.get(&change), Some(&diff), "{relation} did not send {change:?} as it did before");
        }
        for ((at, row), diff) in std::mem::take(&mut self.pending) {
            assert!(at <= position, "{relation} sent position {at} before progress to {position}");
            let count = self.contents.remove(&row).unwrap_or(0) + diff;
            assert!(count >= 0, "{relation} removed {row:?} at position {at}, which it did not have");
            if count > 0 {
                self.contents.insert(row, count);
            }
        }
        self.position = Some(position);
    }

    /// Catches up, and compares the result with the relation, which nobody may write to meanwhile.
    pub fn verify(&mut self, connection: &mut dyn Connection) -> Outcome {
        let relation = self.relation;
        let newest = connection.rows("SELECT weir.position()")?[0][0].parse().unwrap();
        assert!(
            Some(newest) >= self.position,
            "position {:?} was published, and the newest is {newest}",
            self.position
        );
        self.follow(connection, Some(newest))?;
        assert!(self.owed.is_empty(), "{relation} has lost {:?}", self.owed.first_key_value());
        let rows = bag(connection.rows(&format!("SELECT * FROM {relation}"))?);
        assert_same(&format!("the changes of {relation} do not add up to it at {newest}"), &self.contents, &rows);
        Ok(())
    }
}
