-- Fivetran's newer name for the connector table.
SELECT * FROM fivetran_log.connector
