//! What a connector's error leads to, and how long to wait before trying again.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::error::{Error, SqlState};

const PAUSE_MIN: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub enum Failure {
    /// An outage. The connector is started again, from what is durable. `?` on an [`Error`] gives this.
    Retry(Error),
    /// Going on would make results wrong, as after a gap. The connector stops, and its status says why.
    Stop(Error),
}

impl Failure {
    /// Begins another run, with nothing shown in the status.
    pub fn start_over() -> Self {
        Self::Retry(Error::new(SqlState::SERIALIZATION_FAILURE, "the source is starting over"))
    }

    pub fn into_error(self) -> Error {
        let (Self::Retry(error) | Self::Stop(error)) = self;
        error
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Retry(error)
    }
}

/// Pauses that double while attempts fail soon, and start over after one that lasted.
pub struct Backoff {
    pauses: ExponentialBackoff,
    attempt_began: Instant,
}

impl Default for Backoff {
    fn default() -> Self {
        let pauses = ExponentialBuilder::new().with_min_delay(PAUSE_MIN).with_max_delay(PAUSE_MAX);
        Self { pauses: pauses.with_jitter().without_max_times().build(), attempt_began: Instant::now() }
    }
}

impl Backoff {
    pub async fn wait(&mut self) {
        if self.attempt_began.elapsed() > 4 * PAUSE_MAX {
            *self = Self::default();
        }
        tokio::time::sleep(self.pauses.next().unwrap_or(PAUSE_MAX)).await;
        self.attempt_began = Instant::now();
    }
}
