-- Each resource's outcomes on each UTC day. A cancellation is neither a success nor a failure.
SELECT CAST(ended_at AS DATE) AS run_date, destination_id, environment, resource_type, resource_id,
       max(resource_name) AS resource_name,
       count(*) AS runs,
       count(*) FILTER (WHERE status = 'completed') AS completed,
       count(*) FILTER (WHERE status = 'failed') AS failed,
       count(*) FILTER (WHERE status = 'cancelled') AS cancelled,
       avg(CAST(succeeded AS DOUBLE)) AS success_rate
FROM audit_logs.outcomes
GROUP BY 1, 2, 3, 4, 5
