import { Fault } from '../model/fault.ts';
import {
  bitsOf,
  type Family,
  familyOf,
  formatCidr,
  formatIp,
  type Ip,
  ipFromBytes,
  ipToBytes,
  parseIp,
} from '../model/ip.ts';
import { quote } from '../model/text.ts';
import { inTurns } from '../runtime/scheduler.ts';
import { ADDRESS_FAMILY, cidrOf } from './addresses.ts';
import {
  aligned,
  attribute,
  type AttributeList,
  Attributes,
  NLM_F_APPEND,
  NLM_F_CREATE,
  NLM_F_DUMP,
} from './codec.ts';
import type { Namespace } from './namespace.ts';

export const MAIN_TABLE = 254;
const LOCAL_TABLE = 255;
export const RTPROT_KERNEL = 2;

const RTM_NEWROUTE = 24;
const RTM_DELROUTE = 25;
const RTM_GETROUTE = 26;
const RTA = {
  DST: 1,
  SRC: 2,
  OIF: 4,
  GATEWAY: 5,
  PRIORITY: 6,
  PREFSRC: 7,
  METRICS: 8,
  MULTIPATH: 9,
  TABLE: 15,
  VIA: 18,
} as const;
const RTAX = { MTU: 2, ADVMSS: 8 } as const;
const RTPROT_BOOT = 3;
const RTN_UNICAST = 1;
const RTNH_F_ONLINK = 0x4;
const RTM_F_CLONED = 0x200;
const RTM_F_FIB_MATCH = 0x2000;
const RT_SCOPE_NOWHERE = 255;
const HEADER_BYTES = 12;

/** A unicast route, or one next hop of it. */
export interface KernelRoute {
  /** A prefix with no host bits, in canonical spelling. */
  readonly destination: string;
  readonly index: number;
  readonly gateway?: string;
  /** The kernel reads zero as 1024 in IPv6. */
  readonly metric: number;
  readonly table: number;
  readonly scope?: number;
  readonly protocol?: number;
  readonly source?: string;
  readonly mtu?: number;
  readonly advmss?: number;
  readonly onlink?: boolean;
}

export function defaultDestination(family: Family): string {
  return family === 4 ? '0.0.0.0/0' : '::/0';
}

function bytesOf(address: string): Uint8Array {
  const ip = parseIp(address);
  if (!ip) throw new Fault('InvalidNetwork', `${quote(address)} is not an IP address`);
  return ipToBytes(ip);
}

function textOf(bytes: Buffer | undefined): string | undefined {
  return bytes && formatIp(ipFromBytes(bytes));
}

function gatewayAttribute({ gateway, destination }: KernelRoute): Buffer | undefined {
  if (gateway === undefined) return undefined;
  if (familyOf(gateway) === familyOf(destination)) return attribute.bytes(RTA.GATEWAY, bytesOf(gateway));
  return attribute.bytes(RTA.VIA, Buffer.of(ADDRESS_FAMILY[familyOf(gateway)], 0, ...bytesOf(gateway)));
}

function routePayload(route: KernelRoute): AttributeList {
  const destination = cidrOf(route.destination);
  const header = Buffer.alloc(HEADER_BYTES);
  header.set([ADDRESS_FAMILY[destination.family], destination.prefix], 0);
  header.set(
    [route.protocol ?? RTPROT_BOOT, route.scope ?? 0, RTN_UNICAST, route.onlink ? RTNH_F_ONLINK : 0],
    5,
  );
  const metrics = [attribute.u32(RTAX.MTU, route.mtu), attribute.u32(RTAX.ADVMSS, route.advmss)];
  return [
    header,
    attribute.bytes(RTA.DST, ipToBytes(destination)),
    attribute.u32(RTA.OIF, route.index),
    gatewayAttribute(route),
    attribute.u32(RTA.PRIORITY, route.metric),
    attribute.u32(RTA.TABLE, route.table),
    attribute.bytes(RTA.PREFSRC, route.source === undefined ? undefined : bytesOf(route.source)),
    metrics.some(Boolean) ? attribute.nested(RTA.METRICS, metrics) : undefined,
  ];
}

