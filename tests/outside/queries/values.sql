-- Counts and sums
SELECT * FROM runs;
SELECT * FROM observability_events;
SELECT count(*), count(*), count(status), count(DISTINCT status) FROM runs;
SELECT (SELECT count(*) FROM runs) AS pg_runs;
SELECT (SELECT count(*) FROM runs WHERE status = 'failed'), current_database(), (SELECT count(*) FROM pg_catalog.pg_namespace WHERE nspname = 'audit_logs');
SELECT status, sum(row_count), avg(row_count), min(row_count), max(duration_ms) FROM runs GROUP BY status;
SELECT resource_id, count(*) FILTER (WHERE status = 'failed'), sum(CASE WHEN status = 'failed' THEN 1 ELSE 0 END) FROM runs GROUP BY 1;
SELECT resource_id, sum(row_count) / count(*), sum(CASE WHEN status = 'failed' THEN 10 ELSE 0 END) / count(*), count(status) / 7 FROM runs GROUP BY 1;
SELECT resource_id, 100.0 * count(*) FILTER (WHERE status = 'completed') / count(*), count(status)::float / nullif(count(*), 0) FROM runs GROUP BY 1;
SELECT resource_id, round(avg(duration_ms), 2), round(avg(duration_ms) / 1000), round(100.0 * count(status) / count(*), 1)::text || '%' FROM runs GROUP BY 1;
SELECT resource_id, round(sum(row_count)::numeric / count(*), 3), count(status)::numeric / count(*), avg(row_count)::int, avg(row_count::float8) FROM runs GROUP BY 1;
SELECT total / n, n / 2 FROM (SELECT sum(row_count) AS total, count(*) AS n FROM runs) AS s;
SELECT stddev(duration_ms), stddev_pop(duration_ms), variance(duration_ms), var_pop(duration_ms), corr(duration_ms, row_count) FROM runs;
SELECT resource_id, bool_and(status = 'completed'), bool_or(retried), every(attempt = 1) FROM runs GROUP BY 1;
SELECT resource_id, string_agg(DISTINCT status, ', ' ORDER BY status), array_agg(row_count ORDER BY run_id) FROM runs GROUP BY 1;
SELECT count(*), sum(row_count), avg(row_count), max(status), array_agg(status), percentile_cont(0.5) WITHIN GROUP (ORDER BY row_count) FROM runs WHERE false;
SELECT resource_type, status, count(*), grouping(resource_type, status) FROM runs GROUP BY ROLLUP (resource_type, status);
SELECT destination_id, status, sum(row_count) FROM runs GROUP BY GROUPING SETS ((destination_id), (status), ());
SELECT status AS outcome, count(*) AS n FROM runs GROUP BY outcome HAVING count(*) > 20 ORDER BY n DESC;
SELECT max(count) FROM (SELECT resource_id, count(*) FROM runs GROUP BY 1) AS s;
SELECT resource_id, count(*) FROM runs GROUP BY 1 ORDER BY count DESC, resource_id;
SELECT resource_id, sum(row_count) AS row_count FROM runs GROUP BY resource_id HAVING sum(row_count) > 0 ORDER BY sum(row_count) DESC;

-- Percentiles
SELECT percentile_cont(0.95) WITHIN GROUP (ORDER BY n) FROM (VALUES (0), (1000000), (2000000), (3000000)) AS v(n);
SELECT resource_id, percentile_cont(0.5) WITHIN GROUP (ORDER BY duration_ms), percentile_cont(0.99) WITHIN GROUP (ORDER BY duration_ms) FROM runs GROUP BY 1;
SELECT status, percentile_cont(0.1) WITHIN GROUP (ORDER BY row_count DESC) FILTER (WHERE resource_type = 'sync') FROM runs GROUP BY 1;
SELECT resource_id, percentile_disc(0.9) WITHIN GROUP (ORDER BY duration_ms), percentile_disc(0) WITHIN GROUP (ORDER BY started_at DESC) FROM runs GROUP BY 1;
SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY ended_at - started_at) FROM runs;
SELECT resource_id, mode() WITHIN GROUP (ORDER BY destination_id) FROM runs GROUP BY 1;
SELECT width_bucket(duration_ms, 0, 200000000, 10), count(*) FROM runs GROUP BY 1;

