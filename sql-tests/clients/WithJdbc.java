import java.io.*;
import java.math.BigDecimal;
import java.sql.*;
import java.time.*;
import java.util.*;
import org.postgresql.PGConnection;
import org.postgresql.util.*;

/** The JDBC driver, sending text, sending binary, and with a savepoint around each statement. */
public class WithJdbc {
    interface Check {
        void run(Connection db) throws Exception;
    }

    record Sample(String type, Object value) {}

    public static void main(String[] arguments) throws Exception {
        var url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/postgres?user=weir&";
        var failures = 0;
        for (var options : List.of("binaryTransfer=false", "prepareThreshold=-1", "reWriteBatchedInserts=true&autosave=always")) {
            for (var check : List.<Check>of(WithJdbc::types, WithJdbc::olderTypes, WithJdbc::batches, WithJdbc::transactions, WithJdbc::results)) {
                try (var db = DriverManager.getConnection(url + options)) {
                    run(db, "DROP TABLE IF EXISTS t; CREATE TABLE t (k serial PRIMARY KEY, v varchar(9))");
                    check.run(db);
                } catch (Exception | AssertionError failure) {
                    System.err.println("With " + options + ":");
                    failure.printStackTrace();
                    failures++;
                }
            }
        }
        System.exit(failures);
    }

    static void run(Connection db, String sql) throws SQLException {
        db.createStatement().execute(sql);
    }

    static void same(Object found, Object expected) {
        assert Objects.deepEquals(found, expected) : Arrays.deepToString(new Object[] {found, expected});
    }

    static List<String> column(ResultSet rows) throws SQLException {
        var values = new ArrayList<String>();
        while (rows.next()) values.add(rows.getString(1));
        return values;
    }

    static List<String> keys(Connection db) throws SQLException {
        return column(db.createStatement().executeQuery("SELECT k FROM t ORDER BY k"));
    }

    static PGobject object(String type, String text) throws SQLException {
        var object = new PGobject();
        object.setType(type);
        object.setValue(text);
        return object;
    }

    static void types(Connection db) throws Exception {
        var samples = List.of(
            new Sample("bool", true),
            new Sample("int2", (short) -32768),
            new Sample("int4", Integer.MAX_VALUE),
            new Sample("int8", Long.MIN_VALUE + 1),
            new Sample("float4", 1.5f),
            new Sample("float8", -0.1),
            new Sample("numeric(38,20)", new BigDecimal("123456789012345678.12345678901234567891")),
            new Sample("text", "it's \\ \"\u00e9\" {},\n"),
            new Sample("varchar(5)", "h\u00e9llo"),
            new Sample("char(3)", "abc"),
            new Sample("bytea", new byte[] {0, -1, 92}),
            new Sample("date", LocalDate.of(1999, 12, 31)),
            new Sample("time", LocalTime.of(23, 59, 59, 999_999_000)),
            new Sample("timestamp", LocalDateTime.of(1969, 7, 20, 20, 17, 40, 1000)),
            new Sample("timestamptz", OffsetDateTime.parse("2024-02-29T12:00Z")),
            new Sample("interval", new PGInterval(1, 2, -3, 4, 5, 6.5)),
            new Sample("uuid", UUID.fromString("00112233-4455-6677-8899-aabbccddeeff")),
            new Sample("json", object("json", "[1,  null]")),
            new Sample("jsonb", object("jsonb", "{\"a\": true}")));
        for (var sample : samples) {
            var table = "typed_" + samples.indexOf(sample);
            run(db, "DROP TABLE IF EXISTS %1$s; CREATE TABLE %1$s (one %2$s, none %2$s, many %2$s[])".formatted(table, sample.type));
            var insert = db.prepareStatement("INSERT INTO " + table + " VALUES (?, ?, ?)");
            var elements = sample.value instanceof byte[] bytes ? new byte[][] {bytes, null} : new Object[] {sample.value, null};
            insert.setObject(1, sample.value);
            insert.setObject(2, null);
            insert.setArray(3, db.createArrayOf(sample.type.replaceAll("\\(.*", "").replaceAll("^char", "bpchar"), elements));
            same(insert.executeUpdate(), 1);

            var select = db.prepareStatement("SELECT *, many[1], (?)::" + sample.type + " FROM " + table);
            select.setObject(1, sample.value);
            var row = select.executeQuery();
            assert row.next();
            for (var column : List.of(1, 4, 5)) {
                same(sample.value instanceof byte[] ? row.getBytes(column) : row.getObject(column, sample.value.getClass()), sample.value);
            }
            same(row.getObject(2), null);
            var many = (Object[]) row.getArray(3).getArray();
            same(Arrays.asList(many.length, many[0] != null, many[1]), Arrays.asList(2, true, null));
        }
    }

