-- The runs that count towards a success rate: those that ended in a watched environment, and were not retried or skipped.
SELECT *, CAST(nullif(status, 'cancelled') = 'completed' AS BIGINT) AS succeeded
FROM audit_logs.runs
WHERE status IS NOT NULL AND NOT retried AND NOT skipped
  AND (environment IS NULL OR environment IN (SELECT environment FROM audit_logs.resource_health WHERE environment IS NOT NULL))