-- Windows
SELECT run_id, row_number() OVER (PARTITION BY resource_id ORDER BY started_at), rank() OVER (ORDER BY row_count), dense_rank() OVER (ORDER BY status DESC) FROM runs;
SELECT run_id, ntile(4) OVER (ORDER BY run_id), percent_rank() OVER (ORDER BY row_count), cume_dist() OVER (ORDER BY row_count) FROM runs;
SELECT run_id, lag(status) OVER w, lead(row_count, 2, 0) OVER w, first_value(status) OVER w, last_value(status) OVER w, nth_value(run_id, 2) OVER w FROM runs WINDOW w AS (PARTITION BY resource_id ORDER BY run_id);
SELECT run_id, sum(row_count) OVER (ORDER BY run_id), avg(duration_ms) OVER (ORDER BY run_id ROWS BETWEEN 6 PRECEDING AND CURRENT ROW) FROM runs;
SELECT run_id, count(*) OVER (ORDER BY started_at RANGE BETWEEN INTERVAL '6 hours' PRECEDING AND CURRENT ROW) FROM runs;
SELECT status, count(*) / sum(count(*)) OVER (), 100 * count(*) / sum(count(*)) OVER () FROM runs GROUP BY 1;
SELECT run_id, row_number() OVER (ORDER BY run_id) - 100, row_number() OVER (ORDER BY run_id) / 2, row_count - lag(row_count) OVER (ORDER BY run_id) FROM runs;
SELECT * FROM (SELECT run_id, row_number() OVER (PARTITION BY resource_id ORDER BY started_at DESC) AS n FROM runs) AS s WHERE n <= 2;
SELECT DISTINCT ON (resource_id) resource_id, run_id, status FROM runs ORDER BY resource_id, started_at DESC;

-- NULL, and order
SELECT status, run_id FROM runs ORDER BY status, run_id;
SELECT row_count, run_id FROM runs ORDER BY row_count DESC, run_id LIMIT 70;
SELECT ended_at, run_id FROM runs ORDER BY ended_at NULLS FIRST, 2 DESC NULLS LAST OFFSET 10 LIMIT 40;
SELECT resource_name FROM runs GROUP BY 1 ORDER BY resource_name COLLATE "C";
SELECT run_id FROM runs ORDER BY run_id OFFSET 3 ROWS FETCH FIRST 5 ROWS ONLY;
SELECT run_id FROM runs ORDER BY ended_at - started_at DESC NULLS LAST, run_id LIMIT ALL;
SELECT i::text FROM (VALUES (interval '25 hours'), (interval '1 day'), (interval '1 month'), (interval '31 days')) AS v(i) ORDER BY v.i;
SELECT run_id, status = 'failed', status <> 'failed', status IS DISTINCT FROM 'failed', status IS NULL, (status = 'failed') IS NOT TRUE FROM runs;
SELECT count(*) FROM runs WHERE status IS DISTINCT FROM 'failed' AND destination_id IS NOT DISTINCT FROM NULL OR row_count IS NULL;
SELECT run_id, status IN ('failed', NULL), status NOT IN ('failed', NULL), status NOT IN ('failed', 'x') FROM runs;
SELECT count(*) FROM runs WHERE status NOT IN (SELECT destination_id FROM runs);
SELECT run_id, coalesce(row_count, 0), nullif(row_count, 0), greatest(row_count, duration_ms, 1), least(row_count, NULL), coalesce(row_count, 0.5) FROM runs;
SELECT run_id, status || '!', concat(status, NULL, 1), concat_ws('-', status, destination_id), row_count + NULL FROM runs;
SELECT NULL, NULL::int, NULL::timestamptz, NULL AND false, NULL OR true, NOT NULL::boolean;
SELECT run_id, CASE status WHEN 'failed' THEN 1 WHEN 'completed' THEN 0.5 END, CASE WHEN row_count > 0 THEN duration_ms / row_count END FROM runs;

