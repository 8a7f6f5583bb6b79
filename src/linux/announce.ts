// Tells neighbours which MAC an address has now.
import { cidrOf, listAddresses } from './addresses.ts';
import { findLink } from './links.ts';
import type { Namespace } from './namespace.ts';
import { announcementFrame } from './neighbour-frames.ts';
import { PacketSocket } from './packet-socket.ts';

/** Those of the addresses that the link has. A Pod may have given one to another link or a guest, as KubeVirt does. */
export function stillOnLink(namespace: Namespace, index: number, addresses: readonly string[]): string[] {
  const present = listAddresses(namespace, index).map(({ address }) => address);
  return addresses.filter((address) => present.includes(address));
}

/** Gratuitous ARP and neighbour advertisements, for those of the addresses that are on the link. */
export function announcements(namespace: Namespace, index: number, addresses: readonly string[]): Buffer[] {
  const link = addresses.length > 0 ? findLink(namespace, index) : undefined;
  if (!link?.up || !link.usesArp || link.mac === undefined) return [];
  const { mac } = link;
  return stillOnLink(namespace, index, addresses).map((address) => announcementFrame(cidrOf(address), mac));
}

/** The addresses have prefix lengths. A lost packet is no error. */
export function announce(namespace: Namespace, index: number, addresses: readonly string[]): void {
  const frames = announcements(namespace, index, addresses);
  if (frames.length === 0) return;
  using socket = new PacketSocket(namespace, index);
  for (const frame of frames) socket.send(frame);
}