type Hop = Pick<KernelRoute, 'index' | 'gateway' | 'onlink'>;

function decodeHop(index: number, flags: number, attributes: Attributes): Hop {
  const gateway = textOf(attributes.bytes(RTA.GATEWAY) ?? attributes.bytes(RTA.VIA)?.subarray(2));
  return { index, gateway, onlink: flags & RTNH_F_ONLINK ? true : undefined };
}

function decodeHops(multipath: Buffer): Hop[] {
  const hops = [];
  for (let at = 0; at + 8 <= multipath.length;) {
    const length = Math.max(8, multipath.readUInt16LE(at));
    const attributes = new Attributes(multipath.subarray(at + 8, at + length));
    hops.push(decodeHop(multipath.readInt32LE(at + 4), multipath.readUInt8(at + 2), attributes));
    at += aligned(length);
  }
  return hops;
}

function decodeRoute(family: Family, payload: Buffer): KernelRoute[] {
  const flags = payload.readUInt32LE(8);
  const foreign = payload.readUInt8(0) !== ADDRESS_FAMILY[family];
  if (foreign || payload.readUInt8(7) !== RTN_UNICAST || flags & RTM_F_CLONED) return [];
  const attributes = new Attributes(payload.subarray(HEADER_BYTES));
  const bytes = attributes.bytes(RTA.DST);
  const metrics = attributes.nested(RTA.METRICS);
  const route = {
    destination: bytes
      ? formatCidr({ ...ipFromBytes(bytes), prefix: payload.readUInt8(1) })
      : defaultDestination(family),
    metric: attributes.u32(RTA.PRIORITY) ?? 0,
    table: attributes.u32(RTA.TABLE) ?? payload.readUInt8(4),
    protocol: payload.readUInt8(5),
    scope: payload.readUInt8(6),
    source: textOf(attributes.bytes(RTA.PREFSRC)),
    mtu: metrics.u32(RTAX.MTU),
    advmss: metrics.u32(RTAX.ADVMSS),
  };
  const multipath = attributes.bytes(RTA.MULTIPATH);
  const hops = multipath
    ? decodeHops(multipath)
    : [decodeHop(attributes.u32(RTA.OIF) ?? 0, flags, attributes)];
  return hops.map((hop) => ({ ...route, ...hop }));
}

function* dumpRoutes(namespace: Namespace, isWanted: (reply: Buffer) => boolean): Generator<KernelRoute> {
  for (const family of [4, 6] as const) {
    const payload = [Buffer.alloc(HEADER_BYTES).fill(ADDRESS_FAMILY[family], 0, 1)];
    const dump = { operation: 'list routes', type: RTM_GETROUTE, flags: NLM_F_DUMP, payload };
    for (const reply of namespace.request(dump)) if (isWanted(reply)) yield* decodeRoute(family, reply);
  }
}

/**
 * Of every table, IPv4 first. Routes to one destination come in the order that the kernel prefers them. Each is
 * decoded as it is taken, which is most of the work.
 */
export function eachRoute(namespace: Namespace): Generator<KernelRoute> {
  return dumpRoutes(namespace, () => true);
}

/** Of one link, or of all. A BGP speaker may have any number. */
export async function listRoutes(namespace: Namespace, index?: number): Promise<KernelRoute[]> {
  const routes: KernelRoute[] = [];
  await inTurns(
    eachRoute(namespace),
    (route) => route.index === (index ?? route.index) && routes.push(route),
  );
  return routes;
}

function* eachDefaultRoute(namespace: Namespace): Generator<KernelRoute, undefined> {
  for (const route of dumpRoutes(namespace, (reply) => reply.readUInt8(1) === 0))
    if (route.table === MAIN_TABLE) yield route;
}

export function listDefaultRoutes(namespace: Namespace): KernelRoute[] {
  return [...eachDefaultRoute(namespace)];
}

