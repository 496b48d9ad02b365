-- The catalogue's tables that have rows, or that the stock catalogue lacks. `stock` is a new PostgreSQL's own.
-- 10 is the id of the one role, 11 of pg_catalog, 1259 of pg_class and 13283 of information_schema.

-- table pg_database
SELECT 5::int AS oid, 'runlog' AS datname, 10::int AS datdba, 6::int AS encoding, 'c' AS datlocprovider, false AS datistemplate,
       true AS datallowconn, -1::int AS datconnlimit, 1663::int AS dattablespace, 'C' AS datcollate, 'C' AS datctype,
       NULL::text AS daticulocale, NULL::text AS daticurules, NULL::text[] AS datacl

-- table pg_roles
SELECT 10::int AS oid, 'runlog' AS rolname, false AS rolsuper, true AS rolinherit, false AS rolcreaterole, false AS rolcreatedb,
       false AS rolcanlogin, false AS rolreplication, -1::int AS rolconnlimit, NULL::timestamptz AS rolvaliduntil, false AS rolbypassrls

-- table pg_user
SELECT 'runlog' AS usename, 10::int AS usesysid, false AS usecreatedb, false AS usesuper

-- table pg_namespace
SELECT oid::int AS oid, name AS nspname, 10::int AS nspowner, NULL::text[] AS nspacl
FROM (SELECT oid, name FROM schemas UNION ALL VALUES (11, 'pg_catalog'), (13283, 'information_schema'))

-- table pg_class
SELECT oid::int AS oid, name AS relname, schema_oid::int AS relnamespace, 0::int AS reltype, 0::int AS reloftype, 10::int AS relowner,
       CASE WHEN is_view THEN 0 ELSE 2 END::int AS relam, 0::int AS relfilenode, 0::int AS reltablespace, 0::int AS relpages,
       -1::real AS reltuples, 0::int AS relallvisible, 0::int AS reltoastrelid, false AS relhasindex, false AS relisshared,
       'p' AS relpersistence, CASE WHEN is_view THEN 'v' ELSE 'r' END AS relkind, columns::smallint AS relnatts,
       0::smallint AS relchecks, false AS relhasrules, false AS relhastriggers, false AS relhassubclass, false AS relrowsecurity,
       false AS relforcerowsecurity, true AS relispopulated, 'd' AS relreplident, false AS relispartition, 0::int AS relrewrite,
       '{=r/runlog}' AS relacl, NULL::text[] AS reloptions, NULL::text AS relpartbound
FROM relations

-- table pg_attribute
SELECT relation::int AS attrelid, name AS attname, t.oid AS atttypid, typlen AS attlen, position::smallint AS attnum,
       modifier::int AS atttypmod, 0::smallint AS attndims, typbyval AS attbyval, typalign AS attalign, typstorage AS attstorage,
       '' AS attcompression, required AS attnotnull, false AS atthasdef, false AS atthasmissing, '' AS attidentity,
       '' AS attgenerated, false AS attisdropped, true AS attislocal, 0::smallint AS attinhcount, typcollation AS attcollation,
       -1::smallint AS attstattarget, NULL::text AS attacl, NULL::text[] AS attoptions, NULL::text[] AS attfdwoptions
FROM columns JOIN stock.pg_type AS t ON t.oid = type
ORDER BY 1, attnum

-- table pg_description
SELECT objoid::int AS objoid, 1259::int AS classoid, objsubid::int AS objsubid, description
FROM (SELECT oid AS objoid, 0 AS objsubid, description FROM relations UNION ALL SELECT relation, position, description FROM columns)
WHERE description IS NOT NULL

-- table pg_type
SELECT * FROM stock.pg_type
WHERE typnamespace = 11 AND typtype <> 'c' AND typelem NOT IN (SELECT oid FROM stock.pg_type WHERE typtype = 'c')

-- table pg_proc
-- Clients tell a type's kind by the names of the functions that read and write it. No other is listed.
SELECT * FROM stock.pg_proc WHERE proname IN (SELECT unnest([typinput, typoutput, typreceive, typsend]) FROM stock.pg_type)

-- table pg_range
SELECT * FROM stock.pg_range

-- table pg_am
SELECT * FROM stock.pg_am

-- table pg_language
SELECT * FROM stock.pg_language

-- table pg_tablespace
SELECT * FROM stock.pg_tablespace

-- table pg_get_keywords
SELECT * FROM keywords

-- table pg_tables
SELECT schema AS schemaname, name AS tablename, 'runlog' AS tableowner, NULL::text AS tablespace, false AS hasindexes,
       false AS hasrules, false AS hastriggers, false AS rowsecurity
FROM relations WHERE NOT is_view

-- table pg_views
SELECT schema AS schemaname, name AS viewname, 'runlog' AS viewowner, NULL::text AS definition FROM relations WHERE is_view

-- table pg_indexes
SELECT '' AS schemaname, '' AS tablename, '' AS indexname, '' AS tablespace, '' AS indexdef WHERE false

