// An `ipam` block of type `whereabouts` or `patchbay`.
import * as z from 'zod';
import { fieldFault, type FieldPath, fieldWarning, type Warning } from '../../model/fault.ts';
import type { Dns, LeasedAddress, Route } from '../../model/lease.ts';
import {
  type Cidr,
  contains,
  formatCidr,
  formatIp,
  type Ip,
  lastOf,
  networkOf,
  parseCidr,
  parseIp,
} from '../../model/ip.ts';
import type { JsonObject } from '../../model/schema.ts';
import { quote } from '../../model/text.ts';
import {
  AddressesField,
  badField,
  DnsField,
  IpField,
  leased,
  optional,
  parseBlock,
  RoutesField,
  sameIp,
  textField,
} from '../fields.ts';
import { gives, makePool, type Pool, type Span, spanOf } from './pool.ts';
import type { RequestedIp } from '../requests.ts';
import { chooseScope, type ScopeRules } from './scopes.ts';

export interface ClusterBlock {
  readonly scope: string;
  readonly pools: readonly Pool[];
  /** Given to every Pod, and not reserved. */
  readonly fixed: readonly LeasedAddress[];
  readonly routes: Route[];
  readonly dns: Dns | undefined;
  readonly warnings: readonly Warning[];
}

/** For one interface. Each address is an AddressClaim, which no ResourceQuota limits. */
const MAX_ADDRESSES = 16;

function parseRange(text: string): { subnet: Cidr; start?: Ip; end?: Ip } | undefined {
  const [, from, to = text] = /^(\S+?)\s*-\s*(\S+)$/.exec(text) ?? [];
  const end = parseCidr(to);
  if (from === undefined) return end && { subnet: networkOf(end) };
  const start = parseIp(from);
  return start && end && { subnet: networkOf(end), start, end };
}

function parseSpan(text: string): Span | undefined {
  const cidr = parseCidr(text);
  if (cidr) return { family: cidr.family, first: networkOf(cidr).value, last: lastOf(cidr).value };
  const ip = parseIp(text);
  return ip && spanOf(ip);
}

const RangeField = textField(parseRange, 'a range such as 192.0.2.0/24 or 192.0.2.10-192.0.2.99/24');
const RangeFields = z.object({
  range: RangeField,
  range_start: optional(IpField),
  range_end: optional(IpField),
  rangeStart: optional(IpField),
  rangeEnd: optional(IpField),
  exclude: optional(z.array(textField(parseSpan, 'an address or a prefix such as 192.0.2.0/28'))),
  gateway: optional(IpField),
});
type RangeFields = z.infer<typeof RangeFields>;

const Block = RangeFields.extend({
  range: optional(RangeField),
  ipRanges: optional(z.array(RangeFields).max(MAX_ADDRESSES)),
  routes: RoutesField,
  dns: DnsField,
  addresses: AddressesField,
  network_name: optional(z.string()),
  enable_overlapping_ranges: optional(z.boolean()),
  node_slice_size: optional(z.union([z.string(), z.int()])),
});
type Block = z.infer<typeof Block>;
export const CLUSTER_BLOCK_KEYS = Object.keys(Block.shape);

/** Keys that tune Whereabouts' own lock, store and log. */
const TUNING =
  /^(type|datastore|kubernetes|configuration_path|log_(file|level)|reconciler_cron_expression|sleep_for_race|(leader|etcd)_\w+)$/;

function poolFrom(
  fields: RangeFields,
  at: FieldPath,
  shared: { scope: string; gateway?: Ip; exclude: Span[]; otherGateways: Ip[] },
): Pool {
  const { range, range_start, range_end, rangeStart, rangeEnd } = fields;
  const { subnet } = range;
  const bounds = { range: range.start, range_start, range_end, rangeStart, rangeEnd };
  for (const [key, ip] of Object.entries(bounds)) {
    if (ip && !contains(subnet, ip))
      throw badField([...at, key], `${formatIp(ip)} is not in ${formatCidr(subnet)}`);
  }
  const start = range.start ?? range_start ?? rangeStart;
  const end = range.end ?? range_end ?? rangeEnd;
  if (start && end && end.value < start.value) {
    const key = range.end ? 'range' : range_end ? 'range_end' : 'rangeEnd';
    throw badField([...at, key], `it ends at ${formatIp(end)}, before its start ${formatIp(start)}`);
  }
  const gateway = fields.gateway ?? shared.gateway;
  const exclude = [...shared.exclude, ...(fields.exclude ?? [])];
  const pool = makePool({
    scope: shared.scope,
    subnet,
    start,
    end,
    exclude,
    gateway,
    otherGateways: shared.otherGateways,
  });
  if (pool.usable.length > 0) return pool;
  throw badField(
    [...at, 'range'],
    `${pool.name} has only network, broadcast and gateway addresses; widen it`,
  );
}

