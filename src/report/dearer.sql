-- What runs cost before $3 and after it, and the paid rows from $4 to $5 and on the same days a month before.
-- A key is paid for once a month, so one week of a month cannot be compared with the next.
, reported AS (
  SELECT watched.*,
         TRY_CAST(metrics ->> 'cost' AS float8) AS cost,
         TRY_CAST(coalesce(metrics ->> 'bytes_billed', attributes -> 'adapter_response' ->> 'bytes_billed') AS float8) AS bytes
  FROM audit_logs.placed_events AS outcome JOIN watched
    ON occurred_at = ended_at AND outcome.resource_type = watched.resource_type AND outcome.resource_id = watched.resource_id
    AND coalesce(outcome.destination_id, '') = coalesce(watched.destination_id, '')
    AND coalesce(outcome.run_id, '') = coalesce(watched.run_id, '')
  WHERE occurred_at >= $1 AND occurred_at < $2 AND outcome.status IS NOT NULL
    AND (metrics LIKE '%cost%' OR metrics LIKE '%bytes_billed%' OR attributes LIKE '%bytes_billed%')
),
paid AS (
  SELECT destination_id, coalesce(connector_id, connector_name) AS id, is_later, CAST(incremental_rows AS float8) AS amount
  FROM FIVETRAN.incremental_mar, (VALUES (true), (false)) AS periods (is_later)
  WHERE upper(coalesce(free_type, 'PAID')) = 'PAID' AND coalesce(connector_id, connector_name) IS NOT NULL
    AND measured_date >= CASE WHEN is_later THEN $4 ELSE $6 END AND measured_date < CASE WHEN is_later THEN $5 ELSE $7 END
),
amounts AS (
  SELECT resource_type, resource_id, resource_name, destination_id, environment, owner,
         'cost' AS measure, ended_at >= $3 AS is_later, cost AS amount
  FROM reported
  UNION ALL
  SELECT resource_type, resource_id, resource_name, destination_id, environment, owner, 'bytes billed', ended_at >= $3, bytes
  FROM reported
  UNION ALL
  SELECT 'sync', id, coalesce(resource_name, id), paid.destination_id, environment, owner, 'paid rows', is_later, amount
  FROM paid LEFT JOIN (SELECT * FROM audit_logs.resource_health WHERE resource_type = 'sync' AND environment IS NULL) AS health
    ON id = resource_id AND coalesce(paid.destination_id, '') = coalesce(health.destination_id, '')
)
SELECT * FROM (
  SELECT resource_type || '/' || resource_name AS name, destination_id, environment, owner, measure,
         sum(amount) FILTER (WHERE NOT is_later) AS was, sum(amount) FILTER (WHERE is_later) AS became
  FROM amounts
  GROUP BY resource_type, resource_id, resource_name, destination_id, environment, owner, measure
) AS totals
-- The last condition leaves out NaN and infinity.
WHERE was > 0 AND became >= 1.25 * was AND became < 1e300
ORDER BY became / was DESC, name
