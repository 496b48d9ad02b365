-- One row for each UTC day from the first event's to the last's. A run counts on the day it ended, unless it was retried.
WITH activity AS (
  SELECT event_date, count(*) AS events,
         count(*) FILTER (WHERE severity = 'warning') AS warnings,
         count(*) FILTER (WHERE severity = 'critical') AS criticals
  FROM audit_logs.observability_events
  GROUP BY event_date
),
outcomes AS (
  SELECT CAST(ended_at AS DATE) AS event_date, count(*) AS runs,
         count(*) FILTER (WHERE status = 'completed') AS completed,
         count(*) FILTER (WHERE status = 'failed') AS failed,
         count(*) FILTER (WHERE status = 'cancelled') AS cancelled,
         sum(row_count) AS row_count
  FROM audit_logs.runs
  WHERE ended_at IS NOT NULL AND NOT retried
  GROUP BY 1
),
days AS (
  SELECT first_day + elapsed AS event_date
  FROM (SELECT min(event_date) AS first_day, generate_series(0, max(event_date) - min(event_date)) AS elapsed FROM activity)
)
SELECT days.event_date,
       coalesce(events, 0) AS events, coalesce(warnings, 0) AS warnings, coalesce(criticals, 0) AS criticals,
       coalesce(runs, 0) AS runs, coalesce(completed, 0) AS completed, coalesce(failed, 0) AS failed,
       coalesce(cancelled, 0) AS cancelled, coalesce(row_count, 0) AS row_count
FROM days
LEFT JOIN activity ON activity.event_date = days.event_date
LEFT JOIN outcomes ON outcomes.event_date = days.event_date
