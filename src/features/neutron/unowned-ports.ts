// Ports with this cluster's `device_owner` that no NeutronPort owns, and that may be another cluster's. The controller
// reports them in an Event of the PatchbayConfig, which `doctor` reads.
export const UNOWNED = 'UnownedNeutronPorts';
export const NONE_UNOWNED = 'NeutronPortsOwned';

/** The Event is repeated this often, since the API server drops one after an hour. */
export const REPEAT_MS = 20 * 60_000;

const NAMED_PORTS = 10;

export function unownedMessage(ids: readonly string[], owner: string): string {
  const more = ids.length > NAMED_PORTS ? ` and ${ids.length - NAMED_PORTS} more` : '';
  return (
    `no NeutronPort owns ${ids.slice(0, NAMED_PORTS).join(', ')}${more}, with the device_owner ${owner}. ` +
    'If no copy of this cluster runs, and it is not one itself, remove them with "openstack port delete"'
  );
}
