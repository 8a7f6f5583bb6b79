import { hasCode } from '../model/fault.ts';
import type { AddressChange } from '../model/pod-netns.ts';
import { familyOf, withoutPrefix } from '../model/ip.ts';
import { addAddress, removeAddress } from './addresses.ts';
import { getLink } from './links.ts';
import type { Namespace } from './namespace.ts';
import { planRoutes, samePath } from './route-plan.ts';
import { addRoute, type KernelRoute, listRoutes, removeRoute, RTPROT_KERNEL } from './routes.ts';
import { setSysctl } from './sysctl.ts';

const RTPROT_RA = 9;

function enableIpv6(namespace: Namespace, name: string): void {
  setSysctl(namespace, 'ipv6/conf/lo/disable_ipv6', '0');
  setSysctl(namespace, `ipv6/conf/${name}/disable_ipv6`, '0');
  setSysctl(namespace, `ipv6/conf/${name}/keep_addr_on_down`, '1');
}

/** Puts back the link's routes that went with an address, where they can still work. */
function restoreRoutes(
  namespace: Namespace,
  routes: readonly KernelRoute[],
  removed: readonly string[],
): void {
  const present = listRoutes(namespace);
  for (const route of routes) {
    if (route.protocol === RTPROT_KERNEL || route.protocol === RTPROT_RA) continue;
    if (present.some((other) => samePath(route, other) && other.metric === route.metric)) continue;
    const orphaned = removed.some((address) => withoutPrefix(address) === route.source);
    try {
      addRoute(namespace, orphaned ? { ...route, source: undefined } : route);
    } catch (error) {
      if (!hasCode(error, 'ENETUNREACH', 'EHOSTUNREACH', 'ENETDOWN', 'EINVAL')) throw error;
    }
  }
}

/** Applies the difference between two leases to a link. What is new goes in before what is old goes out. */
export function configureLink(namespace: Namespace, index: number, change: AddressChange): void {
  const before = change.before.ips.map(({ address }) => address);
  const after = change.after.ips.map(({ address }) => address);
  const added = after.filter((address) => !before.includes(address));
  const removed = before.filter((address) => !after.includes(address));
  const { name } = getLink(namespace, index);
  const routed = change.before.routes.length > 0 || (change.live && change.after.routes.length > 0);
  const present = routed || removed.length > 0 ? listRoutes(namespace) : [];
  const plan = planRoutes(index, change, present);

  if (added.some((address) => familyOf(address) === 6)) enableIpv6(namespace, name);
  if (removed.length > 0) setSysctl(namespace, `ipv4/conf/${name}/promote_secondaries`, '1');
  // A link holds an IPv6 address under one prefix length only.
  const resized = removed.filter(
    (old) => familyOf(old) === 6 && added.some((next) => withoutPrefix(next) === withoutPrefix(old)),
  );
  for (const address of resized) removeAddress(namespace, index, address);
  for (const address of added) addAddress(namespace, index, address);

  // The kernel cannot tell two routes of one path apart when it adds or removes one.
  const blocking = plan.remove.filter((old) => plan.add.some(({ route }) => samePath(old, route)));
  for (const route of blocking) removeRoute(namespace, route);
  for (const { route, place } of plan.add) addRoute(namespace, route, place);
  for (const route of plan.remove) if (!blocking.includes(route)) removeRoute(namespace, route);

  if (removed.length === 0) return;
  const staying = listRoutes(namespace).filter((route) => route.index === index);
  for (const address of removed) if (!resized.includes(address)) removeAddress(namespace, index, address);
  restoreRoutes(namespace, staying, removed);
}
