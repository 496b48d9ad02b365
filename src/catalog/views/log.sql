-- Fivetran's LOG table. A row that came from an export comes back as it went in.
SELECT extra ->> 'id' AS id,
       occurred_at AS time_stamp,
       TRY_CAST(extra ->> '_fivetran_synced' AS TIMESTAMP WITH TIME ZONE) AS _fivetran_synced,
       CASE WHEN resource_type = 'sync' THEN resource_id ELSE extra ->> 'connection_id' END AS connection_id,
       coalesce(extra ->> 'connector_id', extra ->> 'connection_id', CASE WHEN resource_type = 'sync' THEN resource_id END) AS connector_id,
       CASE
         WHEN extra -> 'event' IS NOT NULL THEN extra ->> 'event'
         WHEN severity = 'critical' THEN 'SEVERE'
         ELSE upper(severity)
       END AS event,
       CASE WHEN starts_with(attributes, '"') THEN attributes ->> '$' ELSE attributes END AS message_data,
       source_event AS message_event,
       extra ->> 'transformation_id' AS transformation_id,
       run_id AS sync_id,
       destination_id
FROM audit_logs.placed_events
WHERE source = 'fivetran'
