// Pure decisions about a port that exists.
import { isDeepStrictEqual } from 'node:util';
import type { Lease, Route } from '../../../model/lease.ts';
import { Fault, fieldFault } from '../../../model/fault.ts';
import { formatCidr, parseCidr, parseIp } from '../../../model/ip.ts';
import type { JsonObject } from '../../../model/schema.ts';
import type { Device, PortRequest, Readiness } from '../neutron-port.ts';
import type { Agent, Network, Port, Subnet } from '../openstack/api.ts';

/** Reported by deploy/neutron/patchbay_sriov_agent.py. */
const FIX_MARK = 'patchbay_sees_pod_vfs';
const FIX_REMEDY = "run that agent through Patchbay's deploy/neutron/patchbay_sriov_agent.py";
const SCOPE_LINK = 253;

export function isBound(port: Port): boolean {
  return !['unbound', 'binding_failed', undefined].includes(port['binding:vif_type']);
}

/** In Neutron's spelling, for the profile and the Node's annotation. */
export function pciInfo(device: Device): JsonObject {
  return {
    pci_slot: device.pciSlot,
    pci_vendor_info: device.pciVendorInfo,
    physical_network: device.physicalNetwork ?? null,
  };
}

/**
 * The update that binds the port to this host and VF, if one is needed. Neutron replaces the whole profile, so keys
 * that others set are sent back. Any update also makes Neutron retry a failed binding.
 */
export function bindingUpdate(port: Port, host: string, device: Device | undefined): JsonObject | undefined {
  const current = port['binding:profile'] ?? {};
  const capabilities: unknown[] = Array.isArray(current['capabilities']) ? current['capabilities'] : [];
  const profile = {
    ...current,
    ...(device && pciInfo(device)),
    ...(device?.switchdev && { capabilities: [...new Set([...capabilities, 'switchdev'])] }),
  };
  const upToDate = isBound(port) && port['binding:host_id'] === host && isDeepStrictEqual(profile, current);
  return upToDate ? undefined : { 'binding:host_id': host, 'binding:profile': profile };
}

/** Only its binding tells whether a switchdev port is filtered. The agent refuses groups on any other port. */
export function requireFiltering({ switchdev, securityGroups }: PortRequest, port: Port): void {
  if (!switchdev || !securityGroups?.length || !isBound(port)) return;
  const { port_filter, ovs_hybrid_plug } = port['binding:vif_details'] ?? {};
  // The hybrid firewall filters on a Linux bridge before the port, and a representor has none.
  if (port_filter && !ovs_hybrid_plug) return;
  const cause = port_filter
    ? 'its iptables_hybrid firewall does not see a representor'
    : 'it filters nothing there';
  throw fieldFault(
    'InvalidNetwork',
    ['ipam', 'securityGroups'],
    `Neutron would not enforce them on ${port['binding:host_id']}, since ${cause}; remove the key, or use the openvswitch firewall or OVN`,
  );
}

/** A default route is left out: only the Pod's `default-route` may take that from the primary network. */
function routesOf({ host_routes }: Subnet): Route[] {
  return host_routes
    .filter(({ destination }) => !destination.endsWith('/0'))
    .map(({ destination: dst, nexthop }) =>
      parseIp(nexthop)?.value === 0n ? { dst, scope: SCOPE_LINK } : { dst, gw: nexthop },
    );
}

/** Under Open vSwitch the binding names no VLAN, because Neutron's own agent tags the representor. */
export function leaseOf(port: Port, network: Network | undefined, subnets: readonly Subnet[]): Lease {
  const ips = port.fixed_ips.map(({ ip_address, subnet_id }) => {
    const subnet = subnets.find(({ id }) => id === subnet_id);
    const ip = parseIp(ip_address);
    const range = parseCidr(subnet?.cidr ?? '');
    if (!ip || !range) throw new Fault('UnknownSubnet', `Neutron does not show the subnet of ${ip_address}`);
    return { address: formatCidr({ ...ip, prefix: range.prefix }), gateway: subnet?.gateway_ip ?? undefined };
  });
  const used = subnets.filter(({ id }) => port.fixed_ips.some(({ subnet_id }) => subnet_id === id));
  const nameservers = [...new Set(used.flatMap((subnet) => subnet.dns_nameservers))];
  return {
    portId: port.id,
    mac: port.mac_address,
    vlan: port['binding:vif_details']?.vlan,
    mtu: network?.mtu,
    ips,
    routes: used.flatMap(routesOf),
    dns: nameservers.length > 0 ? { nameservers } : undefined,
  };
}

export interface Observation {
  readonly port: Port;
  readonly host: string;
  readonly physicalNetwork: string | undefined;
  readonly device: Device | undefined;
  /** The host's SR-IOV agent, where Neutron shows one. */
  readonly agent: Agent | undefined;
}

function whyDown({ port, host, device, agent }: Observation): Readiness {
  const down = `Neutron port ${port.id} is ${port.status}`;
  if (!port.admin_state_up)
    return { reason: 'AdminDown', message: `${down} because it is disabled in Neutron` };
  const itsAgent = `Neutron's SR-IOV agent on ${host}`;
  const sriov = port['binding:vif_type'] === 'hw_veb';
  if (sriov && agent?.alive === false)
    return { reason: 'AgentDown', message: `${down}, and ${itsAgent} is not alive` };
  const cannotSeeVf = sriov && device?.kernel && port.status === 'DOWN' && !agent?.configurations[FIX_MARK];
  if (cannotSeeVf) {
    const cause = agent ? `because ${itsAgent}` : 'and stays so under the stock SR-IOV agent, which';
    return {
      reason: 'AgentCannotSeeVf',
      message: `${down} ${cause} cannot see a kernel VF inside a Pod; ${FIX_REMEDY}`,
    };
  }
  return { reason: 'AwaitingNeutron', message: `${down} until Neutron's agent on ${host} reports its VF` };
}

/** Traffic does not depend on what Neutron's agent sees, so a working Pod stays ready while that agent is down or late. */
export function isUsable({ reason }: Readiness, before = false): boolean {
  if (reason === 'Active' || reason === 'AgentCannotSeeVf') return true;
  return before && (reason === 'AgentDown' || reason === 'AwaitingNeutron');
}

export function readinessOf(observation: Observation): Readiness {
  const { port, host, device, physicalNetwork } = observation;
  if (!isBound(port)) {
    const mapping = physicalNetwork ? ` and maps ${physicalNetwork}` : '';
    return {
      reason: 'BindingFailed',
      message:
        `Neutron port ${port.id} is ${port['binding:vif_type'] ?? 'unbound'} on host ${host}; check that Neutron's ` +
        `SR-IOV agent (for switchdev, its Open vSwitch or OVN agent) is alive under that host name${mapping}`,
    };
  }
  if (!device)
    return { reason: 'AwaitingDevice', message: `Neutron port ${port.id} waits for the node's VF` };
  if (port.status === 'ACTIVE') return { reason: 'Active', message: `Neutron port ${port.id} is ACTIVE` };
  return whyDown(observation);
}
