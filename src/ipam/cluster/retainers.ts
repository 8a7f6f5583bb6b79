// The objects that retain an address between Pods.
import * as z from 'zod';
import type { KubeClient } from '../../kube/client.ts';
import { type KubeObject, Metadata, type Resource } from '../../kube/resource.ts';
import { hasStatus } from '../../kube/transport.ts';
import { type Attachment, qualifiedName } from '../../model/attachment.ts';
import { Fault } from '../../model/fault.ts';
import { formatIp, type Ip } from '../../model/ip.ts';
import { isOn } from '../../model/names.ts';
import { same } from '../../model/equality.ts';
import { quote } from '../../model/text.ts';
import type { AddressClaim, Retainer } from './address-claim.ts';
import { sameIp } from '../fields.ts';
import type { Claimant } from './ownership.ts';
import { gives } from './pool.ts';
import type { ClusterBlock } from './config.ts';

export const STICKY_ANNOTATION = 'patchbay.dev/sticky-addresses';

const IpamClaim = z.object({
  metadata: Metadata,
  status: z.object({ ips: z.array(z.string()).nullish() }).optional(),
});
export type IpamClaim = Readonly<z.infer<typeof IpamClaim>>;
const IPAM_CLAIMS: Resource<IpamClaim> = {
  apiVersion: 'k8s.cni.cncf.io/v1alpha1',
  kind: 'IPAMClaim',
  plural: 'ipamclaims',
  schema: IpamClaim,
};

const STATEFUL_SETS: Resource<KubeObject> = {
  apiVersion: 'apps/v1',
  kind: 'StatefulSet',
  plural: 'statefulsets',
  schema: z.object({ metadata: Metadata }),
};

export interface RetainingObject extends KubeObject {
  /** The members whose addresses it keeps. Absent for all of them. */
  readonly members?: readonly string[];
}

export interface RetainerKind {
  readonly kind: string;
  /** An address is kept while any of these has an object of the retainer's name that keeps it. */
  readonly resources: readonly Resource<RetainingObject>[];
  /** True where it is also kept while a Pod has it, since the next Pod may have to take it over from that one. */
  readonly keptWhileHeld?: boolean;
}

export const OWN_RETAINERS: readonly RetainerKind[] = [
  { kind: 'IPAMClaim', resources: [IPAM_CLAIMS] },
  { kind: 'StatefulSet', resources: [STATEFUL_SETS] },
];

export function keeps(object: RetainingObject | undefined, { member = '' }: Retainer): boolean {
  return object !== undefined && (object.members?.includes(member) ?? true);
}

/** Asks the API server. */
export async function stillRetains(
  kube: KubeClient,
  { resources }: RetainerKind,
  retainer: Retainer,
): Promise<boolean> {
  for (const resource of resources) if (keeps(await kube.get(resource, retainer), retainer)) return true;
  return false;
}

/** The member for a guest's interface on a network, which is named as `namespace/name`. */
export function guestMember(network: string, name: string): string {
  return `${network} ${name}`;
}

/** A retainer is known by its name, so one that is restored from a backup or recreated at once keeps its addresses. */
export function retainerOf({
  selection,
  network,
  sandbox: { pod },
  interface: name,
}: Attachment): Retainer | undefined {
  const { namespace, controller } = pod;
  if (selection.ipamClaim) return { kind: 'IPAMClaim', namespace, name: selection.ipamClaim };
  if (selection.guest) {
    const { guest } = selection;
    const member = guestMember(qualifiedName(network), guest.interface);
    return { kind: guest.kind, namespace, name: guest.name, member };
  }
  if (controller?.kind !== 'StatefulSet' || !controller.apiVersion.startsWith('apps/')) return undefined;
  if (!isOn(network.annotations[STICKY_ANNOTATION])) return undefined;
  const member = `${pod.name} ${qualifiedName(network)} ${name}`;
  return { kind: 'StatefulSet', namespace, name: controller.name, member };
}

export async function readIpamClaim(kube: KubeClient, retainer: Retainer): Promise<IpamClaim> {
  const claim = await kube.get(IPAM_CLAIMS, retainer);
  if (claim) return claim;
  throw new Fault(
    'IPAMClaimNotFound',
    `there is no IPAMClaim ${quote(retainer.name)} in namespace ${retainer.namespace}; create it, or remove "ipam-claim-reference"`,
  );
}

/** Writes `status.ips`. False where the object changed since it was read, as when another Pod wrote them first. */
export async function publishAddresses(
  kube: KubeClient,
  claim: IpamClaim,
  ips: readonly string[],
  pod: string,
): Promise<boolean> {
  if (same(claim.status?.ips, ips)) return true;
  const metadata = { resourceVersion: claim.metadata.resourceVersion };
  const write = (status: object): Promise<unknown> =>
    kube.patch(IPAM_CLAIMS, claim.metadata, { metadata, status }, { subresource: 'status' });
  try {
    await write({ ips }).catch((error: unknown) => {
      // One release of the CRD also requires the Pod's name.
      if (hasStatus(error, 422)) return write({ ips, ownerPod: pod });
      throw error;
    });
    return true;
  } catch (error) {
    if (hasStatus(error, 409)) return false;
    throw error;
  }
}

/** An IPAMClaim stands for one interface, on one network, whose addresses do not change. */
export function checkIpamClaimUse(
  request: { block: ClusterBlock; claimant: Claimant; requestedIps: readonly (readonly Ip[])[] },
  retainer: Retainer,
  published: readonly Ip[],
  claims: readonly AddressClaim[],
): void {
  const refuse = (why: string): Fault =>
    new Fault('InvalidAnnotation', `IPAMClaim ${qualifiedName(retainer)} ${why}`);
  const foreign = claims.find(({ spec }) => spec.network !== request.claimant.network);
  if (foreign)
    throw refuse(`keeps an address on ${foreign.spec.network}; use another IPAMClaim for this network`);
  const outOfRange = published.find((ip) => !request.block.pools.some((pool) => gives(pool, 'usable', ip)));
  if (outOfRange)
    throw refuse(
      `keeps ${formatIp(outOfRange)}, which is in none of the network's ranges; restore the range, or use another IPAMClaim`,
    );
  for (const [at, pool] of request.block.pools.entries()) {
    const requestedIps = request.requestedIps[at] ?? [];
    const retained = published.find((ip) => gives(pool, 'usable', ip));
    const other = requestedIps.find((ip) => !published.some((one) => sameIp(one, ip)));
    if (retained && other)
      throw refuse(
        `keeps ${formatIp(retained)}, not ${formatIp(other)}; remove "ips", or use another IPAMClaim`,
      );
  }
}
