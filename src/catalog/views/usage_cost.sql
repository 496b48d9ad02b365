-- Imported costs, and computed ones for the destinations and months that have none.
SELECT destination_id, measured_month, amount, _fivetran_synced FROM fivetran_log.imported_usage_cost
UNION ALL
SELECT * FROM fivetran_log.computed_usage_cost