-- table pg_stat_wal_receiver
SELECT 0::int AS pid, '' AS status WHERE false

-- table information_schema.schemata
SELECT 'runlog' AS catalog_name, name AS schema_name, 'runlog' AS schema_owner, NULL::text AS default_character_set_catalog,
       NULL::text AS default_character_set_schema, NULL::text AS default_character_set_name, NULL::text AS sql_path
FROM schemas

-- table information_schema.tables
SELECT 'runlog' AS table_catalog, schema AS table_schema, name AS table_name,
       CASE WHEN is_view THEN 'VIEW' ELSE 'BASE TABLE' END AS table_type, NULL::text AS self_referencing_column_name,
       NULL::text AS reference_generation, NULL::text AS user_defined_type_catalog, NULL::text AS user_defined_type_schema,
       NULL::text AS user_defined_type_name, 'NO' AS is_insertable_into, 'NO' AS is_typed, NULL::text AS commit_action
FROM relations

-- table information_schema.views
SELECT 'runlog' AS table_catalog, schema AS table_schema, name AS table_name, NULL::text AS view_definition,
       'NONE' AS check_option, 'NO' AS is_updatable, 'NO' AS is_insertable_into, 'NO' AS is_trigger_updatable,
       'NO' AS is_trigger_deletable, 'NO' AS is_trigger_insertable_into
FROM relations WHERE is_view

-- table information_schema.columns
SELECT 'runlog' AS table_catalog, r.schema AS table_schema, r.name AS table_name, c.name AS column_name,
       position::int AS ordinal_position, NULL::text AS column_default, CASE WHEN required THEN 'NO' ELSE 'YES' END AS is_nullable,
       format_type(t.oid, -1) AS data_type, NULL::int AS character_maximum_length,
       CASE typname WHEN 'text' THEN 1073741824 END::int AS character_octet_length,
       CASE typname WHEN 'int8' THEN 64 WHEN 'float8' THEN 53 WHEN 'numeric' THEN digits END::int AS numeric_precision,
       CASE typname WHEN 'int8' THEN 2 WHEN 'float8' THEN 2 WHEN 'numeric' THEN 10 END::int AS numeric_precision_radix,
       CASE typname WHEN 'int8' THEN 0 WHEN 'numeric' THEN decimals END::int AS numeric_scale,
       CASE typname WHEN 'date' THEN 0 WHEN 'timestamptz' THEN 6 END::int AS datetime_precision, NULL::text AS interval_type,
       NULL::int AS interval_precision, NULL::text AS character_set_catalog, NULL::text AS character_set_schema,
       NULL::text AS character_set_name, NULL::text AS collation_catalog, NULL::text AS collation_schema,
       NULL::text AS collation_name, NULL::text AS domain_catalog, NULL::text AS domain_schema, NULL::text AS domain_name,
       'runlog' AS udt_catalog, 'pg_catalog' AS udt_schema, typname AS udt_name, NULL::text AS scope_catalog,
       NULL::text AS scope_schema, NULL::text AS scope_name, NULL::int AS maximum_cardinality, position::text AS dtd_identifier,
       'NO' AS is_self_referencing, 'NO' AS is_identity, NULL::text AS identity_generation, NULL::text AS identity_start,
       NULL::text AS identity_increment, NULL::text AS identity_maximum, NULL::text AS identity_minimum, 'NO' AS identity_cycle,
       'NEVER' AS is_generated, NULL::text AS generation_expression, 'NO' AS is_updatable
FROM columns AS c JOIN relations AS r ON r.oid = relation JOIN stock.pg_type AS t ON t.oid = type
ORDER BY r.oid, position

-- table information_schema.character_sets
SELECT NULL::text AS character_set_catalog, NULL::text AS character_set_schema, 'UTF8' AS character_set_name,
       'UCS' AS character_repertoire, 'UTF8' AS form_of_use, 'runlog' AS default_collate_catalog,
       'pg_catalog' AS default_collate_schema, 'C' AS default_collate_name

-- table information_schema.table_constraints
SELECT '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name, '' AS table_catalog, '' AS table_schema,
       '' AS table_name, '' AS constraint_type, '' AS is_deferrable, '' AS initially_deferred, '' AS enforced, '' AS nulls_distinct
WHERE false

-- table information_schema.key_column_usage
SELECT '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name, '' AS table_catalog, '' AS table_schema,
       '' AS table_name, '' AS column_name, 0::int AS ordinal_position, 0::int AS position_in_unique_constraint
WHERE false

-- table information_schema.constraint_column_usage
SELECT '' AS table_catalog, '' AS table_schema, '' AS table_name, '' AS column_name, '' AS constraint_catalog,
       '' AS constraint_schema, '' AS constraint_name
WHERE false

-- table information_schema.referential_constraints
SELECT '' AS constraint_catalog, '' AS constraint_schema, '' AS constraint_name, '' AS unique_constraint_catalog,
       '' AS unique_constraint_schema, '' AS unique_constraint_name, '' AS match_option, '' AS update_rule, '' AS delete_rule
WHERE false
