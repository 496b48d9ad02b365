-- Each is asked in three time zones.

-- Buckets
SELECT date_trunc('day', started_at), count(*) FROM runs GROUP BY 1 ORDER BY 1;
SELECT DATE_TRUNC('day', started_at) AS started_at, COUNT(*) AS count FROM audit_logs.runs GROUP BY DATE_TRUNC('day', started_at) ORDER BY count DESC, 1;
SELECT run_id, date_trunc('second', started_at), date_trunc('minute', started_at), date_trunc('hour', started_at) FROM runs;
SELECT run_id, date_trunc('week', ended_at), date_trunc('month', ended_at), date_trunc('quarter', ended_at), date_trunc('year', ended_at) FROM runs;
SELECT date_trunc('month', run_date), date_trunc('week', run_date)::date, count(*) FROM runs GROUP BY 1, 2;
SELECT run_id, date_trunc('day', started_at, 'Europe/Berlin'), date_trunc('day', started_at::timestamp) FROM runs;
SELECT CAST(DATE_TRUNC('week', CAST((started_at + INTERVAL '1 day') AS timestamp)) + INTERVAL '-1 day' AS date), count(*) FROM runs GROUP BY 1;
SELECT date_bin('15 minutes', started_at, timestamptz '2001-01-01 00:00:00'), count(*) FROM runs GROUP BY 1;
SELECT floor(extract(epoch from started_at) / 300) * 300 AS "time", count(*) FROM runs GROUP BY 1 ORDER BY 1;
SELECT to_timestamp(floor(extract(epoch from started_at) / 3600) * 3600), count(*) FROM runs GROUP BY 1;
SELECT date_trunc('hour', started_at) + INTERVAL '5 minute' * FLOOR(EXTRACT(MINUTE FROM started_at) / 5), count(*) FROM runs GROUP BY 1;
SELECT started_at::date, count(*) FROM runs GROUP BY started_at::date ORDER BY started_at::date;
SELECT CAST("runs"."started_at" AS date) AS "started_at", count(*) AS "count" FROM "audit_logs"."runs" GROUP BY CAST("runs"."started_at" AS date) ORDER BY CAST("runs"."started_at" AS date) ASC;
SELECT date(started_at), count(*) FROM runs GROUP BY date(started_at) HAVING count(*) > 1;

-- Fields
SELECT run_id, extract(year from started_at), extract(quarter from started_at), extract(month from started_at), extract(day from started_at) FROM runs;
SELECT run_id, extract(hour from started_at), extract(minute from started_at), extract(second from started_at), extract(milliseconds from started_at) FROM runs;
SELECT run_id, extract(dow from ended_at), extract(isodow from ended_at), extract(doy from ended_at), extract(week from ended_at), extract(isoyear from ended_at) FROM runs;
SELECT run_id, extract(epoch from started_at), extract(epoch from run_date), extract(epoch from started_at::timestamp), extract(timezone_hour from started_at) FROM runs;
SELECT run_id, date_part('hour', started_at), date_part('epoch', started_at), date_part('dow', run_date) FROM runs;
SELECT extract(hour from started_at) / 2, CAST(extract(month from started_at) AS integer), count(*) FROM runs GROUP BY 1, 2;
SELECT run_id, (extract(epoch from started_at) * 1000)::bigint, extract(hour from started_at::time) FROM runs;

-- Zones
SELECT timestamptz '2026-12-25 02:00:00+00' AT TIME ZONE 'America/New_York';
SELECT (timestamptz '2026-03-01 20:00:00+00')::date, '2026-03-01 20:00'::timestamptz, '2026-03-01T20:00:00Z'::timestamptz, '2026-03-01'::timestamptz;
SELECT run_id, started_at AT TIME ZONE 'Europe/Berlin', started_at AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Tokyo', timezone('Australia/Sydney', ended_at) FROM runs;
SELECT t AT TIME ZONE 'America/New_York', t::timestamptz FROM (VALUES (timestamp '2025-03-09 02:30'), (timestamp '2025-11-02 01:30'), (timestamp '2025-11-02 02:00')) AS v(t);
SELECT t AT TIME ZONE 'PST', t AT TIME ZONE 'CET', t AT TIME ZONE '+00:00', t AT TIME ZONE INTERVAL '+09:00', t AT TIME ZONE 'utc-3', t AT TIME ZONE INTERVAL '05:30' FROM (SELECT timestamptz '2025-07-01 12:00Z' AS t) AS v;
SELECT date_trunc('day', started_at AT TIME ZONE 'Pacific/Auckland'), (started_at AT TIME ZONE 'Pacific/Auckland')::date, count(*) FROM runs GROUP BY 1, 2;
SELECT run_id, started_at AT TIME ZONE CASE WHEN resource_type = 'sync' THEN 'Asia/Tokyo' ELSE 'Europe/London' END, run_date AT TIME ZONE 'UTC' FROM runs;
SELECT '2025-03-01 00:00:00+09'::timestamp, '2025-03-01 23:00:00-09'::date, '2025-03-01 00:00:00.000 +0530'::timestamptz, '2025-07-01 12:00 Europe/Paris'::timestamptz;
SELECT current_date = now()::date, localtimestamp::timestamptz = now(), current_timestamp = now(), current_setting('TimeZone');

