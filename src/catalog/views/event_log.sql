-- Every event, with what a person reading the log needs to know of it.
SELECT *,
       CASE WHEN event_type <> 'resource.muted' THEN event_type
            WHEN TRY_CAST(attributes ->> 'until' AS TIMESTAMPTZ) <= occurred_at THEN 'resource.unmuted'
            ELSE event_type END AS title,
       -- An incident's events have the incident's severity, even its end.
       CASE WHEN event_type = 'incident.resolved' THEN 'resolved' ELSE severity END AS state,
       CASE WHEN resource_type = 'incident' THEN resource_id
            WHEN starts_with(event_type, 'incident.') AND source = 'runlog' THEN attributes ->> 'incident_id' END AS incident_id
FROM audit_logs.placed_events
