//! MATCH_RECOGNIZE: one matcher, which a view and an ordinary SELECT each feed with rows in order.
//!
//! The matcher reads each row of a partition once, and keeps every *partial match* that could still be the one that
//! backtracking would find: by first row, and then by preference. A match is final when nothing is left before it.
//! Many partitions advance side by side, so that conditions are evaluated on batches.
//!
//! * `partial`: a partial match. `lot`: the partitions that advance together, and their stored form.
//! * `terms`: the values that expressions ask of a match. `define`: which rows are which variable.
//! * `matcher`: the search. `measures`: the rows that a match shows.
//! * `in_time`: the operator of a view, which puts rows in order by the watermark. `waiting`: its rows until then.
//! * `sorted`: the same for an ordinary SELECT, whose rows come in order.

mod define;
mod in_time;
mod lot;
mod matcher;
mod measures;
mod partial;
mod sorted;
mod terms;
mod waiting;

pub use self::in_time::MatchInTime;
pub use self::sorted::MatchSorted;