-- Numbers and casts
SELECT 1, 3000000000, 1.5, 'a', true, 1e3, -7 / 2, 7 % -3, 2 ^ 3, 2 * 3 ^ 2, 7 / 2.0, 0.1 + 0.2;
SELECT 2.5::int, 3.5::int, -2.5::int, 2.5::float8::int, 3.5::float8::bigint, 2.7::numeric::int, '12'::int, ' 12 '::bigint, true::int;
SELECT round(2.5), round(2.5::float8), round(2.675, 2), round(1.005, 2), round(1234, -2), round(7, 2)::text, trunc(-2.77, 1), floor(-1.5), ceil(1.2), ceiling(7 / 2);
SELECT 1::int2, 1::int4, 1::int8, 1::smallint + 1, 1::float4, 1.1::real, 1::float8, 1::double precision, 1.255::numeric(5, 2), '1.5'::numeric;
SELECT abs(-3), abs(-2.5), sign(-2.5), sqrt(16), sqrt(2.0), power(2, 10), exp(1), ln(10), log(100), mod(7, 3), div(7, 2), pi();
SELECT run_id, row_count::text, duration_ms::float8 / 1000, (duration_ms / 1000.0)::text::float8, (duration_ms / 1000.0)::int, row_count::numeric(12, 1), retried::text FROM runs;
SELECT 1.0::float8::text, 1e15::float8::text, 0.00001::float8::text, 'NaN'::float8, '-Infinity'::float8, 1.5::numeric::text, 100::numeric::text;
SELECT 't'::boolean, 'no'::bool, 1::boolean, 'abcdef'::varchar(3), 'abc'::varchar, CAST('x' AS character varying), 1::pg_catalog.int4, '\x'::text;
SELECT run_id FROM runs WHERE row_count > '999' AND attempt = '1' AND retried = 'f' AND duration_ms < 100000.5;
SELECT row_count FROM runs UNION SELECT 1.5 UNION ALL SELECT NULL;
SELECT n, n * 2 FROM generate_series(1, 10, 3) AS n;
SELECT (interval '1 day' * 1.5)::text, (interval '1 month' / 4)::text, (-interval '1 day -2 hours')::text, (interval '1 year 14 months 3 days 04:05:06.5')::text, interval '01:30', interval '2' hour;
SELECT interval '25 hours' > interval '1 day', interval '24 hours' = interval '1 day', justify_hours(interval '50 hours')::text, extract(epoch from interval '1 year 1 month'), '3 days ago'::interval;

-- Text
SELECT run_id, upper(resource_name), lower(resource_name), length(resource_name), octet_length(resource_name), initcap(status) FROM runs;
SELECT run_id, left(error_message, 7), right(error_message, -3), substring(error_message from 9 for 5), substr(resource_id, 0, 3), position('after' in error_message) FROM runs;
SELECT run_id, split_part(resource_id, '_', 2)::int, replace(resource_id, '_', '-'), lpad(run_id, 6, '0'), trim(both 'r0' from run_id), reverse(run_id), md5(run_id) FROM runs;
SELECT run_id, substring(error_message from 'db-(\d)'), substring(error_message from '\d+'), regexp_replace(error_message, '\d', 'N', 'g'), error_message ~* '^timeout', run_id !~ '0$' FROM runs;
SELECT run_id, resource_name LIKE 'O%', resource_name ILIKE '%ÄUFE', resource_id LIKE 'job\_1', resource_id LIKE 'job/_2' ESCAPE '/', resource_id NOT LIKE '%3' FROM runs;
SELECT run_id, resource_id SIMILAR TO 'job_(1|2)', resource_id SIMILAR TO 'job', run_id SIMILAR TO 'r0%' FROM runs;
SELECT format('%s is %I or %L', 1, 'a B', 'it''s'), quote_ident('select'), starts_with('abc', 'a'), E'a\tb', string_to_array('a,b', ','), regexp_match('ab12', '([a-z]+)(\d+)');

