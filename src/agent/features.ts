import { addressesCapability } from './addresses.ts';
import type { AgentContext, Capability } from './capability.ts';
import { linksCapability } from './links.ts';
import { neutronCapability } from './neutron.ts';
import { overlayCapability } from './overlay.ts';
import { ovsCapability } from './ovs.ts';
import { sriovCapability } from './sriov.ts';
import { systemNetworkCapability } from './system-network.ts';

export async function loadNodeHalves(context: AgentContext): Promise<Capability[]> {
  const overlay = overlayCapability(context);
  const independent = [
    linksCapability,
    addressesCapability,
    sriovCapability,
    ovsCapability,
    neutronCapability,
  ];
  return [
    ...independent.map((open) => open(context)),
    overlay,
    systemNetworkCapability(context, overlay.ports),
  ];
}
