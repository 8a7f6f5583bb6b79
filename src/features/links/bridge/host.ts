// The bridge itself, which attachments share and none removes. All of it is synchronous, so attachments cannot
// interleave; another process that makes the same bridge shows as EEXIST.
import { addAddress, cidrOf, listAddresses, removeAddress } from '../../../linux/addresses.ts';
import { enableVlanFiltering, filtersVlans } from '../../../linux/bridge-ports.ts';
import type { Host } from '../../../linux/host.ts';
import {
  createLink,
  findLink,
  getLink,
  type KernelLink,
  listLinks,
  missingLink,
  setLink,
} from '../../../linux/links.ts';
import { setSysctl } from '../../../linux/sysctl.ts';
import { Fault, hasCode } from '../../../model/fault.ts';
import { contains, familyOf, formatCidr, parseIp } from '../../../model/ip.ts';
import type { Lease } from '../../../model/lease.ts';
import { quote } from '../../../model/text.ts';
import { type BridgeConfig, isGateway } from './config.ts';
import { bridgeLease, usesVlans } from './settings.ts';

/** Marks a bridge in the kernel, where the attachments that did not make it can see it too. */
const OWN_ALIAS = 'made by Patchbay';
const ETHERNET_MTU = 1500;

export function isOwnBridge(bridge: KernelLink): boolean {
  return bridge.alias === OWN_ALIAS;
}

function createBridge(host: Host, { bridge: name, mtu }: BridgeConfig): KernelLink {
  try {
    createLink(host, { kind: 'bridge', name, mtu });
    setLink(host, getLink(host, name).index, { alias: OWN_ALIAS });
  } catch (error) {
    if (!hasCode(error, 'EEXIST')) throw error;
  }
  return getLink(host, name);
}

/** The bridge, up and as the config needs it. */
export function ensureBridge(host: Host, config: BridgeConfig, mayCreate: boolean): KernelLink {
  const bridge = findLink(host, config.bridge) ?? (mayCreate ? createBridge(host, config) : undefined);
  if (!bridge) throw missingLink(host, 'bridge', config.bridge);
  if (bridge.kind !== 'bridge') {
    const message = `link ${quote(config.bridge)} on this node is not a bridge; set "bridge" to another name`;
    throw new Fault('InvalidNetwork', message, { awaitsLink: config.bridge });
  }
  // On an operator's bridge, filtering would cut off the tagged traffic of its other ports.
  if (usesVlans(config) && isOwnBridge(bridge) && !filtersVlans(bridge)) enableVlanFiltering(host, bridge);
  // A Pod's router advertisement must not give the node a route.
  setSysctl(host, `ipv6/conf/${bridge.name}/accept_ra`, '0');
  if (!bridge.up || (config.promiscMode && !bridge.promiscuous)) {
    setLink(host, bridge.index, { up: true, promiscuous: config.promiscMode || undefined });
  }
  return bridge;
}

/** The MTU that the bridge has apart from this port, which may be what holds it down. */
export function mtuWithout(host: Host, bridge: KernelLink, port: KernelLink): number {
  if (port.master !== bridge.index || port.mtu !== bridge.mtu) return bridge.mtu;
  const others = listLinks(host).filter(
    ({ index, master }) => master === bridge.index && index !== port.index,
  );
  return others.length > 0 ? Math.min(...others.map(({ mtu }) => mtu)) : ETHERNET_MTU;
}

function gatewayAddresses(config: BridgeConfig, lease: Lease): string[] {
  if (!isGateway(config)) return [];
  return bridgeLease(config, lease).ips.flatMap(({ address, gateway = '' }) => {
    const ip = parseIp(gateway);
    return ip ? [formatCidr({ ...ip, prefix: cidrOf(address).prefix })] : [];
  });
}

/** A gateway bridge has one IPv4 address, and IPv6 addresses whose subnets do not overlap. */
function conflicts(present: string, wanted: string): boolean {
  const a = cidrOf(present);
  const b = cidrOf(wanted);
  return a.family === b.family && (a.family === 4 || contains(a, b) || contains(b, a));
}

/** Gives a gateway bridge the lease's gateway addresses, and turns on forwarding for their families. */
export function ensureGateways(host: Host, bridge: KernelLink, config: BridgeConfig, lease: Lease): void {
  const wanted = gatewayAddresses(config, lease);
  if (wanted.length === 0) return;
  const present = listAddresses(host, bridge.index).map(({ address }) => address);
  for (const address of new Set(wanted)) {
    setSysctl(host, familyOf(address) === 4 ? 'ipv4/ip_forward' : 'ipv6/conf/all/forwarding', '1');
    if (present.includes(address)) continue;
    for (const other of present.filter((old) => !wanted.includes(old) && conflicts(old, address))) {
      if (!config.forceAddress) {
        const message = `bridge ${quote(bridge.name)} has ${other}, not the gateway ${address}; use another bridge or set "forceAddress"`;
        throw new Fault('InvalidNetwork', message);
      }
      removeAddress(host, bridge.index, other);
    }
    // A bridge whose MAC was never set takes its lowest port's, so the gateway's would change as Pods come and go.
    // Pin it before adding the address: after a crash, a present address is taken to mean that both were done.
    setLink(host, bridge.index, { mac: getLink(host, bridge.index).mac });
    addAddress(host, bridge.index, address);
  }
}
