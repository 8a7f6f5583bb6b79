import { type Cidr, contains, formatCidr, formatIp, type Ip, lastOf } from '../../model/ip.ts';
import { includes, type Interval, type Intervals, single, subtract, union } from '../intervals.ts';

/** A range that gives one address to each claimant. */
export interface Pool {
  /** Addresses are unique within a scope. The default one is empty. */
  readonly scope: string;
  /** Without host bits. */
  readonly subnet: Cidr;
  /** As messages name it. */
  readonly name: string;
  /** The addresses that it allocates when no particular one is requested. */
  readonly dynamic: Intervals;
  /** What it gives on request: the subnet without its network, broadcast and gateway addresses. */
  readonly usable: Intervals;
  readonly gateway: Ip | undefined;
}

export interface Span extends Interval {
  readonly family: Ip['family'];
}

export interface PoolOptions {
  readonly scope: string;
  readonly subnet: Cidr;
  readonly start?: Ip | undefined;
  readonly end?: Ip | undefined;
  readonly exclude?: readonly Span[];
  /** Of the block's other ranges. They are not given even on request. */
  readonly otherGateways?: readonly Ip[];
  readonly gateway?: Ip | undefined;
}

export function spanOf(ip: Ip): Span {
  return { family: ip.family, ...single(ip.value) };
}

export function makePool({
  scope,
  subnet,
  start,
  end,
  exclude = [],
  otherGateways = [],
  gateway,
}: PoolOptions): Pool {
  const top = lastOf(subnet).value;
  const hosts = union([{ first: subnet.value + 1n, last: subnet.family === 4 ? top - 1n : top }]);
  const gateways = [...otherGateways, gateway ?? []].flat().filter((ip) => contains(subnet, ip));
  const usable = subtract(hosts, union(gateways.map(({ value }) => single(value))));
  const holes = union([
    { first: subnet.value, last: (start ?? subnet).value - 1n },
    { first: (end?.value ?? top) + 1n, last: top },
    ...exclude.filter(({ family }) => family === subnet.family),
  ]);
  const bounds = `${formatIp(start ?? subnet)}-${formatIp(end ?? lastOf(subnet))}/${subnet.prefix}`;
  const name = start || end ? bounds : formatCidr(subnet);
  return { scope, subnet, name, usable, dynamic: subtract(usable, holes), gateway };
}

/** The pool, allocating none of these addresses. */
export function without(pool: Pool, spans: readonly Span[]): Pool {
  const holes = union(spans.filter(({ family }) => family === pool.subnet.family));
  return { ...pool, dynamic: subtract(pool.dynamic, holes) };
}

export function gives(pool: Pool, part: 'dynamic' | 'usable', ip: Ip): boolean {
  return pool.subnet.family === ip.family && includes(pool[part], ip.value);
}
