//! Tables and sinks on a real PostgreSQL.

mod access;
mod crashes;
mod sink;
mod source;
mod troubles;

use super::peer::await_rows;
use crate::harness::{Client, Postgres, Server};

struct Setup {
    /// Connections to Weir and to PostgreSQL.
    here: Client,
    there: Client,
    server: Server,
    postgres: Postgres,
}

impl Setup {
    /// `schema` is run in PostgreSQL.
    fn new(schema: &str) -> Self {
        let (postgres, server) = (Postgres::logical(), Server::start());
        let mut setup = Self { here: server.connect(), there: postgres.connect(), server, postgres };
        setup.there.run(schema);
        setup
    }

    fn with(&self, table: &str, options: &str) -> String {
        format!("WITH (connector = 'postgres', url = '{}', table = '{table}'{options})", self.postgres.url())
    }

    /// Under the same name.
    fn mirror(&mut self, table: &str, columns: &str) {
        self.here.run(&format!("CREATE TABLE {table} ({columns}) {}", self.with(table, "")));
    }

    /// Waits until a query gives in Weir what it gives in PostgreSQL.
    #[track_caller]
    fn agree(&mut self, query: &str) {
        await_rows(&mut self.here, query, &self.there.rows(query));
    }

    fn restart(&mut self) {
        self.server.restart(2);
        self.here = self.server.connect();
    }

    fn resume_postgres(&mut self) {
        self.postgres.resume();
        self.there = self.postgres.connect();
    }
}

/// A column of each type, and some rows for them.
const TYPED: &str = "id int PRIMARY KEY, b boolean, s smallint, l bigint, r real, d double precision, n numeric(12,2), \
    t text, v varchar(5), y bytea, day date, tm time, ts timestamp, tz timestamptz, i interval, u uuid, j json, \
    jb jsonb, a int[], ta text[]";

fn typed_rows(first: i32) -> String {
    format!(
        r#"({first}, true, -32768, 9223372036854775807, 1.1, 0.30000000000000004, -12.5, E'a\t"b"\n\\N é', 'five!',
            '\x00ff', '0044-03-15', '23:59:59.999999', '2026-01-01 10:00:00.000001', '2026-06-01 10:00+02',
            '-1 year 2 days -00:00:03.5', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{{"a" : 1}}', '{{"b": [1.50, null]}}',
            '{{1,NULL}}', '{{"x,y","NULL",""}}'),
        ({first} + 1, false, 0, 0, 'NaN', '-Infinity', 0, '', '', '', '2000-01-01', '00:00', '1999-01-01', '1970-01-01Z',
            '0', NULL, 'null', 'null', '{{}}', NULL),
        ({first} + 2{})"#,
        ", NULL".repeat(19)
    )
}
