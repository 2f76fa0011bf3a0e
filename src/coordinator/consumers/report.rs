//! What a consumer tells those who look at it or wait for it.

use crate::error::Error;

#[derive(Clone, Default)]
pub enum State {
    #[default]
    Starting,
    Running,
    Retrying(Error),
    /// Its view has failed rows.
    Paused(Error),
    AwaitingRepair,
    Failed(Error),
}

impl State {
    pub fn error(&self) -> Option<&Error> {
        if let Self::Retrying(error) | Self::Paused(error) | Self::Failed(error) = self { Some(error) } else { None }
    }
}

/// What a consumer has done since the server started.
#[derive(Clone, Default)]
pub struct Report {
    pub state: State,
    pub rows: u64,
    pub retries: u64,
    pub has_thread: bool,
    /// It is known never to linger.
    pub is_prompt: bool,
    /// The position that is committed, if a delivery after it is lingering.
    pub lingers_after: Option<u64>,
    pub committed: Option<u64>,
    /// The last flush that it has acted on.
    pub flushed: u64,
}

impl Report {
    pub fn has_reached(&self, position: u64) -> bool {
        self.committed >= Some(position)
    }

    /// Whether it will not reach a flushed `position` for now.
    pub fn is_held_up(&self, position: u64) -> bool {
        match self.state {
            State::Starting | State::Running => !self.has_thread,
            State::Paused(_) | State::AwaitingRepair => !self.has_thread || self.flushed >= position,
            State::Retrying(_) | State::Failed(_) => true,
        }
    }
}
