-- Bobsled's envelope. Names are in lower case, so logId and eventName work without quotes.
SELECT occurred_at AS timestamp,
       event_id AS logid,
       extra ->> 'trigger' AS trigger,
       message,
       extra ->> 'code' AS code,
       source_event AS eventname,
       extra ->> 'level' AS level,
       author,
       extra ->> 'resource' AS resource,
       run_id AS jobid,
       attributes AS details,
       destination_id
FROM audit_logs.observability_events
WHERE source = 'bobsled'
