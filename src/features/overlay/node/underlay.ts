import { listAddresses } from '../../../linux/addresses.ts';
import type { Host } from '../../../linux/host.ts';
import { findLink } from '../../../linux/links.ts';
import { listDefaultRoutes } from '../../../linux/routes.ts';
import { familyOf, withoutPrefix } from '../../../model/ip.ts';
import type { Underlay } from './mtu.ts';

const ETHERNET_MTU = 1500;

/** The link that has the first of the node's addresses to be on one, or else the link of the default route. */
export function findUnderlay(host: Host, addresses: readonly string[]): Underlay {
  const family = familyOf(addresses[0] ?? '::');
  const present = listAddresses(host);
  const holders = addresses.flatMap((wanted) =>
    present.filter(({ address }) => withoutPrefix(address) === wanted),
  );
  // In a routed fabric a node's address is on a link that carries no packets.
  const carrying = ({ index }: { index: number }) => {
    const link = findLink(host, index);
    return link && link.name !== 'lo' && link.kind !== 'dummy' ? [link] : [];
  };
  const link = holders.flatMap(carrying)[0] ?? listDefaultRoutes(host).flatMap(carrying)[0];
  return { family, link: link?.name ?? 'an unknown link', mtu: link?.mtu ?? ETHERNET_MTU };
}
