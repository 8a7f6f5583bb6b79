// Decides which routes to add and remove, and how they rank. Pure.
import type { Lease, Route } from '../model/lease.ts';
import type { AddressChange } from '../model/pod-netns.ts';
import { familyOf, formatCidr, formatIp, networkOf, parseIp } from '../model/ip.ts';
import { cidrOf } from './addresses.ts';
import { type KernelRoute, MAIN_TABLE, RTPROT_KERNEL } from './routes.ts';

const IPV6_DEFAULT_METRIC = 1024;
const HIGHEST_METRIC = 0xffffffff;
const RT_SCOPE_LINK = 253;

export interface RoutePlan {
  readonly add: readonly { readonly route: KernelRoute; readonly place: 'first' | 'last' }[];
  readonly remove: readonly KernelRoute[];
}

function gatewayOf(route: Route, lease: Lease): string | undefined {
  const inherited = lease.ips.find(({ gateway }) => gateway && familyOf(gateway) === familyOf(route.dst));
  const text = route.gw || ((route.scope ?? 0) >= RT_SCOPE_LINK ? undefined : inherited?.gateway);
  const ip = text === undefined ? undefined : parseIp(text);
  if (!ip) return text;
  return ip.value === 0n ? undefined : formatIp(ip);
}

/** A lease's routes as the kernel would list them. */
function routesOf(lease: Lease, index: number): KernelRoute[] {
  return lease.routes.map((route) => ({
    destination: formatCidr(networkOf(cidrOf(route.dst))),
    index,
    gateway: gatewayOf(route, lease),
    metric: route.priority || (familyOf(route.dst) === 6 ? IPV6_DEFAULT_METRIC : 0),
    table: route.table || MAIN_TABLE,
    scope: route.scope,
    mtu: route.mtu || undefined,
    advmss: route.advmss || undefined,
  }));
}

function sameDestination(a: KernelRoute, b: KernelRoute): boolean {
  return a.destination === b.destination && a.table === b.table;
}

export function samePath(a: KernelRoute, b: KernelRoute): boolean {
  return sameDestination(a, b) && a.index === b.index && a.gateway === b.gateway;
}

function sameOptions(a: KernelRoute, b: KernelRoute): boolean {
  return samePath(a, b) && a.mtu === b.mtu && a.advmss === b.advmss;
}

function without(routes: readonly KernelRoute[], others: readonly KernelRoute[]): KernelRoute[] {
  return routes.filter(
    (a) => !others.some((b) => sameOptions(a, b) && a.metric === b.metric && a.scope === b.scope),
  );
}

/** The kernel's copy of a route, whose metric is higher than asked if it was ranked behind another. */
function installed(route: KernelRoute, present: readonly KernelRoute[]): KernelRoute | undefined {
  return present.find(
    (other) => other.protocol !== RTPROT_KERNEL && sameOptions(route, other) && other.metric >= route.metric,
  );
}

function rankedBehind(route: KernelRoute, competing: readonly KernelRoute[]): KernelRoute {
  const metric = Math.max(route.metric, ...competing.map((other) => other.metric + 1));
  return { ...route, metric: Math.min(metric, HIGHEST_METRIC) };
}

/**
 * At Pod start a route goes in as the reference plugins put it: ahead of its equals in IPv4, sharing their traffic
 * in IPv6. On a running Pod it gets a metric behind all other links' routes to its destination, unless it replaces
 * one of this link's, whose rank it takes.
 */
export function planRoutes(index: number, change: AddressChange, present: readonly KernelRoute[]): RoutePlan {
  const before = routesOf(change.before, index);
  const after = routesOf(change.after, index);
  const stale = without(before, after).flatMap((asked) => {
    const actual = installed(asked, present);
    return actual ? [{ asked, actual }] : [];
  });
  const remove = stale.map(({ actual }) => actual);
  const staying = present.filter((route) => !remove.includes(route));
  const add = without(after, before).flatMap((route): RoutePlan['add'] => {
    if (!change.live) return [{ route, place: 'first' }];
    if (installed(route, staying)) return [];
    const replaced = stale.find(
      ({ asked }) => sameDestination(asked, route) && asked.metric === route.metric,
    );
    if (replaced) {
      const { actual } = replaced;
      const preferred = present.find(
        (other) => sameDestination(other, route) && other.metric === actual.metric,
      );
      return [{ route: { ...route, metric: actual.metric }, place: preferred === actual ? 'first' : 'last' }];
    }
    const competing = staying.filter((other) => other.index !== index && sameDestination(other, route));
    return [{ route: rankedBehind(route, competing), place: 'last' }];
  });
  return { add, remove };
}
