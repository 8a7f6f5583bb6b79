// Networks as the commands show them. Pure.
import type { AddressClaim } from '../../ipam/cluster/address-claim.ts';
import { poolsOf, type PoolUse, usageBy } from '../../ipam/cluster/usage.ts';
import { allocationsIn, type IpPool, poolName } from '../../ipam/whereabouts/objects.ts';
import type { Nad } from '../../kube/core.ts';
import { keyOf } from '../../kube/resource.ts';
import { Fault } from '../../model/fault.ts';
import { formatIp, parseCidr } from '../../model/ip.ts';
import { PLUGIN_TYPE } from '../../model/names.ts';
import { ipamOf } from '../../model/network.ts';
import { readNad } from '../../pods/networks.ts';
import type { AttachmentRow } from './attachments.ts';

export interface NetworkRow {
  readonly namespace: string;
  readonly name: string;
  readonly type: string;
  readonly parent: string | undefined;
  readonly ipam: string | undefined;
  readonly attachments: number;
  /** `used` is absent for a user who may not read claims. The size is text, since it can be above 2^53. */
  readonly pools: readonly { range: string; size: string; used: number | undefined }[];
}

export interface Recorded {
  readonly address: string;
  readonly scope: string;
  readonly page: IpPool;
  readonly allocation: ReturnType<typeof allocationsIn>[number];
}

/** Whereabouts' entries. A pool's name is its `network_name`, if it has one, a slice's node, and its range. */
export function recordedIn(pages: readonly IpPool[], nodes: readonly string[] = []): Recorded[] {
  return pages.flatMap((page) => {
    const range = parseCidr(page.spec.range);
    const prefix = range ? page.metadata.name.slice(0, -poolName('', range).length) : '';
    const slice = nodes.filter((node) => `-${prefix}`.endsWith(`-${node}-`)).map(({ length }) => length + 1);
    const scope = prefix.slice(0, prefix.length - Math.max(0, ...slice)).replace(/-$/, '');
    return allocationsIn(page).map((allocation) => ({
      address: formatIp(allocation.ip),
      scope,
      page,
      allocation,
    }));
  });
}

export function useOfAll(
  claims: readonly AddressClaim[],
  pages: readonly IpPool[],
): ReturnType<typeof usageBy> {
  return usageBy([...claims.map(({ spec }) => spec), ...recordedIn(pages)]);
}

export function networkRows(
  nads: readonly Nad[],
  attachments: readonly AttachmentRow[],
  useOf?: ReturnType<typeof usageBy>,
): NetworkRow[] {
  const counts = new Map<string, number>();
  for (const { network, actual } of attachments)
    if (actual) counts.set(network, (counts.get(network) ?? 0) + 1);
  return nads.map((nad) => {
    const { namespace = '', name } = nad.metadata;
    const shared = { namespace, name, attachments: counts.get(keyOf(nad.metadata)) ?? 0 };
    const network = readNad(nad);
    if (network instanceof Fault) {
      const type = network.reason === 'NetworkNotFound' ? '(on each node)' : '(invalid)';
      return { ...shared, type, parent: undefined, ipam: undefined, pools: [] };
    }
    const { plugins } = network.config;
    const parents = ['master', 'bridge', 'device', 'pool', 'systemNetwork'].map((key) => plugins[0]?.[key]);
    const described = ({ range, size, used }: PoolUse) => ({
      range,
      size: String(size),
      used: useOf && used,
    });
    return {
      ...shared,
      type: plugins
        .map((plugin) => (plugin.type === PLUGIN_TYPE ? String(plugin['driver']) : plugin.type))
        .join('+'),
      parent: network.resourceName ?? parents.find((value) => typeof value === 'string'),
      ipam: plugins.map(ipamOf).find(Boolean)?.type,
      pools: poolsOf(network)
        .map(useOf ?? usageBy([]))
        .map(described),
    };
  });
}

export function describeUse({ used, size }: NetworkRow['pools'][number]): string {
  const total = size.length > 9 ? `2^${Math.round(Math.log2(Number(size)))}` : size;
  return `${used ?? '?'}/${total}`;
}

export function isNearlyFull({ used = 0, size }: NetworkRow['pools'][number]): boolean {
  return used > 0 && used >= 0.9 * Number(size);
}