function warningsAbout(
  ipam: JsonObject,
  block: Block,
  ranges: readonly (readonly [RangeFields, FieldPath])[],
): Warning[] {
  const warnings: Warning[] = Object.keys(ipam)
    .filter((key) => !Object.hasOwn(Block.shape, key) && !TUNING.test(key))
    .map((key) => ({ message: `ipam key ${quote(key)} has no effect`, path: ['ipam', key] }));
  const slice = Number(String(block.node_slice_size).replace('/', ''));
  for (const [{ range, rangeStart, rangeEnd }, at] of ranges) {
    if (rangeStart || rangeEnd)
      warnings.push(
        fieldWarning(
          at,
          'rangeStart and rangeEnd are honoured, but Whereabouts ignores them; write range_start and range_end',
        ),
      );
    if (slice < range.subnet.prefix)
      warnings.push({
        message: `ipam.node_slice_size /${slice} is larger than the range ${formatCidr(range.subnet)}; all nodes share the range as one pool`,
      });
  }
  if (!block.range && (block.range_start ?? block.range_end ?? block.rangeStart ?? block.rangeEnd))
    warnings.push({
      message: 'ipam.range_start and range_end have no effect without ipam.range; put them in ipRanges',
    });
  if (block.enable_overlapping_ranges === false)
    warnings.push({
      message:
        'ipam.enable_overlapping_ranges is false, yet no address is given twice; to reuse addresses on a separate network, set network_name',
    });
  return warnings;
}

/** Throws a Fault that names the bad field. */
export function parseClusterBlock(ipam: JsonObject, scopes: ScopeRules = { defaultScope: '' }): ClusterBlock {
  const block = parseBlock(Block, ipam);
  const { range, ipRanges = [], addresses = [], routes = [], gateway, dns } = block;
  const scope = chooseScope(block.network_name, scopes);
  const ranges = ipRanges.map((fields, at): [RangeFields, FieldPath] => [fields, ['ipam', 'ipRanges', at]]);
  if (range) ranges.unshift([{ ...block, range, gateway: undefined }, ['ipam']]);
  if (ranges.length + addresses.length === 0)
    throw badField(['ipam', 'range'], 'it is missing; give a range such as 192.0.2.0/24, or ipRanges');

  const routers = routes.flatMap(({ gw }) => parseIp(gw ?? '') ?? []);
  const reserved = [...routers, ...addresses.flatMap((fixed) => [fixed.address, fixed.gateway ?? []].flat())];
  const gateways = [gateway, ...ipRanges.map((fields) => fields.gateway)].flatMap((ip) => ip ?? []);
  const exclude = [...(block.exclude ?? []), ...reserved.map(spanOf)];
  const onLink = gateway && ranges.some(([fields]) => contains(fields.range.subnet, gateway));
  const pools = ranges.map(([fields, at]) => {
    const { subnet } = fields.range;
    const serves = gateway && (onLink ? contains(subnet, gateway) : subnet.family === gateway.family);
    return poolFrom(fields, at, {
      scope,
      exclude,
      otherGateways: gateways,
      gateway: serves ? gateway : undefined,
    });
  });
  const fixed = addresses.map((entry) => leased(entry.address, entry.gateway));
  return { scope, pools, fixed, routes, dns, warnings: warningsAbout(ipam, block, ranges) };
}

/** For each pool, the requests that it serves. Throws for a request that none can. */
export function requestsByPool(
  { pools, fixed }: ClusterBlock,
  requests: readonly RequestedIp[],
): RequestedIp[][] {
  if (requests.length > MAX_ADDRESSES) {
    throw fieldFault(
      'LimitExceeded',
      ['ips'],
      `${requests.length} addresses are over the limit of ${MAX_ADDRESSES} an interface`,
    );
  }
  const poolOf = (ip: RequestedIp): Pool => {
    const owner =
      pools.find((pool) => gives(pool, 'dynamic', ip)) ?? pools.find((pool) => gives(pool, 'usable', ip));
    if (owner) return owner;
    const enclosing = pools.find(({ subnet }) => contains(subnet, ip));
    const subnets = pools.map(({ subnet }) => formatCidr(subnet)).join(', ') || 'it has none';
    const role = pools.some(({ gateway }) => sameIp(ip, gateway))
      ? 'gateway'
      : 'network or broadcast address';
    const why = enclosing
      ? `is the ${role} of ${formatCidr(enclosing.subnet)}`
      : `is in none of the network's ranges (${subnets})`;
    throw fieldFault('InvalidAnnotation', ['ips'], `${formatIp(ip)} ${why}; ask for another address`);
  };
  const assigned = requests
    .filter((ip) => !fixed.some(({ address }) => sameIp(ip, parseCidr(address))))
    .map((ip) => ({ ip, owner: poolOf(ip) }));
  return pools.map((pool) => assigned.filter(({ owner }) => owner === pool).map(({ ip }) => ip));
}