SELECT run_id, format('%s at %s: %L %I', row_count, started_at, resource_name, resource_id), quote_literal(error_message) FROM runs;

-- Arrays
SELECT run_id FROM runs WHERE status = ANY('{failed,x}'::text[]);
SELECT run_id FROM runs WHERE status = ANY('{failed,"can celled"}') OR row_count = ANY('{0,1}') OR duration_ms > ANY(ARRAY[199000000]);
SELECT run_id, status = ANY(ARRAY['failed', NULL]), status <> ALL(ARRAY['failed', 'cancelled']), status <> ALL(ARRAY['failed', NULL]), status = ANY('{}'::text[]) FROM runs;
SELECT ARRAY[1, 2], ARRAY[1.5], ARRAY['a b', '', NULL, 'q"'], '{1,2}'::int[], (ARRAY[5, 6])[2], cardinality(ARRAY[1]), array_length(ARRAY[1, 2], 1), ARRAY['a', 'b']::text;
SELECT array_to_string(ARRAY['a', NULL, 'b'], ','), ARRAY[1, 2] @> ARRAY[1], ARRAY[1] && ARRAY[2], ARRAY[1] || ARRAY[2], array_position(ARRAY['a', 'b'], 'b');
SELECT s, count(run_id) FROM unnest(ARRAY['failed', 'none']) AS s LEFT JOIN runs ON status = s GROUP BY 1;
SELECT run_id, unnest(string_to_array(resource_id, '_')) FROM runs;

-- JSON
SELECT run_id, attributes::json ->> 'region', attributes::jsonb -> 'tags', attributes::json -> 'deep' -> 'k' ->> 1, attributes::jsonb -> 'tags' ->> -1 FROM observability_events;
SELECT run_id, attributes::jsonb #>> '{deep,k,0}', attributes::json #> '{deep,k}', attributes::jsonb#>>ARRAY['tags', '1'], (attributes::json #>> array['n']::text[])::int FROM observability_events;
SELECT attributes::jsonb ->> 'region', sum((attributes::jsonb ->> 'n')::int), avg((metrics::jsonb ->> 'rows')::numeric), max((attributes::jsonb -> 'n')::int) FROM observability_events GROUP BY 1;
SELECT run_id, jsonb_typeof(attributes::jsonb -> 'region'), json_typeof(attributes::json), jsonb_array_length(attributes::jsonb -> 'tags') FROM observability_events;
SELECT run_id, attributes::jsonb ? 'region', attributes::jsonb -> 'tags' ? 'b', attributes::jsonb @> '{"region": "eu", "tags": ["a"]}', '{"n": 3}' <@ attributes::jsonb FROM observability_events;
SELECT run_id, json_extract_path_text(attributes::json, 'deep', 'k', '1'), jsonb_extract_path(attributes::jsonb, 'deep'), jsonb_extract_path_text(attributes::jsonb, 'n') FROM observability_events;
SELECT run_id, jsonb_array_elements_text(attributes::jsonb -> 'tags') FROM observability_events;
SELECT run_id, json_array_elements(attributes::json -> 'deep' -> 'k') FROM observability_events;
SELECT k, count(*) FROM (SELECT jsonb_object_keys(attributes::jsonb) AS k FROM observability_events) AS s GROUP BY 1;
SELECT run_id, json_build_object('name', resource_name, 'rows', row_count, 'ok', status = 'completed', 'in', json_build_array(1, 'a')), to_jsonb(resource_name) FROM runs;
SELECT resource_id, json_agg(status ORDER BY run_id), jsonb_agg(row_count ORDER BY run_id) FILTER (WHERE row_count > 0) FROM runs GROUP BY 1;
SELECT run_id FROM observability_events WHERE attributes::jsonb -> 'region' = '"eu"' AND attributes::jsonb -> 'n' IS NOT NULL;

