import * as z from 'zod';
import { Dns, type Lease, Route } from './lease.ts';
import type { Link } from './link.ts';

/** A CNI result in the shape of version 1.1.0, without its version. Stored in the journal. */
export const Result = z.object({
  interfaces: z.array(
    z.looseObject({
      name: z.string(),
      mac: z.string().optional(),
      mtu: z.int().optional(),
      sandbox: z.string().optional(),
    }),
  ),
  ips: z.array(
    z.object({ address: z.string(), gateway: z.string().optional(), interface: z.int().optional() }),
  ),
  routes: z.array(Route),
  dns: Dns.optional(),
});
export type Result = Readonly<z.infer<typeof Result>>;

export const EMPTY_RESULT: Result = { interfaces: [], ips: [], routes: [] };

/** What an IPAM plugin would answer. */
export function leaseResult({ ips, routes, dns }: Lease): Result {
  return { interfaces: [], ips: ips.map(({ address, gateway }) => ({ address, gateway })), routes, dns };
}

/** What a plugin that made this link would answer. */
export function linkResult(name: string, netns: string, link: Link, lease: Lease): Result {
  const own = { name, mac: link.mac, mtu: link.mtu, sandbox: netns };
  const addressed = leaseResult(lease);
  return {
    ...addressed,
    interfaces: [...link.hostInterfaces, own],
    ips: addressed.ips.map((ip) => ({ ...ip, interface: link.hostInterfaces.length })),
  };
}
