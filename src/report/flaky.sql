-- What has failed and then succeeded more than once. A failure that only holds another failed run is that one's.
, holders AS (SELECT DISTINCT parent_run_id AS holder FROM watched WHERE status = 'failed' AND parent_run_id IS NOT NULL),
in_order AS (
  SELECT watched.*, lag(status = 'failed' AND holder IS NULL) OVER (
           PARTITION BY destination_id, environment, resource_type, resource_id ORDER BY ended_at) AS follows_failure
  FROM watched LEFT JOIN holders ON holder = run_id
  WHERE status <> 'cancelled'
)
SELECT resource_type || '/' || resource_name AS name, destination_id, environment, owner, count(*) AS runs,
       count(*) FILTER (WHERE status = 'failed') AS failed,
       count(*) FILTER (WHERE status = 'completed' AND follows_failure) AS recoveries
FROM in_order
GROUP BY resource_type, resource_id, resource_name, destination_id, environment, owner
HAVING count(*) FILTER (WHERE status = 'completed' AND follows_failure) >= 2
ORDER BY recoveries DESC, failed DESC, name