-- Joins and subqueries
SELECT r.run_id, r.status, e.status, e.event_type FROM runs r JOIN observability_events e ON e.run_id = r.run_id AND e.occurred_at = r.ended_at;
SELECT *, run_id, 1, 1 FROM (SELECT run_id, status FROM runs) AS r;
SELECT * FROM (SELECT resource_id, count(*) FROM runs WHERE status = 'failed' GROUP BY 1) a FULL JOIN (SELECT resource_id, count(*) FROM runs WHERE row_count = 0 GROUP BY 1) b USING (resource_id);
SELECT run_id, (SELECT max(duration_ms) FROM runs o WHERE o.resource_id = r.resource_id), (SELECT count(*) FROM runs o WHERE o.status = r.status) FROM runs r;
SELECT run_id FROM runs r WHERE duration_ms > (SELECT avg(duration_ms) FROM runs o WHERE o.resource_id = r.resource_id);
SELECT run_id FROM runs r WHERE NOT EXISTS (SELECT 1 FROM observability_events e WHERE e.run_id = r.run_id AND e.status IS NOT NULL);
SELECT run_id FROM runs WHERE resource_id = ANY (SELECT resource_id FROM runs WHERE row_count > 9000000) AND duration_ms >= ALL (SELECT 5);
SELECT run_id FROM runs WHERE row_count > ANY (SELECT row_count FROM runs WHERE status = 'failed' AND row_count > 0) AND duration_ms <= ALL (SELECT duration_ms FROM runs WHERE duration_ms > 9000000);
SELECT run_id FROM runs WHERE resource_id IN (SELECT resource_id FROM runs WHERE row_count > 9500000) OR run_id IN (SELECT max(run_id) FROM runs);
SELECT resource_id FROM runs EXCEPT SELECT resource_id FROM runs WHERE row_count > 9500000;
SELECT status FROM runs INTERSECT SELECT status FROM observability_events;
SELECT count(*) FROM runs WHERE (resource_type, status) IN (('sync', 'failed'), ('model', 'cancelled'));
WITH daily AS (SELECT run_date AS day, count(*) AS n FROM runs GROUP BY 1) SELECT a.day, a.n - b.n FROM daily a LEFT JOIN daily b ON b.day = a.day - 1;
WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5) SELECT i FROM n;
WITH pg_class AS (SELECT run_id FROM runs) SELECT count(*) FROM pg_class;
SELECT "_"."status", "_"."n" FROM (SELECT status, count(1) AS n FROM "audit_logs"."runs" "$Table" GROUP BY 1) "_" WHERE "_"."status" IS NOT NULL LIMIT 1000;
-- The key of a join, named windows, and NULL in subqueries and rows.
SELECT * FROM (VALUES (1, 'a'), (2, 'b')) AS z(k, x) LEFT JOIN (VALUES (2, 'c'), (3, 'd')) AS a(k, y) USING (k);
SELECT * FROM (VALUES (1, 'a'), (2, 'b')) AS z(k, x) RIGHT JOIN (VALUES (2, 'c'), (3, 'd')) AS a(k, y) USING (k) ORDER BY k;
SELECT k, k + 1, z.k, a.k, w FROM (VALUES (1, 'a'), (2, 'b')) AS z(k, x) FULL JOIN (VALUES (2, 'c'), (3, 'd')) AS a(k, y) USING (k) LEFT JOIN (VALUES (3, 'e'), (4, 'f')) AS m(k, w) USING (k) WHERE k < 9 ORDER BY 1;
SELECT x, y FROM (VALUES (1, 'a'), (2, 'b')) AS z(k, x) FULL JOIN (VALUES (2, 'c'), (3, 'd')) AS a(k, y) USING (k) ORDER BY k DESC;
WITH f AS (SELECT run_date, count(*) AS failed FROM runs WHERE status = 'failed' GROUP BY 1), c AS (SELECT run_date, count(*) AS cancelled FROM runs WHERE status = 'cancelled' GROUP BY 1) SELECT run_date, sum(failed), sum(cancelled) FROM f FULL JOIN c USING (run_date) GROUP BY run_date ORDER BY run_date;
SELECT run_id, rank() OVER (w ORDER BY started_at), count(*) OVER later FROM runs WINDOW w AS (PARTITION BY resource_id), later AS (w ORDER BY run_id);
SELECT run_id, rank() OVER (ORDER BY ended_at - started_at DESC) FROM runs;
SELECT count(*) FROM runs WHERE status = 'failed' OR resource_id NOT IN (SELECT destination_id FROM runs);
SELECT count(*) FROM runs WHERE status = 'failed' OR NOT (destination_id IN (SELECT 'acme'));
SELECT count(*) FROM runs WHERE NOT (status = 'failed' AND destination_id IN (SELECT 'acme'));
SELECT count(*) FILTER (WHERE (destination_id, status) <> ('acme', 'failed')), count(*) FILTER (WHERE (destination_id, row_count) <= ('zenith', 500)) FROM runs;
SELECT count(*) FROM runs WHERE (destination_id, status) NOT IN (('acme', 'failed'), ('zenith', 'cancelled'));
SELECT CASE WHEN row_count IS NULL THEN '0' ELSE row_count END AS n FROM runs ORDER BY n;
SELECT error_message ~ 'Timeout.*host', substring(error_message from 'after(.*)db'), regexp_replace(error_message, 's.on', '') FROM runs;
SELECT count(*) FILTER (WHERE attributes::jsonb -> 'tags' = '["a", "b"]'), '{"a": 1.0, "b": [1, 2]}'::jsonb = '{"b":[1,2],"a":1}'::jsonb, '[1, 2]'::jsonb <> '[2, 1]' FROM observability_events;
SELECT array_remove(ARRAY[1, 2, 1], 1), array_replace(ARRAY['a', 'a'], 'a', 'b'), array_length(ARRAY[]::int[], 1), array_length(ARRAY[1], 1);
SELECT string_agg(DISTINCT status, ','), array_agg(DISTINCT resource_id) FROM runs;
SELECT log(1000), -2 ^ 2, quote_ident('A'), quote_ident('a'), avg(row_count::numeric(12, 2)) FROM runs;
SELECT sum(n) / 7 FROM (SELECT row_number() OVER (ORDER BY run_id) AS n FROM runs) r;
SELECT greatest(interval '1 day', interval '25 hours'), interval '24 hours' IN (interval '1 day', interval '1 hour'), max(i) FROM (VALUES (interval '1 day'), (interval '30 hours')) AS v(i);
SELECT * FROM (VALUES ('a', 1), ('b', 2)) AS z(x, k) JOIN (VALUES ('c', 2), ('d', 3)) AS a(y, k) USING (k);
SELECT * FROM (VALUES ('a', 1, 5), ('b', 2, 6)) AS z(x, k, j) FULL JOIN (VALUES ('c', 2), ('d', 3)) AS a(y, k) USING (k) LEFT JOIN (VALUES ('e', 6)) AS m(w, j) USING (j) ORDER BY k;
SELECT * FROM (SELECT status, run_id, resource_id FROM runs) a JOIN (SELECT resource_id, row_count, run_id FROM runs) b USING (resource_id, run_id);
SELECT x, y FROM (VALUES ('a', 1), ('b', 2)) AS z(x, k) JOIN (VALUES ('c', 2), ('d', 1)) AS a(y, k) USING (k) WHERE k = 2;
SELECT * FROM (VALUES ('a', 1), ('b', 2)) AS z(x, k) LEFT JOIN (VALUES ('c', 2)) AS a(y, k) USING (k) WHERE k = 1;
SELECT k, count(*) OVER (ORDER BY k) FROM (SELECT status AS k, unnest(ARRAY[1, 2]) FROM runs GROUP BY status) AS s;
SELECT count(*) FROM runs WHERE status = ANY ((SELECT 'failed') UNION (SELECT 'cancelled'));
SELECT count, sum FROM (SELECT count(*), sum(row_count) AS sum FROM runs GROUP BY status HAVING sum(row_count) > 0) AS s;
SELECT row_count::text FROM runs WHERE row_count > 0 ORDER BY row_count;
SELECT -n, n - 100, n / 2, -cardinality(ARRAY[n]) FROM (SELECT rank() OVER (ORDER BY run_id) AS n FROM runs) AS s;
SELECT 1 AS k, unnest(ARRAY[t.k, 2]) AS u, t.k + 1 AS v, t.k AS w FROM (SELECT 5 AS k) AS t;
(SELECT t.k + 1 AS k, unnest(ARRAY[t.k, 2]) AS u, t.k AS w FROM (SELECT 5 AS k) AS t) UNION ALL (SELECT 1 AS k, unnest(ARRAY[t.k]), t.k FROM (SELECT 7 AS k) AS t) ORDER BY k, u;
SELECT a.run_id, b.run_id FROM runs a, LATERAL (SELECT run_id FROM runs WHERE resource_id = a.resource_id ORDER BY started_at LIMIT 1) b;
SELECT run_id, EXISTS (SELECT 1 FROM runs b WHERE b.status = a.status), destination_id IN (SELECT 'acme') FROM runs a;

