//! What a query can learn of its server and session beyond the rows, and `set_config`, by which it can change the session.

use std::sync::Arc;

use parking_lot::Mutex;

use super::engine::Engine;
use super::{Session, Settings};
use crate::catalog::{Rights, RoleId, SYSTEM_SCHEMA};
use crate::error::Result;
use crate::functions::Environment;
use crate::functions::catalog::Objects;
use crate::functions::identifier::split_names;
use crate::plan::RelationId;
use crate::sql::Namespace;
use crate::sql::pg_catalog::{Directories, Server, Setting, Snapshot};

struct Connection {
    engine: Arc<Engine>,
    settings: Settings,
    role: RoleId,
    cursors: Vec<(String, bool)>,
}

impl Server for Connection {
    fn directories(&self) -> &Directories {
        &self.engine.directories
    }

    fn role(&self) -> RoleId {
        self.role
    }

    fn alias(&self, rights: &Rights) -> Option<&str> {
        self.settings.identity().alias(rights)
    }

    fn database(&self) -> &str {
        self.settings.database()
    }

    /// The server's schema is not that of the user `weir`, who would otherwise see it listed among their own.
    fn search_path(&self) -> Vec<String> {
        let written = self.settings.get("search_path").ok().and_then(|(_, path)| split_names(&path, ','));
        let is_meant = |schema: &&String| *schema != SYSTEM_SCHEMA || written.iter().flatten().any(|it| it == *schema);
        self.settings.search_path().iter().filter(is_meant).cloned().collect()
    }

    fn settings(&self) -> Vec<Setting> {
        let defaults = Settings::new(self.settings.user(), self.database()).all();
        let describe = |((name, value, description), (_, default, _))| {
            let mut reset = self.settings.clone();
            let can_change = reset.set(name, None).is_ok();
            let at_start = reset.get(name).map(|(_, value)| value).unwrap_or_default();
            Setting { name, value, description, default, at_start, can_change }
        };
        self.settings.all().into_iter().zip(defaults).map(describe).collect()
    }

    fn cursors(&self) -> &[(String, bool)] {
        &self.cursors
    }

    fn stored_bytes(&self, id: RelationId) -> u64 {
        self.engine.registry.get(id).map_or(0, |entry| {
            let contents = entry.relation.stores().iter().map(|store| store.size_bytes()).sum::<u64>();
            contents + entry.relation.history.bytes()
        })
    }
}

impl Session {
    pub(super) fn objects(&self, Namespace { catalog, role, .. }: &Namespace) -> Arc<dyn Objects> {
        let server = Connection {
            engine: self.engine.clone(),
            settings: self.settings.clone(),
            role: *role,
            cursors: self.cursors.list(),
        };
        Arc::new(Snapshot::new(catalog.clone(), Box::new(server)))
    }

    /// Runs `evaluate` where it may call `set_config`, and if it succeeds, makes the changes that it asked for.
    pub(super) fn configuring<T>(
        &mut self,
        environment: &Environment,
        evaluate: impl FnOnce(&Arc<Environment>) -> Result<T>,
    ) -> Result<T> {
        let asked = Arc::new(Mutex::new((self.settings.clone(), Vec::new())));
        let (shared, read) = (asked.clone(), asked.clone());
        let settings = Arc::new(move |name: &str| read.lock().0.get(name).ok().map(|(_, value)| value));
        let configure = move |name: &str, value: Option<&str>, local: bool| {
            let (settings, changes) = &mut *shared.lock();
            settings.set(name, value)?;
            changes.push((name.to_owned(), value.map(str::to_owned), local));
            Ok(settings.get(name)?.1)
        };
        let result =
            evaluate(&Arc::new(Environment { settings, configure: Some(Arc::new(configure)), ..environment.clone() }))?;
        for (name, value, local) in std::mem::take(&mut asked.lock().1) {
            self.set(&name, value.as_deref(), local)?;
        }
        Ok(result)
    }
}
