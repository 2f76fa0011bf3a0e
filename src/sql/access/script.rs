//! The statements that would make a catalog's rights again, for a superuser to run around those of its definitions.
//!
//! They have no password and no secret's value. Owners come after all the definitions, so that making one needs no right,
//! and default privileges come last, so that they add nothing to what is made.

use crate::catalog::{
    Catalog, Class, FIRST_USER_OID, Grant, Object, PUBLIC, Privileges, Rights, Role, RoleId, WEIR, in_order,
};
use crate::connectors::MASK;
use crate::data::{SqlType, Zone, display_time};
use crate::sql::quote_name;
use crate::sql::show::in_schema;

fn role(rights: &Rights, id: RoleId) -> String {
    if id == PUBLIC { "PUBLIC".into() } else { quote_name(rights.name_of(id)) }
}

fn create_role(role: &Role) -> String {
    let flags = [
        (role.is_superuser, " SUPERUSER"),
        (role.can_create_roles, " CREATEROLE"),
        (role.can_log_in, " LOGIN"),
        (!role.inherits, " NOINHERIT"),
    ];
    let flags = String::from_iter(flags.into_iter().filter_map(|(is_set, word)| is_set.then_some(word)));
    let until = |time_us| format!(" VALID UNTIL '{}'", display_time(time_us, &SqlType::TimestampTz.arrow(), Zone::UTC));
    format!("CREATE ROLE {}{flags}{}", quote_name(&role.name), role.valid_until_us.map(until).unwrap_or_default())
}

/// As in `MATERIALIZED VIEW shop.totals`.
fn named(catalog: &Catalog, object: &Object) -> String {
    let function = if let Object::Defined(id) = object { catalog.get(*id).and_then(|it| it.signature()) } else { None };
    let name = match (catalog.place_of(object), function) {
        ((Some(schema), key), Some(function)) => in_schema(schema, &function.name) + &key[function.name.len()..],
        ((Some(schema), name), None) => in_schema(schema, name),
        ((None, name), _) => quote_name(name),
    };
    format!("{} {name}", catalog.kind_of(object).to_uppercase())
}

/// What changes the grants `on` something `from` those that it starts with `to` others.
fn changes(rights: &Rights, on: &str, owner: RoleId, from: &[Grant], to: &[Grant]) -> Vec<String> {
    let lost = from.iter().filter(|grant| !to.contains(grant));
    let mut statements = Vec::from_iter(lost.map(|it| format!("REVOKE ALL ON {on} FROM {}", role(rights, it.grantee))));
    for grant in rights.in_granting_order(to, owner).into_iter().filter(|grant| !from.contains(grant)) {
        let by =
            if grant.grantor == owner { String::new() } else { format!(" GRANTED BY {}", role(rights, grant.grantor)) };
        let statement = |(privileges, option): (Privileges, &str)| {
            let (names, grantee) = (privileges.names().join(", "), role(rights, grant.grantee));
            (!privileges.is_empty()).then(|| format!("GRANT {names} ON {on} TO {grantee}{option}{by}"))
        };
        let parts = [(grant.privileges - grant.options, ""), (grant.options, " WITH GRANT OPTION")];
        statements.extend(parts.into_iter().filter_map(statement));
    }
    statements
}

/// Roles, their members, and secrets. They go after the schemas.
pub fn before_definitions(catalog: &Catalog) -> Vec<String> {
    let rights = &*catalog.rights;
    let mut script = Vec::from_iter(rights.roles.range(FIRST_USER_OID..).map(|(_, role)| create_role(role)));
    for (member, Role { member_of, .. }) in &rights.roles {
        script.extend(member_of.iter().map(|(joined, membership)| {
            let option = if membership.is_admin { " WITH ADMIN OPTION" } else { "" };
            format!("GRANT {} TO {}{option}", role(rights, *joined), role(rights, *member))
        }));
    }
    let secrets = rights.secrets.keys().map(|id| named(catalog, &Object::Secret(*id)));
    script.extend(secrets.map(|secret| format!("CREATE {secret} AS '{MASK}'")));
    script
}

/// Owners, grants and default privileges.
pub fn after_definitions(catalog: &Catalog) -> Vec<String> {
    let (rights, at_first, mut script) = (&*catalog.rights, Catalog::default(), Vec::new());
    let defined = in_order(catalog.definitions().cloned()).into_iter().map(|it| it.object());
    for object in catalog.objects().filter(|it| !matches!(it, Object::Defined(_))).chain(defined) {
        let (Some(class), owner) = (catalog.class_of(&object), rights.owner(&object)) else { continue };
        let name = named(catalog, &object);
        script.extend((owner != WEIR).then(|| format!("ALTER {name} OWNER TO {}", role(rights, owner))));
        // The schema `public` starts with more than others do.
        let more = at_first.rights.written_grants(&object).into_iter().flatten().filter(|it| it.grantee == PUBLIC);
        let from = [class.usual_grants(owner), more.map(|it| Grant { grantor: owner, ..*it }).collect()].concat();
        script.extend(changes(rights, &name, owner, &from, &catalog.grants(&object)));
    }
    for (scope, grants) in &rights.defaults {
        let on = match scope.class {
            Class::Function => "FUNCTIONS",
            Class::Schema => "SCHEMAS",
            _ => "TABLES",
        };
        let schema = scope.schema.as_ref().map(|it| format!(" IN SCHEMA {}", quote_name(it))).unwrap_or_default();
        let start = format!("ALTER DEFAULT PRIVILEGES FOR ROLE {}{schema}", role(rights, scope.maker));
        let changes = changes(rights, on, scope.maker, &scope.usual_grants(), grants);
        script.extend(changes.into_iter().map(|change| format!("{start} {change}")));
    }
    script
}
