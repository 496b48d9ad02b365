-- The model runs of Fivetran's transformations, by job and month.
SELECT to_char(measured_date, 'YYYY-MM') AS measured_month, destination_id, job_id, max(job_name) AS job_name,
       sum(CASE WHEN upper(coalesce(free_type, 'PAID')) = 'PAID' THEN model_runs ELSE 0 END) AS paid_model_runs,
       sum(CASE WHEN upper(coalesce(free_type, 'PAID')) = 'PAID' THEN 0 ELSE model_runs END) AS free_model_runs,
       sum(model_runs) AS total_model_runs
FROM fivetran_log.transformation_runs
GROUP BY 1, 2, 3
