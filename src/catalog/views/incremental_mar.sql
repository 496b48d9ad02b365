-- Imported daily increments, and computed ones for the tables and months that have none.
SELECT destination_id, connector_id, connection_id, connector_name, connection_name, schema_name, table_name,
       measured_date, free_type, sync_type, incremental_rows, updated_at, _fivetran_synced
FROM fivetran_log.imported_incremental_mar
UNION ALL
SELECT * FROM fivetran_log.computed_incremental_mar
