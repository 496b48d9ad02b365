-- The runs that ended from $1 to $2 and count towards health, with their resources' names and owners.
watched AS (
  SELECT runs.destination_id, runs.environment, runs.resource_type, runs.resource_id, health.resource_name, health.owner,
         runs.run_id, runs.parent_run_id, runs.ended_at, runs.status, runs.retried, runs.duration_ms
  FROM audit_logs.runs JOIN audit_logs.resource_health AS health
    ON runs.resource_type = health.resource_type AND runs.resource_id = health.resource_id
    AND coalesce(runs.destination_id, '') = coalesce(health.destination_id, '')
    AND coalesce(runs.environment, '') = coalesce(health.environment, '')
  WHERE runs.ended_at >= $1 AND runs.ended_at < $2 AND runs.status IS NOT NULL AND NOT runs.skipped AND NOT runs.backfill
)
