-- Monthly active rows by table. Imported increments win over an imported running total, and both over our own count.
WITH candidates AS (
  SELECT destination_id, connector_name, schema_name, table_name, to_char(measured_date, 'YYYY-MM') AS measured_month,
         1 AS preference,
         sum(CASE WHEN upper(coalesce(free_type, 'PAID')) = 'PAID' THEN incremental_rows ELSE 0 END) AS paid_mar,
         sum(incremental_rows) AS total_mar
  FROM fivetran_log.imported_incremental_mar
  GROUP BY 1, 2, 3, 4, 5
  UNION ALL
  SELECT destination_id, connector_name, schema_name, table_name, to_char(measured_at, 'YYYY-MM') AS measured_month,
         2 AS preference,
         max_by(monthly_active_rows, measured_at) AS paid_mar,
         max_by(monthly_active_rows, measured_at) AS total_mar
  FROM fivetran_log.imported_active_volume
  GROUP BY 1, 2, 3, 4, 5
  UNION ALL
  SELECT destination_id, connector_name, schema_name, table_name, measured_month,
         3 AS preference,
         sum(CASE WHEN free_type = 'PAID' THEN incremental_rows ELSE 0 END) AS paid_mar,
         sum(incremental_rows) AS total_mar
  FROM fivetran_log.computed_mar
  GROUP BY 1, 2, 3, 4, 5
)
SELECT measured_month, destination_id, connector_name, schema_name, table_name, paid_mar, total_mar - paid_mar AS free_mar, total_mar
FROM candidates
QUALIFY preference = min(preference) OVER (PARTITION BY destination_id, connector_name, schema_name, table_name, measured_month)
