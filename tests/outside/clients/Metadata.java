import java.sql.*;
import java.util.*;

/** Prints what JDBC's metadata calls and a few queries give: a name, the count of rows, and the first row. */
public class Metadata {
    static void show(String name, ResultSet rows) throws SQLException {
        List<String> first = new ArrayList<>();
        int count = 0;
        for (; rows.next(); count++) {
            for (int column = 1; count == 0 && column <= rows.getMetaData().getColumnCount(); column++) {
                first.add(String.valueOf(rows.getObject(column)));
            }
        }
        System.out.println(name + "\t" + count + "\t" + String.join("|", first));
    }

    public static void main(String[] arguments) throws SQLException {
        TimeZone.setDefault(TimeZone.getTimeZone("Asia/Tokyo"));
        try (Connection database = DriverManager.getConnection(arguments[0], "acme", "acme-secret")) {
            DatabaseMetaData about = database.getMetaData();
            String schema = database.getSchema();
            show("schemas", about.getSchemas());
            show("catalogs", about.getCatalogs());
            show("tables", about.getTables(null, schema, "runs", new String[] {"TABLE", "VIEW"}));
            show("columns", about.getColumns(null, schema, "runs", "started_at"));
            show("primary keys", about.getPrimaryKeys(null, schema, "runs"));
            show("imported keys", about.getImportedKeys(null, schema, "runs"));
            show("exported keys", about.getExportedKeys(null, schema, "runs"));
            show("indexes", about.getIndexInfo(null, schema, "runs", false, true));
            show("best row", about.getBestRowIdentifier(null, schema, "runs", 0, true));
            show("types", about.getTypeInfo());
            show("functions", about.getFunctions(null, schema, "%"));
            show("procedures", about.getProcedures(null, schema, "%"));
            show("table privileges", about.getTablePrivileges(null, schema, "runs"));
            show("column privileges", about.getColumnPrivileges(null, schema, "runs", "status"));
            show("user types", about.getUDTs(null, null, "%", null));
            System.out.println("keywords\t1\t" + about.getSQLKeywords().contains("ilike"));
            show("date", database.createStatement().executeQuery("SELECT (timestamptz '2026-03-01 20:00:00+00')::date"));

            database.setAutoCommit(false);
            PreparedStatement query = database.prepareStatement("SELECT run_id, row_count FROM runs WHERE status = ANY(?) AND started_at > ? ORDER BY 1 LIMIT ?");
            query.setFetchSize(7);
            query.setArray(1, database.createArrayOf("text", new String[] {"failed"}));
            query.setTimestamp(2, Timestamp.valueOf("2025-01-01 00:00:00"));
            query.setInt(3, 100);
            // From the fifth time on, the driver asks for binary.
            for (int time = 0; time < 7; time++) {
                show("failed " + time, query.executeQuery());
            }
        }
    }
}
