-- Imported credits, and computed ones for the destinations and months that have none.
SELECT destination_id, measured_month, credits_consumed, _fivetran_synced FROM fivetran_log.imported_credits_used
UNION ALL
SELECT * FROM fivetran_log.computed_credits_used
