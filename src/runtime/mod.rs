//! Runs operators on all cores.
//!
//! A [`Lane`] is a set of timely workers, each with its share of one operator graph. It is fed
//! [`Step`]s in order, and tells a [`Sink`] what each did to each view. The server has one lane for views with a
//! latency target and one for the rest, and starts another, at a lower priority, for each view that is catching up.
//!
//! * `step`: cuts positions into steps of bounded size.
//! * `lane`: starts and stops the workers. `rounds`: queues steps, runs them in rounds, and lets the graph be edited between rounds.
//! * `host`: the one timely operator of a worker, which does the exchange and tracks progress.
//! * `graph`: a worker's vertices. `pass`: how changes move between them. `workers`: all the graphs, between rounds.
//! * `afar`: the parts of a lane that are on other nodes.
//! * `followers`, `alarm`: the vertices that wait for a watermark, or for an instant.
//! * `bounds`: how much a view may do at once, and the views that are halted.

mod afar;
mod alarm;
mod bounds;
mod followers;
mod graph;
mod host;
mod lane;
mod pass;
mod rounds;
mod step;
mod workers;

pub use self::afar::serve;
pub use self::alarm::Bell;
pub use self::bounds::Halts;
use self::graph::Graph;
pub use self::graph::{StoreId, Totals, node_of, store_id};
pub use self::lane::{Lane, Priority, Sink};
pub use self::pass::Produced;
pub use self::rounds::Nudge;
pub use self::step::{Feed, Input, Step};
pub use self::workers::{Stateful, Stores, Workers};
