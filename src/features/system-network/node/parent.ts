// Whether a network fits a node: its parent link, and room for its range. Changes nothing.
import { join } from 'node:path';
import { cidrOf, listAddresses } from '../../../linux/addresses.ts';
import type { Host } from '../../../linux/host.ts';
import { findLink, type KernelLink, listLinks, missingLink } from '../../../linux/links.ts';
import { listRoutes, MAIN_TABLE } from '../../../linux/routes.ts';
import { entries } from '../../../linux/sysfs.ts';
import { Fault } from '../../../model/fault.ts';
import { contains, parseIp } from '../../../model/ip.ts';
import { quote } from '../../../model/text.ts';
import type { Parent } from '../system-network.ts';
import { isOwnVlanLink, networkOfLink } from './naming.ts';

function linksOfDevice(address: string): string[] {
  const folder = join('/sys/bus/pci/devices', address);
  // A virtio card keeps its link one level down.
  const holders = ['', ...entries(folder).filter((entry) => entry.startsWith('virtio'))];
  return holders.flatMap((holder) => entries(join(folder, holder, 'net')));
}

function matching(host: Host, { name, macPrefix, pciAddress, subnet }: Parent): KernelLink[] {
  const named = name === undefined ? listLinks(host) : [findLink(host, name) ?? []].flat();
  const onDevice = pciAddress === undefined ? undefined : linksOfDevice(pciAddress);
  const inSubnet =
    subnet === undefined
      ? undefined
      : listAddresses(host).filter(({ address }) => contains(cidrOf(subnet), cidrOf(address)));
  return named.filter(
    (link) =>
      networkOfLink(link) === undefined &&
      !isOwnVlanLink(link) &&
      (macPrefix === undefined || link.mac?.startsWith(macPrefix)) &&
      (onDevice?.includes(link.name) ?? true) &&
      (inSubnet?.some(({ index }) => index === link.index) ?? true),
  );
}

/** A bond's members and a card's VLAN links have the MAC of the link that is meant. */
function withoutRelatives(links: readonly KernelLink[]): KernelLink[] {
  const among = (index: number | undefined): boolean => links.some((link) => link.index === index);
  return links.filter(
    ({ kind, master, parent }) =>
      !among(master) && !((kind === 'vlan' || kind === 'ipvlan') && among(parent)),
  );
}

function described(parent: Parent): string {
  return Object.entries(parent)
    .flatMap(([field, value]) => (value === undefined ? [] : `${field} ${quote(value)}`))
    .join(' and ');
}

/** A parent that is in use stays the choice when another link comes to match as well. */
export function findParent(host: Host, parent: Parent, inUse?: number): KernelLink {
  const matches = withoutRelatives(matching(host, parent));
  const chosen = matches.length === 1 ? matches[0] : matches.find(({ index }) => index === inUse);
  if (!chosen && matches.length > 1) {
    const names = matches.map(({ name }) => name).join(', ');
    throw new Fault(
      'ParentAmbiguous',
      `${described(parent)} matches ${names}; narrow spec.parent to one link`,
    );
  }
  if (!chosen) {
    const absent = parent.name !== undefined && !findLink(host, parent.name) ? parent.name : undefined;
    const message = absent
      ? missingLink(host, 'parent link', absent).message
      : `no link of this node has ${described(parent)}`;
    throw new Fault(
      'ParentNotFound',
      `${message}; correct spec.parent, or leave the node out with spec.nodeSelector`,
    );
  }
  if (!chosen.usesArp)
    throw new Fault('ParentUnusable', `parent link ${chosen.name} is not Ethernet; choose another`);
  return chosen;
}

/** Refuses a subnet whose route would take traffic from the node's own networks. `own` is the network's link. */
export function requireNoOverlap(host: Host, subnet: string, own: number | undefined): void {
  const range = cidrOf(subnet);
  const overlaps = (prefix: string): boolean =>
    contains(range, cidrOf(prefix)) || contains(cidrOf(prefix), range);
  const refuse = (what: string, index: number): never => {
    const where = findLink(host, index)?.name ?? 'the node';
    throw new Fault(
      'RangeOverlaps',
      `the range ${subnet} overlaps ${what} on ${where}; choose another range`,
    );
  };
  for (const { index, address } of listAddresses(host)) {
    if (index !== own && overlaps(address)) refuse(`the node's network ${address}`, index);
  }
  for (const { index, table, destination, gateway = '' } of listRoutes(host)) {
    if (index === own || table !== MAIN_TABLE) continue;
    // A VPN's two halves of the address space stand for a default route.
    if (cidrOf(destination).prefix > 1 && overlaps(destination)) refuse(`the route to ${destination}`, index);
    const router = parseIp(gateway);
    if (router && contains(range, router)) refuse(`the node's gateway ${gateway}`, index);
  }
}
