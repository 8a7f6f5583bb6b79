import * as z from 'zod';
import { Dns, Route } from '../model/lease.ts';
import { isAtLeast } from '../model/cni-version.ts';
import { familyOf } from '../model/ip.ts';
import { Result } from '../model/result.ts';
import { isObject, type JsonObject, parseOrFault } from '../model/schema.ts';

const Legacy = z.object({
  ip: z.string(),
  gateway: z.string().optional(),
  routes: z.array(Route).default([]),
});
const AnyVersion = Result.partial().extend({
  ip4: Legacy.optional(),
  ip6: Legacy.optional(),
  dns: Dns.optional(),
});

/** Go writes null for an empty list, and some plugins "" for a field that is not set. */
function withoutBlanks(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutBlanks);
  if (!isObject(value)) return value;
  const set = Object.entries(value).filter(
    ([key, inner]) => inner !== null && (inner !== '' || key === 'name'),
  );
  return Object.fromEntries(set.map(([key, inner]) => [key, withoutBlanks(inner)]));
}

/** Reads a result of any version by its shape, since plugins mislabel theirs. */
export function readResult(value: unknown): Result {
  const read = parseOrFault(AnyVersion, withoutBlanks(value), 'PluginFailed', 'result');
  const legacy = [read.ip4, read.ip6].filter((one) => one !== undefined);
  return {
    interfaces: read.interfaces ?? [],
    ips: read.ips ?? legacy.map(({ ip, gateway }) => ({ address: ip, gateway })),
    routes: read.routes ?? legacy.flatMap(({ routes }) => routes),
    dns: read.dns,
  };
}

/** The result as a runtime or plugin of that version expects it. Before 0.3.0 there is one address a family. */
export function writeResult(result: Result, cniVersion: string): JsonObject {
  const newest = isAtLeast(cniVersion, '1.1.0');
  const routes = newest ? result.routes : result.routes.map(({ dst, gw }) => ({ dst, gw }));
  const dns = result.dns ?? {};
  if (!isAtLeast(cniVersion, '0.3.0')) {
    const [ip4, ip6] = [4, 6].map((family) => {
      const ip = result.ips.find(({ address }) => familyOf(address) === family);
      return (
        ip && {
          ip: ip.address,
          gateway: ip.gateway,
          routes: routes.filter(({ dst }) => familyOf(dst) === family),
        }
      );
    });
    return { cniVersion, ip4, ip6, dns };
  }
  const interfaces = newest
    ? result.interfaces
    : result.interfaces.map(({ name, mac, sandbox }) => ({ name, mac, sandbox }));
  const ips = isAtLeast(cniVersion, '1.0.0')
    ? result.ips
    : result.ips.map((ip) => ({ version: String(familyOf(ip.address)), ...ip }));
  return { cniVersion, interfaces, ips, routes, dns };
}
