//! Decides what views skip under overload, and remembers it until it is repaired. Nothing here has a thread or a clock.
//!
//! * `controller`: from the work that is queued, the share of a commit that each view can afford.
//! * `policy`: from that share, the rows, keys or windows that it loses. The result is a [`Decision`].
//! * `ledger`: what the decisions and repairs so far add up to.
//!
//! A decision is made before its commit is logged, and is logged with it. So a replay needs only the ledger.

mod controller;
mod ledger;
mod policy;
#[cfg(test)]
mod simulation;

pub use self::controller::{Allowance, Controller, Load, Work};
pub use self::ledger::{Decision, Gap, Ledger, Mend, Run};
pub use self::policy::{Arrival, decide};
