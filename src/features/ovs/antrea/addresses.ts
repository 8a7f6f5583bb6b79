import * as z from 'zod';
import type { Resource } from '../../../kube/resource.ts';
import { Metadata } from '../../../kube/resource.ts';
import type { AddressJob, AddressSource } from '../../../model/address-source.ts';
import { Fault } from '../../../model/fault.ts';
import { formatCidr, formatIp, lastOf, networkOf, parseCidr, parseIp } from '../../../model/ip.ts';
import { type JsonObject, parseOrFault } from '../../../model/schema.ts';
import { printable } from '../../../model/text.ts';

const IpPool = z.object({
  metadata: Metadata,
  spec: z.object({
    ipRanges: z.array(z.object({ cidr: z.string(), start: z.string(), end: z.string() }).partial()),
    subnetInfo: z.object({ gateway: z.string(), prefixLength: z.int(), vlan: z.int().optional() }),
  }),
});
export type IpPool = Readonly<z.infer<typeof IpPool>>;
export const IP_POOLS: Resource<IpPool> = {
  apiVersion: 'crd.antrea.io/v1beta1',
  kind: 'IPPool',
  plural: 'ippools',
  schema: IpPool,
};

const PoolNames = z.object({
  ippools: z
    .array(z.string().regex(/^[a-z0-9][a-z0-9.-]{0,252}$/))
    .max(8)
    .nullish(),
});
const PLACEHOLDER = { range: '<subnet>/<prefixLength>', range_start: '<start>', range_end: '<end>' };

/** One range from the pool's lowest address to its highest, with the gaps between its ranges excluded. */
function rangeOf({ spec: { ipRanges, subnetInfo } }: IpPool): JsonObject {
  const subnet = parseCidr(`${subnetInfo.gateway}/${subnetInfo.prefixLength}`);
  const spans = ipRanges
    .flatMap(({ cidr = '', start = '', end = '' }) => {
      const block = parseCidr(cidr);
      const first = block ? networkOf(block) : parseIp(start);
      const last = block ? lastOf(block) : parseIp(end);
      return first && last ? [{ first, last }] : [];
    })
    .toSorted((a, b) => (a.first.value < b.first.value ? -1 : 1));
  const lowest = spans.at(0);
  const highest = spans.at(-1);
  if (!subnet || !lowest || !highest) return PLACEHOLDER;
  const exclude = spans.slice(1).flatMap(({ first }, at) => {
    const from = (spans[at]?.last.value ?? first.value) + 1n;
    return blocksBetween(from, first.value).map(({ value, hostBits }) =>
      formatCidr({ family: subnet.family, value, prefix: (subnet.family === 4 ? 32 : 128) - hostBits }),
    );
  });
  return {
    range: formatCidr(networkOf(subnet)),
    range_start: formatIp(lowest.first),
    range_end: formatIp(highest.last),
    exclude: exclude.length > 0 ? exclude : undefined,
  };
}

/** The fewest aligned blocks that cover `from` up to, but without, `to`. */
function blocksBetween(from: bigint, to: bigint): { value: bigint; hostBits: number }[] {
  if (from >= to) return [];
  let size = 1n;
  while (from % (size * 2n) === 0n && from + size * 2n <= to) size *= 2n;
  return [{ value: from, hostBits: size.toString(2).length - 1 }, ...blocksBetween(from + size, to)];
}

/** `pools` has an entry for each name in `ippools`, undefined where the IPPool could not be read. */
function poolRefusal(ipam: JsonObject, pools: readonly (IpPool | undefined)[]): Fault {
  const ranges = pools.map((pool) => (pool ? rangeOf(pool) : PLACEHOLDER));
  const { gateway = '<gateway>', vlan } = pools[0]?.spec.subnetInfo ?? {};
  const { addresses, routes, dns } = ipam;
  const where = ranges.length === 1 ? ranges[0] : { ipRanges: ranges };
  const block = JSON.stringify({ type: 'whereabouts', ...where, gateway, addresses, routes, dns });
  const notes = [
    pools.includes(undefined) ? ', filled in from the spec of the IPPool' : '',
    vlan ? `, and set "vlan": ${vlan} unless the network has its own` : '',
  ];
  const problem = "ipam.ippools: Patchbay does not allocate from Antrea's IPPools";
  return new Fault('InvalidNetwork', printable(`${problem}; write "ipam": ${block}${notes.join('')}`), {
    path: ['ipam', 'ippools'],
  });
}

/**
 * Antrea's `ipam` block, whose `addresses`, `routes` and `dns` are those of `static`. With `readPool`, the refusal
 * of `ippools` waits for the claim, where it can show the pool's own figures.
 */
export function antreaSource(
  fixed: AddressSource,
  readPool?: (name: string) => Promise<IpPool | undefined>,
): AddressSource {
  const asStatic = (job: AddressJob): AddressJob => {
    const { addresses, routes, dns } = job.ipam;
    return { ...job, ipam: { type: 'static', addresses, routes, dns } };
  };
  const poolsOf = ({ ipam }: AddressJob): string[] =>
    parseOrFault(PoolNames, ipam, 'InvalidNetwork', 'ipam').ippools ?? [];
  return {
    name: 'antrea',
    accepts: (ipam) => ipam['type'] === 'antrea',
    validate(job) {
      const names = poolsOf(job);
      if (names.length === 0) return fixed.validate(asStatic(job));
      if (readPool) return [];
      throw poolRefusal(
        job.ipam,
        Array.from(names, () => undefined),
      );
    },
    async claim(job, held) {
      const names = poolsOf(job);
      if (names.length === 0) return fixed.claim(asStatic(job), held);
      const pools = names.map(async (name) => readPool?.(name).catch(() => undefined));
      throw poolRefusal(job.ipam, await Promise.all(pools));
    },
    restore: (job, lease) => fixed.restore(asStatic(job), lease),
    release: (job, lease, keep) => fixed.release(asStatic(job), lease, keep),
  };
}
