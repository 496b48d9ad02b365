-- What runs cost from $1 to $3 and from $3 to $2, and the paid rows of the later days and of the same days a month before.
-- A key is paid for once a month, so one week of a month cannot be compared with the next.
WITH reported AS (
  SELECT destination_id, resource_type, resource_id, occurred_at,
         TRY_CAST(metrics ->> 'cost' AS float8) AS cost,
         TRY_CAST(coalesce(metrics ->> 'bytes_billed', attributes -> 'adapter_response' ->> 'bytes_billed') AS float8) AS bytes
  FROM audit_logs.observability_events
  WHERE occurred_at >= $1 AND occurred_at < $2 AND status IS NOT NULL
    AND (metrics LIKE '%cost%' OR metrics LIKE '%bytes_billed%' OR attributes LIKE '%bytes_billed%')
),
amounts AS (
  SELECT destination_id, resource_type, resource_id, 'cost' AS measure, occurred_at >= $3 AS is_later, cost AS amount FROM reported
  UNION ALL
  SELECT destination_id, resource_type, resource_id, 'bytes billed', occurred_at >= $3, bytes FROM reported
  UNION ALL
  SELECT destination_id, 'sync', coalesce(connector_id, connector_name), 'paid rows', is_later, CAST(incremental_rows AS float8)
  FROM FIVETRAN.incremental_mar, (VALUES (true), (false)) AS periods (is_later)
  WHERE upper(coalesce(free_type, 'PAID')) = 'PAID'
    AND measured_date >= CASE WHEN is_later THEN $4 ELSE $6 END AND measured_date < CASE WHEN is_later THEN $5 ELSE $7 END
),
totals AS (
  SELECT destination_id, resource_type, resource_id, measure,
         sum(amount) FILTER (WHERE NOT is_later) AS was, sum(amount) FILTER (WHERE is_later) AS became
  FROM amounts GROUP BY 1, 2, 3, 4
)
SELECT totals.resource_type || '/' || coalesce(resource_name, totals.resource_id) AS name, totals.destination_id,
       environment, owner, measure, was, became
FROM totals LEFT JOIN (SELECT * FROM audit_logs.resource_health WHERE environment IS NULL) AS health
  ON totals.resource_type = health.resource_type AND totals.resource_id = health.resource_id
  AND coalesce(totals.destination_id, '') = coalesce(health.destination_id, '')
WHERE was > 0 AND became >= 1.25 * was AND became < 1e300 AND totals.resource_type || totals.resource_id IS NOT NULL
ORDER BY became / was DESC, name