    /** These go with a zone's offset, and with no type. */
    static void olderTypes(Connection db) throws Exception {
        run(db, "DROP TABLE IF EXISTS dated; CREATE TABLE dated (a date, b time, c timestamp, d timestamptz, e int8[], f int)");
        var stamp = Timestamp.valueOf("2024-02-29 12:00:00.5");
        var values = List.of(java.sql.Date.valueOf("2024-02-29"), Time.valueOf("12:34:56"), stamp, stamp);
        var insert = db.prepareStatement("INSERT INTO dated VALUES (?, ?, ?, ?, ?, ?)");
        for (var index = 0; index < 4; index++) insert.setObject(index + 1, values.get(index));
        insert.setObject(5, new long[] {1, 2});
        insert.setNull(6, Types.INTEGER);
        insert.execute();
        var select = db.prepareStatement("SELECT * FROM dated WHERE a = ? AND b = ? AND c = ? AND d = ?");
        for (var index = 0; index < 4; index++) select.setObject(index + 1, values.get(index));
        var row = select.executeQuery();
        assert row.next();
        for (var index = 0; index < 4; index++) same(row.getObject(index + 1), values.get(index));
        same(row.getArray(5).getArray(), new Long[] {1L, 2L});
    }

    static void batches(Connection db) throws Exception {
        var insert = db.prepareStatement("INSERT INTO t (v) VALUES (?)");
        for (var n = 0; n < 300; n++) {
            insert.setString(1, "v" + n);
            insert.addBatch();
        }
        same(insert.executeBatch().length, 300);
        var returning = db.prepareStatement("INSERT INTO t (v) VALUES (?)", Statement.RETURN_GENERATED_KEYS);
        for (var v : List.of("a", "b")) {
            returning.setString(1, v);
            returning.addBatch();
        }
        returning.executeBatch();
        same(column(returning.getGeneratedKeys()), List.of("301", "302"));
        var mixed = db.createStatement();
        mixed.addBatch("DELETE FROM t WHERE k > 2");
        mixed.addBatch("UPDATE t SET v = NULL");
        same(mixed.executeBatch(), new int[] {300, 2});

        db.setAutoCommit(false);
        mixed.addBatch("INSERT INTO t VALUES (3)");
        mixed.addBatch("INSERT INTO t VALUES (1)");
        try {
            mixed.executeBatch();
            assert false;
        } catch (BatchUpdateException refusal) {
            same(refusal.getSQLState(), "23505");
        }
        db.rollback();
        same(keys(db), List.of("1", "2"));
    }

    static void transactions(Connection db) throws Exception {
        assert db.isValid(60);
        db.setTransactionIsolation(Connection.TRANSACTION_READ_COMMITTED);
        same(db.getTransactionIsolation(), Connection.TRANSACTION_READ_COMMITTED);
        db.setSchema("public");
        same(db.getSchema(), "public");
        db.setClientInfo("ApplicationName", "it's me");
        same(db.getClientInfo("ApplicationName"), "it's me");
        db.setAutoCommit(false);
        run(db, "INSERT INTO t VALUES (1)");
        var savepoint = db.setSavepoint();
        run(db, "INSERT INTO t VALUES (2)");
        db.rollback(savepoint);
        db.commit();
        db.setReadOnly(true);
        same(keys(db), List.of("1"));
    }

    static void results(Connection db) throws Exception {
        var copy = db.unwrap(PGConnection.class).getCopyAPI();
        same(copy.copyIn("COPY t FROM STDIN CSV", new StringReader("1,a\n2,b\n3,\n")), 3L);
        var out = new StringWriter();
        copy.copyOut("COPY (SELECT * FROM t WHERE k = 2) TO STDOUT", out);
        same(out.toString(), "2\tb\n");

        db.setAutoCommit(false);
        var select = db.prepareStatement("SELECT k AS n, v FROM t ORDER BY k");
        select.setFetchSize(2);
        var rows = select.executeQuery();
        var about = rows.getMetaData();
        same(List.of(about.getColumnLabel(1), about.getColumnType(1), about.getColumnTypeName(2), about.getPrecision(2)), List.of("n", Types.INTEGER, "varchar", 9));
        same(column(rows), List.of("1", "2", "3"));
        select.setMaxRows(1);
        same(column(select.executeQuery()), List.of("1"));
    }
}
