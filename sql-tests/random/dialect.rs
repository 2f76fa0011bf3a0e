//! SQL that is spelled in three ways: `⟦for a view¦for a SELECT¦for PostgreSQL⟧`, which may nest.

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    View,
    /// It leaves out what a view is declared to: open windows, late rows and failed rows.
    Select,
    /// The same in plain SQL, with every tie broken in so many words.
    Postgres,
}

impl Dialect {
    pub fn spell(self, sql: &str) -> String {
        let (mut spelled, mut branches) = (String::new(), Vec::new());
        for c in sql.chars() {
            match c {
                '⟦' => branches.push(0),
                '¦' => *branches.last_mut().unwrap() += 1,
                '⟧' => drop(branches.pop()),
                _ if branches.iter().all(|branch| *branch == self as usize) => spelled.push(c),
                _ => {}
            }
        }
        spelled
    }
}

pub fn view_or_reference(view: &str, reference: &str) -> String {
    format!("⟦{view}¦{reference}¦{reference}⟧")
}

pub fn in_reference(sql: &str) -> String {
    view_or_reference("", sql)
}

pub fn weir_or_postgres(weir: &str, postgres: &str) -> String {
    format!("⟦{weir}¦{weir}¦{postgres}⟧")
}

pub fn in_postgres(sql: &str) -> String {
    weir_or_postgres("", sql)
}
