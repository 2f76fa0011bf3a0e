//! What one writer has put in the database.

use std::collections::{BTreeMap, BTreeSet};

use super::schema::{STREAMS, passing_query};
use super::{Connection, Outcome, difference};

/// The writer that runs the DDL.
pub const ADMINISTRATOR: usize = 0;

#[derive(Clone, Default, PartialEq)]
pub struct Books {
    /// By stream and batch: the number of rows, and a checksum of them.
    pub batches: BTreeMap<(&'static str, i64), [i64; 2]>,
    /// By id: the shelf and the price.
    pub items: BTreeMap<i64, [i64; 2]>,
    pub views: BTreeSet<String>,
    /// The defaults of the columns that were added to `accounts`.
    pub added_columns: Vec<i64>,
}

impl Books {
    /// Each writer's books, as the database has them.
    pub fn read_all(connection: &mut dyn Connection, writers: usize) -> Outcome<Vec<Self>> {
        let mut all = vec![Self::default(); writers];
        let checksum = "sum((seq + 1) * (k + amount + length(note)))";
        for stream in STREAMS {
            let query = format!("SELECT writer, batch, count(*), {checksum} FROM {stream} GROUP BY writer, batch");
            for [writer, batch, rows, checksum] in numbers(connection, &query)? {
                all[writer as usize].batches.insert((stream, batch), [rows, checksum]);
            }
        }
        for [writer, id, shelf, price] in numbers(connection, "SELECT writer, id, shelf, price FROM items")? {
            let twin = all[writer as usize].items.insert(id, [shelf, price]);
            assert_eq!(twin, None, "writer {writer} has two items with the id {id}");
        }
        let names = connection.rows("SELECT name FROM weir.views")?.into_iter().flatten();
        all[ADMINISTRATOR].views = names.filter(|name| passing_query(name).is_some()).collect();
        let account = connection.rows("SELECT * FROM accounts WHERE id = 1")?.concat();
        all[ADMINISTRATOR].added_columns = account[2..].iter().map(|value| value.parse().unwrap()).collect();
        Ok(all)
    }

    pub fn difference(&self, expected: &Self) -> String {
        let definitions = |books: &Self| format!("{:?} {:?}", books.views, books.added_columns);
        format!(
            "batches: {}\nitems: {}\nviews and columns: {}, expected {}",
            difference(&self.batches, &expected.batches),
            difference(&self.items, &expected.items),
            definitions(self),
            definitions(expected),
        )
    }
}

fn numbers(connection: &mut dyn Connection, query: &str) -> Outcome<Vec<[i64; 4]>> {
    let rows = connection.rows(query)?;
    Ok(rows.iter().map(|row| std::array::from_fn(|column| row[column].parse().unwrap())).collect())
}
