-- Each of these once had wrong rows or failed. They read the events of generated_sql.py.

-- NOT IN, ANY and ALL: with a correlation, with NULLs, and as values.
SELECT a.run_id FROM observability_events a WHERE a.event_type NOT IN (SELECT b.author FROM observability_events b WHERE b.row_count = a.duration_ms);
SELECT a.run_id FROM observability_events a WHERE a.row_count = ALL (SELECT b.row_count FROM observability_events b WHERE b.run_id = a.author);
SELECT a.row_count IN (SELECT b.rejected_rows FROM observability_events b WHERE b.run_id = a.run_id), a.row_count NOT IN (SELECT row_count FROM observability_events) FROM observability_events a;
SELECT run_id FROM observability_events WHERE author <> ANY ((SELECT 'a') UNION ALL (SELECT NULL::text));

-- A correlated condition beneath a window, HAVING, LIMIT or grouping sets.
SELECT a.run_id FROM observability_events a WHERE a.row_count IN (SELECT count(*) OVER () FROM observability_events b WHERE b.row_count = a.duration_ms);
SELECT (SELECT max(b.row_count) FROM observability_events b WHERE b.rejected_rows = a.row_count HAVING min(b.row_count) IS NULL) FROM observability_events a;
SELECT (SELECT b.duration_ms FROM observability_events b WHERE b.run_id = a.run_id ORDER BY b.occurred_at DESC LIMIT 1) FROM observability_events a;
SELECT a.run_id, l.n FROM observability_events a LEFT JOIN LATERAL (SELECT count(*) AS n FROM observability_events b WHERE b.row_count = a.duration_ms) l ON l.n < 3;
SELECT a.run_id FROM observability_events a WHERE 3 IN (SELECT count(*) FROM observability_events b WHERE b.run_id = a.run_id GROUP BY GROUPING SETS ((author), (row_count)));

-- A correlation that is an equality only once it is simplified, or that passes over a table.
SELECT (SELECT min(b.row_count) FROM observability_events b WHERE (b.run_id = a.run_id AND b.author = 'a') OR (b.run_id = a.run_id AND b.author = 'b')) FROM observability_events a;
SELECT a.run_id, l.n FROM observability_events a, (SELECT 1) AS b JOIN LATERAL (SELECT row_count AS n FROM observability_events c WHERE c.run_id = a.run_id) l ON true;

-- A subquery in ON.
SELECT b.run_id FROM observability_events a LEFT JOIN observability_events b ON b.row_count = a.duration_ms AND EXISTS (SELECT 1 FROM observability_events c WHERE c.run_id = a.resource_id);
SELECT b.author FROM observability_events a RIGHT JOIN observability_events b ON a.duration_ms = (SELECT count(*) % 5 FROM observability_events c, LATERAL (SELECT 1 FROM observability_events d WHERE d.author = c.author) l);

-- A subquery that gives one value for the whole query.
SELECT (SELECT event_type FROM observability_events WHERE row_count > 9) IS NULL;
SELECT (SELECT max(n) FROM generate_series(1, 5) AS g(n)) AS a, (SELECT max(n) FROM generate_series(1, 6) AS g(n)) AS b;

-- Keys that were unique before unnest.
SELECT DISTINCT k FROM (SELECT k, unnest(l) FROM (SELECT run_id AS k, array_agg(row_count) AS l FROM observability_events GROUP BY 1) a) b;
SELECT k, u FROM (SELECT k, unnest(l) AS u FROM (SELECT run_id AS k, array_agg(row_count) AS l FROM observability_events GROUP BY 1) a) b ORDER BY k, u DESC;
SELECT k, count(*) OVER (ORDER BY k) FROM (SELECT k, unnest(l) FROM (SELECT run_id AS k, array_agg(row_count) AS l FROM observability_events GROUP BY 1) a) b;

-- A constant on the optional side of an outer join.
SELECT m.most FROM observability_events a LEFT JOIN (SELECT max(duration_ms) AS most FROM observability_events) m ON a.duration_ms = m.most ORDER BY 1;
SELECT m.five FROM (SELECT 5 AS five) m RIGHT JOIN observability_events a ON a.duration_ms >= m.five ORDER BY 1 LIMIT 4;

-- Keys that were equal before grouping sets.
SELECT * FROM (SELECT a, b, count(*) AS n FROM (SELECT row_count AS a, row_count AS b FROM observability_events) s GROUP BY CUBE (a, b)) g ORDER BY a, b DESC, n;

-- Constants and equal columns in the sides of a union.
SELECT max(author), min(author), true FROM observability_events UNION ALL SELECT run_id, run_id, true FROM observability_events ORDER BY 3, 2 NULLS FIRST, 1 DESC;

-- A constant of each partition, after a join.
SELECT rank() OVER (PARTITION BY n ORDER BY n DESC), min(1) OVER (ORDER BY n DESC) FROM (SELECT count(*) AS n FROM observability_events) a JOIN (SELECT count(*) AS m FROM observability_events) b ON n = m;

-- A condition on a grand total that names none of its columns.
SELECT * FROM (SELECT 3 AS c, count(*) FROM observability_events) a WHERE c < 3;
SELECT count(*) FROM observability_events WHERE run_id > 'a' HAVING (SELECT max(row_count) FROM observability_events) > 9;
SELECT count(*) FROM observability_events WHERE run_id > 'a' GROUP BY ROLLUP (run_id) HAVING (SELECT max(row_count) FROM observability_events) > 9;

