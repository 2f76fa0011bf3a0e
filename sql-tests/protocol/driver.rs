//! Through tokio-postgres, which prepares everything and sends values in binary.

use std::pin::pin;
use std::time::{Duration, SystemTime};

use bytes::{Bytes, BytesMut};
use futures::{SinkExt, StreamExt, TryStreamExt};
use tokio_postgres::binary_copy::{BinaryCopyInWriter, BinaryCopyOutStream};
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{Client, NoTls};

use crate::harness::Server;

async fn connect(server: &Server) -> Client {
    let address = format!("host=127.0.0.1 port={} user=ann", server.port());
    let (client, connection) = tokio_postgres::connect(&address, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

/// A value of any type, as it is on the wire.
#[derive(Debug, PartialEq)]
enum Raw {
    Text(&'static str),
    Binary(Vec<u8>),
}

type AnyError = Box<dyn std::error::Error + Sync + Send>;

impl ToSql for Raw {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, AnyError> {
        out.extend_from_slice(match self {
            Self::Text(text) => text.as_bytes(),
            Self::Binary(bytes) => bytes,
        });
        Ok(IsNull::No)
    }

    fn encode_format(&self, _: &Type) -> Format {
        if matches!(self, Self::Text(_)) { Format::Text } else { Format::Binary }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

impl FromSql<'_> for Raw {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, AnyError> {
        Ok(Self::Binary(bytes.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A type, and one value in PostgreSQL's text form and, in hexadecimal, its binary form.
const VALUES: [(&str, Type, &str, &str); 20] = [
    ("boolean", Type::BOOL, "t", "01"),
    ("smallint", Type::INT2, "-2", "fffe"),
    ("integer", Type::INT4, "258", "00000102"),
    ("bigint", Type::INT8, "4294967296", "0000000100000000"),
    ("real", Type::FLOAT4, "1.5", "3fc00000"),
    ("double precision", Type::FLOAT8, "-Infinity", "fff0000000000000"),
    ("numeric", Type::NUMERIC, "-12345.6", "0003000140000001000109291770"),
    ("numeric(6,2)", Type::NUMERIC, "0.50", "0001ffff000000021388"),
    ("text", Type::TEXT, "é", "c3a9"),
    // A length is checked on the way in; within a query the value is text.
    ("varchar(3)", Type::VARCHAR, "abc", "616263"),
    ("bytea", Type::BYTEA, "\\x00ff", "00ff"),
    ("date", Type::DATE, "1999-12-31", "ffffffff"),
    ("time", Type::TIME, "00:00:01.5", "000000000016e360"),
    ("timestamp", Type::TIMESTAMP, "2000-01-01 00:00:00.000001", "0000000000000001"),
    ("timestamptz", Type::TIMESTAMPTZ, "2000-01-01 00:00:01+00", "00000000000f4240"),
    ("interval", Type::INTERVAL, "1 year 2 days 00:00:01", "00000000000f4240000000020000000c"),
    ("uuid", Type::UUID, "00112233-4455-6677-8899-aabbccddeeff", "00112233445566778899aabbccddeeff"),
    ("json", Type::JSON, "[ 1]", "5b20315d"),
    ("jsonb", Type::JSONB, "[1]", "015b315d"),
    ("integer[]", Type::INT4_ARRAY, "{7,NULL}", "00000001000000010000001700000002000000010000000400000007ffffffff"),
];

#[tokio::test]
async fn every_type_goes_in_and_out_as_text_and_as_binary() {
    let server = Server::start();
    let (client, mut text_client) = (connect(&server).await, server.connect());
    for (name, wire_type, text, binary) in VALUES {
        let binary = Raw::Binary(hex::decode(binary).unwrap());
        client.batch_execute(&format!("DROP STREAM IF EXISTS s; CREATE STREAM s (v {name})")).await.unwrap();
        let insert = client.prepare("INSERT INTO s VALUES ($1), ($2), ($3)").await.unwrap();
        assert_eq!(insert.params(), vec![wire_type.clone(); 3]);
        assert_eq!(client.execute(&insert, &[&Raw::Text(text), &binary, &None::<Raw>]).await.unwrap(), 3, "{name}");

        let select = "SELECT v FROM s ORDER BY v IS NULL";
        assert_eq!(text_client.rows(select), [text, text, "NULL"]);
        let rows = client.query(select, &[]).await.unwrap();
        assert_eq!(rows[0].columns()[0].type_(), &wire_type);
        let values: Vec<Option<Raw>> = rows.iter().map(|row| row.get(0)).collect();
        assert_eq!(
            values.iter().map(Option::as_ref).collect::<Vec<_>>(),
            [Some(&binary), Some(&binary), None],
            "{name}"
        );

        let echoed = client.query_one(&format!("SELECT $1::{name}"), &[&binary]).await.unwrap();
        assert_eq!(echoed.get::<_, Raw>(0), binary, "{name}");
    }
}

#[tokio::test]
async fn parameter_types_are_declared_or_inferred() {
    let server = Server::start();
    let client = connect(&server).await;
    let product = client.query_typed_one("SELECT $1 * $2", &[(&6i32, Type::INT4), (&7i64, Type::INT8)]).await.unwrap();
    assert_eq!(product.get::<_, i64>(0), 42);
    assert_eq!(
        client.query_typed_one("SELECT $1", &[(&u32::MAX, Type::OID)]).await.unwrap().get::<_, i64>(0),
        4294967295
    );

    client.batch_execute("CREATE STREAM s (v smallint, ts timestamptz)").await.unwrap();
    let time = SystemTime::UNIX_EPOCH + Duration::from_micros(1_700_000_000_000_001);
    let declared: [(&(dyn ToSql + Sync), _); 2] = [(&5i64, Type::INT8), (&time, Type::TIMESTAMPTZ)];
    client.query_typed("INSERT INTO s VALUES ($1, $2)", &declared).await.unwrap();
    let found = client.query_one("SELECT ts FROM s WHERE v = $1 LIMIT $2", &[&5i16, &1i64]).await.unwrap();
    assert_eq!(found.get::<_, SystemTime>(0), time);
}

#[tokio::test]
async fn a_subscription_streams_until_it_is_cancelled() {
    let server = Server::start();
    let (reader, writer) = (connect(&server).await, connect(&server).await);
    writer.batch_execute("CREATE STREAM s (v int); INSERT INTO s VALUES (1), (2)").await.unwrap();
    let mut rows = pin!(reader.query_raw("SELECT v FROM s WHERE v > $1 EMIT CHANGES", [1i32]).await.unwrap());
    assert_eq!(rows.next().await.unwrap().unwrap().get::<_, i32>("v"), 2);
    writer.batch_execute("INSERT INTO s VALUES (0), (3)").await.unwrap();
    assert_eq!(rows.next().await.unwrap().unwrap().get::<_, i32>("v"), 3);
    reader.cancel_token().cancel_query(NoTls).await.unwrap();
    assert_eq!(rows.next().await.unwrap().unwrap_err().code(), Some(&SqlState::QUERY_CANCELED));
}

#[tokio::test]
async fn a_cursor_is_fetched_by_a_prepared_statement() {
    let server = Server::start();
    let mut client = connect(&server).await;
    client.batch_execute("CREATE STREAM s (v int); INSERT INTO s VALUES (1)").await.unwrap();
    let transaction = client.transaction().await.unwrap();
    transaction.execute("DECLARE c CURSOR FOR SUBSCRIBE s", &[]).await.unwrap();
    let row = transaction.query_one("FETCH 100 c", &[]).await.unwrap();
    assert_eq!((row.get::<_, i64>("_diff"), row.get::<_, i32>("v")), (1, 1));
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn copy_in_and_out() {
    let server = Server::start();
    let client = connect(&server).await;
    client.batch_execute("CREATE STREAM s (v int, t text)").await.unwrap();
    let types = [Type::INT4, Type::TEXT];
    let mut writer = pin!(BinaryCopyInWriter::new(client.copy_in("COPY s FROM STDIN BINARY").await.unwrap(), &types));
    writer.as_mut().write(&[&1i32, &"one"]).await.unwrap();
    writer.as_mut().write(&[&2i32, &None::<&str>]).await.unwrap();
    assert_eq!(writer.finish().await.unwrap(), 2);

    let mut bad = pin!(client.copy_in("COPY s FROM STDIN").await.unwrap());
    bad.send(Bytes::from("three\tx\n")).await.unwrap();
    assert_eq!(bad.finish().await.unwrap_err().code(), Some(&SqlState::INVALID_TEXT_REPRESENTATION));

    for (filter, expected) in [("v > 0", vec![1, 2]), ("v > 9", vec![])] {
        let sql = format!("COPY (SELECT * FROM s WHERE {filter} ORDER BY v) TO STDOUT BINARY");
        let rows = BinaryCopyOutStream::new(client.copy_out(&sql).await.unwrap(), &types);
        assert_eq!(rows.map_ok(|row| row.get::<i32>(0)).try_collect::<Vec<_>>().await.unwrap(), expected);
    }
}