-- Exact numbers
SELECT 0.1 + 0.2 = 0.3, 1.1 * 1.1 = 1.21, (1.10 * 2)::text, 1 - 0.9, 0.3 % 0.1, mod(5.5, 2), 9007199254740993 + 0.0, 12345678901234567890.5 - 0.5, 1.5e-3::text, 1e20::text;
SELECT sum(x) = 0.6, sum(x * 3), avg(x), max(x), stddev(x), percentile_cont(0.5) WITHIN GROUP (ORDER BY x) FROM (VALUES (0.1), (0.2), (0.3)) AS v(x);
SELECT x FROM (VALUES (1.0 / 3), (2), (0.25)) AS v(x);
SELECT 1e20::float8 UNION ALL SELECT 0.5 UNION ALL SELECT 1e-20::float8;
SELECT 1e20::float8 > 0.5, 1e-20::float8 = 0.0, coalesce(NULL::float8, 0.5), greatest(1e-20::float8, 0.0), CASE WHEN true THEN 1e20::float8 ELSE 0.5 END, 1e-20::float8 IN (0.0, 1.0);
SELECT '0.123456789012345'::numeric::text, t::numeric, t::numeric * t::numeric, (0.1::float8 + 0.2::float8)::numeric = 0.3 FROM (VALUES ('19999.123456789'), ('1e-5')) AS v(t);
SELECT power(2.5, 2), power(2, 0.5), log(2, 10.5), ln(0.5), sign(0.0), width_bucket(2.5, 0.5, 4.5, 4), round(2.5, 2)::text, round(-0.5), trunc(2.567, 2), ceil(-0.5);
SELECT run_id, lag(row_count, 1, 0.5) OVER (ORDER BY run_id), row_count * 0.1, row_count > 0.5 FROM runs;
SELECT sum(n), sum(DISTINCT n), sum(n) FILTER (WHERE n < 0) FROM (VALUES (4611686018427387903), (4611686018427387903), (-5), (NULL)) AS v(n);
SELECT status, sum(DISTINCT row_count), sum(DISTINCT duration_ms), sum(row_count) FILTER (WHERE resource_type = 'sync'), sum(row_count * 0.5) FROM runs GROUP BY 1;
SELECT run_id, sum(row_count) OVER (ORDER BY run_id ROWS BETWEEN 2 PRECEDING AND 1 PRECEDING) FROM runs;
SELECT round(99.999, 2)::text, ceil(9.5)::text, floor(-9.5)::text, trunc(-1234.567, -1)::text, 9.5::int, 16777217 + 0::real, 0.1::real * 3, 16777217 = 16777216::real;
SELECT 1 = ANY(ARRAY[1.5, 1]), 1.5 <> ALL(ARRAY[1, 2]), ARRAY[1e20::float8, 0.5];
SELECT '10' AS x UNION ALL SELECT 9 ORDER BY 1;
SELECT sum(row_count) AS row_count FROM runs HAVING sum(row_count) > 0 UNION ALL SELECT sum(attempt) AS attempt FROM runs HAVING sum(attempt) > 0 ORDER BY row_count;

