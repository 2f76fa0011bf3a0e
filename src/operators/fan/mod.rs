//! Operators that look at each row once on behalf of many consumers.
//!
//! * `buckets`: which consumers want a value. * `route`: gives each its rows.
//! * `family`: aggregates for them all. * `deal`: gives each its share of the groups.
//! * `sample`: filters and projects for those that shed.

mod buckets;
mod deal;
mod family;
mod route;
mod sample;

pub use self::family::Family;
pub use self::route::Route;
pub use self::sample::Sample;
use super::Output;
use crate::data::Changes;
use crate::error::Result;
use crate::plan::Member;

impl Output {
    /// Gives `rows` of a fan's input to a member, as its own input has them.
    fn send_rows(&mut self, member: &Member, input: &Changes, rows: Vec<u32>) -> Result<()> {
        self.sent.push((member.head, input.with_rows(input.rows.project(&member.columns)?).take(rows)?));
        Ok(())
    }
}
