-- Every failure and critical event. An incident only repeats them.
SELECT occurred_at, destination_id, resource_type, resource_id,
       coalesce(resource_name, resource_id) AS resource_name, run_id, event_type, severity, status,
       coalesce(error_message, message) AS error_message,
       source, attributes AS details
FROM audit_logs.placed_events
WHERE (severity = 'critical' AND event_type NOT LIKE 'incident.%') OR status = 'failed' OR error_message <> ''
