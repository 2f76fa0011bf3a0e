//! The rows of SHOW. It tells a role only of the objects that it sees.

use super::Session;
use crate::catalog::{Catalog, DEFAULT_SCHEMA, Definition, Object, ObjectKind};
use crate::error::Result;
use crate::sql::statement::{Listing, Statement};
use crate::sql::{Namespace, dump, show};

fn full_name(catalog: &Catalog, object: &Object) -> String {
    match catalog.place_of(object) {
        (None | Some(DEFAULT_SCHEMA), name) => name.into(),
        (Some(schema), name) => format!("{schema}.{name}"),
    }
}

fn is_listed(catalog: &Catalog, object: &Object, listing: Listing) -> bool {
    let definition = if let Object::Defined(id) = object { catalog.get(*id) } else { None };
    let kind = match listing {
        Listing::Streams => ObjectKind::Stream,
        Listing::Tables => ObjectKind::Table,
        Listing::Views => ObjectKind::View,
        Listing::MaterializedViews => ObjectKind::MaterializedView,
        Listing::Functions => ObjectKind::Function,
        Listing::Sinks => ObjectKind::Sink,
        Listing::Subscriptions => ObjectKind::Subscription,
        Listing::Sources => return definition.is_some_and(|it| it.options.source.is_some()),
        Listing::Secrets => return matches!(object, Object::Secret(_)),
    };
    definition.is_some_and(|it| it.object_kind() == kind)
}

impl Session {
    pub(super) fn listing(&self, statement: &Statement, namespace: &Namespace) -> Result<Vec<Vec<String>>> {
        let (catalog, actor) = (&namespace.catalog, namespace.actor());
        let seen = || catalog.objects().filter(|object| actor.sees(object));
        let created = |definition: &Definition| {
            actor.check_sees(definition)?;
            Ok(vec![vec![definition.full_name(), show::create_statement(definition, catalog)?]])
        };
        match statement {
            Statement::ShowObjects(listing) => {
                let listed = seen().filter(|object| is_listed(catalog, object, *listing));
                let mut names = Vec::from_iter(listed.map(|object| vec![full_name(catalog, &object)]));
                names.sort_unstable();
                Ok(names)
            }
            Statement::ShowPrivileges => {
                let name_of = |role| catalog.rights.name_of(role);
                let row = |object: Object| {
                    let grants = Vec::from_iter(catalog.grants(&object).iter().map(|grant| grant.text(name_of)));
                    let owner = name_of(catalog.rights.owner(&object)).into();
                    vec![catalog.kind_of(&object), full_name(catalog, &object), owner, grants.join(", ")]
                };
                Ok(seen().map(row).collect())
            }
            Statement::ShowCreate { kind, name } => created(namespace.get_kind(*kind, name)?),
            Statement::ShowCreateFunction(name) => created(&*namespace.function(name)?),
            Statement::ShowCreateAll => Ok(dump::script(namespace)?.into_iter().map(|it| vec![it]).collect()),
            Statement::Show(Some(name)) => Ok(vec![vec![self.settings.get(&name.text)?.1]]),
            _ => {
                let settings = self.settings.all().into_iter();
                Ok(settings.map(|(name, value, about)| vec![name.into(), value, about.into()]).collect())
            }
        }
    }
}
