-- The median seconds of the successes before $3 and after it, where they have grown by half and by half a minute.
SELECT * FROM (
  SELECT resource_type || '/' || resource_name AS name, destination_id, environment, owner, 'seconds' AS measure,
         median(CAST(duration_ms AS float8)) FILTER (WHERE ended_at < $3) / 1000 AS was,
         median(CAST(duration_ms AS float8)) FILTER (WHERE ended_at >= $3) / 1000 AS became
  FROM watched WHERE status = 'completed' AND duration_ms IS NOT NULL
  GROUP BY resource_type, resource_id, resource_name, destination_id, environment, owner
) AS medians
WHERE became >= 1.5 * was AND became - was >= 30
ORDER BY became - was DESC, name
