import java.sql.*;
import java.util.*;

/** Prints what JDBC's DatabaseMetaData says of the server on the port in PGPORT. */
public class Metadata {
    static void print(String title, ResultSet rows, String columns) throws SQLException {
        System.out.println(title);
        while (rows.next()) {
            List<String> values = new ArrayList<>();
            for (String column : columns.split(" ")) {
                // PostgreSQL respells an expression in parentheses, and Weir keeps it as it was written.
                values.add(String.valueOf(rows.getString(column)).replaceAll("[()]", ""));
            }
            System.out.println("  " + String.join("|", values));
        }
    }

    public static void main(String[] arguments) throws SQLException {
        String url = "jdbc:postgresql://127.0.0.1:" + System.getenv("PGPORT") + "/postgres?user=weir";
        try (Connection connection = DriverManager.getConnection(url)) {
            DatabaseMetaData meta = connection.getMetaData();
            System.out.println(connection.getSchema() + " " + meta.getMaxTableNameLength());
            System.out.println(meta.getDefaultTransactionIsolation() + " " + meta.getSQLKeywords().contains("ilike"));
            print("schemas", meta.getSchemas(null, "%s%"), "TABLE_SCHEM");
            for (String schema : List.of("public", "sales")) {
                print("tables", meta.getTables(null, schema, "%", null), "TABLE_SCHEM TABLE_NAME TABLE_TYPE REMARKS");
                print("columns", meta.getColumns(null, schema, "%", "%"),
                    "TABLE_NAME COLUMN_NAME DATA_TYPE TYPE_NAME COLUMN_SIZE DECIMAL_DIGITS IS_NULLABLE COLUMN_DEF"
                        + " ORDINAL_POSITION IS_AUTOINCREMENT IS_GENERATEDCOLUMN REMARKS");
            }
            for (String[] name : new String[][] {{"public", "items"}, {"sales", "Order Lines"}, {"sales", "tickets"}}) {
                print("key", meta.getPrimaryKeys(null, name[0], name[1]), "COLUMN_NAME KEY_SEQ PK_NAME");
                print("indexes", meta.getIndexInfo(null, name[0], name[1], false, true),
                    "INDEX_NAME NON_UNIQUE ORDINAL_POSITION COLUMN_NAME ASC_OR_DESC FILTER_CONDITION");
                print("identifier", meta.getBestRowIdentifier(null, name[0], name[1], 0, true), "COLUMN_NAME TYPE_NAME");
                print("imported", meta.getImportedKeys(null, name[0], name[1]), "FK_NAME");
                print("exported", meta.getExportedKeys(null, name[0], name[1]), "FK_NAME");
                print("privileges", meta.getTablePrivileges(null, name[0], name[1]), "GRANTEE PRIVILEGE");
                print("privileges", meta.getColumnPrivileges(null, name[0], name[1], "sku"), "GRANTEE PRIVILEGE");
            }
            print("functions", meta.getFunctions(null, "public", "%"), "FUNCTION_NAME FUNCTION_TYPE");
            print("parameters", meta.getFunctionColumns(null, "public", "taxed", "%"), "COLUMN_NAME COLUMN_TYPE TYPE_NAME");
            print("procedures", meta.getProcedures(null, "public", "%"), "PROCEDURE_NAME");
            print("own types", meta.getUDTs(null, "public", "nothing", null), "TYPE_NAME");
            ResultSet types = meta.getTypeInfo();
            TreeMap<String, Integer> codes = new TreeMap<>();
            while (types.next()) {
                codes.put(types.getString("TYPE_NAME"), types.getInt("DATA_TYPE"));
            }
            codes.keySet().retainAll(Set.of("int4", "_int4", "numeric", "jsonb", "uuid", "timestamptz"));
            System.out.println(codes);
            ResultSetMetaData result = connection.createStatement().executeQuery("SELECT * FROM sales.\"Order Lines\"").getMetaData();
            for (int column = 1; column <= result.getColumnCount(); column++) {
                System.out.println(result.getColumnTypeName(column) + " " + result.getColumnClassName(column));
            }
        }
    }
}