/** Where IPv4 has one, the IPv6 tables are not read. A node has three routes there for each Pod's veth. */
export function firstDefaultRoute(namespace: Namespace): KernelRoute | undefined {
  return eachDefaultRoute(namespace).next().value;
}

/** A route or so for each link that has any but the kernel's own, in any table. The others are not decoded. */
export function sampleRoutes(namespace: Namespace): KernelRoute[] {
  const seen = new Set<unknown>();
  const isNew = (reply: Buffer): boolean => {
    if (reply.readUInt8(4) === LOCAL_TABLE || reply.readUInt8(5) === RTPROT_KERNEL) return false;
    const attributes = new Attributes(reply.subarray(HEADER_BYTES));
    const way = attributes.bytes(RTA.MULTIPATH)?.toString('latin1') ?? attributes.u32(RTA.OIF);
    return reply.readUInt8(7) === RTN_UNICAST && !seen.has(way) && Boolean(seen.add(way));
  };
  return [...dumpRoutes(namespace, isNew)];
}

/**
 * The route and the next hop that the kernel takes for such a packet, after its rules. Undefined where it has none, or the packet
 * is not for one other machine. `mtu` is the one set on the route, and never one that the kernel has learnt.
 */
export function lookUpRoute(
  namespace: Namespace,
  { to, from, index }: { to: Ip; from?: Ip; index?: number },
): KernelRoute | undefined {
  const ask = (flags: number): KernelRoute | undefined => {
    const header = Buffer.alloc(HEADER_BYTES);
    header.set([ADDRESS_FAMILY[to.family], bitsOf(to.family), from ? bitsOf(from.family) : 0]);
    header.writeUInt32LE(flags, 8);
    const ends = [attribute.bytes(RTA.DST, ipToBytes(to)), attribute.bytes(RTA.SRC, from && ipToBytes(from))];
    const [reply] = namespace.request({
      operation: `look up the route to ${formatIp(to)}`,
      type: RTM_GETROUTE,
      payload: [header, ...ends, attribute.u32(RTA.OIF, index)],
      // The last three are routes of the types unreachable, prohibit and blackhole.
      ignore: ['ENETUNREACH', 'EHOSTUNREACH', 'EACCES', 'EINVAL'],
    });
    // Each IPv4 answer is marked as a clone, which `decodeRoute` would pass over.
    reply?.writeUInt32LE(0, 8);
    return reply && decodeRoute(to.family, reply)[0];
  };
  const hop = ask(0);
  const entry = hop && ask(RTM_F_FIB_MATCH);
  return entry && { ...entry, index: hop.index, gateway: hop.gateway };
}

function describeRoute({ destination, gateway }: KernelRoute): string {
  return gateway === undefined ? `route to ${destination}` : `route to ${destination} via ${gateway}`;
}

/**
 * One that is there already is no error. `place` ranks it among IPv4 routes of the same destination and metric;
 * in IPv6 such routes share the traffic if they have gateways.
 */
export function addRoute(namespace: Namespace, route: KernelRoute, place: 'first' | 'last' = 'last'): void {
  const flags = NLM_F_CREATE | (place === 'last' ? NLM_F_APPEND : 0);
  namespace.request({
    operation: `add ${describeRoute(route)}`,
    type: RTM_NEWROUTE,
    flags,
    payload: routePayload(route),
    ignore: ['EEXIST'],
  });
}

/** One that is gone already is no error. A metric of zero matches any, so pass a route that was listed. */
export function removeRoute(namespace: Namespace, route: KernelRoute): void {
  const { destination, index, gateway, metric, table, protocol = 0 } = route;
  const payload = routePayload({
    destination,
    index,
    gateway,
    metric,
    table,
    protocol,
    scope: RT_SCOPE_NOWHERE,
  });
  namespace.request({
    operation: `remove ${describeRoute(route)}`,
    type: RTM_DELROUTE,
    payload,
    ignore: ['ESRCH', 'ENODEV'],
  });
}
