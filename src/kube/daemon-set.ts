// Tells an uninstall from an upgrade. After an upgrade the next agent follows, and new Pods should wait for it.
import * as z from 'zod';
import type { KubeClient } from './client.ts';
import type { Node, Pod } from './core.ts';
import { Metadata, type Resource } from './resource.ts';
import { hasStatus } from './transport.ts';

const DaemonSet = z.object({
  metadata: Metadata,
  spec: z.object({
    template: z.object({ spec: z.object({ nodeSelector: z.record(z.string(), z.string()).default({}) }) }),
  }),
});
export type DaemonSet = Readonly<z.infer<typeof DaemonSet>>;
export const DAEMON_SETS: Resource<DaemonSet> = {
  apiVersion: 'apps/v1',
  kind: 'DaemonSet',
  plural: 'daemonsets',
  schema: DaemonSet,
};

export function selects({ spec }: DaemonSet, { metadata }: Node): boolean {
  return Object.entries(spec.template.spec.nodeSelector).every(
    ([key, value]) => metadata.labels?.[key] === value,
  );
}

/** Why no agent will follow the one in this Pod, or undefined where one will or that is not known. */
export async function uninstallReason(
  kube: KubeClient,
  pod: Pod | undefined,
  node: Node | undefined,
): Promise<string | undefined> {
  const owner = pod?.metadata.ownerReferences?.find(({ kind }) => kind === DAEMON_SETS.kind);
  if (!pod || !owner) return undefined;
  try {
    const set = await kube.get(DAEMON_SETS, { namespace: pod.metadata.namespace, name: owner.name });
    if (!set || set.metadata.deletionTimestamp) return 'its DaemonSet is deleted';
    return node && !selects(set, node) ? 'its DaemonSet no longer selects this node' : undefined;
  } catch (error) {
    // An uninstall deletes these along with the DaemonSet. A Pod that is deleted by force loses its token too, but is gone.
    return hasStatus(error, 401, 403) ? 'its account or its rights are deleted' : undefined;
  }
}
