// Addresses that an allocator must not give, though its own records show them free.
import type { AddressJob } from '../model/address-source.ts';
import type { Attachment } from '../model/attachment.ts';
import { asFault, Fault } from '../model/fault.ts';
import {
  type Cidr,
  contains,
  formatCidr,
  formatIp,
  type Ip,
  lastOf,
  networkOf,
  parseIp,
} from '../model/ip.ts';
import { typeOf } from '../model/network.ts';
import { type Pool, type Span, spanOf, without } from './cluster/pool.ts';
import type { DriverTraits } from './driver-traits.ts';
import { sizeOf, within } from './intervals.ts';
import { pluginOf } from './requests.ts';

export interface Occupied extends Span {
  /** Ends the sentence "The address is ...", with the remedy. */
  readonly why: string;
  /** True where a Pod may still ask for it, since it may be on another segment. */
  readonly givenOnRequest?: boolean;
  /** True where a pool that has only this address left is simply full. */
  readonly isExpected?: boolean;
}

/** What the node and the Pod's primary network use. */
export type OccupiedLookup = (attachment: Attachment) => Promise<readonly Occupied[]>;

const UPDATE_PODS = 'recreate them, or set patchbay.dev/live-update on the network';

export function occupantOf(occupied: readonly Occupied[], ip: Ip): Occupied | undefined {
  return occupied.find((one) => one.family === ip.family && within(one, ip.value));
}

/** For an address that was asked for. */
export function requireUnoccupied(occupied: readonly Occupied[], ip: Ip): void {
  const occupant = occupantOf(
    occupied.filter(({ givenOnRequest }) => !givenOnRequest),
    ip,
  );
  if (occupant) throw new Fault('AddressUnavailable', `${formatIp(ip)} is ${occupant.why}`);
}

export function onlyOccupiedLeft(range: string, { why }: Occupied): Fault {
  return new Fault('AddressUnavailable', `${range} has no address to give: what is left of it is ${why}`);
}

/** Where a pool is full for want of occupied addresses, "widen the range" would be the wrong advice. */
export function explainFull(error: unknown, pool: Pool, occupied: readonly Occupied[]): unknown {
  if (asFault(error).reason !== 'AddressUnavailable') return error;
  const rest = without(
    pool,
    occupied.filter(({ isExpected }) => isExpected),
  );
  const cause = occupied.find((one) => sizeOf(without(rest, [one]).dynamic) < sizeOf(rest.dynamic));
  return cause ? onlyOccupiedLeft(`the pool ${pool.name}`, cause) : error;
}

export function wholeSubnet(subnet: Cidr, why: string): Occupied {
  return { family: subnet.family, first: networkOf(subnet).value, last: lastOf(subnet).value, why };
}

export function asGateway(ip: Ip): Occupied {
  return { ...spanOf(ip), why: "the network's gateway; use another address", isExpected: true };
}

/** The addresses that a gateway bridge takes in the pools that name no gateway. */
export function impliedGateways(
  job: AddressJob,
  pools: readonly Pool[],
  drivers: readonly DriverTraits[],
): Occupied[] {
  const plugin = pluginOf(job);
  if (!plugin || !drivers.find(({ name }) => name === typeOf(plugin))?.isGateway?.(plugin)) return [];
  return pools.flatMap(({ subnet, gateway }) =>
    gateway ? [] : asGateway({ ...subnet, value: subnet.value + 1n }),
  );
}

/** The addresses that a probe has just found on the wire. One that is asked for gets a probe of its own. */
export function answeredFor({ avoid = [] }: AddressJob): Occupied[] {
  const why = 'in use by other machines; widen the range, or move it away from them';
  return avoid
    .flatMap((text) => parseIp(text) ?? [])
    .map((ip) => ({ ...spanOf(ip), why, givenOnRequest: true }));
}

export function usedBeforeEdit(ip: Ip): Occupied {
  return { ...spanOf(ip), why: `held by Pods from before the network was edited; ${UPDATE_PODS}` };
}

/** The parts of the subnets that Pods with one of the `earlier`, narrower prefixes take for off the link, or for a broadcast. */
export function outOfReach(subnets: readonly Cidr[], earlier: readonly Cidr[]): Occupied[] {
  const current = new Set(subnets.map(formatCidr));
  const distinct = new Map(earlier.map(networkOf).map((one) => [formatCidr(one), one]));
  return [...distinct].flatMap(([text, narrow]) => {
    const wide = subnets.find((subnet) => subnet.prefix < narrow.prefix && contains(subnet, narrow));
    if (!wide || current.has(text)) return [];
    const whole = wholeSubnet(
      wide,
      `out of the reach of running Pods, which still have ${text}; ${UPDATE_PODS}`,
    );
    const above = lastOf(narrow).value + (narrow.family === 4 ? 0n : 1n);
    return [
      { ...whole, first: above },
      { ...whole, last: narrow.value },
    ];
  });
}
