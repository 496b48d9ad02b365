-- The incidents that were open at any time from $1 to $2.
SELECT resource_type || '/' || resource_name AS name, destination_id, environment, trouble, cause, owners, team, affected_teams,
       incident_id, CAST(opened_at AS BIGINT) AS opened_at,
       CASE WHEN acknowledged_at < $2 THEN CAST(acknowledged_at AS BIGINT) END AS acknowledged_at,
       CASE WHEN resolved_at < $2 THEN CAST(resolved_at AS BIGINT) END AS resolved_at,
       closed_by IS NULL AS ends_in_recovery
FROM audit_logs.incidents
WHERE opened_at < $2 AND (resolved_at IS NULL OR resolved_at >= $1) AND merged_into IS NULL
ORDER BY opened_at, incident_id
