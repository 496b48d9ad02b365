-- One row for each run. Trino and Spark run this text too, so it keeps to the SQL that all three share.
WITH events AS (
  SELECT destination_id, resource_type, resource_id, resource_name, run_id, source, occurred_at,
         event_type, status, error_message, row_count, rejected_rows, duration_ms,
         CASE
           WHEN event_type = 'run.started' THEN 'start'
           WHEN event_type = 'run.zombie' THEN 'zombie'
           WHEN status IS NOT NULL OR event_type = 'run.deferred' THEN 'end'
           WHEN event_type = 'run.heartbeat' THEN 'heartbeat'
           ELSE 'step'
         END AS part
  FROM audit_logs.observability_events
),
numbered AS (
  SELECT *, 0 AS ordinal FROM events WHERE run_id IS NOT NULL
  UNION ALL
  -- Without ids, a resource's next run begins at a start, or after an end.
  SELECT *,
         sum(CASE WHEN part IN ('start', 'end') THEN 1 ELSE 0 END) OVER (
           PARTITION BY destination_id, resource_type, resource_id
           ORDER BY occurred_at, CASE part WHEN 'start' THEN 0 WHEN 'end' THEN 2 ELSE 1 END
           ROWS BETWEEN UNBOUNDED PRECEDING AND CURRENT ROW
         ) - CASE WHEN part = 'end' THEN 1 ELSE 0 END AS ordinal
  FROM events
  WHERE run_id IS NULL AND (part <> 'step' OR row_count IS NOT NULL)
),
gathered AS (
  SELECT destination_id, resource_type, resource_id, run_id,
         max(resource_name) AS resource_name,
         max(CASE WHEN part IN ('start', 'end') THEN source END) AS source,
         min(CASE WHEN part = 'start' THEN occurred_at END) AS started_at,
         max(CASE WHEN part = 'end' THEN occurred_at END) AS reported_at,
         max(CASE WHEN part = 'end' AND status = 'failed' THEN occurred_at END) AS failed_at,
         max(CASE WHEN part = 'end' AND status = 'cancelled' THEN occurred_at END) AS cancelled_at,
         max(CASE WHEN part = 'end' AND status = 'completed' THEN occurred_at END) AS completed_at,
         max(CASE WHEN part = 'zombie' THEN occurred_at END) AS zombie_at,
         max(CASE WHEN part = 'zombie' THEN error_message END) AS zombie_error,
         max(CASE WHEN part <> 'zombie' THEN occurred_at END) AS last_seen_at,
         max_by(error_message, occurred_at) FILTER (WHERE part = 'end') AS reported_error,
         max_by(duration_ms, occurred_at) FILTER (WHERE part = 'end') AS reported_duration,
         max_by(row_count, occurred_at) FILTER (WHERE part = 'end') AS reported_rows,
         max_by(rejected_rows, occurred_at) FILTER (WHERE part = 'end') AS reported_rejected,
         sum(CASE WHEN part = 'step' THEN row_count END) AS step_rows,
         sum(CASE WHEN part = 'step' THEN rejected_rows END) AS step_rejected,
         sum(CASE WHEN part = 'step' THEN 0 ELSE 1 END) AS run_events
  FROM numbered
  GROUP BY destination_id, resource_type, resource_id, run_id, ordinal
)
SELECT run_id, destination_id, resource_type, resource_id, resource_name, source, started_at,
       coalesce(reported_at, zombie_at) AS ended_at,
       -- The last outcome that the run itself reported; only without one does a zombie count.
       CASE
         WHEN reported_at = failed_at THEN 'failed'
         WHEN reported_at = cancelled_at THEN 'cancelled'
         WHEN reported_at = completed_at THEN 'completed'
         WHEN reported_at IS NULL AND zombie_at IS NOT NULL THEN 'failed'
       END AS status,
       coalesce(reported_duration, CASE WHEN reported_at >= started_at THEN TIMESTAMP_DIFF(reported_at, started_at, MILLISECOND) END) AS duration_ms,
       -- An outcome's total already includes what its steps reported.
       coalesce(reported_rows, step_rows) AS row_count,
       coalesce(reported_rejected, step_rejected) AS rejected_rows,
       CASE WHEN reported_at IS NULL THEN zombie_error ELSE reported_error END AS error_message,
       coalesce(last_seen_at, zombie_at) AS last_seen_at
FROM gathered
WHERE run_events > 0
