-- Credits by the rate card, for the destinations and months that have none imported.
SELECT destination_id, measured_month, credits_consumed, CAST(NULL AS TIMESTAMPTZ) AS _fivetran_synced
FROM fivetran_log.computed_charges
LEFT ANTI JOIN fivetran_log.imported_credits_used USING (destination_id, measured_month)
WHERE credits_consumed IS NOT NULL
