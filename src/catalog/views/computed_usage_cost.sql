-- Costs by the rate card, for the destinations and months that have none imported.
SELECT destination_id, measured_month, amount, CAST(NULL AS TIMESTAMPTZ) AS _fivetran_synced
FROM fivetran_log.computed_charges
LEFT ANTI JOIN fivetran_log.imported_usage_cost USING (destination_id, measured_month)
WHERE amount IS NOT NULL
