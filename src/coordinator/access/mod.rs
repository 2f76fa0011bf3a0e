//! Who a session is, and what keeps it to its rights.
//!
//! A statement is checked as it is planned, and the verdict is kept with the plan. Any commit that changes a right makes
//! a new catalog, so the statement is planned again, and until then running it costs no check.
//!
//! | File | Job |
//! |---|---|
//! | `login`, `identity` | from a name and a password to a role; SET ROLE |
//! | `statements` | runs the statements about roles, grants and secrets |
//! | `permit` | checks again, for a subscription or a cursor that outlasts its statement |
//! | `sight` | what a role is told of what runs |

mod identity;
mod login;
mod permit;
mod sight;
mod statements;

use std::sync::atomic::AtomicI32;

use tokio::sync::watch;

pub use self::identity::Identity;
pub use self::login::{Challenge, Logins};
pub use self::permit::Permit;
pub use self::sight::{HIDDEN, Sight, without_row};

/// The engine's part.
#[derive(Default)]
pub struct Warden {
    /// Rings as the catalog changes, before any later commit can be read.
    pub bell: watch::Sender<()>,
    /// The highest id that a role or a secret has been given since the start, committed or not.
    last_id: AtomicI32,
}
