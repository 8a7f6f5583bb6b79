import * as z from 'zod';
import type { Lease } from './lease.ts';
import type { Link } from './link.ts';
import type { ProbeRequest, Rival } from './probe.ts';
import type { Result } from './result.ts';

export interface PodLink {
  readonly index: number;
  readonly name: string;
  readonly mac?: string;
  readonly mtu: number;
  /** With prefix lengths; link-local addresses left out. */
  readonly addresses: readonly string[];
}

/** A default route of the main table, or one next hop of it. Stored in the journal. */
export const DefaultRoute = z.object({
  family: z.literal([4, 6]),
  index: z.int(),
  gateway: z.string().optional(),
  metric: z.int(),
  source: z.string().optional(),
  mtu: z.int().optional(),
  onlink: z.boolean().optional(),
});
export type DefaultRoute = Readonly<z.infer<typeof DefaultRoute>>;

export const PodRoute = DefaultRoute.omit({ family: true }).extend({
  destination: z.string(),
  scope: z.int().optional(),
  protocol: z.int().optional(),
  advmss: z.int().optional(),
});
/** A route of the main table, or one next hop of it. */
export type PodRoute = Readonly<z.infer<typeof PodRoute>>;

export type RouteEdit = readonly [action: 'remove' | 'prepend' | 'append', route: PodRoute];

export interface AddressChange {
  /** What the link was given before. Only the difference is applied, and what is already so is no error. */
  readonly before: Lease;
  readonly after: Lease;
  /** True on a running Pod, where a new route ranks behind an existing one to the same destination. */
  readonly live: boolean;
}

export interface Carrier {
  /** Why the link can carry nothing. Absent where it can, or is gone. */
  readonly outage?: string;
  /** The Pod's bond that works without this link. */
  readonly bond?: string;
  /** The Pod has set it down, and nothing under it is amiss. */
  readonly setDown?: boolean;
  /** The kernel sets a VLAN down with its parent, and up again without its routes. */
  readonly downWithParent?: true;
  /** The host's links that the answer depends on. */
  readonly hostLinks: readonly string[];
}

export interface RouteTable {
  /** In the order that the kernel prefers them. Link-local routes, and those of routers and daemons, are left out. */
  readonly routes: readonly PodRoute[];
  /** Of all routes. */
  readonly size: number;
  /** False where one of the links is down or gone, and so has lost its routes. */
  readonly whole: boolean;
}

/** Linux reuses a namespace's inode. Since 5.14 it also gives each a cookie, which it does not reuse. */
export const NetnsIdentity = z.object({ inode: z.number(), cookie: z.number().optional() });
export type NetnsIdentity = Readonly<z.infer<typeof NetnsIdentity>>;

/** The inside of a sandbox's network namespace, named by its path. It is held open only for the time of a call. */
export interface PodNetns {
  /** What tells this namespace from a later one at the same path, or undefined if there is none. */
  identify(netns: string): NetnsIdentity | undefined;
  links(netns: string): Promise<readonly PodLink[]>;
  /** Undefined where no link has that name. */
  indexOf(netns: string, name: string): number | undefined;
  /** Addresses that stay, and their routes, lose no packet. */
  configure(netns: string, index: number, change: AddressChange): Promise<void>;
  /** The name of a host link's bridge or bond, null where it has none, and undefined where there is no such link. */
  hostMasterOf(name: string): string | null | undefined;
  /** Leaves the link down. */
  renameLink(netns: string, index: number, name: string): Promise<void>;
  /** Leaves the link up. It does nothing unless `bond` is the index of a bond. */
  joinBond(netns: string, index: number, bond: number): Promise<void>;
  /** Deletes a virtual link. One that is gone already is no error. */
  removeLink(netns: string, index: number): Promise<void>;
  /** Sends gratuitous ARP and neighbour advertisements for those of the addresses that the link has. Best effort. */
  announce(netns: string, index: number, addresses: readonly string[]): Promise<void>;
  /**
   * Asks the wire who else has the addresses, in about 200 ms and within 1 s. A MAC that answers for every address
   * is no rival. A link that is gone, is down or does not use ARP finds none.
   */
  probe(request: ProbeRequest): Promise<readonly Rival[]>;
  carrier(netns: string, link: Link): Carrier;
  /** Whether the gateway's MAC is known. It is then looked for again. Undefined where the link cannot ask. */
  resolveGateway(netns: string, index: number, gateway: string): boolean | undefined;
  /** The main table. `links` are the indexes that `whole` is about. */
  routes(netns: string, links: readonly number[]): Promise<RouteTable>;
  /** Passes over a route that can no longer work, as its source or its gateway's subnet has gone. */
  editRoutes(netns: string, edits: readonly RouteEdit[]): Promise<void>;
  /** In the order that the kernel prefers them. */
  defaultRoutes(netns: string): Promise<readonly DefaultRoute[]>;
  /** Adds it beside any others. One that this call has added before is no error. */
  addDefaultRoute(netns: string, route: DefaultRoute): Promise<void>;
  /** Pass one that was just listed, since a metric of zero matches any. One that has gone since is no error. */
  removeDefaultRoute(netns: string, route: DefaultRoute): Promise<void>;
}

/** Equal for routes over one next hop, whatever their metrics. */
export function hopOf({ family, index, gateway }: DefaultRoute): string {
  return `${family} ${index} ${gateway}`;
}

/** It scans the list, so many routes are looked up in a set of their hops instead. */
export function includesRoute(routes: readonly DefaultRoute[], route: DefaultRoute): boolean {
  return routes.some((other) => hopOf(other) === hopOf(route));
}

/** The kernel reads zero as 1024 in IPv6. */
export function metricOf({ family, metric }: DefaultRoute): number {
  return metric || (family === 6 ? 1024 : 0);
}

/** The record of a link that a plugin made. Its details have each host port in the result, with that port's bridge. */
export function observedLink(
  podNetns: Pick<PodNetns, 'hostMasterOf'>,
  seen?: PodLink,
  result?: Result,
): Link {
  const onHost = (result?.interfaces ?? []).filter(({ name, sandbox }) => !sandbox && /^.{1,15}$/.test(name));
  const ports = onHost.flatMap(({ name }) => {
    const master = podNetns.hostMasterOf(name);
    return master ? [[name, master] as const] : [];
  });
  return {
    index: seen?.index,
    mac: seen?.mac,
    mtu: seen?.mtu,
    addresses: [...(seen?.addresses ?? [])],
    hostInterfaces: [],
    dependsOn: ports.flat(),
    details: { ports: Object.fromEntries(ports) },
  };
}
