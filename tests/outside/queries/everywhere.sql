-- Answers that are also corrected for a session that is not a PostgreSQL client's.
SELECT count(*) FROM runs WHERE status = ANY('{failed,x}'::text[]) OR row_count = ANY('{0}');
SELECT timestamptz '2026-12-25 02:00:00+00' AT TIME ZONE 'America/New_York', timestamp '2026-12-24 21:00:00' AT TIME ZONE 'America/New_York';
SELECT percentile_cont(0.95) WITHIN GROUP (ORDER BY n) FROM (VALUES (0), (1000000), (2000000), (3000000)) AS v(n);
SELECT count(*), count(*) FROM runs WHERE ended_at - started_at > interval '1 day';
SELECT count(*) FROM runs WHERE started_at::time >= time '09:00' AND started_at::time < time '17:00';
SELECT count(*) FROM runs WHERE resource_id = ANY (SELECT resource_id FROM runs WHERE row_count > 9000000) AND resource_id SIMILAR TO 'job_(1|2|3)';
SELECT 2.7::int, (10 / 4.0)::bigint, 2 ^ 3, extract(hour from date '2026-03-01' + interval '36 hours');
SELECT max(attributes::jsonb #>> '{deep,k,0}'), extract(day from age(max(occurred_at), min(occurred_at))) FROM observability_events;
SELECT * FROM (VALUES (1, 'a'), (2, 'b')) AS z(k, x) LEFT JOIN (VALUES (2, 'c'), (3, 'd')) AS a(k, y) USING (k) ORDER BY 1;
SELECT * FROM (VALUES (1, 'a'), (2, 'b')) AS z(k, x) FULL JOIN (VALUES (2, 'c'), (3, 'd')) AS a(k, y) USING (k) FULL JOIN (VALUES (3, 'e'), (4, 'f')) AS m(k, w) USING (k) ORDER BY k;
SELECT sum(n) OVER (w ORDER BY n) FROM (VALUES (1, 1), (1, 2), (2, 3)) AS v(g, n) WINDOW w AS (PARTITION BY g) ORDER BY n;
SELECT count(*) FROM runs WHERE status = 'failed' OR resource_id NOT IN (SELECT destination_id FROM runs);
SELECT min(occurred_at), max(run_id || 'x'), max(row_count + 1), min(length(attributes)) FROM observability_events;