-- NULL and positions in arrays, and the reading of text
SELECT array_remove(ARRAY[1, NULL, 2], NULL), array_remove(ARRAY['a', NULL], 'a'), array_remove(NULL::int[], 1), ARRAY[1, NULL] @> ARRAY[NULL]::int[], ARRAY[NULL::int] && ARRAY[NULL::int];
SELECT run_id, array_remove(ARRAY[status, destination_id, 'acme'], destination_id), (ARRAY[1, 2, 3])[attempt - 2], (ARRAY[1, 2, 3])[attempt + 1] FROM runs;
SELECT concat(true, 1.50), 'abc'::char = 'a', '\x4100'::bytea, ' a'::bytea, to_json(ARRAY[1, 2])::text, '2025-01-01 10:00:00.1234567'::timestamp;

-- Regular expressions
SELECT count(*) FILTER (WHERE resource_name ~ 'here\\'), count(*) FILTER (WHERE resource_name ~* '^orders$'), count(*) FILTER (WHERE resource_name !~ '.*') FROM runs;
SELECT regexp_replace('price', 'price', '$1 each'), regexp_replace('ab', '(a)(b)', '\2\1x\&\\\3\q'), regexp_replace('abc', 'b*', 'X', 'g'), regexp_replace('Ää', 'ä', '${0}', 'gi'), regexp_replace('a', 'a', NULL);
SELECT regexp_replace('foobar', 'foo|foobar', 'X'), substring('abcd' from 'a|ab|abc'), regexp_match('ab', '(a?)(ab)?'), regexp_match('foobar!', '(foo|foobar)'), regexp_count('abab', 'a|ab|b');
SELECT regexp_match('b', '(a)?(b)'), regexp_match('b', '(a*)(b)'), substring('b' from '(a)?(b)'), substring('abc' from 'b'), regexp_match('a', 'x'), regexp_match('aB', '(?i)(b)');
SELECT regexp_match('abc123', '(.*?)(\d+)'), regexp_match('aab b', '(a+)(.*?)b'), regexp_replace('<a><b>', '<.*?>', '', 'g'), regexp_match('aaa', '(a{1,2}?)(a*)');
SELECT 'a b' ~ '\yb', 'ab' ~ '\mb', '٣' ~ '\d', 'ä' ~ '^[[:alpha:]]$', 'a<' ~ 'a\<', '[&' ~ '^[[&&]+$', 'a{' ~ 'a{', ']' ~ '[]]', regexp_like('A', 'a', 'i'), regexp_instr('äbcb', 'b', 1, 2), regexp_count('aaa', 'a', 2);
SELECT regexp_replace(error_message, '^.', '>', 'gn'), regexp_replace(error_message, 's[^x]on', '', 'n'), regexp_match(error_message, resource_type || '|(\d+) s'), error_message ~ ('db-' || attempt) FROM runs;

