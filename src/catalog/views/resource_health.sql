-- One row for each resource that has run, or has been paused. Trino and Spark run this text too.
WITH facts AS (
  SELECT destination_id, resource_type, resource_id, resource_name, error_message,
         coalesce(ended_at, started_at, last_seen_at) AS happened_at,
         CASE
           WHEN status IS NOT NULL THEN status
           WHEN ended_at IS NOT NULL THEN 'deferred'
           WHEN run_id IS NOT NULL THEN 'open'
           ELSE 'open without id'
         END AS fact
  FROM audit_logs.runs
  UNION ALL
  SELECT destination_id, resource_type, resource_id, resource_name, error_message, occurred_at AS happened_at, event_type AS fact
  FROM audit_logs.observability_events
  WHERE event_type IN ('resource.paused', 'sync.auto_paused', 'resource.resumed', 'resource.stale')
),
marked AS (
  -- A success or a resume starts the failure streak afresh.
  SELECT *, max(CASE WHEN fact IN ('completed', 'resource.resumed') THEN happened_at END)
              OVER (PARTITION BY destination_id, resource_type, resource_id) AS fresh_at
  FROM facts
  WHERE resource_id IS NOT NULL
),
gathered AS (
  SELECT destination_id, resource_type, resource_id,
         max_by(resource_name, happened_at) FILTER (WHERE resource_name IS NOT NULL) AS resource_name,
         max(CASE WHEN fact = 'completed' THEN happened_at END) AS last_success_at,
         max(CASE WHEN fact = 'cancelled' THEN happened_at END) AS cancelled_at,
         max(CASE WHEN fact IN ('completed', 'failed', 'cancelled') THEN happened_at END) AS last_outcome_at,
         max_by(error_message, happened_at) FILTER (WHERE fact = 'failed') AS last_error,
         sum(CASE WHEN fact = 'failed' AND (fresh_at IS NULL OR happened_at > fresh_at) THEN 1 ELSE 0 END) AS failure_streak,
         sum(CASE WHEN fact = 'open' THEN 1 ELSE 0 END) AS open_runs,
         max(CASE WHEN fact = 'open without id' THEN happened_at END) AS opened_at,
         max(CASE WHEN fact IN ('completed', 'failed', 'cancelled', 'deferred', 'open', 'open without id') THEN happened_at END) AS last_run_at,
         max(CASE WHEN fact IN ('resource.paused', 'sync.auto_paused') THEN happened_at END) AS paused_at,
         max(CASE WHEN fact = 'resource.resumed' THEN happened_at END) AS resumed_at,
         max(CASE WHEN fact = 'resource.stale' THEN happened_at END) AS stale_at
  FROM marked
  GROUP BY destination_id, resource_type, resource_id
),
judged AS (
  SELECT *,
         CASE
           WHEN last_outcome_at = last_success_at THEN 'completed'
           WHEN last_outcome_at = cancelled_at THEN 'cancelled'
           WHEN last_outcome_at IS NOT NULL THEN 'failed'
         END AS last_status,
         -- A run without an id cannot still be going once a later one has begun.
         open_runs > 0 OR coalesce(opened_at = last_run_at, false) AS running,
         paused_at IS NOT NULL AND coalesce(paused_at > resumed_at, true) AS paused,
         stale_at IS NOT NULL AND coalesce(stale_at > last_run_at, true) AS stale
  FROM gathered
)
SELECT destination_id, resource_type, resource_id, resource_name,
       CASE
         WHEN paused THEN 'paused'
         WHEN failure_streak > 0 THEN 'failing'
         WHEN stale THEN 'stale'
         WHEN running THEN 'running'
         ELSE 'healthy'
       END AS health,
       last_status, last_outcome_at, last_success_at, failure_streak, running, paused, stale, last_run_at, last_error
FROM judged
