-- Rows written to each table by each run: every event that has both a count and a `table` attribute.
WITH events AS (
  SELECT destination_id, resource_type, resource_id, resource_name, run_id, occurred_at, row_count,
         attributes ->> 'schema' AS schema_name,
         attributes ->> 'table' AS table_name,
         coalesce(attributes ->> 'operationType', attributes ->> 'operation_type') AS operation,
         event_type = 'run.started' AS is_start,
         event_type <> 'run.zombie' AND (status IS NOT NULL OR event_type = 'run.deferred') AS is_end
  FROM audit_logs.placed_events
  WHERE event_type <> 'run.heartbeat' AND (row_count IS NOT NULL OR run_id IS NULL)
),
numbered AS (
  SELECT *, 0 AS ordinal FROM events WHERE run_id IS NOT NULL
  UNION ALL
  -- Runs without ids are told apart as in `runs`.
  SELECT *,
         sum(CASE WHEN is_start OR is_end THEN 1 ELSE 0 END) OVER (
           PARTITION BY destination_id, resource_type, resource_id
           ORDER BY occurred_at, is_end, is_start DESC
           ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW
         ) - CASE WHEN is_end THEN 1 ELSE 0 END AS ordinal
  FROM events
  WHERE run_id IS NULL
)
SELECT destination_id, resource_type, resource_id,
       coalesce(max(resource_name), resource_id) AS resource_name, run_id, schema_name, table_name,
       min(occurred_at) AS first_written_at,
       max(occurred_at) AS last_written_at,
       sum(row_count) AS row_count,
       sum(CASE WHEN operation = 'DELETED' THEN row_count ELSE 0 END) AS deleted_rows
FROM numbered
WHERE table_name IS NOT NULL AND row_count IS NOT NULL
GROUP BY destination_id, resource_type, resource_id, run_id, ordinal, schema_name, table_name
