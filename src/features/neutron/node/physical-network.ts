import { parsePciAddress, type VirtualFunction } from '../../../linux/pci.ts';
import { Fault } from '../../../model/fault.ts';
import { quote } from '../../../model/text.ts';
import type { PhysicalNetwork } from '../settings.ts';

type Uplink = Pick<VirtualFunction, 'pfAddress' | 'pfName'>;

/** A VLAN ID has meaning only on its physical network, so every candidate VF must be mapped to that network. */
export function requireOnPhysicalNetwork(
  name: string,
  mappings: readonly PhysicalNetwork[],
  { resource, vfs }: { resource: string | undefined; vfs: readonly Uplink[] },
): void {
  const mapped = mappings.filter((mapping) => mapping.name === name);
  if (mapped.some(({ resources }) => resource !== undefined && resources?.includes(resource))) return;
  const pfs = mapped.flatMap((mapping) => mapping.pfs ?? []);
  const stray = vfs.find(
    ({ pfAddress, pfName }) => !pfs.some((pf) => pf === pfName || parsePciAddress(pf) === pfAddress),
  );
  if (!stray) return;
  const source = `PF ${stray.pfName ?? stray.pfAddress}${resource ? ` (resource ${quote(resource)})` : ''}`;
  throw new Fault(
    'UnmappedPhysicalNetwork',
    `the port is on physical network ${quote(name)}, and neutron.physicalNetworks in PatchbayConfig does not map that to ${source}`,
  );
}