-- DISTINCT with LIMIT, of rows that are sorted.
SELECT count(*) FROM (SELECT DISTINCT c, max(c) OVER (ORDER BY c DESC ROWS 2 PRECEDING) FROM (SELECT lag(row_count) OVER (ORDER BY row_count DESC NULLS LAST) AS c FROM observability_events) a LIMIT 2) b;

-- OFFSET without LIMIT.
SELECT * FROM (SELECT duration_ms, author FROM observability_events ORDER BY 1, 2 OFFSET 2) a ORDER BY author DESC NULLS LAST, duration_ms;
SELECT count(*), max(n) FROM (SELECT DISTINCT ON (duration_ms) duration_ms AS n FROM observability_events ORDER BY duration_ms DESC OFFSET 2) a;
SELECT run_id FROM observability_events ORDER BY abs(duration_ms - 2), occurred_at OFFSET 15;

-- A sort key with a function within a function.
SELECT row_count FROM observability_events ORDER BY abs(row_count - 2), 1;
SELECT row_count, rank() OVER (PARTITION BY abs(duration_ms - 2) ORDER BY abs(row_count - 2)) FROM observability_events;
SELECT string_agg(author, '' ORDER BY abs(row_count - 2), author) FROM observability_events;

-- Two lists for one column.
SELECT row_count FROM observability_events WHERE NOT (row_count IN (1, 2, 3, 7) AND row_count IN (4, 5, 6, 8));
SELECT row_count FROM (SELECT * FROM observability_events WHERE row_count IN (1, 2, 3, 7)) a WHERE row_count NOT IN (4, 5, NULL, 8);
SELECT row_count FROM observability_events WHERE row_count IN (duration_ms, 7, 8, 9) AND row_count IN (rejected_rows, 1, 2, 3);
SELECT row_count NOT IN (1, 2, 3, 7) OR row_count NOT IN (4, 5, 6, 8), (row_count = 1 OR row_count = 2) AND (row_count = 3 OR row_count = 5) FROM observability_events;

-- A column that one planner takes for nullable, and the other does not.
SELECT * FROM (SELECT DISTINCT ON (n) n FROM (SELECT count(*) AS n FROM observability_events GROUP BY author) a ORDER BY n) b UNION SELECT count(*) FROM observability_events;

-- A join's filter, pushed towards two columns of one name.
SELECT x.* FROM (VALUES (0::bigint)) s(k) JOIN (SELECT a.row_count AS other, b.row_count FROM observability_events a JOIN observability_events b ON a.duration_ms = b.duration_ms GROUP BY 1, 2) x ON s.k = x.row_count;

-- A rank is signed.
SELECT -n FROM (SELECT rank() OVER (ORDER BY run_id) AS n FROM observability_events) a;

-- An output that is named like an input, beside unnest.
SELECT a.k AS was, 1 AS k, unnest(ARRAY[1, 2]) FROM (SELECT row_count AS k FROM observability_events) a;
SELECT 1, 2, 3 UNION ALL SELECT a.k AS was, 1 AS k, unnest(ARRAY[1, 2]) FROM (SELECT row_count AS k FROM observability_events) a;

-- Rows that are numbered by a repeated expression on another window's result.
SELECT a.row_count FROM observability_events a WHERE a.row_count IN (SELECT n FROM (SELECT rank() OVER (PARTITION BY b.run_id, b.rejected_rows) AS n FROM observability_events b WHERE a.row_count = b.row_count) c WHERE a.row_count = n + 1 ORDER BY n DESC OFFSET 1);

-- An aggregate's sort key that a filter makes constant.
SELECT string_agg(k, '' ORDER BY k DESC NULLS LAST), count(s) FROM (SELECT coalesce(min(author), min(author)) AS k, max(run_id) AS s FROM observability_events GROUP BY rejected_rows HAVING count(*) > 0) a WHERE k = 'b';

-- Intervals that are compared with a subquery's.
SELECT interval '25 hours' > ANY (SELECT interval '1 day'), interval '25 hours' <= ALL (SELECT interval '1 day'), interval '1 day' IN (SELECT interval '24 hours'), interval '1 day' NOT IN (SELECT i FROM (VALUES (interval '1 hour'), (NULL)) v(i));
SELECT a.run_id FROM runs a WHERE a.ended_at - a.started_at + interval '1 day' >= ALL (SELECT b.ended_at - b.started_at + interval '24 hours' FROM runs b WHERE b.resource_id = a.resource_id AND b.ended_at > b.started_at);

-- A subquery's condition that fails on rows which match no outer row, and one that tells -0 from 0.
WITH o(x, g) AS (VALUES (10, 1), (5, 1)), s(y, h) AS (VALUES (1, 1), (2, 1), (0, 9)) SELECT x FROM o WHERE EXISTS (SELECT 1 FROM s WHERE h = g AND 10 / y = x * h) AND EXISTS (SELECT 1 FROM s WHERE h = g AND 10 / y IS NOT DISTINCT FROM x);
WITH o(x) AS (VALUES (-1), (1)), s(y) AS (VALUES ('0'::float8), ('-0'::float8)) SELECT x FROM o WHERE EXISTS (SELECT 1 FROM s WHERE atan2(y, -1) * x > 0);
