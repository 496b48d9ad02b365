-- What the docs call it, and a query that PostgreSQL answers.
`LATERAL` => SELECT r.run_id, t FROM observability_events r, LATERAL jsonb_array_elements_text(r.attributes::jsonb -> 'tags') t;
`LATERAL` => SELECT a.run_id, b.run_id FROM runs a, LATERAL (SELECT run_id FROM runs WHERE resource_id = a.resource_id ORDER BY started_at LIMIT 1) b;
refers to the outer query => SELECT (SELECT status FROM runs o WHERE o.resource_id = r.resource_id ORDER BY started_at DESC LIMIT 1) FROM runs r;
`ARRAY(SELECT => SELECT ARRAY(SELECT run_id FROM runs ORDER BY 1);
`WITH ORDINALITY` => SELECT * FROM unnest(ARRAY[1]) WITH ORDINALITY;
`WITH TIES` => SELECT status FROM runs ORDER BY 1 FETCH FIRST 1 ROW WITH TIES;
`to_char` => SELECT to_char(started_at, 'Month') FROM runs;
`to_char` => SELECT to_char(row_count, '999,999') FROM runs;
`to_char` => SELECT to_char(ended_at - started_at, 'HH24:MI') FROM runs;
array of fractions => SELECT percentile_cont(ARRAY[0.5, 0.9]) WITHIN GROUP (ORDER BY row_count) FROM runs;
ordering JSON => SELECT run_id FROM observability_events ORDER BY attributes::jsonb -> 'n';
`row_to_json` => SELECT row_to_json(r) FROM runs r;
`jsonb_each` => SELECT jsonb_each('{"a": 1}');
`char(n)` => SELECT 'a'::char(3);
`timetz` => SELECT now()::timetz;
collation => SELECT 'a' COLLATE "C.utf8";
