-- Every resource that has runs or lineage, with the open incident that it is in trouble in. One that only lineage knows,
-- such as a dbt source, has no health. One in an environment that is not watched has the health 'ignored'.
WITH known AS (
  SELECT destination_id, environment, resource_type, resource_id, resource_name, health, owner, team, failure_streak,
         last_error, last_success_at
  FROM audit_logs.resource_health
  UNION ALL
  SELECT destination_id, environment, resource_type, resource_id, resource_id AS resource_name, NULL AS health, NULL AS owner,
         NULL AS team, NULL AS failure_streak, NULL AS last_error, NULL AS last_success_at
  FROM (
    SELECT DISTINCT destination_id, environment, unnest([upstream_type, downstream_type]) AS resource_type,
           unnest([upstream_id, downstream_id]) AS resource_id
    FROM audit_logs.lineage
    EXCEPT SELECT destination_id, environment, resource_type, resource_id FROM audit_logs.resource_health
  ) AS linked
  UNION ALL
  SELECT destination_id, environment, resource_type, resource_id, max(resource_name) AS resource_name, 'ignored' AS health,
         NULL AS owner, NULL AS team, NULL AS failure_streak, NULL AS last_error,
         max(ended_at) FILTER (WHERE status = 'completed') AS last_success_at
  FROM audit_logs.runs
  WHERE environment IS NOT NULL
    AND environment NOT IN (SELECT environment FROM audit_logs.resource_health WHERE environment IS NOT NULL)
  GROUP BY 1, 2, 3, 4
),
troubled AS (
  SELECT coalesce(destination_id, '') AS place, coalesce(environment, '') AS stage, resource_type AS kind, resource_id AS id,
         min(incident_id) AS incident_id
  FROM audit_logs.incident_resources
  WHERE in_trouble
  GROUP BY 1, 2, 3, 4
)
SELECT known.*, incident_id
FROM known LEFT JOIN troubled
  ON id = resource_id AND kind = resource_type AND place = coalesce(destination_id, '') AND stage = coalesce(environment, '')
