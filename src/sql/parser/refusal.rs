//! SQL that we recognise and do not run, each with what to do instead.

use crate::error::Error;

pub const WHOLE_TRANSACTIONS: &str = "A transaction commits or rolls back as a whole, on its own connection.";
const KINDS: &str = "The objects that can be made are schemas, streams, tables, views, materialized views, indexes, functions, sinks, subscriptions, roles and secrets.";
const NO_POLICIES: &str = "Grant SELECT on a view of the rows that a role may read.";
const NO_ROUTINES: &str = "The only stored routines are functions in SQL. Send other statements themselves.";

const STATEMENTS: &[(&[&str], &str)] = &[
    (&["merge"], "Use INSERT … ON CONFLICT."),
    (&["prepare", "execute"], "Prepare statements through your driver, which uses the extended query protocol."),
    (&["listen", "notify", "unlisten"], "Follow a stream, a table or a view with SUBSCRIBE."),
    (&["security"], NO_POLICIES),
    (&["refresh"], "A materialized view is always up to date."),
    (&["call", "do", "load"], NO_ROUTINES),
    (&["lock"], "A write locks its table until its transaction ends, and reads need no lock."),
    (&["reindex", "cluster"], "Keys and indexes need no upkeep."),
    (&["comment"], "Keep comments beside the statements that make the objects."),
    (&["import"], "Load rows with COPY."),
    (&["describe"], "Use SHOW CREATE STREAM, TABLE, VIEW or MATERIALIZED VIEW."),
];

const OBJECTS: &[(&[&str], &str)] = &[
    (&["foreign table"], "Use a TABLE, and load it with COPY."),
    (&["recursive view"], "Use a VIEW whose query is WITH RECURSIVE."),
    (&["publication"], "Follow changes with SUBSCRIBE, a SUBSCRIPTION or a SINK."),
    (&["index"], "An index can only be created and dropped. SHOW CREATE of its relation shows it."),
    (&["sequence"], "Use a serial or an identity column, and ALTER COLUMN … RESTART."),
    (&["database"], "There is one database. Keep relations apart with CREATE SCHEMA."),
    (&["schema"], "A schema can only be created, dropped and given another owner."),
    (&["policy"], NO_POLICIES),
    (&["role", "user", "secret"], "Use CREATE, ALTER or DROP. pg_roles lists the roles, and SHOW SECRETS the secrets."),
    (&["function"], "Use CREATE OR REPLACE FUNCTION, or drop it and create it again."),
    (&["procedure", "routine", "aggregate", "trigger", "event trigger", "rule", "language"], NO_ROUTINES),
    (&["system"], "The server is configured by its flags; see weir serve --help."),
    (&["type", "domain", "extension", "cast", "collation", "conversion", "operator"], KINDS),
    (&["server", "foreign data wrapper", "statistics", "tablespace", "text search", "access method"], KINDS),
];

fn find(table: &[(&[&str], &str)], prefix: &str, matches: impl Fn(&str) -> bool) -> Option<Error> {
    table.iter().find_map(|(names, hint)| {
        let name = names.iter().find(|name| matches(name))?;
        Some(Error::unsupported(format!("{prefix}{}", name.to_uppercase()), *hint))
    })
}

pub fn of_statement(verb: &str) -> Option<Error> {
    find(STATEMENTS, "", |name| name == verb)
}

pub fn of_object(verb: &str, comes_next: impl Fn(&str) -> bool) -> Option<Error> {
    find(OBJECTS, &format!("{verb} "), comes_next)
}