-- jsonb has one spelling
SELECT '{"a":1}'::jsonb = '{"a": 1}'::jsonb, '{"bb":[1e2,-0,1.50,"\u00e4\/"],"c":{ },"a":1,"a":2}'::jsonb::text, '{"b":1, "a":2}'::json::text, '[1.00000000000000001]'::jsonb = '[1.00000000000000002]';
SELECT attributes::jsonb::text, attributes::jsonb ->> 'deep', (attributes::jsonb -> 'deep' -> 'k')::text, attributes::json ->> 'deep', attributes::jsonb #>> '{tags}' FROM observability_events;
SELECT count(DISTINCT j::jsonb), count(*) FILTER (WHERE j::jsonb IN ('{"a":1,"b":2}', '1')), string_agg(jsonb_build_object('b', j::jsonb, 'a', 1)::text, '') FROM (VALUES ('{"a":1,"b":2}'), ('{"b": 2, "a": 1}')) AS v(j);
SELECT jsonb_object_keys('{"bb":1,"c":2,"c":3}'::jsonb) ORDER BY 1;
SELECT json_array_elements_text('[{"a": 1}, "x"]'::json);
SELECT length('é'::bytea), length('é');
SELECT 0.3 / 0.1 = 3, avg(x) >= 0.2, avg(x) <= 0.2 FROM (VALUES (0.1), (0.2), (0.3)) t (x);
