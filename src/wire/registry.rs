//! The sessions that are logged in, so that a cancel request can find the one it names.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::Result;
use crate::ports::too_many_connections;

/// What a client must quote to cancel its statement. Both halves are random.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct CancelKey {
    pub process: i32,
    pub secret: i32,
}

#[derive(Default)]
pub struct Registry(Mutex<HashMap<CancelKey, watch::Sender<()>>>);

/// A session's place in the registry, until it is dropped.
pub struct Registration<'a> {
    registry: &'a Registry,
    pub key: CancelKey,
    requests: watch::Receiver<()>,
}

impl Registry {
    pub fn register(&self, sessions_max: usize) -> Result<Registration<'_>> {
        let mut sessions = self.0.lock();
        if sessions.len() >= sessions_max {
            return Err(too_many_connections(sessions_max));
        }
        let key = CancelKey { process: rand::random_range(1..=i32::MAX), secret: rand::random() };
        let (sender, requests) = watch::channel(());
        sessions.insert(key, sender);
        Ok(Registration { registry: self, key, requests })
    }

    pub fn cancel(&self, key: CancelKey) {
        if let Some(requests) = self.0.lock().get(&key) {
            requests.send_replace(());
        }
    }
}

impl Registration<'_> {
    /// Changes at each request.
    pub fn cancel_requests(&self) -> watch::Receiver<()> {
        self.requests.clone()
    }
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.registry.0.lock().remove(&self.key);
    }
}
