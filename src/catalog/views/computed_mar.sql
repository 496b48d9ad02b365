-- The keys first seen on each day of a month. A key that was ever paid for counts once, on its first paid day.
WITH keys AS (
  SELECT destination_id, connector_name, schema_name, table_name, measured_month,
         min(CASE WHEN NOT free THEN measured_date END) AS paid_on,
         min(measured_date) AS seen_on
  FROM fivetran_log.active_keys
  GROUP BY key_high, key_low, destination_id, connector_name, schema_name, table_name, measured_month
)
SELECT destination_id, connector_name, schema_name, table_name, measured_month,
       coalesce(paid_on, seen_on) AS measured_date,
       CASE WHEN paid_on IS NULL THEN 'FREE' ELSE 'PAID' END AS free_type,
       count(*) AS incremental_rows
FROM keys
GROUP BY 1, 2, 3, 4, 5, 6, 7
