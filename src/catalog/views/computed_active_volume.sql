-- Month-to-date totals of our own count of paid rows, for the tables and months that have none imported.
SELECT CAST(NULL AS TEXT) AS id, destination_id, connector_name AS connector_id, connector_name AS connection_id, connector_name,
       connector_name AS connection_name, schema_name, table_name,
       DATEADD(day, 0, measured_date) AS measured_at,
       sum(incremental_rows) OVER (
         PARTITION BY destination_id, connector_name, schema_name, table_name, measured_month ORDER BY measured_date
       ) AS monthly_active_rows,
       CAST(NULL AS TIMESTAMPTZ) AS _fivetran_synced
FROM fivetran_log.computed_mar AS computed
LEFT ANTI JOIN fivetran_log.imported_active_volume AS imported
  ON imported.destination_id = computed.destination_id AND imported.connector_name = computed.connector_name
  AND imported.schema_name = computed.schema_name AND imported.table_name = computed.table_name
  AND to_char(imported.measured_at, 'YYYY-MM') = computed.measured_month
WHERE free_type = 'PAID'
