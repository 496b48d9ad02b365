// Fivetran's log names no destination. Its runs have that of the imported connection, but its events have none.

/** @import {Row} from "./api.js" */
import { query } from "./api.js";
import { here, namedResource } from "./place.js";
import { reader } from "./session.js";
import { all, any, is, isResourceInAnyEnvironment, literal } from "./sql.js";

/**
 * The schema's name is a setting.
 * @param {string} name
 */
export const fivetranTable = (name) => `"${reader().fivetran_schema.replaceAll('"', '""')}".${name}`;

/**
 * Connections with their destinations. One that was moved is where it has not been deleted.
 * @param {string} condition On `connector_id`.
 */
const connections = (condition) =>
  query(`SELECT connector_id, min(destination_id) AS destination_id
    FROM (SELECT *, count(*) OVER (PARTITION BY connector_id) AS places FROM ${fivetranTable("connector")} WHERE ${condition})
    WHERE places = 1 OR _fivetran_deleted IS NOT TRUE GROUP BY 1 HAVING count(*) = 1`);

/**
 * The condition for a destination's events, with those of its connections.
 * @param {string | null} destination
 * @param {string} isWanted Which connections, as a condition on `connector_id`.
 */
export async function isInDestination(destination, isWanted) {
  if (destination === null) return is("destination_id", null);
  const ids = (await connections(isWanted)).filter((row) => row.destination_id === destination).map((row) => literal(row.connector_id));
  const isOfConnection = ids.length > 0 && `resource_type = 'sync' AND resource_id IN (${ids})`;
  // The first release left a webhook's destination in `extra`.
  const isOldWebhook = `source = 'fivetran' AND coalesce(extra ->> 'destination_group_id', extra ->> 'group_id') = ${literal(destination)}`;
  return any(is("destination_id", destination), all("destination_id IS NULL", any(isOfConnection, isOldWebhook)));
}

/**
 * The condition for a resource's events, in every environment.
 * @param {Row} resource
 */
export async function isEventOf(resource) {
  const { resource_type, resource_id, destination_id } = resource;
  if (resource_type !== "sync") return isResourceInAnyEnvironment(resource);
  return all(is("resource_type", resource_type), is("resource_id", resource_id), await isInDestination(destination_id, is("connector_id", resource_id)));
}

/** Adds the destination to an address that came from such an event. */
export async function completeAddress() {
  const { resource_type, resource_id, destination_id } = namedResource();
  if (resource_type !== "sync" || destination_id !== null) return;
  const [connection] = await connections(is("connector_id", resource_id));
  if (connection) history.replaceState(history.state, "", here({ destination: connection.destination_id }));
}
