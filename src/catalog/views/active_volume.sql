-- Imported month-to-date totals of paid rows, and computed ones for the tables and months that have none.
SELECT id, destination_id, connector_id, connection_id, connector_name, connection_name, schema_name, table_name,
       measured_at, monthly_active_rows, _fivetran_synced
FROM fivetran_log.imported_active_volume
UNION ALL
SELECT * FROM fivetran_log.computed_active_volume
