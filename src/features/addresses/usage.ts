// How full each pool is, counting Whereabouts' records too. For the CLI. Pure.
import type { AddressClaim } from '../../ipam/cluster/address-claim.ts';
import { poolsOf, usageBy } from '../../ipam/cluster/usage.ts';
import type { DriverTraits } from '../../ipam/driver-traits.ts';
import { allocationsIn, type IpPool, poolName } from '../../ipam/whereabouts/objects.ts';
import type { Network } from '../../model/attachment.ts';
import { formatIp, parseCidr } from '../../model/ip.ts';

export type UsageLookup = ReturnType<typeof usageBy>;

export interface PoolSummary {
  readonly range: string;
  /** Text, since it can be above 2^53. */
  readonly size: string;
  /** Absent for a user who may not read claims. */
  readonly used: number | undefined;
}

export interface IpPoolEntry {
  readonly address: string;
  readonly scope: string;
  readonly ipPool: IpPool;
  readonly allocation: ReturnType<typeof allocationsIn>[number];
}

/** Whereabouts' entries. A pool's name is its `network_name`, if it has one, a slice's node, and its range. */
export function ipPoolEntries(ipPools: readonly IpPool[], nodes: readonly string[] = []): IpPoolEntry[] {
  return ipPools.flatMap((ipPool) => {
    const range = parseCidr(ipPool.spec.range);
    const prefix = range ? ipPool.metadata.name.slice(0, -poolName('', range).length) : '';
    const slice = nodes.filter((node) => `-${prefix}`.endsWith(`-${node}-`)).map(({ length }) => length + 1);
    const scope = prefix.slice(0, prefix.length - Math.max(0, ...slice)).replace(/-$/, '');
    return allocationsIn(ipPool).map((allocation) => ({
      address: formatIp(allocation.ip),
      scope,
      ipPool,
      allocation,
    }));
  });
}

export function useOfAll(claims: readonly AddressClaim[], ipPools: readonly IpPool[]): UsageLookup {
  return usageBy([...claims.map(({ spec }) => spec), ...ipPoolEntries(ipPools)]);
}

export function summarizePools(
  network: Network,
  drivers: readonly DriverTraits[],
  useOf: UsageLookup | undefined,
): PoolSummary[] {
  return poolsOf(network, drivers)
    .map(useOf ?? usageBy([]))
    .map(({ range, size, used }) => ({ range, size: String(size), used: useOf && used }));
}

export function describeUse({ used, size }: PoolSummary): string {
  const total = size.length > 9 ? `2^${Math.round(Math.log2(Number(size)))}` : size;
  return `${used ?? '?'}/${total}`;
}

export function isNearlyFull({ used = 0, size }: PoolSummary): boolean {
  return used > 0 && used >= 0.9 * Number(size);
}
