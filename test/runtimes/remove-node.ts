import type { Cluster } from '../../lab/cluster/cluster.ts';

/** Deletes a Node that has no kubelet, with the Pods that would otherwise wait for one. */
export async function removeNode({ api }: Cluster, name: string): Promise<void> {
  await api.delete('Node', name);
  for (const { metadata } of await api.list('Pod', { fieldSelector: `spec.nodeName=${name}` }))
    await api.delete('Pod', `${metadata?.namespace}/${metadata?.name}`, { gracePeriodSeconds: 0 });
}
