//! Runs the statements about roles, owners, grants and secrets. Like any DDL, they take effect for others at COMMIT.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use crate::catalog::{Catalog, Change, Edit, Object, Privileges, Secret, SecretId};
use crate::coordinator::{Notice, Session};
use crate::error::{Error, Result, SqlState};
use crate::sql::access::{Access, Author, Objects};
use crate::sql::statement::Name;
use crate::sql::{Namespace, alter};

impl Session {
    /// For what acts on the whole server from outside a statement. `to_do` is as in "take a backup".
    pub fn check_superuser(&self, to_do: &str) -> Result<()> {
        let catalog = self.engine.catalog();
        catalog.actor(self.role(&catalog)).check_superuser(to_do)
    }

    /// For a role or a secret.
    fn new_id(&self, catalog: &Catalog) -> Result<i32> {
        let next = |last: i32| last.max(catalog.rights.last_id).checked_add(1);
        let last = self.engine.warden.last_id.fetch_update(Relaxed, Relaxed, next).ok();
        last.and_then(next)
            .ok_or_else(|| Error::new(SqlState::PROGRAM_LIMIT_EXCEEDED, "there are no more ids for roles"))
    }

    pub(in crate::coordinator) async fn change_access(
        &mut self,
        statement: &Access,
        namespace: &Namespace,
    ) -> Result<()> {
        let identity = self.settings.identity().clone();
        let mut author = Author::new(namespace, identity.speaker(&namespace.catalog));
        match statement {
            Access::CreateRole { name, options } => author.create_role(name, options, self.new_id(&namespace.catalog)?),
            Access::AlterRole { role, options } => author.alter_role(role, options),
            Access::DropRole { names, if_exists } => author.drop_roles(names, *if_exists),
            Access::Membership { roles, members, revokes, admin, .. } => {
                author.set_members(roles, members, *revokes, *admin)
            }
            Access::Grant { on, granting } => {
                if let Objects::Connectors(names) = on {
                    // One that a program no longer adds can still be revoked.
                    let mut granted = names.iter().filter(|_| !granting.revokes);
                    granted
                        .try_for_each(|it| self.engine.connectors.check_name(&it.text).map_err(|e| e.at(it.span)))?;
                }
                author.grant(on, granting)
            }
            Access::DefaultPrivileges { makers, schemas, class, granting } => {
                author.set_defaults(makers, schemas, *class, granting)
            }
            Access::AlterOwner { object, if_exists, to } => author.alter_owner(object, *if_exists, to),
            Access::ReassignOwned { from, to } => author.reassign_owned(from, to),
            Access::DropOwned { roles, cascade } => self.drop_objects(author.drop_owned(roles)?, *cascade).await,
            Access::CreateSecret { name, if_not_exists, value } => {
                self.create_secret(name, *if_not_exists, value, namespace)
            }
            Access::AlterSecret { name, value } => self.alter_secret(namespace.secret(name)?, value, namespace),
            Access::DropSecret { names, if_exists, cascade } => {
                let mut secrets = Vec::new();
                for name in names {
                    match namespace.secret(name).map(Object::Secret) {
                        Err(error) if *if_exists && error.state == SqlState::UNDEFINED_OBJECT => {
                            self.note(format!("{error}, skipping"));
                        }
                        secret => secrets.push(secret?),
                    }
                }
                secrets.iter().try_for_each(|secret| namespace.actor().check_drop(secret))?;
                self.drop_objects(secrets, *cascade).await
            }
        }?;
        for remark in author.remarks {
            self.notify(if remark.state.code().starts_with("01") {
                Notice::Warning(remark)
            } else {
                Notice::Notice(remark)
            });
        }
        self.edit(author.changes.into_iter().map(Edit::Rights).collect())
    }

    fn create_secret(&mut self, name: &Name, if_not_exists: bool, value: &str, namespace: &Namespace) -> Result<()> {
        let (schema, name) = namespace.place(name)?;
        if if_not_exists && namespace.catalog.find_secret(&schema, &name).is_some() {
            self.note_existing(SqlState::DUPLICATE_OBJECT, format!("secret \"{name}\""));
            return Ok(());
        }
        let (id, secret) =
            (self.new_id(&namespace.catalog)?, Secret { schema, name, value: value.into(), revision: 0 });
        self.edit(namespace.making(Edit::Rights(Change::CreateSecret(id, secret)), Object::Secret(id), namespace.role))
    }

    /// The connectors that use it start again with the new value, but for those whose owners may no longer use it.
    fn alter_secret(&mut self, id: SecretId, value: &str, namespace: &Namespace) -> Result<()> {
        let (catalog, secret) = (&namespace.catalog, Object::Secret(id));
        namespace.actor().check_owner(&secret)?;
        let users = catalog.users_of(id).map(|user| user.id).collect();
        let mut edits = vec![Edit::Rights(Change::SetSecret { id, value: value.into(), users })];
        for user in catalog.users_of(id) {
            if catalog.actor(catalog.rights.owner(&user.object())).check(&secret, Privileges::USAGE).is_ok() {
                edits.push(Edit::Alter(Arc::new(user.with_secret(id, value))));
            } else {
                let message =
                    format!("{} keeps the old value, as its owner may not use the secret", alter::described(user));
                self.notify(Notice::Warning(Error::new(SqlState::WARNING, message)));
            }
        }
        self.edit(edits)
    }

    /// Drops objects of any kinds, which the role has been found to have the right to. A `cascade` takes with them what is
    /// in them, reads them or uses them.
    pub(in crate::coordinator) async fn drop_objects(&mut self, objects: Vec<Object>, cascade: bool) -> Result<()> {
        let (catalog, mut next) = (self.catalog()?, 0);
        let mut named = indexmap::IndexSet::<Object>::from_iter(objects);
        while let Some(object) = named.get_index(next).cloned() {
            let mut others = match &object {
                Object::Schema(schema) => {
                    catalog.objects().filter(|it| catalog.place_of(it).0 == Some(schema)).collect()
                }
                Object::Secret(id) => catalog.users_of(*id).map(|user| user.object()).collect(),
                _ => Vec::new(),
            };
            others.retain(|other| !named.contains(other));
            if !cascade && !others.is_empty() {
                let others = Vec::from_iter(others.iter().map(|other| catalog.described(other)));
                return Err(alter::depended_on(&catalog.described(&object), &others));
            }
            named.extend(others);
            next += 1;
        }
        let defined = named.iter().filter_map(|it| if let Object::Defined(id) = it { catalog.get(*id) } else { None });
        self.drop_all(defined.cloned().collect(), cascade).await?;
        let (mut secrets, mut schemas) = (Vec::new(), Vec::new());
        for object in named {
            match object {
                Object::Secret(id) => secrets.push(Edit::Rights(Change::DropSecret(id))),
                Object::Schema(schema) => schemas.push(Edit::DropSchema(schema)),
                _ => {}
            }
        }
        self.edit([secrets, schemas].concat())
    }
}
