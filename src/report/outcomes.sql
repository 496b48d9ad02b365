-- Runs and failures for each environment, owner and quarter of an hour, which every time zone's days are made of.
SELECT environment, owner, CAST(ended_at AS BIGINT) / 900000000 * 900000000 AS ended_at,
       count(*) AS runs, count(*) FILTER (WHERE status = 'failed') AS failed
FROM watched WHERE NOT retried
GROUP BY 1, 2, 3
