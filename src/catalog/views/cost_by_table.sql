-- Each table's share of its destination's cost in a month, by paid rows. A cost with no paid rows has a row without a
-- table. Rounding each destination's running total, and not each share, makes the cents add up to its bill.
WITH used AS (
  SELECT *,
         sum(paid_mar) OVER (PARTITION BY measured_month, destination_id) AS all_paid,
         sum(paid_mar) OVER (
           PARTITION BY measured_month, destination_id ORDER BY connector_name, schema_name, table_name
           ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW
         ) AS paid_so_far
  FROM audit_logs.usage_monthly
),
billed AS (
  SELECT measured_month AS billed_month, destination_id AS payer, CAST(round(sum(amount), 2) * 100 AS DOUBLE) AS cents
  FROM fivetran_log.usage_cost
  GROUP BY 1, 2
),
shares AS (
  SELECT measured_month, destination_id, connector_name, schema_name, table_name, paid_mar, free_mar,
         round(cents * coalesce(CAST(paid_so_far AS DOUBLE) / nullif(all_paid, 0), 0))
           - round(cents * coalesce(CAST(paid_so_far - paid_mar AS DOUBLE) / nullif(all_paid, 0), 0)) AS share
  FROM used LEFT JOIN billed ON billed_month = measured_month AND payer IS NOT DISTINCT FROM destination_id
)
SELECT measured_month, destination_id, connector_name, schema_name, table_name, paid_mar, free_mar,
       CAST(CAST(share AS BIGINT) * 0.01 AS DECIMAL(28, 2)) AS cost
FROM shares
UNION ALL
SELECT billed_month, payer, NULL AS connector_name, NULL AS schema_name, NULL AS table_name, NULL AS paid_mar,
       NULL AS free_mar, CAST(CAST(cents AS BIGINT) * 0.01 AS DECIMAL(28, 2)) AS cost
FROM billed
LEFT ANTI JOIN (SELECT measured_month, destination_id FROM audit_logs.usage_monthly WHERE paid_mar <> 0) AS paying
  ON billed_month = measured_month AND payer IS NOT DISTINCT FROM destination_id
WHERE cents <> 0
