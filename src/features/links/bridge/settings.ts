// The VLANs, addresses and link settings that a job on a bridge asks for. Pure.
import { cidrOf } from '../../../linux/addresses.ts';
import type { Membership, PortVlans } from '../../../linux/bridge-ports.ts';
import { defaultDestination } from '../../../linux/routes.ts';
import type { LinkJob } from '../../../model/driver.ts';
import { familyOf, formatIp, networkOf } from '../../../model/ip.ts';
import type { Lease } from '../../../model/lease.ts';
import { hasBareRequest } from '../../../model/network.ts';
import { type BridgeConfig, bridgeConfig, isGateway } from './config.ts';

/** The config, with what the lease and the selection dictate. */
export function bridgeSettings({
  attachment,
  plugin,
  lease,
  mac,
}: LinkJob): BridgeConfig & { readonly mac?: string } {
  const config = bridgeConfig.read(plugin);
  const wanted = mac ?? config.runtimeConfig?.mac ?? config.args?.cni?.mac;
  // Otherwise a Pod could give the node an address and a route of its own choosing.
  const noGateway = hasBareRequest(attachment) && { isGateway: false, isDefaultGateway: false };
  return {
    ...config,
    ...noGateway,
    mac: wanted,
    mtu: lease.mtu ?? config.mtu,
    vlan: lease.vlan ?? config.vlan,
  };
}

export function usesVlans({ vlan, vlanTrunk }: BridgeConfig): boolean {
  return vlan !== 0 || vlanTrunk.length > 0;
}

/** `initial` is what the bridge gives a new port. */
export function wantedVlans(config: BridgeConfig, initial: PortVlans): PortVlans {
  if (!usesVlans(config)) return initial;
  const vlans = new Map<number, Membership>();
  if (config.preserveDefaultVlan) {
    for (const id of initial.keys()) vlans.set(id, 'untagged');
  }
  for (const { id, minID = 1, maxID = 0 } of config.vlanTrunk) {
    if (id !== undefined) vlans.set(id, 'tagged');
    for (let member = minID; member <= maxID; member++) vlans.set(member, 'tagged');
  }
  return vlans.set(config.vlan || 1, 'native');
}

/** A gateway bridge is each subnet's first address unless the lease names a gateway. */
export function bridgeLease(config: BridgeConfig, lease: Lease): Lease {
  const dns = config.dns && Object.keys(config.dns).length > 0 ? config.dns : lease.dns;
  if (!isGateway(config)) return { ...lease, dns };
  const ips = lease.ips.map((ip) => {
    const network = networkOf(cidrOf(ip.address));
    return { ...ip, gateway: ip.gateway ?? formatIp({ ...network, value: network.value + 1n }) };
  });
  const routes = [...lease.routes];
  for (const { address, gateway } of config.isDefaultGateway ? ips : []) {
    const dst = defaultDestination(familyOf(address));
    if (!routes.some((route) => route.dst === dst && route.gw)) routes.push({ dst, gw: gateway });
  }
  return { ...lease, ips, routes, dns };
}
