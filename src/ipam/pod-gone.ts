import type { KubeClient } from '../kube/client.ts';
import { kubeletUid, PODS } from '../kube/core.ts';
import type { Holder } from './address-claim.ts';

/** Asks the API server whether the holder's Pod is deleted, replaced under its name, or finished for good. */
export async function podIsGone(kube: KubeClient, holder: Holder): Promise<boolean> {
  const [namespace, name] = holder.pod?.split('/') ?? [];
  const pod = name ? await kube.get(PODS, { namespace, name }) : undefined;
  if (!pod || (holder.podUid && kubeletUid(pod) !== holder.podUid)) return true;
  return pod.status?.phase === 'Succeeded' || pod.status?.phase === 'Failed';
}
