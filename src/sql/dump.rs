//! SHOW CREATE ALL: the statements that would make every definition again, on a server that has none.
//!
//! They are one transaction, so no source is read before its views exist, and a failure leaves nothing behind.

use super::access::script::{after_definitions, before_definitions};
use super::{Namespace, quote_name, show};
use crate::catalog::{DEFAULT_SCHEMA, Definition, in_order};
use crate::data::Zone;
use crate::error::Result;

/// The time zone in which its text has the meaning that it has now.
fn zone_of(definition: &Definition) -> Zone {
    let of_columns = definition.columns.iter().flat_map(|column| column.default.iter().chain(&column.generated));
    let of_expressions = of_columns.chain(definition.checks().iter().map(|it| &it.condition)).filter_map(|it| it.zone);
    let own = definition.query().map(|query| query.zone).or(definition.options.source.as_ref().map(|it| it.zone));
    own.into_iter().chain(of_expressions).next().unwrap_or(Zone::UTC)
}

/// Each ends in a semicolon.
pub fn script(namespace: &Namespace) -> Result<Vec<String>> {
    namespace.check_superuser("dump the definitions")?;
    let catalog = &namespace.catalog;
    let mut script = vec!["BEGIN".to_owned(), format!("SET LOCAL search_path = {DEFAULT_SCHEMA}")];
    if !catalog.has_schema(DEFAULT_SCHEMA) {
        script.push(format!("DROP SCHEMA {DEFAULT_SCHEMA}"));
    }
    let schemas = catalog.schemas().filter(|schema| *schema != DEFAULT_SCHEMA);
    script.extend(schemas.map(|schema| format!("CREATE SCHEMA {}", quote_name(schema))));
    script.extend(before_definitions(catalog));
    let mut zone = None;
    for definition in in_order(catalog.definitions().cloned()) {
        let own = zone_of(&definition);
        if zone.replace(own) != Some(own) {
            script.push(format!("SET LOCAL TIME ZONE '{own}'"));
        }
        script.push(show::create_statement(&definition, catalog)?);
    }
    script.extend(after_definitions(catalog));
    script.push("COMMIT".into());
    Ok(Vec::from_iter(script.into_iter().map(|statement| statement + ";")))
}
