-- Each destination's paid rows in a month, priced tier by tier on the rate card in the settings.
WITH tiers (above, up_to, cost_per_million, credits_per_million) AS (VALUES $TIERS),
months AS (
  SELECT destination_id, measured_month, sum(paid_mar) AS paid_mar FROM audit_logs.usage_monthly GROUP BY 1, 2
),
slices AS (
  SELECT destination_id, measured_month, cost_per_million, credits_per_million,
         CAST(greatest(least(paid_mar, up_to) - above, 0) AS DECIMAL(15, 0)) * CAST('0.000001' AS DECIMAL(6, 6)) AS millions
  FROM months CROSS JOIN tiers
)
SELECT destination_id, measured_month,
       CAST(sum(millions * cost_per_million) AS DECIMAL(28, 6)) AS amount,
       -- Rows in a tier that has no credits are not free: the month's credits are not known.
       CASE WHEN count(CASE WHEN millions > 0 AND credits_per_million IS NULL THEN 1 END) = 0
            THEN CAST(sum(millions * credits_per_million) AS DECIMAL(28, 6)) END AS credits_consumed
FROM slices
GROUP BY 1, 2
