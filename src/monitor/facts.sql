-- Events as the facts that signals depend on. Of a run's heartbeats and steps, only the latest matters.
WITH facts AS (
  SELECT destination_id, resource_type, resource_id, resource_name, run_id, occurred_at,
         CASE event_type
           WHEN 'run.started' THEN 'start'
           WHEN 'run.zombie' THEN 'zombie'
           WHEN 'sync.consecutive_failures' THEN 'streak'
           WHEN 'sync.auto_paused' THEN 'auto_paused'
           WHEN 'sync.recovered' THEN 'recovered'
           WHEN 'resource.paused' THEN 'paused'
           WHEN 'resource.resumed' THEN 'resumed'
           WHEN 'resource.stale' THEN 'stale'
           WHEN 'alert.firing' THEN 'firing'
           WHEN 'alert.resolved' THEN 'resolved'
           WHEN 'run.deferred' THEN coalesce(status, 'deferred')
           ELSE coalesce(status, 'alive')
         END AS kind
  FROM filtered
  WHERE resource_type IS NOT NULL AND resource_id IS NOT NULL
)
SELECT destination_id AS destination, resource_type, resource_id, max(resource_name) AS name, run_id AS run, kind,
       CAST(max(occurred_at) AS BIGINT) AS at,
       count(*) AS times
FROM facts
GROUP BY destination_id, resource_type, resource_id, run_id, kind, CASE WHEN kind <> 'alive' OR occurred_at > now() THEN occurred_at END
ORDER BY at
