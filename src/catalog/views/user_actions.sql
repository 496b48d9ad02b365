-- Who did what.
SELECT occurred_at, author, event_type AS action, destination_id, resource_type, resource_id,
       coalesce(resource_name, resource_id) AS resource_name,
       triggered_by, message, source, source_event, attributes AS details, title, incident_id
FROM audit_logs.event_log
WHERE author <> '' OR triggered_by = 'manual'
