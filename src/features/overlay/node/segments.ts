// The inside of the overlay's namespace: for each segment a bridge, with a VXLAN link and one veth for each port.
import { attribute } from '../../../linux/codec.ts';
import {
  createLink,
  deleteLink,
  findLink,
  getLink,
  type KernelLink,
  listLinks,
  setLink,
} from '../../../linux/links.ts';
import type { Namespace } from '../../../linux/namespace.ts';
import { setSysctl } from '../../../linux/sysctl.ts';
import { createVxlan, MAX_LEARNED } from '../../../linux/vxlan.ts';
import { type Segment, segmentOf } from './naming.ts';

const IFLA_BR = { MCAST_SNOOPING: 23, FDB_MAX_LEARNED: 49 } as const;

/**
 * A bridge hands broadcasts to its own namespace, where a Pod's packet could reach another segment's VXLAN socket.
 * Those sockets are IPv6 only, so it is enough that no link but the tunnel takes IPv6.
 */
export function seal(inner: Namespace): void {
  setSysctl(inner, 'ipv6/conf/default/disable_ipv6', '1');
  // br_netfilter would inspect every frame, for a firewall that this namespace does not have.
  for (const table of ['iptables', 'ip6tables', 'arptables'])
    setSysctl(inner, `bridge/bridge-nf-call-${table}`, '0');
}

/** A port's alias names its segment, so the ports alone say what the node needs, whoever plugged them in. */
export function listPorts(inner: Namespace): (KernelLink & { readonly alias: string })[] {
  return listLinks(inner).flatMap((link) =>
    link.kind === 'veth' && link.alias ? [{ ...link, alias: link.alias }] : [],
  );
}

export async function removeSegmentsExcept(inner: Namespace, kept: readonly Segment[]): Promise<void> {
  const names = new Set(kept.flatMap(({ bridge, vxlan }) => [bridge, vxlan]));
  for (const { kind, name, index } of listLinks(inner)) {
    if ((kind === 'bridge' || kind === 'vxlan') && !names.has(name)) await deleteLink(inner, index);
  }
}

function join(inner: Namespace, link: KernelLink, master: number, mtu = link.mtu): void {
  if (!link.up || link.master !== master || link.mtu !== mtu)
    setLink(inner, link.index, { up: true, master, mtu });
}

/** Makes or mends the segment's links, and puts its ports on the bridge. What is in order is not touched. */
export function ensureSegment(
  inner: Namespace,
  segment: Segment,
  ports: readonly KernelLink[],
  mtu: number,
): void {
  const { name, vni, port } = segment;
  if (!findLink(inner, segment.bridge)) {
    // Snooping would starve listeners on other nodes as soon as any Pod sent a query.
    const data = [
      attribute.boolean(IFLA_BR.MCAST_SNOOPING, false),
      attribute.u32(IFLA_BR.FDB_MAX_LEARNED, MAX_LEARNED),
    ];
    createLink(inner, { kind: 'bridge', name: segment.bridge, data });
  }
  const bridge = getLink(inner, segment.bridge);
  if (!bridge.up || bridge.alias !== name) setLink(inner, bridge.index, { up: true, alias: name });
  if (!findLink(inner, segment.vxlan)) createVxlan(inner, { name: segment.vxlan, vni, port, mtu });
  join(inner, getLink(inner, segment.vxlan), bridge.index, mtu);
  for (const each of ports) if (each.alias === name) join(inner, each, bridge.index);
}

/** What keeps a port from the tunnel, if anything does. */
export function portProblem(
  inner: Namespace,
  port: KernelLink,
  overlay: string,
  tunnel: string,
): string | undefined {
  const segment = segmentOf(overlay);
  const [bridge, vxlan] = [findLink(inner, segment.bridge), findLink(inner, segment.vxlan)];
  if (!bridge?.up) return "its overlay's bridge is down or gone";
  if (!port.up || port.master !== bridge.index || port.alias !== segment.name)
    return "it is off its overlay's bridge";
  if (!vxlan?.up || vxlan.master !== bridge.index) return "its overlay's VXLAN link is down or gone";
  return findLink(inner, tunnel)?.up ? undefined : 'the WireGuard link is down or gone';
}
