// The objects in which Whereabouts keeps its addresses, and their names.
import * as z from 'zod';
import { Metadata, type Resource } from '../../kube/resource.ts';
import { type Cidr, formatCidr, formatIp, type Ip, parseCidr } from '../../model/ip.ts';
import type { Holder } from '../cluster/address-claim.ts';

const API_VERSION = 'whereabouts.cni.cncf.io/v1alpha1';

const Allocation = z.object({ id: z.string(), podref: z.string(), ifname: z.string().optional() });
export type Allocation = Readonly<z.infer<typeof Allocation>>;

const IpPool = z.object({
  metadata: Metadata,
  /** By the decimal offset from the address in `range`. */
  spec: z.object({ range: z.string(), allocations: z.record(z.string(), Allocation).default({}) }),
});
export type IpPool = Readonly<z.infer<typeof IpPool>>;
export const WHEREABOUTS_POOLS: Resource<IpPool> = {
  apiVersion: API_VERSION,
  kind: 'IPPool',
  plural: 'ippools',
  schema: IpPool,
};

const Reservation = z.object({ metadata: Metadata, spec: z.object({ podref: z.string() }) });
export const WHEREABOUTS_RESERVATIONS: Resource<z.infer<typeof Reservation>> = {
  apiVersion: API_VERSION,
  kind: 'OverlappingRangeIPReservation',
  plural: 'overlappingrangeipreservations',
  schema: Reservation,
};

export const DEFAULT_WHEREABOUTS_NAMESPACE = 'kube-system';

/** Whereabouts reads an offset as a signed 64-bit number. */
export const MAX_OFFSET = 2n ** 63n - 1n;

function scoped(scope: string, text: string): string {
  return (scope ? `${scope}-` : '') + text.replace(/:$/, ':0').replace(/[:/]/g, '-');
}

export function poolName(scope: string, subnet: Cidr): string {
  return scoped(scope, formatCidr(subnet));
}

export function reservationName(scope: string, ip: Ip): string {
  return scoped(scope, formatIp(ip));
}

export function allocationOf({ id, pod = '', interface: ifname }: Holder): Allocation {
  return { id, podref: pod, ifname };
}

export function allocationsIn({ spec }: IpPool): (Allocation & { readonly ip: Ip; readonly key: string })[] {
  const first = parseCidr(spec.range);
  return Object.entries(spec.allocations).flatMap(([key, allocation]) =>
    first && /^\d+$/.test(key)
      ? { ...allocation, key, ip: { family: first.family, value: first.value + BigInt(key) } }
      : [],
  );
}
