-- Changes to the destination's schemas and tables.
SELECT occurred_at, destination_id, resource_type, resource_id,
       coalesce(resource_name, resource_id) AS resource_name, run_id,
       event_type AS change,
       attributes ->> 'schema' AS schema_name,
       coalesce(attributes ->> 'table', CASE WHEN event_type IN ('create_table', 'drop_table') THEN attributes ->> 'name' END) AS table_name,
       attributes ->> 'type' AS change_type,
       author,
       attributes AS details
FROM audit_logs.placed_events
WHERE event_type IN ('create_schema', 'create_table', 'drop_table', 'alter_table', 'change_schema_config', 'schema.changed')
   OR starts_with(event_type, 'change_schema_config_via_')
