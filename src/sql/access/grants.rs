//! GRANT and REVOKE of privileges, default privileges, and changes of owner.

use super::{Author, Granting, Objects, RoleName};
use crate::catalog::{Change, Class, Grant, Object, ObjectKind, Privileges, RoleId, Scope, denied};
use crate::error::{Error, Result, SqlState};
use crate::sql::statement::{Name, Word};

impl Granting {
    /// Those that it names, which have to be privileges of a `class` of objects of this `kind`.
    fn privileges_for(&self, class: Class, kind: &str) -> Result<Privileges> {
        let wanted = self.privileges.unwrap_or(class.privileges());
        let invalid = |name| format!("invalid privilege type {name} for {kind}");
        let unfit = (wanted - class.privileges()).names().first().map(invalid);
        unfit.map_or(Ok(wanted), |message| Err(Error::new(SqlState::INVALID_GRANT_OPERATION, message)))
    }

    /// What it gives to one grantee, or takes.
    fn grant(&self, grantee: RoleId, grantor: RoleId, privileges: Privileges) -> Grant {
        let options = if self.option { privileges } else { Privileges::empty() };
        let privileges = if self.option && self.revokes { Privileges::empty() } else { privileges };
        Grant { grantee, grantor, privileges, options }
    }
}

impl Author<'_> {
    fn objects(&self, objects: &Objects) -> Result<Vec<Object>> {
        let namespace = self.namespace;
        match objects {
            Objects::Database => Ok(vec![Object::Database]),
            Objects::Relations(kind, names) => {
                let find = |name: &Name| match kind {
                    ObjectKind::Table => namespace.get(name),
                    kind => namespace.get_kind(*kind, name),
                };
                names.iter().map(|name| Ok(find(name)?.object())).collect()
            }
            Objects::Functions(names) => names.iter().map(|name| Ok(namespace.function(name)?.object())).collect(),
            Objects::Schemas(names) => names.iter().map(|name| self.schema(name).map(Object::Schema)).collect(),
            Objects::Secrets(names) => names.iter().map(|name| namespace.secret(name).map(Object::Secret)).collect(),
            Objects::Connectors(names) => Ok(names.iter().map(|name| Object::Connector(name.text.clone())).collect()),
            Objects::AllIn(class, schemas) => {
                let usable = |name| self.schema(name).and_then(|it| self.actor.check_schema(&it).map(|()| it));
                let (schemas, catalog) = (schemas.iter().map(usable).collect::<Result<Vec<_>>>()?, self.actor.catalog);
                let inside = catalog.definitions().filter(|it| schemas.contains(&it.schema)).map(|it| it.object());
                Ok(inside.filter(|object| catalog.class_of(object) == Some(*class)).collect())
            }
        }
    }

    pub fn grant(&mut self, on: &Objects, granting: &Granting) -> Result<()> {
        let (catalog, objects) = (self.actor.catalog, self.objects(on)?);
        let grantees = self.grantees(&granting.grantees)?;
        let by = granting.grantor.as_ref().map(|name| self.role(name)).transpose()?;
        by.iter().try_for_each(|by| self.actor.check_member(*by))?;
        let actor = catalog.actor(by.unwrap_or(self.actor.role));
        for (object, class) in objects.iter().filter_map(|object| Some((object, catalog.class_of(object)?))) {
            if matches!(object, Object::Defined(id) if catalog.get(*id).is_some_and(|it| it.destination().is_some())) {
                return Err(Error::unsupported("a privilege on a sink", "Make a role its owner, and grant that role."));
            }
            let wanted = granting.privileges_for(class, &catalog.kind_of(object))?;
            let (grantor, able) = actor.grantor(object, wanted);
            if able.is_empty() && actor.privileges(object).is_empty() {
                return Err(actor.refusal(object));
            }
            if able.is_empty() || (able != wanted && granting.privileges.is_some()) {
                let (state, done) = match granting.revokes {
                    true => (SqlState::PRIVILEGE_NOT_REVOKED, "could be revoked"),
                    false => (SqlState::PRIVILEGE_NOT_GRANTED, "were granted"),
                };
                let (some, name) = (if able.is_empty() { "no" } else { "not all" }, catalog.place_of(object).1);
                self.remarks.push(Error::new(state, format!("{some} privileges {done} for \"{name}\"")));
            }
            self.changes.extend(grantees.iter().filter(|_| !able.is_empty()).map(|grantee| {
                let (object, grant) = (object.clone(), granting.grant(*grantee, grantor, able));
                match granting.revokes {
                    true => Change::Revoke { object, taken: grant, cascade: granting.cascade },
                    false => Change::Grant(object, grant),
                }
            }));
        }
        Ok(())
    }

    pub fn set_defaults(&mut self, makers: &[RoleName], schemas: &[Word], class: Class, it: &Granting) -> Result<()> {
        if class == Class::Schema && !schemas.is_empty() {
            let message = "cannot use IN SCHEMA clause when using GRANT/REVOKE ON SCHEMAS";
            return Err(Error::new(SqlState::INVALID_GRANT_OPERATION, message));
        }
        let privileges = it.privileges_for(class, &format!("{class:?}").to_lowercase())?;
        let mut schemas = schemas.iter().map(|name| self.schema(name).map(Some)).collect::<Result<Vec<_>>>()?;
        schemas.extend(schemas.is_empty().then_some(None));
        let grantees = self.grantees(&it.grantees)?;
        for maker in if makers.is_empty() { vec![self.actor.role] } else { self.roles(makers)? } {
            self.actor.check_member(maker)?;
            for scope in schemas.iter().map(|schema| Scope { maker, schema: schema.clone(), class }) {
                self.changes.extend(grantees.iter().map(|grantee| Change::Default {
                    scope: scope.clone(),
                    grant: it.grant(*grantee, maker, privileges),
                    revokes: it.revokes,
                }));
            }
        }
        Ok(())
    }

    pub fn alter_owner(&mut self, object: &Objects, if_exists: bool, to: &RoleName) -> Result<()> {
        let objects = match self.objects(object) {
            Err(error) if if_exists && error.state == SqlState::UNDEFINED_TABLE => {
                self.note(format!("{error}, skipping"));
                return Ok(());
            }
            found => found?,
        };
        let to = self.role(to)?;
        objects.into_iter().try_for_each(|object| self.hand_over(object, to, &[]))
    }

    /// `with` are the objects that go to the same role in the same statement.
    fn hand_over(&mut self, object: Object, to: RoleId, with: &[Object]) -> Result<()> {
        let (catalog, from) = (self.actor.catalog, self.actor.catalog.rights.owner(&object));
        self.actor.check_owner(&object)?;
        if from != to && !self.actor.is_superuser {
            self.actor.check_member(to)?;
            // So that no role gets an object where it could not have made one.
            match catalog.place_of(&object).0.map(|schema| Object::Schema(schema.into())) {
                Some(schema) if with.contains(&schema) => {}
                Some(schema) => catalog.actor(to).check(&schema, Privileges::CREATE)?,
                None => self.actor.check(&Object::Database, Privileges::CREATE)?,
            }
        }
        self.changes.extend((from != to).then_some(Change::HandOver { object, from, to }));
        Ok(())
    }

    /// The roles of REASSIGN OWNED or DROP OWNED, which is `verb`, and their objects.
    fn owned_by(&self, names: &[RoleName], verb: &str) -> Result<(Vec<RoleId>, Vec<Object>)> {
        let (roles, catalog) = (self.roles(names)?, self.actor.catalog);
        for role in roles.iter().copied() {
            if !self.actor.has_rights_of(role) {
                return Err(denied(format!("permission denied to {verb} objects")));
            }
            self.check_not_predefined(role, &format!("{verb} objects owned by role"))?;
        }
        let objects = catalog.objects().filter(|object| roles.contains(&catalog.rights.owner(object))).collect();
        Ok((roles, objects))
    }

    pub fn reassign_owned(&mut self, from: &[RoleName], to: &RoleName) -> Result<()> {
        let (to, (_, objects)) = (self.role(to)?, self.owned_by(from, "reassign")?);
        if !self.actor.has_rights_of(to) {
            return Err(denied("permission denied to reassign objects"));
        }
        objects.iter().try_for_each(|object| self.hand_over(object.clone(), to, &objects))
    }

    /// Takes the roles' privileges away, and gives the objects that have to be dropped first.
    pub fn drop_owned(&mut self, roles: &[RoleName]) -> Result<Vec<Object>> {
        let (roles, objects) = self.owned_by(roles, "drop")?;
        self.changes.extend(roles.into_iter().map(Change::Strip));
        Ok(objects)
    }
}
