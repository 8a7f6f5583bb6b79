// Whether the Pod and the node that hold an address can still be using it.
import type { KubeClient } from '../../kube/client.ts';
import { kubeletUid, type Node, PODS } from '../../kube/core.ts';
import type { Holder } from './address-claim.ts';

const OUT_OF_SERVICE = 'node.kubernetes.io/out-of-service';

/** Asks the API server whether the holder's Pod is deleted, replaced under its name, or finished for good. */
export async function podIsGone(kube: KubeClient, holder: Holder): Promise<boolean> {
  const [namespace, name] = holder.pod?.split('/') ?? [];
  const pod = name ? await kube.get(PODS, { namespace, name }) : undefined;
  if (!pod || (holder.podUid && kubeletUid(pod) !== holder.podUid)) return true;
  return pod.status?.phase === 'Succeeded' || pod.status?.phase === 'Failed';
}

/** The timestamp from which the node's addresses may be reclaimed: 0 for now, Infinity if it is not known to be dead. */
export function reclaimableAt(node: Node | undefined, graceSeconds: number | undefined): number {
  if (!node || node.spec?.taints?.some(({ key }) => key === OUT_OF_SERVICE)) return 0;
  const ready = node.status?.conditions?.find(({ type }) => type === 'Ready');
  if (graceSeconds === undefined || ready?.status !== 'Unknown' || !ready.lastTransitionTime) return Infinity;
  return Date.parse(ready.lastTransitionTime) + graceSeconds * 1000;
}
