-- A row that must be in the answer, and a query with the forms that a tool's own has.

-- Npgsql
pg_catalog|1016|_int8|a|20
=> SELECT n.nspname, k.oid, k.typname, k.typtype, k.item FROM (
     SELECT t.oid, t.typnamespace, t.typname, CASE WHEN p.proname = 'array_recv' THEN 'a' ELSE t.typtype END AS typtype, c.relkind,
            CASE WHEN p.proname = 'array_recv' THEN t.typelem WHEN t.typtype = 'r' THEN rngsubtype
                 WHEN t.typtype = 'm' THEN (SELECT rngtypid FROM pg_range WHERE rngmultitypid = t.oid) END AS item
     FROM pg_type t LEFT JOIN pg_class c ON c.oid = t.typrelid LEFT JOIN pg_proc p ON p.oid = t.typreceive LEFT JOIN pg_range ON pg_range.rngtypid = t.oid
   ) k JOIN pg_namespace n ON n.oid = typnamespace WHERE typtype IN ('a', 'b', 'r', 'm') OR relkind = 'c'
   ORDER BY CASE WHEN typtype = 'b' THEN 0 ELSE 1 END;
no rows
=> SELECT t.oid, a.attname FROM pg_type t JOIN pg_class c ON c.oid = t.typrelid JOIN pg_attribute a ON a.attrelid = t.typrelid WHERE t.typtype = 'c' AND NOT attisdropped ORDER BY t.oid, a.attnum;
no rows
=> SELECT pg_type.oid, enumlabel FROM pg_enum JOIN pg_type ON pg_type.oid = enumtypid ORDER BY oid, enumsortorder;

-- Power BI
UTF8
=> SELECT character_set_name FROM INFORMATION_SCHEMA.character_sets;
duration_ms|10|YES|bigint
=> SELECT COLUMN_NAME, ORDINAL_POSITION, IS_NULLABLE, CASE WHEN data_type LIKE '%unsigned%' THEN DATA_TYPE || ' unsigned' ELSE DATA_TYPE END AS DATA_TYPE
   FROM INFORMATION_SCHEMA.columns WHERE TABLE_SCHEMA = 'audit_logs' AND TABLE_NAME = 'runs' ORDER BY TABLE_SCHEMA, TABLE_NAME, ORDINAL_POSITION;
no rows
=> SELECT k.COLUMN_NAME, r.CONSTRAINT_NAME FROM (SELECT DISTINCT constraint_name FROM INFORMATION_SCHEMA.REFERENTIAL_CONSTRAINTS) r
   INNER JOIN INFORMATION_SCHEMA.KEY_COLUMN_USAGE k ON k.CONSTRAINT_NAME = r.CONSTRAINT_NAME ORDER BY 2, k.ORDINAL_POSITION;

-- Metabase
audit_logs|runs|VIEW|One row for each run of a resource.|None
=> SELECT n.nspname AS "schema", c.relname AS "name", CASE c.relkind WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' ELSE NULL END AS "type", d.description, NULLIF(s.n_live_tup, 0)
   FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON c.relnamespace = n.oid
   LEFT JOIN pg_catalog.pg_description d ON c.oid = d.objoid AND d.objsubid = 0 AND d.classoid = 'pg_class'::regclass
   LEFT JOIN pg_stat_user_tables s ON n.nspname = s.schemaname AND c.relname = s.relname WHERE n.nspname !~ '^pg_' ORDER BY "type", "schema", "name";
attempt|int8|14|False|Which try it is, from 1.
=> SELECT c.column_name AS "name", FORMAT('%s', c.udt_name), c.ordinal_position - 1 AS "position", k.column_name IS NOT NULL,
          COL_DESCRIPTION(CAST(CAST(FORMAT('%I.%I', CAST(c.table_schema AS TEXT), CAST(c.table_name AS TEXT)) AS REGCLASS) AS OID), c.ordinal_position)
   FROM information_schema.columns c LEFT JOIN (
     SELECT t.table_name, u.column_name FROM information_schema.table_constraints t JOIN information_schema.key_column_usage u ON t.constraint_name = u.constraint_name
   ) k ON c.table_name = k.table_name AND c.column_name = k.column_name WHERE c.is_identity = 'NO' AND c.is_generated <> 'ALWAYS' AND c.udt_schema = 'pg_catalog'
   UNION ALL
   SELECT a.attname, FORMAT('%s', t.typname), a.attnum - 1, FALSE, COL_DESCRIPTION(r.oid, a.attnum)
   FROM pg_catalog.pg_class r JOIN pg_catalog.pg_attribute a ON a.attrelid = r.oid JOIN pg_catalog.pg_type t ON t.oid = a.atttypid WHERE r.relkind = 'm'
   ORDER BY "position";
None|runs|True|False
=> WITH allowed AS (
     SELECT NULL AS role, t.name AS table, pg_catalog.has_any_column_privilege(current_user, '"' || replace(t.name, '"', '""') || '"', 'select') AS select,
            pg_catalog.has_table_privilege(current_user, t.name, 'delete') AS delete
     FROM (SELECT schemaname, tablename AS name FROM pg_catalog.pg_tables UNION SELECT schemaname, viewname FROM pg_catalog.pg_views
           UNION SELECT schemaname, matviewname FROM pg_catalog.pg_matviews) t
     WHERE pg_catalog.has_schema_privilege(current_user, t.schemaname, 'usage')
   ) SELECT t.* FROM allowed t;
no rows
=> SELECT a.attname FROM pg_constraint c JOIN pg_attribute a ON c.conrelid = a.attrelid WHERE c.contype = 'f'::char AND a.attnum = ANY(c.conkey);
no rows
=> SELECT typname FROM pg_type t WHERE t.oid IN (SELECT DISTINCT enumtypid FROM pg_enum e);

-- Grafana
1600
=> SELECT current_setting('server_version_num')::int / 100 AS version;
no rows
=> SELECT extversion FROM pg_extension WHERE extname = 'timescaledb';
fivetran_log."user"
=> SELECT CASE WHEN quote_ident(table_schema) IN (
     SELECT trim(s[i]) FROM generate_series(1, 9) AS i, string_to_array(current_setting('search_path'), ',') s
   ) THEN quote_ident(table_name) ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table" FROM information_schema.tables ORDER BY 1;
started_at|timestamp with time zone
=> SELECT quote_ident(column_name) AS "column", data_type AS "type" FROM information_schema.columns
   WHERE CASE WHEN array_length(parse_ident('audit_logs.runs'), 1) = 2 THEN quote_ident(table_name) = (parse_ident('audit_logs.runs'))[2] ELSE false END;
