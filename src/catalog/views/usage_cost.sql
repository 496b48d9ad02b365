-- Imported costs, and computed ones for the destinations and months that have none.
SELECT destination_id, measured_month, amount, _fivetran_synced FROM fivetran_log.imported_usage_cost
UNION ALL
SELECT destination_id, measured_month, amount, NULL AS _fivetran_synced
FROM fivetran_log.computed_charges
LEFT ANTI JOIN fivetran_log.imported_usage_cost USING (destination_id, measured_month)
WHERE amount IS NOT NULL
