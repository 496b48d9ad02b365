-- Imported daily increments, and computed ones for the tables and months that have none.
SELECT destination_id, connector_id, connection_id, connector_name, connection_name, schema_name, table_name,
       measured_date, free_type, sync_type, incremental_rows, updated_at, _fivetran_synced
FROM fivetran_log.imported_incremental_mar
UNION ALL
SELECT destination_id, connector_name AS connector_id, connector_name AS connection_id, connector_name,
       connector_name AS connection_name, schema_name, table_name,
       measured_date, free_type, NULL AS sync_type, incremental_rows, NULL AS updated_at, NULL AS _fivetran_synced
FROM fivetran_log.computed_mar AS computed
LEFT ANTI JOIN fivetran_log.imported_incremental_mar AS imported
  ON imported.destination_id = computed.destination_id AND imported.connector_name = computed.connector_name
  AND imported.schema_name = computed.schema_name AND imported.table_name = computed.table_name
  AND to_char(imported.measured_date, 'YYYY-MM') = computed.measured_month