-- Filters
SELECT run_id FROM runs WHERE started_at >= '2025-03-09' AND started_at < '2025-03-10';
SELECT run_id FROM runs WHERE started_at BETWEEN '2025-11-02T01:00:00Z' AND '2025-11-02 12:00';
SELECT run_id FROM runs WHERE started_at >= date '2025-03-09' AND ended_at < timestamp '2025-03-10 06:00:00';
SELECT run_id FROM runs WHERE started_at BETWEEN date '2025-03-09' AND date '2025-03-10';
SELECT run_id FROM runs WHERE started_at::date = '2025-11-02' OR started_at::date IN ('2025-01-31', '2025-12-31');
SELECT count(*) FROM observability_events WHERE occurred_at >= timestamp with time zone '2025-03-30 00:00:00.000 +01:00' AND occurred_at < '9999-12-31';
SELECT count(*) FROM runs WHERE started_at >= TO_TIMESTAMP('2025-03-09 00:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US') AND run_date < TO_DATE('2025-11-02', 'YYYY-MM-DD');
SELECT count(*) FROM runs WHERE started_at::date <> run_date OR started_at > run_date;
SELECT count(*) FROM runs WHERE started_at < now() - interval '7 days' AND started_at < current_date - 7 AND ended_at < date_trunc('month', now());
SELECT count(*) FROM runs WHERE started_at > (SELECT max(started_at) - interval '1 day' FROM runs);
SELECT count(*) FROM runs WHERE started_at::time BETWEEN '09:00' AND '17:00';

-- Arithmetic
SELECT run_id, started_at + interval '1 day', started_at + interval '24 hours', started_at - interval '1 month', interval '1 year 2 days' + started_at FROM runs;
SELECT run_id, run_date + 1, run_date - 7, run_date - date '2025-01-01', run_date + interval '36 hours', run_date - interval '1 month' FROM runs;
SELECT run_id, ended_at - started_at, started_at - ended_at, started_at - timestamp '2025-01-01', started_at - date '2025-01-01' FROM runs;
SELECT run_id, extract(epoch from ended_at - started_at), extract(day from ended_at - started_at), extract(hour from ended_at - started_at) FROM runs;
SELECT run_id FROM runs WHERE ended_at - started_at > interval '1 day';
SELECT run_id FROM runs WHERE ended_at - started_at BETWEEN interval '5 minutes' AND interval '1 day 2 hours' OR ended_at - started_at < '10 seconds';
SELECT status, avg(ended_at - started_at), max(ended_at - started_at), sum(ended_at - started_at) FROM runs GROUP BY 1;
SELECT run_id, started_at + duration_ms * interval '1 millisecond', (ended_at - started_at) / 2, (ended_at - started_at) + interval '1 hour' FROM runs;
SELECT run_id, age(ended_at, started_at), extract(month from age(timestamptz '2026-06-15', started_at)), age(run_date, date '2024-02-29')::text FROM runs;
SELECT run_id, started_at + make_interval(days => attempt::int, hours => 2), started_at + (attempt || ' days')::interval, started_at + '90 minutes' FROM runs;
SELECT make_date(2025, 3, 9), make_timestamp(2025, 3, 9, 2, 30, 1.5), make_timestamptz(2025, 3, 9, 2, 30, 0), make_timestamptz(2025, 7, 1, 0, 0, 0, 'Asia/Tokyo');
SELECT run_id, started_at - lag(started_at) OVER (PARTITION BY resource_id ORDER BY started_at) FROM runs;
SELECT run_id, greatest(started_at, '2025-03-09'), coalesce(ended_at, '2026-01-01'), least(started_at, ended_at), coalesce(ended_at, date '2026-01-01') FROM runs;
SELECT run_id, lag(started_at, 1, '2025-03-09') OVER w, lead(started_at, 1, date '2025-03-09') OVER w FROM runs WINDOW w AS (PARTITION BY resource_id ORDER BY run_id);
SELECT t FROM (VALUES (date '2025-03-09'), (timestamptz '2025-03-09 12:00Z')) AS v(t);
SELECT run_date FROM runs UNION SELECT started_at FROM runs UNION ALL SELECT timestamp '2025-03-09 12:00';
SELECT run_id, count(*) OVER (ORDER BY started_at::timestamp RANGE INTERVAL '1 day' PRECEDING), count(*) OVER (ORDER BY run_date RANGE INTERVAL '1 day' PRECEDING) FROM runs;

-- Series
SELECT day, count(run_id) FROM generate_series(timestamptz '2025-03-07', timestamptz '2025-03-12', interval '1 day') AS day LEFT JOIN runs ON date_trunc('day', started_at) = day GROUP BY 1 ORDER BY 1;
SELECT d::date, d FROM generate_series(date '2025-01-31', date '2025-05-01', '1 month') AS g(d);
SELECT generate_series(timestamp '2025-03-09', timestamp '2025-03-09 04:00', interval '1 hour');
SELECT count(*), max(t) FROM generate_series((SELECT min(started_at) FROM runs), (SELECT max(started_at) FROM runs), interval '1 week') t;

-- Text
SELECT run_id, started_at::text, started_at::timestamp::text, run_date::text, (ended_at - started_at)::text, started_at::time::text FROM runs;
SELECT run_id, to_char(started_at, 'YYYY-MM-DD HH24:MI:SS'), to_char(started_at, 'Mon YYYY'), to_char(run_date, 'IYYY-IW'), to_char(started_at, 'Dy HH12 AM') FROM runs;
SELECT run_id, 'at ' || started_at, concat(run_date, ' ', ended_at), to_json(started_at), started_at::timestamp(0), started_at::timestamptz(3) FROM runs;
SELECT started_at, started_at::date, started_at::time FROM runs;
SELECT min(started_at), max(ended_at), array_agg(DISTINCT started_at::date ORDER BY started_at::date) FROM runs;
SELECT to_timestamp('2025-03-09 14', 'YYYY-MM-DD HH24'), to_date('2025-03', 'YYYY-MM'), to_date('2025', 'YYYY');
SELECT to_char(started_at, 'YYYY "Q"Q FMMM/FMDD FMHH24') FROM runs;
