// A host-local block, read by the reference plugin's rules.
import * as z from 'zod';
import { Fault, fieldFault, type FieldPath } from '../../model/fault.ts';
import type { Route } from '../../model/lease.ts';
import {
  bitsOf,
  type Cidr,
  contains,
  formatCidr,
  formatIp,
  type Ip,
  lastOf,
  networkOf,
} from '../../model/ip.ts';
import { memoized } from '../../model/memo.ts';
import type { JsonObject } from '../../model/schema.ts';
import { badField, CidrField, IpField, optional, parseBlock, RoutesField, sameIp } from '../fields.ts';
import { type Interval, within } from '../intervals.ts';

export interface Range extends Interval {
  readonly subnet: Cidr;
  readonly gateway: Ip;
}

/** Ranges of one family that together give one address. */
export type RangeSet = readonly Range[];

export interface HostLocalConfig {
  readonly sets: readonly RangeSet[];
  readonly routes: Route[];
  readonly resolvConf: string | undefined;
}

const RangeFields = z.object({
  subnet: CidrField,
  rangeStart: optional(IpField),
  rangeEnd: optional(IpField),
  gateway: optional(IpField),
});
const Block = RangeFields.extend({
  subnet: optional(CidrField),
  ranges: optional(z.array(z.array(RangeFields).min(1))),
  routes: RoutesField,
  dataDir: optional(z.string()),
  resolvConf: optional(z.string()),
});
export const HOST_LOCAL_KEYS = Object.keys(Block.shape);

/** Go reads JSON keys in any case, so another spelling of one of these means something to the real plugin. */
export function hasOddSpelling(value: unknown): boolean {
  if (typeof value !== 'object' || value === null) return false;
  const odd = (key: string): boolean =>
    HOST_LOCAL_KEYS.some((field) => field !== key && field.toLowerCase() === key.toLowerCase());
  return Object.entries(value).some(([key, inner]) => odd(key) || hasOddSpelling(inner));
}

function rangeFrom(fields: z.infer<typeof RangeFields>, at: FieldPath): Range {
  const { subnet, rangeStart, rangeEnd } = fields;
  const text = formatCidr(subnet);
  if (subnet.prefix > bitsOf(subnet.family) - 2)
    throw badField([...at, 'subnet'], `${text} is too small to give addresses from`);
  if (!sameIp(subnet, networkOf(subnet)))
    throw badField([...at, 'subnet'], `${text} has host bits set; write ${formatCidr(networkOf(subnet))}`);
  for (const [key, ip] of Object.entries({ rangeStart, rangeEnd })) {
    if (ip && !contains(subnet, ip)) throw badField([...at, key], `${formatIp(ip)} is not in ${text}`);
  }
  const first = rangeStart?.value ?? subnet.value + 1n;
  const last = rangeEnd?.value ?? lastOf(subnet).value - (subnet.family === 4 ? 1n : 0n);
  if (last < first) throw badField([...at, 'rangeEnd'], 'the range ends before it starts');
  const gateway = fields.gateway ?? { family: subnet.family, value: subnet.value + 1n };
  return { subnet, first, last, gateway };
}

export function describeSet(set: RangeSet): string {
  return set
    .map(({ subnet, first, last }) => [first, last].map((value) => formatIp({ ...subnet, value })).join('-'))
    .join(', ');
}

export function rangeOf(set: RangeSet, ip: Ip): Range | undefined {
  return set.find((range) => range.subnet.family === ip.family && within(range, ip.value));
}

export const parseHostLocal = memoized((ipam: JsonObject): HostLocalConfig => {
  const { subnet, ranges = [], routes = [], resolvConf, ...bounds } = parseBlock(Block, ipam);
  const sets = ranges.map((set, index) => {
    if (new Set(set.map((range) => range.subnet.family)).size > 1)
      throw badField(['ipam', 'ranges', index], 'it mixes IPv4 and IPv6; give each family a list of its own');
    return set.map((range, at) => rangeFrom(range, ['ipam', 'ranges', index, at]));
  });
  if (subnet) sets.unshift([rangeFrom({ ...bounds, subnet }, ['ipam'])]);
  if (sets.length === 0)
    throw new Fault('InvalidNetwork', 'ipam: host-local needs "subnet" or "ranges"', {
      path: ['ipam', 'type'],
    });
  const all = sets.flat();
  for (const range of all) {
    const others = all.filter((other) => other !== range);
    const other = rangeOf(others, { family: range.subnet.family, value: range.first });
    if (other) throw badField(['ipam', 'ranges'], `${describeSet([range])} overlaps ${describeSet([other])}`);
  }
  return { sets, routes, resolvConf };
});

/** For each set, the request that falls in it. Throws for a request that no set can give. */
export function assignRequests(sets: readonly RangeSet[], requests: readonly Ip[]): (Ip | undefined)[] {
  const assigned = sets.map((set) => requests.find((ip) => rangeOf(set, ip)));
  for (const ip of requests) {
    const range = rangeOf(sets.flat(), ip);
    const refuse = (why: string): Fault => fieldFault('InvalidAnnotation', ['ips'], `${formatIp(ip)} ${why}`);
    if (!range) throw refuse(`is not in the network's ranges (${describeSet(sets.flat())})`);
    if (sameIp(ip, range.gateway)) throw refuse("is the network's gateway; ask for another address");
    if (!assigned.includes(ip)) throw refuse('is a second address from one range; host-local gives only one');
  }
  return assigned;
}

/**
 * Every address of the set but the gateways, once, starting after the one that was given last. `skip` gives the end of
 * a run of addresses that are to be left out, if one is in it.
 */
export function* roundRobin(
  set: RangeSet,
  previous: Ip | undefined,
  skip?: (ip: Ip) => bigint | undefined,
): Generator<Ip> {
  const current = previous && rangeOf(set, previous);
  const spans = current
    ? [
        { ...current, first: previous.value + 1n },
        ...set.slice(set.indexOf(current) + 1),
        ...set.slice(0, set.indexOf(current)),
        { ...current, last: previous.value },
      ]
    : set;
  for (const { subnet, first, last, gateway } of spans) {
    for (let value = first; value <= last; value++) {
      const ip = { family: subnet.family, value };
      if (sameIp(ip, gateway)) continue;
      const end = skip?.(ip);
      if (end === undefined) yield ip;
      else value = end;
    }
  }
}
