//! `pg_catalog` and `information_schema`, as far as they can be tested with nothing installed.

use tokio_postgres::NoTls;
use tokio_postgres::types::Type;

use crate::harness::Server;

#[test]
fn every_built_in_relation_has_the_columns_that_the_catalog_lists() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (id int PRIMARY KEY DEFAULT 1 CHECK (id > 0)); CREATE VIEW v AS SELECT * FROM t");
    let listed = client.rows(
        "SELECT attrelid::regclass, string_agg(attname, ',' ORDER BY attnum) FROM pg_attribute
         WHERE attrelid < 16384 GROUP BY attrelid",
    );
    assert!(listed.len() > 70, "{listed:?}");
    for (relation, columns) in listed.iter().filter_map(|row| row.split_once('|')) {
        let reply = client.run(&format!("SELECT * FROM {relation}"));
        assert_eq!(Vec::from_iter(reply.columns.iter().map(|(name, _)| name.as_str())).join(","), columns);
    }
}

#[test]
fn a_scan_builds_only_the_rows_of_the_relations_that_it_names() {
    let server = Server::start();
    let mut client = server.connect();
    client.run("CREATE TABLE t (a int, b int); CREATE TABLE u (c int)");
    let plan = client.rows("EXPLAIN SELECT attname FROM pg_attribute WHERE attrelid = 't'::regclass").join("\n");
    assert!(plan.contains("partial_filters=[pg_attribute.attrelid = Int32("), "{plan}");
    let names = "SELECT attname FROM pg_attribute WHERE attrelid IN ('u'::regclass, 't'::regclass, 1, 'u'::regclass)";
    assert_eq!(client.sorted(names), ["a", "b", "c"]);
}

/// It checks each value's type, and reads them all in binary.
#[tokio::test]
async fn tokio_postgres_reads_the_catalog_in_its_own_types() {
    let server = Server::start();
    let address = format!("host=127.0.0.1 port={} user=ann", server.port());
    let (client, connection) = tokio_postgres::connect(&address, NoTls).await.unwrap();
    tokio::spawn(connection);

    let query = "SELECT t.typname, t.typtype, t.typelem, r.rngsubtype, n.nspname FROM pg_catalog.pg_type t
        LEFT JOIN pg_catalog.pg_range r ON r.rngtypid = t.oid JOIN pg_catalog.pg_namespace n ON t.typnamespace = n.oid
        WHERE t.oid = $1";
    let statement = client.prepare(query).await.unwrap();
    assert_eq!(statement.params(), [Type::OID]);
    let row = client.query_one(&statement, &[&Type::UUID_ARRAY.oid()]).await.unwrap();
    let found: (&str, i8, u32, Option<u32>, &str) = (row.get(0), row.get(1), row.get(2), row.get(3), row.get(4));
    assert_eq!(found, ("_uuid", b'b' as i8, Type::UUID.oid(), None, "pg_catalog"));

    // The driver has a table of PostgreSQL's types, which ours must agree with.
    let rows = client.query("SELECT oid, typname FROM pg_type WHERE oid <> ALL ($1)", &[&vec![16u32]]).await.unwrap();
    assert!(rows.len() > 60);
    for row in rows {
        assert_eq!(Type::from_oid(row.get(0)).unwrap().name(), row.get::<_, &str>(1));
    }
}
