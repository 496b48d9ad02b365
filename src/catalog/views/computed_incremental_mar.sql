-- Daily increments of our own count, for the tables and months that have none imported.
SELECT destination_id, connector_name AS connector_id, connector_name AS connection_id, connector_name,
       connector_name AS connection_name, schema_name, table_name,
       measured_date, free_type, CAST(NULL AS TEXT) AS sync_type, incremental_rows, CAST(NULL AS TIMESTAMPTZ) AS updated_at, CAST(NULL AS TIMESTAMPTZ) AS _fivetran_synced
FROM fivetran_log.computed_mar AS computed
LEFT ANTI JOIN fivetran_log.imported_incremental_mar AS imported
  ON imported.destination_id = computed.destination_id AND imported.connector_name = computed.connector_name
  AND imported.schema_name = computed.schema_name AND imported.table_name = computed.table_name
  AND to_char(imported.measured_date, 'YYYY-MM') = computed.measured_month
