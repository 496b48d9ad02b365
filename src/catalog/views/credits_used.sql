-- Imported credits, and computed ones for the destinations and months that have none.
SELECT destination_id, measured_month, credits_consumed, _fivetran_synced FROM fivetran_log.imported_credits_used
UNION ALL
SELECT destination_id, measured_month, credits_consumed, NULL AS _fivetran_synced
FROM fivetran_log.computed_charges
LEFT ANTI JOIN fivetran_log.imported_credits_used USING (destination_id, measured_month)
WHERE credits_consumed IS NOT NULL
